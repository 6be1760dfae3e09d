//! The stored facts: what a plugin was shown, and what a plan keeps to show it later.
//!
//! Their JSON is a public contract already. They have a stored form of their own so that a new fact does not compile
//! until it is listed here, and then fails a test until golden data shows it.

use std::collections::BTreeMap;

use hostler_core::facts;

use super::convert::{Shared, stored_struct};

stored_struct! {
    Facts for facts::Facts {} if_set {
        request: Request,
        workspace: Workspace,
        attempt: Attempt,
        iso: Iso,
        disk: Disk,
        plan: Plan,
        host: Host,
    }
}

stored_struct! {
    Request for facts::Request {} if_set {
        verb: String,
        caller: String,
        time: i64,
        max_disruption: String,
        force: bool,
        never_force: bool,
        hibernate: bool,
        timeout_ms: u64,
        eject: bool,
        purpose: String,
        undoing: bool,
        recovering: bool,
    }
}

stored_struct! {
    Workspace for facts::Workspace {} if_set {
        name: String,
        state: String,
        adopted: bool,
        labels: BTreeMap<String, String>,
        cpus: u32,
        memory: u64,
        has_acpi: bool,
        has_agent_channel: bool,
        agent_connected: bool,
        stop_timeout_ms: u64,
        stop_force: String,
        disks: Vec<Disk>,
        spec: Spec,
    }
}

stored_struct! {
    Spec for facts::Spec {} if_set {
        image: String,
        image_sha256: String,
        networks: Vec<Nic>,
        shares: Vec<Share>,
    }
}

stored_struct! {
    Nic for facts::Nic {} if_set {
        kind: String,
        source: String,
        mac: String,
        vlan: u32,
        isolated: bool,
    }
}

stored_struct! {
    Share for facts::Share {} if_set {
        path: String,
        tag: String,
        read_only: bool,
    }
}

stored_struct! {
    Attempt for facts::Attempt {} if_set {
        methods: Vec<String>,
        elapsed_ms: u64,
        deadlines: u32,
    }
}

stored_struct! {
    Iso for facts::Iso {} if_set {
        name: String,
        event: String,
        ejecting: bool,
        tray_locked: bool,
        booted_from: bool,
    }
}

stored_struct! {
    Disk for facts::Disk {} if_set {
        role: String,
        serial: String,
        path: String,
        format: String,
        read_only: bool,
        survives: bool,
        to_be_created: bool,
        first_attach: bool,
        expected_fs_type: String,
        expected_fs_uuid: String,
        expected_size: u64,
        expected_mount: String,
        known_fs_uuid: String,
        known_mount: String,
        exists: bool,
        kind: String,
        size: u64,
        allocated: u64,
        mount: String,
        free: u64,
        filesystems: Vec<Filesystem>,
        other_users: Vec<String>,
        reachable: bool,
        blocked_by: String,
        problem: String,
        last_snapshot: i64,
        last_backup: i64,
    }
}

stored_struct! {
    Filesystem for facts::Filesystem {} if_set {
        partition: u32,
        fs_type: String,
        uuid: String,
        label: String,
    }
}

stored_struct! {
    Plan for facts::Plan {} if_set {
        disruption: String,
        steps: Vec<Step>,
        effects: Vec<Effect>,
        workspace: Workspace,
    }
}

stored_struct! {
    Step for facts::Step {} if_set {
        kind: String,
        summary: String,
        disruption: String,
    }
}

stored_struct! {
    Effect for facts::Effect {} if_set {
        workspace: String,
        kind: String,
        subject: String,
        before: String,
        after: String,
        when: String,
        disruption: String,
        loses_data: bool,
    }
}

stored_struct! {
    Host for facts::Host {} if_set {
        name: String,
        workspaces: Shared<Workspace>,
        cpus: u32,
        memory: u64,
    }
}
