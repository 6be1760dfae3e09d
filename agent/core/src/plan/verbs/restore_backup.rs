//! RestoreBackup: creates a workspace from the files of a backup, which its client has uploaded. It is left off.

use super::contract::{Needs, VerbPlanner};
use crate::backup::{BackupFile, Manifest};
use crate::names::{Digest, Serial};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::offspring::{self, Identity};
use crate::plan::desired::{Desired, NewFile};
use crate::plan::intent::{Intent, Power, Scope};
use crate::plan::step::{Backing, Source, StateSource};
use crate::problem::Problem;
use crate::record::{Image, Record, Shelf};
use crate::request::Disruption;
use crate::spec::{Format, ImageSource, Spec};
use crate::units::Size;

pub struct RestoreBackup<'a> {
    pub manifest: &'a Manifest,
    pub spec: &'a Spec,
}

impl VerbPlanner for RestoreBackup<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::None
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::OFFSPRING
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let manifest = self.manifest;
        let identity = self.identity(inputs);
        let image = self.image(inputs)?;
        let variables = manifest.nvram.as_ref().map(|nvram| nvram.format);
        let mut desired = offspring::open(inputs, &self.spec_with(&image), &identity, variables)?;
        desired = desired.choosing("backup", &manifest.id, manifest.created);
        if matches!(identity, Identity::New) {
            let note = "this host has the backup's UUID already, so the workspace gets an identity of its own";
            desired = desired.with_note(note);
        }

        let mut backing = Backing::Nothing;
        if let Some(base) = &manifest.root.base {
            backing = Backing::Image(image.digest.clone());
            if !is_stored(inputs, &image.digest) {
                upload_of(inputs, &base.file)?;
                desired.new_files.push(NewFile::Image {
                    image: image.clone(),
                    source: Source::BaseOfBackup,
                    // A raw file is stored whatever it holds, so that claim could spoil a digest for everybody.
                    format: Some(base.format).filter(|format| *format != Format::Raw),
                });
            }
        }
        let layers = imports(
            inputs,
            &desired,
            Serial::ROOT,
            &manifest.root.layers,
            backing,
            manifest.spec.root_size,
        )?;
        desired = offspring::add_root(inputs, desired, layers, image, &identity)?;
        for disk in &manifest.disks {
            let spec = &disk.spec;
            let layers = imports(
                inputs,
                &desired,
                &spec.serial,
                &disk.layers,
                Backing::Nothing,
                spec.size,
            )?;
            desired = offspring::add_disk(inputs, desired, spec, disk.attached, layers)?;
        }
        if !manifest.not_covered.is_empty() {
            let names: Vec<&str> = manifest.not_covered.iter().map(|name| &**name).collect();
            desired = desired.with_warning(format!("not covered by the backup: `{}`", names.join("`, `")));
        }

        let state = |file: Option<&BackupFile>| file.map(|file| upload_of(inputs, file).map(StateSource::Upload));
        let nvram = state(manifest.nvram.as_ref().map(|nvram| &nvram.file)).transpose()?;
        let keeps_identity = matches!(identity, Identity::Kept { .. });
        let tpm = state(manifest.tpm.as_ref().filter(|_| keeps_identity)).transpose()?;
        let desired = offspring::finish(inputs, desired, nvram, tpm)?;
        Ok(Intent::change(desired, Power::Keep, Scope::Everything))
    }
}

impl RestoreBackup<'_> {
    fn identity(&self, inputs: Inputs) -> Identity {
        if inputs.world().is_uuid_taken {
            return Identity::New;
        }
        Identity::Kept {
            uuid: self.manifest.uuid.clone(),
            instance_id: self.manifest.root.instance_id.as_ref().map(ToString::to_string),
        }
    }

    /// An image that this host has serves as it is. Otherwise the backup's copy is stored under the digest of its own
    /// bytes: a client's word that they are some other image could poison the store.
    fn image(&self, inputs: Inputs) -> Result<Image, Problem> {
        let root = &self.manifest.root;
        let original = root.image_sha256.as_ref();
        let digest = match (&root.base, original) {
            (Some(_), Some(original)) if is_stored(inputs, original) => original,
            (Some(base), _) => base.file.digest()?,
            (None, Some(original)) => original,
            (None, None) => root.layers[0].digest()?,
        };
        // The copy of an adopted domain's own root was made from no image that Hostler knows.
        let source = match &root.image {
            Some(source) => source.clone(),
            None => ImageSource::Stored("unknown".parse()?),
        };
        let digest = digest.clone();
        Ok(Image {
            source,
            digest,
            sha512: root.image_sha512.clone(),
            user: root.user.clone(),
        })
    }

    fn spec_with(&self, image: &Image) -> Spec {
        let mut spec = self.spec.clone();
        let declared = spec.image.get_or_insert_with(|| image.source.clone());
        if *declared == image.source && spec.image_sha256 == self.manifest.root.image_sha256 {
            spec.image_sha256 = spec.image_sha256.map(|_| image.digest.clone());
        }
        spec
    }
}

fn is_stored(inputs: Inputs, image: &Digest) -> bool {
    let world = inputs.world();
    world.stored.contains_key(&(Shelf::Images, image.clone())) && !world.is_damaged(Shelf::Images, image)
}

/// A client does not upload for a dry run.
fn upload_of(inputs: Inputs, file: &BackupFile) -> Result<Digest, Problem> {
    let digest = file.digest()?;
    if inputs.context.dry_run || inputs.world().uploaded_files.contains(digest) {
        return Ok(digest.clone());
    }
    Err(Problem::invalid(format!(
        "no upload has the SHA-256 {digest}; upload each file of the backup first"
    )))
}

/// The layers of one disk. Each gets a name of Hostler's choosing, and is built on the one before it.
fn imports(
    inputs: Inputs,
    desired: &Desired,
    serial: &str,
    layers: &[BackupFile],
    mut backing: Backing,
    size: Option<Size>,
) -> Result<Vec<NewFile>, Problem> {
    let mut files = Vec::new();
    for (index, layer) in layers.iter().enumerate() {
        let suffix = Digest::of(format!("{}/{index}", inputs.context.nonce));
        let path = desired.record.folder.join(&Record::layer_name(serial, &suffix[..8]));
        files.push(NewFile::ImportedLayer {
            path: path.clone(),
            upload: upload_of(inputs, layer)?,
            backing,
            size,
        });
        backing = Backing::Layer(path);
    }
    Ok(files)
}
