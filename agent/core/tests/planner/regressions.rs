//! Histories in which the planner once broke a promise. Every request also passes all the checks of `promises`.

use hostler_core::domain::{Edit, Part, State};
use hostler_core::names::{Digest, HostPath, Sensitive};
use hostler_core::plan::Approved;
use hostler_core::policy::Answer;
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::Secrets;
use hostler_core::request::{Command, Disruption, Request, Task};
use hostler_core::spec::{Spec, read};
use hostler_fake_host::FakeFile;
use serde_json::{Value, json};

use crate::simulation::{self, Answers, Event, Fault, Simulation, define_foreign, suffer};
use crate::{parsed, promises};

fn start(spec: Value) -> Task {
    let spec = (!spec.is_null()).then(|| read::from_value(spec).unwrap());
    Task::Start {
        spec,
        secrets: Secrets::new(),
        rebuild_key: None,
    }
}

fn start_with_token() -> Task {
    Task::Start {
        spec: None,
        secrets: [(parsed("TOKEN"), Sensitive::new("a"))].into(),
        rebuild_key: None,
    }
}

/// A host on which `ws` runs.
fn running(mut spec: Value) -> Simulation {
    let mut sim = Simulation::new();
    spec["image"] = "/srv/a.img".into();
    must(&mut sim, "ws", start(spec));
    sim
}

fn allowing_shutdown(task: Task) -> Request {
    Request {
        ceiling: Some(Disruption::Shutdown),
        ..Request::plain(parsed("ws"), task)
    }
}

fn kinds(plan: &Approved) -> Vec<&'static str> {
    plan.steps.iter().map(|step| step.action.kind().as_str()).collect()
}

fn ask(sim: &mut Simulation, name: &str, task: Task) -> Result<Approved, Problem> {
    promises::ask(sim, &Request::plain(parsed(name), task), &Answers::default())
}

fn must(sim: &mut Simulation, name: &str, task: Task) -> Approved {
    ask(sim, name, task).unwrap()
}

fn seed(sim: &Simulation) -> HostPath {
    sim.records["ws"].seed.as_ref().unwrap().path.clone().unwrap()
}

#[test]
fn an_empty_rebuild_key_rebuilds_nothing_and_keeps_the_last_key() {
    let keyed = |key: &str| Task::Start {
        spec: None,
        secrets: Secrets::new(),
        rebuild_key: Some(key.into()),
    };
    let mut sim = running(json!({}));
    assert_eq!(must(&mut sim, "ws", keyed("k")).disruption(), Disruption::Reimage);
    assert!(must(&mut sim, "ws", keyed("")).steps.is_empty());
    assert!(must(&mut sim, "ws", keyed("k")).steps.is_empty());
}

#[test]
fn a_rebuild_checks_the_old_root_before_it_restores_a_saved_guest() {
    let mut sim = running(json!({}));
    suffer(&mut sim, "ws", &Event::Enter(State::Saved));
    suffer(&mut sim, "ws", &Event::LoseFile(0));
    assert_eq!(
        ask(&mut sim, "ws", Task::Rebuild { spec: None }).unwrap_err().reason,
        Reason::StorageCheckFailed
    );
    let discarding = Answers {
        shutdown: Answer::Force,
        ..Answers::default()
    };
    promises::ask(
        &mut sim,
        &Request::plain(parsed("ws"), Task::Rebuild { spec: None }),
        &discarding,
    )
    .unwrap();
}

#[test]
fn a_delete_reads_the_external_disk_of_a_saved_guest_that_it_restores() {
    let mut sim = running(json!({"disks": [{"serial": "db", "path": "/srv/db.raw", "format": "raw"}]}));
    suffer(&mut sim, "ws", &Event::Enter(State::Saved));
    let plan = must(&mut sim, "ws", Task::Delete { disks: None });
    let mut checked = plan
        .report
        .decisions
        .iter()
        .filter_map(|decision| decision.snapshot.disk.as_ref());
    assert!(checked.any(|disk| disk.serial.as_deref() == Some("db") && disk.filesystems.is_some()));
}

#[test]
fn a_saved_guest_whose_cd_is_gone_is_refused_with_the_way_out() {
    let mut sim = running(json!({"cloud_init": {"user_data": "a"}}));
    suffer(&mut sim, "ws", &Event::Enter(State::Saved));
    sim.lose(&seed(&sim));
    assert!(
        ask(&mut sim, "ws", start(Value::Null))
            .unwrap_err()
            .message
            .contains("hostler stop ws --force")
    );
}

#[test]
fn a_guest_is_not_restarted_for_an_iso_if_it_could_not_boot_again() {
    let mut sim = running(json!({"cdroms": [{"iso": "tools"}], "cloud_init": {"user_data": "a"}}));
    sim.lose(&seed(&sim));
    let answers = Answers {
        iso: Answer::Restart,
        ..Answers::default()
    };
    let problem = promises::ask(&mut sim, &allowing_shutdown(Task::EjectIso { target: None }), &answers).unwrap_err();
    assert!(problem.message.contains(&*seed(&sim)), "{problem}");
}

