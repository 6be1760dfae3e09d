//! The facts about one path that the kernel and the file's first bytes tell. All of this blocks.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use hostler_core::names::HostPath;
use hostler_core::observed::{File, FileKind, Look};
use hostler_core::spec::Format;

use super::device_link;
use super::mounts::MountPoints;
use super::squash::SquashProbe;
use crate::errors::with_causes;
use crate::host::real::header::Qcow2;
use crate::host::real::qemu_user::QemuUser;
use crate::host::real::{disk, paths};

/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

fn kind_of(metadata: &Metadata) -> FileKind {
    match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_block_device() => FileKind::Block,
        kind if kind.is_dir() => FileKind::Folder,
        _ => FileKind::Other,
    }
}

/// The facts that were found before an error stay, and the error becomes the file's problem.
pub fn gather(path: HostPath, look: Look, user: &QemuUser, mounts: &MountPoints, probe: &SquashProbe) -> File {
    let mut file = File::unknown(path, "");
    let result = fill(&mut file, look, user, mounts, probe);
    file.facts.problem = result.err().map(|error| with_causes(&error));
    file
}

fn fill(file: &mut File, look: Look, user: &QemuUser, mounts: &MountPoints, probe: &SquashProbe) -> io::Result<()> {
    let named = file.link.path.as_path().to_owned();
    let paths::Resolved { real, existing } = paths::resolve(&named)?;
    file.link.resolved = Some(HostPath::try_from(real.as_path()).map_err(io::Error::other)?);

    let metadata = paths::metadata(&real)?;
    let kind = metadata.as_ref().map(kind_of);
    file.link.id = metadata.as_ref().map(paths::id_of);
    file.facts.exists = Some(metadata.is_some());
    file.facts.kind = kind.map(|kind| kind.to_string());
    if let Some(metadata) = &metadata {
        file.layer.names = metadata.nlink();
        file.layer.is_read_only = metadata.permissions().readonly();
    }
    file.facts.allocated = metadata
        .filter(Metadata::is_file)
        .map(|metadata| metadata.blocks() * BLOCK_BYTES);

    if kind == Some(FileKind::Block) {
        file.device_link = device_link::trusted(&named);
    } else {
        let space = rustix::fs::statvfs(&existing).ok();
        file.facts.free = space.map(|space| space.f_bavail * space.f_frsize);
        file.facts.mount = mounts.containing(&real).map(|mount| mount.display().to_string());
    }

    // A folder is asked about for the sake of the files that will be made in it.
    let reach = match kind {
        Some(FileKind::Folder) => user.reach(&named, &real.join("file"))?,
        _ => user.reach(&named, &real)?,
    };
    file.facts.reachable = Some(reach.blocked_by.is_none());
    file.facts.blocked_by = reach.blocked_by.map(|folder| folder.display().to_string());
    file.access = reach.access;

    // Only a file that QEMU cannot write yet, and one that is yet to be made, depend on a new owner.
    let folder = match kind {
        None | Some(FileKind::Folder) => Some(&*existing),
        Some(FileKind::File) if !file.access.writable => real.parent(),
        Some(FileKind::File | FileKind::Block | FileKind::Other) => None,
    };
    if folder.is_some_and(|folder| probe.is_squashed(folder, user)) {
        file.access.is_root_squashed = true;
        file.access.can_be_handed_over = false;
    }

    match look {
        _ if kind.is_none() => Ok(()),
        Look::Plain => Ok(()),
        Look::Image => fill_from_header(file, &real, None),
        Look::Disk(format) | Look::Inside(format) => fill_from_header(file, &real, Some(format)),
    }
}

/// With no declared format, the first bytes decide.
fn fill_from_header(file: &mut File, real: &Path, declared: Option<Format>) -> io::Result<()> {
    let content = disk::sniff(real)?;
    file.looks_like = Some(content.name().to_owned());
    let Some(format) = declared.or(content.disk_format()) else {
        return Ok(());
    };
    if format == Format::Qcow2 {
        // QEMU looks for a relative backing file beside the path that it was given.
        disk::follow_chain(file.link.path.as_path(), &mut file.chain)?;
        // Only of an overlay does anybody ask.
        if !file.chain.is_empty() {
            let opened = disk::open(real)?;
            file.layer.is_blank = Qcow2::read(&opened)?.is_blank(&opened).unwrap_or(false);
        }
    }
    file.facts.size = Some(disk::size_of(real, format)?);
    Ok(())
}
