//! A new workspace whose disks come from elsewhere: from the workspace that it is a clone of, or from a backup.

use super::capture::{self, tpm_file};
use super::state::{Desired, NewFile, StateChange};
use super::{devices, disks, folder, open, platform, root};
use crate::names::{HostPath, Serial};
use crate::plan::context::{Context, Inputs};
use crate::plan::step::StateSource;
use crate::problem::{Problem, SubjectKind};
use crate::record::{Image, Record, Root, Secrets};
use crate::remedy::CommandLine;
use crate::spec::{DiskSpec, Firmware, Format, Spec};

/// What makes a guest the machine that it is to others.
pub enum Identity {
    New,
    Kept { uuid: String, instance_id: Option<String> },
}

/// The workspace without any disk. `variables` is the format of the UEFI variables that it will get.
pub fn open(inputs: Inputs, spec: &Spec, identity: &Identity, variables: Option<Format>) -> Result<Desired, Problem> {
    check_name_is_free(inputs)?;
    let mut spec = spec.clone();
    let uuid = match identity {
        Identity::Kept { uuid, .. } => uuid,
        Identity::New => {
            spec.networks.iter_mut().flatten().for_each(|nic| nic.mac = None);
            inputs.context.nonce
        }
    };
    let context = Context {
        nonce: uuid,
        ..*inputs.context
    };
    let inputs = Inputs {
        context: &context,
        ..inputs
    };
    let desired = open::or_create(inputs, Some(&spec))?;
    platform::define_for(inputs, desired, variables)
}

fn check_name_is_free(inputs: Inputs) -> Result<(), Problem> {
    let name = inputs.name();
    if inputs.has_domain() || inputs.old_record().is_some() {
        return Err(Problem::wrong_state(format!(
            "`{name}` exists already; choose another name"
        )));
    }
    let has_files = |left: &Record| !left.disks.is_empty() || left.disposable_files().next().is_some();
    if !inputs.workspace.record.as_ref().is_some_and(has_files) {
        return Ok(());
    }
    // That would destroy data, so it is no remedy for a program to run.
    let delete = CommandLine::hostler("delete", name, &["--delete-disks"]);
    Err(Problem::wrong_state(format!(
        "an earlier `{name}` has left files; choose another name, or remove them with {delete}"
    )))
}

/// Adds the sealed layers of one disk, the lowest first, and an overlay on them. Gives that overlay.
pub fn add_chain(
    inputs: Inputs,
    mut desired: Desired,
    serial: &str,
    layers: Vec<NewFile>,
) -> Result<(Desired, HostPath), Problem> {
    let paths: Vec<HostPath> = layers.iter().filter_map(NewFile::path).cloned().collect();
    if let Some(taken) = paths.iter().find(|path| inputs.workspace.folder_entries.contains(path)) {
        let problem = Problem::wrong_state(format!("{taken} exists already; move it away, or choose another name"));
        return Err(problem.about(SubjectKind::Path, taken));
    }
    for pair in paths.windows(2) {
        desired.record.layers.add(pair[1].clone(), pair[0].clone());
    }
    for layer in layers {
        desired = folder::with_file(inputs, desired, layer)?;
    }
    let last = paths
        .last()
        .ok_or_else(|| Problem::invalid(format!("`{serial}` has no layers")))?;
    let (desired, overlay) = capture::add_overlay(inputs, desired, serial, last)?;
    Ok((desired, overlay.path))
}

pub fn add_root(
    inputs: Inputs,
    desired: Desired,
    layers: Vec<NewFile>,
    image: Image,
    identity: &Identity,
) -> Result<Desired, Problem> {
    let (desired, path) = add_chain(inputs, desired, Serial::ROOT, layers)?;
    let (mut desired, ignition) = root::with_ignition(inputs, desired)?;
    let uuid = &desired.record.uuid;
    let (instance_id, machine_id) = match identity {
        Identity::Kept { instance_id, .. } => (instance_id.clone(), None),
        Identity::New => (Some(format!("hostler-{uuid}")), Some(uuid.replace('-', ""))),
    };
    let root = Root {
        path,
        format: Format::Qcow2,
        image: Some(image),
        instance_id,
        ignition,
        element: None,
        machine_id,
        ssh_keys: desired.record.spec.declared_ssh_keys().to_vec(),
    };
    if matches!(identity, Identity::New) {
        let warning = warning_on_identity(&desired.record.spec, &root);
        desired.remarks.warnings.extend(warning.map(str::to_owned));
    }
    let mut desired = root::switch_to(inputs, desired, &root)?;
    desired.record.root = Some(root);
    Ok(desired)
}

fn warning_on_identity(spec: &Spec, root: &Root) -> Option<&'static str> {
    match &spec.cloud_init {
        // Its keys give it a seed.
        None if !root.ssh_keys.is_empty() && root.ignition.is_none() => None,
        None => Some(
            "the guest has no cloud-init seed, so it keeps the machine id, the host name and the SSH host keys of \
             its source, and may get the same DHCP address",
        ),
        Some(seed) if seed.network_config.is_some() => {
            Some("the guest keeps the `network_config` of its source; give it one of its own before it starts")
        }
        Some(seed) if seed.meta_data.is_some() => {
            Some("the guest keeps the `meta_data` of its source, and with it any host name that is set there")
        }
        Some(_) => None,
    }
}

pub fn add_disk(
    inputs: Inputs,
    desired: Desired,
    spec: &DiskSpec,
    attached: bool,
    layers: Vec<NewFile>,
) -> Result<Desired, Problem> {
    let (mut desired, top) = add_chain(inputs, desired, &spec.serial, layers)?;
    // The drive of a detached disk may have gone to another since.
    let spec = DiskSpec {
        target: spec.target.clone().filter(|_| attached),
        ..spec.clone()
    };
    let mut disk = disks::new_disk(inputs, &desired, &spec)?;
    disk.path = top;
    disk.attached = attached;
    desired.record.disks.push(disk);
    Ok(desired)
}

/// Gives the workspace its firmware's state and the rest of its devices.
pub fn finish(
    inputs: Inputs,
    mut desired: Desired,
    nvram: Option<StateSource>,
    tpm: Option<StateSource>,
) -> Result<Desired, Problem> {
    let spec = &desired.record.spec;
    let nvram = nvram.filter(|_| spec.firmware == Some(Firmware::Uefi));
    let mut states = Vec::from_iter(nvram.map(|source| (desired.record.nvram(), source)));
    if let Some(source) = tpm.filter(|_| spec.tpm == Some(true)) {
        states.push((tpm_file(inputs, &desired.record)?, source));
    }
    for (path, source) in states {
        let undo = StateSource::Nothing;
        desired.state_changes.push(StateChange { path, source, undo });
    }
    devices::align(inputs, desired, None, &Secrets::new())
}
