//! The values of `format-2-additions.sql`: all that format 1 could not hold.

use hostler_core::domain::{Part, State};
use hostler_core::effect::Effect;
use hostler_core::facts::{self, Facts};
use hostler_core::names::{Digest, Name};
use hostler_core::observed::FileId;
use hostler_core::operation::{Operation, Status, StepFailure, StepRecord, Trigger};
use hostler_core::plan::{Action, Condition, FileAction, Guard, Plan, Side, Source};
use hostler_core::policy::{Answer, Decision};
use hostler_core::power::{Duty, PowerRecord};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Change, Origin, Record, Shelf};
use hostler_core::remedy::{Choice, CommandLine};
use hostler_core::request::{Command, Request, Task};
use hostler_core::spec::{Ready, Spec};
use hostler_core::supervision::history_entry;

use super::facts::decision;
use super::operations::{self, CREATED, Pending, submitted, when_queued, write};
use super::requests::DISRUPTIONS;
use super::words::{digest, even, nth, some, value};
use super::{layers, plans, sessions};
use crate::journal::Write;

const EFFECT_KINDS: &str = "create delete adopt release power set label replace-root drop-root create-disk \
                            attach-disk detach-disk grow-disk delete-disk medium store unstore \
                            create-snapshot delete-snapshot restore-disk copy-disk take-in";
const STEP_KINDS: &str = "store unstore make-folder remove-folder create-root create-disk write-file remove-file \
                          define redefine undefine boot resume hibernate shut-down power-off await-off plug-disk \
                          unplug-disk grow-disk change-medium deliver-secrets await-ready record \
                          create-layer copy-file protect freeze thaw seal begin-copy await-copy abort-copy \
                          replace-state merge-layers publish tune";
const STATES: &str = "absent off saved running paused suspended crashed shutting-down";
const SUBJECT_KINDS: &str = "workspace disk iso image network path snapshot";
const REQUEST_FIELDS: &str =
    "max_disruption force next_boot delete_disk delete_disks keep_disks target disk.format external";

/// One value for each of the words, made from its number.
fn for_each_word<T>(words: &str, make: impl Fn(usize) -> T) -> Vec<T> {
    (0..words.split_whitespace().count()).map(make).collect()
}

pub fn writes() -> Vec<Write> {
    let mut writes = vec![Write {
        changes: vec![Change::Save(Box::new(record()))],
        power: power_records(),
        ..Write::default()
    }];
    writes.extend(super::limits::writes());
    for pending in pending() {
        writes.push(write(when_queued(&pending.operation), &pending.request, None));
        writes.push(write(pending.operation, &pending.request, pending.plan));
    }
    writes.extend(ended().into_iter().map(|operation| write(operation, &restart(), None)));
    writes
}

pub fn record() -> Record {
    Record {
        spec: with_cloud_init_errors("warn"),
        folder_mount: some("/mnt/pool"),
        ..layers::record("released", Origin::Released)
    }
}

/// One for each state.
pub fn power_records() -> Vec<(Name, PowerRecord)> {
    for_each_word(STATES, |number| {
        let record = PowerRecord {
            wanted: nth("running off drained", number),
            state: nth(STATES, number),
            run: even(number).then_some(7),
            boot: value("9d1c7f0a-52be-4f3e-8a44-0c6e2b7d5f11"),
            since: CREATED,
            trouble: even(number).then(|| value("what took it down")),
            duty: [Duty::Restart, Duty::Boot].get(number).copied(),
            restarts: 3,
        };
        (value(&format!("power-{number}")), record)
    })
}

fn with_cloud_init_errors(word: &str) -> Spec {
    let ready = Ready {
        cloud_init_errors: some(word),
        address: Some(word == "warn"),
        ..Ready::default()
    };
    Spec {
        ready: Some(ready),
        ..Spec::default()
    }
}

fn restart() -> Request {
    Request {
        expect_plan: Some(digest("plan")),
        claim: some("a state"),
        ..Request::plain(value("dev"), Task::Restart)
    }
}

fn apply(power: &str) -> Request {
    let task = Task::Apply {
        spec: Spec::default(),
        unset: vec![value("memory")],
        detach: vec![value("home")],
        secrets: [].into(),
        rebuild_key: (power == "running").then(|| value("third")),
        power: value(power),
    };
    Request::plain(value("dev"), task)
}

/// The first runs, and the others are queued.
pub fn pending() -> Vec<Pending> {
    let update = |spec, unset| Request::plain(value("dev"), Task::Update { spec, unset });
    let restarted = |word| Spec {
        restart: some(word),
        ..Spec::default()
    };
    let requests = [
        restart(),
        update(Some(with_cloud_init_errors("fail")), Vec::new()),
        update(None, vec![value("memory"), value("cloud_init")]),
        update(Some(restarted("never")), vec![value("autostart")]),
        update(Some(restarted("on-crash")), Vec::new()),
        apply("running"),
        apply("off"),
        apply("saved"),
        Request::new(Command::RemoveImage { name: value("base") }),
        Request::plain(
            value("dev"),
            Task::Drain {
                hibernate: true,
                for_shutdown: true,
            },
        ),
        Request::plain(
            value("dev"),
            Task::Drain {
                hibernate: false,
                for_shutdown: false,
            },
        ),
        Request::plain(value("dev"), Task::Resume { keep_trying: true }),
        Request::plain(value("dev"), Task::Resume { keep_trying: false }),
        Request::plain(value("dev"), Task::Revive),
        Request {
            command: Command::PutImage {
                name: value("base"),
                digest: digest("base"),
                url: None,
                format: some("raw"),
                user: None,
            },
            ..restart()
        },
    ];
    let queued = |(number, request)| Pending {
        operation: submitted(&format!("pending-{number}"), &request),
        request,
        plan: None,
    };
    let mut all: Vec<Pending> = requests
        .into_iter()
        .chain(layers::requests())
        .enumerate()
        .map(queued)
        .collect();
    let running = &mut all[0];
    running.plan = Some(plan());
    running.operation.status = Status::Running;
    running.operation.plan_digest = Some(digest("plan"));
    running.operation.effects = for_each_word(EFFECT_KINDS, effect);
    running.operation.steps = for_each_word(STEP_KINDS, step);
    running.operation.decisions = vec![admission()];
    all.extend(super::images::pending());
    all.push(super::rules::pending());
    all
}

