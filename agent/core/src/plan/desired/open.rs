//! Where a verb begins: a workspace as it is, one that is adopted on the way, or one that is yet to be defined.

use super::rewrite::{Base, Rewrite};
use super::state::Desired;
use super::{folder, platform, spec, take_in};
use crate::domain::Domain;
use crate::names::{Name, PlainName};
use crate::observed::{Description, ObservedWorkspace};
use crate::plan::context::Inputs;
use crate::problem::{Problem, Reason, SubjectKind};
use crate::record::{Disk, Origin, Record};
use crate::remedy::CommandLine;
use crate::spec::Spec;
use crate::text;

/// Only a domain that exists can give a workspace a name that is not plain.
pub fn has_impossible_name(workspace: &ObservedWorkspace) -> bool {
    workspace.record.is_none() && workspace.domain.is_none() && workspace.name.parse::<PlainName>().is_err()
}

/// `known` are the workspaces that the name may be a slip for.
pub fn not_found(workspace: &ObservedWorkspace, known: &[Name]) -> Problem {
    let name = &workspace.name;
    let problem = match name.parse::<PlainName>() {
        Err(invalid) if has_impossible_name(workspace) => {
            Problem::invalid(format!("name: no domain has it, and {invalid}"))
        }
        _ => Problem::new(Reason::NotFound, format!("there is no workspace `{name}`")),
    };
    let mut problem = problem.about(SubjectKind::Workspace, name);
    if workspace.domain.is_some() {
        return problem.advise(CommandLine::hostler("adopt", name, &[]), |adopt| {
            format!("a domain has that name, and {adopt} takes it on")
        });
    }
    let kept = workspace.record.as_ref().map(kept_data_in_words).unwrap_or_default();
    if !kept.is_empty() {
        // That would destroy data, so it is no remedy for a program to run.
        let delete = CommandLine::hostler("delete", name, &["--delete-disks"]);
        problem.message += &format!("; its kept {kept} go with {delete}");
    } else if let Some(nearest) = text::nearest(name, known.iter().map(|known| &**known)) {
        problem.message += &format!("; did you mean `{nearest}`?");
    }
    problem
}

/// Empty if nothing was kept.
fn kept_data_in_words(record: &Record) -> String {
    let serials: Vec<&str> = record.disks.iter().map(|disk| &*disk.serial).collect();
    let snapshots: Vec<&str> = record.snapshots.iter().map(|snapshot| &*snapshot.name).collect();
    text::named_lists(&[("disks", &serials), ("snapshots", &snapshots)])
}

/// A workspace whose domain exists.
pub fn existing(inputs: Inputs) -> Result<Desired, Problem> {
    if !inputs.is_known() {
        return Err(not_found(inputs.workspace, &inputs.world().known_names));
    }
    adopting(inputs)
}

/// As [`existing`], and it takes on a domain that is no workspace yet.
pub fn adopting(inputs: Inputs) -> Result<Desired, Problem> {
    let name = inputs.name();
    let Some(domain) = &inputs.workspace.domain else {
        return Err(domain_is_gone(inputs));
    };
    let mut record = match inputs.old_record() {
        Some(record) => record.clone(),
        None => adopted_record(inputs, domain)?,
    };
    if record.origin == Origin::Managed && record.uuid != domain.persistent.uuid {
        let problem = Problem::wrong_state(format!("the domain `{name}` is not the one that Hostler made"));
        return Err(problem.advise(CommandLine::hostler("release", name, &[]), |release| {
            format!("undefine it, or run {release}")
        }));
    }
    record.uuid.clone_from(&domain.persistent.uuid);
    let desired = Desired::new(record, Rewrite::new(Base::Existing, domain.persistent.clone()));
    let mut desired = take_in::reconcile(inputs, domain, desired);
    if let (Description::Ignored(why), None) = (&inputs.workspace.description, inputs.old_record()) {
        desired = desired.with_warning(why);
    }
    if domain.autostart {
        let disable = CommandLine::virsh(&["autostart", "--disable", name]);
        desired = desired.with_warning(format!(
            "libvirt starts `{name}` at boot, with no storage check; run {disable} and set `autostart` in the spec"
        ));
    }
    Ok(desired)
}

fn domain_is_gone(inputs: Inputs) -> Problem {
    let name = inputs.name();
    match inputs.old_record().map(|record| record.origin) {
        None => Problem::new(Reason::NotFound, format!("libvirt has no domain `{name}`")),
        Some(Origin::Managed) => Problem::wrong_state("libvirt has lost the domain")
            .advise(CommandLine::hostler("start", name, &[]), |start| {
                format!("{start} defines it again")
            }),
        Some(_) => Problem::wrong_state("the adopted domain is gone")
            .advise(CommandLine::hostler("delete", name, &["--keep-disks"]), |delete| {
                format!("{delete} forgets it")
            }),
    }
}

