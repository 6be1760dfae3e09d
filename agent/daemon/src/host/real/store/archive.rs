//! Takes the one disk out of a tar archive, which is also what an OVA and a Vagrant box are. All of this blocks.
//!
//! No name in the archive ever becomes a path. Each member goes to a temporary file of its own.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use hostler_core::record::Shelf;
use hostler_core::units::Size;
use tar::EntryType;
use tempfile::TempPath;

use super::shelves::Shelves;
use super::transfer::Transfer;
use super::unpack::Compression;
use super::{content, vmdk};
use crate::host::real::header::{self, Content};
use crate::host::real::scratch::Temporary;

/// A VMDK of 2 TiB that is split has 1025 files.
const MOST_MEMBERS: usize = 2048;
/// What describes one member is held in memory: its name, its attributes and the list of its holes.
const LARGEST_HEADERS: Size = Size::mib(16);
const LONGEST_NAME: usize = 1024;
/// Nothing but its name tells a raw disk from any other file.
const RAW_EXTENSIONS: [&str; 3] = ["img", "raw", "vhd"];
const PACKED_EXTENSIONS: [&str; 4] = ["gz", "xz", "bz2", "zst"];

pub struct Unpacked {
    pub disk: Temporary,
    /// If there are any, `disk` is a VMDK descriptor of Hostler's own that names them.
    pub extents: Vec<Temporary>,
}

/// Each file of the archive, by its name there.
type Members = BTreeMap<String, TempPath>;

/// `limit` is for all members together.
pub fn unpack(archive: &Path, shelves: &Shelves, limit: Size, transfer: &Transfer) -> io::Result<Unpacked> {
    let mut members = extract(File::open(archive)?, shelves, limit, transfer)?;
    let name = the_disk(&members)?;
    let disk = members.remove(&name).expect("the disk is a member");
    let Some(extents) = vmdk::extents_of(&disk)? else {
        return Ok(Unpacked {
            disk: Temporary::file(disk),
            extents: Vec::new(),
        });
    };
    let mut files = Vec::new();
    for extent in &extents {
        let file = members.get(&beside(&name, &extent.file_name));
        let outside = || {
            io::Error::other(format!(
                "the extent {:?} of {name:?} is not in the archive",
                extent.file_name
            ))
        };
        files.push((extent, &**file.ok_or_else(outside)?));
    }
    let mut descriptor = shelves.new_file(Shelf::Images)?;
    descriptor.write_all(vmdk::descriptor_for(&files)?.as_bytes())?;
    Ok(Unpacked {
        disk: Temporary::file(descriptor.into_temp_path()),
        extents: members.into_values().map(Temporary::file).collect(),
    })
}

fn extract(file: File, shelves: &Shelves, limit: Size, transfer: &Transfer) -> io::Result<Members> {
    let allowance = Cell::new(LARGEST_HEADERS.0);
    let mut archive = tar::Archive::new(Rationed {
        source: io::BufReader::new(file),
        allowance: &allowance,
    });
    let mut members = Members::new();
    let mut unpacked = 0;
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        if count >= MOST_MEMBERS {
            return Err(io::Error::other(format!(
                "its archive is over the limit of {MOST_MEMBERS} members"
            )));
        }
        let Some(name) = name_of_file(&mut entry)? else {
            continue;
        };
        content::check_length(entry.size().saturating_add(unpacked), limit)?;
        allowance.set(u64::MAX);
        let file = shelves.new_file(Shelf::Images)?;
        let start = header::first_bytes(&mut entry)?;
        let (size, is_packed) = (entry.size(), has_extension(&name, &PACKED_EXTENSIONS));
        let compression = Compression::of(&start).filter(|_| is_packed && is_named_as_disk(&name));
        let whole = start.as_slice().chain(&mut entry);
        let source: Box<dyn Read + '_> = match compression {
            Some(compression) => compression.decoder(whole)?,
            None => Box::new(whole),
        };
        let counted = Counted {
            source,
            done: &mut unpacked,
            limit,
            transfer,
        };
        content::write_sparse(counted, file.as_file(), limit)?;
        if compression.is_none() && file.as_file().metadata()?.len() != size {
            return Err(io::Error::other(format!(
                "its archive ends in the middle of {name:?}; fetch it again"
            )));
        }
        if members.insert(name.clone(), file.into_temp_path()).is_some() {
            return Err(io::Error::other(format!("its archive has {name:?} twice")));
        }
        allowance.set(LARGEST_HEADERS.0);
    }
    Ok(members)
}

