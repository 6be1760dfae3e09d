//! Seals and merges a domain's layers, and copies its disks, whether or not its guest runs.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::jobs::{self, DiskCopy};
use hostler_core::domain::{Definition, Edit, Part, State};
use hostler_core::layers::Layer;
use hostler_core::merge::Merge;
use hostler_core::names::HostPath;
use hostler_core::spec::Format;
use tokio::time::{Instant, sleep};

use super::layers::LayerFiles;
use super::libvirt::{Changes, Connections, CopyProgress, Jobs, Monitor, Queries};
use crate::host::contract::Progress;
use crate::host::error::{HostError, HostErrorKind};

/// How often a job is looked at.
const POLL: Duration = Duration::from_millis(50);
/// How long copies that were cancelled may take to end.
const CANCEL_LIMIT: Duration = Duration::from_secs(30);

pub struct Chains {
    queries: Queries,
    changes: Arc<Changes>,
    jobs: Jobs,
    monitor: Monitor,
    files: LayerFiles,
}

fn not_whole(why: String) -> HostError {
    HostError::failed("the copies of the disks are not whole").caused_by(why)
}

impl Chains {
    pub fn new(connections: &Connections, changes: Arc<Changes>, files: LayerFiles) -> Self {
        Self {
            queries: Queries::new(connections.clone()),
            jobs: Jobs::new(changes.clone(), connections.clone()),
            monitor: Monitor::new(connections.clone()),
            changes,
            files,
        }
    }

    async fn persistent(&self, name: &str) -> Result<Definition, HostError> {
        let definition = self.queries.persistent(name).await?;
        definition.ok_or_else(|| HostError::failed("the domain has been undefined"))
    }

    /// The guest's definition, if it has a QEMU process. Saved memory names the files that it was saved with.
    async fn guest_unless_saved(&self, name: &str) -> Result<Option<Definition>, HostError> {
        self.changes.await_earlier(name).await?;
        let live = self.queries.running(name).await?;
        if live.is_none() && self.queries.state(name).await?.0 == State::Saved {
            return Err(HostError::failed("somebody else has hibernated the guest"));
        }
        Ok(live)
    }

    async fn redefine(&self, name: &str, edits: Vec<Edit>) -> Result<(), HostError> {
        if !edits.is_empty() {
            self.changes.redefine(name, &edits).await?;
        }
        Ok(())
    }

    pub async fn seal(&self, name: &str, overlays: &[Layer]) -> Result<(), HostError> {
        let live = self.guest_unless_saved(name).await?;
        let mut is_libvirt_behind = false;
        if let Some(xml) = live.and_then(|live| jobs::overlays_xml(&live, overlays))
            && let Err(error) = self.changes.switch_to_overlays(name, xml).await
        {
            is_libvirt_behind = error.kind() == HostErrorKind::Failed && self.qemu_has_switched(name, overlays).await?;
            if !is_libvirt_behind {
                return Err(error);
            }
        }
        // libvirt has moved the drives that both definitions have alike.
        let persistent = self.persistent(name).await?;
        let mut edits = Vec::new();
        for overlay in overlays {
            edits.extend(persistent.move_in_chain(&overlay.base, &overlay.path)?);
        }
        self.redefine(name, edits).await?;
        if is_libvirt_behind {
            tracing::warn!(domain = %name, "libvirt has missed the switch to the overlays; restart the guest");
            return Ok(());
        }

        let live = self.queries.running(name).await?;
        match overlays
            .iter()
            .find(|overlay| live.iter().any(|live| live.refers_to(&overlay.base)))
        {
            Some(overlay) => Err(HostError::failed(format!("the guest still writes to {}", overlay.base))),
            None => Ok(()),
        }
    }

    /// A libvirtd that is killed just after QEMU has switched comes back with the old files in the live definition,
    /// and refuses to switch again. To take that for a failure would remove the files that the guest writes to.
    async fn qemu_has_switched(&self, name: &str, overlays: &[Layer]) -> Result<bool, HostError> {
        if self.queries.running(name).await?.is_none() {
            return Ok(false);
        }
        let drives = self.monitor.query_block(name).await?;
        let drives = drives.as_array().into_iter().flatten();
        // QEMU may give a file as a JSON description. The name of an overlay is unique, and is in either form.
        let mut files = drives.filter_map(|drive| drive["inserted"]["file"].as_str());
        Ok(files.any(|file| overlays.iter().any(|overlay| file.contains(overlay.path.file_name()))))
    }

    /// Copies that an earlier attempt began are of another instant, so they are begun anew.
    pub async fn begin_copies(&self, name: &str, copies: &[DiskCopy]) -> Result<(), HostError> {
        self.abort_copies(name).await?;
        let live = self.queries.running(name).await?;
        let Some(xml) = live.and_then(|live| jobs::copies_xml(&live, copies)) else {
            return Err(HostError::failed("the guest has stopped, or has lost one of the disks"));
        };
        self.jobs.begin_copies(name, &xml).await
    }

    pub async fn await_copies(&self, name: &str, progress: Progress) -> Result<(), HostError> {
        loop {
            match self.jobs.copy_progress(name).await? {
                CopyProgress::Running(done, total) => {
                    let previous = progress.send_replace((done, total));
                    let stands_still = previous == (done, total);
                    if stands_still && self.has_copies_without_job(name).await? {
                        return Err(not_whole("libvirtd was restarted just as a copy ended".to_owned()));
                    }
                }
                CopyProgress::Whole => return Ok(()),
                CopyProgress::Lost(why) => {
                    let why = why.unwrap_or_else(|| "the guest or libvirt has stopped meanwhile".to_owned());
                    return Err(not_whole(why));
                }
            }
            sleep(POLL).await;
        }
    }

