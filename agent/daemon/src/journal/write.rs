//! What goes into the journal, and what comes back out of it after a restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::names::{Digest, Name};
use hostler_core::operation::Operation;
use hostler_core::plan::Approved;
use hostler_core::power::PowerRecord;
use hostler_core::record::Change;
use hostler_core::request::{Command, Request, Task};

use super::revision::Revision;

/// One write: all of it or none.
#[derive(Clone, Default)]
pub struct Write {
    /// The whole operation. The journal stores only what is new in it.
    pub operation: Option<Operation>,
    /// With an operation's first write, with its plan, and with its end.
    pub request: Option<Arc<Request>>,
    pub plan: Option<Arc<Approved>>,
    pub changes: Vec<Change>,
    pub power: Vec<(Name, PowerRecord)>,
}

/// An operation that an earlier run of the agent did not end.
pub struct Unfinished {
    pub operation: Operation,
    pub request: Request,
    /// `None` if the operation was only queued, and in a backup.
    pub plan: Option<Approved>,
}

/// A write with all that the journal adds to it. The disk and the memory get the same.
#[derive(Default)]
pub struct PreparedWrite {
    pub write: Write,
    /// The revision of each record that the write saves.
    pub revisions: BTreeMap<Name, Revision>,
    /// ISO files, each with whether it now waits to be removed.
    pub awaits_removal: BTreeMap<Digest, bool>,
}

impl PreparedWrite {
    /// The operation, if this is its last write.
    pub fn ended(&self) -> Option<&Operation> {
        let operation = self.write.operation.as_ref()?;
        operation.ended.is_some().then_some(operation)
    }

    /// The workspaces that it deletes, releases or moves to another name. Their power records go.
    pub fn ended_workspaces(&self) -> impl Iterator<Item = &Name> {
        self.write.changes.iter().filter_map(|change| match change {
            Change::Save(record) => (!record.is_current()).then_some(&record.name),
            Change::Forget(name) => Some(name),
            Change::List(_) | Change::Unlist(..) => None,
        })
    }

    pub fn request_id(&self) -> Option<&str> {
        self.write.operation.as_ref()?.request_id.as_deref()
    }
}

/// Whether the request is one of those with which a full disk is freed.
pub fn frees_room(request: &Request) -> bool {
    match &request.command {
        Command::RemoveIso { .. } | Command::RemoveImage { .. } | Command::PruneImages { .. } => true,
        Command::PutIso { .. } | Command::PutImage { .. } | Command::PullImage { .. } => false,
        Command::Workspace(_, task) => matches!(
            **task,
            // After the loss of the database, a workspace must be adopted before it can be deleted.
            Task::Delete { .. }
                | Task::DetachDisk { delete: true, .. }
                | Task::RemoveSnapshot { .. }
                | Task::FinishBackup { .. }
                | Task::Adopt
                | Task::AdoptWithLabels { .. }
        ),
    }
}
