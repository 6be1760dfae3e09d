//! What holds for every request, whatever came before it. Each check is written from the design, not the planner.

use std::collections::BTreeSet;

use hostler_core::domain::setting::Setting;
use hostler_core::domain::{Definition, State};
use hostler_core::operation::{Operation, Status};
use hostler_core::plan::{Action, Approved, DomainAction as D, FileAction as F, Plan, Step, StepKind};
use hostler_core::policy::{Answer, Hook};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Origin, Record};
use hostler_core::request::{Disposal, Disruption, Force, Request, Task, Verb};
use hostler_fake_host::Role;
use hostlerd::journal::{StoredPlan, decode, encode};

use crate::generate::PLANTED;
use crate::simulation::{self, Answers, Fault, Simulation};

/// Plans and runs the request, and checks every promise on the way.
pub fn ask(sim: &mut Simulation, request: &Request, answers: &Answers) -> Result<Approved, Problem> {
    let plan = simulation::plan(sim, request, answers).map_err(|refused| {
        assert_ne!(refused.problem.reason, Reason::Internal, "{}", refused.problem);
        hides_secrets(&refused.plan, &format!("{:?}", refused.problem));
        refused.problem
    })?;
    let before = sim.clone();
    stays_under_its_ceiling(&before, request, &plan);
    checks_only_disks_that_were_read(&plan);
    survives_the_journal(&plan);
    has_the_digest_of_its_dry_run(&before, request, answers, &plan);

    let operation = simulation::run(sim, request, &plan, None, &|sim, step| {
        has_an_honest_class(sim, step);
        touches_only_its_own(sim, request, step);
        cuts_power_only_by_verdict(request, &plan, step);
        opens_only_checked_disks(sim, &plan, step);
    });
    assert_eq!(
        operation.status,
        Status::Succeeded,
        "{:?} in {:#?}",
        operation.problem,
        summaries(&plan)
    );
    assert!(sim.orphans().is_empty(), "orphans: {:?}", sim.orphans());
    let domains = sim.domains();
    let definitions = domains.values().flat_map(|domain| domain.definitions());
    hides_secrets(&plan, &definitions.map(Definition::xml).collect::<String>());
    sim.records.values().for_each(gives_each_drive_one_use);
    leaves_nothing_to_do(sim.clone(), request, answers);
    boots_no_stopped_guest_for_an_update(&before, sim, request);
    for step in 0..plan.steps.len() {
        // The records change all at once or not at all.
        let took_effect =
            (step + sim.clock as usize).is_multiple_of(2) && plan.steps[step].action.kind() != StepKind::Record;
        fails_cleanly(&before, sim, request, &plan, Fault { step, took_effect });
    }
    Ok(plan)
}

pub fn summaries(plan: &Plan) -> Vec<&str> {
    plan.steps.iter().map(|step| &*step.summary).collect()
}

/// The second plan is made at another time, and draws other names for its files.
fn has_the_digest_of_its_dry_run(sim: &Simulation, request: &Request, answers: &Answers, plan: &Plan) {
    let again = simulation::plan(&mut sim.clone(), request, answers).unwrap();
    assert_eq!(again.report.effects, plan.report.effects);
    assert!(plan.report.digest.is_some() && again.report.digest == plan.report.digest);
}

fn boots_no_stopped_guest_for_an_update(before: &Simulation, after: &Simulation, request: &Request) {
    if let (Verb::Update, Some(name)) = (request.verb(), request.workspace()) {
        assert!(before.state(name).is_active() || !after.state(name).is_active());
    }
}

fn survives_the_journal(plan: &Plan) {
    let json = encode::<StoredPlan>(plan);
    let stored = decode::<StoredPlan>(json.as_bytes()).unwrap();
    assert!(
        stored.steps == plan.steps && stored.undoable == plan.undoable,
        "the journal changes the plan"
    );
}

