//! What the plan says about readiness before the guest is waited for.

use crate::domain::Definition;
use crate::plan::context::Inputs;
use crate::plan::desired::Desired;
use crate::problem::Problem;
use crate::readiness::obstacle;
use crate::spec::Ready;

/// Refuses checks that cannot hold on a guest with the definition `guest`.
///
/// Checks that were recorded earlier only bring a warning, so that a workspace which has booted with them still boots.
/// A new root is refused all the same, since it would certainly be taken back.
pub fn check_can_hold(
    inputs: Inputs,
    desired: Desired,
    checks: &Ready,
    guest: &Definition,
) -> Result<Desired, Problem> {
    let Some(obstacle) = obstacle(checks, guest) else {
        return Ok(desired);
    };
    let message = format!("`{}` cannot become ready: {obstacle}", inputs.name());
    let recorded = inputs.old_record().and_then(|record| record.spec.ready.as_ref());
    if recorded == Some(checks) && !desired.replaces_root() {
        return Ok(desired.with_warning(message));
    }
    Err(Problem::wrong_state(message))
}
