//! Carries bytes between a caller's stream and a connection to a guest, until both directions have ended.

use std::io;

use futures_util::StreamExt;
use hostler_api::v1;
use hostler_core::problem::{Problem, Reason};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::reply::{Stream, error};
use crate::access::Permit;
use crate::host::inside::Connection;
use crate::operations::Session;

/// The most that one message to the caller holds, and how many of them may wait for it.
const PIECE: usize = 128 << 10;
const WAITING_PIECES: usize = 4;

type Outbox = mpsc::Sender<Result<v1::ForwardResponse, Status>>;

/// `first` came with the message that named the port, and `incoming` has the rest.
pub fn start(
    guest: Box<dyn Connection>,
    session: Session,
    permit: Permit,
    first: Vec<u8>,
    incoming: Streaming<v1::ForwardRequest>,
) -> Stream<v1::ForwardResponse> {
    let (outbox, outgoing) = mpsc::channel(WAITING_PIECES);
    let greeting = v1::ForwardResponse {
        root_id: session.root_id().to_string(),
        ..Default::default()
    };
    outbox.try_send(Ok(greeting)).expect("a new channel has room");
    // The task holds the connection, so a caller that is withdrawn loses it even if it has stopped reading.
    tokio::spawn(async move {
        let (from_guest, to_guest) = tokio::io::split(guest);
        tokio::select! {
            biased;
            _ = permit.withdrawn() => {}
            () = outbox.closed() => {}
            () = relay(pass_out(from_guest, &outbox), pass_in(first, incoming, to_guest), &outbox) => {}
        }
        drop(session);
    });
    ReceiverStream::new(outgoing).boxed()
}

async fn relay(
    outward: impl Future<Output = io::Result<()>>,
    inward: impl Future<Output = io::Result<()>>,
    outbox: &Outbox,
) {
    // A guest that takes no more may have answered, and its answer is still passed on.
    let inward = async {
        let _ = inward.await;
        Ok(())
    };
    if let Err(cause) = tokio::try_join!(outward, inward) {
        let message = format!("the connection to the guest broke: {cause}");
        let _ = outbox.send(Err(error(Problem::new(Reason::StepFailed, message)))).await;
    }
}

async fn pass_out(mut guest: impl AsyncRead + Unpin, outbox: &Outbox) -> io::Result<()> {
    loop {
        let mut data = Vec::with_capacity(PIECE);
        let end_of_data = guest.read_buf(&mut data).await? == 0;
        let message = v1::ForwardResponse {
            data,
            end_of_data,
            ..Default::default()
        };
        if outbox.send(Ok(message)).await.is_err() || end_of_data {
            return Ok(());
        }
    }
}

async fn pass_in(
    first: Vec<u8>,
    mut incoming: Streaming<v1::ForwardRequest>,
    mut guest: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    guest.write_all(&first).await?;
    while let Some(message) = incoming.message().await.map_err(io::Error::other)? {
        guest.write_all(&message.data).await?;
    }
    guest.shutdown().await
}
