//! A guest's serial port. The guest echoes what is typed.

use hostlerd::host::{HostError, SerialPort};
use tokio::sync::{mpsc, oneshot};

#[derive(Default)]
pub struct Serial {
    /// Dropping it ends the session.
    session: Option<oneshot::Sender<()>>,
}

/// A session stays with the host on which it was opened.
impl Clone for Serial {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Serial {
    pub fn open(&mut self, take_over: bool) -> Result<SerialPort, HostError> {
        let is_busy = self.session.as_ref().is_some_and(|session| !session.is_closed());
        if is_busy && !take_over {
            return Err(HostError::failed(
                "operation failed: Active console session exists for this domain",
            ));
        }
        let (input, typed) = mpsc::channel(16);
        let (shown, output) = mpsc::channel(16);
        let (session, ended) = oneshot::channel();
        self.session = Some(session);
        tokio::spawn(async move {
            tokio::select! {
                _ = ended => {}
                () = echo(typed, shown) => {}
            }
        });
        Ok(SerialPort { input, output })
    }

    pub fn close(&mut self) {
        self.session = None;
    }
}

async fn echo(mut typed: mpsc::Receiver<Vec<u8>>, shown: mpsc::Sender<Vec<u8>>) {
    while let Some(bytes) = typed.recv().await {
        if shown.send(bytes).await.is_err() {
            return;
        }
    }
}
