use hostler_core::facts::{Attempt, Disk, Facts, Filesystem, Host, Iso, Plan, Request, Step, Workspace};
use hostler_core::policy::{Answer, Decision, Finding, Graceful, Method, Vote};

use super::words::{even, nth, some, value};

/// One for each answer.
pub fn decisions() -> Vec<Decision> {
    let answers = [
        Answer::Refuse,
        Answer::Hibernate,
        Answer::Graceful(graceful(true)),
        Answer::Graceful(graceful(false)),
        Answer::Force,
        Answer::GiveUp,
        Answer::Wait { timeout: value("30s") },
        Answer::NextBoot,
        Answer::Live,
        Answer::ForceTray,
        Answer::Restart,
        Answer::Pass,
        Answer::Fail { findings: findings() },
        Answer::Allow,
        Answer::Abstain,
    ];
    let numbered = answers.into_iter().enumerate();
    numbered.map(|(number, answer)| decision(number, answer)).collect()
}

pub fn decision(number: usize, answer: Answer) -> Decision {
    let vote = Vote {
        plugin: value("gate"),
        sha256: value("ab12"),
        bundled: even(number),
        monitor: !even(number),
        failed: number < 2,
        answer: answer.clone(),
        reason: value("the vote's reason"),
        logs: even(number).then(|| value("a line")).into_iter().collect(),
        warnings: Vec::new(),
        overridable: false,
        overridden: None,
    };
    Decision {
        hook: nth("shutdown escalate iso storage admit", number),
        snapshot: match number {
            0 | 1 => full(even(number)),
            2 => hollow(),
            _ => Facts::default(),
        },
        votes: vec![vote],
        verdict: answer,
        plugin: even(number).then(|| value("gate")),
        reason: value("the verdict's reason"),
        preview: !even(number),
    }
}

pub fn graceful(resends: bool) -> Graceful {
    Graceful {
        methods: vec![Method::Agent, Method::Acpi],
        resend: resends.then(|| value("1500ms")),
        timeout: value("2m"),
    }
}

pub fn findings() -> Vec<Finding> {
    let finding = |expected, observed| Finding {
        code: value("fs-uuid"),
        message: value("another filesystem"),
        expected,
        observed,
    };
    vec![finding(some("0b1c"), None), finding(None, some("ffff"))]
}

/// Every group is there, with no fact.
pub fn hollow() -> Facts {
    Facts {
        request: Some(Request::default()),
        workspace: Some(Workspace::default()),
        attempt: Some(Attempt::default()),
        iso: Some(Iso::default()),
        disk: Some(Disk::default()),
        plan: Some(Plan::default()),
        host: Some(Host::default()),
    }
}

/// Every fact of format 1 is known.
fn full(flag: bool) -> Facts {
    let step = Step {
        kind: some("boot"),
        summary: some("boot the guest"),
        disruption: some("live"),
    };
    Facts {
        request: Some(request(flag)),
        workspace: Some(workspace(flag)),
        attempt: Some(Attempt {
            methods: Some(vec![value("acpi")]),
            elapsed_ms: Some(1200),
            deadlines: Some(1),
        }),
        iso: Some(Iso {
            name: some("tools"),
            event: some("locked"),
            ejecting: Some(flag),
            tray_locked: Some(!flag),
            booted_from: Some(flag),
        }),
        disk: Some(disk(flag)),
        plan: Some(Plan {
            disruption: some("reimage"),
            steps: Some(vec![step, Step::default()]),
            effects: None,
            workspace: Some(Workspace::default()),
        }),
        host: Some(Host {
            name: some("host-1"),
            workspaces: Some([workspace(!flag)].into()),
            cpus: None,
            memory: None,
        }),
    }
}

fn request(flag: bool) -> Request {
    Request {
        verb: some("rebuild"),
        caller: some("unix:ada"),
        time: Some(1_790_000_002),
        max_disruption: some("reimage"),
        force: Some(flag),
        never_force: Some(!flag),
        hibernate: Some(flag),
        timeout_ms: Some(45_000),
        eject: Some(!flag),
        purpose: some("restart"),
        undoing: Some(flag),
        recovering: Some(!flag),
    }
}

fn workspace(flag: bool) -> Workspace {
    Workspace {
        name: some("dev"),
        state: some("running"),
        adopted: Some(flag),
        labels: Some([(value("team"), value("data"))].into()),
        cpus: Some(4),
        memory: Some(8 << 30),
        has_acpi: Some(!flag),
        has_agent_channel: Some(flag),
        agent_connected: Some(!flag),
        stop_timeout_ms: Some(90_000),
        stop_force: some("never"),
        disks: Some(vec![Disk::default()]),
        spec: None,
    }
}

fn disk(flag: bool) -> Disk {
    let filesystem = Filesystem {
        partition: Some(1),
        fs_type: some("ext4"),
        uuid: some("ffff"),
        label: some("data"),
    };
    Disk {
        role: some("external"),
        serial: some("db"),
        path: some("/mnt/ssd/db.raw"),
        format: some("raw"),
        read_only: Some(flag),
        survives: Some(!flag),
        to_be_created: Some(flag),
        first_attach: Some(!flag),
        expected_fs_type: some("xfs"),
        expected_fs_uuid: some("0b1c"),
        expected_size: Some(400 << 30),
        expected_mount: some("/mnt/ssd"),
        known_fs_uuid: some("0b1c-known"),
        known_mount: some("/mnt/known"),
        exists: Some(flag),
        kind: some("file"),
        size: Some(300 << 30),
        allocated: Some(4096),
        mount: some("/mnt"),
        free: Some(1 << 40),
        filesystems: Some(vec![filesystem, Filesystem::default()]),
        other_users: Some(vec![value("other")]),
        reachable: Some(!flag),
        blocked_by: some("/mnt/closed"),
        problem: some("it timed out"),
        last_snapshot: None,
        last_backup: None,
    }
}
