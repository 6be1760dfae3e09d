//! What rules have brought: overrides, warnings, and the facts of the spec and of the host.

use hostler_core::facts::{Facts, Host, Nic, Share, Spec, Workspace};
use hostler_core::operation::Status;
use hostler_core::policy::{Answer, Decision};
use hostler_core::request::{Overrides, Request, Task};

use super::facts::decision;
use super::operations::{Pending, submitted};
use super::words::{some, value};

pub fn pending() -> Pending {
    let labels = [(value("owner"), value("ada"))].into();
    let request = Request {
        overrides: Some(Overrides {
            names: vec![value("hold")],
            reason: value("agreed with Ada"),
        }),
        ..Request::plain(value("dev"), Task::AdoptWithLabels { labels })
    };
    let mut operation = submitted("overriding", &request);
    operation.status = Status::Running;
    operation.decisions = vec![overridden(&["build", "db"]), overridden(&["db", "web"])];
    Pending {
        operation,
        request,
        plan: None,
    }
}

fn overridden(peers: &[&str]) -> Decision {
    let mut decision = decision(4, Answer::Refuse);
    let vote = &mut decision.votes[0];
    vote.warnings = vec![value("a warning")];
    vote.overridable = true;
    vote.overridden = some("agreed with Ada");

    let peer = |name: &&str| Workspace {
        name: some(name),
        ..Workspace::default()
    };
    let with_spec = |spec| Workspace {
        spec: Some(spec),
        ..Workspace::default()
    };
    decision.snapshot = Facts {
        workspace: Some(with_spec(if peers[0] == "db" { Spec::default() } else { spec() })),
        host: Some(Host {
            name: None,
            workspaces: Some(peers.iter().map(peer).collect()),
            cpus: Some(16),
            memory: Some(64 << 30),
        }),
        ..Facts::default()
    };
    decision
}

fn spec() -> Spec {
    let nic = |isolated| Nic {
        kind: some("bridge"),
        source: some("br0"),
        mac: some("52:54:00:00:00:01"),
        vlan: Some(7),
        isolated: Some(isolated),
    };
    let share = |read_only| Share {
        path: some("/srv/code"),
        tag: some("code"),
        read_only: Some(read_only),
    };
    Spec {
        image: some("debian-13"),
        image_sha256: some("ab12"),
        networks: Some(vec![nic(true), nic(false), Nic::default()]),
        shares: Some(vec![share(true), share(false), Share::default()]),
    }
}
