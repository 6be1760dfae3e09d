//! The facts about a path. What cannot be read stays unknown, with the reason.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use hostler_core::names::HostPath;
use hostler_core::observed::{File, FileId, Link};
use hostler_core::plan::wanted::Look;
use hostler_core::spec::Format;

use super::header::{self, Qcow2};
use super::{Host, HostError, QemuUser};

/// libvirt's own limit is 200.
const LONGEST_CHAIN: usize = 200;

impl Host {
    /// Inspects all paths at once, each within the time limit.
    pub async fn inspect(&self, wanted: BTreeMap<HostPath, Look>) -> Result<BTreeMap<HostPath, File>, HostError> {
        let mut files = self.inspect_outside(&wanted).await?;
        self.inspect_inside(&wanted, &mut files).await;
        Ok(files)
    }

    /// The quick half of [`Host::inspect`]: all but the filesystems.
    pub async fn inspect_outside(
        &self,
        wanted: &BTreeMap<HostPath, Look>,
    ) -> Result<BTreeMap<HostPath, File>, HostError> {
        let user = &self.qemu_user().await?;
        let mounts = &Arc::new(mount_points());
        let one = |(path, look): (HostPath, Look)| async move {
            let (own, user, mounts) = (path.clone(), user.clone(), mounts.clone());
            let found = self
                .stuck
                .run(&path, self.probe_timeout, move || inspect(own, look, &user, &mounts))
                .await;
            (
                path.clone(),
                found.unwrap_or_else(|error| File::unknown(path, error.to_string())),
            )
        };
        Ok(join_all(wanted.clone().into_iter().map(one))
            .await
            .into_iter()
            .collect())
    }

    /// The slow half: adds the filesystems to the files that were wanted with them.
    pub async fn inspect_inside(&self, wanted: &BTreeMap<HostPath, Look>, files: &mut BTreeMap<HostPath, File>) {
        let calls = files
            .iter_mut()
            .map(|(path, file)| self.add_filesystems(file, wanted.get(path)));
        join_all(calls.collect::<Vec<_>>()).await;
    }

    async fn add_filesystems(&self, file: &mut File, look: Option<&Look>) {
        if let (Some(Look::Inside(format)), Some(size), None) = (look, file.facts.size, &file.facts.problem) {
            match self.filesystems(file, *format, size).await {
                Ok(found) => file.facts.filesystems = Some(found),
                Err(error) => file.facts.problem = Some(error.to_string()),
            }
        }
    }
}

fn mount_points() -> Vec<PathBuf> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let unescape = |field: &str| {
        field
            .replace("\\040", " ")
            .replace("\\011", "\t")
            .replace("\\134", "\\")
    };
    String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|line| line.split(' ').nth(4))
        .map(|field| unescape(field).into())
        .collect()
}

/// Follows symlinks as far as things exist. Gives where the path is or would be, and its nearest existing part.
fn resolve(path: &Path, depth: u8) -> io::Result<(PathBuf, PathBuf)> {
    match (fs::canonicalize(path), path.parent(), path.file_name()) {
        (Ok(real), ..) => Ok((real.clone(), real)),
        (Err(error), Some(parent), Some(name)) if is_absent(&error) && depth < 40 => match fs::read_link(path) {
            Ok(target) => resolve(&parent.join(target), depth + 1),
            Err(_) => resolve(parent, depth).map(|(real, existing)| (real.join(name), existing)),
        },
        (Err(error), ..) => Err(error),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// `None` if nothing is there. Blocks.
pub fn metadata(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(error) if is_absent(&error) => Ok(None),
        other => other.map(Some),
    }
}

pub fn id_of(metadata: &Metadata) -> FileId {
    match metadata.file_type().is_block_device() {
        true => FileId::BlockDevice(metadata.rdev()),
        false => FileId::Inode {
            device: metadata.dev(),
            inode: metadata.ino(),
        },
    }
}

/// Blocks.
pub fn link(path: HostPath) -> Link {
    let resolved = resolve(path.as_path(), 0)
        .ok()
        .and_then(|(real, _)| HostPath::try_from(&*real).ok());
    Link {
        id: fs::metadata(&path).ok().as_ref().map(id_of),
        resolved,
        path,
    }
}

/// Opens a file or a block device, and nothing that opening could disturb or that could keep it waiting.
pub fn open_disk(path: &Path) -> io::Result<fs::File> {
    let kind = fs::metadata(path)?.file_type();
    if !kind.is_file() && !kind.is_block_device() {
        return Err(io::Error::other("it is neither a file nor a block device"));
    }
    fs::File::options()
        .read(true)
        .custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32)
        .open(path)
}

