//! The parts of the help that no doc comment gives: examples and exit codes.

/// The text below a command's help. A test parses every line, so none can go stale.
pub fn examples(lines: &[&str]) -> String {
    let mut text = "Examples:".to_owned();
    for line in lines {
        text += &format!("\n  {line}");
    }
    text
}

pub const EXIT_CODES: [&str; 7] = [
    "done, or nothing to do",
    "tried and failed, timed out or was cancelled; the message says what state the workspace is in",
    "bad usage or input",
    "refused by policy, a host rule, the ceiling or --expect-plan",
    "the agent or libvirt is unreachable or busy",
    "no such workspace, ISO, snapshot, backup or operation",
    "outcome unknown: the agent stayed out of reach, or the wait was interrupted; the message gives the request id",
];

/// The text below the help of `hostler` itself.
pub fn overview() -> String {
    let codes: String = EXIT_CODES
        .iter()
        .enumerate()
        .map(|(code, meaning)| format!("\n  {code}  {meaning}"))
        .collect();
    let examples = examples(&[
        "hostler start dev --image debian-13",
        "hostler stop dev --dry-run",
        "hostler list",
    ]);
    format!("{examples}\n\nExit codes (with 2 to 5, nothing has changed):{codes}")
}
