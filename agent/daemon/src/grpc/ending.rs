//! Ends an open call when the agent ends, or when the caller's rules no longer allow it.

use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::reply::{Stream, error};
use crate::access::Permit;

#[derive(Clone, Default)]
pub struct Ending(CancellationToken);

impl Ending {
    pub fn begin(&self) {
        self.0.cancel();
    }

    pub(super) async fn begun(self) {
        self.0.cancelled().await;
    }

    /// Waits for `work`, unless the call is ended first.
    pub(super) async fn interrupt<T>(&self, permit: &Permit, work: impl Future<Output = T>) -> Result<T, Status> {
        tokio::select! {
            biased;
            refusal = permit.withdrawn() => Err(error(refusal)),
            done = self.0.run_until_cancelled(work) => done.ok_or_else(shutting_down),
        }
    }

    /// As [`Ending::interrupt`], for a call that has begun or cancelled an operation. That goes on without the caller,
    /// so the status has no `ErrorInfo`, which would promise that nothing has changed.
    pub(super) async fn interrupt_change<T>(
        &self,
        permit: &Permit,
        work: impl Future<Output = T>,
    ) -> Result<T, Status> {
        let result = self.interrupt(permit, work).await;
        result.map_err(|status| Status::new(status.code(), status.message()))
    }

    /// Ends `messages` with an error when the call is ended, so that a reader knows that there would have been more.
    pub(super) fn interrupt_stream<T: Send + 'static>(&self, permit: Permit, messages: Stream<T>) -> Stream<T> {
        let open = Some((self.clone(), permit, messages));
        let until_the_end = stream::unfold(open, |open| async move {
            let (ending, permit, mut messages) = open?;
            match ending.interrupt(&permit, messages.next()).await {
                Ok(Some(message)) => Some((message, Some((ending, permit, messages)))),
                // The source of the messages may have learned of a withdrawal first.
                Ok(None) => Some((Err(error(permit.refusal()?)), None)),
                Err(farewell) => Some((Err(farewell), None)),
            }
        });
        until_the_end.boxed()
    }
}

/// The status has no `ErrorInfo`. Like a lost connection, it says nothing of the operation, which recovery takes up.
fn shutting_down() -> Status {
    Status::unavailable("the agent is shutting down")
}
