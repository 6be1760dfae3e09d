//! `hostler console`: joins the terminal to a guest's serial port.

use std::io::{IsTerminal, Read};

use hostler_api::v1;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use crate::args::{Console, Globals};
use crate::connect::connect;
use crate::failure::Failure;
use crate::output;

/// Ctrl+], as in virsh and telnet.
const ESCAPE: u8 = 0x1d;

/// Passes every key to the guest, Ctrl+C too, until it is dropped.
struct RawTerminal(Termios);

impl RawTerminal {
    fn enter() -> Option<Self> {
        let before = tcgetattr(std::io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(std::io::stdin(), OptionalActions::Now, &raw)
            .ok()
            .map(|()| Self(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Sends what is typed, and says whether the escape key ended it. Blocks.
fn forward_keys(keys: &mpsc::Sender<v1::ConsoleRequest>) -> bool {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = std::io::stdin().read(&mut buffer) {
        let escape = buffer[..count].iter().position(|key| *key == ESCAPE);
        let data = buffer[..escape.unwrap_or(count)].to_vec();
        if keys
            .blocking_send(v1::ConsoleRequest {
                data,
                ..Default::default()
            })
            .is_err()
            || escape.is_some()
        {
            return true;
        }
    }
    false
}

pub async fn run(args: &Console, globals: &Globals) -> Result<(), Failure> {
    let (keys, requests) = mpsc::channel(16);
    let first = v1::ConsoleRequest {
        name: args.name.to_string(),
        take_over: args.take_over,
        data: Vec::new(),
    };
    keys.try_send(first).expect("a new channel has room");
    let mut screen = connect(globals)
        .await?
        .console(ReceiverStream::new(requests))
        .await?
        .into_inner();
    if std::io::stdin().is_terminal() {
        output::hint(&format!(
            "connected to the serial console of {}; Ctrl+] leaves it",
            args.name
        ));
    }
    let _raw = RawTerminal::enter();
    let ((escaped, mut escape), typist) = (oneshot::channel(), keys.clone());
    // Where input simply ends, as a pipe's does, the guest's output is still shown.
    std::thread::spawn(move || forward_keys(&typist).then(|| escaped.send(())));
    loop {
        tokio::select! {
            Ok(()) = &mut escape, if !escape.is_terminated() => return Ok(()),
            reply = screen.message() => match reply? {
                Some(reply) if globals.json => output::json_line(&reply)?,
                Some(reply) => output::print(&reply.data)?,
                None => return Ok(()),
            },
        }
    }
}
