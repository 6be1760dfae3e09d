//! What a caller can do about a guest whose power the policy does not cut.

use hostler_sdk::facts::Workspace;
use hostler_sdk::hostler_command;

use crate::force::is_protected;

/// The commands that power the guest off, whatever has ruled that out so far.
pub fn cut_power(workspace: &Workspace) -> String {
    let name = workspace.name().unwrap_or_default();
    let stop = format!("cut the power with {}", hostler_command(&["stop", &name, "--force"]));
    if !is_protected(workspace) {
        return stop;
    }
    let unprotect = hostler_command(&["label", &name, "protected-"]);
    format!("remove the label with {unprotect}, then {stop}")
}

/// For a guest that runs, so that somebody can still log in to it.
pub fn shut_down_or_cut_power(workspace: &Workspace) -> String {
    format!("shut it down from inside, or {}", cut_power(workspace))
}
