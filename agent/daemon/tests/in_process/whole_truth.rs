//! Random requests run through the real executor, while steps fail, callers cancel and another tool meddles.
//!
//! Every change that the agent makes to the host must match an effect that the dry run showed and `admit` saw, and every
//! effect shown as `now` must happen if the operation succeeds undisturbed.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use hostler_core::domain::{Edit, Part, State};
use hostler_core::effect::{Effect, EffectKind, When};
use hostler_core::facts;
use hostler_core::names::Sensitive;
use hostler_core::operation::{Operation, Status};
use hostler_core::plan::StepKind;
use hostler_core::policy::Hook;
use hostler_core::request::{Command, Disposal, Disruption, FinalPower, Force, Request, Task};
use hostler_core::spec::SpecKey;
use hostler_fake_host::{FakeFile, FakeHost, READY, foreign_domain};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::faults::{At, Fault};
use crate::host_changes::{HostChange, Moment};
use crate::requests::*;
use crate::rig::{ANOTHER, DEAF, HEALTHY, Rig, caller, soon};
use crate::seeded;

const NAME: &str = "dev";
const THEIR_ROOT: &str = "/srv/theirs.qcow2";
const ISOS: [&str; 2] = ["first ISO", "second ISO"];

#[derive(Clone, Copy, Debug)]
enum Meddling {
    Start,
    Destroy,
    Suspend,
    Save,
    Crash,
    SetMemory,
    TakeDrive(&'static str),
    LockTrays,
}

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Fail(Fault),
    Cancel,
    Meddle(Meddling),
}

#[derive(Clone, Debug)]
struct Turn {
    before: Option<Meddling>,
    request: Request,
    /// It happens at the step of this index, counted round.
    trouble: Option<(usize, Trouble)>,
}

fn requests() -> Vec<Request> {
    let disk = |serial: &str, size: &str| json!({ "serial": serial, "size": size });
    let specs = [
        json!({ "image": HEALTHY, "ready": { "console": READY }, "cdroms": [{ "iso": "tools" }] }),
        json!({ "image": HEALTHY, "disks": [disk("home", "1MiB")], "cdroms": [{ "iso": "tools" }] }),
        json!({ "image": ANOTHER, "cpus": 3, "cloud_init": { "user_data": "#cloud-config" } }),
        json!({ "image": DEAF, "ready": { "console": READY } }),
        json!({ "networks": [{ "network": "default", "mtu": 1400 }], "autostart": true }),
        json!({ "memory": "1GiB", "root_size": "1GiB", "cdroms": [] }),
        json!({ "disks": [disk("home", "2MiB"), disk("tmp", "1MiB")], "labels": { "team": "data" } }),
    ];
    let mut powers = FinalPower::ALL.iter().copied().cycle();
    let mut all = Vec::new();
    for spec in specs {
        all.extend([
            start_with(NAME, spec.clone()),
            update(NAME, spec.clone()),
            apply(NAME, powers.next().unwrap(), spec.clone(), &["db"]),
            rebuild_with(NAME, spec),
        ]);
    }
    let (iso, token) = (parsed("tools"), [(parsed("TOKEN"), Sensitive::new("a"))].into());
    all.extend(ISOS.map(|marker| put_iso("tools", FakeFile::image(marker).digest())));
    all.extend([
        start(NAME),
        start(NAME),
        start_with_secrets(NAME, Value::Null, token),
        unset(NAME, "cloud_init"),
        task(NAME, Task::Restart),
        stop(NAME),
        hibernate(NAME),
        task(NAME, Task::Rollback),
        attach(NAME, disk("tmp", "1MiB")),
        attach(NAME, json!({ "serial": "db", "path": "/srv/db.raw", "format": "raw" })),
        detach(NAME, "home"),
        detach(NAME, "db"),
        apply(NAME, FinalPower::Running, json!({}), &["home", "tmp"]),
        apply(
            NAME,
            FinalPower::Saved,
            json!({ "disks": [disk("home", "4MiB")] }),
            &["tmp"],
        ),
        detach_and_delete(NAME, "home"),
        resize(NAME, "home", "4MiB"),
        delete(NAME, Disposal::Delete),
        delete(NAME, Disposal::Keep),
        label(NAME, "team", "web"),
        adopt(NAME),
        task(NAME, Task::Release),
        task(NAME, Task::InsertIso { iso, target: None }),
        task(NAME, Task::EjectIso { target: None }),
        command(Command::RemoveIso {
            name: parsed("tools"),
            eject: true,
        }),
        prune_all(),
    ]);
    all
}

