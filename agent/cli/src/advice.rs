//! The agent's errors in this client's terms. The agent names the fields of a request, and a user needs the flags.

use std::collections::BTreeSet;

use hostler_api::v1;
use hostler_core::remedy::RequestField;
use hostler_core::request::Disruption;

/// The error's message, with flags in its advice. Advice that this release has no flag for stays in the agent's words.
pub fn message(error: &v1::Error) -> String {
    let changes = error.remedy.iter().flat_map(|remedy| &remedy.retry_with);
    let choices: Option<Vec<FlagChange>> = changes.map(FlagChange::of).collect();
    match choices {
        Some(choices) if !choices.is_empty() => format!("{}; {}", error.cause, either(&choices)),
        _ => error.message.clone(),
    }
}

/// The one line about an operation that has ended.
pub fn summary(operation: &v1::Operation) -> String {
    operation
        .error
        .as_ref()
        .map_or_else(|| operation.summary.clone(), message)
}

/// Whether it is the most cautious answer of its hook.
pub fn is_refusal(answer: &str) -> bool {
    ["refuse", "give-up", "fail"].contains(&answer)
}

/// How to get past the policies that have ended the operation, if its caller may be able to get past them all.
pub fn of_overrides(operation: &v1::Operation) -> Option<String> {
    let may_pass_failures = operation.caller.starts_with("unix:") && ["label", "stop"].contains(&&*operation.verb);
    let mut names = BTreeSet::new();
    let mut stands = false;
    for decision in operation.decisions.iter().filter(|decision| !decision.preview) {
        for vote in decision
            .votes
            .iter()
            .filter(|vote| is_refusal(&vote.answer) && !vote.monitor)
        {
            if !(vote.overridable || (vote.failed && may_pass_failures && !vote.bundled)) {
                return None;
            }
            stands |= vote.override_reason.is_empty();
            names.insert(format!("--override {}", vote.plugin));
        }
    }
    let flags = Vec::from_iter(names).join(" ");
    stands.then(|| format!("to go ahead all the same, add `{flags} --reason TEXT`"))
}

/// Such as "pass" and "--format qcow2".
struct FlagChange {
    verb: &'static str,
    words: String,
}

impl FlagChange {
    fn of(change: &v1::FieldChange) -> Option<Self> {
        let field = change.field.parse().ok()?;
        let flag = flag(field);
        let (verb, words) = match (field, change.value.as_str()) {
            (RequestField::MaxDisruption, class) => {
                let is_named = |known: &&Disruption| v1::Disruption::from(**known).as_str_name() == class;
                let class = Disruption::ALL.iter().find(is_named)?;
                ("pass", format!("{flag} {class}"))
            }
            (_, "true") => ("pass", flag.to_owned()),
            (_, "false" | "") => ("leave out", flag.to_owned()),
            (_, value) => ("pass", format!("{flag} {value}")),
        };
        Some(Self { verb, words })
    }
}

fn flag(field: RequestField) -> &'static str {
    match field {
        RequestField::MaxDisruption => "--max-disruption",
        RequestField::Force => "--force",
        RequestField::NextBoot => "--next-boot",
        RequestField::DeleteDisk => "--delete-disk",
        RequestField::DeleteDisks => "--delete-disks",
        RequestField::KeepDisks => "--keep-disks",
        RequestField::Target => "--target",
        RequestField::DiskFormat => "--format",
        RequestField::External => "--external",
    }
}

/// Neighbours with the same verb share it.
fn either(choices: &[FlagChange]) -> String {
    let phrase = |group: &[FlagChange]| {
        let flags: Vec<&str> = group.iter().map(|choice| choice.words.as_str()).collect();
        format!("{} {}", group[0].verb, flags.join(" or "))
    };
    let groups = choices.chunk_by(|one, next| one.verb == next.verb);
    groups.map(phrase).collect::<Vec<_>>().join(", or ")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use hostler_core::problem::Problem;
    use hostler_core::remedy::Choice;

    use super::*;
    use crate::command_line::Cli;

    fn error(choices: &[(RequestField, &str)]) -> v1::Error {
        let choices = choices.iter().map(|(field, value)| Choice::new(*field, value));
        v1::Error::from(&Problem::invalid("no").retry_with(choices))
    }

    #[test]
    fn advice_to_retry_is_given_as_flags() {
        use RequestField::*;
        let cases: [(&[_], _); 6] = [
            (&[], "no"),
            (&[(MaxDisruption, "shutdown")], "no; pass --max-disruption shutdown"),
            (
                &[(DeleteDisks, "true"), (KeepDisks, "true")],
                "no; pass --delete-disks or --keep-disks",
            ),
            (&[(NextBoot, "false")], "no; leave out --next-boot"),
            (&[(DiskFormat, "qcow2")], "no; pass --format qcow2"),
            (
                &[(Force, "true"), (DeleteDisk, "false")],
                "no; pass --force, or leave out --delete-disk",
            ),
        ];
        for (choices, expected) in cases {
            assert_eq!(message(&error(choices)), expected);
        }
    }

    #[test]
    fn advice_about_a_newer_agents_field_stays_in_its_words() {
        let mut error = error(&[(RequestField::Force, "true")]);
        error.remedy.as_mut().unwrap().retry_with[0].field = "newer".to_owned();
        assert_eq!(message(&error), error.message);
    }

    fn takes(command: &clap::Command, long: &str) -> bool {
        let is_own = command.get_arguments().any(|arg| arg.get_long() == Some(long));
        is_own || command.get_subcommands().any(|child| takes(child, long))
    }

    #[test]
    fn the_flag_of_every_field_exists() {
        for field in RequestField::ALL {
            assert!(takes(&Cli::command(), flag(*field).trim_start_matches('-')), "{field}");
        }
    }
}
