//! The calls about the jobs that QEMU runs on a guest's disks: merges and copies.

use std::ffi::CString;
use std::sync::Arc;

use hostler_core::merge::Merge;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

use super::changes::{CHANGE_LIMIT, Changes};
use super::connections::{Connections, READ_LIMIT};
use super::failure::Failure;
use super::ffi;
use crate::host::error::HostError;

pub enum CopyProgress {
    /// The bytes done, and their total.
    Running(u64, u64),
    Whole,
    /// The copies have failed, or libvirt has forgotten how they ended.
    Lost(Option<String>),
}

pub struct Jobs {
    changes: Arc<Changes>,
    connections: Connections,
}

fn c_text(text: &str) -> Result<CString, HostError> {
    CString::new(text).map_err(|error| HostError::failed("libvirt cannot be given this text").caused_by(error))
}

impl Jobs {
    pub fn new(changes: Arc<Changes>, connections: Connections) -> Self {
        Self { changes, connections }
    }

    /// The merge of a drive's top does not end by itself: see [`Jobs::pivot`].
    pub async fn begin_merge(
        &self,
        name: &str,
        drive: &str,
        merge: &Merge,
        is_relative: bool,
    ) -> Result<(), HostError> {
        let (drive, base, layer) = (c_text(drive)?, c_text(&merge.base)?, c_text(&merge.layer)?);
        let flags = if merge.above.is_empty() {
            sys::VIR_DOMAIN_BLOCK_COMMIT_ACTIVE
        } else if is_relative {
            sys::VIR_DOMAIN_BLOCK_COMMIT_RELATIVE
        } else {
            0
        };
        let commit = move |domain: &Handle| ffi::block_commit(domain, &drive, &base, &layer, flags);
        self.changes
            .change(name, "merge the layers", CHANGE_LIMIT, commit)
            .await
    }

    /// The bytes done and their total. `None` if the drive has no job.
    pub async fn progress_of_drive(&self, name: &str, drive: &str) -> Result<Option<(u64, u64)>, HostError> {
        let drive = c_text(drive)?;
        let ask = move |_: &Connect, domain: &Handle| Ok(ffi::block_job(domain, &drive)?);
        self.connections
            .call_on_domain(name, "tell of the drive's job", READ_LIMIT, ask)
            .await
    }

    /// Moves the drive to the base that its top has been merged into. It fails until the job has caught up.
    pub async fn pivot(&self, name: &str, drive: &str) -> Result<(), HostError> {
        let drive = c_text(drive)?;
        let pivot = move |domain: &Handle| ffi::end_block_job(domain, &drive, sys::VIR_DOMAIN_BLOCK_JOB_ABORT_PIVOT);
        self.changes
            .change(name, "complete the merge", CHANGE_LIMIT, pivot)
            .await
    }

    /// With no job, there is nothing to do.
    pub async fn cancel_merge(&self, name: &str, drive: &str) -> Result<(), HostError> {
        let drive = c_text(drive)?;
        let cancel = move |domain: &Handle| match ffi::end_block_job(domain, &drive, 0) {
            Err(error) if ffi::block_job(domain, &drive)?.is_some() => Err(error),
            _ => Ok(()),
        };
        self.changes
            .change(name, "cancel the merge", CHANGE_LIMIT, cancel)
            .await
    }

    pub async fn begin_copies(&self, name: &str, xml: &str) -> Result<(), HostError> {
        let xml = c_text(xml)?;
        let begin = move |domain: &Handle| ffi::begin_backup(domain, &xml);
        self.changes.change(name, "copy the disks", CHANGE_LIMIT, begin).await
    }

    pub async fn copy_progress(&self, name: &str) -> Result<CopyProgress, HostError> {
        let ask = |_: &Connect, domain: &Handle| copy_progress(domain);
        self.connections
            .call_on_domain(name, "tell of the copies", READ_LIMIT, ask)
            .await
    }

    /// Only asks. The job ends soon after.
    pub async fn cancel_copies(&self, name: &str) -> Result<(), HostError> {
        self.changes
            .change(name, "cancel the copies", CHANGE_LIMIT, ffi::abort_job)
            .await
    }
}

/// Blocks.
fn copy_progress(domain: &Handle) -> Result<CopyProgress, Failure> {
    if domain.is_active()? {
        let running = ffi::job_stats(domain, 0)?;
        if running.is_backup {
            return Ok(CopyProgress::Running(running.bytes_done, running.bytes_total));
        }
    }
    let last_ended = sys::VIR_DOMAIN_JOB_STATS_COMPLETED | sys::VIR_DOMAIN_JOB_STATS_KEEP_COMPLETED;
    let ended = ffi::job_stats(domain, last_ended)?;
    if ended.is_backup && ended.has_succeeded {
        return Ok(CopyProgress::Whole);
    }
    Ok(CopyProgress::Lost(ended.error))
}
