//! The steps that make and remove files.

use super::guards;
use crate::names::{Digest, HostPath};
use crate::plan::context::Inputs;
use crate::plan::desired::cleanup::Cleanup;
use crate::plan::desired::media::SEED_LABEL;
use crate::plan::desired::{Desired, Disposition, NewFile, OwnMedium};
use crate::plan::step::{Action, FileAction, Source, Step};
use crate::record::{Record, Shelf};
use crate::request::Disruption;
use crate::spec::ImageSource;
use crate::units::Size;

/// The volume label by which a guest finds its secrets.
const SECRETS_LABEL: &str = "HOSTLER";

/// The folder is made just before its first file.
pub fn creations(inputs: Inputs, desired: &Desired) -> Vec<Step> {
    let folder = &desired.record.folder;
    let mut has_folder = !inputs.file(folder).is_missing();
    let mut steps = Vec::new();
    let make_folder = || {
        let make = FileAction::MakeFolder(folder.clone());
        Step::new(Disruption::None, format!("make the folder {folder}"), make)
            .undone_by(FileAction::RemoveFolder(folder.clone()))
            .guarded_by(guards::folder(inputs, folder))
    };
    for file in &desired.new_files {
        if file.path().is_none() {
            steps.push(creation(inputs, file));
            continue;
        }
        if !has_folder {
            steps.push(make_folder());
            has_folder = true;
        }
        steps.push(creation(inputs, file).guarded_by(guards::folder(inputs, folder)));
    }
    // The backup of an adopted domain may be the first thing to need a folder.
    if !has_folder && desired.capture.is_some() {
        steps.push(make_folder());
    }
    steps
}

fn creation(inputs: Inputs, file: &NewFile) -> Step {
    let step = |summary: String, action: FileAction| Step::new(Disruption::None, summary, action);
    match file {
        // It stays after a failure, for the next attempt.
        NewFile::Image {
            image,
            source: origin,
            format,
        } => {
            let action = FileAction::Store {
                shelf: Shelf::Images,
                digest: image.digest.clone(),
                source: origin.clone(),
                format: *format,
            };
            let source = image.source.public();
            if inputs.world().is_damaged(Shelf::Images, &image.digest) {
                return step(format!("mend the damaged copy of {source} in the image store"), action);
            }
            if let Source::Url(url) | Source::UrlWithSha512(url, _) = origin
                && matches!(image.source, ImageSource::Stored(_))
            {
                return step(format!("pull {source} from {}", url.public()), action);
            }
            step(format!("copy {source} into the image store"), action)
        }
        NewFile::Root {
            path,
            image,
            clone,
            size,
            ..
        } => {
            let action = FileAction::CreateRoot {
                path: path.clone(),
                image: image.digest.clone(),
                size: *size,
                clone: *clone,
            };
            let (source, checksum) = (image.source.public(), image.checksum().short());
            let summary = match size {
                Some(size) if image.digest == Digest::of_blank() => format!("make a blank root of {size}"),
                _ => format!("make a {clone} clone of {source} ({checksum}) as the root"),
            };
            step(summary, action).undone_by(Action::Remove(path.clone()))
        }
        NewFile::Ignition { path, config } => {
            let action = FileAction::WriteFile {
                path: path.clone(),
                content: config.clone(),
            };
            step("write the Ignition config".to_owned(), action).undone_by(Action::Remove(path.clone()))
        }
        NewFile::Disk(disk) => {
            let size = disk.size.unwrap_or(Size(0));
            let action = FileAction::CreateDisk {
                path: disk.path.clone(),
                format: disk.format,
                size,
            };
            step(format!("create the disk `{}` of {size}", disk.serial), action)
                .undone_by(Action::RemoveIfBlank(disk.path.clone()))
        }
        NewFile::Medium { path, medium, files } => {
            let label = match medium {
                OwnMedium::Seed => SEED_LABEL,
                OwnMedium::Secrets => SECRETS_LABEL,
            };
            let action = FileAction::WriteMedium {
                path: path.clone(),
                label: label.to_owned(),
                files: files.clone(),
            };
            step(format!("write the {medium} CD"), action).undone_by(Action::Remove(path.clone()))
        }
        NewFile::Overlay { layer, .. } => {
            let action = FileAction::CreateOverlay(layer.clone());
            step(format!("make an overlay on {}", layer.base), action).undone_by(Action::Remove(layer.path.clone()))
        }
        NewFile::SharedLayer { path, from, .. } => {
            let action = FileAction::LinkLayer {
                path: path.clone(),
                from: from.clone(),
            };
            step(format!("share the layer {}", from.file_name()), action).undone_by(Action::Remove(path.clone()))
        }
        NewFile::ImportedLayer {
            path,
            upload,
            backing,
            size,
        } => {
            let action = FileAction::ImportLayer {
                path: path.clone(),
                upload: upload.clone(),
                backing: backing.clone(),
                largest: *size,
            };
            step(format!("import the layer {}", upload.short()), action).undone_by(Action::Remove(path.clone()))
        }
    }
}

fn removal(inputs: Inputs, class: Disruption, summary: String, path: &HostPath) -> Step {
    let guard = path.parent().and_then(|folder| guards::folder(inputs, &folder));
    Step::new(class, summary, Action::Remove(path.clone())).guarded_by(guard)
}

pub fn removals_of_leftovers(inputs: Inputs, desired: &Desired, cleanup: &Cleanup) -> Vec<Step> {
    let is_root = |path: &HostPath| {
        inputs
            .workspace
            .record
            .iter()
            .flat_map(Record::roots)
            .any(|root| root.path == *path)
    };
    let remove = |path: &HostPath| {
        let summary = format!("remove {path}");
        match desired.disposition {
            Disposition::Destroyed => removal(inputs, Disruption::Destroy, summary, path),
            Disposition::Abandoned if is_root(path) => removal(inputs, Disruption::Destroy, summary, path),
            // The record goes on accounting for the file until it is seen to be gone, so this needs no guard.
            _ => Step::new(Disruption::None, summary, Action::Remove(path.clone())),
        }
    };
    cleanup.leftovers.iter().map(remove).collect()
}

pub fn deletions_of_disks(inputs: Inputs, desired: &Desired) -> Vec<Step> {
    let disks = desired.disks_to_delete.iter();
    let steps = disks.map(|disk| {
        let summary = format!("delete the disk `{}`", disk.serial);
        removal(inputs, Disruption::Destroy, summary, &disk.path)
    });
    steps.collect()
}

pub fn removal_of_folder(desired: &Desired, cleanup: &Cleanup) -> Option<Step> {
    let action = FileAction::RemoveFolder(desired.record.folder.clone());
    let step = Step::new(Disruption::Destroy, "remove the console log and NVRAM", action);
    cleanup.removes_folder.then_some(step)
}
