//! Captures a workspace at one instant: its tops become sealed layers, and its firmware's state is copied.

use super::coverage::Coverage;
use super::folder;
use super::state::{Desired, NewFile, StateCopy};
use crate::domain::State;
use crate::layers::Layer;
use crate::limits;
use crate::merge::Merge;
use crate::names::{HostPath, PlainName};
use crate::plan::context::Inputs;
use crate::portable;
use crate::problem::Problem;
use crate::record::{Record, Root};
use crate::remedy::CommandLine;
use crate::request::Verb;
use crate::snapshot::{Consistency, Occasion, Snapshot, SnapshotDisk};

/// The files in which a guest's firmware keeps its state. Each is `None` if the guest has no such thing.
pub struct StateFiles {
    pub nvram: Option<HostPath>,
    pub tpm: Option<HostPath>,
}

impl StateFiles {
    /// Those that exist now.
    pub fn present(inputs: Inputs, desired: &Desired) -> Result<Self, Problem> {
        let definitions = || inputs.workspace.domain.iter().flat_map(|domain| domain.definitions());
        let has_tpm = definitions().any(|definition| definition.has_emulated_tpm());
        let tpm = has_tpm.then(|| tpm_file(inputs, &desired.record)).transpose()?;
        Ok(Self {
            nvram: if_present(inputs, desired.persistent().nvram())?,
            tpm: if_present(inputs, tpm)?,
        })
    }
}

pub fn tpm_file(inputs: Inputs, record: &Record) -> Result<HostPath, Problem> {
    let file = inputs.host().tpm_state_file(&record.uuid);
    file.ok_or_else(|| Problem::wrong_state("it is not known where this libvirt keeps the state of a TPM"))
}

fn if_present(inputs: Inputs, path: Option<HostPath>) -> Result<Option<HostPath>, Problem> {
    let Some(path) = path else {
        return Ok(None);
    };
    let facts = inputs.file(&path).facts;
    match facts.exists {
        Some(exists) => Ok(exists.then_some(path)),
        None => Err(Problem::wrong_state(format!(
            "the firmware's state in {path} cannot be read: {}",
            facts.problem.unwrap_or_default()
        ))),
    }
}

/// Saved memory would resume on the files that it was saved with, and write to what has been sealed since.
pub fn check_is_not_hibernated(inputs: Inputs) -> Result<(), Problem> {
    if inputs.state() != State::Saved {
        return Ok(());
    }
    let problem = Problem::wrong_state(format!("`{}` is hibernated", inputs.name()));
    let start = CommandLine::hostler("start", inputs.name(), &[]);
    Err(problem.advise(start, |start| format!("run {start} first")))
}

/// For a capture that leaves the guest as it is.
pub fn check_state(inputs: Inputs) -> Result<(), Problem> {
    check_is_not_hibernated(inputs)?;
    inputs.check_not_in_job()?;
    let (name, state) = (inputs.name(), inputs.state());
    if inputs.workspace.is_transient() {
        let problem = Problem::wrong_state(format!("another tool has undefined `{name}`"));
        let define = crate::plan::remedies::define_again(name);
        return Err(problem.advise(define, |define| format!("{define} defines it again")));
    }
    if inputs.can_change_devices() {
        return Ok(());
    }
    let problem = Problem::wrong_state(format!("`{name}` is {state}"));
    Err(problem.advise(CommandLine::hostler("start", name, &[]), |start| {
        format!("run {start} first")
    }))
}

/// Seals the tops of `coverage`, and has the workspace go on in an overlay on each. Gives the same disks, each with
/// the sealed layer that holds it.
pub fn seal(inputs: Inputs, mut desired: Desired, mut coverage: Coverage) -> Result<(Desired, Coverage), Problem> {
    coverage.check_is_in_use(inputs, &desired)?;
    desired.capture.get_or_insert_default();
    for (serial, top) in coverage.tops() {
        if let Some(base) = unchanged_base(inputs, &desired.record, &top) {
            coverage.replace(&top, &base);
            continue;
        }
        check_depth(inputs, &desired.record, &serial, &top)?;
        let overlay;
        (desired, overlay) = add_overlay(inputs, desired, &serial, &top)?;
        desired.record.move_top(&top, &overlay.path);
        desired.definition = desired.definition.sealed(&overlay)?;
        desired.capture.get_or_insert_default().overlays.push(overlay);
    }
    Ok((desired, coverage))
}

