//! Counts a listener's open connections, so that those over the limit can be refused.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

/// How long to wait after a connection could not be accepted, as when the agent is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Connections over the limit that are still told so. Any more are closed at once.
const TOLD: usize = 64;

/// What is known of a connection's other end.
#[derive(Clone)]
pub struct Peer<T> {
    pub info: T,
    pub over_limit: bool,
}

/// A connection that counts towards the limit while it is open.
pub struct Counted<T> {
    stream: T,
    over_limit: bool,
    /// Every open connection of a listener shares this, so its count of references is their number.
    _open: Arc<()>,
}

impl<T: Connected> Connected for Counted<T> {
    type ConnectInfo = Peer<T::ConnectInfo>;

    fn connect_info(&self) -> Self::ConnectInfo {
        Peer {
            info: self.stream.connect_info(),
            over_limit: self.over_limit,
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Counted<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Counted<T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// The connections of `incoming`, each marked with whether it is over the limit.
pub fn counted<T>(
    incoming: impl Stream<Item = io::Result<T>>,
    limit: usize,
) -> impl Stream<Item = io::Result<Counted<T>>> {
    let listener = Arc::new(());
    incoming.filter_map(move |accepted| {
        let already_open = Arc::strong_count(&listener) - 1;
        let open = listener.clone();
        async move {
            match accepted {
                Ok(_) if already_open >= limit + TOLD => None,
                Ok(stream) => Some(Ok(Counted {
                    stream,
                    over_limit: already_open >= limit,
                    _open: open,
                })),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    None
                }
            }
        }
    })
}
