use hostler_core::domain::{Edit, Part};
use hostler_core::names::HostPath;
use hostler_core::plan::{Action, Condition, DomainAction, FileAction, Plan, Source, Step, Tray};
use hostler_core::policy::Answer;
use hostler_core::record::{Change, Shelf};
use hostler_core::spec::{CloneMode, Format};

use super::requests::DISRUPTIONS;
use super::words::{digest, even, nth, sensitive, some, value};
use super::{facts, records, specs};

/// Has every action as a step's own, and as an undo.
pub fn every_action() -> Plan {
    let mut actions = other_actions();
    actions.extend(file_actions().into_iter().map(Action::File));
    actions.extend(domain_actions().into_iter().map(Action::Domain));
    let undos = actions.iter().rev().cloned().map(Some);
    let steps = actions.iter().cloned().zip(undos).enumerate();
    let steps = steps.map(|(number, (action, undo))| step(number, action, undo));
    plan(steps.collect(), 30)
}

/// Cannot be undone. Its path is longer than any that a caller may give.
pub fn with_a_long_path() -> Plan {
    let folder: HostPath = value(&format!("/{}", "d".repeat(3983)));
    let remove = Action::Remove(folder.join("dev").join("root-0123abcd.qcow2"));
    let mut step = step(0, remove, None);
    let loads = vec![(value("sda"), some("/srv/tools.iso")), (value("sdb"), None)];
    step.condition = Some(Condition::TrayStaysLocked(loads));
    plan(vec![step], 0)
}

pub fn plan(steps: Vec<Step>, undoable: usize) -> Plan {
    Plan {
        steps,
        undoable,
        ..Plan::default()
    }
}

pub fn step(number: usize, action: Action, undo: Option<Action>) -> Step {
    Step {
        workspace: even(number).then(|| value("dev")),
        renamed_domain: None,
        summary: format!("step {number}"),
        disruption: nth(DISRUPTIONS, number),
        action,
        undo,
        condition: None,
        guards: Vec::new(),
        forbids_force: false,
    }
}

fn other_actions() -> Vec<Action> {
    let change_medium = |file, tray| Action::ChangeMedium {
        target: value("sda"),
        file,
        element: value("<disk device='cdrom'/>"),
        tray,
    };
    let changes = vec![
        Change::Save(Box::new(records::retired())),
        Change::Forget(value("old")),
        Change::List(records::entries().remove(0)),
        Change::Unlist(Shelf::Images, value("base")),
    ];
    vec![
        Action::ShutDown {
            how: facts::graceful(true),
            facts: Box::new(facts::hollow()),
        },
        Action::StopNewRoot {
            facts: Box::new(facts::hollow()),
        },
        Action::AwaitOff { timeout: value("1h") },
        change_medium(some("/srv/tools.iso"), Tray::Force),
        change_medium(None, Tray::Leave),
        change_medium(None, Tray::Ask(Box::new(facts::hollow()))),
        Action::DeliverSecrets { windows: true },
        Action::DeliverSecrets { windows: false },
        Action::AwaitReady(specs::ready(0)),
        Action::Commit(changes),
        Action::Remove(value("/srv/dev/seed-0.iso")),
        Action::RemoveIfBlank(value("/srv/dev/disk-new.raw")),
        Action::Unstore(Shelf::Isos, digest("tools")),
    ]
}

fn file_actions() -> Vec<FileAction> {
    let store = |shelf, source| FileAction::Store {
        shelf,
        digest: digest("stored"),
        source,
        format: None,
    };
    let create_root = |size, clone| FileAction::CreateRoot {
        path: value("/srv/dev/root-1.qcow2"),
        image: digest("image"),
        size,
        clone,
    };
    vec![
        store(Shelf::Images, Source::Path(value("/srv/base.raw"))),
        store(Shelf::Images, Source::Url(value("https://example.org/base.qcow2"))),
        store(Shelf::Isos, Source::Upload),
        FileAction::MakeFolder(value("/srv/dev")),
        FileAction::RemoveFolder(value("/srv/old")),
        create_root(some("100GiB"), CloneMode::Linked),
        create_root(None, CloneMode::Full),
        FileAction::CreateDisk {
            path: value("/srv/dev/disk-new.raw"),
            format: Format::Raw,
            size: value("1MiB"),
        },
        FileAction::WriteMedium {
            path: value("/srv/dev/seed-1.iso"),
            label: value("cidata"),
            files: vec![(value("user-data"), sensitive("I2Nsb3VkLWNvbmZpZw=="))],
        },
        FileAction::WriteFile {
            path: value("/srv/dev/ignition-1.json"),
            content: sensitive("{}"),
        },
    ]
}

fn domain_actions() -> Vec<DomainAction> {
    let edits = vec![
        Edit::new(Part::all("vcpu"), ["<vcpu>4</vcpu>"]),
        Edit::new(Part::of_type("devices/graphics", "vnc"), ["<graphics type='vnc'/>"]),
        Edit::remove(Part::drive("vdb")),
    ];
    let permit = facts::decision(4, Answer::Force).force_permit().unwrap();
    vec![
        DomainAction::Define {
            xml: value("<domain/>"),
        },
        DomainAction::Redefine(edits),
        DomainAction::Undefine {
            uuid: value("6f1c2d3e-0000-4000-8000-000000000001"),
        },
        DomainAction::Boot {
            root: some("/srv/dev/root-1.qcow2"),
        },
        DomainAction::Boot { root: None },
        DomainAction::Resume,
        DomainAction::Hibernate,
        DomainAction::PowerOff(permit),
        DomainAction::Plug {
            target: value("vdb"),
            element: value("<disk/>"),
        },
        DomainAction::Unplug { target: value("vdc") },
        DomainAction::Grow {
            path: value("/srv/dev/disk-home.qcow2"),
            format: Format::Qcow2,
            size: value("60GiB"),
        },
    ]
}
