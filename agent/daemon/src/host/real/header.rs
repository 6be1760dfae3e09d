//! Reads what the first bytes of a disk say about it.
//!
//! `qemu-img info` would open the backing and data files that a header names, before the host rules have seen them.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hostler_core::spec::Format;

/// Enough for the magic numbers, and for any qcow2 header with its extensions and backing file's name.
const START_BYTES: usize = 8192;

/// What the first bytes of a file suggest that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Nothing was recognised.
    Raw,
    Qcow2,
    Qed,
    Vmdk,
    Vhdx,
    Vhd,
    Vdi,
    Gzip,
    Xz,
    Bzip2,
    Zstd,
    Zip,
    Tar,
}

/// The offset and the bytes by which each kind of content is known.
const MAGIC_NUMBERS: &[(usize, &[u8], Content)] = &[
    (0, b"QFI\xfb", Content::Qcow2),
    (0, b"QED\0", Content::Qed),
    (0, b"KDMV", Content::Vmdk),
    (0, b"# Disk DescriptorFile", Content::Vmdk),
    (0, b"vhdxfile", Content::Vhdx),
    (0, b"conectix", Content::Vhd),
    (64, b"\x7f\x10\xda\xbe", Content::Vdi),
    (0, b"\x1f\x8b\x08", Content::Gzip),
    (0, b"\xfd7zXZ\0", Content::Xz),
    (4, b"1AY&SY", Content::Bzip2),
    (0, b"\x28\xb5\x2f\xfd", Content::Zstd),
    // The skippable frame that pzstd begins with.
    (0, b"\x50\x2a\x4d\x18", Content::Zstd),
    (0, b"PK\x03\x04", Content::Zip),
    (257, b"ustar", Content::Tar),
];

impl Content {
    pub fn of(start: &[u8]) -> Self {
        for &(offset, magic, content) in MAGIC_NUMBERS {
            if start.get(offset..).is_some_and(|rest| rest.starts_with(magic)) {
                return content;
            }
        }
        Self::Raw
    }

    /// `None` for what Hostler gives no guest as a disk.
    pub fn disk_format(self) -> Option<Format> {
        match self {
            Self::Raw => Some(Format::Raw),
            Self::Qcow2 => Some(Format::Qcow2),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
            Self::Qed => "qed",
            Self::Vmdk => "vmdk",
            Self::Vhdx => "vhdx",
            Self::Vhd => "vhd",
            Self::Vdi => "vdi",
            Self::Gzip => "gzip",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
            Self::Zstd => "zstd",
            Self::Zip => "zip",
            Self::Tar => "tar",
        }
    }
}

/// Blocks.
pub fn first_bytes(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(START_BYTES);
    file.take(START_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The offsets and numbers of the qcow2 format.
mod layout {
    pub const VERSION: u64 = 4;
    pub const BACKING_NAME_OFFSET: u64 = 8;
    pub const BACKING_NAME_LENGTH: u64 = 16;
    pub const SIZE: u64 = 24;
    pub const L1_ENTRIES: u64 = 36;
    pub const L1_OFFSET: u64 = 40;
    /// Version 3 has this field, and the header of version 2 has one length.
    pub const HEADER_LENGTH: u64 = 100;
    pub const LENGTH_OF_VERSION_2: u64 = 72;

    pub const END_OF_EXTENSIONS: u64 = 0;
    pub const BACKING_FORMAT_EXTENSION: u64 = 0xe279_2aca;
    pub const DATA_FILE_EXTENSION: u64 = 0x4441_5441;
    /// QEMU opens no file with a larger table.
    pub const MOST_L1_ENTRIES: u64 = 1 << 22;
}

/// Reads big-endian fields. One that lies beyond the bytes is `None`.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn bytes(&self, offset: u64, length: u64) -> Option<&[u8]> {
        let start = usize::try_from(offset).ok()?;
        let end = usize::try_from(offset.checked_add(length)?).ok()?;
        self.0.get(start..end)
    }

    fn u32(&self, offset: u64) -> Option<u64> {
        let bytes = self.bytes(offset, 4)?.try_into().ok()?;
        Some(u32::from_be_bytes(bytes).into())
    }

    fn u64(&self, offset: u64) -> Option<u64> {
        let bytes = self.bytes(offset, 8)?.try_into().ok()?;
        Some(u64::from_be_bytes(bytes))
    }

    fn text(&self, offset: u64, length: u64) -> Option<String> {
        String::from_utf8(self.bytes(offset, length)?.to_vec()).ok()
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Qcow2 {
    pub size: u64,
    pub backing_file: Option<String>,
    pub backing_format: Option<String>,
    pub data_file: Option<String>,
    backing_name_offset: u64,
    l1_offset: u64,
    l1_entries: u64,
}

impl Qcow2 {
    pub fn names_another_file(&self) -> bool {
        self.backing_file.is_some() || self.data_file.is_some()
    }

    /// Blocks.
    pub fn read(file: &File) -> io::Result<Self> {
        Self::parse(&first_bytes(file)?)
    }

    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        if Content::of(bytes) == Content::Qcow2
            && let Some(header) = Self::from_fields(&Fields(bytes))
        {
            return Ok(header);
        }
        Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it has no valid qcow2 header",
        ))
    }

    fn from_fields(fields: &Fields<'_>) -> Option<Self> {
        let mut extension = match fields.u32(layout::VERSION)? {
            2 => layout::LENGTH_OF_VERSION_2,
            3 => fields.u32(layout::HEADER_LENGTH)?,
            _ => return None,
        };
        let mut header = Self {
            size: fields.u64(layout::SIZE)?,
            l1_offset: fields.u64(layout::L1_OFFSET)?,
            l1_entries: fields.u32(layout::L1_ENTRIES)?,
            ..Self::default()
        };
        let name_offset = fields.u64(layout::BACKING_NAME_OFFSET)?;
        header.backing_name_offset = name_offset;
        if name_offset != 0 {
            let name = fields.text(name_offset, fields.u32(layout::BACKING_NAME_LENGTH)?)?;
            header.backing_file = Some(name).filter(|name| !name.is_empty());
        }
        // The extensions end with a mark, or where the backing file's name begins.
        while name_offset == 0 || extension < name_offset {
            let kind = fields.u32(extension)?;
            let length = fields.u32(extension + 4)?;
            let data = extension + 8;
            match kind {
                layout::END_OF_EXTENSIONS => break,
                layout::BACKING_FORMAT_EXTENSION => header.backing_format = Some(fields.text(data, length)?),
                layout::DATA_FILE_EXTENSION => header.data_file = Some(fields.text(data, length)?),
                _ => {}
            }
            extension = data + length.next_multiple_of(8);
        }
        Some(header)
    }

    /// The bytes that say where the backing file's name is, and those of the name.
    pub fn places_of_backing_name(&self) -> [Range<u64>; 2] {
        let name_length = self.backing_file.as_ref().map_or(0, String::len) as u64;
        [
            layout::BACKING_NAME_OFFSET..layout::BACKING_NAME_LENGTH + size_of::<u32>() as u64,
            self.backing_name_offset..self.backing_name_offset + name_length,
        ]
    }

    /// Whether nothing was ever written to it. Blocks.
    pub fn is_blank(&self, file: &File) -> io::Result<bool> {
        let entries = self.l1_entries.min(layout::MOST_L1_ENTRIES) as usize;
        let mut table = vec![0; entries * size_of::<u64>()];
        file.read_exact_at(&mut table, self.l1_offset)?;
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
