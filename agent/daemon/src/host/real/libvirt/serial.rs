//! A guest's serial port, both ways, on a connection of its own.

use std::sync::Arc;

use hostler_core::text::printable;
use tokio::sync::mpsc;
use virt::domain::Domain;
use virt::stream::Stream;
use virt::sys;

use super::Libvirt;
use super::connection::Open;
use crate::host::real::HostError;

/// An open serial port. Dropping `input` closes it, and `output` ends when it has closed.
pub struct SerialPort {
    pub input: mpsc::Sender<Vec<u8>>,
    pub output: mpsc::Receiver<Vec<u8>>,
}

/// The stream is declared first, so that it goes before its connection.
struct Attached {
    stream: Stream,
    _connection: Open,
}

impl Libvirt {
    /// A port has one user at a time. `take_over` ends the present one's session.
    pub async fn open_serial_port(&self, name: &str, take_over: bool) -> Result<SerialPort, HostError> {
        let (pool, name) = (self.pool.clone(), name.to_owned());
        let attach = move || {
            let connection = pool.open()?;
            let open = || {
                let stream = Stream::new(&connection.0, 0)?;
                let flags = sys::VIR_DOMAIN_CONSOLE_SAFE | if take_over { sys::VIR_DOMAIN_CONSOLE_FORCE } else { 0 };
                Domain::lookup_by_name(&connection.0, &name)?
                    .open_console(None, &stream, flags)
                    .map(|_| stream)
            };
            let stream = open().map_err(|error| HostError::Failed(printable(error.message())))?;
            Ok::<_, HostError>(Arc::new(Attached {
                stream,
                _connection: connection,
            }))
        };
        let port = crate::sync::blocking(attach).await?;
        let ((input, mut typed), (written, output)) = (mpsc::channel::<Vec<u8>>(16), mpsc::channel(16));
        let reader = port.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(count @ 1..) = reader.stream.recv(&mut buffer) {
                if written.blocking_send(buffer[..count].to_vec()).is_err() {
                    break;
                }
            }
        });
        std::thread::spawn(move || {
            // libvirt's packets are small, and it sends a whole one or fails.
            let send = |bytes: Vec<u8>| bytes.chunks(16 << 10).all(|chunk| port.stream.send(chunk).is_ok());
            while typed.blocking_recv().is_some_and(send) {}
            // This wakes the reader too.
            let _ = port.stream.clone().abort();
        });
        Ok(SerialPort { input, output })
    }
}