    /// Whether libvirt reports running copies although no drive has a job. That happens when libvirtd is killed just as
    /// a copy ends, and lasts until the copies are cancelled.
    async fn has_copies_without_job(&self, name: &str) -> Result<bool, HostError> {
        let live = self.queries.running(name).await?;
        for drive in live.iter().flat_map(|live| live.disks()) {
            if self.jobs.progress_of_drive(name, &drive.target).await?.is_some() {
                return Ok(false);
            }
        }
        // A healthy libvirt ends the copies before it drops their last job, so they are asked about after the drives.
        let copies = self.jobs.copy_progress(name).await?;
        Ok(matches!(copies, CopyProgress::Running(..)))
    }

    pub async fn abort_copies(&self, name: &str) -> Result<(), HostError> {
        let deadline = Instant::now() + CANCEL_LIMIT;
        while let CopyProgress::Running(..) = self.jobs.copy_progress(name).await? {
            // The call fails if the job has just ended by itself.
            let cancelled = self.jobs.cancel_copies(name).await;
            if Instant::now() >= deadline {
                cancelled?;
                return Err(HostError::timed_out("the copies of the disks have not ended"));
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    pub async fn merge(&self, name: &str, merge: &Merge, progress: Progress) -> Result<(), HostError> {
        let live = self.guest_unless_saved(name).await?;
        let involved = [&merge.layer, &merge.base].into_iter().chain(&merge.above);
        for file in involved {
            self.files.unprotect(file).await?;
        }
        match self.drive_over(live.as_ref(), &merge.base).await? {
            Some(drive) => self.merge_under_guest(name, &drive, merge, progress).await?,
            // Once the domain has moved to the base, that may hold newer data than the layer.
            None if self.persistent(name).await?.refers_to(&merge.base) => {}
            None => self.files.commit(&merge.layer).await?,
        }
        for file in &merge.above {
            self.files.rebase(file, &merge.base).await?;
        }
        self.move_definition(name, merge).await
    }

    /// The guest's drive that holds `file`, or a layer that is built on it.
    async fn drive_over(&self, live: Option<&Definition>, file: &HostPath) -> Result<Option<String>, HostError> {
        for drive in live.iter().flat_map(|live| live.disks()) {
            if let Some(top) = drive.path.as_ref().filter(|top| top.parent() == file.parent())
                && drive.known_format() == Some(Format::Qcow2)
                && self.files.chain(top).await?.contains(file)
            {
                return Ok(Some(drive.target.clone()));
            }
        }
        Ok(None)
    }

    async fn guest_uses(&self, name: &str, file: &HostPath) -> Result<bool, HostError> {
        let live = self.queries.running(name).await?;
        Ok(self.drive_over(live.as_ref(), file).await?.is_some())
    }

    async fn merge_under_guest(
        &self,
        name: &str,
        drive: &str,
        merge: &Merge,
        progress: Progress,
    ) -> Result<(), HostError> {
        self.monitor.check_responsive(name).await?;
        // An earlier run of the agent may have begun the job, or finished it.
        let has_job = self.jobs.progress_of_drive(name, drive).await?.is_some();
        if !has_job && self.guest_uses(name, &merge.layer).await? {
            let is_relative = self.files.has_relative_links(merge).await?;
            self.jobs.begin_merge(name, drive, merge, is_relative).await?;
        }
        while let Some((done, total)) = self.jobs.progress_of_drive(name, drive).await? {
            progress.send_replace((done, total));
            if merge.above.is_empty() && done == total {
                match self.jobs.pivot(name, drive).await {
                    Ok(()) => break,
                    // QEMU has not said yet that the job is ready.
                    Err(error) if error.kind() == HostErrorKind::Failed => {}
                    Err(error) => return Err(error),
                }
            }
            sleep(POLL).await;
        }
        // Only a guest that runs on without the layer shows that the job has succeeded.
        if self.guest_uses(name, &merge.layer).await? || !self.guest_uses(name, &merge.base).await? {
            return Err(HostError::failed(format!("QEMU has not merged {}", merge.layer)));
        }
        Ok(())
    }

    /// Afterwards the persistent definition names the layer nowhere, not even among a drive's backing files.
    async fn move_definition(&self, name: &str, merge: &Merge) -> Result<(), HostError> {
        let persistent = self.persistent(name).await?;
        let mut edits = Vec::new();
        for drive in persistent.disks() {
            let Some(top) = &drive.path else { continue };
            let element = persistent.elements(&Part::drive(&drive.target))?.concat();
            if *top == merge.layer {
                edits.extend(persistent.move_in_chain(top, &merge.base)?);
            } else if top.parent() == merge.base.parent() && element.contains("<backingStore") {
                edits.extend(persistent.move_in_chain(top, top)?);
            }
        }
        self.redefine(name, edits).await?;

        let live = self.queries.running(name).await?;
        if live.is_some_and(|live| live.refers_to(&merge.layer)) {
            let back = self.persistent(name).await?.move_in_chain(&merge.base, &merge.layer)?;
            self.redefine(name, Vec::from_iter(back)).await?;
            return Err(HostError::failed("somebody else started the guest during the merge"));
        }
        Ok(())
    }

    pub async fn abort_merge(&self, name: &str, merge: &Merge) -> Result<(), HostError> {
        self.changes.await_earlier(name).await?;
        let live = self.queries.running(name).await?;
        if let Some(drive) = self.drive_over(live.as_ref(), &merge.base).await? {
            self.jobs.cancel_merge(name, &drive).await?;
        }
        let live = self.queries.running(name).await?;
        if live.is_some_and(|live| live.refers_to(&merge.base)) {
            self.move_definition(name, merge).await?;
        }
        Ok(())
    }
}
