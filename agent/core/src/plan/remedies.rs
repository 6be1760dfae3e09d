//! The commands that put right what another tool has done to a domain.

use super::context::Inputs;
use crate::names::HostPath;
use crate::problem::Problem;
use crate::remedy::CommandLine;
use crate::spec::Format;

/// Merges the overlays that snapshots put on `file` into it. Without `--base`, they would go into a shared image.
pub fn merge_back(domain: &str, drive: &str, file: &HostPath) -> CommandLine {
    CommandLine::virsh(&["blockcommit", domain, drive, "--base", file, "--active", "--pivot"])
}

/// Adds the way back to `problem`. libvirt merges only under a guest, which Hostler itself may refuse to boot until then.
pub fn advise_merge(problem: Problem, inputs: Inputs, drive: &str, file: &HostPath) -> Problem {
    let merge = merge_back(inputs.name(), drive, file);
    if inputs.state().is_active() {
        return problem.advise(merge, merges_it);
    }
    let start = CommandLine::virsh(&["start", inputs.name()]);
    problem.advise(start, |start| format!("after {start}, {}", merges_it(&merge)))
}

pub fn merges_it(command: &CommandLine) -> String {
    format!("{command} merges it back while the guest runs")
}

/// Overwrites `file` with what the drive holds now, and switches the drive to it.
pub fn copy_back(domain: &str, drive: &str, file: &HostPath, format: Format) -> CommandLine {
    let mut arguments = vec!["blockcopy", domain, drive, file, "--format", format.as_str()];
    arguments.extend(["--reuse-external", "--transient-job", "--pivot"]);
    CommandLine::virsh(&arguments)
}

pub fn copies_it(command: &CommandLine) -> String {
    format!("if it is a copy with the newest data, {command} copies it back while the guest runs")
}

/// Makes the definition of a running guest persistent again, after another tool has undefined its domain.
pub fn define_again(domain: &str) -> CommandLine {
    let script = r#"virsh dumpxml --inactive --security-info -- "$0" | virsh define /dev/stdin"#;
    CommandLine::new("sh", &["-c", script, domain])
}
