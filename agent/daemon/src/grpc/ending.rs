//! Ends open calls when the agent ends.

use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::reply::Stream;

#[derive(Clone, Default)]
pub struct Ending(CancellationToken);

impl Ending {
    pub fn begin(&self) {
        self.0.cancel();
    }

    pub(super) async fn begun(self) {
        self.0.cancelled().await;
    }

    /// Waits for `work`, unless the agent ends first.
    pub(super) async fn interrupt<T>(&self, work: impl Future<Output = T>) -> Result<T, Status> {
        self.0.run_until_cancelled(work).await.ok_or_else(shutting_down)
    }

    /// Ends `messages` with an error when the agent ends, so that a reader knows that there would have been more.
    pub(super) fn interrupt_stream<T: Send + 'static>(&self, messages: Stream<T>) -> Stream<T> {
        let ending = self.0.clone();
        let farewell = stream::once(async move { ending.is_cancelled().then(|| Err(shutting_down())) });
        let until_the_end = messages.take_until(self.clone().begun());
        until_the_end.chain(farewell.filter_map(std::future::ready)).boxed()
    }
}

/// The status has no `ErrorInfo`. Like a lost connection, it says nothing of the operation, which recovery takes up.
fn shutting_down() -> Status {
    Status::unavailable("the agent is shutting down")
}
