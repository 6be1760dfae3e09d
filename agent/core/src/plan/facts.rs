//! The one builder of the facts that plugins see, for every hook.

use super::context::{Context, Inputs};
use super::desired::Desired;
use super::section::Section;
use super::spec_facts::spec_facts;
use crate::domain::{Definition, Drive, State};
use crate::effect::Effect;
use crate::facts::{self, Facts};
use crate::names::{HostPath, Name};
use crate::observed::HostConfig;
use crate::policy::Purpose;
use crate::record::{Disk, Origin, Record};
use crate::request::{Command, Disruption, Force, Request, Task, Verb};
use crate::roles;
use crate::session::Visit;
use crate::units::keywords;

keywords!(DiskRole { Root = "root", Managed = "managed", External = "external" });

impl DiskRole {
    fn of(disk: &Disk) -> Self {
        if disk.is_managed() {
            Self::Managed
        } else {
            Self::External
        }
    }

    /// A drive is a data disk that is `recorded` under its serial, the root, or else somebody's external one.
    fn of_drive<'a>(definition: &Definition, drive: &Drive, recorded: impl Fn(&str) -> Option<&'a Disk>) -> Self {
        let root = roles::boot_disk(&definition.drives, |serial| recorded(serial).is_some());
        match drive.serial.as_deref().and_then(recorded) {
            Some(disk) => Self::of(disk),
            None if root == Some(drive) => Self::Root,
            None => Self::External,
        }
    }
}

pub struct FactsBuilder<'a> {
    inputs: Inputs<'a>,
    desired: &'a Desired,
}

impl<'a> FactsBuilder<'a> {
    pub fn new(inputs: Inputs<'a>, desired: &'a Desired) -> Self {
        Self { inputs, desired }
    }

    /// For `shutdown` and `escalate`.
    pub fn for_shutdown(&self, purpose: Purpose) -> Facts {
        with_purpose(self.about(self.present_definition()), purpose)
    }

    /// For `shutdown` and `escalate`, when an undo takes down the guest that the plan has booted.
    pub fn for_undo_of_boot(&self, purpose: Purpose) -> Facts {
        with_purpose(self.about(self.desired.persistent()), purpose)
    }

    pub fn for_iso(&self, iso: facts::Iso) -> Facts {
        Facts {
            iso: Some(iso),
            ..self.about(self.present_definition())
        }
    }

    /// `observed` has what is known of the drive's file. What the plan says of the drive is added to it.
    pub fn for_storage(&self, definition: &Definition, drive: &Drive, observed: facts::Disk) -> Facts {
        Facts {
            disk: Some(self.drive(definition, drive, observed)),
            ..self.about(self.present_definition())
        }
    }

    /// `final_state` is the guest's once the plan has run.
    pub fn for_admit(&self, section: &Section, final_state: State) -> Facts {
        let Inputs { context, ceiling, .. } = self.inputs;
        let record = self.inputs.old_record().unwrap_or(&self.desired.record);
        let workspace = match &self.inputs.workspace.domain {
            Some(domain) => self.workspace(record, domain.current()),
            None => facts::Workspace {
                disks: Some(self.lost_disks(None)).filter(|disks| !disks.is_empty()),
                spec: Some(spec_facts(record)),
                ..recorded_facts(record, State::Absent)
            },
        };
        let planned = (!self.desired.disposition.ends_workspace()).then(|| self.as_planned(final_state));
        Facts {
            workspace: Some(workspace),
            ..admission(context, ceiling, section, planned)
        }
    }

    fn present_definition(&self) -> &Definition {
        let domain = self.inputs.workspace.domain.as_ref();
        domain.map_or(self.desired.persistent(), |domain| domain.current())
    }

    /// The request, the host, and the workspace with the devices of `definition`.
    fn about(&self, definition: &Definition) -> Facts {
        let mut workspace = self.workspace(&self.desired.record, definition);
        // A spec that drops a label such as `protected` does not lift it from its own operation.
        if let (Some(labels), Some(old)) = (&mut workspace.labels, self.inputs.old_record()) {
            let old_labels = old.labels.iter();
            labels.extend(old_labels.map(|(key, value)| (key.to_string(), value.to_string())));
        }
        Facts {
            workspace: Some(workspace),
            ..request_and_host(self.inputs.context, self.inputs.ceiling)
        }
    }

