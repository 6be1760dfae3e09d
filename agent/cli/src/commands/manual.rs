//! The man pages and docs/cli.md, which are generated from the command line's definition.

use std::path::Path;

use clap::{Arg, Command, CommandFactory};

use crate::args::{CHANGE_HEADING, EXIT_CODES, SHUTDOWN_HEADING};
use crate::command_line::Cli;
use crate::failure::{Exit, Failure};

pub fn write(man: Option<&Path>, markdown: Option<&Path>) -> Result<(), Failure> {
    let failed = |path: &Path, error| Failure::new(Exit::Failed, format!("cannot write {}: {error}", path.display()));
    if let Some(folder) = man {
        let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
        written.map_err(|error| failed(folder, error))?;
    }
    if let Some(file) = markdown {
        std::fs::write(file, reference()).map_err(|error| failed(file, error))?;
    }
    Ok(())
}

fn reference() -> String {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let commands = leaves(&root);
    let mut text = include_str!("reference.md").to_owned();
    for (code, meaning) in EXIT_CODES.iter().enumerate() {
        text += &format!("| {code} | {meaning} |\n");
    }
    text += "\n## Commands\n\n| Command | Purpose |\n|---|---|\n";
    for command in &commands {
        let (name, about) = (full_name(command), command.get_about().unwrap_or_default());
        text += &format!(
            "| [`{}`](#{}) | {about} |\n",
            name.trim_start_matches("hostler "),
            name.replace(' ', "-")
        );
    }
    text += &format!(
        "\n## Options of every command\n{}",
        options(root.get_arguments().filter(|arg| arg.is_global_set()))
    );
    for heading in [CHANGE_HEADING, SHUTDOWN_HEADING] {
        let shared = commands[0]
            .get_arguments()
            .filter(|arg| arg.get_help_heading() == Some(heading));
        text += &format!("\n## {heading}\n{}", options(shared));
    }
    text + &commands.into_iter().map(section).collect::<String>()
}

fn leaves(command: &Command) -> Vec<&Command> {
    let children = command.get_subcommands().filter(|child| !child.is_hide_set());
    children
        .flat_map(|child| {
            if child.has_subcommands() {
                leaves(child)
            } else {
                vec![child]
            }
        })
        .collect()
}

fn full_name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

fn section(command: &Command) -> String {
    let about = command
        .get_long_about()
        .or(command.get_about())
        .unwrap_or_default()
        .to_string();
    let about: Vec<String> = about
        .split("\n\n")
        .map(|part| format!("{}.", part.trim_end_matches('.')))
        .collect();
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ");
    let mut text = format!(
        "\n## {}\n\n{}\n\n```text\n{usage}\n```\n",
        full_name(command),
        about.join(" ")
    );
    let shared = [CHANGE_HEADING, SHUTDOWN_HEADING];
    let is_own = |arg: &&Arg| {
        !arg.is_global_set() && arg.get_id() != "help" && arg.get_help_heading().is_none_or(|it| !shared.contains(&it))
    };
    text += &options(command.get_arguments().filter(is_own));
    let links: Vec<String> = (shared.iter().map(|heading| (heading, heading.to_lowercase())))
        .filter(|(heading, _)| {
            command
                .get_arguments()
                .any(|arg| arg.get_help_heading() == Some(**heading))
        })
        .map(|(_, words)| format!("the [{words}](#{})", words.replace(' ', "-")))
        .collect();
    if !links.is_empty() {
        text += &format!("\nIt also takes {}.\n", links.join(" and "));
    }
    let examples = command
        .get_after_help()
        .or(command.get_after_long_help())
        .unwrap_or_default()
        .to_string();
    let examples: String = examples
        .lines()
        .skip(1)
        .flat_map(|line| [line.trim_start(), "\n"])
        .collect();
    text + &format!("\n```sh\n{examples}```\n")
}

fn options<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    let row = |arg: &Arg| {
        let mut notes = vec![arg.get_help().unwrap_or_default().to_string()];
        if arg.get_action().takes_values() {
            let values: Vec<_> = arg
                .get_possible_values()
                .iter()
                .map(|it| format!("`{}`", it.get_name()))
                .collect();
            notes.extend((!values.is_empty()).then(|| format!("One of {}", values.join(", "))));
            notes.extend(
                arg.get_default_values()
                    .iter()
                    .map(|value| format!("Default: {}", value.display())),
            );
        }
        notes.extend(
            arg.get_env()
                .map(|variable| format!("Variable: `{}`", variable.display())),
        );
        let short = arg.get_short().map(|short| format!("`-{short}`, ")).unwrap_or_default();
        let cells = [format!("{short}`{arg}`"), notes.join(". ")].map(|cell| cell.replace('|', "\\|"));
        format!("| {} |\n", cells.join(" | "))
    };
    let rows: String = args.filter(|arg| !arg.is_hide_set()).map(row).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("\n| Argument | Meaning |\n|---|---|\n{rows}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(feature = "policy-tools")]
    fn the_committed_reference_is_current() {
        let committed = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/cli.md")).unwrap();
        assert!(
            committed == reference(),
            "run `cargo run --bin hostler -- manual --markdown docs/cli.md`"
        );
    }

    #[test]
    fn a_nested_command_gets_its_own_man_page() {
        let folder = tempfile::tempdir().unwrap();
        write(Some(&folder.path().join("man1")), None).unwrap();
        assert!(
            std::fs::read_to_string(folder.path().join("man1/hostler-iso-put.1"))
                .unwrap()
                .contains("sha256")
        );
    }
}
