//! The frozen snapshot that a plugin reads. Its JSON form is what the decision log stores and policy tests contain.
//!
//! Every fact is optional, and `None` means unknown: it could not be read, does not apply to the hook, or is newer
//! than the snapshot. No fact holds a secret, user-data or Ignition text. Sizes are bytes, durations milliseconds.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Declares a group of facts, each of them optional and left out of the JSON when unknown.
macro_rules! facts {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }
    };
}

facts! {
    /// Everything that one call of one hook can see.
    Facts {
        request: Request,
        /// The workspace as it is now. At creation, as its spec describes it, in the state `absent`.
        workspace: Workspace,
        /// For `escalate`: the graceful shutdown that ran out of time.
        attempt: Attempt,
        /// For `iso`.
        iso: Iso,
        /// For `storage`: the one disk to check.
        disk: Disk,
        /// For `admit`.
        plan: Plan,
        host: Host,
    }
}

facts! {
    /// What was asked, by whom and when.
    Request {
        /// `start`, `update`, `restart`, `stop`, `rebuild`, `rollback`, `attach-disk`, `detach-disk`, `resize-disk`,
        /// `delete`, `label`, `adopt`, `release`, `iso-put`, `iso-rm`, `iso-insert`, `iso-eject`, `image-put`,
        /// `image-rm`, `image-prune`, `image-publish`, `snapshot-create`, `snapshot-rm`, `snapshot-restore`, `clone`,
        /// `backup-create`, `backup-finish` or `backup-restore`.
        verb: String,
        /// `unix:USER`, `tls:NAME`, or `agent` for autostart.
        caller: String,
        /// Seconds since the Unix epoch.
        time: i64,
        /// The highest disruption that the caller accepts: `none`, `live`, `shutdown`, `reimage` or `destroy`.
        max_disruption: String,
        force: bool,
        never_force: bool,
        hibernate: bool,
        /// The caller's shutdown timeout, if one was given.
        timeout_ms: u64,
        /// The caller lets an ISO in use be ejected.
        eject: bool,
        /// For `shutdown` and `escalate`: why the guest goes down. `stop`, `rebuild`, `delete` or `restart`.
        purpose: String,
        /// The operation failed and is being taken back.
        undoing: bool,
        /// The agent restarted in the middle of the operation.
        recovering: bool,
    }
}

facts! {
    Workspace {
        name: String,
        /// `absent`, `off`, `saved`, `running`, `paused`, `suspended`, `crashed` or `shutting-down`.
        state: String,
        /// Somebody else made the domain.
        adopted: bool,
        labels: BTreeMap<String, String>,
        cpus: u32,
        memory: u64,
        has_acpi: bool,
        has_agent_channel: bool,
        /// A guest agent has its channel open. It may still fail to answer.
        agent_connected: bool,
        /// The spec's `stop.timeout`.
        stop_timeout_ms: u64,
        /// The spec's `stop.force`: `never` or `after-timeout`.
        stop_force: String,
        /// The root and the data disks, without what only `storage` is told about their files.
        disks: Vec<Disk>,
        spec: Spec,
    }
}

facts! {
    /// What was declared for a workspace, whether or not its guest has it yet.
    Spec {
        /// A stored image's name, a path, or a URL without its credentials and its query.
        image: String,
        /// The SHA-256 that the spec asks of the image.
        image_sha256: String,
        /// Unknown for an adopted domain whose spec leaves them as they are, and so for the shares.
        networks: Vec<Nic>,
        shares: Vec<Share>,
    }
}

facts! {
    Nic {
        /// `network`, `bridge` or `user`.
        kind: String,
        /// The name of the network or the bridge. Empty for `user`.
        source: String,
        mac: String,
        /// 0 if it has no tag.
        vlan: u32,
        isolated: bool,
    }
}

facts! {
    /// A folder of the host that the guest can mount.
    Share {
        path: String,
        tag: String,
        read_only: bool,
    }
}

