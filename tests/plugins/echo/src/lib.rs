//! A plugin that calls every getter, and gives the snapshot's JSON as its reason at every hook.

use hostler_sdk::facts::*;
use hostler_sdk::{NoSettings, admit, escalate, iso, log, shutdown, storage};
use serde_json::Value;

hostler_sdk::plugin! {
    settings: NoSettings,
    shutdown: |_, facts| shutdown::Answer::Abstain(echo(facts)),
    escalate: |_, facts| escalate::Answer::Abstain(echo(facts)),
    iso: |_, facts| iso::Answer::Abstain(echo(facts)),
    storage: |_, facts| storage::Answer::Pass(echo(facts)),
    admit: |_, facts| admit::Answer::Allow(echo(facts)),
}

fn echo(facts: &Snapshot) -> String {
    log!(
        "team {:?}",
        facts.workspace().and_then(|workspace| workspace.label("team"))
    );
    let mut reason = facts.json().to_string();
    // What does not fit in a reason goes to the log, which the history keeps too.
    let rest: Vec<char> = reason.split_off(reason.floor_char_boundary(4096)).chars().collect();
    for line in rest.chunks(256) {
        log!("{}", String::from_iter(line));
    }
    reason
}

trait Json {
    fn json(&self) -> Value;
}

macro_rules! groups {
    ($($group:ident: $($getter:ident)*;)*) => {$(
        impl Json for $group {
            fn json(&self) -> Value {
                let facts = [$((stringify!($getter), self.$getter().map(|fact| fact.json()))),*];
                facts.into_iter().filter_map(|(name, fact)| Some((name, fact?))).collect()
            }
        }
    )*};
}

groups! {
    Snapshot: request workspace attempt iso disk plan host;
    Request: verb caller time max_disruption force never_force hibernate timeout_ms eject purpose undoing recovering;
    Workspace: name state adopted labels cpus memory has_acpi has_agent_channel agent_connected stop_timeout_ms
        stop_force disks spec;
    Spec: image image_sha256 networks shares;
    Nic: kind source mac vlan isolated;
    Share: path tag read_only;
    Attempt: methods elapsed_ms deadlines;
    Iso: name event ejecting tray_locked booted_from;
    Disk: role serial path format read_only survives to_be_created first_attach expected_fs_type expected_fs_uuid
        expected_size expected_mount known_fs_uuid known_mount exists kind size allocated mount free filesystems
        other_users reachable blocked_by problem last_snapshot last_backup;
    Filesystem: partition fs_type uuid label;
    Plan: disruption steps effects workspace;
    Step: kind summary disruption;
    Effect: workspace kind subject before after when disruption loses_data;
    HostInfo: name workspaces cpus memory;
}

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl Json for $type {
            fn json(&self) -> Value {
                self.to_owned().into()
            }
        }
    )*};
}

scalars!(bool, u32, u64, i64, String);

impl<T: Json> Json for Vec<T> {
    fn json(&self) -> Value {
        self.iter().map(T::json).collect()
    }
}

impl Json for Vec<(String, String)> {
    fn json(&self) -> Value {
        self.iter().cloned().collect()
    }
}
