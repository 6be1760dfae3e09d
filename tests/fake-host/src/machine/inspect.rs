//! The facts about a path.

use hostler_core::facts;
use hostler_core::names::HostPath;
use hostler_core::observed::{Access, File, FileKind, LayerFacts, Look};
use hostler_core::spec::Format;

use super::filesystem::FileSystem;
use crate::file::FakeFile;

/// All the facts but the filesystems.
pub fn inspect(files: &FileSystem, path: &HostPath, look: Look) -> File {
    let found = files.get(path);
    let kind = found.map(|file| {
        if file.is_folder() {
            FileKind::Folder
        } else {
            FileKind::File
        }
    });
    let regular = found.filter(|file| !file.is_folder());
    let facts = facts::Disk {
        exists: Some(found.is_some()),
        kind: kind.map(|kind| kind.to_string()),
        allocated: regular.map(|file| file.bytes().len() as u64),
        mount: Some(files.mount_point_of(path).to_owned()),
        free: Some(files.free().0),
        reachable: Some(true),
        ..facts::Disk::default()
    };
    let mut report = File {
        link: files.link(path),
        facts,
        looks_like: None,
        chain: Vec::new(),
        access: Access {
            is_root_squashed: files.is_root_squashed(path),
            can_be_handed_over: !files.is_root_squashed(path),
            ..Access::FULL
        },
        device_link: None,
        layer: LayerFacts {
            names: files.names(path),
            is_read_only: found.is_some_and(FakeFile::is_read_only),
            is_blank: false,
        },
    };
    if let Some(file) = found.filter(|_| look != Look::Plain) {
        report.facts.problem = add_size_and_chain(files, file, look, &mut report).err();
    }
    report
}

/// The error says why the size stays unknown.
fn add_size_and_chain(files: &FileSystem, file: &FakeFile, look: Look, report: &mut File) -> Result<(), String> {
    if file.is_folder() {
        return Err("it is neither a file nor a block device".to_owned());
    }
    report.looks_like = Some(file.format().to_string());
    let format = match look {
        Look::Disk(format) | Look::Inside(format) => format,
        Look::Plain | Look::Image => file.format(),
    };
    if format == Format::Qcow2 {
        if file.format() != Format::Qcow2 {
            return Err("it has no valid qcow2 header".to_owned());
        }
        let chain = files.chain(&report.link.path);
        report.chain = chain.iter().map(|backing| files.link(backing)).collect();
        if let Some(missing) = chain.last().filter(|backing| !files.exists(backing)) {
            return Err(format!(
                "its backing file {missing} cannot be read: No such file or directory (os error 2)"
            ));
        }
    }
    report.layer.is_blank = !report.chain.is_empty() && file.is_blank();
    report.facts.size = Some(file.size().0);
    Ok(())
}

/// Whether the slow half of a look has anything to read in a file.
pub fn has_filesystems_to_read(report: &File, look: Option<&Look>) -> bool {
    matches!(look, Some(Look::Inside(_))) && report.facts.size.is_some() && report.facts.problem.is_none()
}

pub fn add_filesystems(files: &FileSystem, report: &mut File) {
    match files.base(&report.link.path) {
        Ok(base) => report.facts.filesystems = Some(base.filesystems().to_vec()),
        Err(error) => report.facts.problem = Some(error.to_string()),
    }
}
