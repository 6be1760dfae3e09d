//! Random histories of a host. Names come from small sets, so that requests meet what earlier ones left.

use hostler_core::domain::State;
use hostler_core::names::{Digest, Sensitive};
use hostler_core::policy::Answer;
use hostler_core::request::{Command, Disposal, Disruption, Force, Request, Task};
use hostler_core::spec::{DiskSpec, Spec, SpecKey, read};
use proptest::collection::vec;
use proptest::option::{of, weighted};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use crate::parsed;
use crate::simulation::{Answers, Event, graceful};

/// In every secret, user-data, Ignition config and URL password.
pub const PLANTED: &str = "pl4nted";

#[derive(Clone)]
pub enum Turn {
    Ask(Request, Box<Answers>),
    Suffer(&'static str, Event),
}

/// One line each, so that a history that fails can be read.
impl std::fmt::Debug for Turn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ask(request, answers) => write!(f, "\n{request:?} {answers:?}"),
            Self::Suffer(name, event) => write!(f, "\n{name}: {event:?}"),
        }
    }
}

fn one_of<T: std::str::FromStr<Err: std::fmt::Debug> + std::fmt::Debug>(
    texts: &'static [&'static str],
) -> impl Strategy<Value = T> {
    select(texts).prop_map(parsed)
}

fn disks() -> Vec<Value> {
    vec![
        json!({"serial": "home", "size": "1GiB"}),
        json!({"serial": "home", "size": "2GiB", "cache": "none"}),
        json!({"serial": "scratch", "size": "1GiB", "bus": "scsi"}),
        json!({"serial": "db", "path": "/srv/db.raw", "format": "raw"}),
        json!({"serial": "logs", "path": "/srv/logs.raw", "format": "raw", "bus": "sata", "read_only": true}),
    ]
}

fn spec(with_image: f64) -> impl Strategy<Value = Spec> {
    let url = format!("https://me:{PLANTED}@example.org/c.img");
    let images = vec![
        json!({"image": "/srv/a.img"}),
        json!({"image": "/srv/b.img"}),
        json!({"image": url, "image_sha256": Digest::of("c")}),
    ];
    let ignition = json!({"ignition": {"version": "3.3.0"}, "note": PLANTED}).to_string();
    let disks = disks();
    let keys = vec![
        json!({"image": "base", "image_sha256": null}),
        json!({"cpus": 4}),
        json!({"cpu_shares": 50, "disk_limits": {"iops": 500}}),
        json!({"memory": "1GiB"}),
        json!({"root_size": "1GiB"}),
        json!({"root_size": "2GiB"}),
        json!({"firmware": "uefi", "tpm": true}),
        json!({"storage": {"dir": "/srv/pool"}}),
        json!({"labels": {"team": "data"}}),
        json!({"ready": {"agent": true}}),
        json!({"networks": []}),
        json!({"cdroms": [{"iso": "tools"}, {"iso": "installer"}]}),
        json!({"cdroms": [{"iso": "tools"}]}),
        json!({"cdroms": [{"iso": "tools"}], "ready": {"tcp_port": 22}}),
        json!({"cloud_init": {"user_data": format!("one {PLANTED}")}}),
        json!({"cloud_init": {"user_data": format!("two {PLANTED}"), "network_config": PLANTED}}),
        json!({"ignition": {"config": ignition}}),
        json!({"disks": [disks[0]]}),
        json!({"disks": [disks[0], disks[3]]}),
        json!({"disks": [disks[1], disks[2], disks[4]]}),
    ];
    (weighted(with_image, select(images)), subsequence(keys, 0..7)).prop_map(|(image, keys)| {
        let pairs = keys
            .into_iter()
            .chain(image)
            .flat_map(|table| table.as_object().cloned().unwrap());
        read::from_value(pairs.collect()).unwrap()
    })
}

fn start(spec: impl Strategy<Value = Option<Spec>>) -> impl Strategy<Value = Task> {
    (spec, of(0..2), weighted(0.15, select(&["", "k1", "k2"][..]))).prop_map(|(spec, token, key)| Task::Start {
        spec,
        secrets: token
            .map(|n| (parsed("TOKEN"), Sensitive::new(format!("{PLANTED}{n}"))))
            .into_iter()
            .collect(),
        rebuild_key: key.map(str::to_owned),
    })
}

/// The API refuses a key that is both given and unset.
fn update(spec: Option<Spec>, mut unset: Vec<SpecKey>) -> Task {
    unset.retain(|key| spec.as_ref().is_none_or(|spec| key.value_in(spec).is_none()));
    Task::Update { spec, unset }
}

