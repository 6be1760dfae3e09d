//! One file for each verb: its ceiling, what it must observe, and what it wants.

mod adopt;
mod apply;
mod attach_disk;
mod begin_backup;
mod claim;
mod clone;
mod contract;
mod converge;
mod create_snapshot;
mod delete;
mod described;
mod detach_disk;
mod eject_iso;
mod finish_backup;
mod identity;
mod insert_iso;
mod label;
mod listed;
mod move_disk;
mod prune_images;
mod publish_image;
mod pull_image;
mod put;
mod rebuild;
mod release;
mod remove_image;
mod remove_iso;
mod remove_snapshot;
mod renamed;
mod resize_disk;
mod restart;
mod restore_backup;
mod restore_snapshot;
mod resume;
mod rollback;
mod start;
mod stop;
mod unset;
mod update;

pub use self::contract::{Filesystems, Needs, VerbPlanner};
pub use self::identity::intent;
pub use self::renamed::domain_was_renamed;
use crate::record::Shelf;
use crate::request::{Command, Request, Task};

/// The planner of the request.
pub fn of(request: &Request) -> Box<dyn VerbPlanner + '_> {
    match &request.command {
        Command::Workspace(_, task) => of_task(request, task),
        Command::PutIso { name, digest, url } => Box::new(put::Put {
            shelf: Shelf::Isos,
            name,
            digest,
            url: url.as_ref(),
            format: None,
            sha512: None,
            user: None,
        }),
        Command::PutImage {
            name,
            digest,
            url,
            format,
            user,
        } => Box::new(put::Put {
            shelf: Shelf::Images,
            name,
            digest,
            url: url.as_ref(),
            format: *format,
            sha512: None,
            user: user.as_ref(),
        }),
        // The agent has looked the origin up.
        Command::PullImage {
            name,
            origin: _,
            format,
            user,
        } => Box::new(pull_image::PullImage {
            name,
            format: *format,
            user: user.as_ref(),
        }),
        Command::RemoveIso { name, eject: _ } => Box::new(remove_iso::RemoveIso { name }),
        Command::RemoveImage { name } => Box::new(remove_image::RemoveImage { name }),
        Command::PruneImages { all } => Box::new(prune_images::PruneImages { all: *all }),
    }
}

fn of_task<'a>(request: &'a Request, task: &'a Task) -> Box<dyn VerbPlanner + 'a> {
    match task {
        Task::Start {
            spec,
            secrets,
            rebuild_key,
        } => Box::new(start::Start {
            spec: spec.as_ref(),
            secrets,
            rebuild_key: rebuild_key.as_ref().filter(|key| !key.is_empty()),
            given_ceiling: request.ceiling,
        }),
        Task::Update { spec, unset } => Box::new(update::Update {
            spec: spec.as_ref(),
            unset,
            given_ceiling: request.ceiling,
        }),
        Task::Apply {
            spec,
            unset,
            detach,
            secrets,
            rebuild_key,
            power,
        } => Box::new(apply::Apply {
            spec,
            unset,
            detach,
            secrets,
            rebuild_key: rebuild_key.as_ref(),
            power: *power,
            given_ceiling: request.ceiling,
        }),
        Task::Restart => Box::new(restart::Restart),
        // Whether to hibernate is policy's decision, which gets the flag as a fact.
        Task::Stop {
            if_exists,
            hibernate: _,
        } => Box::new(stop::Stop { if_exists: *if_exists }),
        Task::Rebuild { spec } => Box::new(rebuild::Rebuild { spec: spec.as_ref() }),
        Task::Rollback => Box::new(rollback::Rollback),
        Task::AttachDisk { disk, next_boot } => Box::new(attach_disk::AttachDisk {
            disk,
            next_boot: *next_boot,
        }),
        Task::MoveDisk {
            source,
            disk,
            next_boot,
        } => Box::new(move_disk::MoveDisk {
            source,
            disk,
            next_boot: *next_boot,
        }),
        Task::DetachDisk {
            serial,
            next_boot,
            delete,
        } => Box::new(detach_disk::DetachDisk {
            serial,
            next_boot: *next_boot,
            delete: *delete,
        }),
        Task::ResizeDisk { serial, size } => Box::new(resize_disk::ResizeDisk { serial, size: *size }),
        Task::Delete { disks } => Box::new(delete::Delete { disks: *disks }),
        Task::Label { set, remove } => Box::new(label::Label { set, remove }),
        Task::Adopt | Task::AdoptWithLabels { .. } => Box::new(adopt::Adopt),
        Task::Release => Box::new(release::Release),
        Task::InsertIso { iso, target } => Box::new(insert_iso::InsertIso {
            iso,
            drive: target.as_ref(),
        }),
        Task::EjectIso { target } => Box::new(eject_iso::EjectIso { drive: target.as_ref() }),
        Task::Drain { .. } => Box::new(stop::Stop { if_exists: true }),
        Task::Resume { keep_trying: _ } => Box::new(resume::StartIfDue::Drained),
        Task::Revive => Box::new(resume::StartIfDue::OnDuty),
        Task::CreateSnapshot { snapshot } => Box::new(create_snapshot::CreateSnapshot {
            name: snapshot.as_ref(),
        }),
        Task::RemoveSnapshot { snapshot } => Box::new(remove_snapshot::RemoveSnapshot { name: snapshot }),
        Task::RestoreSnapshot { snapshot } => Box::new(restore_snapshot::RestoreSnapshot { name: snapshot }),
        Task::Clone { source, snapshot } => Box::new(clone::CloneWorkspace {
            source,
            snapshot: snapshot.as_ref(),
        }),
        Task::PublishImage { image, snapshot } => Box::new(publish_image::PublishImage {
            image,
            snapshot: snapshot.as_ref(),
        }),
        Task::BeginBackup { id, external } => Box::new(begin_backup::BeginBackup {
            id,
            external: *external,
        }),
        Task::FinishBackup { id, is_whole } => Box::new(finish_backup::FinishBackup {
            id,
            is_whole: *is_whole,
        }),
        Task::RestoreBackup { manifest, spec } => Box::new(restore_backup::RestoreBackup { manifest, spec }),
    }
}
