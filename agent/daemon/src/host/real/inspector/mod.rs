//! Finds the facts about paths. What cannot be read stays unknown, with the reason.

mod device_link;
mod facts;
mod filesystems;
mod mounts;
mod squash;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hostler_core::names::HostPath;
use hostler_core::observed::{File, HostConfig, Look};
use hostler_core::units::Size;

use self::filesystems::FilesystemScanner;
use self::mounts::MountPoints;
use self::squash::SquashProbe;
use super::bounded::{BoundedCalls, Subject};
use super::capabilities::CapabilityCache;
use super::io_context::IoContext;
use super::qemu_user::QemuUser;
use super::scratch::ScratchFolder;
use crate::errors::with_causes;
use crate::host::contract::Space;
use crate::host::error::HostError;
use crate::sync::blocking;

pub struct Inspector {
    calls: BoundedCalls,
    capabilities: Arc<CapabilityCache>,
    scanner: FilesystemScanner,
    squash_probe: Arc<SquashProbe>,
    /// How long one path may take.
    limit: Duration,
}

impl Inspector {
    pub fn new(
        config: Arc<HostConfig>,
        calls: BoundedCalls,
        capabilities: Arc<CapabilityCache>,
        limit: Duration,
    ) -> Self {
        let scratch = ScratchFolder::new(&config.state_dir);
        Self {
            calls,
            capabilities,
            squash_probe: Arc::new(SquashProbe::new(config.clone())),
            scanner: FilesystemScanner::new(config, scratch, limit),
            limit,
        }
    }

    /// Looks at all paths at once, and leaves their filesystems out.
    pub async fn inspect(&self, wanted: &BTreeMap<HostPath, Look>) -> Result<BTreeMap<HostPath, File>, HostError> {
        let user = self.capabilities.qemu_user().await?;
        let mounts = Arc::new(blocking(MountPoints::read).await);
        let mut looks = Vec::new();
        for (path, look) in wanted {
            looks.push(self.inspect_one(path, *look, user.clone(), mounts.clone()));
        }
        let files = join_all(looks).await;
        Ok(wanted.keys().cloned().zip(files).collect())
    }

    async fn inspect_one(&self, path: &HostPath, look: Look, user: QemuUser, mounts: Arc<MountPoints>) -> File {
        let own_path = path.clone();
        let probe = self.squash_probe.clone();
        let work = move || facts::gather(own_path, look, &user, &mounts, &probe);
        match self.calls.run(Subject::Path(path.clone()), self.limit, work).await {
            Ok(file) => file,
            Err(error) => File::unknown(path.clone(), with_causes(&error)),
        }
    }

    pub async fn space(&self, path: &HostPath) -> Result<Space, HostError> {
        let own_path = path.clone();
        let work = move || rustix::fs::statvfs(own_path.as_path()).map_err(std::io::Error::from);
        let answer = self.calls.run(Subject::Path(path.clone()), self.limit, work).await?;
        let counts = answer.cannot(format_args!("measure {path}"))?;
        let size = |blocks: u64| Size(blocks * counts.f_frsize);
        Ok(Space {
            total: size(counts.f_blocks),
            used: size(counts.f_blocks.saturating_sub(counts.f_bfree)),
            free: size(counts.f_bavail),
        })
    }

    /// Adds the filesystems to the files that were wanted with them.
    pub async fn add_filesystems(&self, wanted: &BTreeMap<HostPath, Look>, files: &mut BTreeMap<HostPath, File>) {
        let mut scans = Vec::new();
        for (path, file) in files {
            if let Some(Look::Inside(format)) = wanted.get(path)
                && let Some(size) = file.facts.size
                && file.facts.problem.is_none()
            {
                scans.push(async move {
                    match self.scanner.scan(file, *format, size).await {
                        Ok(found) => file.facts.filesystems = Some(found),
                        Err(error) => file.facts.problem = Some(with_causes(&error)),
                    }
                });
            }
        }
        join_all(scans).await;
    }
}
