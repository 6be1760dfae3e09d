//! The mount points that this process sees.

use std::path::{Path, PathBuf};

use procfs::FromBufRead;
use procfs::process::MountInfos;

/// How the kernel writes the characters that would break a line of the table. The backslash must be the last.
const ESCAPES: [(&str, &str); 4] = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];

pub struct MountPoints(Vec<PathBuf>);

impl MountPoints {
    /// If the table cannot be read, every path's mount is unknown. Blocks.
    pub fn read() -> Self {
        let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        Self::parse(&table)
    }

    fn parse(table: &[u8]) -> Self {
        // procfs rejects a whole table for one name that is not UTF-8, and any user can mount one with FUSE.
        let table = String::from_utf8_lossy(table);
        let mounts = MountInfos::from_buf_read(table.as_bytes()).into_iter().flatten();
        Self(mounts.map(|mount| unescape(&mount.mount_point)).collect())
    }

    /// The innermost mount point above a path that has no symlinks.
    pub fn containing(&self, path: &Path) -> Option<&Path> {
        let above = self.0.iter().filter(|mount| path.starts_with(mount));
        above.max_by_key(|mount| mount.as_os_str().len()).map(PathBuf::as_path)
    }
}

/// procfs leaves the kernel's escapes in a mount point.
fn unescape(mount_point: &Path) -> PathBuf {
    let mut text = mount_point.to_string_lossy().into_owned();
    for (escape, character) in ESCAPES {
        text = text.replace(escape, character);
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table_of(mount_points: &[&[u8]]) -> MountPoints {
        let line = |mount_point: &&[u8]| [b"30 1 0:25 / ", *mount_point, b" rw shared:7 - tmpfs none rw\n"].concat();
        let table: Vec<u8> = mount_points.iter().flat_map(line).collect();
        MountPoints::parse(&table)
    }

    #[test]
    fn a_mount_point_is_found_whatever_characters_it_or_another_one_has() {
        let mounts = table_of(&[
            b"/",
            b"/media/caf\xe9",
            br"/mnt/my\040disks",
            br"/mnt/my\040disks/inner",
            br"/mnt/a\011tab",
            br"/mnt/two\012lines",
            br"/mnt/back\134slash",
            br"/mnt/not\134040a-space",
        ]);
        let expected = [
            "/",
            "/mnt/my disks",
            "/mnt/my disks/inner",
            "/mnt/a\ttab",
            "/mnt/two\nlines",
            r"/mnt/back\slash",
            r"/mnt/not\040a-space",
        ];
        for mount_point in expected.map(Path::new) {
            assert_eq!(mounts.containing(&mount_point.join("disk.raw")), Some(mount_point));
        }
        assert_eq!(
            mounts.containing(Path::new("/mnt/my disks 2/disk.raw")),
            Some(Path::new("/"))
        );
    }

    #[test]
    fn the_kernels_own_table_is_read() {
        let mounts = MountPoints::read();
        assert_eq!(
            mounts.containing(Path::new("/proc/uptime-of-nothing")),
            Some(Path::new("/proc"))
        );
    }
}