facts! {
    Attempt {
        /// The methods that were sent: `agent`, `acpi`.
        methods: Vec<String>,
        /// Since the first request to shut down.
        elapsed_ms: u64,
        /// How many deadlines have passed, this one included.
        deadlines: u32,
    }
}

facts! {
    Iso {
        name: String,
        /// `replace`, `remove`, `missing` (at Start), or `locked` (the guest did not open its tray).
        event: String,
        /// For `locked`: whether the drive was to be emptied, not given another ISO.
        ejecting: bool,
        /// The running guest holds the tray shut.
        tray_locked: bool,
        /// The drive comes before the root disk in the running guest's boot order.
        booted_from: bool,
    }
}

facts! {
    Disk {
        /// `root`, `managed` or `external`.
        role: String,
        serial: String,
        path: String,
        /// As declared, never guessed.
        format: String,
        read_only: bool,
        /// Its contents outlive the operation.
        survives: bool,
        /// The operation creates it. `mount`, `free` and `reachable` then describe its folder.
        to_be_created: bool,
        /// The operation attaches it for the first time, or with new expectations.
        first_attach: bool,

        expected_fs_type: String,
        expected_fs_uuid: String,
        expected_size: u64,
        expected_mount: String,
        /// The first filesystem UUID that the agent saw on this external disk.
        known_fs_uuid: String,
        /// The mount point on which the agent first saw this external disk.
        known_mount: String,

        exists: bool,
        /// `file` or `block`.
        kind: String,
        /// The size that the guest sees.
        size: u64,
        /// What the file takes up on the host.
        allocated: u64,
        /// The mount point of the host filesystem that holds the path, or would if it existed. None for `block`.
        mount: String,
        /// Free bytes on that filesystem.
        free: u64,
        /// Empty for a readable disk on which nothing is recognised.
        filesystems: Vec<Filesystem>,
        /// Other domains that have this disk.
        other_users: Vec<String>,
        /// QEMU's user can open it.
        reachable: bool,
        /// When it is not reachable: the folder or file that is in the way.
        blocked_by: String,
        /// Why a fact above is unknown.
        problem: String,
        /// The instant of its newest snapshot, in seconds since the Unix epoch. None if it has none.
        last_snapshot: i64,
        /// The instant that its last backup holds, once the client has confirmed that backup. None if it has none.
        last_backup: i64,
    }
}

facts! {
    /// A filesystem, or a container such as LUKS or LVM, as `blkid` names it.
    Filesystem {
        /// 0 when it fills the disk.
        partition: u32,
        fs_type: String,
        uuid: String,
        label: String,
    }
}

facts! {
    /// The final plan, as far as it concerns this workspace.
    Plan {
        /// `none`, `live`, `shutdown`, `reimage` or `destroy`.
        disruption: String,
        steps: Vec<Step>,
        /// All that can follow from it, the effects of its fallbacks and of its undo included.
        effects: Vec<Effect>,
        /// The workspace as it will be. Unknown if the plan ends it.
        workspace: Workspace,
    }
}

facts! {
    Step {
        kind: String,
        summary: String,
        disruption: String,
    }
}

facts! {
    Effect {
        /// Unknown for the image store and the ISO catalogue.
        workspace: String,
        /// Such as `power`, `set` or `delete-disk`.
        kind: String,
        /// The spec key, label, serial, drive or stored name.
        subject: String,
        before: String,
        after: String,
        /// `now`, `next-boot`, `rebuild`, `fallback` or `undo`.
        when: String,
        disruption: String,
        loses_data: bool,
    }
}

facts! {
    Host {
        name: String,
        /// For `admit`: every other workspace, by name, without its disks and its spec. Clones share it, since it grows
        /// with the host.
        workspaces: Arc<[Workspace]>,
        /// For `admit`: the host's own CPUs, and all of its memory.
        cpus: u32,
        memory: u64,
    }
}
