//! Keeps a VMDK from leading `qemu-img` to other files.
//!
//! A VMDK is a descriptor, which is text, and extents, which hold the data. A sparse extent may have the descriptor
//! inside it, and so be a whole disk. A descriptor can name any file as an extent or as the disk's parent.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::sync::blocking;

const SPARSE_MAGIC: &[u8] = b"KDMV";
const DESCRIPTOR_HEADING: &str = "# Disk DescriptorFile";
const SECTOR_BYTES: u64 = 512;
/// QEMU reads no more of a descriptor.
const LARGEST_DESCRIPTOR: u64 = 1 << 20;

/// The offsets of the little-endian fields of a sparse extent's header. All count sectors.
const CAPACITY: usize = 12;
const DESCRIPTOR_OFFSET: usize = 28;
const DESCRIPTOR_LENGTH: usize = 36;
const OVERHEAD: usize = 64;

/// One line of a descriptor.
#[derive(Debug, PartialEq)]
pub struct Extent {
    /// As the descriptor has it.
    pub file_name: String,
    sectors: u64,
    kind: ExtentKind,
}

#[derive(Debug, PartialEq)]
enum ExtentKind {
    Sparse,
    /// Its data begins at this sector of its file.
    Flat(u64),
}

/// Refuses a VMDK that is not a whole disk in one file. Any other file passes.
pub async fn check_stands_alone(path: &Path) -> io::Result<()> {
    let path = path.to_owned();
    blocking(move || {
        if let Some(extents) = extents_of(&path)? {
            let name = &extents[0].file_name;
            return Err(io::Error::other(format!(
                "it is a VMDK descriptor whose data is in {name:?}; put it into one tar archive with its extents"
            )));
        }
        match sparse_descriptor(&path)? {
            Some(descriptor) if descriptor.trim().is_empty() => Err(io::Error::other(
                "it is one extent of a VMDK; put its descriptor and all its extents into one tar archive",
            )),
            _ => Ok(()),
        }
    })
    .await
}

/// The extents, of which there is at least one, if the file is a descriptor. Blocks.
pub fn extents_of(path: &Path) -> io::Result<Option<Vec<Extent>>> {
    let text = text_at(path, 0, LARGEST_DESCRIPTOR)?;
    if !text.starts_with(DESCRIPTOR_HEADING) {
        return Ok(None);
    }
    if text.len() as u64 >= LARGEST_DESCRIPTOR {
        return Err(io::Error::other("its VMDK descriptor is over the limit of 1MiB"));
    }
    parse(&text).map(Some)
}

fn parse(descriptor: &str) -> io::Result<Vec<Extent>> {
    check_has_no_parent(descriptor)?;
    let is_extent = |line: &&str| matches!(line.split_whitespace().next(), Some("RW" | "RDONLY" | "NOACCESS"));
    let mut extents = Vec::new();
    for line in descriptor.split(['\r', '\n']).filter(is_extent) {
        let unsupported = || {
            let line: String = line.chars().take(200).collect();
            io::Error::other(format!(
                "its VMDK descriptor has an extent that is not flat or sparse: {line:?}"
            ))
        };
        extents.push(parse_extent(line).ok_or_else(unsupported)?);
    }
    if extents.is_empty() {
        return Err(io::Error::other("its VMDK descriptor names no extent"));
    }
    Ok(extents)
}

/// Reads `ACCESS SECTORS KIND "FILE" [OFFSET]`.
fn parse_extent(line: &str) -> Option<Extent> {
    let (words, rest) = line.split_once('"')?;
    let (file_name, offset) = rest.rsplit_once('"')?;
    let words: Vec<&str> = words.split_whitespace().collect();
    let ["RW" | "RDONLY", sectors, kind] = words[..] else {
        return None;
    };
    let kind = match (kind, offset.trim()) {
        ("SPARSE", "") => ExtentKind::Sparse,
        ("FLAT" | "VMFS", "") => ExtentKind::Flat(0),
        ("FLAT", offset) => ExtentKind::Flat(offset.parse().ok()?),
        _ => return None,
    };
    Some(Extent {
        file_name: file_name.to_owned(),
        // QEMU passes over a line whose numbers it finds out of range, which would shift all that follows.
        sectors: sectors.parse().ok().filter(|sectors| (1..1 << 48).contains(sectors))?,
        kind,
    })
}

