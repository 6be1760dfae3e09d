//! Where a console's log goes under SELinux.
//!
//! The policy lets virtlogd write among libvirt's own logs, and not in an ordinary folder or in one for images.

use crate::names::HostPath;

pub const LIBVIRT_LOG_FOLDER: &str = "/var/log/libvirt/qemu";
const PREFIX: &str = "hostler-";
/// The log of a domain ends in `.log`, so none has this name, and logrotate leaves it alone.
const SUFFIX: &str = ".console";

/// The log of the workspace with that UUID. `None` if that is no UUID.
pub fn console_log(uuid: &str) -> Option<HostPath> {
    let is_uuid = uuid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let path = format!("{LIBVIRT_LOG_FOLDER}/{PREFIX}{uuid}{SUFFIX}").parse().ok();
    path.filter(|_| is_uuid)
}

/// Whether [`console_log`] gives this path for some workspace.
pub fn is_console_log(path: &HostPath) -> bool {
    let name = path.as_path().file_name().and_then(|name| name.to_str());
    let uuid = name.and_then(|name| name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX));
    uuid.and_then(console_log).as_ref() == Some(path)
}
