//! Clone: a new workspace that shares the sealed layers of its source. The plan has a section for each of the two.

use super::contract::{Needs, VerbPlanner};
use crate::names::{HostPath, Name, PlainName};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::capture::{self, StateFiles};
use crate::plan::desired::coverage::Coverage;
use crate::plan::desired::offspring::{self, Identity};
use crate::plan::desired::{Desired, NewFile, open, platform, snapshots};
use crate::plan::intent::{Intent, Power, Scope};
use crate::plan::step::StateSource;
use crate::portable;
use crate::problem::{Problem, Reason};
use crate::record::Root;
use crate::remedy::CommandLine;
use crate::request::Disruption;
use crate::snapshot::{Occasion, Snapshot};

pub struct CloneWorkspace<'a> {
    pub source: &'a Name,
    pub snapshot: Option<&'a PlainName>,
}

impl VerbPlanner for CloneWorkspace<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, workspace: Option<&ObservedWorkspace>) -> Needs {
        match workspace {
            Some(workspace) if workspace.name != *self.source => Needs::OFFSPRING,
            _ if self.snapshot.is_some() => Needs::LAYERS,
            _ => Needs::CAPTURE,
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let unobserved = || Problem::new(Reason::Internal, "the source was not observed");
        let source = Inputs {
            workspace: inputs.world().workspace(self.source).ok_or_else(unobserved)?,
            ..inputs
        };
        let (of_source, instant) = instant_to_copy(source, self.snapshot, Part::AllDisks)?;
        if inputs.name() == self.source {
            let of_source = of_source.exporting(instant.covered(), "a clone");
            return Ok(Intent::change(of_source, Power::Keep, Scope::Nothing));
        }
        clone_of(inputs, source, &of_source, &instant)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    AllDisks,
    Root,
}

/// The named snapshot, or else the present, which is sealed for the purpose. It always has a root. No record keeps a
/// snapshot of the present, and its `nvram` is the guest's own file.
pub fn instant_to_copy(
    inputs: Inputs,
    snapshot: Option<&PlainName>,
    part: Part,
) -> Result<(Desired, Snapshot), Problem> {
    let desired = open::existing(inputs)?;
    if let Some(name) = snapshot {
        let snapshot = snapshots::find_usable(inputs, &desired.record, name)?;
        check_has_root(inputs, snapshot.root.as_ref())?;
        return Ok((desired, snapshot));
    }
    capture::check_state(inputs)?;
    let mut coverage = Coverage::of(inputs, &desired);
    check_has_root(inputs, coverage.root.as_ref())?;
    if part == Part::Root {
        coverage.disks.clear();
    }
    let (mut desired, sealed) = capture::seal(inputs, desired, coverage)?;
    desired.merges = true;
    let mut present = capture::snapshot_of(inputs, &desired, &sealed, inputs.name().to_plain(), Occasion::Manual);
    present.nvram = StateFiles::present(inputs, &desired)?.nvram;
    Ok((desired, present))
}

fn check_has_root(inputs: Inputs, root: Option<&Root>) -> Result<(), Problem> {
    if root.is_some() {
        return Ok(());
    }
    let name = inputs.name();
    let backup = CommandLine::hostler("backup create", name, &["DIR", "--external"]);
    Err(Problem::wrong_state(format!(
        "the root of `{name}` is the domain's own, which Hostler never seals; {backup} copies it"
    )))
}

fn clone_of(inputs: Inputs, source: Inputs, of_source: &Desired, instant: &Snapshot) -> Result<Intent, Problem> {
    let Some(image) = instant.root.as_ref().and_then(|root| root.image.clone()) else {
        return Err(Problem::new(Reason::Internal, "the source's root has no image"));
    };
    let mut spec = portable::spec_of(&of_source.record, instant, of_source.persistent());
    spec.image.get_or_insert_with(|| image.source.clone());
    let variables = instant
        .nvram
        .as_ref()
        .and_then(|path| platform::format_of_nvram(source, path));
    let mut desired = offspring::open(inputs, &spec, &Identity::New, variables)?;

    let folder = desired.record.folder.clone();
    // Each layer keeps its name, since the one above it refers to it by that.
    let shared = |top: &HostPath| {
        let link = |from: &HostPath| NewFile::SharedLayer {
            path: folder.join(from.file_name()),
            from: from.clone(),
            size: source.file(from).size(),
        };
        let mut layers: Vec<NewFile> = of_source.record.layers.chain(top).map(link).collect();
        layers.reverse();
        layers
    };
    let root_layers = instant.root.iter().flat_map(|root| shared(&root.path)).collect();
    desired = offspring::add_root(inputs, desired, root_layers, image, &Identity::New)?;
    for disk in &instant.disks {
        desired = offspring::add_disk(inputs, desired, &disk.spec, disk.attached, shared(&disk.layer))?;
    }
    if !instant.not_covered.is_empty() {
        let listed = instant.not_covered.join("`, `");
        desired = desired.with_note(format!("not covered, so the clone lacks them: `{listed}`"));
    }
    let desired = offspring::finish(inputs, desired, instant.nvram.clone().map(StateSource::File), None)?;
    Ok(Intent::change(desired, Power::Keep, Scope::Everything))
}