fn stays_under_its_ceiling(sim: &Simulation, request: &Request, plan: &Plan) {
    let recorded = request
        .subject()
        .and_then(|name| sim.records.get(&name))
        .filter(|record| record.is_current());
    let implied = match request.task() {
        Some(Task::Start {
            rebuild_key: Some(key), ..
        }) if !key.is_empty() && recorded.is_some_and(|record| record.rebuild_key.as_ref() != Some(key)) => {
            Disruption::Reimage
        }
        Some(Task::DetachDisk { delete: true, .. } | Task::Delete { .. }) => Disruption::Destroy,
        Some(Task::Rebuild { .. } | Task::Rollback) => Disruption::Reimage,
        Some(Task::Stop { .. } | Task::Restart) => Disruption::Shutdown,
        Some(Task::Label { .. } | Task::Adopt | Task::Release) => Disruption::None,
        None if matches!(request.verb(), Verb::ImagePut | Verb::ImageRm | Verb::ImagePrune) => Disruption::None,
        _ => Disruption::Live,
    };
    assert!(
        plan.disruption() <= request.ceiling.unwrap_or(implied),
        "above the ceiling: {:?}",
        summaries(plan)
    );
}

fn state_for(sim: &Simulation, step: &Step) -> State {
    step.workspace.as_ref().map_or(State::Absent, |name| sim.state(name))
}

fn has_an_honest_class(sim: &Simulation, step: &Step) {
    let least = match &step.action {
        Action::Domain(D::Undefine { .. }) => Disruption::Destroy,
        Action::Remove(path) if sim.role(path) == Some(Role::DataDisk) => Disruption::Destroy,
        Action::Domain(D::Redefine(edits)) => {
            let saved = sim.domain(step.workspace.as_ref().unwrap()).unwrap().persistent;
            let (edited, record) = (
                saved.edited(edits).unwrap(),
                sim.records.get(step.workspace.as_ref().unwrap()),
            );
            let root = record
                .filter(|record| record.is_current())
                .and_then(|record| record.root.as_ref());
            let replaces = root.is_some_and(|root| saved.refers_to(&root.path) && !edited.refers_to(&root.path));
            if replaces {
                Disruption::Reimage
            } else {
                Disruption::None
            }
        }
        Action::Domain(D::PowerOff(_)) if state_for(sim, step) == State::Crashed => Disruption::Live,
        Action::ShutDown { .. } | Action::Domain(D::PowerOff(_) | D::Hibernate) => Disruption::Shutdown,
        Action::Domain(D::Boot { .. } | D::Resume | D::Plug { .. } | D::Unplug { .. } | D::Tune(_)) => Disruption::Live,
        Action::ChangeMedium { .. } | Action::DeliverSecrets { .. } => Disruption::Live,
        Action::Domain(D::Grow { path, .. }) => {
            let open = sim
                .domains()
                .values()
                .flat_map(|domain| &domain.live)
                .any(|live| live.refers_to(path));
            if open { Disruption::Live } else { Disruption::None }
        }
        _ => Disruption::None,
    };
    assert!(step.disruption >= least, "`{}` is of class {least}", step.summary);
}

fn touches_only_its_own(sim: &Simulation, request: &Request, step: &Step) {
    let allowed = match &step.action {
        Action::Remove(path) if sim.role(path) == Some(Role::DataDisk) => match request.task() {
            Some(Task::Delete { disks }) => *disks == Some(Disposal::Delete),
            Some(Task::DetachDisk { serial, delete, .. }) => *delete && path.contains(&format!("/disk-{serial}.")),
            _ => false,
        },
        Action::Remove(path) => matches!(sim.role(path), None | Some(Role::Root | Role::Medium)),
        Action::File(
            F::CreateRoot { path, .. }
            | F::CreateDisk { path, .. }
            | F::WriteMedium { path, .. }
            | F::WriteFile { path, .. },
        ) => !sim.exists(path) && (path.is_under(&sim.config().state_dir) || path.starts_with("/srv/pool/hostler-")),
        Action::Domain(D::Grow { path, size, .. }) => {
            let disk = sim.host.files().get(path).unwrap();
            // A new root whose image had yet to be fetched may turn out to be large enough.
            let is_new_root = disk.role() == Role::Root && disk.is_blank();
            disk.role() != Role::Foreign && (disk.size() < *size || is_new_root)
        }
        Action::Domain(D::Undefine { .. }) => {
            let name = step.workspace.as_ref().unwrap();
            let record = &sim.records[name];
            record.origin == Origin::Managed && record.uuid == sim.domain(name).unwrap().persistent.uuid
        }
        Action::Domain(D::Define { .. }) => state_for(sim, step) == State::Absent,
        _ => true,
    };
    assert!(allowed, "`{}` is not Hostler's to do", step.summary);
}