fn turn() -> impl Strategy<Value = Turn> {
    use Meddling::*;
    let meddling = || {
        select(vec![
            Start,
            Destroy,
            Suspend,
            Save,
            Crash,
            SetMemory,
            TakeDrive("vdc"),
            TakeDrive("vdd"),
            LockTrays,
        ])
    };
    let trouble = prop_oneof![
        select(vec![Fault::FailBefore, Fault::FailAfter]).prop_map(Trouble::Fail),
        Just(Trouble::Cancel),
        meddling().prop_map(Trouble::Meddle),
    ];
    let ceiling = weighted(0.4, select(vec![Disruption::Shutdown, Disruption::Reimage]));
    let force = select(vec![
        Force::ByPolicy,
        Force::ByPolicy,
        Force::ByPolicy,
        Force::Now,
        Force::Never,
    ]);
    let request = (select(requests()), ceiling, force).prop_map(|(request, ceiling, force)| Request {
        ceiling,
        force,
        ..request
    });
    (
        weighted(0.2, meddling()),
        request,
        weighted(0.45, (0..12usize, trouble)),
    )
        .prop_map(|(before, request, trouble)| Turn {
            before,
            request,
            trouble,
        })
}

/// Does nothing if it cannot happen in the domain's state.
fn meddle(host: &FakeHost, meddling: Meddling) {
    let virsh = host.virsh();
    let Some(domain) = virsh.domain(NAME) else { return };
    match (meddling, domain.state) {
        (Meddling::Start, State::Off) => drop(virsh.try_start(NAME)),
        (Meddling::Destroy, State::Running) => virsh.destroy(NAME),
        (Meddling::Suspend, State::Running) => virsh.suspend(NAME),
        (Meddling::Save, State::Running) => virsh.managed_save(NAME),
        (Meddling::Crash, State::Running) => host.guest(NAME).crash(),
        (Meddling::Destroy, State::Crashed) => virsh.destroy(NAME),
        (Meddling::LockTrays, State::Running) => host.guest(NAME).change(|guest| guest.locks_trays = true),
        (Meddling::SetMemory, _) => virsh.edit(
            NAME,
            &[Edit::new(Part::all("memory"), ["<memory unit='KiB'>524288</memory>"])],
        ),
        (Meddling::TakeDrive(drive), State::Running) if domain.definitions().all(|it| it.drive(drive).is_none()) => {
            let source = format!("<source file='/srv/{drive}.raw'/><target dev='{drive}' bus='virtio'/>");
            virsh.attach(NAME, &format!("<disk type='file' device='disk'>{source}</disk>"));
        }
        _ => {}
    }
}

/// Tells the agent's changes from the other tool's, by looking at the host before each step and after each meddling.
struct Witness {
    host: Arc<FakeHost>,
    last: Moment,
    changes: Vec<HostChange>,
}

impl Witness {
    fn look(&mut self) {
        let now = Moment::of(&self.host, NAME);
        self.changes.extend(self.last.changes_until(&now));
        self.last = now;
    }

    fn meddle(&mut self, meddling: Meddling) {
        meddle(&self.host, meddling);
        self.last = Moment::of(&self.host, NAME);
    }
}

