//! Hands the workspaces that have `autostart` to the supervisor, once for each boot of the host. So a restart of the
//! agent starts nothing that somebody stopped.

use std::path::PathBuf;
use std::sync::Arc;

use hostler_core::names::Name;
use hostler_core::power::{Duty, PowerRecord, Wanted};

use super::witness::Witness;
use crate::errors::with_causes;
use crate::host::Host;
use crate::journal::Journal;

pub struct Autostart {
    pub host: Arc<dyn Host>,
    pub journal: Journal,
    pub witness: Witness,
    /// The file that holds the id of the last boot for which this was done.
    pub note: PathBuf,
}

impl Autostart {
    /// Every workspace must have been looked at.
    pub async fn run(self) {
        let boot = self.host.boot_id().await;
        let noted = tokio::fs::read_to_string(&self.note).await;
        if noted.is_ok_and(|noted| noted == boot) {
            return;
        }
        let mut records = self.journal.records();
        records.retain(|record| record.is_current() && record.spec.autostart == Some(true));
        let names: Vec<Name> = records.iter().map(|record| record.name.clone()).collect();
        let on_duty = |record: PowerRecord| PowerRecord {
            duty: Some(Duty::Boot),
            ..record.wanting(Wanted::Running)
        };
        if let Err(error) = self.witness.change(&names, on_duty).await {
            tracing::error!("cannot autostart any workspace: {}", with_causes(&error));
            return;
        }
        if let Err(error) = tokio::fs::write(&self.note, boot).await {
            let note = self.note.display();
            tracing::warn!("cannot write {note}, so a restart of the agent autostarts again: {error}");
        }
    }
}
