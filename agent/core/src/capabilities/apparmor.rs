//! The paths that matter to `virt-aa-helper`, which writes the AppArmor profile of each guest.

use std::path::Path;

use crate::names::HostPath;

/// The helper writes no rule for a writable disk whose path begins with one of these.
const BARRED_PREFIXES: &[&str] = &[
    "/bin/",
    "/boot/",
    "/etc/",
    "/lib",
    "/proc/",
    "/sbin/",
    "/sys/",
    "/usr/bin/",
    "/usr/lib",
    "/usr/sbin/",
    "/usr/share/",
    "/usr/local/bin/",
    "/usr/local/etc/",
    "/usr/local/lib",
    "/usr/local/sbin/",
];

/// The helper is confined too. It may read any file below these folders, and elsewhere only those with certain names.
const READABLE_FOLDERS: &[&str] = &["/var/lib/libvirt/images", "/media", "/mnt", "/opt", "/srv"];
const READABLE_EXTENSIONS: &[&str] = &["img", "raw", "qcow", "qcow2", "qed", "vmdk", "vhd", "iso", "ISO"];

/// Whether no guest may have a disk in this folder.
pub fn bars(folder: &HostPath) -> bool {
    let inside = format!("{folder}/");
    BARRED_PREFIXES.iter().any(|prefix| inside.starts_with(prefix))
}

/// Whether the helper can read the file, as it must to follow a chain through it or to it. `real` has no symlinks.
pub fn helper_can_read(real: &HostPath) -> bool {
    let path = real.as_path();
    if let Some(first) = first_name_in_a_home(path) {
        return !first.starts_with('.') && first != "bin";
    }
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    READABLE_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || extension.is_some_and(|extension| READABLE_EXTENSIONS.contains(&extension))
        || name == "disk"
        || name.starts_with("disk.")
}

/// For `/home/alice/vms/a`, that is `vms`.
fn first_name_in_a_home(path: &Path) -> Option<&str> {
    let name = match path.strip_prefix("/home") {
        Ok(rest) => rest.iter().nth(1),
        Err(_) => path.strip_prefix("/root").ok()?.iter().next(),
    };
    name?.to_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> HostPath {
        text.parse().unwrap()
    }

    #[test]
    fn only_the_system_folders_of_usr_local_are_barred() {
        for folder in ["/etc", "/usr/local/lib/vms", "/usr/local/etc", "/lib64", "/boot"] {
            assert!(bars(&path(folder)), "{folder}");
        }
        for folder in ["/usr/local", "/usr/local/vms", "/usr/local/share/vms", "/etcetera"] {
            assert!(!bars(&path(folder)), "{folder}");
        }
    }

    #[test]
    fn the_helper_reads_a_file_by_its_folder_or_by_its_name() {
        for file in ["/srv/db", "/data/db.qcow2", "/data/disk.1", "/home/alice/vms/db"] {
            assert!(helper_can_read(&path(file)), "{file}");
        }
        for file in ["/data/db", "/data/db.vol", "/home/alice/.local/db.qcow2"] {
            assert!(!helper_can_read(&path(file)), "{file}");
        }
    }
}
