//! Ctrl-C during a transfer. Once a command has followed an operation, that signal no longer ends the process.

use crate::failure::{Exit, Failure};

pub async fn until_interrupted<T>(transfer: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Err(Failure::new(Exit::Failed, "interrupted")),
        result = transfer => result,
    }
}
