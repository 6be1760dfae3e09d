//! What `list` prints.

use hostler_api::v1;
use hostler_core::power::Wanted;
use jiff::Timestamp;

use super::page::Page;
use super::table::{Cell, Table};
use super::tone::Tone;
use super::words;
use super::workspace::runs_against_a_stop;

pub fn table(workspaces: &[v1::Workspace], now: Timestamp) -> Table {
    // Scripts count on the places of the first six.
    let header = [
        "NAME",
        "STATE",
        "CPUS",
        "MEMORY",
        "IMAGE",
        "LABELS",
        "UPTIME",
        "ADDRESSES",
        "PENDING",
    ];
    Table::new(header, workspaces.iter().map(|workspace| row(workspace, now)))
        .never_cutting(&["STATE", "ADDRESSES"])
        .dropping_if_narrow(&["IMAGE", "CPUS", "MEMORY"])
}

fn row(workspace: &v1::Workspace, now: Timestamp) -> [Cell; 9] {
    let image = if workspace.adopted && workspace.image.is_empty() {
        "(adopted)"
    } else {
        &workspace.image
    };
    [
        (&workspace.name).into(),
        marked_state(workspace).into(),
        workspace.cpus.to_string().into(),
        words::size(Some(workspace.memory_bytes)).into(),
        image.to_owned().into(),
        words::labels(&workspace.labels).into(),
        words::time_since(workspace.running_since.as_ref(), now).into(),
        addresses(workspace).into(),
        pending(workspace).into(),
    ]
}

fn marked_state(workspace: &v1::Workspace) -> (Tone, String) {
    let (tone, state) = words::workspace_state(workspace.state());
    match workspace {
        _ if !workspace.needs_repair.is_empty() => (Tone::Bad, format!("{state},needs-repair")),
        _ if !workspace.operation_id.is_empty() => (Tone::Caution, format!("{state},busy")),
        _ if !workspace.why_down.is_empty() => (Tone::Bad, format!("{state},should-run")),
        _ if workspace.wanted == Wanted::Drained.as_str() => (Tone::Caution, format!("{state},drained")),
        _ if runs_against_a_stop(workspace) => (Tone::Caution, format!("{state},told-to-stop")),
        _ => (tone, state),
    }
}

/// In the middle of an operation, the record and the domain differ as a matter of course.
fn pending(workspace: &v1::Workspace) -> (Tone, String) {
    if workspace.pending.is_empty() || !workspace.operation_id.is_empty() {
        return (Tone::Plain, String::new());
    }
    (Tone::Caution, workspace.pending.join(","))
}

/// IPv6 addresses are long, so they are shown only for a guest that has no other.
fn addresses(workspace: &v1::Workspace) -> String {
    let all = workspace.addresses.iter().map(String::as_str);
    let (ipv6, ipv4): (Vec<&str>, Vec<&str>) = all.partition(|address| address.contains(':'));
    match (ipv4.is_empty(), ipv6.is_empty()) {
        (false, _) => ipv4.join(","),
        (true, false) => ipv6.join(","),
        (true, true) if workspace.unanswered => "?".to_owned(),
        (true, true) => String::new(),
    }
}

pub fn adoptable(domains: &[v1::AdoptableDomain]) -> Page {
    let row = |domain: &v1::AdoptableDomain| {
        [
            (&domain.name).into(),
            words::workspace_state(domain.state()).into(),
            domain.cpus.to_string().into(),
            words::size(Some(domain.memory_bytes)).into(),
        ]
    };
    let mut page = Page::default();
    let table = Table::new(["NAME", "STATE", "CPUS", "MEMORY"], domains.iter().map(row));
    page.section("Domains that could be adopted", &table);
    if domains.is_empty() {
        page.heading("There is no domain to adopt");
    }
    page
}

/// One line for each workspace that should run and does not, and one for all that were too slow.
pub fn troubles(workspaces: &[v1::Workspace]) -> Page {
    let mut page = Page::for_stderr();
    for workspace in workspaces.iter().filter(|workspace| !workspace.why_down.is_empty()) {
        let lead = format!("{} should run:", workspace.name);
        page.line(0, Tone::Bad, &lead, &workspace.why_down);
    }
    if workspaces.iter().any(|workspace| workspace.unanswered) {
        let meaning = "? marks a workspace that did not answer in time; `hostler get` waits longer";
        page.line(0, Tone::Faint, meaning, "");
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words_of(change: impl FnOnce(&mut v1::Workspace)) -> String {
        let mut workspace = v1::Workspace {
            name: "dev".into(),
            state: v1::WorkspaceState::Running.into(),
            running_since: Some(hostler_api::timestamp(0)),
            ..Default::default()
        };
        change(&mut workspace);
        let now = Timestamp::from_second(26 * 3600 + 59).unwrap();
        let text = table(&[workspace], now).render_within(0, None);
        let plain = console::strip_ansi_codes(&text);
        let cells: Vec<&str> = plain.lines().nth(1).unwrap().split_whitespace().collect();
        [cells[1], cells[6], cells[7], cells[8]].join(" ")
    }

    #[test]
    fn a_row_has_the_marks_the_uptime_and_the_shorter_addresses() {
        assert_eq!(words_of(|_| ()), "running 1d2h - -");
        assert_eq!(words_of(|it| it.unanswered = true), "running 1d2h ? -");
        assert_eq!(
            words_of(|it| it.addresses = vec!["fd00::2".into()]),
            "running 1d2h fd00::2 -"
        );
        let troubled = words_of(|it| {
            it.addresses = vec!["fd00::2".into(), "192.0.2.2".into()];
            it.pending = vec!["memory".into()];
            it.needs_repair = "why".into();
        });
        assert_eq!(troubled, "running,needs-repair 1d2h 192.0.2.2 memory");
    }
}
