//! Where the spec, libvirt's saved definition and the running guest disagree: drift, and changes that are pending.

use std::fmt::Display;

use crate::domain::{Definition, Drive, XmlError};
use crate::names::{Digest, HostPath};
use crate::observed::{HostConfig, World};
use crate::record::{Disk, Origin, Record, Shelf};
use crate::spec::{Flavor, ImageSource};
use crate::units::Size;

/// Stands for a thing that one side does not have.
pub const NONE: &str = "none";
const SECRETS: &str = "secrets";
const NEXT_BOOT: &str = "applies at the next cold boot";

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub key: String,
    pub declared: String,
    pub saved: String,
    pub live: Option<String>,
    pub remedy: String,
}

impl Difference {
    fn new(key: impl Display, declared: impl Display, saved: impl Display, remedy: impl Display) -> Self {
        Self {
            key: key.to_string(),
            declared: declared.to_string(),
            saved: saved.to_string(),
            live: None,
            remedy: remedy.to_string(),
        }
    }

    pub fn is_about_secrets(&self) -> bool {
        self.key == SECRETS
    }

    /// A key that cannot change once the workspace exists.
    pub fn fixed(key: &str, declared: impl Display, saved: impl Display) -> Self {
        Self::new(
            key,
            declared,
            saved,
            "fixed at creation; only a new workspace can have it",
        )
    }

    /// `None` if all three agree. `to_save` is the remedy when the saved definition is the odd one.
    fn between(
        key: impl Display,
        declared: String,
        saved: String,
        live: Option<String>,
        to_save: &str,
    ) -> Option<Self> {
        let remedy = match &live {
            _ if saved != declared => to_save,
            Some(live) if *live != saved => NEXT_BOOT,
            _ => return None,
        };
        Some(Self {
            live,
            ..Self::new(key, declared, saved, remedy)
        })
    }
}

/// What only a rebuild can bring about.
pub fn of_root(record: &Record, world: &World) -> Vec<Difference> {
    let remedy = format!("`hostler rebuild {}` applies it", record.name);
    let mut found = Vec::new();
    if let Some(source) = &record.spec.image {
        let digest = match source {
            ImageSource::Stored(name) => world.entry(Shelf::Images, name).map(|entry| &entry.digest),
            _ => record.spec.image_sha256.as_ref(),
        };
        let image = record.root.as_ref().and_then(|root| root.image.as_ref());
        if !image.is_some_and(|image| digest.map_or(image.source == *source, |digest| image.digest == *digest)) {
            let words = |source: &ImageSource, digest: Option<&Digest>| {
                digest.map_or(source.public(), |digest| {
                    format!("{} ({})", source.public(), digest.short())
                })
            };
            let saved = image.map_or(NONE.to_owned(), |image| words(&image.source, Some(&image.digest)));
            found.push(Difference::new("image", words(source, digest), saved, &remedy));
        }
    }
    if let Some(ignition) = &record.spec.ignition {
        let (digest, key) = (
            Digest::of(ignition.config.reveal()),
            ignition.flavor.unwrap_or(Flavor::Flatcar).key(),
        );
        let file = record.root.as_ref().and_then(|root| root.ignition.as_ref());
        if !file.is_some_and(|file| file.digest == digest && file.key == key) {
            found.push(Difference::new(
                "ignition",
                "a new config",
                file.map_or(NONE, |_| "the config of the first boot"),
                &remedy,
            ));
        }
    }
    found
}

