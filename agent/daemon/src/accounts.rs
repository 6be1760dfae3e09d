//! Users and groups, as the system's name service knows them. That may be a server, so each call blocks.

use anyhow::Context;
use nix::unistd::{Group, Uid, User};

/// The user's name, or its number if it has none.
pub fn user_name(uid: u32) -> String {
    match User::from_uid(Uid::from_raw(uid)) {
        Ok(Some(user)) => user.name,
        Ok(None) | Err(_) => uid.to_string(),
    }
}

/// The number of the group that `listen.unix_group` names.
pub fn group_id(name_or_number: &str) -> anyhow::Result<u32> {
    if let Ok(number) = name_or_number.parse() {
        return Ok(number);
    }
    let group = Group::from_name(name_or_number)
        .with_context(|| format!("listen.unix_group: cannot look up the group {name_or_number:?}"))?
        .with_context(|| {
            format!("listen.unix_group: there is no group {name_or_number:?}; add it, or give its number")
        })?;
    Ok(group.gid.as_raw())
}
