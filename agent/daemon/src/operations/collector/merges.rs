//! Merges a workspace's layers, one at a time. The caller holds the workspace's turn.
//!
//! ```text
//! record the intent ─> write the layer into its base ─> record the result ─> remove the layer
//! ```
//!
//! Until the result is recorded, the chain reads the same through the layer and without it. The one exception is a top
//! that the domain has left, and the recorded intent is how that is told from a change by somebody else.

use std::sync::Arc;

use hostler_core::merge::Merge;
use hostler_core::names::Name;
use hostler_core::plan::FileAction;
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Change, Record};

use super::files::FileCollector;
use crate::host::{Host, Progress};
use crate::journal::{Journal, Write};
use crate::operations::descriptions::Descriptions;

#[derive(Clone)]
pub struct Merger {
    host: Arc<dyn Host>,
    journal: Journal,
    descriptions: Descriptions,
    files: FileCollector,
}

impl Merger {
    pub fn new(host: Arc<dyn Host>, journal: Journal, descriptions: Descriptions, files: FileCollector) -> Self {
        Self {
            host,
            journal,
            descriptions,
            files,
        }
    }

    fn record(&self, name: &Name) -> Result<Record, Problem> {
        let record = self.journal.record(name).as_deref().cloned();
        record.ok_or_else(|| Problem::new(Reason::Internal, format!("`{name}` has no record")))
    }

    /// The folder's description follows at once, so that no older database can claim a layer that has changed.
    async fn save(&self, record: Record) -> Result<(), Problem> {
        let name = record.name.clone();
        let write = Write {
            changes: vec![Change::Save(Box::new(record))],
            ..Write::default()
        };
        self.journal.write(write).await?;
        Ok(self.descriptions.update(&name).await?)
    }

    /// The merge that an earlier attempt began, or else the next that is due, which is then on record as begun.
    pub async fn begin_next(&self, name: &Name) -> Result<Option<Merge>, Problem> {
        let mut record = self.record(name)?;
        if let Some(merge) = Merge::under_way(&record) {
            return Ok(Some(merge));
        }
        let Some(domain) = self.host.domain(name).await?.filter(|_| Merge::may_be_due(&record)) else {
            return Ok(None);
        };
        let files = self.files.look_into(&record.folder, |_| true).await?;
        if Merge::candidates(&record, &files).is_empty() {
            return Ok(None);
        }
        let inventory = self.host.fresh_inventory(self.journal.records()).await?;
        let Some(merge) = Merge::next(&record, &domain, &files, &inventory) else {
            return Ok(None);
        };
        record.layers.merging = Some(merge.layer.clone());
        self.save(record).await?;
        Ok(Some(merge))
    }

    pub async fn carry_out(&self, name: &Name, merge: &Merge, progress: Progress) -> Result<(), Problem> {
        Ok(self.host.merge_layers(name, merge, progress).await?)
    }

    /// For a merge that has succeeded.
    pub async fn complete(&self, name: &Name, merge: &Merge) -> Result<(), Problem> {
        let record = merge.recorded_in(self.record(name)?);
        self.protect(&record, merge).await?;
        self.save(record).await?;
        self.files.remove(name, &merge.layer, &[]).await?;
        Ok(())
    }

    /// For a merge that has failed or was interrupted. It may have got far enough all the same.
    pub async fn give_up(&self, name: &Name, merge: &Merge) -> Result<(), Problem> {
        self.host.abort_merge(name, merge).await?;
        if self
            .host
            .domain(name)
            .await?
            .is_some_and(|domain| merge.has_moved(&domain))
        {
            return self.complete(name, merge).await;
        }
        let mut record = self.record(name)?;
        record.layers.merging = None;
        self.protect(&record, merge).await?;
        self.save(record).await
    }

    async fn protect(&self, record: &Record, merge: &Merge) -> Result<(), Problem> {
        let involved = [&merge.layer, &merge.base].into_iter().chain(&merge.above);
        let sealed = involved.filter(|file| record.is_sealed(file)).cloned().collect();
        Ok(self
            .host
            .change_files(&FileAction::Protect(sealed), Progress::default())
            .await?)
    }

    /// Removes the layers that an earlier attempt has merged and left.
    pub async fn remove_merged(&self, name: &Name, planned: &Record) -> Result<(), Problem> {
        let record = self.record(name)?;
        for layer in record.garbage.iter().filter(|path| planned.holds(path)) {
            self.files.remove(name, layer, &[]).await?;
        }
        Ok(())
    }
}
