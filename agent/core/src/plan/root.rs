//! The root disk: making one, switching to it, and keeping the old ones.

use super::draft::{Draft, Phase};
use super::{Action, FileAction, Source, Step, rules, wanted};
use crate::domain::render::{self, Slot};
use crate::domain::{Definition, Drive, Edit, Part, boot_disk};
use crate::names::{Digest, HostPath};
use crate::observed::{Description, ObservedWorkspace};
use crate::problem::{Problem, Reason};
use crate::record::{IgnitionFile, Image, Origin, Record, Root, Shelf};
use crate::request::Disruption;
use crate::spec::{Bus, CloneMode, Flavor, Format, ImageSource};
use crate::units::Size;
use crate::{description, difference};

/// The disk that `definition` boots from.
pub fn root_drive<'a>(record: &Record, definition: &'a Definition) -> Option<&'a Drive> {
    root_among(record, &definition.drives)
}

/// The disk that a definition with these drives boots from.
pub fn root_among<'a>(record: &Record, drives: &'a [Drive]) -> Option<&'a Drive> {
    boot_disk(drives, |drive| {
        drive
            .serial
            .as_deref()
            .is_some_and(|serial| record.disk(serial).is_some())
    })
}

/// The backing file of an adopted domain's own root, which is its image when the spec names none.
pub fn base_of_own_root(seen: &ObservedWorkspace) -> Option<HostPath> {
    let saved = &seen.domain.as_ref()?.saved;
    let drive = seen.record.as_ref().map_or_else(
        || boot_disk(&saved.drives, |_| false),
        |record| root_drive(record, saved),
    )?;
    Some(seen.file(drive.path.as_ref()?).chain.first()?.path.clone())
}

