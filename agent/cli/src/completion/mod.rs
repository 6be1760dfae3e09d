//! Completion in shells: the scripts, and the workspace names that they ask for.
//!
//! clap's scripts know the commands and the flags. Ours come first: they hand the line to `hostler completions SHELL
//! --names-for LINE`, which prints names and succeeds if a workspace's name belongs at the line's end.

mod names;
mod place;

use clap::CommandFactory;
use clap_complete::Shell;

pub use self::names::print_names;
use crate::command_line::Cli;
use crate::failure::Failure;
use crate::output;

/// How clap's scripts for bash and zsh begin the function that the shell calls.
const ENTRY: &str = "_hostler() {";

pub fn print_script(shell: Shell) -> Result<(), Failure> {
    output::print(script(shell))
}

fn script(shell: Shell) -> String {
    // Into memory first, because the generator panics when a write fails.
    let mut generated = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "hostler", &mut generated);
    let generated = String::from_utf8_lossy(&generated);
    let with_entry = |ours: &str| generated.replacen(ENTRY, &format!("{ours}\n_hostler_commands_and_flags() {{"), 1);
    match shell {
        Shell::Bash => with_entry(include_str!("names.bash")),
        Shell::Zsh => with_entry(include_str!("names.zsh")),
        Shell::Fish => format!("{generated}\n{}", include_str!("names.fish")),
        _ => generated.into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_shells_ask_for_names() {
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            assert!(
                script(shell).contains(&format!("completions {shell} --names-for")),
                "{shell}"
            );
        }
    }
}