/// The size that a guest sees. Blocks.
pub fn size_of(path: &Path, format: Format) -> io::Result<u64> {
    let mut file = open_disk(path)?;
    match format {
        Format::Raw => file.seek(SeekFrom::End(0)),
        Format::Qcow2 => Ok(Qcow2::parse(&header::first_bytes(file)?)?.size),
    }
}

/// Adds the files that QEMU would open below the qcow2 file at `path`. Those found before an error stay. Blocks.
pub fn follow_chain(path: &Path, chain: &mut Vec<Link>) -> io::Result<()> {
    let header = Qcow2::parse(&header::first_bytes(open_disk(path)?)?)?;
    let mut add = |name: &str, base: &Path| -> io::Result<PathBuf> {
        // QEMU takes `nbd:...` and `json:...` for protocols, which could lead anywhere.
        if name.split('/').next().is_some_and(|first| first.contains(':')) || chain.len() >= LONGEST_CHAIN {
            return Err(io::Error::other(format!(
                "it depends on {name:?}, which Hostler cannot follow"
            )));
        }
        let full = base.join(name);
        let named = HostPath::try_from(&*full)
            .or_else(|_| HostPath::try_from(&*resolve(&full, 0).map_or(full.clone(), |it| it.0)));
        chain.push(link(named.map_err(io::Error::other)?));
        Ok(full)
    };
    if let Some(name) = &header.data_file {
        // A relative one depends on QEMU's working folder.
        add(name, Path::new(""))?;
    }
    let Some(name) = &header.backing_file else {
        return Ok(());
    };
    let backing = add(name, path.parent().unwrap_or(path))?;
    let unreadable = |error| {
        io::Error::other(format!(
            "its backing file {} cannot be read: {error}",
            backing.display()
        ))
    };
    let start = open_disk(&backing).and_then(header::first_bytes).map_err(unreadable)?;
    match header.backing_format.as_deref().unwrap_or(header::sniff(&start)) {
        "raw" => Ok(()),
        "qcow2" => follow_chain(&backing, chain),
        other => Err(io::Error::other(format!(
            "its backing file is {other:?}, and only raw and qcow2 are followed"
        ))),
    }
}

fn inspect(path: HostPath, look: Look, user: &QemuUser, mounts: &[PathBuf]) -> File {
    let mut file = File::unknown(path, "");
    file.facts.problem = fill(&mut file, look, user, mounts).err().map(|error| error.to_string());
    file
}

fn fill(file: &mut File, look: Look, user: &QemuUser, mounts: &[PathBuf]) -> io::Result<()> {
    let path = file.link.path.as_path().to_owned();
    let (real, existing) = resolve(&path, 0)?;
    file.link.resolved = Some(HostPath::try_from(&*real).map_err(io::Error::other)?);
    let metadata = metadata(&real)?;
    let kind = metadata.as_ref().map(|metadata| match metadata.file_type() {
        kind if kind.is_file() => "file",
        kind if kind.is_block_device() => "block",
        kind if kind.is_dir() => "folder",
        _ => "other",
    });
    file.link.id = metadata.as_ref().map(id_of);
    file.facts.exists = Some(metadata.is_some());
    file.facts.kind = kind.map(str::to_owned);
    file.facts.allocated = metadata
        .filter(Metadata::is_file)
        .map(|metadata| metadata.blocks() * 512);
    if kind != Some("block") {
        let mount = mounts
            .iter()
            .filter(|mount| real.starts_with(mount))
            .max_by_key(|mount| mount.as_os_str().len());
        file.facts.mount = mount.map(|mount| mount.display().to_string());
        file.facts.free = rustix::fs::statvfs(&existing)
            .ok()
            .map(|space| space.f_bavail * space.f_frsize);
    }
    // A folder is asked about for the sake of the files that will be made in it.
    let inside = real.join("file");
    let reach = user.reach(&[&path, if kind == Some("folder") { &inside } else { &real }])?;
    file.facts.reachable = Some(reach.blocked_by.is_none());
    file.facts.blocked_by = reach.blocked_by.map(|folder| folder.display().to_string());
    file.access = reach.access;
    if look == Look::Plain || kind.is_none() {
        return Ok(());
    }

    let looks_like = header::sniff(&header::first_bytes(open_disk(&real)?)?);
    file.looks_like = Some(looks_like.to_owned());
    let format = match (look, looks_like.parse()) {
        (Look::Disk(format) | Look::Inside(format), _) | (_, Ok(format)) => format,
        _ => return Ok(()),
    };
    if format == Format::Qcow2 {
        follow_chain(&path, &mut file.chain)?;
    }
    file.facts.size = Some(size_of(&real, format)?);
    Ok(())
}
