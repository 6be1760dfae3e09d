//! A guest's serial port, both ways, on a connection of its own.

use std::sync::Arc;

use tokio::sync::mpsc;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::error::Error;
use virt::stream::Stream;
use virt::sys;

use super::connections::{Connections, READ_LIMIT};
use super::pool::{Connection, Lease};
use crate::host::contract::SerialPort;
use crate::host::error::HostError;

/// libvirt's packets are small, and it sends a whole one or fails.
const PACKET_BYTES: usize = 16 << 10;
const QUEUED_PACKETS: usize = 16;

/// The stream is declared first, so that it goes before its connection.
struct Session {
    stream: Stream,
    _connection: Connection,
}

pub struct SerialPorts {
    connections: Connections,
}

impl SerialPorts {
    pub fn new(connections: Connections) -> Self {
        Self { connections }
    }

    /// A port has one user at a time. `take_over` ends the present one's session.
    pub async fn open(&self, name: &str, take_over: bool) -> Result<SerialPort, HostError> {
        let name = name.to_owned();
        let attach = move |lease: Lease| {
            let connection = lease.keep();
            let stream = open_stream(&connection, &name, take_over);
            let stream = stream.map_err(|error| HostError::failed(error.message()))?;
            Ok(relay(Session {
                stream,
                _connection: connection,
            }))
        };
        self.connections
            .call_with_lease("open the serial port", READ_LIMIT, attach)
            .await
    }
}

fn open_stream(connection: &Connect, name: &str, take_over: bool) -> Result<Stream, Error> {
    let mut flags = sys::VIR_DOMAIN_CONSOLE_SAFE;
    if take_over {
        flags |= sys::VIR_DOMAIN_CONSOLE_FORCE;
    }
    let stream = Stream::new(connection, 0)?;
    Handle::lookup_by_name(connection, name)?.open_console(None, &stream, flags)?;
    Ok(stream)
}

/// Starts a thread for each direction, since libvirt's stream blocks.
fn relay(session: Session) -> SerialPort {
    let (input, typed) = mpsc::channel(QUEUED_PACKETS);
    let (printed, output) = mpsc::channel(QUEUED_PACKETS);
    let reading = Arc::new(session);
    let writing = reading.clone();
    std::thread::spawn(move || reading.pass_output(&printed));
    std::thread::spawn(move || writing.pass_input(typed));
    SerialPort { input, output }
}

impl Session {
    fn pass_output(&self, printed: &mpsc::Sender<Vec<u8>>) {
        let mut buffer = [0; PACKET_BYTES];
        while let Ok(count @ 1..) = self.stream.recv(&mut buffer) {
            if printed.blocking_send(buffer[..count].to_vec()).is_err() {
                break;
            }
        }
    }

    fn pass_input(&self, mut typed: mpsc::Receiver<Vec<u8>>) {
        while let Some(bytes) = typed.blocking_recv() {
            let is_sent = bytes
                .chunks(PACKET_BYTES)
                .all(|packet| self.stream.send(packet).is_ok());
            if !is_sent {
                break;
            }
        }
        // This wakes the other thread too.
        let _ = self.stream.clone().abort();
    }
}