impl Draft<'_> {
    pub fn root_path(&self) -> Option<HostPath> {
        root_drive(&self.record, &self.saved)?.path.clone()
    }

    /// Whether the spec asks for another image or Ignition config than the root was made with.
    pub fn root_is_outdated(&self) -> bool {
        !difference::of_root(&self.record, self.cx.world).is_empty()
    }

    /// Snapshots hold the root by its path, and Hostler deletes none.
    pub fn check_root_can_go(&self) -> Result<(), Problem> {
        let name = &self.seen.name;
        if let Some(count) = self
            .seen
            .domain
            .as_ref()
            .map(|domain| domain.snapshots)
            .filter(|count| *count > 0)
        {
            return Err(Problem::wrong_state(format!(
                "`{name}` has {count} snapshot(s); list them with `virsh snapshot-list {name}`, and delete them first"
            )));
        }
        let managed = self.record.origin == Origin::Managed && self.seen.domain.is_some();
        match (&self.record.root, self.root_path()) {
            (Some(root), Some(now))
                if self.seen.file(&now).is_built_on(&root.path)
                    || (managed
                        && root.path != now
                        && self.record.needs_repair.is_none()
                        && !self.is_newer_than_restored_folder(&now)) =>
            {
                Err(Problem::wrong_state(format!(
                    "`{name}` boots from {now}, not from its root {}; merge it back with `virsh blockcommit`, or run `hostler release {name}`",
                    root.path
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether the saved definition's root was made after the copy of the state folder that has been put back. libvirt's
    /// definitions are no part of such a copy. If the file is still there, the folder's description must agree with the
    /// record: otherwise only the database may be old, and the file may be the true root.
    fn is_newer_than_restored_folder(&self, now: &HostPath) -> bool {
        let recorded = self.record.root.as_ref().map(|root| &root.path);
        let folder_agrees = matches!(&self.seen.description, Description::Known { root } if root.as_ref() == recorded);
        self.record.origin == Origin::Managed
            && self.record.may_have_made_root(now)
            && (folder_agrees || self.seen.file(now).is_missing())
    }

    /// Puts the recorded root back where another tool, or an undo that failed, left an earlier one or none.
    pub fn reconcile_root(&mut self) -> Result<(), Problem> {
        let Some(root) = self.record.root.clone() else {
            return Ok(());
        };
        let Some(now) = self.root_path() else {
            return self.switch_root(&root);
        };
        let same_domain = self
            .seen
            .current_record()
            .is_some_and(|old| old.uuid == self.saved.uuid);
        let earlier = self.record.kept_roots.iter().any(|kept| kept.path == now) || self.record.garbage.contains(&now);
        if now == root.path || self.seen.file(&now).is_built_on(&root.path) {
            Ok(())
        } else if earlier && same_domain {
            self.switch_root(&root)
        } else if self.is_newer_than_restored_folder(&now) {
            if !self.seen.file(&now).is_missing() {
                self.note(format!(
                    "{now} is newer than what the state folder records; it is no longer used, and stays"
                ));
            }
            self.switch_root(&root)
        } else if self.record.origin == Origin::Adopted {
            self.note(format!(
                "another tool has given the domain the root {now}; `hostler rollback` returns to {}",
                root.path
            ));
            self.record.root = None;
            self.record.kept_roots.retain(|kept| kept.image.is_some());
            self.record.kept_roots.insert(0, root);
            Ok(())
        } else {
            Err(Problem::wrong_state(format!(
                "the saved definition boots from {now}, not from the root {}; put it back with `virsh edit`",
                root.path
            )))
        }
    }

    fn switch_root(&mut self, root: &Root) -> Result<(), Problem> {
        let (target, element) = match (root_drive(&self.record, &self.saved), &root.element) {
            (Some(drive), Some(element)) => (
                drive.target.clone(),
                self.saved.drive_in_place_of(&drive.target, element)?,
            ),
            (Some(drive), None) => (
                drive.target.clone(),
                self.saved
                    .drive_with_file(&drive.target, Some((&root.path, root.format)))?,
            ),
            (None, _) => {
                let bus = self.record.spec.disk_bus.unwrap_or(Bus::Virtio);
                let target = self.free_target(bus.prefix(), "")?;
                let slot = Slot {
                    target: &target,
                    bus: bus.as_str(),
                    address: self.free_address(bus)?,
                };
                (target.to_string(), render::root(root, &slot))
            }
        };
        let ignition = root.ignition.iter().map(render::ignition);
        let had_ignition = self
            .record
            .roots()
            .filter_map(|other| other.ignition.as_ref())
            .any(|file| self.saved.refers_to(&file.path));
        let no_ignition =
            (root.ignition.is_none() && had_ignition).then(|| Edit::remove(Part::of_type("sysinfo", "fwcfg")));
        let edits = [Edit::new(Part::drive(&target), [element])]
            .into_iter()
            .chain(ignition)
            .chain(no_ignition);
        self.edit(format!("root {}", root.path), edits.collect())?;
        self.saved = self.saved.clone().with_volume_at(&target, &root.path);
        Ok(())
    }

    /// The root that is in use, as a record. An adopted domain's own has none until it is replaced.
    fn outgoing_root(&self) -> Result<Option<Root>, Problem> {
        let Some(drive) = root_drive(&self.record, &self.saved).filter(|_| self.record.root.is_none()) else {
            return Ok(self.record.root.clone());
        };
        let path = drive
            .path
            .clone()
            .ok_or_else(|| Problem::wrong_state("the domain's root is not a file or a block device"))?;
        let element = self.saved.elements(&Part::drive(&drive.target))?.pop();
        let format = drive.known_format().unwrap_or(Format::Raw);
        Ok(Some(Root {
            path,
            format,
            image: None,
            instance_id: None,
            ignition: None,
            element,
        }))
    }

    /// Makes a root from the declared image, and switches the saved definition to it.
    pub fn new_root(&mut self) -> Result<(), Problem> {
        let (image, image_size) = self.resolve_image()?;
        let size = self.record.spec.root_size.map(|size| size.rounded_up(512));
        if let Some((size, needed)) = size.zip(image_size).filter(|(size, needed)| size < needed) {
            return Err(Problem::wrong_state(format!(
                "root_size is {size}, and the image holds {needed}; set root_size to at least that"
            )));
        }
        let path = self.record.root_file(self.cx.suffix());
        let clone = self.record.spec.clone.unwrap_or(CloneMode::Linked);
        let summary = format!(
            "make a {clone} clone of {} ({}) as the root",
            image.source.public(),
            image.digest.short()
        );
        let action = FileAction::CreateRoot {
            path: path.clone(),
            image: image.digest.clone(),
            size,
            clone,
        };
        self.create(summary, action, Action::Remove(path.clone()))?;
        self.sizes.insert(path.clone(), size.or(image_size).unwrap_or(Size(0)));

        let instance_id = Some(format!("hostler-{}", self.cx.nonce));
        let root = Root {
            path,
            format: Format::Qcow2,
            image: Some(image),
            instance_id,
            ignition: self.write_ignition()?,
            element: None,
        };
        let outgoing = self.outgoing_root()?;
        self.ends_root = outgoing.is_some();
        self.switch_root(&root)?;
        self.record.root = Some(root);
        self.record.kept_roots.splice(0..0, outgoing);
        // An adopted domain's own root takes none of the places: it is never deleted.
        let mut places = 0..self.cx.site.kept_roots;
        self.record
            .kept_roots
            .retain(|kept| kept.image.is_none() || places.next().is_some());
        Ok(())
    }

    /// Returns to the next kept root. The present one goes to the end of the list, so nothing is lost.
    pub fn previous_root(&mut self) -> Result<(), Problem> {
        let Some(root) = self.record.kept_roots.first().cloned() else {
            return Err(Problem::wrong_state(format!(
                "`{}` has no earlier root to return to",
                self.seen.name
            )));
        };
        let outgoing = self.outgoing_root()?;
        self.ends_root = true;
        self.switch_root(&root)?;
        self.record.kept_roots.remove(0);
        self.record.kept_roots.extend(outgoing);
        self.record.spec.image = root.image.as_ref().map(|image| image.source.clone());
        self.record.spec.image_sha256 = root
            .image
            .as_ref()
            .filter(|image| matches!(image.source, ImageSource::Url(_)))
            .map(|image| image.digest.clone());
        self.record.root = Some(root).filter(|root| root.image.is_some());
        Ok(())
    }

    fn write_ignition(&mut self) -> Result<Option<IgnitionFile>, Problem> {
        if description::has_lost_ignition(&self.record) {
            return Err(Problem::wrong_state(format!(
                "`{}` was made with an Ignition config that was lost with the database; give `ignition` in the spec again",
                self.seen.name
            )));
        }
        let Some(ignition) = self.record.spec.ignition.clone() else {
            return Ok(None);
        };
        let path = self.record.folder.join(&format!("ignition-{}.json", self.cx.suffix()));
        if path.contains([',', '&', '<', '>', '\'', '"']) {
            return Err(Problem::wrong_state(format!(
                "libvirt cannot pass {path} to QEMU; keep the workspace in a folder without , & < > ' \""
            )));
        }
        let digest = Digest::of(ignition.config.reveal());
        let action = FileAction::WriteFile {
            path: path.clone(),
            content: ignition.config,
        };
        self.create(
            "write the Ignition config".to_owned(),
            action,
            Action::Remove(path.clone()),
        )?;
        Ok(Some(IgnitionFile {
            path,
            key: ignition.flavor.unwrap_or(Flavor::Flatcar).key().to_owned(),
            digest,
        }))
    }

    /// Finds the declared image, and plans its way into the store. Its size may be unknown until it is there.
    fn resolve_image(&mut self) -> Result<(Image, Option<Size>), Problem> {
        let world = self.cx.world;
        let file = wanted::image_file(self.cx.request, self.seen);
        let Some(source) = self.record.spec.image.clone().or(file.clone().map(ImageSource::Path)) else {
            return Err(Problem::invalid(
                "the workspace has no image to rebuild from; give one with --image",
            ));
        };
        self.record.spec.image = Some(source.clone());
        let pinned = self.record.spec.image_sha256.clone();
        // Kept roots count: another tool may have just displaced the root that was made from it.
        let known = self
            .record
            .roots()
            .flat_map(|root| &root.image)
            .find(|image| image.source == source);
        let known = known.map(|image| image.digest.clone());
        let file = file
            .map(|path| self.seen.file(&path))
            .filter(|file| !(file.is_missing() && known.is_some()));
        let (digest, origin, size) = match (&source, file) {
            (ImageSource::Url(url), _) => (pinned.clone(), Some(Source::Url(url.clone())), None),
            (ImageSource::Stored(name), _) => (
                world
                    .entry(Shelf::Images, name)
                    .map(|entry| entry.digest.clone())
                    .or(known),
                None,
                None,
            ),
            (ImageSource::Path(_), None) => (known, None, None),
            (ImageSource::Path(path), Some(file)) => {
                rules::check_client_path(self.cx.site, &world.inventory, &file)?;
                let why = file.facts.problem.as_deref().unwrap_or(if file.is_missing() {
                    "it does not exist"
                } else {
                    "it is not a file"
                });
                let digest = self
                    .seen
                    .image_digest
                    .clone()
                    .ok_or_else(|| Problem::invalid(format!("the image {path} cannot be used: {why}")))?;
                (Some(digest), file.link.resolved.clone().map(Source::Path), file.size())
            }
        };
        let absent = || {
            Problem::new(
                Reason::NotFound,
                format!("the image store has no `{}`; see `hostler image ls`", source.public()),
            )
        };
        let digest = digest.ok_or_else(absent)?;
        if let Some(pinned) = pinned.filter(|pinned| *pinned != digest) {
            return Err(Problem::invalid(format!(
                "the image {} has the SHA-256 {digest}, and image_sha256 says {pinned}",
                source.public()
            )));
        }
        let stored = world.stored.get(&(Shelf::Images, digest.clone())).copied();
        if stored.is_none() {
            let action = FileAction::Store {
                shelf: Shelf::Images,
                digest: digest.clone(),
                source: origin.ok_or_else(absent)?,
            };
            self.push(
                Phase::Prepare,
                Step::new(
                    Disruption::None,
                    format!("copy {} into the image store", source.public()),
                    action,
                ),
            );
        }
        Ok((Image { source, digest }, stored.or(size)))
    }
}