async fn run_watched(rig: &Rig, request: Request, trouble: Option<(usize, Trouble)>) -> (Operation, Vec<HostChange>) {
    let witness = Arc::new(Mutex::new(Witness {
        host: rig.host.clone(),
        last: Moment::of(&rig.host, NAME),
        changes: Vec::new(),
    }));
    rig.faults.set(trouble.and_then(|(index, trouble)| match trouble {
        Trouble::Fail(fault) => Some((At::Step(index), fault)),
        Trouble::Cancel | Trouble::Meddle(_) => None,
    }));
    let handle = rig.send_as(caller(), request, None, false).await.unwrap();
    let (watching, cancelled) = (witness.clone(), handle.clone());
    rig.faults.before_each_step(move |step| {
        let mut witness = watching.lock().unwrap();
        witness.look();
        match trouble.filter(|(index, _)| *index == step.index() && !step.is_undo()) {
            Some((_, Trouble::Cancel)) => cancelled.cancel(),
            Some((_, Trouble::Meddle(meddling))) => witness.meddle(meddling),
            Some((_, Trouble::Fail(_))) | None => {}
        }
    });
    let operation = soon(handle.ended()).await;
    let mut witness = witness.lock().unwrap();
    witness.look();
    (operation, witness.changes.clone())
}

fn assert_admit_saw_all(operation: &Operation) {
    let admissions = operation
        .decisions
        .iter()
        .filter(|decision| decision.hook == Hook::Admit);
    let told = admissions.flat_map(|decision| decision.snapshot.plan.as_ref().unwrap().effects.clone().unwrap());
    let shown = operation.effects.iter().map(|effect| facts::Effect {
        workspace: effect.workspace.as_ref().map(ToString::to_string),
        kind: Some(effect.kind.to_string()),
        subject: Some(effect.subject.clone()),
        before: effect.before.clone(),
        after: effect.after.clone(),
        when: Some(effect.when.to_string()),
        disruption: Some(effect.disruption.to_string()),
        loses_data: Some(effect.loses_data),
    });
    assert_eq!(Vec::from_iter(told), Vec::from_iter(shown));
}

/// Whether the domain or the record has the value that a `set` effect showed.
fn has_value(rig: &Rig, effect: &Effect) -> bool {
    let record = rig.record(NAME);
    let subject = &*effect.subject;
    let value = if let Ok(setting) = subject.parse() {
        let words = rig.host.virsh().domain(NAME).unwrap().current().settings().unwrap()[&setting].clone();
        // A creation leaves out the addresses that it generates.
        let is_shown = |word: &&str| effect.before.is_some() || !word.starts_with("52:54:");
        Some(Vec::from_iter(words.split(' ').filter(is_shown)).join(" "))
    } else if let Ok(key) = subject.parse::<SpecKey>() {
        key.value_in(&rig.journal().digest_key().conceal(&record.spec))
    } else if let Some(serial) = subject
        .strip_prefix("disks.")
        .and_then(|rest| rest.strip_suffix(".size"))
    {
        record.disk(serial).unwrap().size.map(|size| size.to_string())
    } else if subject == "disks.db.format" {
        Some(record.disk("db").unwrap().format.to_string())
    } else {
        assert_eq!(subject, "secrets");
        return record.secrets.is_empty() == effect.after.is_none();
    };
    value == effect.after
}

