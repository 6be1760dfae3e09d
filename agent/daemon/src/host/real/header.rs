//! Reads what the first bytes of a disk say about it.
//!
//! `qemu-img info` would open the backing and data files that a header names, before the host rules have seen them.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

/// What `start`, the first bytes of a file, suggest that it is.
pub fn sniff(start: &[u8]) -> &'static str {
    const MAGIC: &[(usize, &[u8], &str)] = &[
        (0, b"QFI\xfb", "qcow2"),
        (0, b"QED\0", "qed"),
        (0, b"KDMV", "vmdk"),
        (0, b"# Disk DescriptorFile", "vmdk"),
        (0, b"vhdxfile", "vhdx"),
        (0, b"conectix", "vhd"),
        (64, b"\x7f\x10\xda\xbe", "vdi"),
        (0, b"\x1f\x8b\x08", "gzip"),
        (0, b"\xfd7zXZ\0", "xz"),
        (4, b"1AY&SY", "bzip2"),
        (0, b"\x28\xb5\x2f\xfd", "zstd"),
        // The skippable frame that pzstd begins with.
        (0, b"\x50\x2a\x4d\x18", "zstd"),
        (0, b"PK\x03\x04", "zip"),
        (257, b"ustar", "tar"),
    ];
    let found = MAGIC
        .iter()
        .find(|(offset, magic, _)| start.get(*offset..).is_some_and(|rest| rest.starts_with(magic)));
    found.map_or("raw", |(_, _, name)| name)
}

/// Enough for the magic numbers, and for any qcow2 header with its extensions and backing file's name.
pub fn first_bytes(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8192);
    file.take(8192).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[derive(Debug, Default, PartialEq)]
pub struct Qcow2 {
    pub size: u64,
    pub backing_file: Option<String>,
    pub backing_format: Option<String>,
    pub data_file: Option<String>,
    first_table: (u64, u64),
}

impl Qcow2 {
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let header = Self::fields(bytes).filter(|_| sniff(bytes) == "qcow2");
        header.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it has no valid qcow2 header"))
    }

    fn fields(bytes: &[u8]) -> Option<Self> {
        let slice =
            |at: u64, length: u64| bytes.get(usize::try_from(at).ok()?..usize::try_from(at.checked_add(length)?).ok()?);
        let number = |at, length| {
            Some(
                slice(at, length)?
                    .iter()
                    .fold(0u64, |sum, byte| sum << 8 | u64::from(*byte)),
            )
        };
        let text = |at, length| String::from_utf8(slice(at, length)?.to_vec()).ok();
        let version = number(4, 4).filter(|version| matches!(version, 2 | 3))?;
        let backing_at = number(8, 8)?;
        let mut header = Self {
            size: number(24, 8)?,
            first_table: (number(40, 8)?, number(36, 4)?),
            ..Self::default()
        };
        if backing_at != 0 {
            header.backing_file = Some(text(backing_at, number(16, 4)?)?).filter(|name| !name.is_empty());
        }
        let mut at = if version == 2 { 72 } else { number(100, 4)? };
        while backing_at == 0 || at < backing_at {
            let (kind, length) = (number(at, 4)?, number(at + 4, 4)?);
            match kind {
                0 => break,
                0xe279_2aca => header.backing_format = Some(text(at + 8, length)?),
                0x4441_5441 => header.data_file = Some(text(at + 8, length)?),
                _ => {}
            }
            at += 8 + length.next_multiple_of(8);
        }
        Some(header)
    }

    /// Whether nothing was ever written to it.
    pub fn is_blank(&self, file: &File) -> io::Result<bool> {
        let (offset, entries) = self.first_table;
        let mut table = vec![0; entries.min(1 << 22) as usize * 8];
        file.read_exact_at(&mut table, offset)?;
        Ok(table.iter().all(|byte| *byte == 0))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn the_header_names_what_qemu_img_wrote() {
        let folder = tempfile::tempdir().unwrap();
        let create = |arguments: &str| {
            let mut command = Command::new("qemu-img");
            assert!(
                command
                    .current_dir(&folder)
                    .args(["create", "-q", "-f"])
                    .args(arguments.split(' '))
                    .status()
                    .unwrap()
                    .success()
            );
        };
        let read = |name| Qcow2::parse(&first_bytes(File::open(folder.path().join(name)).unwrap()).unwrap()).unwrap();
        create("raw base.raw 1M");
        create("qcow2 -b base.raw -F raw top.qcow2 3M");
        create("qcow2 -o data_file=data.raw split.qcow2 2M");
        let top = read("top.qcow2");
        assert_eq!(
            (top.size, top.backing_file.as_deref(), top.backing_format.as_deref()),
            (3 << 20, Some("base.raw"), Some("raw"))
        );
        assert!(
            top.is_blank(&File::open(folder.path().join("top.qcow2")).unwrap())
                .unwrap()
        );
        assert_eq!(read("split.qcow2").data_file.as_deref(), Some("data.raw"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_name_is_never_read_from_beyond_the_bytes(rest in proptest::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..300)) {
            let bytes = [b"QFI\xfb\0\0\0\x03".as_slice(), &rest].concat();
            if let Ok(header) = Qcow2::parse(&bytes) {
                prop_assert!(header.backing_file.unwrap_or_default().len() <= bytes.len());
            }
        }
    }
}
