//! Requests, named after the commands that send them.

use std::fmt::Debug;
use std::str::FromStr;

use hostler_core::backup::Manifest;
use hostler_core::names::Digest;
use hostler_core::record::Secrets;
use hostler_core::request::{Command, Disposal, Disruption, FinalPower, Force, Request, Task};
use hostler_core::spec::read;
use serde_json::Value;

pub fn parsed<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn task(name: &str, task: Task) -> Request {
    Request::plain(parsed(name), task)
}

pub fn command(command: Command) -> Request {
    Request::new(command)
}

pub fn forced(request: Request) -> Request {
    Request {
        force: Force::Now,
        ..request
    }
}

/// The guest has an hour to shut down, and its power is never cut.
pub fn patient(request: Request) -> Request {
    Request {
        force: Force::Never,
        timeout: Some(parsed("1h")),
        ..request
    }
}

pub fn up_to(ceiling: Disruption, request: Request) -> Request {
    Request {
        ceiling: Some(ceiling),
        ..request
    }
}

pub fn update(name: &str, spec: Value) -> Request {
    let spec = Some(read::from_value(spec).unwrap());
    task(
        name,
        Task::Update {
            spec,
            unset: Vec::new(),
        },
    )
}

pub fn apply(name: &str, power: FinalPower, spec: Value, detach: &[&str]) -> Request {
    let apply = Task::Apply {
        spec: read::from_value(spec).unwrap(),
        unset: Vec::new(),
        detach: detach.iter().map(|serial| parsed(serial)).collect(),
        secrets: Secrets::new(),
        rebuild_key: None,
        power,
    };
    task(name, apply)
}

pub fn put_image(name: &str, digest: Digest) -> Request {
    command(Command::PutImage {
        name: parsed(name),
        digest,
        url: None,
        format: None,
        user: None,
    })
}

pub fn remove_image(name: &str) -> Request {
    command(Command::RemoveImage { name: parsed(name) })
}

pub fn unset(name: &str, key: &str) -> Request {
    let unset = vec![parsed(key)];
    task(name, Task::Update { spec: None, unset })
}

pub fn detach(name: &str, serial: &str) -> Request {
    let serial = parsed(serial);
    task(
        name,
        Task::DetachDisk {
            serial,
            next_boot: false,
            delete: false,
        },
    )
}

pub fn start(name: &str) -> Request {
    start_with(name, Value::Null)
}

pub fn start_with(name: &str, spec: Value) -> Request {
    start_with_secrets(name, spec, Secrets::new())
}

pub fn start_with_secrets(name: &str, spec: Value, secrets: Secrets) -> Request {
    let spec = (!spec.is_null()).then(|| read::from_value(spec).unwrap());
    task(
        name,
        Task::Start {
            spec,
            secrets,
            rebuild_key: None,
        },
    )
}

pub fn stop(name: &str) -> Request {
    task(
        name,
        Task::Stop {
            hibernate: false,
            if_exists: false,
        },
    )
}

pub fn hibernate(name: &str) -> Request {
    task(
        name,
        Task::Stop {
            hibernate: true,
            if_exists: false,
        },
    )
}

pub const DRAIN: Task = Task::Drain {
    hibernate: false,
    for_shutdown: false,
};

pub fn rebuild(name: &str) -> Request {
    task(name, Task::Rebuild { spec: None })
}

pub fn rebuild_with(name: &str, spec: Value) -> Request {
    let spec = Some(read::from_value(spec).unwrap());
    task(name, Task::Rebuild { spec })
}

pub fn attach(name: &str, disk: Value) -> Request {
    let disk = read::typed(disk).unwrap();
    task(name, Task::AttachDisk { disk, next_boot: false })
}

pub fn resize(name: &str, serial: &str, size: &str) -> Request {
    task(
        name,
        Task::ResizeDisk {
            serial: parsed(serial),
            size: parsed(size),
        },
    )
}

pub fn detach_and_delete(name: &str, serial: &str) -> Request {
    task(
        name,
        Task::DetachDisk {
            serial: parsed(serial),
            next_boot: false,
            delete: true,
        },
    )
}

pub fn delete(name: &str, disks: Disposal) -> Request {
    task(name, Task::Delete { disks: Some(disks) })
}

pub fn label(name: &str, key: &str, value: &str) -> Request {
    let set = [(parsed(key), parsed(value))].into();
    task(
        name,
        Task::Label {
            set,
            remove: Vec::new(),
        },
    )
}

pub fn adopt(name: &str) -> Request {
    task(name, Task::Adopt)
}

pub fn put_iso(name: &str, digest: Digest) -> Request {
    command(Command::PutIso {
        name: parsed(name),
        digest,
        url: None,
    })
}

pub fn remove_iso(name: &str) -> Request {
    command(Command::RemoveIso {
        name: parsed(name),
        eject: false,
    })
}

pub fn prune_all() -> Request {
    command(Command::PruneImages { all: true })
}

pub fn snapshot(name: &str, snapshot: &str) -> Request {
    task(
        name,
        Task::CreateSnapshot {
            snapshot: Some(parsed(snapshot)),
        },
    )
}

pub fn remove_snapshot(name: &str, snapshot: &str) -> Request {
    task(
        name,
        Task::RemoveSnapshot {
            snapshot: parsed(snapshot),
        },
    )
}

pub fn restore(name: &str, snapshot: &str) -> Request {
    task(
        name,
        Task::RestoreSnapshot {
            snapshot: parsed(snapshot),
        },
    )
}

pub fn clone(source: &str, name: &str, snapshot: Option<&str>) -> Request {
    task(
        name,
        Task::Clone {
            source: parsed(source),
            snapshot: snapshot.map(parsed),
        },
    )
}

pub fn publish(name: &str, image: &str) -> Request {
    task(
        name,
        Task::PublishImage {
            image: parsed(image),
            snapshot: None,
        },
    )
}

pub fn begin_backup(name: &str, id: &str, external: bool) -> Request {
    task(
        name,
        Task::BeginBackup {
            id: parsed(id),
            external,
        },
    )
}

pub fn finish_backup(name: &str, id: &str, is_whole: bool) -> Request {
    task(
        name,
        Task::FinishBackup {
            id: parsed(id),
            is_whole,
        },
    )
}

pub fn restore_backup(name: &str, manifest: &Manifest) -> Request {
    task(
        name,
        Task::RestoreBackup {
            spec: manifest.spec.clone(),
            manifest: Box::new(manifest.clone()),
        },
    )
}