/// Whether an effect that was shown as `now` can be seen on the host or in the records.
fn has_happened(rig: &Rig, operation: &Operation, effect: &Effect, changes: &[HostChange]) -> bool {
    let record = rig.journal().record(NAME);
    let domain = rig.host.virsh().domain(NAME);
    let current = domain.as_ref().map(|domain| domain.current());
    let subject = &*effect.subject;
    let has_disk = || current.is_some_and(|it| it.disks().any(|drive| drive.serial.as_deref() == Some(subject)));
    let was_seen = changes.iter().any(|change| change.is_shown_by(effect));
    match effect.kind {
        EffectKind::Label => record.unwrap().labels.get(subject).map(ToString::to_string) == effect.after,
        EffectKind::Set => has_value(rig, effect),
        EffectKind::AttachDisk => has_disk(),
        EffectKind::DetachDisk => !has_disk(),
        // A guest that keeps its tray locked leaves the change pending, and the reply says so.
        EffectKind::Medium => current.unwrap().drive(subject).is_some_and(|drive| {
            let is_pending = operation.targets[0]
                .pending
                .iter()
                .any(|it| it.key == format!("cdroms.{subject}"));
            drive.has_source == (effect.after.as_deref() != Some("empty")) || is_pending
        }),
        // A guest that missed its deadline is off all the same.
        EffectKind::Power if effect.after.as_deref() == Some("off") => {
            was_seen || changes.contains(&HostChange::Power("forced-off".to_owned()))
        }
        EffectKind::Store => rig
            .host
            .files()
            .all()
            .keys()
            .any(|path| path.contains(effect.after.as_deref().unwrap())),
        // A name leaves the catalogue at once, and a file as soon as nothing needs it.
        EffectKind::Unstore => rig
            .journal()
            .catalogue()
            .iter()
            .all(|it| *it.name != *subject && *it.digest != *subject),
        EffectKind::Delete => domain.is_none(),
        EffectKind::DropRoot | EffectKind::DeleteDisk => was_seen || !effect.loses_data,
        EffectKind::ReplaceRoot => match &record.unwrap().root {
            Some(root) => current.unwrap().refers_to(&root.path),
            None => current.unwrap().refers_to(&parsed(THEIR_ROOT)),
        },
        EffectKind::Adopt => record.is_some_and(|record| record.is_current()),
        EffectKind::Release => record.is_none_or(|record| !record.is_current()),
        _ => was_seen,
    }
}

/// Gives the kinds of thing that the turn has shown, so that the test can tell that it reaches them all.
async fn take_turn(rig: &Rig, turn: Turn) -> Vec<String> {
    if let Some(meddling) = turn.before {
        meddle(&rig.host, meddling);
    }
    for marker in ISOS {
        rig.host.files().put_upload(FakeFile::image(marker));
    }
    let before = Moment::of(&rig.host, NAME);
    let released_files = rig
        .journal()
        .record(NAME)
        .map(|record| record.garbage.clone())
        .unwrap_or_default();
    let released_isos = rig.journal().isos_to_remove();
    let shown = soon(
        rig.send_as(caller(), turn.request.clone(), None, true)
            .await
            .unwrap()
            .ended(),
    )
    .await;
    assert_eq!(
        before.changes_until(&Moment::of(&rig.host, NAME)),
        [],
        "a dry run changes nothing"
    );

    let trouble = turn
        .trouble
        .map(|(index, trouble)| (index % shown.steps.len().max(1), trouble));
    // A request is planned again after its transfer, and then rightly differs from its dry run.
    let disturbs_transfer = |(index, trouble): &(usize, Trouble)| {
        let is_transfer = shown
            .steps
            .get(*index)
            .is_some_and(|step| step.kind == StepKind::Store && step.workspace.is_none());
        is_transfer && matches!(trouble, Trouble::Meddle(_))
    };
    let trouble = trouble.filter(|trouble| !disturbs_transfer(trouble));
    let (operation, changes) = run_watched(rig, turn.request, trouble).await;
    assert_eq!(
        (&operation.effects, &operation.plan_digest),
        (&shown.effects, &shown.plan_digest)
    );
    if shown.status == Status::Refused {
        assert_eq!((operation.status, changes), (Status::Refused, Vec::new()));
        return Vec::new();
    }
    assert_admit_saw_all(&operation);

    let has_succeeded = operation.status == Status::Succeeded;
    let possible = || {
        shown
            .effects
            .iter()
            .filter(|effect| effect.when != When::Undo || !has_succeeded)
    };
    for change in &changes {
        let is_accounted_for = match change {
            // An earlier plan has shown that these go, and something still held them then.
            HostChange::RootRemoved(path) if released_files.contains(path) => true,
            HostChange::Unstored(digest) if released_isos.contains(&parsed(digest)) => true,
            // An undo removes the root that the same plan made.
            HostChange::RootRemoved(path) if !before.has_file(path) => !has_succeeded,
            _ => possible().any(|effect| change.is_shown_by(effect)),
        };
        assert!(is_accounted_for, "{change:?} is not in {:#?}", shown.effects);
    }
    if has_succeeded && !matches!(trouble, Some((_, Trouble::Meddle(_)))) {
        for effect in shown.effects.iter().filter(|effect| effect.when == When::Now) {
            assert!(
                has_happened(rig, &operation, effect, &changes),
                "{effect:?} is not among {changes:?}"
            );
        }
    }
    let seen = shown
        .effects
        .iter()
        .filter(|effect| changes.iter().any(|change| change.is_shown_by(effect)));
    let kinds = seen.flat_map(|effect| [effect.kind.to_string(), effect.when.to_string()]);
    kinds.chain([operation.status.to_string()]).collect()
}

