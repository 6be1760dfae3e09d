//! The agent's background tasks, which all end together.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    halted: CancellationToken,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let halted = self.halted.clone();
        self.tracker.spawn(async move {
            tokio::select! {
                biased;
                () = halted.cancelled() => {}
                () = task => {}
            }
        });
    }

    /// Drops every task wherever it is, as the end of the process would.
    pub async fn halt(&self) {
        self.halted.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}
