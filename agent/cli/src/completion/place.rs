//! Tells whether a workspace's name belongs at the end of a command line that is still being typed.
//!
//! The line gets a marker at its end and is parsed as usual. The argument that receives the marker tells what belongs
//! there, so a new command needs nothing here as long as its argument is a [`Name`].

use std::any::TypeId;

use clap::{ArgMatches, Command, CommandFactory, FromArgMatches};
use hostler_core::names::Name;

use crate::args::Globals;
use crate::command_line::Cli;

const MARKER: &str = "hostler-completion-marker";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    Workspace,
    AdoptableDomain,
}

pub struct Place {
    pub wanted: Wanted,
    /// What has been typed of the name, without its quoting.
    pub prefix: String,
    /// The name has a quote that is not closed yet.
    pub is_in_quotes: bool,
    /// The other names that the argument has been given.
    pub given: Vec<String>,
    /// The line's own `--endpoint` and TLS files count, as they will when it is run.
    pub globals: Globals,
}

pub fn at_end_of(line: &str) -> Option<Place> {
    let split = |closing: &str| shlex::split(&format!("{line}{MARKER}{closing}"));
    let unquoted = split("");
    let is_in_quotes = unquoted.is_none();
    let words = unquoted.or_else(|| split("'")).or_else(|| split("\""))?;
    let last_word = words.last()?;
    let prefix = last_word
        .strip_suffix(MARKER)
        .filter(|prefix| !prefix.starts_with('-'))?;

    let mut root = Cli::command().ignore_errors(true);
    let all_matches = root.try_get_matches_from_mut(&words).ok()?;
    let (mut command, mut matches) = (&root, &all_matches);
    while let Some((name, inner)) = matches.subcommand() {
        (command, matches) = (command.find_subcommand(name)?, inner);
    }
    let (id, mut given) = name_argument_with(last_word, command, matches)?;
    given.retain(|name| name != last_word);
    let wanted = match (command.get_name(), id) {
        ("adopt", _) => Wanted::AdoptableDomain,
        // These two name a workspace that does not exist yet.
        ("clone", "name") => return None,
        ("restore", _) if all_matches.subcommand_name() == Some("backup") => return None,
        _ => Wanted::Workspace,
    };
    Some(Place {
        wanted,
        prefix: prefix.to_owned(),
        is_in_quotes,
        given,
        globals: Globals::from_arg_matches(matches).ok()?,
    })
}

/// The id and the values of the argument that takes names and has `word` among them.
fn name_argument_with<'a>(word: &str, command: &'a Command, matches: &ArgMatches) -> Option<(&'a str, Vec<String>)> {
    for argument in command.get_arguments() {
        if argument.get_value_parser().type_id() != TypeId::of::<Name>() {
            continue;
        }
        let id = argument.get_id().as_str();
        let values = matches.get_many::<Name>(id).into_iter().flatten();
        let names: Vec<String> = values.map(Name::to_string).collect();
        if names.iter().any(|name| name == word) {
            return Some((id, names));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_belongs_wherever_an_existing_workspace_is_meant() {
        for line in [
            "hostler get ",
            "hostler --json stop --timeout 5s a ",
            "hostler snapshot restore ",
            "hostler attach-disk d",
            "hostler clone ",
            "hostler image publish base --from ",
            "hostler disk ls ",
        ] {
            assert_eq!(
                at_end_of(line).map(|place| place.wanted),
                Some(Wanted::Workspace),
                "{line}"
            );
        }
        assert_eq!(at_end_of("hostler adopt ").unwrap().wanted, Wanted::AdoptableDomain);
    }

    #[test]
    fn nothing_else_is_taken_for_a_name() {
        for line in [
            "hostler ",
            "hostler st",
            "hostler get dev ",
            "hostler stop --",
            "hostler stop --timeout ",
            "hostler start dev --spec ",
            "hostler snapshot restore dev ",
            "hostler clone dev ",
            "hostler backup restore folder ",
            "hostler get --help ",
            "hostler get # ",
        ] {
            assert!(at_end_of(line).is_none(), "{line}");
        }
    }

    #[test]
    fn the_line_gives_the_prefix_the_other_names_and_the_agent() {
        let place = at_end_of("hostler --endpoint unix:///a stop one 'my v").unwrap();
        assert_eq!((place.prefix.as_str(), place.is_in_quotes), ("my v", true));
        assert_eq!(place.given, ["one"]);
        assert_eq!(place.globals.endpoint.as_deref(), Some("unix:///a"));
    }
}
