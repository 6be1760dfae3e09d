use hostler_core::record::Secrets;
use hostler_core::request::{Command, Request, Task};
use hostler_core::spec::Spec;

use super::specs;
use super::words::{digest, even, nth, sensitive, some, value};

pub const DISRUPTIONS: &str = "none live shutdown reimage destroy";

pub fn requests() -> Vec<Request> {
    let tasks = tasks().into_iter();
    let on_workspaces = tasks.map(|task| Command::Workspace(value("dev"), Box::new(task)));
    let commands = on_workspaces.chain(store_commands());
    let request = |(number, command)| Request {
        command,
        ceiling: even(number).then(|| nth(DISRUPTIONS, number)),
        force: nth("by-policy now never", number),
        timeout: (!even(number)).then(|| value("45s")),
        expect_plan: None,
        claim: None,
        overrides: None,
    };
    commands.enumerate().map(request).collect()
}

fn tasks() -> Vec<Task> {
    let mut tasks = vec![
        Task::Start {
            spec: Some(specs::full(0)),
            secrets: [(value("TOKEN"), sensitive("a secret of a request"))].into(),
            rebuild_key: some("second"),
        },
        Task::Start {
            spec: None,
            secrets: Secrets::new(),
            rebuild_key: None,
        },
        Task::Rollback,
        Task::ResizeDisk {
            serial: value("home"),
            size: value("60GiB"),
        },
        Task::Label {
            set: specs::labels(),
            remove: vec![value("old")],
        },
        Task::Adopt,
        Task::Release,
    ];
    let specs = (1..5).map(specs::full).chain([specs::hollow(), Spec::default()]);
    tasks.extend(specs.map(Some).chain([None]).map(|spec| Task::Rebuild { spec }));
    tasks.extend([some("delete"), some("keep"), None].map(|disks| Task::Delete { disks }));
    for flag in [true, false] {
        tasks.extend([
            Task::Stop {
                hibernate: flag,
                if_exists: !flag,
            },
            Task::AttachDisk {
                disk: if flag { specs::disk(1) } else { specs::bare_disk() },
                next_boot: flag,
            },
            Task::DetachDisk {
                serial: value("home"),
                next_boot: flag,
                delete: !flag,
            },
            Task::InsertIso {
                iso: value("tools"),
                target: flag.then(|| value("sda")),
            },
            Task::EjectIso {
                target: flag.then(|| value("sdb")),
            },
        ]);
    }
    tasks
}

fn store_commands() -> Vec<Command> {
    let mut commands = Vec::new();
    for flag in [true, false] {
        commands.extend([
            Command::PutIso {
                name: value("tools"),
                digest: digest("tools"),
                url: flag.then(|| value("https://example.org/tools.iso")),
            },
            Command::RemoveIso {
                name: value("tools"),
                eject: flag,
            },
            Command::PutImage {
                name: value("base"),
                digest: digest("base"),
                url: flag.then(|| value("https://example.org/base.qcow2")),
                format: None,
                user: None,
            },
            Command::PruneImages { all: flag },
        ]);
    }
    commands
}