#[test]
fn a_start_that_restarts_for_a_setting_asks_about_a_missing_iso() {
    let mut sim = running(json!({"cdroms": [{"iso": "tools"}]}));
    sim.lose(&sim.config().iso_file(&Digest::of("tools")));
    let request = allowing_shutdown(start(json!({"cpus": 8})));
    let refusing = Answers {
        iso: Answer::Refuse,
        ..Answers::default()
    };
    assert_eq!(
        promises::ask(&mut sim, &request, &refusing).unwrap_err().reason,
        Reason::PolicyRefused
    );
    assert!(kinds(&promises::ask(&mut sim, &request, &Answers::default()).unwrap()).contains(&"boot"));
}

#[test]
fn a_change_that_a_restart_applies_is_not_reported_as_deferred() {
    let mut sim = running(json!({"cdroms": [{"iso": "tools"}]}));
    let answers = Answers {
        iso: Answer::NextBoot,
        ..Answers::default()
    };
    let request = allowing_shutdown(start(json!({"cpus": 8, "cdroms": []})));
    let target = promises::ask(&mut sim, &request, &answers).unwrap().report.targets[0].clone();
    assert_eq!((target.deferred, target.notes), (false, Vec::new()));
}

#[test]
fn a_restart_for_an_iso_that_is_undone_warns_that_the_guest_keeps_the_change() {
    let mut sim = running(json!({"cdroms": [{"iso": "tools"}]}));
    let request = allowing_shutdown(Task::EjectIso { target: None });
    let plan = simulation::plan(
        &mut sim,
        &request,
        &Answers {
            iso: Answer::Restart,
            ..Answers::default()
        },
    )
    .unwrap();
    let warnings_after = |kind, sim: &mut Simulation| {
        let step = kinds(&plan).iter().position(|it| *it == kind).unwrap();
        simulation::run(
            sim,
            &request,
            &plan,
            Some(Fault {
                step,
                took_effect: false,
            }),
            &|_, _| (),
        )
        .warnings
    };
    assert!(warnings_after("redefine", &mut sim.clone()).is_empty());
    assert!(
        warnings_after("record", &mut sim)
            .concat()
            .contains("may have booted with the change")
    );
}

#[test]
fn a_paused_guest_with_a_locked_tray_is_resumed_before_its_restart() {
    let mut sim = running(json!({"cdroms": [{"iso": "tools"}]}));
    suffer(&mut sim, "ws", &Event::Enter(State::Paused));
    sim.lock_trays(true);
    let answers = Answers {
        locked_tray: Answer::Restart,
        ..Answers::default()
    };
    let plan = promises::ask(&mut sim, &allowing_shutdown(Task::EjectIso { target: None }), &answers).unwrap();
    assert_eq!(kinds(&plan), ["resume", "shut-down", "redefine", "boot", "record"]);
}

#[test]
fn a_new_cd_drive_does_not_take_the_place_of_one_that_was_dropped() {
    let mut sim = running(json!({}));
    must(&mut sim, "ws", start_with_token());
    suffer(&mut sim, "ws", &Event::Enter(State::Off));
    suffer(&mut sim, "ws", &Event::DropDrive(2));
    must(&mut sim, "ws", start(json!({"cloud_init": {"user_data": "a"}})));
    assert!(sim.domain("ws").unwrap().persistent.refers_to(&seed(&sim)));
}

#[test]
fn a_seed_left_by_an_earlier_workspace_is_not_forced_into_a_foreign_drive() {
    let mut sim = running(json!({"cloud_init": {"user_data": "a"}}));
    must(&mut sim, "ws", Task::Release);
    for event in [Event::Undefine, Event::DefineForeign, Event::Enter(State::Running)] {
        suffer(&mut sim, "ws", &event);
    }
    must(&mut sim, "ws", Task::Adopt);
    let plan = promises::ask(&mut sim, &allowing_shutdown(start(Value::Null)), &Answers::default()).unwrap();
    assert_eq!(plan.disruption(), Disruption::None);
}

#[test]
fn a_disk_whose_deletion_failed_stays_in_the_record() {
    let mut sim = running(json!({"disks": [{"serial": "home", "size": "1GiB"}]}));
    let task = Task::DetachDisk {
        serial: parsed("home"),
        next_boot: false,
        delete: true,
    };
    let request = Request::plain(parsed("ws"), task.clone());
    let plan = simulation::plan(&mut sim, &request, &Answers::default()).unwrap();
    let step = kinds(&plan).iter().position(|kind| *kind == "remove-file").unwrap();
    simulation::run(
        &mut sim,
        &request,
        &plan,
        Some(Fault {
            step,
            took_effect: false,
        }),
        &|_, _| (),
    );
    assert!(sim.records["ws"].disk("home").is_some());
    assert!(kinds(&must(&mut sim, "ws", task)).contains(&"remove-file"));
}

