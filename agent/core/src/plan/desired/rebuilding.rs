//! Replaces a workspace's root, after the snapshot that its spec asks for.

use super::state::{Desired, RootChange};
use super::{root, snapshots};
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::request::Verb;

/// Gives the workspace another root with `switch`, which is [`root::make`] or [`root::return_to_previous`].
pub fn replace_root(
    inputs: Inputs,
    mut desired: Desired,
    switch: fn(Inputs, Desired) -> Result<Desired, Problem>,
) -> Result<Desired, Problem> {
    root::check_can_go(inputs, &desired)?;
    // A rollback discards no root, and is how a failed undo is repaired.
    if inputs.request().verb() != Verb::Rollback {
        desired = snapshots::before_rebuild(inputs, desired)?;
    }
    let mut desired = switch(inputs, root::reconcile(inputs, desired)?)?;
    desired.root_change = RootChange::Replaced;
    Ok(desired)
}