fn task() -> impl Strategy<Value = Task> {
    let serial = || one_of(&["home", "home", "db", "scratch", "root"]);
    let disk = select(disks()).prop_map(|disk| read::typed::<DiskSpec>(disk).unwrap());
    let keys = [
        SpecKey::Cpus,
        SpecKey::Cdroms,
        SpecKey::CloudInit,
        SpecKey::Ignition,
        SpecKey::DiskLimits,
        SpecKey::Labels,
        SpecKey::Ready,
    ];
    let unset = subsequence(keys.to_vec(), 0..3);
    let (flag, rarely) = (any::<bool>, || proptest::bool::weighted(0.2));
    prop_oneof![
        10 => start(weighted(0.6, spec(0.7))),
        5 => (flag(), flag()).prop_map(|(hibernate, if_exists)| Task::Stop { hibernate, if_exists }),
        4 => of(spec(0.5)).prop_map(|spec| Task::Rebuild { spec }),
        3 => Just(Task::Rollback),
        4 => (of(spec(0.5)), unset).prop_map(|(spec, unset)| update(spec, unset)),
        2 => Just(Task::Restart),
        4 => (disk, rarely()).prop_map(|(disk, next_boot)| Task::AttachDisk { disk, next_boot }),
        3 => (serial(), rarely(), flag()).prop_map(|(serial, next_boot, delete)| Task::DetachDisk { serial, next_boot, delete }),
        2 => (serial(), one_of(&["1GiB", "3GiB"])).prop_map(|(serial, size)| Task::ResizeDisk { serial, size }),
        2 => weighted(0.8, select(Disposal::ALL)).prop_map(|disks| Task::Delete { disks }),
        1 => Just(Task::Label { set: [(parsed("protected"), parsed("true"))].into(), remove: vec![parsed("team")] }),
        1 => Just(Task::Adopt),
        1 => Just(Task::Release),
        3 => one_of(&["tools", "tools", "installer"]).prop_map(|iso| Task::InsertIso { iso, target: None }),
        2 => weighted(0.2, one_of(&["sdm", "sdn"])).prop_map(|target| Task::EjectIso { target }),
    ]
}

fn workspace() -> impl Strategy<Value = &'static str> {
    select(&["ws", "ws", "coder-1"][..])
}

fn command() -> impl Strategy<Value = Command> {
    let (iso, digest) = (
        || one_of(&["tools", "tools", "installer"]),
        || select(&["v1", "v2"][..]).prop_map(Digest::of),
    );
    prop_oneof![
        41 => (workspace(), task()).prop_map(|(name, task)| Command::Workspace(parsed(name), task.into())),
        4 => (iso(), digest()).prop_map(|(name, digest)| Command::PutIso { name, digest, url: None }),
        1 => (iso(), any::<bool>()).prop_map(|(name, eject)| Command::RemoveIso { name, eject }),
        1 => digest().prop_map(|digest| Command::PutImage { name: parsed("base"), digest, url: None, format: None, user: None }),
        1 => Just(Command::RemoveImage { name: parsed("base") }),
        1 => any::<bool>().prop_map(|all| Command::PruneImages { all }),
    ]
}

fn answers() -> impl Strategy<Value = Answers> {
    use Answer::*;
    let iso = || prop_oneof![4 => Just(Live), 2 => Just(Restart), 3 => select(vec![Refuse, NextBoot, ForceTray])];
    let shutdown =
        prop_oneof![6 => Just(graceful()), 3 => Just(Force), 2 => select(vec![Hibernate, Hibernate, Refuse])];
    let failing = weighted(0.08, select(&["root", "home", "db"][..]));
    let admit = prop_oneof![30 => Just(Allow), 1 => Just(Refuse)];
    (shutdown, select(vec![GiveUp, Force]), iso(), iso(), failing, admit).prop_map(
        |(shutdown, escalate, iso, locked_tray, failing_disk, admit)| Answers {
            shutdown,
            escalate,
            iso,
            locked_tray,
            failing_disk,
            admit,
        },
    )
}

fn event() -> impl Strategy<Value = Event> {
    use State::*;
    prop_oneof![
        9 => select(&[Off, Running, Paused, Paused, Saved, Saved, Suspended, Crashed, ShuttingDown][..]).prop_map(Event::Enter),
        2 => (0..8usize).prop_map(Event::DropDrive),
        2 => (0..8usize).prop_map(Event::LoseFile),
        3 => select(vec![Event::SetMemory, Event::DefineForeign, Event::Undefine]),
        1 => any::<bool>().prop_map(Event::ShareDisk),
        2 => proptest::bool::weighted(0.8).prop_map(Event::LockTrays),
    ]
}

/// Begins by creating a workspace, since most verbs have nothing to do without one.
pub fn history() -> impl Strategy<Value = Vec<Turn>> {
    let force = select(&[Force::ByPolicy, Force::ByPolicy, Force::Now, Force::Never][..]);
    let ask = (command(), weighted(0.35, select(Disruption::ALL)), force, answers()).prop_map(
        |(command, ceiling, force, answers)| {
            Turn::Ask(
                Request {
                    command,
                    ceiling,
                    force,
                    timeout: None,
                    expect_plan: None,
                    claim: None,
                    overrides: None,
                },
                answers.into(),
            )
        },
    );
    let turn = prop_oneof![7 => ask, 3 => (workspace(), event()).prop_map(|(name, event)| Turn::Suffer(name, event))];
    (start(weighted(0.999, spec(0.999))), vec(turn, 0..40)).prop_map(|(create, mut turns)| {
        turns.insert(0, Turn::Ask(Request::plain(parsed("ws"), create), Box::default()));
        turns
    })
}