/// One for each kind of subject, then what the agent has seen, and then sessions. The oldest first.
pub fn ended() -> Vec<Operation> {
    let mut all = for_each_word(SUBJECT_KINDS, |number| Operation {
        status: Status::Refused,
        ended: Some(CREATED + 1),
        effects: vec![effect(number)],
        plan_digest: Some(digest("another plan")),
        problem: Some(problem(number)),
        ..submitted(&format!("ended-{number}"), &restart())
    });
    let states = [State::Running, State::Crashed];
    all.push(history_entry(
        value("seen"),
        &value("dev"),
        states,
        value("what happened"),
        CREATED,
    ));
    all.extend(sessions::ended());
    all
}

fn problem(number: usize) -> Problem {
    let problem = Problem::new(Reason::PlanChanged, "what went wrong").about(nth(SUBJECT_KINDS, number), "a name");
    if even(number) {
        let choice = |number| Choice::new(nth(REQUEST_FIELDS, number), "a value");
        problem.retry_with(for_each_word(REQUEST_FIELDS, choice))
    } else {
        problem.advise(CommandLine::hostler("start", "dev", &[]), ToString::to_string)
    }
}

fn effect(number: usize) -> Effect {
    Effect {
        workspace: even(number).then(|| value("dev")),
        kind: nth(EFFECT_KINDS, number),
        subject: value("memory"),
        before: even(number).then(|| value("4GiB")),
        after: (!even(number)).then(|| value("8GiB")),
        when: nth("now next-boot rebuild fallback undo", number),
        disruption: nth(DISRUPTIONS, number),
        loses_data: even(number),
    }
}

fn step(number: usize) -> StepRecord {
    StepRecord {
        kind: nth(STEP_KINDS, number),
        undo: even(number).then(|| nth(STEP_KINDS, number + 1)),
        condition: (number < 3).then_some(Trigger::TrayLocked),
        failure: StepFailure::ALL.get(number).copied(),
        condition_held: (number < 2).then(|| even(number)),
        ..operations::step(number)
    }
}

fn admission() -> Decision {
    let effect = |loses_data| facts::Effect {
        workspace: some("dev"),
        kind: some("power"),
        subject: some(""),
        before: some("running"),
        after: some("forced-off"),
        when: some("fallback"),
        disruption: some("shutdown"),
        loses_data: Some(loses_data),
    };
    let plan = facts::Plan {
        effects: Some(vec![effect(true), effect(false), facts::Effect::default()]),
        ..facts::Plan::default()
    };
    let snapshot = Facts {
        plan: Some(plan),
        disk: Some(facts::Disk {
            last_snapshot: Some(1_790_000_100),
            last_backup: Some(1_790_000_200),
            ..facts::Disk::default()
        }),
        ..Facts::default()
    };
    Decision {
        snapshot,
        ..decision(4, Answer::Allow)
    }
}

fn plan() -> Plan {
    let loads = vec![(value("sda"), some("/srv/tools.iso")), (value("sdb"), None)];
    let step = |number| plans::step(number, Action::AwaitOff { timeout: value("1h") }, None);
    let mut steps = vec![step(0).guarded_by(guards()), step(1)];
    steps[0].condition = Some(Condition::TrayStaysLocked(loads));
    steps[0].forbids_force = true;
    steps[0].renamed_domain = Some(value("Home Assistant"));
    steps[1].condition = Some(Condition::FallbackBegan);
    let store = FileAction::Store {
        shelf: Shelf::Images,
        digest: digest("base"),
        source: Source::Upload,
        format: some("qcow2"),
    };
    steps.push(plans::step(2, store.into(), None));
    steps.extend(layers::actions().into_iter().map(|action| plans::step(3, action, None)));
    steps.extend(
        super::limits::actions()
            .into_iter()
            .map(|action| plans::step(4, action, None)),
    );
    plans::plan(steps, 2)
}

fn guards() -> Vec<Guard> {
    let drive = |side| Guard::Drive {
        side,
        target: value("vdb"),
        files: vec![value("/srv/dev/disk-home.qcow2")],
    };
    let file = |id| Guard::File {
        path: value("/mnt/ssd/db.raw"),
        id,
    };
    vec![
        Guard::Domain {
            uuid: value("6f1c2d3e-0000-4000-8000-000000000001"),
        },
        Guard::Power { state: State::Crashed },
        Guard::Parts {
            parts: vec![Part::all("vcpu"), Part::drive("vdb")],
            digest: Digest::of("parts"),
        },
        Guard::Setting {
            setting: value("cpus"),
            values: vec![value("2"), value("4")],
            parts: vec![Part::all("vcpu")],
        },
        drive(Side::Persistent),
        drive(Side::Live),
        Guard::Disks {
            files: vec![value("/mnt/ssd/db.raw")],
        },
        Guard::NoSnapshots,
        file(FileId::Inode {
            device: 2049,
            inode: u64::MAX,
        }),
        file(FileId::BlockDevice(1792)),
        Guard::Mount {
            path: value("/mnt/ssd/db.raw"),
            mount: value("/mnt/ssd"),
        },
    ]
}
