//! Whether QEMU's user can get at a path.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hostler_core::observed::Access;
use rustix::fs::{Access as Mode, StatVfsMountFlags};
use rustix::process::{Gid, Uid};

use super::{Host, HostError, tool};

#[derive(Clone, Debug)]
pub enum QemuUser {
    /// A session: QEMU runs as the agent does.
    Same,
    /// libvirt runs QEMU as this user, and hands files over to it.
    Other { uid: Uid, gid: Gid, groups: Vec<Gid> },
}

pub struct Reach {
    /// The first folder on the way that the user cannot enter.
    pub blocked_by: Option<PathBuf>,
    pub access: Access,
}

impl Host {
    pub async fn qemu_user(&self) -> Result<QemuUser, HostError> {
        let find = || async {
            let Some((uid, gid)) = self
                .libvirt
                .qemu_ids()
                .await?
                .filter(|_| rustix::process::geteuid().is_root())
            else {
                return Ok(QemuUser::Same);
            };
            // A user with no name has no other groups.
            let listed = tool::output("id", &[&"-G", &uid.to_string()], Duration::from_secs(10))
                .await?
                .stdout;
            let groups = listed
                .split_whitespace()
                .filter_map(|group| group.parse().ok())
                .map(Gid::from_raw)
                .collect();
            Ok(QemuUser::Other {
                uid: Uid::from_raw(uid),
                gid: Gid::from_raw(gid),
                groups,
            })
        };
        self.qemu_user.get_or_try_init(find).await.cloned()
    }
}

impl QemuUser {
    /// Asks the kernel, so that ACLs and network file systems have their say. Blocks.
    ///
    /// `paths` are the ways to one file, the real one last.
    pub fn reach(&self, paths: &[&Path]) -> std::io::Result<Reach> {
        let real = paths.last().copied().unwrap_or(Path::new("/"));
        let check = |can_be_handed_over| {
            let mut folders: Vec<&Path> = paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
            folders.reverse();
            let denied = |path: &Path, mode| {
                rustix::fs::access(path, mode).is_err_and(|error| error != rustix::io::Errno::NOENT)
            };
            let blocked_by = folders
                .into_iter()
                .find(|folder| denied(folder, Mode::EXEC_OK))
                .map(Path::to_owned);
            let (readable, writable) = (
                !denied(real, Mode::READ_OK),
                !denied(real, Mode::READ_OK | Mode::WRITE_OK),
            );
            Reach {
                blocked_by,
                access: Access {
                    readable,
                    writable,
                    can_be_handed_over,
                },
            }
        };
        let Self::Other { uid, gid, groups } = self else {
            return Ok(check(false));
        };
        let read_only = rustix::fs::statvfs(real).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY));
        // These calls change the credentials of one thread, which then ends.
        let as_user = || -> std::io::Result<Reach> {
            rustix::thread::set_thread_groups(groups)?;
            rustix::thread::set_thread_res_gid(*gid, *gid, *gid)?;
            rustix::thread::set_thread_res_uid(*uid, *uid, *uid)?;
            Ok(check(!read_only))
        };
        std::thread::scope(|scope| {
            scope
                .spawn(as_user)
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