fn check_has_no_parent(descriptor: &str) -> io::Result<()> {
    if descriptor.contains("parentFileNameHint") {
        return Err(io::Error::other(
            "it is a VMDK that depends on a parent disk; flatten it with `qemu-img convert`",
        ));
    }
    Ok(())
}

/// A descriptor of Hostler's own for these extents, whose files lie in its folder. Blocks.
pub fn descriptor_for(extents: &[(&Extent, &Path)]) -> io::Result<String> {
    let mut text = format!("{DESCRIPTOR_HEADING}\nversion=1\nCID=fffffffe\nparentCID=ffffffff\n");
    // QEMU only checks that it knows the type, and goes by the kind of each extent.
    text += "createType=\"twoGbMaxExtentSparse\"\n";
    for (extent, path) in extents {
        let (sectors, name) = (extent.sectors, path.file_name().unwrap_or_default().display());
        let is_whole = match extent.kind {
            ExtentKind::Sparse => {
                text += &format!("RW {sectors} SPARSE \"{name}\"\n");
                sparse_descriptor(path)?.is_some()
            }
            ExtentKind::Flat(offset) => {
                text += &format!("RW {sectors} FLAT \"{name}\" {offset}\n");
                path.metadata()?.len() / SECTOR_BYTES >= offset.saturating_add(sectors)
            }
        };
        if !is_whole {
            let name = &extent.file_name;
            return Err(io::Error::other(format!(
                "the extent {name:?} is cut short, or is not of the kind that its descriptor says"
            )));
        }
    }
    Ok(text)
}

/// The descriptor inside a sparse extent, which may be empty. `None` for any other file. Blocks.
fn sparse_descriptor(path: &Path) -> io::Result<Option<String>> {
    let mut header = Vec::new();
    File::open(path)?.take(SECTOR_BYTES).read_to_end(&mut header)?;
    if !header.starts_with(SPARSE_MAGIC) {
        return Ok(None);
    }
    header.resize(SECTOR_BYTES as usize, 0);
    let bytes_at = |offset: usize| {
        let field = header[offset..offset + 8].try_into().expect("it has eight bytes");
        u64::from_le_bytes(field).saturating_mul(SECTOR_BYTES)
    };
    // With no capacity, QEMU opens the extents that the descriptor names, and not the file's own data.
    if bytes_at(CAPACITY) == 0 {
        return Err(io::Error::other(
            "it is a VMDK with no data of its own, which depends on other files",
        ));
    }
    if bytes_at(OVERHEAD).max(bytes_at(DESCRIPTOR_OFFSET)) > path.metadata()?.len() {
        return Err(io::Error::other("it is a VMDK that is cut short; fetch it again"));
    }
    let length = bytes_at(DESCRIPTOR_LENGTH).min(LARGEST_DESCRIPTOR);
    let descriptor = text_at(path, bytes_at(DESCRIPTOR_OFFSET), length)?;
    check_has_no_parent(&descriptor)?;
    Ok(Some(descriptor))
}

/// The text from `offset` up to the first zero. Blocks.
fn text_at(path: &Path, offset: u64, longest: u64) -> io::Result<String> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(longest).read_to_end(&mut bytes)?;
    let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    Ok(String::from_utf8_lossy(text).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_extent_of_a_descriptor_is_understood_or_refused() {
        let extents =
            parse("# RW 1 FLAT \"no\"\r\nRW 8 FLAT \"a \"b\".vmdk\" 16\r\n RDONLY 4 SPARSE \"c\"\r\n").unwrap();
        let found: Vec<_> = extents
            .iter()
            .map(|it| (&*it.file_name, it.sectors, &it.kind))
            .collect();
        assert_eq!(
            found,
            [
                ("a \"b\".vmdk", 8, &ExtentKind::Flat(16)),
                ("c", 4, &ExtentKind::Sparse)
            ]
        );
        for descriptor in [
            "",
            "RW 8 ZERO",
            "RW 0 FLAT \"a\" 0",
            "RW 8 VMFSRDM \"a\"",
            "NOACCESS 8 FLAT \"a\" 0",
            "RW 8 SPARSE \"a\"\nparentFileNameHint=\"b\"",
        ] {
            assert!(parse(descriptor).is_err(), "{descriptor}");
        }
    }
}
