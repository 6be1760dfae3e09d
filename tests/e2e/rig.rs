//! What the tests of the guarantees share: an agent with faults, a bare gRPC client, and an audit of the host.

use std::path::Path;

use hostler_api::v1::workspace_service_client::WorkspaceServiceClient;
use hostler_tests::{Lab, Outcome, spawn, wait_until};
use serde_json::Value;
use tonic::transport::{Channel, Endpoint};

use crate::support::{Host, column, drives};

/// A session whose agent is agent/daemon/examples/faulty.rs.
#[track_caller]
pub fn faulty_host(settings: &str) -> Host {
    let lab = Lab::session();
    let built = std::env::current_exe()
        .unwrap()
        .parent()
        .unwrap()
        .with_file_name("examples/faulty");
    assert!(
        built.exists(),
        "{} is missing: run `cargo build --workspace --bins --examples`",
        built.display()
    );
    let installed = lab.dir().join("bin/hostlerd");
    if std::fs::hard_link(&built, &installed).is_err() {
        lab.copy_in(built, installed);
    }
    Host::new(lab, settings)
}

impl Host {
    /// Replaces the faults that are still to happen.
    pub fn inject(&self, faults: &str) {
        self.write("faults", faults);
    }

    /// Runs a command to its end, and starts the agent again whenever it dies. Also gives the number of deaths.
    #[track_caller]
    pub fn run_through_crashes(&mut self, line: &str) -> (Outcome, usize) {
        let mut client = spawn(
            self.agent
                .command(line.split_whitespace())
                .env("HOSTLER_RECONNECT", "5m"),
        );
        let mut deaths = 0;
        loop {
            wait_until("the client or the agent ends", || {
                !client.is_running() || !self.agent.is_running()
            });
            if self.agent.is_running() {
                return (client.wait(), deaths);
            }
            let mut ended = Err(self.agent.wait());
            while let Err(outcome) = ended {
                outcome.exits(128 + 9);
                deaths += 1;
                ended = self.agent.try_launch();
            }
        }
    }

    /// The operation with this id or request id, as it stands.
    #[track_caller]
    pub fn recorded(&self, id: &str) -> Value {
        self.operation(&format!("history --id {id}"), 0)
    }

    /// Waits until the operation is in a step of this kind.
    #[track_caller]
    pub fn wait_for_step(&self, id: &str, kind: &str) {
        wait_until(&format!("{id} is at {kind}"), || {
            has_step(&self.recorded(id), kind, "RUNNING")
        });
    }

    /// Asserts that the record and the persistent definition name the same disks, and gives the workspace.
    #[track_caller]
    pub fn assert_agrees(&self, name: &str) -> Value {
        let workspace = self.get(name);
        let attached = workspace["disks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|disk| disk["attached"] == true);
        let mut recorded: Vec<_> = attached
            .chain([&workspace["root"]])
            .map(|it| it["path"].as_str().unwrap())
            .collect();
        let disks = drives(&self.saved_xml(name))
            .into_iter()
            .filter(|drive| !drive.is_cdrom);
        let mut defined: Vec<_> = disks.map(|drive| drive.source).collect();
        recorded.sort();
        defined.sort();
        assert_eq!(recorded, defined, "the record and the definition of {name}");
        workspace
    }

    /// As `assert_agrees`. Besides, nothing needs repair or differs, and no file of the workspace is an orphan.
    #[track_caller]
    pub fn assert_sound(&self, name: &str) {
        let workspace = self.assert_agrees(name);
        assert_eq!(workspace["needsRepair"], "");
        assert!(
            column(&workspace["differences"], "key").is_empty(),
            "{:#}",
            workspace["differences"]
        );
        let description = self.read(self.agent.state_dir().join(format!("workspaces/{name}/workspace.json")));
        let description: Value = serde_json::from_str(&description).unwrap_or_default();
        let [layers, snapshots] = ["layers", "snapshots"].map(|key| &description["record"][key]);
        let references = format!("{workspace}{layers}{snapshots}{}", self.xml(name));
        let mut orphans = self.state_files(&format!("workspaces/{name}"), "");
        orphans.retain(|file| !file.starts_with("console") && file != "workspace.json");
        orphans.retain(|file| !references.contains(&format!("/{name}/{file}")));
        assert!(orphans.is_empty(), "nothing refers to {orphans:?} of {name}");
    }

    /// A connection that makes none of the client's own checks.
    pub async fn connect(&self) -> WorkspaceServiceClient<Channel> {
        // With so small a window, a stream that is not read backs up into the agent at once.
        let endpoint = Endpoint::from_shared(self.agent.endpoint())
            .unwrap()
            .initial_stream_window_size(4096);
        WorkspaceServiceClient::new(endpoint.connect().await.unwrap())
    }
}

/// `state` is the end of the enum's name, such as `DONE`.
pub fn has_step(operation: &Value, kind: &str, state: &str) -> bool {
    let mut steps = operation["steps"].as_array().unwrap().iter();
    steps.any(|step| step["kind"] == kind && step["state"] == format!("STEP_STATE_{state}"))
}

/// The operation's state without the enum's prefix.
pub fn state(operation: &Value) -> &str {
    operation["state"]
        .as_str()
        .unwrap()
        .trim_start_matches("OPERATION_STATE_")
}

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}