fn cuts_power_only_by_verdict(request: &Request, plan: &Plan, step: &Step) {
    if matches!(step.action, Action::Domain(D::PowerOff(_))) {
        let mut own = plan
            .report
            .decisions
            .iter()
            .filter(|decision| decision.workspace() == step.workspace.as_deref());
        assert!(
            own.any(|decision| decision.verdict == Answer::Force && !decision.preview),
            "no force verdict"
        );
        assert_ne!(request.force, Force::Never);
    }
    for action in [&step.action].into_iter().chain(&step.undo) {
        if let Action::ShutDown { facts, .. } | Action::StopNewRoot { facts } = action {
            let never_force = facts.request.as_ref().and_then(|request| request.never_force);
            assert_eq!(
                never_force,
                Some(request.force == Force::Never),
                "an escalation would not know the flag"
            );
        }
    }
}

/// Otherwise the bundled policy would fail a sound disk.
fn checks_only_disks_that_were_read(plan: &Plan) {
    for disk in plan
        .report
        .decisions
        .iter()
        .filter_map(|decision| decision.snapshot.disk.as_ref())
    {
        let has_content = disk.role.as_deref() == Some("external") && disk.exists == Some(true);
        assert!(
            !has_content || disk.filesystems.is_some(),
            "{:?} is checked, and was not read",
            disk.path
        );
    }
}

fn opens_only_checked_disks(sim: &Simulation, plan: &Plan, step: &Step) {
    if !matches!(step.action, Action::Domain(D::Boot { .. } | D::Plug { .. })) {
        return;
    }
    let domains = sim.domains();
    let Some((name, domain)) = step.workspace.as_deref().and_then(|name| domains.get_key_value(name)) else {
        return;
    };
    let opened: Vec<_> = match &step.action {
        Action::Domain(D::Boot { .. }) if !domain.state.is_active() => domain.current().disks().collect(),
        Action::Domain(D::Plug { target, .. }) => vec![domain.persistent.drive(target).unwrap()],
        _ => return,
    };
    for (drive, path) in opened.into_iter().map(|drive| (drive, drive.path.as_ref().unwrap())) {
        let passed = plan
            .report
            .decisions
            .iter()
            .filter(|it| it.hook == Hook::Storage && it.verdict == Answer::Pass);
        let mut checked = passed.filter_map(|decision| decision.snapshot.disk.as_ref()?.path.as_deref());
        assert!(
            checked.any(|checked| checked == &**path),
            "`{}` opens {path} unchecked",
            step.summary
        );
        let mut others = domains
            .iter()
            .filter(|(other, _)| *other != name)
            .flat_map(|(_, it)| it.definitions());
        assert!(
            drive.read_only || !others.any(|other| other.refers_to(path)),
            "{path} gets a second user"
        );
    }
}

fn hides_secrets(plan: &Plan, also: &str) {
    let text = format!("{:?} {:?} {also}", plan.report, plan.steps);
    assert!(!text.contains(PLANTED), "a secret shows in {text}");
}

fn gives_each_drive_one_use(record: &Record) {
    let media = record
        .seed
        .iter()
        .chain(&record.secrets_medium)
        .map(|medium| &medium.target);
    let targets: Vec<_> = media.chain(&record.iso_drives).collect();
    assert_eq!(
        targets.len(),
        BTreeSet::from_iter(&targets).len(),
        "a drive has two uses: {targets:?}"
    );
}

fn leaves_nothing_to_do(mut sim: Simulation, request: &Request, answers: &Answers) {
    // Whoever asks for a change of medium again, or accepts a restart, asks to try a locked drive again.
    let accepts_restart = request.ceiling >= Some(Disruption::Shutdown);
    let insists = accepts_restart || matches!(request.verb(), Verb::IsoInsert | Verb::IsoEject);
    if matches!(request.verb(), Verb::Rebuild | Verb::Rollback | Verb::Restart) || (insists && sim.trays_locked()) {
        return;
    }
    match simulation::plan(&mut sim, request, answers) {
        Ok(again) => assert!(again.steps.is_empty(), "a repeat would {:?}", summaries(&again)),
        Err(refused) => {
            let removes = matches!(request.verb(), Verb::IsoRm | Verb::ImageRm);
            let gone = removes && refused.problem.reason == Reason::NotFound;
            assert!(gone, "a repeat is refused: {}", refused.problem);
        }
    }
}