    fn workspace(&self, record: &Record, definition: &Definition) -> facts::Workspace {
        let describe = |drive| self.drive(definition, drive, facts::Disk::default());
        let mut disks: Vec<facts::Disk> = definition.disks().map(describe).collect();
        disks.extend(self.lost_disks(Some(definition)));
        defined_facts(record, self.inputs.state(), definition, disks)
    }

    /// The disks that the plan deletes, and that `definition` does not have.
    fn lost_disks(&self, definition: Option<&Definition>) -> Vec<facts::Disk> {
        let is_defined =
            |disk: &Disk| definition.is_some_and(|it| roles::drive_with_serial(it, &disk.serial).is_some());
        let lost = self.desired.disks_to_delete.iter().filter(|disk| !is_defined(disk));
        lost.map(|disk| self.with_history(Some(&disk.path), data_disk(disk, false)))
            .collect()
    }

    /// A data disk of the record before the plan counts, and so does one of the record after it.
    fn drive(&self, definition: &Definition, drive: &Drive, observed: facts::Disk) -> facts::Disk {
        let recorded = |serial: &str| self.desired.data_disk(self.inputs, serial);
        let role = DiskRole::of_drive(definition, drive, recorded);
        let is_doomed = |disk: &Disk| drive.serial.as_deref() == Some(&*disk.serial);
        let survives = match role {
            DiskRole::Root => !self.desired.ends_root() || self.desired.record.origin == Origin::Adopted,
            DiskRole::Managed => !self.desired.disks_to_delete.iter().any(is_doomed),
            DiskRole::External => true,
        };
        with_drive(self.with_history(drive.path.as_ref(), observed), drive, role, survives)
    }

    /// Adds when the disk was last captured. What this plan captures does not count.
    fn with_history(&self, path: Option<&HostPath>, disk: facts::Disk) -> facts::Disk {
        let (Some(record), Some(path)) = (self.desired.record_before(self.inputs), path) else {
            return disk;
        };
        let layers = &self.desired.record.layers;
        let known = layers.chain(path).find(|layer| record.holds(layer)).unwrap_or(path);
        facts::Disk {
            last_snapshot: record.last_snapshot_of(known),
            last_backup: record.last_backup_of(known),
            ..disk
        }
    }

    fn as_planned(&self, state: State) -> facts::Workspace {
        let record = &self.desired.record;
        let defined = self.inputs.workspace.domain.as_ref().map(|domain| &domain.persistent);
        let memory = record.spec.memory.or(defined.map(|defined| defined.memory));
        facts::Workspace {
            cpus: record.spec.cpus.or(defined.map(|defined| defined.cpus)),
            memory: memory.map(|memory| memory.0),
            disks: Some(record.attached_disks().map(|disk| data_disk(disk, true)).collect()),
            spec: Some(spec_facts(record)),
            ..recorded_facts(record, state)
        }
    }
}

pub fn for_admit_of_stores(context: &Context, ceiling: Disruption, section: &Section) -> Facts {
    admission(context, ceiling, section, None)
}

/// A session is shown as a plan with one effect and no step, which leaves the workspace as it is.
pub fn for_admit_of_session(visit: &Visit, host: &HostConfig) -> Facts {
    let Visit { record, live, .. } = *visit;
    let describe = |drive| {
        let role = DiskRole::of_drive(live, drive, |serial| record.disk(serial));
        with_drive(facts::Disk::default(), drive, role, true)
    };
    let workspace = defined_facts(record, visit.state, live, live.disks().map(describe).collect());
    Facts {
        request: Some(plain_request(visit.access.verb(), visit.caller, visit.time / 1000)),
        host: Some(named(host)),
        plan: Some(facts::Plan {
            disruption: Some(Disruption::None.to_string()),
            steps: Some(Vec::new()),
            effects: Some(vec![effect(&visit.access.effect(&record.name))]),
            workspace: Some(workspace.clone()),
        }),
        workspace: Some(workspace),
        ..Facts::default()
    }
}

fn defined_facts(record: &Record, state: State, definition: &Definition, disks: Vec<facts::Disk>) -> facts::Workspace {
    facts::Workspace {
        cpus: Some(definition.cpus),
        memory: Some(definition.memory.0),
        has_acpi: Some(definition.has_acpi),
        has_agent_channel: Some(definition.has_agent_channel),
        agent_connected: Some(definition.agent_connected && state.is_active()),
        disks: Some(disks),
        spec: Some(spec_facts(record)),
        ..recorded_facts(record, state)
    }
}

