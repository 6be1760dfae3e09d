//! Hands the workspaces that have `autostart` to the supervisor, once for each boot of the host. So a restart of the
//! agent starts nothing that somebody stopped.

use std::path::PathBuf;
use std::sync::Arc;

use hostler_core::names::Name;
use hostler_core::power::{Duty, PowerRecord, Wanted};

use super::witness::Witness;
use crate::host::Host;
use crate::journal::{Journal, JournalError};

pub struct Autostart {
    pub host: Arc<dyn Host>,
    pub journal: Journal,
    pub witness: Witness,
    /// The file that holds the id of the last boot for which this was done.
    pub boot_file: PathBuf,
}

impl Autostart {
    /// Every workspace must have been looked at.
    pub async fn run(&self) -> Result<(), JournalError> {
        let boot = self.host.boot_id().await;
        let noted = tokio::fs::read_to_string(&self.boot_file).await;
        if noted.is_ok_and(|noted| noted == boot) {
            return Ok(());
        }
        let mut records = self.journal.records();
        records.retain(|record| record.is_current() && record.spec.autostart == Some(true));
        let names: Vec<Name> = records.iter().map(|record| record.name.clone()).collect();
        self.witness.change(&names, on_duty).await?;
        if let Err(error) = tokio::fs::write(&self.boot_file, boot).await {
            let file = self.boot_file.display();
            tracing::warn!("cannot write {file}, so a restart of the agent autostarts again: {error}");
        }
        Ok(())
    }
}

/// One that is drained stays so until it runs, so that `host resume` still finds it if the supervisor gives up.
fn on_duty(record: PowerRecord) -> PowerRecord {
    let wanted = match record.wanted {
        Wanted::Drained => Wanted::Drained,
        Wanted::Running | Wanted::Off => Wanted::Running,
    };
    PowerRecord {
        duty: Some(Duty::Boot),
        ..record.wanting(wanted)
    }
}
