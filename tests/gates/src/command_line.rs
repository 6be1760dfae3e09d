//! The surface of a command line. Help texts and the names of fields are no part of it.

use clap::{Arg, ArgAction, Command};

use crate::surface::Surface;

/// Every command, argument, value, default and variable, under each spelling that a script may use.
///
/// So a command or flag may be renamed as long as its old name stays as an alias.
pub fn command_line(command: Command) -> Surface {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut surface = Surface::default();
    add_command(&mut surface, command.get_name(), &command, &[]);
    surface
}

/// `inherited` are the parent's global arguments, which clap copies into each child.
fn add_command(surface: &mut Surface, path: &str, command: &Command, inherited: &[&Arg]) {
    surface.offer(path);
    if command.is_subcommand_required_set() {
        surface.demand(&[path], &format!("{path} needs a command"));
    }
    for argument in command.get_arguments() {
        if inherited.contains(&argument) || argument.get_id() == "help" {
            continue;
        }
        for spelling in spellings(argument) {
            let subject = format!("{path} {spelling}");
            add_argument(surface, &subject, argument);
            add_conflicts(surface, path, &subject, command.get_arg_conflicts_with(argument));
        }
        if argument.is_required_set() {
            let name = &spellings(argument)[0];
            surface.demand(&[path], &format!("{path} needs {name}"));
        }
    }
    add_required_groups(surface, path, command);

    let globals: Vec<&Arg> = command.get_arguments().filter(|it| it.is_global_set()).collect();
    for child in command.get_subcommands() {
        for name in child.get_all_aliases().chain([child.get_name()]) {
            add_command(surface, &format!("{path} {name}"), child, &globals);
        }
    }
}

/// A positional argument is known by its position, as `<1>`.
fn spellings(argument: &Arg) -> Vec<String> {
    let mut longs = Vec::from_iter(argument.get_long());
    longs.extend(argument.get_all_aliases().unwrap_or_default());
    let mut shorts = Vec::from_iter(argument.get_short());
    shorts.extend(argument.get_all_short_aliases().unwrap_or_default());

    let mut spellings = Vec::new();
    spellings.extend(argument.get_index().map(|position| format!("<{position}>")));
    spellings.extend(longs.iter().map(|long| format!("--{long}")));
    spellings.extend(shorts.iter().map(|short| format!("-{short}")));
    spellings
}

fn add_argument(surface: &mut Surface, subject: &str, argument: &Arg) {
    surface.offer(subject);
    if argument.is_global_set() {
        surface.offer(format!("{subject} goes with every command"));
    }
    if let Some(variable) = argument.get_env() {
        surface.offer(format!("{subject} is read from {}", variable.display()));
    }
    if argument.get_num_args().is_some_and(|count| count.min_values() > 0) {
        surface.demand(&[subject], &format!("{subject} needs a value"));
    }
    if argument.get_action().takes_values() {
        add_values(surface, subject, argument);
    }
}

fn add_values(surface: &mut Surface, subject: &str, argument: &Arg) {
    surface.offer(format!("{subject} takes a value"));
    if matches!(argument.get_action(), ArgAction::Append) {
        surface.offer(format!("{subject} may be repeated"));
    }
    if argument.is_ignore_case_set() {
        surface.offer(format!("{subject} ignores case"));
    }
    if argument.is_require_equals_set() {
        surface.demand(&[subject], &format!("{subject} needs = before its value"));
    }
    for default in argument.get_default_values() {
        surface.offer(format!("{subject} defaults to {}", default.display()));
    }
    let values = argument.get_possible_values();
    if !values.is_empty() {
        surface.demand(&[subject], &format!("{subject} takes only listed values"));
    }
    for value in values.iter().flat_map(|value| value.get_name_and_aliases()) {
        surface.offer(format!("{subject} takes `{value}`"));
    }
}

fn add_conflicts(surface: &mut Surface, path: &str, subject: &str, others: Vec<&Arg>) {
    for spelling in others.into_iter().flat_map(spellings) {
        let other = format!("{path} {spelling}");
        surface.demand(&[subject, &other], &format!("{subject} excludes {spelling}"));
    }
}

fn add_required_groups(surface: &mut Surface, path: &str, command: &Command) {
    for group in command.get_groups().filter(|group| group.is_required_set()) {
        let name = group.get_id();
        surface.demand(&[path], &format!("{path} needs one of the group {name}"));
        let members = command
            .get_arguments()
            .filter(|argument| group.get_args().any(|id| id == argument.get_id()));
        for spelling in members.flat_map(spellings) {
            surface.offer(format!("{path} {spelling} is in the group {name}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn switch(name: &'static str) -> Arg {
        Arg::new(name).long(name).action(ArgAction::SetTrue)
    }

    fn stop() -> Command {
        let mode = Arg::new("mode").long("mode").value_parser(["soft", "hard"]);
        Command::new("stop")
            .arg(switch("force").short('f'))
            .arg(mode.default_value("soft"))
    }

    fn breaks(changed: Command) -> Vec<String> {
        let released = command_line(Command::new("vm").subcommand(stop()));
        command_line(Command::new("vm").subcommand(changed)).breaks(&released.lines())
    }

    #[test]
    fn additions_and_renames_that_keep_an_alias_break_nothing() {
        let grown = stop()
            .name("halt")
            .alias("stop")
            .arg(switch("never-force").conflicts_with("force"))
            .mut_arg("mode", |mode| mode.value_parser(["soft", "hard", "save"]))
            .subcommand(Command::new("all").arg(Arg::new("host").required(true)));
        assert_eq!(breaks(grown), [""; 0]);
    }

    #[test]
    fn a_lost_spelling_value_or_default_is_a_break() {
        let changed = stop()
            .mut_arg("force", |force| force.short(None))
            .mut_arg("mode", |mode| mode.value_parser(["hard"]).default_value("hard"));
        let expected = [
            "gone: vm stop --mode defaults to soft",
            "gone: vm stop --mode takes `soft`",
            "gone: vm stop -f",
        ];
        assert_eq!(breaks(changed), expected);
    }

    #[test]
    fn a_new_demand_on_a_released_command_is_a_break() {
        let required = stop().arg(Arg::new("name").required(true));
        assert_eq!(breaks(required), ["now demands: vm stop needs <1>"]);

        let conflicting = stop().mut_arg("mode", |mode| mode.conflicts_with("force"));
        assert_eq!(breaks(conflicting)[0], "now demands: vm stop --mode excludes --force");
    }
}
