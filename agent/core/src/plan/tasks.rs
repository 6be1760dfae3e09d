//! Which plan each verb that names a workspace gets, and what it means if the workspace or its domain is absent.

use super::declare::not_found;
use super::delete::retired;
use super::draft::Draft;
use super::{Context, Parts, Report};
use crate::limits;
use crate::observed::ObservedWorkspace;
use crate::problem::{Problem, Reason};
use crate::record::Origin;
use crate::request::Task;

pub fn plan(cx: &Context, seen: &ObservedWorkspace, task: &Task, report: &mut Report) -> Result<Parts, Problem> {
    let known = seen.current_record().is_some() || (seen.domain.is_some() && cx.site.adopts(&seen.name));
    let lost = seen.domain.is_none();
    let name = &seen.name;
    let mut draft = match task {
        Task::Start { .. } if !known && !lost => {
            return Err(Problem::wrong_state(format!(
                "the domain `{name}` is not Hostler's; `hostler adopt {name}` takes it on"
            )));
        }
        Task::Start { spec, .. }
            if lost
                && seen
                    .current_record()
                    .is_none_or(|record| record.origin == Origin::Managed) =>
        {
            Draft::create_domain(cx, seen, report, spec.as_ref())?
        }
        Task::Stop { if_exists, .. } if (*if_exists && !known) || (known && lost) => return Ok(Parts::default()),
        Task::Delete { .. } | Task::Release if !known && (!lost || seen.record.is_none()) => {
            if !lost {
                report
                    .target()
                    .notes
                    .push(format!("the domain `{name}` is not Hostler's, and was left alone"));
            }
            return Ok(Parts::default());
        }
        Task::Release => {
            return Ok(Parts {
                changes: seen.current_record().map(retired).into_iter().collect(),
                ..Parts::default()
            });
        }
        Task::Delete { .. } | Task::Label { .. } if lost => {
            let record = seen
                .record
                .clone()
                .filter(|_| known || !matches!(task, Task::Label { .. }));
            Draft::without_domain(
                cx,
                seen,
                report,
                record.ok_or_else(|| not_found(seen, &cx.world.known_names))?,
            )?
        }
        Task::Adopt if lost && !known => {
            return Err(Problem::new(
                Reason::NotFound,
                format!("libvirt has no domain `{name}`"),
            ));
        }
        _ => Draft::open(cx, seen, report, matches!(task, Task::Adopt))?,
    };
    match task {
        Task::Start {
            spec,
            secrets,
            rebuild_key,
        } => draft.start(spec.as_ref(), secrets, rebuild_key.as_ref())?,
        Task::Stop { .. } => draft.stop()?,
        Task::Rebuild { spec } => draft.replace_root(spec.as_ref(), Draft::new_root)?,
        Task::Rollback => draft.replace_root(None, Draft::previous_root)?,
        Task::AttachDisk { disk, next_boot } => draft.attach(disk, *next_boot)?,
        Task::DetachDisk {
            serial,
            next_boot,
            delete,
        } => draft.detach(serial, *next_boot, *delete)?,
        Task::ResizeDisk { serial, size } => draft.resize(serial, *size)?,
        Task::Delete { disks } => return draft.delete(*disks),
        Task::InsertIso { iso, target } => draft.insert_iso(iso, target.as_ref())?,
        Task::EjectIso { target } => draft.eject_isos(target.as_ref())?,
        Task::Label { set, remove } => {
            draft.record.labels.retain(|key, _| !remove.contains(key));
            draft.record.labels.extend(set.clone());
            limits::count("labels", draft.record.labels.len(), limits::LABELS)?;
            if lost {
                return Ok(draft.finish_record());
            }
        }
        Task::Adopt | Task::Release => {}
    }
    draft.finish()
}