/// A paused guest answers a request once it runs again. That must not count as the next operation's doing.
async fn let_guest_catch_up(host: &FakeHost) {
    if host.virsh().state(NAME) == State::Paused {
        host.virsh().resume(NAME);
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        meddle(host, Meddling::Suspend);
    }
}

async fn play(is_adopted: bool, turns: Vec<Turn>) -> Vec<String> {
    let rig = Rig::new().await;
    for name in ["db", "vdc", "vdd"] {
        rig.host
            .files()
            .put(&format!("/srv/{name}.raw"), FakeFile::ext4_disk(name));
    }
    rig.must(put_iso("tools", rig.host.files().put_upload(FakeFile::image(ISOS[0]))))
        .await;
    let spec = json!({ "disks": [{ "serial": "home", "size": "1MiB" }], "cdroms": [{ "iso": "tools" }] });
    if is_adopted {
        rig.host.files().put(THEIR_ROOT, FakeFile::overlay(HEALTHY));
        rig.host.virsh().define(&foreign_domain(NAME, THEIR_ROOT));
        rig.must(adopt(NAME)).await;
        rig.must(start_with(NAME, spec)).await;
    } else {
        rig.create(NAME, HEALTHY, spec).await;
    }
    let mut reached = Vec::new();
    for turn in turns {
        reached.extend(take_turn(&rig, turn).await);
        let_guest_catch_up(&rig.host).await;
    }
    reached
}

/// Checks that many histories, and gives what they have reached.
fn play_histories(cases: u32) -> BTreeSet<String> {
    let histories = (proptest::bool::weighted(0.3), vec(turn(), 1..24));
    seeded::play(cases, histories, async |(is_adopted, turns)| {
        play(is_adopted, turns).await
    })
}

#[test]
fn a_few_histories_show_all_that_happens() {
    assert!(play_histories(5).contains("power"));
}

#[test]
fn every_change_to_the_host_was_shown_and_all_that_was_shown_as_now_happens() {
    let reached = play_histories(60);
    let in_records_only = [EffectKind::Adopt, EffectKind::Release, EffectKind::Label];
    // `own_bytes` plays the histories that have these.
    let of_layers = [
        EffectKind::CreateSnapshot,
        EffectKind::DeleteSnapshot,
        EffectKind::RestoreDisk,
        EffectKind::CopyDisk,
        EffectKind::TakeIn,
    ];
    let kinds = EffectKind::ALL
        .iter()
        .filter(|kind| !in_records_only.contains(kind) && !of_layers.contains(kind))
        // Only a session has this one, and `sessions` tests those.
        .filter(|kind| **kind != EffectKind::Access)
        .map(|kind| kind.as_str());
    let mut missed: Vec<&str> = kinds
        .chain(["next-boot", "fallback", "undo", "undone", "cancelled"])
        .collect();
    missed.retain(|what| !reached.contains(*what));
    assert_eq!(missed, [""; 0], "the histories never reach these");
}
