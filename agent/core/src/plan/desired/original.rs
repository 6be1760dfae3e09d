//! What a clone or a published image is made from: a snapshot of a workspace, or its present.

use super::capture::{self, StateFiles};
use super::coverage::Coverage;
use super::state::Desired;
use super::{open, snapshots};
use crate::names::PlainName;
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::record::Root;
use crate::remedy::CommandLine;
use crate::snapshot::{Occasion, Snapshot};

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    AllDisks,
    Root,
}

/// The named snapshot, or else the present, which is sealed for the purpose. It always has a root. No record keeps a
/// snapshot of the present, and its `nvram` is the guest's own file.
pub fn capture(inputs: Inputs, snapshot: Option<&PlainName>, part: Part) -> Result<(Desired, Snapshot), Problem> {
    let desired = open::existing(inputs)?;
    if let Some(name) = snapshot {
        let snapshot = snapshots::find_usable(inputs, &desired.record, name)?;
        check_has_root(inputs, snapshot.root.as_ref())?;
        return Ok((desired.choosing("snapshot", name, snapshot.created), snapshot));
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