#[test]
fn a_disk_under_a_snapshot_is_neither_detached_nor_grown() {
    let home = |size| json!({"disks": [{"serial": "home", "size": size}]});
    let mut sim = running(home("1GiB"));
    suffer(&mut sim, "ws", &Event::Enter(State::Off));
    let (disk, top) = (
        sim.records["ws"].disks[0].clone(),
        parsed::<HostPath>("/srv/overlay.qcow2"),
    );
    let overlay = FakeFile::overlay(&disk.path).with_size(disk.size.unwrap());
    sim.host.files().put(&top, overlay);
    let saved = sim.domain("ws").unwrap().persistent;
    let element = saved.drive_with_file(&disk.target, Some((&top, disk.format))).unwrap();
    let edit = Edit::new(Part::drive(&disk.target), [element]);
    sim.host.virsh().edit("ws", &[edit]);

    let detach = Task::DetachDisk {
        serial: parsed("home"),
        next_boot: false,
        delete: false,
    };
    for task in [
        detach,
        Task::ResizeDisk {
            serial: parsed("home"),
            size: parsed("2GiB"),
        },
    ] {
        assert!(ask(&mut sim, "ws", task).unwrap_err().message.contains("blockcommit"));
    }
    let plan = must(&mut sim, "ws", start(home("2GiB")));
    assert!(!kinds(&plan).contains(&"grow-disk"));
    assert!(
        plan.report.targets[0]
            .pending
            .iter()
            .any(|it| it.key == "disks.home.size")
    );
}

#[test]
fn a_seed_that_would_change_an_adopted_guests_instance_id_comes_with_a_warning() {
    let warnings = |cloud_init| {
        must(
            &mut Simulation::new(),
            "coder-1",
            start(json!({"cloud_init": cloud_init})),
        )
        .report
        .warnings
        .clone()
    };
    assert!(warnings(json!({"user_data": "#cloud-config"}))[0].contains("instance-id"));
    assert!(warnings(json!({"user_data": "#cloud-config", "meta_data": "instance-id: i-1"})).is_empty());
}

#[test]
fn an_adopted_domain_is_rebuilt_after_its_owner_has_put_its_own_root_back() {
    let mut sim = Simulation::new();
    must(&mut sim, "coder-1", Task::Rebuild { spec: None });
    suffer(&mut sim, "coder-1", &Event::Undefine);
    sim.host
        .files()
        .put("/srv/other.qcow2", FakeFile::overlay("/srv/a.img"));
    define_foreign(&sim, "coder-1", "/srv/other.qcow2");
    assert_eq!(
        must(&mut sim, "coder-1", Task::Rebuild { spec: None }).disruption(),
        Disruption::Reimage
    );
}

#[test]
fn deleting_a_stopped_domain_that_was_never_adopted_changes_nothing() {
    assert!(
        must(&mut Simulation::new(), "coder-1", Task::Delete { disks: None })
            .steps
            .is_empty()
    );
}

#[test]
fn deleting_an_adopted_domain_adds_no_drive_to_it() {
    let mut sim = Simulation::new();
    must(&mut sim, "coder-1", start_with_token());
    suffer(&mut sim, "coder-1", &Event::DropDrive(2));
    must(&mut sim, "coder-1", Task::Delete { disks: None });
    assert_eq!(sim.domain("coder-1").unwrap().persistent.drives.len(), 2);
}

#[test]
fn a_repeated_delete_of_a_released_workspaces_remains_removes_its_folder() {
    let mut sim = running(json!({}));
    let record = sim.records["ws"].clone();
    must(&mut sim, "ws", Task::Release);
    suffer(&mut sim, "ws", &Event::Undefine);
    sim.lose(&record.root.unwrap().path);
    must(&mut sim, "ws", Task::Delete { disks: None });
    assert!(!sim.exists(&record.folder));
}

#[test]
fn removing_an_iso_reaches_a_workspace_whose_domain_is_lost() {
    let mut sim = running(json!({"cdroms": [{"iso": "tools"}]}));
    suffer(&mut sim, "ws", &Event::Undefine);
    let command = Command::RemoveIso {
        name: parsed("tools"),
        eject: true,
    };
    let request = Request::new(command);
    let refusing = Answers {
        iso: Answer::Refuse,
        ..Answers::default()
    };
    assert_eq!(
        promises::ask(&mut sim, &request, &refusing).unwrap_err().reason,
        Reason::PolicyRefused
    );
    promises::ask(&mut sim, &request, &Answers::default()).unwrap();
    assert!(!sim.records["ws"].uses_iso(&parsed("tools")));
}

#[test]
fn windows_on_the_pc_machine_gets_defaults_that_it_can_boot_with() {
    let spec: Spec = read::from_value(json!({"guest_os": "windows", "machine": "pc"})).unwrap();
    spec.with_defaults(true, None).check().unwrap();
}
