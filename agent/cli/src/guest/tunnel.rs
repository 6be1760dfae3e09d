//! One TCP connection to a guest, through the agent.

use std::io;
use std::num::NonZeroU16;
use std::time::Duration;

use hostler_api::{status, v1};
use hostler_core::names::Name;
use hostler_core::problem::Reason;
use hostler_core::units::Span;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::connect::Client;
use crate::failure::{Exit, Failure};
use crate::output;

/// The most that one message holds, and how many of them may wait for the agent.
const PIECE: usize = 128 << 10;
const WAITING_PIECES: usize = 4;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// When a relay is over.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// As with a socket, which each side may close for writing alone.
    BothHaveEnded,
    /// As with a terminal, whose input does not end.
    GuestHasEnded,
}

pub struct Tunnel {
    root_id: String,
    to_guest: mpsc::Sender<v1::ForwardRequest>,
    from_guest: Streaming<v1::ForwardResponse>,
}

impl Tunnel {
    /// Returns once the guest has accepted the connection. One that has not is tried for as long as `patience`.
    pub async fn open(client: &mut Client, name: &Name, port: NonZeroU16, patience: Span) -> Result<Self, Failure> {
        let began = Instant::now();
        let mut has_said_so = false;
        loop {
            let status = match Self::try_open(client, name, port).await {
                Ok(tunnel) => return Ok(tunnel),
                Err(status) => status,
            };
            let may_pass = status::reason_in(&status) == Some(status::reason_name(Reason::GuestUnreachable));
            if !may_pass || began.elapsed() >= patience.0 {
                return Err(status.into());
            }
            if !has_said_so {
                output::hint(&format!("{}; waiting up to {patience} for it", status.message()));
                has_said_so = true;
            }
            sleep(PAUSE_BETWEEN_TRIES).await;
        }
    }

    async fn try_open(client: &mut Client, name: &Name, port: NonZeroU16) -> Result<Self, Status> {
        let (to_guest, requests) = mpsc::channel(WAITING_PIECES);
        let first = v1::ForwardRequest {
            name: name.to_string(),
            port: port.get().into(),
            data: Vec::new(),
        };
        to_guest.try_send(first).expect("a new channel has room");
        let mut from_guest = client.forward(ReceiverStream::new(requests)).await?.into_inner();
        let greeting = from_guest.message().await?.unwrap_or_default();
        Ok(Self {
            root_id: greeting.root_id,
            to_guest,
            from_guest,
        })
    }

    /// Differs for each root that the workspace has had.
    pub fn root_id(&self) -> &str {
        &self.root_id
    }

    pub async fn relay(
        self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
        until: Until,
    ) -> Result<(), Failure> {
        // The agent ends the call once it has passed on all that was sent, so the reply's end is the relay's.
        let receiving = receive(self.from_guest, output, until);
        tokio::pin!(receiving);
        tokio::select! {
            result = &mut receiving => return result,
            result = send(input, self.to_guest) => result?,
        }
        receiving.await
    }
}

async fn send(mut input: impl AsyncRead + Unpin, to_guest: mpsc::Sender<v1::ForwardRequest>) -> Result<(), Failure> {
    loop {
        let mut data = Vec::with_capacity(PIECE);
        if input.read_buf(&mut data).await.map_err(broken)? == 0 {
            return Ok(());
        }
        let message = v1::ForwardRequest {
            data,
            ..Default::default()
        };
        // If the call has ended, its reply says why.
        if to_guest.send(message).await.is_err() {
            return Ok(());
        }
    }
}

async fn receive(
    mut from_guest: Streaming<v1::ForwardResponse>,
    mut output: impl AsyncWrite + Unpin,
    until: Until,
) -> Result<(), Failure> {
    while let Some(message) = from_guest.message().await? {
        output.write_all(&message.data).await.map_err(broken)?;
        output.flush().await.map_err(broken)?;
        if message.end_of_data {
            output.shutdown().await.map_err(broken)?;
            if until == Until::GuestHasEnded {
                break;
            }
        }
    }
    Ok(())
}

/// A local program that hangs up has not failed.
fn broken(error: io::Error) -> Failure {
    let exit = match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset | io::ErrorKind::NotConnected => Exit::Done,
        _ => Exit::Failed,
    };
    Failure::new(exit, format!("the local end of the connection broke: {error}"))
}
