//! The stored plan, from which another run of the agent finishes an operation or takes it back.

use hostler_core::{observed, plan};

use super::action::{Action, Part};
use super::convert::{NotStored, Stored, declare_struct, stored_enum, stored_struct};
use super::operation::State;
use super::request::Disruption;
use super::values::{Digest, HostPath, Name, Setting};

stored_struct! {
    Plan for plan::Plan {
        steps: Vec<Step>,
        undoable: usize,
        /// The operation holds what planning had to report.
        #[serde(skip)]
        report: NotStored<plan::Report>,
    }
}

type Loads = Vec<(String, Option<HostPath>)>;

declare_struct! {
    #[serde(deny_unknown_fields)]
    Step {
        workspace: Option<Name>,
        summary: String,
        disruption: Disruption,
        action: Action,
        undo: Option<Action>,
        /// Format 1 has this in the place of `condition`.
        #[serde(default, skip_serializing)]
        unless_loaded: Loads,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        guards: Vec<Guard>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        forbids_force: bool,
    } if_set {
        condition: Condition,
        renamed_domain: Name,
    }
}

impl Stored for Step {
    type Core = plan::Step;

    fn store(step: &Self::Core) -> Self {
        let plan::Step {
            workspace,
            renamed_domain,
            summary,
            disruption,
            action,
            undo,
            condition,
            guards,
            forbids_force,
        } = step;
        Self {
            workspace: Stored::store(workspace),
            renamed_domain: Stored::store(renamed_domain),
            summary: summary.clone(),
            disruption: Stored::store(disruption),
            action: Stored::store(action),
            undo: Stored::store(undo),
            unless_loaded: Loads::new(),
            guards: Stored::store(guards),
            forbids_force: *forbids_force,
            condition: Stored::store(condition),
        }
    }

    fn load(self) -> Self::Core {
        let Self {
            workspace,
            renamed_domain,
            summary,
            disruption,
            action,
            undo,
            unless_loaded,
            guards,
            forbids_force,
            condition,
        } = self;
        let condition = if unless_loaded.is_empty() {
            condition
        } else {
            Some(Condition::TrayStaysLocked(unless_loaded))
        };
        plan::Step {
            workspace: workspace.load(),
            renamed_domain: renamed_domain.load(),
            summary,
            disruption: disruption.load(),
            action: action.load(),
            undo: undo.load(),
            condition: condition.load(),
            guards: guards.load(),
            forbids_force,
        }
    }
}

stored_enum! {
    Condition for plan::Condition {
        TrayStaysLocked(loads: Loads) = "tray-stays-locked",
        FallbackBegan = "fallback-began",
    }
}

stored_enum! {
    Guard for plan::Guard {
        Domain { uuid: String } = "domain",
        Power { state: State } = "power",
        Parts { parts: Vec<Part>, digest: Digest } = "parts",
        Setting { setting: Setting, values: Vec<String>, parts: Vec<Part> } = "setting",
        Drive { side: Side, target: String, files: Vec<HostPath> } = "drive",
        Disks { files: Vec<HostPath> } = "disks",
        NoSnapshots = "no-snapshots",
        File { path: HostPath, id: FileId } = "file",
        Mount { path: HostPath, mount: String } = "mount",
    }
}

stored_enum! {
    Side for plan::Side {
        Persistent = "persistent",
        Live = "live",
    }
}

stored_enum! {
    FileId for observed::FileId {
        Inode { device: u64, inode: u64 } = "inode",
        BlockDevice(number: u64) = "block-device",
    }
}
