//! Reads a disk's size and its chain of backing files, without QEMU's tools. All of this blocks.

use std::fs;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use hostler_core::names::HostPath;
use hostler_core::observed::Link;
use hostler_core::spec::Format;
use rustix::fs::OFlags;

use super::header::{self, Content, Qcow2};
use super::paths;

/// libvirt's own limit is 200.
const LONGEST_CHAIN: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("its backing file {} cannot be read", path.display())]
struct UnreadableBackingFile {
    path: PathBuf,
    source: io::Error,
}

/// Opens a file or a block device, and nothing that opening could disturb or that could keep it waiting.
pub fn open(path: &Path) -> io::Result<fs::File> {
    let kind = fs::metadata(path)?.file_type();
    if !kind.is_file() && !kind.is_block_device() {
        return Err(io::Error::other("it is neither a file nor a block device"));
    }
    fs::File::options()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open(path)
}

/// What the first bytes suggest that the file is.
pub fn sniff(path: &Path) -> io::Result<Content> {
    let start = header::first_bytes(open(path)?)?;
    Ok(Content::of(&start))
}

/// The size that a guest sees.
pub fn size_of(path: &Path, format: Format) -> io::Result<u64> {
    let mut file = open(path)?;
    match format {
        Format::Raw => file.seek(SeekFrom::End(0)),
        Format::Qcow2 => Ok(Qcow2::read(&file)?.size),
    }
}

/// Adds the files that QEMU would open below the qcow2 file at `path`. Those found before an error stay.
pub fn follow_chain(path: &Path, chain: &mut Vec<Link>) -> io::Result<()> {
    let header = Qcow2::read(&open(path)?)?;
    if let Some(name) = &header.data_file {
        // A relative one depends on QEMU's working folder.
        add_to_chain(chain, Path::new(""), name)?;
    }
    let Some(name) = &header.backing_file else {
        return Ok(());
    };
    let backing = add_to_chain(chain, path.parent().unwrap_or(path), name)?;
    let content = sniff(&backing).map_err(|source| {
        let path = backing.clone();
        io::Error::other(UnreadableBackingFile { path, source })
    })?;
    let format = match &header.backing_format {
        Some(declared) => format_named(declared).ok_or_else(|| not_followed(declared))?,
        None => content.disk_format().ok_or_else(|| not_followed(content.name()))?,
    };
    match format {
        Format::Raw => Ok(()),
        Format::Qcow2 => follow_chain(&backing, chain),
    }
}

/// QEMU takes a format only in this one spelling.
fn format_named(name: &str) -> Option<Format> {
    Format::ALL.iter().copied().find(|format| format.as_str() == name)
}

fn not_followed(format: &str) -> io::Error {
    io::Error::other(format!(
        "its backing file is {format:?}, and only raw and qcow2 are followed"
    ))
}

/// Adds the file that a header in `folder` names, and gives its path.
fn add_to_chain(chain: &mut Vec<Link>, folder: &Path, name: &str) -> io::Result<PathBuf> {
    // QEMU takes `nbd:...` and `json:...` for protocols, which could lead anywhere.
    let is_protocol = name.split('/').next().is_some_and(|first| first.contains(':'));
    if is_protocol || chain.len() >= LONGEST_CHAIN {
        return Err(io::Error::other(format!(
            "it depends on {name:?}, which Hostler cannot follow"
        )));
    }
    let path = folder.join(name);
    // A name with `..` in it is no `HostPath` until it has been resolved.
    let named = HostPath::try_from(path.as_path()).or_else(|_| match paths::resolve(&path) {
        Ok(resolved) => HostPath::try_from(resolved.real.as_path()),
        Err(_) => HostPath::try_from(path.as_path()),
    });
    chain.push(paths::link(named.map_err(io::Error::other)?));
    Ok(path)
}
