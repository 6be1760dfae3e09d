//! The stored operation, as its first write leaves it.

use hostler_core::{difference, domain, operation, plan};

use super::convert::{NotStored, stored_enum, stored_struct};
use super::effect::Effect;
use super::policy::Decision;
use super::problem::Problem;
use super::request::{Disruption, Verb};
use super::values::{Digest, Name};

stored_struct! {
    Operation for operation::Operation {
        id: String,
        request_id: Option<String>,
        verb: Verb,
        subject: Option<Name>,
        caller: String,
        status: Status,
        dry_run: bool,
        disruption: Option<Disruption>,
        ceiling: Option<Disruption>,
        created: i64,
        ended: Option<i64>,
        targets: Vec<Target>,
        steps: Vec<Step>,
        decisions: Vec<Decision>,
        warnings: Vec<String>,
        problem: Option<Problem>,
        recovered: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        effects: Vec<Effect>,
    } if_set {
        plan_digest: Digest,
    }
}

stored_struct! {
    Target for operation::Target {
        name: Name,
        outcome: Option<Outcome>,
        disruption: Disruption,
        state_before: Option<State>,
        state: Option<State>,
        shutdown_method: Option<String>,
        unverified: bool,
        deferred: bool,
        device_path: Option<String>,
        addresses: Vec<String>,
        pending: Vec<Difference>,
        notes: Vec<String>,
    }
}

stored_struct! {
    Step for operation::StepRecord {
        workspace: Option<Name>,
        kind: StepKind,
        summary: String,
        disruption: Disruption,
        status: StepStatus,
        detail: String,
        millis: Option<u64>,
        #[serde(skip)]
        progress: NotStored<(u64, u64)>,
    } if_set {
        undo: StepKind,
        condition: Trigger,
        condition_held: bool,
        failure: StepFailure,
    }
}

stored_struct! {
    Difference for difference::Difference {
        key: String,
        declared: String,
        saved: String,
        live: Option<String>,
        remedy: String,
    }
}

stored_enum! {
    Status for operation::Status {
        Queued = "queued",
        Running = "running",
        Undoing = "undoing",
        Succeeded = "succeeded",
        Refused = "refused",
        Failed = "failed",
        Undone = "undone",
        UndoFailed = "undo-failed",
        Cancelled = "cancelled",
    }
}

stored_enum! {
    StepStatus for operation::StepStatus {
        Planned = "planned",
        Running = "running",
        Done = "done",
        Failed = "failed",
        Undoing = "undoing",
        Undone = "undone",
        UndoFailed = "undo-failed",
    }
}

stored_enum! {
    Outcome for operation::Outcome {
        Unchanged = "unchanged",
        Changed = "changed",
        Deferred = "deferred",
        Refused = "refused",
        Failed = "failed",
        Undone = "undone",
    }
}

stored_enum! {
    State for domain::State {
        Absent = "absent",
        Off = "off",
        Saved = "saved",
        Running = "running",
        Paused = "paused",
        Suspended = "suspended",
        Crashed = "crashed",
        ShuttingDown = "shutting-down",
    }
}

stored_enum! {
    StepKind for plan::StepKind {
        Store = "store",
        Unstore = "unstore",
        MakeFolder = "make-folder",
        RemoveFolder = "remove-folder",
        CreateRoot = "create-root",
        CreateDisk = "create-disk",
        WriteFile = "write-file",
        RemoveFile = "remove-file",
        Define = "define",
        Redefine = "redefine",
        Undefine = "undefine",
        Boot = "boot",
        Resume = "resume",
        Hibernate = "hibernate",
        ShutDown = "shut-down",
        PowerOff = "power-off",
        AwaitOff = "await-off",
        PlugDisk = "plug-disk",
        UnplugDisk = "unplug-disk",
        Tune = "tune",
        GrowDisk = "grow-disk",
        ChangeMedium = "change-medium",
        DeliverSecrets = "deliver-secrets",
        AwaitReady = "await-ready",
        Record = "record",
        CreateLayer = "create-layer",
        CopyFile = "copy-file",
        Protect = "protect",
        Freeze = "freeze",
        Thaw = "thaw",
        Seal = "seal",
        BeginCopy = "begin-copy",
        AwaitCopy = "await-copy",
        AbortCopy = "abort-copy",
        ReplaceState = "replace-state",
        MergeLayers = "merge-layers",
        Publish = "publish",
    }
}

stored_enum! {
    Trigger for operation::Trigger {
        TrayLocked = "tray-locked",
    }
}

stored_enum! {
    StepFailure for operation::StepFailure {
        Guarded = "guarded",
        Attempted = "attempted",
    }
}
