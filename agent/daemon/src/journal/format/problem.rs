//! The stored reason why an operation did not succeed, with its remedy.

use hostler_core::{problem, remedy};

use super::convert::{stored_enum, stored_struct};
use super::policy::Finding;

stored_struct! {
    Problem for problem::Problem {
        reason: Reason,
        message: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        findings: Vec<Finding>,
    } if_set {
        subject: Box<Subject>,
        remedy: Box<Remedy>,
    }
}

stored_enum! {
    Reason for problem::Reason {
        InvalidInput = "invalid-input",
        NotFound = "not-found",
        PolicyRefused = "policy-refused",
        PluginFailed = "plugin-failed",
        StorageCheckFailed = "storage-check-failed",
        HostRule = "host-rule",
        AboveCeiling = "above-ceiling",
        PlanChanged = "plan-changed",
        WrongState = "wrong-state",
        NotAuthorized = "not-authorized",
        Busy = "busy",
        LimitExceeded = "limit-exceeded",
        HostUnavailable = "host-unavailable",
        GuestUnreachable = "guest-unreachable",
        StepFailed = "step-failed",
        TimedOut = "timed-out",
        Cancelled = "cancelled",
        UndoFailed = "undo-failed",
        Internal = "internal",
    }
}

stored_struct! {
    Subject for problem::Subject {
        kind: SubjectKind,
        name: String,
    }
}

stored_enum! {
    SubjectKind for problem::SubjectKind {
        Workspace = "workspace",
        Disk = "disk",
        Iso = "iso",
        Image = "image",
        Network = "network",
        Path = "path",
        Snapshot = "snapshot",
    }
}

stored_enum! {
    Remedy for remedy::Remedy {
        Run(command: CommandLine) = "run",
        Retry(choices: Vec<Choice>) = "retry",
    }
}

stored_struct! {
    CommandLine for remedy::CommandLine {
        words: Vec<String>,
    }
}

stored_struct! {
    Choice for remedy::Choice {
        field: RequestField,
        value: String,
    }
}

stored_enum! {
    RequestField for remedy::RequestField {
        MaxDisruption = "max_disruption",
        Force = "force",
        NextBoot = "next_boot",
        DeleteDisk = "delete_disk",
        DeleteDisks = "delete_disks",
        KeepDisks = "keep_disks",
        Target = "target",
        DiskFormat = "disk.format",
        External = "external",
    }
}
