//! What each action does to the model. An error is one that libvirt or the filesystem would give too.

use hostler_core::domain::{Definition, Domain, Edit, Part, State};
use hostler_core::names::{HostPath, Name};
use hostler_core::plan::{Action, DomainAction, FileAction, Tray};
use hostler_core::record::{Change, Shelf};
use hostler_core::units::Size;

use super::{Host, IMAGE_SIZE, Kind, Node, defined, enter};

type Effect = Result<(), String>;

fn require(holds: bool, otherwise: &str) -> Effect {
    holds.then_some(()).ok_or_else(|| otherwise.to_owned())
}

fn edit_live(domain: &mut Domain, edit: Edit) -> Effect {
    require(
        matches!(domain.state, State::Running | State::Paused),
        "the guest cannot change its devices",
    )?;
    domain.live = Some(domain.current().edited(&[edit]).unwrap());
    Ok(())
}

impl Host {
    pub(super) fn apply(&mut self, workspace: Option<&Name>, action: &Action) -> Effect {
        let name = || workspace.expect("the step names its workspace");
        match action {
            Action::File(action) => return self.apply_to_files(action),
            Action::Domain(action) => return self.apply_to_domain(name(), action),
            Action::ShutDown { .. } | Action::AwaitOff { .. } => {
                let domain = self.domain(name())?;
                require(
                    matches!(domain.state, State::Running | State::ShuttingDown),
                    "the guest hears nothing",
                )?;
                enter(domain, State::Off);
            }
            Action::StopNewRoot { .. } => enter(self.domain(name())?, State::Off),
            Action::ChangeMedium {
                target,
                file,
                element,
                tray,
            } => {
                require(
                    file.as_ref().is_none_or(|file| self.exists(file)),
                    "the medium is missing",
                )?;
                let locked = self.trays_locked && *tray != Tray::Force;
                let domain = self.domain(name())?;
                let drive = domain.current().drive(target).ok_or("there is no such drive")?;
                if !(locked && drive.has_source) {
                    edit_live(domain, Edit::new(Part::drive(target), [element]))?;
                }
            }
            Action::DeliverSecrets { .. } => self.records.get_mut(name()).unwrap().secrets_pending = false,
            Action::AwaitReady(_) => require(self.state(name()) == State::Running, "the guest does not run")?,
            Action::Commit(changes) => changes.iter().for_each(|change| self.record(change)),
            Action::Remove(path) | Action::RemoveIfBlank(path) => {
                if !self.is_in_use(path) {
                    self.files.remove(path);
                }
            }
            Action::Unstore(shelf, digest) => {
                let listed = self
                    .catalogue
                    .iter()
                    .any(|entry| (entry.shelf, &entry.digest) == (*shelf, digest));
                let used = match shelf {
                    Shelf::Isos => self.is_in_use(&self.site.iso_file(digest)),
                    Shelf::Images => self.images_in_use().contains(digest),
                };
                if !listed && !used {
                    self.stored.remove(&(*shelf, digest.clone()));
                }
            }
        }
        Ok(())
    }

    pub(super) fn record(&mut self, change: &Change) {
        match change {
            Change::Save(record) => drop(self.records.insert(record.name.clone(), (**record).clone())),
            Change::Forget(name) => drop(self.records.remove(name)),
            Change::List(entry) => {
                self.record(&Change::Unlist(entry.shelf, entry.name.clone()));
                self.catalogue.push(entry.clone());
            }
            Change::Unlist(shelf, name) => self
                .catalogue
                .retain(|entry| (entry.shelf, &entry.name) != (*shelf, name)),
        }
    }

    fn domain(&mut self, name: &Name) -> Result<&mut Domain, String> {
        self.domains
            .get_mut(name)
            .ok_or_else(|| "there is no such domain".to_owned())
    }

    fn make(&mut self, path: &HostPath, kind: Kind, size: Size) -> Effect {
        require(
            kind == Kind::Folder || self.exists(&path.parent().unwrap()),
            "the folder is missing",
        )?;
        self.files.entry(path.clone()).or_insert(Node {
            kind,
            size,
            backing: None,
        });
        Ok(())
    }

    fn apply_to_files(&mut self, action: &FileAction) -> Effect {
        match action {
            FileAction::Store { shelf, digest, .. } => drop(self.stored.insert((*shelf, digest.clone()), IMAGE_SIZE)),
            FileAction::MakeFolder(path) => self.make(path, Kind::Folder, Size(0))?,
            FileAction::RemoveFolder(folder) => {
                if self.files.keys().all(|path| path == folder || !path.is_under(folder)) {
                    self.files.remove(folder);
                }
            }
            FileAction::CreateRoot { path, image, size, .. } => {
                require(
                    self.stored.contains_key(&(Shelf::Images, image.clone())),
                    "the image is not stored",
                )?;
                self.make(path, Kind::Disposable, size.unwrap_or(IMAGE_SIZE))?;
            }
            FileAction::CreateDisk { path, size, .. } => self.make(path, Kind::Data, *size)?,
            FileAction::WriteMedium { path, .. } | FileAction::WriteFile { path, .. } => {
                self.make(path, Kind::Disposable, Size(1))?;
            }
        }
        Ok(())
    }

    fn apply_to_domain(&mut self, name: &Name, action: &DomainAction) -> Effect {
        let state = self.state(name);
        match action {
            DomainAction::Define { xml } => drop(
                self.domains
                    .insert(name.clone(), defined(Definition::parse(xml).unwrap())),
            ),
            DomainAction::Redefine(edits) => {
                let domain = self.domain(name)?;
                domain.saved = domain.saved.edited(edits).unwrap();
            }
            DomainAction::Undefine { .. } => {
                require(matches!(state, State::Off | State::Absent), "the guest is not off")?;
                self.domains.remove(name);
            }
            DomainAction::Boot { .. } if state.is_active() => {}
            DomainAction::Boot { root } => {
                let definition = self.domain(name)?.current().clone();
                let mut files = definition.drives.iter().flat_map(|drive| &drive.path);
                require(files.all(|path| self.exists(path)), "a file of the domain is missing")?;
                require(
                    root.as_ref().is_none_or(|root| definition.refers_to(root)),
                    "it runs on another root",
                )?;
                enter(self.domain(name)?, State::Running);
            }
            DomainAction::Resume => {
                require(
                    matches!(state, State::Paused | State::Suspended),
                    "there is nothing to resume",
                )?;
                enter(self.domain(name)?, State::Running);
            }
            DomainAction::Hibernate => {
                require(
                    matches!(state, State::Running | State::Paused),
                    "the guest cannot be saved",
                )?;
                enter(self.domain(name)?, State::Saved);
            }
            DomainAction::PowerOff(_) => enter(self.domain(name)?, State::Off),
            DomainAction::Plug { target, element } => {
                let domain = self.domain(name)?;
                require(domain.current().drive(target).is_none(), "the target is taken")?;
                edit_live(domain, Edit::new(Part::drive(target), [element]))?;
            }
            DomainAction::Unplug { .. } if !state.is_active() => {}
            DomainAction::Unplug { target } => edit_live(self.domain(name)?, Edit::remove(Part::drive(target)))?,
            DomainAction::Grow { path, size, .. } => {
                self.files.get_mut(path).ok_or("the disk is missing")?.size = *size
            }
        }
        Ok(())
    }
}
