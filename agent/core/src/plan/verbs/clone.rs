//! Clone: a new workspace that shares the sealed layers of its source. The plan has a section for each of the two.

use super::contract::{Needs, VerbPlanner};
use crate::names::{HostPath, Name, PlainName};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::offspring::{self, Identity};
use crate::plan::desired::original::{self, Part};
use crate::plan::desired::{Desired, NewFile};
use crate::plan::intent::{Intent, Power, Scope};
use crate::plan::step::StateSource;
use crate::portable;
use crate::problem::{Problem, Reason};
use crate::request::Disruption;
use crate::snapshot::Snapshot;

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
        let (of_source, captured) = original::capture(source, self.snapshot, Part::AllDisks)?;
        if inputs.name() == self.source {
            let of_source = of_source.exporting(captured.covered(), "a clone");
            return Ok(Intent::change(of_source, Power::Keep, Scope::Nothing));
        }
        clone_of(inputs, source, &of_source, &captured)
    }
}

fn clone_of(inputs: Inputs, source: Inputs, of_source: &Desired, captured: &Snapshot) -> Result<Intent, Problem> {
    let Some(image) = captured.root.as_ref().and_then(|root| root.image.clone()) else {
        return Err(Problem::new(Reason::Internal, "the source's root has no image"));
    };
    let mut spec = portable::spec_of(&of_source.record, captured, of_source.persistent());
    spec.image.get_or_insert_with(|| image.source.clone());
    let variables = captured
        .nvram
        .as_ref()
        .and_then(|path| source.file(path).format_as_nvram());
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
    let root_layers = captured.root.iter().flat_map(|root| shared(&root.path)).collect();
    desired = offspring::add_root(inputs, desired, root_layers, image, &Identity::New)?;
    for disk in &captured.disks {
        desired = offspring::add_disk(inputs, desired, &disk.spec, disk.attached, shared(&disk.layer))?;
    }
    if !captured.not_covered.is_empty() {
        let listed = captured.not_covered.join("`, `");
        desired = desired.with_note(format!("not covered, so the clone lacks them: `{listed}`"));
    }
    let desired = offspring::finish(inputs, desired, captured.nvram.clone().map(StateSource::File), None)?;
    Ok(Intent::change(desired, Power::Keep, Scope::Everything))
}
