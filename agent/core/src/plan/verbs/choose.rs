//! The planner of each request.

use super::adopt::Adopt;
use super::attach_disk::AttachDisk;
use super::contract::VerbPlanner;
use super::delete::Delete;
use super::detach_disk::DetachDisk;
use super::eject_iso::EjectIso;
use super::insert_iso::InsertIso;
use super::label::Label;
use super::prune_images::PruneImages;
use super::put::Put;
use super::rebuild::Rebuild;
use super::release::Release;
use super::remove_iso::RemoveIso;
use super::resize_disk::ResizeDisk;
use super::restart::Restart;
use super::rollback::Rollback;
use super::start::Start;
use super::stop::Stop;
use super::update::Update;
use crate::record::Shelf;
use crate::request::{Command, Request, Task};

pub fn of(request: &Request) -> Box<dyn VerbPlanner + '_> {
    match &request.command {
        Command::Workspace(_, task) => of_task(request, task),
        Command::PutIso { name, digest, url } => Box::new(Put {
            shelf: Shelf::Isos,
            name,
            digest,
            url: url.as_ref(),
        }),
        Command::PutImage { name, digest, url } => Box::new(Put {
            shelf: Shelf::Images,
            name,
            digest,
            url: url.as_ref(),
        }),
        Command::RemoveIso { name, eject: _ } => Box::new(RemoveIso { name }),
        Command::PruneImages { all } => Box::new(PruneImages { all: *all }),
    }
}

fn of_task<'a>(request: &'a Request, task: &'a Task) -> Box<dyn VerbPlanner + 'a> {
    match task {
        Task::Start {
            spec,
            secrets,
            rebuild_key,
        } => Box::new(Start {
            spec: spec.as_ref(),
            secrets,
            rebuild_key: rebuild_key.as_ref().filter(|key| !key.is_empty()),
            given_ceiling: request.ceiling,
        }),
        Task::Update { spec, unset } => Box::new(Update {
            spec: spec.as_ref(),
            unset,
            given_ceiling: request.ceiling,
        }),
        Task::Restart => Box::new(Restart),
        // Whether to hibernate is policy's decision, which gets the flag as a fact.
        Task::Stop {
            if_exists,
            hibernate: _,
        } => Box::new(Stop { if_exists: *if_exists }),
        Task::Rebuild { spec } => Box::new(Rebuild { spec: spec.as_ref() }),
        Task::Rollback => Box::new(Rollback),
        Task::AttachDisk { disk, next_boot } => Box::new(AttachDisk {
            disk,
            next_boot: *next_boot,
        }),
        Task::DetachDisk {
            serial,
            next_boot,
            delete,
        } => Box::new(DetachDisk {
            serial,
            next_boot: *next_boot,
            delete: *delete,
        }),
        Task::ResizeDisk { serial, size } => Box::new(ResizeDisk { serial, size: *size }),
        Task::Delete { disks } => Box::new(Delete { disks: *disks }),
        Task::Label { set, remove } => Box::new(Label { set, remove }),
        Task::Adopt => Box::new(Adopt),
        Task::Release => Box::new(Release),
        Task::InsertIso { iso, target } => Box::new(InsertIso {
            iso,
            drive: target.as_ref(),
        }),
        Task::EjectIso { target } => Box::new(EjectIso { drive: target.as_ref() }),
    }
}