/// A definition in words that do not depend on the order of its elements.
fn meaning(definition: &Definition) -> BTreeSet<String> {
    let all = definition.settings().unwrap();
    let settings = [Setting::Cpus, Setting::Memory, Setting::Networks, Setting::Tpm].map(|it| all[&it].clone());
    let drives = definition.drives.iter().map(|drive| format!("{drive:?}"));
    drives
        .chain(settings)
        .chain(definition.other_files.iter().map(ToString::to_string))
        .collect()
}

fn fails_cleanly(old: &Simulation, new: &Simulation, request: &Request, plan: &Approved, fault: Fault) {
    let mut sim = old.clone();
    let operation = simulation::run(&mut sim, request, plan, Some(fault), &|_, _| ());
    let context = format!("after {fault:?} in {:?}", summaries(plan));
    assert!(!format!("{operation:?}").contains(PLANTED), "a secret shows {context}");
    // A guest that was booted, and need not be stopped again, keeps the files that it has open.
    let orphans: Vec<_> = sim.orphans().into_iter().filter(|path| !sim.is_in_use(path)).collect();
    if operation.status == Status::UndoFailed {
        return says_how_to_repair(&sim, old, &operation, &context);
    }
    assert!(orphans.is_empty(), "orphans {orphans:?} {context}");
    let committed = plan.steps[..fault.step]
        .iter()
        .any(|step| step.action.kind() == StepKind::Record);
    if fault.step < plan.undoable {
        is_as_before(&sim, old, plan, &context);
    } else if committed {
        let settled = |sim: &Simulation| {
            Vec::from_iter(sim.records.values().map(|it| Record {
                secrets_pending: false,
                ..it.clone()
            }))
        };
        assert!(
            settled(&sim) == settled(new) && sim.catalogue == new.catalogue,
            "not the new records {context}"
        );
    } else if plan.disruption() == Disruption::Destroy {
        // What is destroyed cannot come back, so the way on is to ask again.
        let permissive = Answers {
            shutdown: Answer::Force,
            ..Answers::default()
        };
        let again = Request {
            force: Force::Now,
            ..request.clone()
        };
        let rest = simulation::plan(&mut sim, &again, &permissive)
            .unwrap_or_else(|refused| panic!("{} {context}", refused.problem));
        simulation::run(&mut sim, &again, &rest, None, &|_, _| ());
        assert!(
            sim.files() == new.files() && sim.domains().keys().eq(new.domains().keys()),
            "a repeat does not finish {context}"
        );
    }
}

fn is_as_before(sim: &Simulation, old: &Simulation, plan: &Plan, context: &str) {
    assert!(
        sim.records == old.records && sim.catalogue == old.catalogue,
        "not the old records {context}"
    );
    assert!(
        old.files().keys().all(|path| sim.exists(path)),
        "a file is lost {context}"
    );
    let domains = sim.domains();
    let old_domains = old.domains();
    assert!(domains.keys().eq(old_domains.keys()), "not the old domains {context}");
    for (now, was) in domains.values().zip(old_domains.values()) {
        if now.persistent.xml() != was.persistent.xml() {
            assert_eq!(
                meaning(&now.persistent),
                meaning(&was.persistent),
                "not the old definition {context}"
            );
        }
        let stopping = plan
            .report
            .decisions
            .iter()
            .any(|it| it.snapshot.request.as_ref().unwrap().verb.as_deref() == Some("stop"));
        if was.state == State::Running && !stopping {
            assert_eq!(now.state, State::Running, "the guest does not run again {context}");
        }
        if was.state == State::Off && plan.disruption() == Disruption::Reimage {
            assert_eq!(now.state, State::Off, "the new root still runs {context}");
        }
    }
}

/// Only damage from outside may stop an undo.
fn says_how_to_repair(sim: &Simulation, old: &Simulation, operation: &Operation, context: &str) {
    let old_domains = old.domains();
    let drives = old_domains
        .values()
        .flat_map(|domain| domain.definitions())
        .flat_map(|it| &it.drives);
    let damaged = drives.flat_map(|drive| &drive.path).any(|path| !old.exists(path));
    let problem = operation.problem.as_ref().unwrap();
    assert!(damaged, "{problem} {context}");
    assert!(problem.message.contains("to repair it, run"), "{problem} {context}");
    assert!(
        old.files().keys().all(|path| sim.exists(path)),
        "a file is lost {context}"
    );
}
