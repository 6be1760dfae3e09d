//! Starts the workspaces that have `autostart`, once for each boot of the host. So a restart of the agent starts
//! nothing that somebody stopped.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hostler_api::Submission;
use hostler_core::names::Name;
use hostler_core::record::Secrets;
use hostler_core::request::{Request, Task};

use super::intake::Intake;
use crate::access::Caller;
use crate::host::{Host, HostError, HostErrorKind};
use crate::journal::Journal;

/// How often an absent libvirtd is asked again.
const RETRY: Duration = Duration::from_secs(1);

/// `note` is the file that holds the id of the last boot for which this was done.
pub async fn run(host: Arc<dyn Host>, journal: Journal, intake: Intake, note: PathBuf) {
    let boot = host.boot_id().await;
    if tokio::fs::read_to_string(&note).await.is_ok_and(|noted| noted == boot) {
        return;
    }
    let mut handles = Vec::new();
    for record in journal.records() {
        if !record.is_current() || record.spec.autostart != Some(true) {
            continue;
        }
        let is_no_answer = |error: HostError| error.kind() != HostErrorKind::Failed;
        while host.state(&record.name).await.is_err_and(is_no_answer) {
            tokio::time::sleep(RETRY).await;
        }
        match intake.submit(start(&record.name), Caller::Agent).await {
            Ok(handle) => handles.push(handle),
            Err(problem) => tracing::error!(workspace = %record.name, "cannot autostart: {problem}"),
        }
    }
    for handle in handles {
        handle.accepted().await;
    }
    if let Err(error) = tokio::fs::write(&note, boot).await {
        let note = note.display();
        tracing::warn!("cannot write {note}, so a restart of the agent autostarts again: {error}");
    }
}

fn start(name: &Name) -> Submission {
    let task = Task::Start {
        spec: None,
        secrets: Secrets::new(),
        rebuild_key: None,
    };
    Submission {
        request: Request::plain(name.clone(), task),
        request_id: None,
        dry_run: false,
        no_wait: true,
    }
}