/// Plans an empty layer on `base`, and records it.
pub fn add_overlay(
    inputs: Inputs,
    mut desired: Desired,
    serial: &str,
    base: &HostPath,
) -> Result<(Desired, Layer), Problem> {
    let layer = Layer {
        path: base.sibling(&Record::layer_name(serial, inputs.layer_suffix())),
        base: base.clone(),
    };
    desired.record.layers.overlays.push(layer.clone());
    let file = NewFile::Overlay {
        layer: layer.clone(),
        size: desired.size_of(inputs, base),
    };
    Ok((folder::with_file(inputs, desired, file)?, layer))
}

/// The base of a top that holds nothing and that no guest has open. That base is the disk as it is now, so a stopped
/// workspace can be cloned any number of times.
fn unchanged_base(inputs: Inputs, record: &Record, top: &HostPath) -> Option<HostPath> {
    let base = record.layers.base_of(top)?;
    let file = inputs.file(top);
    let is_open = inputs.live().is_some_and(|live| live.refers_to(top));
    let is_unchanged = file.layer.is_blank && !is_open && file.size() == inputs.file(base).size();
    is_unchanged.then(|| base.clone())
}

fn check_depth(inputs: Inputs, record: &Record, serial: &str, top: &HostPath) -> Result<(), Problem> {
    let chain: Vec<&HostPath> = record.layers.chain(top).collect();
    let merges = Merge::candidates(record, &inputs.workspace.files);
    let limit = match inputs.request().verb() {
        Verb::BackupCreate => limits::LAYERS_IN_BACKUP,
        _ => limits::LAYERS,
    };
    if chain.len() < limit || merges.iter().any(|merge| chain.contains(&&merge.base)) {
        return Ok(());
    }
    let list = CommandLine::hostler("snapshot ls", inputs.name(), &[]);
    Err(Problem::wrong_state(format!(
        "`{serial}` has {} layers, which is the limit; remove some of the snapshots that {list} shows, \
         and delete the clones, or the source, that share its layers",
        chain.len()
    )))
}

/// A snapshot of the layers in `sealed`, as yet without the firmware's state.
pub fn snapshot_of(
    inputs: Inputs,
    desired: &Desired,
    sealed: &Coverage,
    name: PlainName,
    occasion: Occasion,
) -> Snapshot {
    let record = inputs.old_record().unwrap_or(&desired.record);
    let disks = sealed.disks.iter().map(|disk| SnapshotDisk {
        spec: disk.spec(),
        layer: disk.path.clone(),
        attached: disk.attached,
        copy_of: None,
    });
    Snapshot {
        name,
        occasion,
        created: inputs.context.now,
        // The agent raises this when it commits, by what it found at the instant.
        consistency: Consistency::Crash,
        spec: portable::without_secret_text(&record.spec),
        root: sealed.root.clone().map(without_credentials),
        disks: disks.collect(),
        nvram: None,
        tpm: None,
        not_covered: sealed.outside.iter().map(|disk| disk.name.clone()).collect(),
    }
}

fn without_credentials(mut root: Root) -> Root {
    if let Some(image) = &mut root.image {
        image.source = image.source.without_credentials();
    }
    root
}

/// Adds the snapshot to the record, with copies of the firmware's state.
pub fn keep(inputs: Inputs, mut desired: Desired, mut snapshot: Snapshot) -> Result<Desired, Problem> {
    let present = StateFiles::present(inputs, &desired)?;
    let (folder, suffix) = (desired.record.folder.clone(), inputs.layer_suffix());
    let copies = &mut desired.capture.get_or_insert_default().state_copies;
    let mut copy = |from: HostPath, name: String| {
        let path = folder.join(&name);
        copies.push(StateCopy {
            from,
            path: path.clone(),
        });
        path
    };
    snapshot.nvram = present.nvram.map(|from| copy(from, format!("nvram-{suffix}.fd")));
    snapshot.tpm = present.tpm.map(|from| copy(from, format!("tpm-{suffix}.state")));
    desired.record.snapshots.push(snapshot);
    limits::count(
        "snapshots",
        desired.record.snapshots.len(),
        limits::SNAPSHOTS_TO_RECOVER,
    )?;
    Ok(desired)
}
