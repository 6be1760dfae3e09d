//! Runs file-system calls that may never return, as on a hung mount.
//!
//! Such a call cannot be cancelled, so its thread is left behind. Until it does return, the same key fails at once:
//! one hung path costs one thread and one wait.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostler_core::units::Span;
use tokio::task::AbortHandle;

use super::HostError;
use crate::sync::lock;

#[derive(Clone, Default)]
pub struct Stuck(Arc<Mutex<HashMap<String, AbortHandle>>>);

impl Stuck {
    pub async fn run<T: Send + 'static>(
        &self,
        key: &str,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, HostError> {
        let silent = || {
            HostError::TimedOut(format!(
                "{key} did not answer within {}; its mount may be hung",
                Span(limit)
            ))
        };
        {
            let mut stuck = lock(&self.0);
            stuck.retain(|_, call| !call.is_finished());
            if stuck.contains_key(key) {
                return Err(silent());
            }
        }
        let task = tokio::task::spawn_blocking(work);
        let call = task.abort_handle();
        match tokio::time::timeout(limit, task).await {
            Ok(result) => result.map_err(|error| HostError::Failed(format!("{key}: {error}"))),
            Err(_) => {
                lock(&self.0).insert(key.to_owned(), call);
                Err(silent())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_hung_key_fails_without_running_again_and_holds_up_no_other() {
        let (stuck, long) = (Stuck::default(), Duration::from_secs(600));
        let (release, released) = std::sync::mpsc::channel::<()>();
        assert!(
            stuck
                .run("hung", Duration::from_millis(1), move || released.recv())
                .await
                .is_err()
        );
        assert!(stuck.run("hung", long, || ()).await.is_err());
        assert!(stuck.run("other", long, || ()).await.is_ok());
        drop(release);
        while stuck.run("hung", long, || ()).await.is_err() {
            tokio::task::yield_now().await;
        }
    }
}
