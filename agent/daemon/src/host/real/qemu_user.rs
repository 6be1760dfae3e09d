//! The user that QEMU runs as, and whether it can get at a path.

use std::ffi::CString;
use std::io;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use hostler_core::capabilities::SystemDaemon;
use hostler_core::observed::Access;
use rustix::fs::{Access as Mode, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::process::{Gid, Uid};

#[derive(Clone, Debug)]
pub enum QemuUser {
    /// A session: QEMU runs as the agent does.
    Same,
    /// libvirt runs QEMU as this user.
    Other {
        uid: Uid,
        gid: Gid,
        groups: Vec<Gid>,
        /// libvirt hands a guest's files over to it.
        has_dynamic_ownership: bool,
    },
}

pub struct Reach {
    /// The first folder on the way that the user cannot enter.
    pub blocked_by: Option<PathBuf>,
    pub access: Access,
}

impl QemuUser {
    /// Looks up the user's groups, which may ask a directory service. Blocks.
    pub fn of(system: SystemDaemon) -> Self {
        let uid = system.qemu_uid;
        let groups = groups_of(uid).unwrap_or_else(|error| {
            tracing::warn!("cannot find the groups of QEMU's user {uid}, so it is taken to have no others: {error}");
            Vec::new()
        });
        Self::Other {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(system.qemu_gid),
            groups,
            has_dynamic_ownership: system.has_dynamic_ownership,
        }
    }

    /// The user and the group that the agent must give its new files to, since libvirt will not.
    pub fn owner_of_new_files(&self) -> Option<(Uid, Gid)> {
        match self {
            Self::Other {
                uid,
                gid,
                has_dynamic_ownership: false,
                ..
            } => Some((*uid, *gid)),
            Self::Other { .. } | Self::Same => None,
        }
    }

    /// Asks the kernel, so that ACLs and network file systems have their say. `real` is where `named` leads. Blocks.
    pub fn reach(&self, named: &Path, real: &Path) -> io::Result<Reach> {
        let Self::Other {
            uid,
            gid,
            groups,
            has_dynamic_ownership,
        } = self
        else {
            return Ok(reach_of_this_thread(named, real));
        };
        // These calls change the credentials of one thread, which then ends.
        let as_user = || -> io::Result<Reach> {
            rustix::thread::set_thread_groups(groups)?;
            rustix::thread::set_thread_res_gid(*gid, *gid, *gid)?;
            rustix::thread::set_thread_res_uid(*uid, *uid, *uid)?;
            Ok(reach_of_this_thread(named, real))
        };
        let joined = std::thread::scope(|scope| scope.spawn(as_user).join());
        let mut reach = joined.unwrap_or_else(|panic| resume_unwind(panic))?;
        let is_read_only =
            rustix::fs::statvfs(real).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY));
        reach.access.can_be_handed_over = *has_dynamic_ownership && !is_read_only;
        Ok(reach)
    }
}

fn groups_of(uid: u32) -> io::Result<Vec<Gid>> {
    // A user with no name has no other groups.
    let Some(user) = nix::unistd::User::from_uid(uid.into())? else {
        return Ok(Vec::new());
    };
    let groups = nix::unistd::getgrouplist(&CString::new(user.name)?, user.gid)?;
    Ok(groups.into_iter().map(|group| Gid::from_raw(group.as_raw())).collect())
}

fn reach_of_this_thread(named: &Path, real: &Path) -> Reach {
    // What does not exist yet is made by the agent, with the permissions that it needs.
    let is_denied = |path: &Path, mode| rustix::fs::access(path, mode).is_err_and(|error| error != Errno::NOENT);
    let mut folders: Vec<&Path> = named.ancestors().skip(1).chain(real.ancestors().skip(1)).collect();
    folders.reverse();
    let blocked_by = folders.into_iter().find(|folder| is_denied(folder, Mode::EXEC_OK));
    Reach {
        blocked_by: blocked_by.map(Path::to_owned),
        access: Access {
            readable: !is_denied(real, Mode::READ_OK),
            writable: !is_denied(real, Mode::READ_OK | Mode::WRITE_OK),
            can_be_handed_over: false,
            is_root_squashed: false,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_has_the_groups_of_its_account_and_one_with_no_account_has_none() {
        assert!(groups_of(0).unwrap().contains(&Gid::ROOT));
        assert_eq!(groups_of(3_999_999_999).unwrap(), []);
    }
}
