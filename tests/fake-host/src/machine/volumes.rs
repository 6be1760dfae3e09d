//! What each file action does.

use hostler_core::domain::jobs::DiskCopy;
use hostler_core::layers::Layer;
use hostler_core::names::{Digest, HostPath, Sensitive};
use hostler_core::plan::FileAction;
use hostler_core::record::{Record, Shelf};
use hostler_core::spec::{CloneMode, Format};
use hostler_core::units::Size;
use hostlerd::host::{HostError, Progress};

use super::filesystem::FileSystem;
use super::store::Store;
use super::{console, description, layers};
use crate::file::{FakeFile, Role};

pub fn apply(
    files: &mut FileSystem,
    store: &mut Store,
    action: &FileAction,
    progress: &Progress,
) -> Result<(), HostError> {
    match action {
        FileAction::Store {
            shelf,
            digest,
            source,
            format,
        } => {
            let copied = store.add(files, *shelf, digest, source, *format)?;
            progress.send_replace((copied, copied));
            Ok(())
        }
        FileAction::MakeFolder(path) => make_folder(files, path),
        FileAction::RemoveFolder(folder) => remove_folder(files, folder),
        FileAction::CreateRoot { path, .. }
        | FileAction::CreateDisk { path, .. }
        | FileAction::WriteMedium { path, .. }
        | FileAction::WriteFile { path, .. }
        | FileAction::CreateOverlay(Layer { path, .. })
        | FileAction::LinkLayer { path, .. }
        | FileAction::ImportLayer { path, .. }
        | FileAction::CopyFile { path, .. }
        | FileAction::CopyDisk(DiskCopy { path, .. })
        | FileAction::PrepareCopy(DiskCopy { path, .. })
            if files.exists(path) =>
        {
            Ok(())
        }
        FileAction::CreateRoot {
            path,
            image,
            size,
            clone,
        } => {
            let root = root_from(files, store, image, *size, *clone)?;
            files.write(path, root.in_role(Role::Root))
        }
        FileAction::CreateOverlay(layer) => layers::create_overlay(files, layer),
        FileAction::LinkLayer { path, from } => files.link_to(path, from),
        FileAction::ImportLayer {
            path, upload, backing, ..
        } => layers::import(files, store, path, upload, backing),
        FileAction::CopyFile { path, from } => files.write(path, files.open(from)?.clone().in_role(Role::Copy)),
        FileAction::CopyDisk(copy) => layers::copy_disk(files, copy),
        FileAction::PrepareCopy(copy) => {
            let blank = FakeFile::blank_disk(Format::Qcow2, files.open(&copy.from)?.size());
            files.write(&copy.path, blank.in_role(Role::Copy))
        }
        FileAction::Protect(sealed) => layers::protect(files, sealed),
        FileAction::CreateDisk { path, format, size } => {
            files.write(path, FakeFile::blank_disk(*format, *size).in_role(Role::DataDisk))
        }
        FileAction::WriteMedium {
            path,
            label,
            files: contents,
        } => files.write(path, medium(label, contents).in_role(Role::Medium)),
        FileAction::WriteFile { path, content } => {
            files.write(path, FakeFile::with_bytes(content.reveal()).in_role(Role::Medium))
        }
    }
}

fn make_folder(files: &mut FileSystem, path: &HostPath) -> Result<(), HostError> {
    match files.get(path) {
        None => files.write(path, FakeFile::folder()),
        Some(found) if found.is_folder() => Ok(()),
        Some(_) => Err(HostError::failed(format!("cannot make {path}")).caused_by("File exists (os error 17)")),
    }
}

fn remove_folder(files: &mut FileSystem, folder: &HostPath) -> Result<(), HostError> {
    console::remove(files, &folder.join("console.log"));
    files.remove_file(&Record::nvram_in(folder))?;
    description::write(files, folder, None)?;
    files.remove_folder_if_empty(folder);
    Ok(())
}

fn root_from(
    files: &FileSystem,
    store: &Store,
    image: &Digest,
    size: Option<Size>,
    clone: CloneMode,
) -> Result<FakeFile, HostError> {
    if let Some(size) = size.filter(|_| *image == Digest::of_blank()) {
        return Ok(FakeFile::blank_disk(Format::Qcow2, size));
    }
    let Some(path) = store.find(files, Shelf::Images, image) else {
        let image = image.short();
        return Err(HostError::failed(format!("the image {image} has left the store")));
    };
    let base = files.open(&path)?;
    let needed = base.size().rounded_up(512);
    let size = size.unwrap_or(needed);
    if size < needed {
        return Err(HostError::failed(format!(
            "root_size is {size}, and the image holds {needed}; set root_size to at least that"
        )));
    }
    let root = if clone == CloneMode::Linked {
        FakeFile::overlay(&path)
    } else {
        base.clone().with_format(Format::Qcow2)
    };
    Ok(root.with_size(size))
}

/// The label, and then a line for each file with its name and its content in base64.
fn medium(label: &str, contents: &[(String, Sensitive)]) -> FakeFile {
    let mut text = format!("{label}\n");
    for (name, content) in contents {
        text += &format!("{name} {}\n", content.reveal());
    }
    FakeFile::with_bytes(text)
}