fn with_drive(disk: facts::Disk, drive: &Drive, role: DiskRole, survives: bool) -> facts::Disk {
    facts::Disk {
        role: Some(role.to_string()),
        serial: Some(drive.serial.as_ref().unwrap_or(&drive.target).clone()),
        path: drive.path.as_ref().map(HostPath::to_string),
        format: Some(drive.format.clone()),
        read_only: Some(drive.read_only),
        survives: Some(survives),
        ..disk
    }
}

/// A workspace as its record describes it, with no disks, no spec and nothing that only libvirt knows.
pub fn recorded_facts(record: &Record, state: State) -> facts::Workspace {
    let stop = record.spec.stop.clone().unwrap_or_default();
    let labels = record.labels.iter();
    facts::Workspace {
        name: Some(record.name.to_string()),
        state: Some(state.to_string()),
        adopted: Some(record.origin == Origin::Adopted),
        labels: Some(
            labels
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect(),
        ),
        cpus: record.spec.cpus,
        memory: record.spec.memory.map(|memory| memory.0),
        stop_timeout_ms: stop.timeout.map(|timeout| timeout.as_millis()),
        stop_force: stop.force.map(|force| force.to_string()),
        ..facts::Workspace::default()
    }
}

fn data_disk(disk: &Disk, survives: bool) -> facts::Disk {
    facts::Disk {
        role: Some(DiskRole::of(disk).to_string()),
        serial: Some(disk.serial.to_string()),
        path: Some(disk.path.to_string()),
        format: Some(disk.format.to_string()),
        read_only: Some(disk.read_only),
        survives: Some(survives),
        ..facts::Disk::default()
    }
}

/// A request with no options.
fn plain_request(verb: Verb, caller: &str, time: i64) -> facts::Request {
    facts::Request {
        verb: Some(verb.to_string()),
        caller: Some(caller.to_owned()),
        time: Some(time),
        max_disruption: Some(Disruption::None.to_string()),
        force: Some(false),
        never_force: Some(false),
        hibernate: Some(false),
        timeout_ms: None,
        eject: Some(false),
        purpose: None,
        undoing: Some(false),
        recovering: Some(false),
    }
}

fn request_and_host(context: &Context, ceiling: Disruption) -> Facts {
    let request = context.request;
    Facts {
        request: Some(facts::Request {
            max_disruption: Some(ceiling.to_string()),
            force: Some(request.force == Force::Now),
            never_force: Some(request.force == Force::Never),
            hibernate: Some(request.task().is_some_and(Task::asks_to_hibernate)),
            timeout_ms: request.timeout.map(|timeout| timeout.as_millis()),
            eject: Some(lets_eject(request)),
            ..plain_request(request.verb().acts_as(), context.caller, context.now)
        }),
        host: Some(named(context.host)),
        ..Facts::default()
    }
}

/// The rest of the host is added from a [census](crate::census).
fn named(host: &HostConfig) -> facts::Host {
    facts::Host {
        name: Some(host.hostname.clone()),
        ..facts::Host::default()
    }
}

/// A verb that brings the drives into line with a spec ejects what the spec leaves out.
fn lets_eject(request: &Request) -> bool {
    match &request.command {
        Command::RemoveIso { eject, .. } => *eject,
        _ => request.verb().traits().may_eject,
    }
}

fn with_purpose(mut facts: Facts, purpose: Purpose) -> Facts {
    facts.request.get_or_insert_default().purpose = Some(purpose.to_string());
    facts
}

/// All that `admit` is told but the present state of the workspace, and the census.
fn admission(context: &Context, ceiling: Disruption, section: &Section, planned: Option<facts::Workspace>) -> Facts {
    let mut snapshot = request_and_host(context, ceiling);
    let steps = section.steps.iter().map(|step| facts::Step {
        kind: Some(step.action.kind().to_string()),
        summary: Some(step.summary.clone()),
        disruption: Some(step.disruption.to_string()),
    });
    snapshot.plan = Some(facts::Plan {
        disruption: Some(section.steps.disruption().to_string()),
        steps: Some(steps.collect()),
        effects: Some(section.effects.iter().map(effect).collect()),
        workspace: planned,
    });
    snapshot
}

fn effect(effect: &Effect) -> facts::Effect {
    facts::Effect {
        workspace: effect.workspace.as_ref().map(Name::to_string),
        kind: Some(effect.kind.to_string()),
        subject: Some(effect.subject.clone()),
        before: effect.before.clone(),
        after: effect.after.clone(),
        when: Some(effect.when.to_string()),
        disruption: Some(effect.disruption.to_string()),
        loses_data: Some(effect.loses_data),
    }
}
