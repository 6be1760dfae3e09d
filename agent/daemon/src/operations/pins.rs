//! What an approved plan relies on, which other operations must leave alone until it has ended.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostler_core::domain::Definition;
use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::HostConfig;
use hostler_core::plan::{Action, DomainAction, FileAction, Plan};
use hostler_core::policy::Decision;
use hostler_core::record::{Change, Record, Shelf};
use hostler_core::{census, facts};

#[derive(Default)]
pub struct Pins {
    /// The stored images and ISOs that a step or an undo names.
    stored: BTreeSet<Digest>,
    /// The records of workspaces that the plan will commit.
    records: Vec<Arc<Record>>,
    /// The workspaces as `admit` was told that they will be.
    promised: Vec<facts::Workspace>,
}

impl Pins {
    pub fn of(plan: &Plan, decisions: &[Decision], config: &HostConfig) -> Self {
        let saved = plan.changes().iter().filter_map(Change::saved);
        let current = saved.filter(|record| record.is_current());
        Self {
            stored: plan.actions().flat_map(|action| needed_by(action, config)).collect(),
            records: current.cloned().map(Arc::new).collect(),
            promised: census::promised_by(decisions),
        }
    }

    /// For an operation that has let go of its workspaces.
    pub fn files_alone(&self) -> Self {
        Self {
            stored: self.stored.clone(),
            ..Self::default()
        }
    }

    pub fn holds(&self, digest: &Digest) -> bool {
        self.stored.contains(digest)
    }

    pub fn records(&self) -> &[Arc<Record>] {
        &self.records
    }

    pub fn promised(&self) -> &[facts::Workspace] {
        &self.promised
    }
}

/// The stored files that the action needs.
fn needed_by(action: &Action, config: &HostConfig) -> Vec<Digest> {
    match action {
        Action::File(action) => needed_for_file(action).into_iter().collect(),
        Action::Domain(action) => {
            let drives = written_by(action).into_iter().flat_map(|definition| definition.drives);
            drives.filter_map(|drive| stored_iso(&drive.path?, config)).collect()
        }
        Action::ChangeMedium { file, .. } => file.iter().filter_map(|path| stored_iso(path, config)).collect(),
        Action::Commit(changes) => changes.iter().flat_map(needed_for_change).collect(),
        Action::ShutDown { .. }
        | Action::StopNewRoot { .. }
        | Action::AwaitOff { .. }
        | Action::DeliverSecrets { .. }
        | Action::AwaitReady(_)
        | Action::Remove(_)
        | Action::RemoveIfBlank(_)
        | Action::Unstore(..)
        | Action::Freeze
        | Action::Thaw
        | Action::Seal(_)
        | Action::AwaitCopies
        | Action::MergeLayers
        | Action::Publish { .. } => Vec::new(),
    }
}

fn needed_for_file(action: &FileAction) -> Option<Digest> {
    match action {
        FileAction::Store { digest, .. } => Some(digest.clone()),
        FileAction::CreateRoot { image, .. } => Some(image.clone()),
        FileAction::MakeFolder(_)
        | FileAction::RemoveFolder(_)
        | FileAction::CreateDisk { .. }
        | FileAction::WriteMedium { .. }
        | FileAction::WriteFile { .. }
        | FileAction::CreateOverlay(_)
        | FileAction::LinkLayer { .. }
        | FileAction::ImportLayer { .. }
        | FileAction::CopyFile { .. }
        | FileAction::CopyDisk(_)
        | FileAction::PrepareCopy(_)
        | FileAction::Protect(_) => None,
    }
}

fn needed_for_change(change: &Change) -> Vec<Digest> {
    match change {
        Change::Save(record) => record.images().cloned().collect(),
        Change::List(entry) => vec![entry.digest.clone()],
        Change::Forget(_) | Change::Unlist(..) => Vec::new(),
    }
}

/// What the action writes into a persistent definition. An action whose XML cannot be read fails, and so needs nothing.
fn written_by(action: &DomainAction) -> Option<Definition> {
    match action {
        DomainAction::Define { xml } => Definition::parse(xml).ok(),
        DomainAction::Redefine(edits) => Definition::parse("<domain/>").ok()?.edited(edits).ok(),
        DomainAction::Undefine { .. }
        | DomainAction::Boot { .. }
        | DomainAction::Resume
        | DomainAction::Hibernate
        | DomainAction::PowerOff(_)
        | DomainAction::Plug { .. }
        | DomainAction::Unplug { .. }
        | DomainAction::Tune(_)
        | DomainAction::Grow { .. }
        | DomainAction::BeginCopies(_)
        | DomainAction::AbortCopies
        | DomainAction::ReplaceState { .. } => None,
    }
}

/// The digest of the ISO at `path`, if that is a file of the catalogue.
fn stored_iso(path: &HostPath, config: &HostConfig) -> Option<Digest> {
    if !path.is_under(&config.shelf(Shelf::Isos)) {
        return None;
    }
    path.as_path().file_stem()?.to_str()?.parse().ok()
}
