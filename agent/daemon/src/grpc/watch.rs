//! The streams that follow one operation, or all events.

use futures_util::{StreamExt, stream};
use hostler_api::v1;
use hostler_core::names::Name;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio_stream::wrappers::WatchStream;
use tonic::Status;

use super::messages;
use super::reply::{Stream, error};
use crate::access::{Caller, Permission};
use crate::operations::{Event, Found};

/// The operation as it stands and then at each change, up to its end.
pub fn operation(found: Found) -> Stream<v1::WatchOperationResponse> {
    let changes = match found {
        Found::Past(operation) => stream::iter([*operation]).boxed(),
        Found::Live(handle) => WatchStream::new(handle.watch()).boxed(),
    };
    let until_ended = stream::unfold(Some(changes), |changes| async move {
        let mut changes = changes?;
        let operation = changes.next().await?;
        let response = v1::WatchOperationResponse {
            operation: Some(v1::Operation::new(&operation, false)),
        };
        let rest = operation.ended.is_none().then_some(changes);
        Some((Ok(response), rest))
    });
    until_ended.boxed()
}

/// The events that the caller may see, of one workspace or of all.
pub fn events(receiver: Receiver<Event>, only: Option<Name>, caller: Caller) -> Stream<v1::WatchEventsResponse> {
    let reader = EventReader { receiver, only, caller };
    let responses = stream::unfold(reader, |mut reader| async move {
        let next = reader.next().await.transpose()?;
        let response = next.map(|event| v1::WatchEventsResponse {
            event: Some(messages::event(event)),
        });
        Some((response, reader))
    });
    responses.boxed()
}

struct EventReader {
    receiver: Receiver<Event>,
    only: Option<Name>,
    caller: Caller,
}

impl EventReader {
    /// Fails once the caller has been withdrawn.
    async fn next(&mut self) -> Result<Option<Event>, Status> {
        loop {
            let event = match self.receiver.recv().await {
                Ok(event) if self.only.is_some() && event.workspace != self.only => continue,
                Ok(event) => event,
                Err(RecvError::Lagged(count)) => Event::lost(count),
                Err(RecvError::Closed) => return Ok(None),
            };
            self.caller.check(Permission::Events, None).map_err(error)?;
            if self.caller.may(Permission::Events, event.workspace.as_deref()) {
                return Ok(Some(event));
            }
        }
    }
}