/// For a plan that leaves the domain's definition alone, or finds none.
pub fn record_only(record: Record) -> Result<Desired, Problem> {
    Ok(Desired::new(record, Rewrite::none()?))
}

/// A workspace with `given` laid over its spec. An absent one is created, and a lost domain is defined again.
pub fn or_create(inputs: Inputs, given: Option<&Spec>) -> Result<Desired, Problem> {
    let name = inputs.name();
    if inputs.has_domain() && !inputs.is_known() {
        let problem = Problem::wrong_state(format!("the domain `{name}` is not Hostler's"));
        return Err(problem.advise(CommandLine::hostler("adopt", name, &[]), |adopt| {
            format!("{adopt} takes it on")
        }));
    }
    let record = match inputs.old_record() {
        Some(record) if record.origin == Origin::Managed && !inputs.has_domain() => record.clone(),
        None if !inputs.has_domain() => managed_record(inputs, given)?,
        _ => return spec::lay_over(inputs, existing(inputs)?, given),
    };
    let mut desired = spec::lay_over(inputs, record_only(record)?, given)?;
    if inputs.old_record().is_none() {
        folder::check_is_vacant(inputs, &desired.record)?;
        let kept = kept_data_in_words(&desired.record);
        if !kept.is_empty() {
            desired = desired.with_warning(format!(
                "`{name}` gets the {kept} that were kept when that name was last deleted"
            ));
        }
    }
    platform::define(inputs, desired)
}

/// The files that were handed over with a released domain, and that may still be there.
pub fn has_released_files(inputs: Inputs) -> bool {
    let released = inputs
        .workspace
        .record
        .iter()
        .filter(|record| record.origin == Origin::Released);
    let mut roots = released.flat_map(Record::roots).filter(|root| root.image.is_some());
    roots.any(|root| !inputs.file(&root.path).is_missing())
}

/// The image is only an example, so this is no remedy for a program to run.
fn with_way_to_create(inputs: Inputs, mut problem: Problem) -> Problem {
    if problem.reason == Reason::NotFound {
        let verb = inputs.request().verb();
        let create = CommandLine::hostler(verb.as_str(), inputs.name(), &["--image", "debian-13"]);
        let joint = if problem.message.ends_with('?') { " To" } else { "; to" };
        problem.message += &format!("{joint} create it, give a spec or an image, as in {create}");
    }
    problem
}

fn managed_record(inputs: Inputs, given: Option<&Spec>) -> Result<Record, Problem> {
    let name = inputs.name();
    let Some(given) = given else {
        let problem = not_found(inputs.workspace, &inputs.world().known_names);
        return Err(with_way_to_create(inputs, problem));
    };
    if given.image.is_none() {
        return Err(Problem::invalid(format!(
            "there is no workspace `{name}`, and creating it needs `image` in the spec, or --image"
        )));
    }
    if has_released_files(inputs) {
        let delete = CommandLine::hostler("delete", name, &["--delete-disks"]);
        return Err(Problem::wrong_state(format!(
            "the root of the released workspace `{name}` is still there; choose another name, \
             or remove its files with {delete}"
        )));
    }
    let defaults = platform::with_defaults(inputs, given.clone())?;
    Ok(Record {
        spec: Spec {
            storage: None,
            labels: None,
            disks: None,
            ..defaults
        },
        ..new_record(inputs, Origin::Managed, inputs.context.nonce)
    })
}

fn adopted_record(inputs: Inputs, domain: &Domain) -> Result<Record, Problem> {
    if !domain.is_persistent {
        let name = inputs.name();
        return Err(Problem::wrong_state(format!(
            "`{name}` is a transient domain; define it first"
        )));
    }
    let mut record = new_record(inputs, Origin::Adopted, &domain.persistent.uuid);
    record.spec.machine = Some(domain.persistent.machine);
    record.spec.firmware = Some(domain.persistent.firmware);
    record.spec.secure_boot = Some(domain.persistent.secure_boot);
    Ok(record)
}

/// It takes over what an earlier workspace of that name left behind.
fn new_record(inputs: Inputs, origin: Origin, uuid: &str) -> Record {
    let (name, created) = (inputs.name(), inputs.context.now);
    let folder = inputs.host().default_folder(&inputs.workspace.folder_name);
    let blank = Record::new(name.clone(), origin, uuid.to_owned(), created, folder);
    let Some(left) = &inputs.workspace.record else {
        return blank;
    };
    let domain = inputs.workspace.domain.as_ref();
    let disks = left.disks.iter().map(|disk| Disk {
        attached: domain.is_some_and(|domain| domain.persistent.refers_to(&disk.path)),
        ..disk.clone()
    });
    let disks = disks.filter(|disk| disk.attached || disk.is_managed()).collect();
    match domain {
        Some(_) => Record {
            origin,
            uuid: blank.uuid,
            created,
            disks,
            ..left.clone()
        },
        None => Record {
            disks,
            layers: left.layers.clone(),
            snapshots: left.snapshots.clone(),
            ..blank
        },
    }
}
