//! Random histories of writes and of every verb that touches a layer, with failures, kills and older databases.
//!
//! A model says what each disk and each snapshot holds. After every turn the files must read the same, and at the end
//! deleting every workspace must leave no file.

use std::collections::{BTreeMap, BTreeSet};

use hostler_core::domain::State;
use hostler_core::effect::EffectKind;
use hostler_core::operation::{Operation, Status, StepStatus};
use hostler_core::plan::StepKind;
use hostler_core::request::{Disposal, Request, Task};
use hostler_fake_host::{Call, READY};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use tempfile::TempDir;

use crate::backups::Copy;
use crate::faults::{At, Fault};
use crate::lost_state::{back_up_database, restore_database};
use crate::requests::*;
use crate::rig::{HEALTHY, Rig, pass};
use crate::seeded;
use crate::view::{WORKSPACE_FILES, assert_sound};

const NAMES: [&str; 3] = ["a", "b", "c"];
const SERIALS: [&str; 3] = ["root", "home", "tmp"];

#[derive(Clone, Debug)]
enum Act {
    Start,
    Stop,
    Hibernate,
    Snapshot,
    /// Each number picks one of the snapshots, counted round.
    Restore(usize),
    Remove(usize),
    Clone(&'static str, Option<usize>),
    Publish,
    BackUpAndRestore(&'static str),
    Rebuild,
    Rollback,
    Attach(&'static str),
    Resize,
    Detach(&'static str),
    DeleteDisk(&'static str),
    Delete(Disposal),
    ForeignOverlay(&'static str),
    CopyDatabase,
    PutOlderDatabaseBack,
}

#[derive(Clone, Debug)]
enum Trouble {
    /// At the step of this index, counted round.
    Fault(usize, Fault),
    KillAt(Call),
}

#[derive(Clone, Debug)]
struct Turn {
    name: &'static str,
    /// The disks that the guest writes to first.
    writes: Vec<&'static str>,
    act: Act,
    trouble: Option<Trouble>,
}

fn turn() -> impl Strategy<Value = Turn> {
    let data_disk = || select(&SERIALS[1..]);
    let act = prop_oneof![
        4 => Just(Act::Start),
        2 => select(vec![Act::Stop, Act::Stop, Act::Hibernate]),
        6 => Just(Act::Snapshot),
        4 => (0..9usize).prop_map(Act::Restore),
        6 => (0..9usize).prop_map(Act::Remove),
        3 => (select(&NAMES), weighted(0.5, 0..9usize)).prop_map(|(name, snapshot)| Act::Clone(name, snapshot)),
        1 => select(&NAMES).prop_map(Act::BackUpAndRestore),
        5 => select(vec![Act::Rebuild, Act::Rebuild, Act::Rollback, Act::Resize, Act::Publish]),
        3 => prop_oneof![data_disk().prop_map(Act::Attach), data_disk().prop_map(Act::Detach), data_disk().prop_map(Act::DeleteDisk)],
        2 => select(vec![Disposal::Delete, Disposal::Keep]).prop_map(Act::Delete),
        1 => select(&SERIALS).prop_map(Act::ForeignOverlay),
        2 => select(vec![Act::CopyDatabase, Act::PutOlderDatabaseBack]),
    ];
    let faults = vec![Fault::DieBefore, Fault::DieAfter, Fault::FailBefore];
    let trouble = prop_oneof![
        2 => (0..24usize, select(faults)).prop_map(|(index, fault)| Trouble::Fault(index, fault)),
        1 => select(vec![Call::HalfOfMerge, Call::EndOfMerge]).prop_map(Trouble::KillAt),
    ];
    let parts = (
        select(vec!["a", "a", "a", "b", "c"]),
        vec(select(&SERIALS), 0..4),
        act,
        weighted(0.5, trouble),
    );
    parts.prop_map(|(name, writes, act, trouble)| Turn {
        name,
        writes,
        act,
        trouble,
    })
}

/// By serial.
type Disks = BTreeMap<String, String>;

#[derive(Clone, Default)]
struct Expected {
    disks: Disks,
    kept_root: Option<String>,
    snapshots: BTreeMap<String, Disks>,
}

struct Game {
    rig: Rig,
    model: BTreeMap<&'static str, Expected>,
    older_database: Option<TempDir>,
    /// Makes names and writes unique.
    count: usize,
    reached: BTreeSet<String>,
}

fn spec(name: &str) -> serde_json::Value {
    let snapshots = json!({ "before_rebuild": name != "b", "keep": 2 });
    json!({ "image": HEALTHY, "ready": { "console": READY }, "snapshots": snapshots })
}

/// Whether its last commit has happened, so that the new state stands.
fn has_taken_effect(operation: &Operation) -> bool {
    let commit = operation.steps.iter().rfind(|step| step.kind == StepKind::Record);
    operation.status == Status::Succeeded || commit.is_some_and(|step| step.status == StepStatus::Done)
}

/// No disk and no snapshot comes, goes or returns to an earlier state without an effect that says so.
fn assert_was_shown(operation: &Operation, before: &Expected, after: &Expected) {
    let shows = |kinds: &[EffectKind], subject: &str| {
        let mut effects = operation.effects.iter();
        effects.any(|effect| kinds.contains(&effect.kind) && subject.starts_with(&effect.subject))
    };
    for gone in before
        .snapshots
        .keys()
        .filter(|name| !after.snapshots.contains_key(*name))
    {
        assert!(shows(&[EffectKind::DeleteSnapshot], gone), "{gone}: {operation:#?}");
    }
    for new in after
        .snapshots
        .keys()
        .filter(|name| !before.snapshots.contains_key(*name))
    {
        assert!(shows(&[EffectKind::CreateSnapshot], new), "{new}: {operation:#?}");
    }
    for (serial, bytes) in before.disks.iter().filter(|(serial, _)| *serial != "root") {
        let is_shown = shows(&[EffectKind::RestoreDisk, EffectKind::DeleteDisk], serial);
        assert!(
            after.disks.get(serial) == Some(bytes) || is_shown,
            "{serial}: {operation:#?}"
        );
    }
}

impl Game {
    async fn play(turns: Vec<Turn>) -> BTreeSet<String> {
        let mut game = Self {
            rig: Rig::new().await,
            model: BTreeMap::new(),
            older_database: None,
            count: 0,
            reached: BTreeSet::new(),
        };
        let opening = [Act::Start, Act::Attach("home")].map(|act| Turn {
            name: "a",
            writes: Vec::new(),
            act,
            trouble: None,
        });
        for turn in opening.into_iter().chain(turns) {
            game.count += 1;
            game.write(&turn);
            game.take(&turn).await;
            game.check();
        }
        game.clear().await;
        game.reached
    }

    fn write(&mut self, turn: &Turn) {
        for serial in &turn.writes {
            if self.rig.host.virsh().state(turn.name) == State::Running && self.rig.drive(turn.name, serial).is_some() {
                let text = format!(" {}{}", turn.name, self.count);
                self.rig.write(turn.name, serial, &text);
                *self.expected(turn.name).disks.entry(serial.to_string()).or_default() += &text;
            }
        }
    }

    fn expected(&mut self, name: &'static str) -> &mut Expected {
        self.model.entry(name).or_default()
    }

    fn pick_snapshot(&mut self, name: &'static str, number: usize) -> String {
        let names = Vec::from_iter(self.expected(name).snapshots.keys().cloned());
        names
            .get(number % names.len().max(1))
            .cloned()
            .unwrap_or("absent".to_owned())
    }

    async fn take(&mut self, turn: &Turn) {
        let name = turn.name;
        let before = self.expected(name).clone();
        let mut after = before.clone();
        let mut changed = name;

        let request = match turn.act {
            Act::Start if self.rig.host.virsh().state(name) == State::Absent => {
                after.disks.insert("root".to_owned(), "healthy".to_owned());
                start_with(name, spec(name))
            }
            Act::Start => start(name),
            Act::Stop => stop(name),
            Act::Hibernate => hibernate(name),
            Act::Snapshot => snapshot(name, &format!("s{}", self.count)),
            Act::Restore(number) => {
                let picked = self.pick_snapshot(name, number);
                after
                    .disks
                    .extend(before.snapshots.get(&picked).cloned().unwrap_or_default());
                restore(name, &picked)
            }
            Act::Remove(number) => {
                let picked = self.pick_snapshot(name, number);
                after.snapshots.remove(&picked);
                remove_snapshot(name, &picked)
            }
            Act::Clone(twin, _) | Act::BackUpAndRestore(twin) if twin == name => return,
            Act::Clone(twin, number) => {
                let picked = number.map(|number| self.pick_snapshot(name, number));
                let disks = picked
                    .as_ref()
                    .and_then(|picked| before.snapshots.get(picked))
                    .unwrap_or(&before.disks);
                (changed, after) = (
                    twin,
                    Expected {
                        disks: disks.clone(),
                        ..Expected::default()
                    },
                );
                clone(name, twin, picked.as_deref())
            }
            Act::BackUpAndRestore(twin) => {
                let Some(copy) = self.back_up(name).await else { return };
                copy.upload(&self.rig);
                (changed, after) = (
                    twin,
                    Expected {
                        disks: before.disks.clone(),
                        ..Expected::default()
                    },
                );
                restore_backup(twin, &copy.manifest)
            }
            Act::Publish => publish(name, "golden"),
            Act::Rebuild => {
                after.kept_root = after.disks.insert("root".to_owned(), "healthy".to_owned());
                forced(rebuild(name))
            }
            Act::Rollback => {
                after.kept_root = after
                    .disks
                    .insert("root".to_owned(), before.kept_root.clone().unwrap_or_default());
                forced(task(name, Task::Rollback))
            }
            Act::Attach(serial) => {
                after.disks.entry(serial.to_owned()).or_default();
                let size = self
                    .rig
                    .journal()
                    .record(name)
                    .and_then(|record| record.disk(serial)?.size);
                attach(
                    name,
                    json!({ "serial": serial, "size": size.map_or("1MiB".to_owned(), |size| size.to_string()) }),
                )
            }
            Act::Resize => resize(name, "home", &format!("{}MiB", self.count)),
            Act::Detach(serial) => detach(name, serial),
            Act::DeleteDisk(serial) => {
                after.disks.remove(serial);
                detach_and_delete(name, serial)
            }
            Act::Delete(disposal) => {
                after.disks.remove("root");
                after.kept_root = None;
                if disposal == Disposal::Delete {
                    after = Expected::default();
                }
                forced(delete(name, disposal))
            }
            Act::ForeignOverlay(serial) => return self.overlay(name, serial),
            Act::CopyDatabase => return self.older_database = Some(back_up_database(&self.rig)),
            Act::PutOlderDatabaseBack => return self.put_older_database_back().await,
        };

        let mut operation = self.run(request.clone(), turn.trouble.clone()).await;
        // What destroys or grows is not taken back, and a repeat completes it.
        if operation.status != Status::Refused
            && matches!(turn.act, Act::Delete(_) | Act::DeleteDisk(_) | Act::Resize)
            && !has_taken_effect(&operation)
        {
            operation = self.rig.must(request).await;
        }
        assert!(operation.status != Status::UndoFailed, "{operation:#?}");
        let is_explained = operation.status == Status::Refused || operation.summary().contains("injected");
        assert!(operation.status == Status::Succeeded || is_explained, "{operation:#?}");
        if has_taken_effect(&operation) {
            self.model.insert(changed, after);
            self.reached.insert(operation.verb.to_string());
        }
        self.note_snapshots(name, &before.disks);
        assert_was_shown(&operation, &before, self.expected(name));
    }

    async fn run(&mut self, request: Request, trouble: Option<Trouble>) -> Operation {
        let rig = &mut self.rig;
        let operation = match trouble {
            None => rig.run(request).await,
            Some(Trouble::Fault(index, fault)) => {
                let plan = rig
                    .send_as(crate::rig::caller(), request.clone(), None, true)
                    .await
                    .unwrap()
                    .ended()
                    .await;
                rig.faults.set([(At::Step(index % plan.steps.len().max(1)), fault)]);
                rig.run_through_deaths(request).await.0
            }
            Some(Trouble::KillAt(call)) => {
                let hang = rig.host.hang(call.clone());
                let handle = rig.submit(request).await;
                tokio::select! {
                    _ = handle.ended() => {}
                    () = hang.reached() => {
                        rig.kill().await;
                        hang.release();
                        rig.launch().await;
                        self.reached.insert(format!("{call:?}"));
                    }
                }
                rig.wait(handle.id()).await
            }
        };
        rig.faults.set([]);
        operation
    }

    async fn back_up(&self, name: &str) -> Option<Copy> {
        if self.rig.run(begin_backup(name, "b", false)).await.status == Status::Refused {
            return None;
        }
        let copy = Copy::read(&self.rig, name, "b").await;
        self.rig.must(finish_backup(name, "b", true)).await;
        Some(copy)
    }

    fn overlay(&mut self, name: &str, serial: &str) {
        let virsh = self.rig.host.virsh();
        if let Some(top) = self.rig.drive(name, serial).and_then(|drive| drive.path)
            && virsh.state(name) != State::Saved
        {
            virsh.overlay(name, &top, &top.sibling(&format!("{serial}.{}", self.count)));
        }
    }

    /// Whatever is asked before `adopt` must do no harm.
    async fn put_older_database_back(&mut self) {
        let Some(older) = &self.older_database else { return };
        self.rig.kill().await;
        restore_database(&self.rig, older);
        self.rig.launch().await;
        pass(0).await;
        self.rig.run(prune_all()).await;
        for name in NAMES {
            let known = self.rig.journal().record(name).map(|record| record.snapshots.clone());
            for old in known.unwrap_or_default() {
                if !self
                    .model
                    .get(name)
                    .is_some_and(|it| it.snapshots.contains_key(&*old.name))
                {
                    self.rig.run(remove_snapshot(name, &old.name)).await;
                }
            }
            self.rig.run(adopt(name)).await;
            if self
                .model
                .get(name)
                .is_none_or(|it| it.disks.is_empty() && it.snapshots.is_empty())
            {
                self.rig.must(delete(name, Disposal::Delete)).await;
            }
        }
        self.reached.insert("older database".to_owned());
    }

    /// A snapshot that is new holds the disks as they were before the turn. Only `keep` removes one unasked.
    fn note_snapshots(&mut self, name: &'static str, before: &Disks) {
        let recorded = self
            .rig
            .journal()
            .record(name)
            .map(|record| record.snapshots.clone())
            .unwrap_or_default();
        let snapshots = &mut self.expected(name).snapshots;
        for snapshot in &recorded {
            let held = snapshot
                .covered()
                .into_iter()
                .map(|serial| (serial.clone(), before[&serial].clone()));
            snapshots
                .entry(snapshot.name.to_string())
                .or_insert_with(|| held.collect());
        }
        let is_recorded = |name: &str| recorded.iter().any(|snapshot| *snapshot.name == *name);
        snapshots.retain(|name, _| is_recorded(name) || !name.starts_with("before-rebuild"));
    }

    fn check(&self) {
        let files = self.rig.host.files();
        for (name, expected) in &self.model {
            assert!(!self.rig.host.guest(name).is_frozen());
            let record = self.rig.journal().record(name);
            for (serial, bytes) in &expected.disks {
                let in_drive = self.rig.drive(name, serial).and_then(|drive| drive.path);
                let top = in_drive.unwrap_or_else(|| record.as_ref().unwrap().disk(serial).unwrap().path.clone());
                assert_eq!(files.read_disk(&top), *bytes, "{serial} of {name}");
                assert!(!files.get(&top).unwrap().is_read_only(), "{top}");
            }
            for (snapshot, disks) in &expected.snapshots {
                let found = record.as_ref().unwrap().snapshot(snapshot).unwrap();
                let read = found
                    .covered()
                    .into_iter()
                    .zip(found.layers().map(|layer| files.read_disk(layer)));
                assert_eq!(Disks::from_iter(read), *disks, "{snapshot} of {name}");
            }
        }

        let records = self.rig.journal().records();
        for path in files.with_roles(&WORKSPACE_FILES) {
            let is_recorded = records
                .iter()
                .any(|record| record.holds(&path) || record.garbage.contains(&path));
            let mut tops = NAMES
                .iter()
                .flat_map(|name| SERIALS.map(|serial| self.rig.drive(name, serial)?.path));
            let is_in_use = |top: Option<_>| {
                std::iter::successors(top, |file: &hostler_core::names::HostPath| {
                    files.get(file)?.backing().cloned()
                })
                .any(|file| file == path)
            };
            assert!(is_recorded || tops.any(is_in_use), "nothing refers to {path}");
        }
    }

    async fn clear(&mut self) {
        for name in NAMES {
            if self.rig.host.virsh().state(name) != State::Absent {
                self.rig.must(start(name)).await;
                assert_sound(&self.rig, name).await;
            }
            self.rig.must(forced(delete(name, Disposal::Delete))).await;
            self.model.remove(name);
            self.check();
        }
        self.rig.must(prune_all()).await;
        for folder in ["/state/workspaces", "/state/images"] {
            assert_eq!(self.rig.host.files().below(folder), []);
        }
    }
}

#[test]
fn a_few_histories_lose_no_byte() {
    assert!(seeded::play(5, vec(turn(), 10..40), Game::play).contains("snapshot-create"));
}

#[test]
fn every_disk_snapshot_and_clone_reads_back_its_own_bytes_and_no_file_is_orphaned() {
    let reached = seeded::play(80, vec(turn(), 1..60), Game::play);
    let verbs =
        "snapshot-rm snapshot-restore clone backup-restore image-publish rebuild rollback resize-disk detach-disk";
    for wanted in verbs.split(' ').chain(["HalfOfMerge", "EndOfMerge", "older database"]) {
        assert!(reached.contains(wanted), "the histories never reach {wanted}");
    }
}