fn damaged(error: io::Error) -> io::Error {
    let cause = hostler_core::text::printable(&error.to_string()).to_string();
    io::Error::other(format!("its archive cannot be read: {cause}"))
}

/// The name of a member that is a file, without any `./`. `None` for a member that holds no data.
fn name_of_file(entry: &mut tar::Entry<impl Read>) -> io::Result<Option<String>> {
    let given = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    if given.len() > LONGEST_NAME {
        return Err(io::Error::other(format!(
            "a name in its archive is over the limit of {LONGEST_NAME} bytes"
        )));
    }
    let refuse = |why: &str| Err(io::Error::other(format!("its archive has {given:?}, {why}")));
    if given.starts_with('/') || given.split('/').any(|part| part == "..") {
        return refuse("which leads out of the archive");
    }
    match entry.header().entry_type() {
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {}
        EntryType::Directory | EntryType::XGlobalHeader => return Ok(None),
        EntryType::Link | EntryType::Symlink => return refuse("which is a link"),
        _ => return refuse("which is neither a file nor a folder"),
    }
    // The `tar` crate would give the list of holes and the data between them as the file's content.
    let mut attributes = entry.pax_extensions().map_err(damaged)?.into_iter().flatten().flatten();
    if attributes.any(|attribute| attribute.key_bytes().starts_with(b"GNU.sparse.")) {
        return refuse("which is a sparse file in the POSIX format; unpack it with `tar` first");
    }
    Ok(Some(beside("", &given)))
}

/// The name of the member that `member` means by `relative`. One that leads out of the archive matches no member.
fn beside(member: &str, relative: &str) -> String {
    if relative.starts_with('/') {
        return relative.to_owned();
    }
    let folder = member.rsplit_once('/').map_or("", |(folder, _)| folder);
    let parts = folder.split('/').chain(relative.split('/'));
    let parts: Vec<&str> = parts.filter(|part| !matches!(*part, "" | ".")).collect();
    parts.join("/")
}

fn has_extension(name: &str, extensions: &[&str]) -> bool {
    let extension = name
        .rsplit_once('.')
        .map(|(_, extension)| extension.to_ascii_lowercase());
    extension.is_some_and(|extension| extensions.contains(&extension.as_str()))
}

/// Whether a member that is compressed by itself is called like a disk, as `disk.vmdk.gz` is.
fn is_named_as_disk(name: &str) -> bool {
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    has_extension(stem, &RAW_EXTENSIONS) || has_extension(stem, &["vmdk", "vhdx", "vdi", "qcow2"])
}

/// The name of the one member that is a disk, and is no extent of another.
fn the_disk(members: &Members) -> io::Result<String> {
    let mut disks = Vec::new();
    let mut extents = Vec::new();
    for (name, file) in members {
        // macOS keeps the attributes of each file in one more.
        let is_attributes = name.rsplit('/').next().is_some_and(|last| last.starts_with("._"));
        let is_disk = match Content::of(&header::first_bytes(File::open(file)?)?) {
            Content::Qcow2 | Content::Vmdk | Content::Vhdx | Content::Vhd | Content::Vdi => true,
            Content::Raw if has_extension(name, &PACKED_EXTENSIONS) => is_named_as_disk(name),
            Content::Raw => has_extension(name, &RAW_EXTENSIONS),
            _ => false,
        };
        if is_disk && !is_attributes {
            disks.push(name);
            let own = vmdk::extents_of(file)?.into_iter().flatten();
            extents.extend(own.map(|extent| beside(name, &extent.file_name)));
        }
    }
    disks.retain(|name| !extents.contains(name));
    match disks[..] {
        [only] => Ok(only.clone()),
        [] => Err(io::Error::other(
            "its archive holds no disk: no qcow2, VMDK, VHDX, VHD or VDI file, and none that ends in .img or .raw",
        )),
        [first, second, ..] => Err(io::Error::other(format!(
            "its archive holds {} disks, such as {first:?} and {second:?}; unpack it, and store the one that boots",
            disks.len()
        ))),
    }
}

/// Fails once it has given as many bytes as its allowance, which its owner renews.
struct Rationed<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        let over = || {
            io::Error::other(format!(
                "the headers of a member are over the limit of {LARGEST_HEADERS}"
            ))
        };
        self.allowance.set(left.ok_or_else(over)?);
        Ok(count)
    }
}

/// Adds up the bytes of all members, and reports them as progress.
struct Counted<'a, R> {
    source: R,
    done: &'a mut u64,
    limit: Size,
    transfer: &'a Transfer,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        *self.done += count as u64;
        content::check_length(*self.done, self.limit)?;
        self.transfer.report(*self.done, 0)?;
        Ok(count)
    }
}
