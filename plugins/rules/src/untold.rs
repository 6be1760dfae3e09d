//! The facts that exist, and that a hook is never told in some place. A rule that asked for one with `has()` would never
//! apply, and without it would always fail.

use crate::rule::Hook;

/// What only a defined domain tells.
const OF_A_DOMAIN: [&str; 3] = ["has_acpi", "has_agent_channel", "agent_connected"];
const OF_A_PLANNED_DISK: [&str; 6] = ["role", "serial", "path", "format", "read_only", "survives"];
const OF_A_DISKS_PAST: [&str; 2] = ["last_snapshot", "last_backup"];

/// `group` is a path such as `plan.workspace`, in which `[]` stands for an item of a list.
pub fn check(hook: Hook, group: &str, fact: &str) -> Result<(), String> {
    let is_shutting_down = matches!(hook, Hook::Shutdown | Hook::Escalate);
    let where_it_is_known = match (group, fact) {
        ("host", "workspaces" | "cpus" | "memory") if hook != Hook::Admit => "at the hook admit",
        ("request", "purpose") if !is_shutting_down => "at the hooks shutdown and escalate",
        ("host.workspaces[]", "disks" | "spec") => "of `workspace` and `plan.workspace`",
        ("host.workspaces[]" | "plan.workspace", _) if OF_A_DOMAIN.contains(&fact) => "of `workspace`",
        ("workspace.disks[]" | "plan.workspace.disks[]", _) if OF_A_PLANNED_DISK.contains(&fact) => return Ok(()),
        ("workspace.disks[]", _) if OF_A_DISKS_PAST.contains(&fact) => return Ok(()),
        ("plan.workspace.disks[]", _) if OF_A_DISKS_PAST.contains(&fact) => "of `workspace.disks`",
        ("workspace.disks[]" | "plan.workspace.disks[]", _) => "of `disk`, at the hook storage",
        _ => return Ok(()),
    };
    Err(format!(
        "`{group}.{fact}` is never known here, only {where_it_is_known}"
    ))
}
