//! Runs file-system calls that may never return, as on a hung mount.
//!
//! Such a call cannot be cancelled, so its thread is left behind. Until it does return, a call on the same subject fails
//! at once: one hung path costs one thread and one wait.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use hostler_core::names::HostPath;
use hostler_core::units::Span;
use tokio::task::AbortHandle;

use super::io_context::IoContext;
use crate::host::error::HostError;
use crate::sync::lock;

/// The limit for work on a file whose time does not grow with the file's size.
pub const FILE_LIMIT: Duration = Duration::from_secs(120);

/// What a call touches.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Path(HostPath),
    /// The disks that lie in this folder.
    DisksIn(HostPath),
    /// The files of one batch of the last inventory's owners.
    KnownFiles {
        first_owner: usize,
    },
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(formatter, "{path}"),
            Self::DisksIn(folder) => write!(formatter, "{folder}/"),
            Self::KnownFiles { first_owner } => write!(formatter, "the known files from {first_owner}"),
        }
    }
}

#[derive(Clone, Default)]
pub struct BoundedCalls {
    /// The calls that ran out of time, and may not have returned yet.
    hung: Arc<Mutex<HashMap<Subject, AbortHandle>>>,
}

impl BoundedCalls {
    pub async fn run<T: Send + 'static>(
        &self,
        subject: Subject,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, HostError> {
        if self.is_hung(&subject) {
            return Err(no_answer(&subject, limit));
        }
        let span = tracing::Span::current();
        let mut task = tokio::task::spawn_blocking(move || span.in_scope(work));
        match tokio::time::timeout(limit, &mut task).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(panic)) => Err(HostError::failed(subject.to_string()).caused_by(panic)),
            Err(_) => {
                let error = no_answer(&subject, limit);
                lock(&self.hung).insert(subject, task.abort_handle());
                Err(error)
            }
        }
    }

    /// Runs `work` on one file. An error reads "cannot {verb} {path}".
    pub async fn on_file<T: Send + 'static>(
        &self,
        verb: &str,
        path: &HostPath,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, HostError> {
        let subject = Subject::Path(path.clone());
        let own_path = path.clone();
        let result = self.run(subject, FILE_LIMIT, move || work(own_path.as_path())).await?;
        result.cannot(format_args!("{verb} {path}"))
    }

    fn is_hung(&self, subject: &Subject) -> bool {
        let mut hung = lock(&self.hung);
        hung.retain(|_, call| !call.is_finished());
        hung.contains_key(subject)
    }
}

fn no_answer(subject: &Subject, limit: Duration) -> HostError {
    HostError::timed_out(format!(
        "{subject} did not answer within {}; its mount may be hung",
        Span(limit)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_hung_key_fails_without_running_again_and_holds_up_no_other() {
        let calls = BoundedCalls::default();
        let path = |path: &str| Subject::Path(path.parse().unwrap());
        let long = Duration::from_secs(600);
        let (release, released) = std::sync::mpsc::channel::<()>();
        let hanging = calls.run(path("/hung"), Duration::from_millis(1), move || released.recv());
        assert!(hanging.await.is_err());
        assert!(calls.run(path("/hung"), long, || ()).await.is_err());
        assert!(calls.run(path("/other"), long, || ()).await.is_ok());
        drop(release);
        while calls.run(path("/hung"), long, || ()).await.is_err() {
            tokio::task::yield_now().await;
        }
    }
}