/// All differences. `size_of` gives the size that a guest sees of a file, where it is known.
pub fn find(
    record: &Record,
    saved: &Definition,
    live: Option<&Definition>,
    site: &HostConfig,
    world: &World,
    size_of: &dyn Fn(&HostPath) -> Option<Size>,
) -> Result<Vec<Difference>, XmlError> {
    let name = &record.name;
    let by_start = format!("`hostler start {name}` puts it right");
    let mut found = of_root(record, world);
    let settings = saved.settings()?;
    let live_settings = live.map(|live| live.live_settings(&settings)).transpose()?;
    for (setting, now) in settings {
        let edits = setting.edits(&record.spec, saved)?;
        if edits.is_empty() {
            continue;
        }
        let (declared, running) = (
            setting.summary_after(&edits)?,
            live_settings.as_ref().map(|it| it[&setting].clone()),
        );
        found.extend(Difference::between(
            setting,
            declared,
            now,
            running,
            &format!("`hostler start {name} --spec FILE` applies it"),
        ));
    }

    let mut compare = |key: String, declared: String, to_save: &str, words: &dyn Fn(&Definition) -> Option<String>| {
        let words = |definition| words(definition).unwrap_or_else(|| NONE.to_owned());
        found.extend(Difference::between(
            key,
            declared,
            words(saved),
            live.map(words),
            to_save,
        ));
    };
    if let Some(root) = &record.root {
        let words = |it: &Definition| Some(crate::plan::root_drive(record, it)?.path.as_ref()?.to_string());
        compare("root".to_owned(), root.path.to_string(), &by_start, &words);
    }
    for disk in record.attached_disks() {
        compare(
            format!("disks.{}", disk.serial),
            disk.path.to_string(),
            &by_start,
            &|it| Some(drive_words(it.drive_of(disk)?, disk)),
        );
    }
    for drive in strays(record, saved, live) {
        let words = |it: &Definition| {
            it.drive(&drive.target)
                .map(|drive| drive.path.as_deref().unwrap_or("a disk").to_owned())
        };
        let key = format!("disks.{}", drive.serial.as_deref().unwrap_or(&drive.target));
        compare(key, NONE.to_owned(), "somebody else added it, and it stays", &words);
    }
    for (target, iso) in record.isos() {
        let current = iso.and_then(|name| Some((name, site.iso_file(&world.entry(Shelf::Isos, name)?.digest))));
        let words = |it: &Definition| {
            let path = it.drive(target)?.path.as_ref()?;
            Some(
                current
                    .as_ref()
                    .filter(|(_, file)| file == path)
                    .map_or(path.to_string(), |(name, _)| name.to_string()),
            )
        };
        compare(
            format!("cdroms.{target}"),
            iso.map_or(NONE, |name| name).to_owned(),
            &by_start,
            &words,
        );
    }

    let root = record
        .root
        .as_ref()
        .zip(record.spec.root_size)
        .map(|(root, size)| ("root_size".to_owned(), &root.path, size.rounded_up(512)));
    let disks = record
        .disks
        .iter()
        .filter_map(|disk| Some((format!("disks.{}.size", disk.serial), &disk.path, disk.size?)));
    for (key, path, declared) in root.into_iter().chain(disks) {
        if let Some(size) = size_of(path).filter(|size| *size != declared) {
            found.push(Difference::new(
                key,
                declared,
                size,
                if size < declared {
                    &by_start
                } else {
                    "a disk is never shrunk"
                },
            ));
        }
    }
    if record.secrets_pending && live.is_some() {
        let remedy = "the guest has not confirmed them; it reads them at its next boot";
        found.push(Difference {
            live: Some("earlier values".to_owned()),
            ..Difference::new(SECRETS, "new values", "new values", remedy)
        });
    }
    Ok(found)
}

fn drive_words(drive: &Drive, disk: &Disk) -> String {
    let path = drive.path.as_deref().unwrap_or("another disk");
    if drive.has_options_of(disk) {
        path.to_owned()
    } else {
        format!("{path} with other options")
    }
}

/// The disks that the record does not have attached. An adopted domain's own are as they should be.
fn strays<'a>(record: &Record, saved: &'a Definition, live: Option<&'a Definition>) -> Vec<&'a Drive> {
    let mut strays: Vec<&Drive> = Vec::new();
    for definition in [saved].into_iter().chain(live) {
        for drive in definition.disks() {
            let declared = crate::plan::root_drive(record, definition) == Some(drive)
                || record
                    .attached_disks()
                    .any(|disk| drive.serial.as_deref() == Some(&*disk.serial))
                || (record.origin == Origin::Adopted && saved.drive(&drive.target).is_some());
            if !declared && strays.iter().all(|stray| stray.target != drive.target) {
                strays.push(drive);
            }
        }
    }
    strays
}
