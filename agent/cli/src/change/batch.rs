//! One verb on many workspaces. Each gets an operation of its own, and they run side by side over one connection.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hostler_api::v1;
use hostler_core::limits;
use hostler_core::names::Name;
use serde::Serialize;

use super::follow::Follower;
use super::request::Request;
use super::state::{has_ended, is_blank};
use crate::args::{ChangeFlags, Globals};
use crate::connect::Client;
use crate::failure::{Exit, Failure};
use crate::output::meter::Meter;
use crate::output::{self, Page, Tone, operation as describe};

pub struct Batch {
    pub requests: BTreeMap<Name, Request>,
    /// Such as "stopped".
    pub deed: &'static str,
}

/// What became of one workspace.
struct Outcome {
    operation: v1::Operation,
    failure: Option<Failure>,
}

/// What `--json` prints. `host drain` has the same shape.
#[derive(Serialize)]
struct Report<'a> {
    operations: Vec<&'a v1::Operation>,
    failed: Vec<&'a Name>,
}

impl Batch {
    pub async fn submit(self, client: Client, flags: &ChangeFlags, globals: &Globals) -> Result<(), Failure> {
        let chosen_id = flags.chosen_request_id();
        let batch_id = chosen_id.map_or_else(|| crate::random::uuid().to_string(), str::to_owned);
        let mut waiting: BTreeSet<Name> = self.requests.keys().cloned().collect();
        // Nothing is sent until these are polled, so bad input changes nothing.
        let mut following = FuturesUnordered::new();
        for (name, mut request) in self.requests {
            let request_id = format!("{batch_id}/{}", name.to_plain());
            let what = format!("the bytes of the request id for `{name}`");
            limits::count(&what, request_id.len(), limits::KEY_BYTES)?;
            request.prepare(flags, &request_id)?;
            let is_fresh = chosen_id.is_none();
            let follower = Follower::sending(client.clone(), request, &request_id, is_fresh, flags.returns_early())?;
            following.push(async move {
                let outcome = Outcome::new(&name, request_id, follower.without_steps().run().await);
                (name, outcome)
            });
        }

        let mut outcomes = BTreeMap::new();
        let mut meter = Meter::default();
        // The operations are followed to their ends even if the reader has gone.
        let mut printed = Ok(());
        show_waiting(&mut meter, &waiting);
        while let Some((name, outcome)) = following.next().await {
            meter.clear();
            if !globals.json && !flags.dry_run {
                printed = printed.and(outcome.print(&name, flags, globals));
            }
            waiting.remove(&name);
            outcomes.insert(name, outcome);
            show_waiting(&mut meter, &waiting);
        }
        printed = printed.and(print_last(&outcomes, flags, globals));
        overall(&outcomes, self.deed, &batch_id, flags.dry_run).and(printed)
    }
}

fn show_waiting(meter: &mut Meter, waiting: &BTreeSet<Name>) {
    if meter.is_live() && !waiting.is_empty() {
        meter.show(&format!("waiting for {}", joined(waiting)), 0, 0);
    }
}

fn joined<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    let names: Vec<&str> = names.into_iter().map(|name| &**name).collect();
    names.join(", ")
}

impl Outcome {
    /// An operation that was lost sight of has a stand-in, whose state is unspecified.
    fn new(name: &Name, request_id: String, followed: Result<v1::Operation, Failure>) -> Self {
        let (mut operation, failure) = match followed {
            Ok(operation) if operation.error.is_none() && !has_ended(&operation) => (operation, None),
            Ok(operation) => {
                let failure = Failure::of_operation(&operation);
                (operation, failure)
            }
            Err(failure) => {
                let stand_in = v1::Operation {
                    request_id,
                    summary: failure.message.clone(),
                    ..Default::default()
                };
                (stand_in, Some(failure))
            }
        };
        // A request that the agent turned away at the door has no subject either.
        operation.subject = name.to_string();
        Self { operation, failure }
    }

    fn print(&self, name: &Name, flags: &ChangeFlags, globals: &Globals) -> Result<(), Failure> {
        let operation = &self.operation;
        let mut page = Page::default();
        let has_plan = flags.dry_run && (self.failure.is_none() || !is_blank(operation));
        if has_plan {
            describe::plan(&mut page, operation, globals.verbose);
        }
        let lead = format!("{name}:");
        match &self.failure {
            Some(failure) => page.line(0, Tone::Bad, &lead, &failure.message),
            None if flags.returns_early() => page.line(0, Tone::Plain, &lead, &operation.id),
            None => page.line(0, Tone::Strong, &operation.summary, ""),
        };
        if self.failure.is_none() && !flags.dry_run && !flags.returns_early() {
            describe::targets(&mut page, operation);
        }
        for warning in &operation.warnings {
            output::warning(&format!("{name}: {warning}"));
        }
        output::print(&page.text)
    }
}

/// Prints what is not printed as each operation ends. Plans are easier to read in the order of the names.
fn print_last(outcomes: &BTreeMap<Name, Outcome>, flags: &ChangeFlags, globals: &Globals) -> Result<(), Failure> {
    if globals.json {
        return output::json(&Report {
            operations: outcomes.values().map(|outcome| &outcome.operation).collect(),
            failed: failed(outcomes).map(|(name, _)| name).collect(),
        });
    }
    if outcomes.is_empty() {
        return output::print("nothing to do: there is no such workspace\n");
    }
    if flags.dry_run {
        for (index, (name, outcome)) in outcomes.iter().enumerate() {
            if index > 0 {
                output::print("\n")?;
            }
            outcome.print(name, flags, globals)?;
        }
    }
    Ok(())
}

fn failed(outcomes: &BTreeMap<Name, Outcome>) -> impl Iterator<Item = (&Name, Exit)> {
    let outcomes = outcomes.iter();
    outcomes.filter_map(|(name, outcome)| Some((name, outcome.failure.as_ref()?.exit)))
}

/// The codes 2 to 5 promise that nothing has changed, so one of them is given only if that holds for every workspace.
fn overall(outcomes: &BTreeMap<Name, Outcome>, deed: &str, batch_id: &str, is_dry_run: bool) -> Result<(), Failure> {
    let (unknown, known): (Vec<_>, Vec<_>) = failed(outcomes).partition(|(_, exit)| *exit == Exit::Unknown);
    let names = |failures: &[(&Name, Exit)]| joined(failures.iter().map(|(name, _)| *name));
    let mut parts = Vec::new();
    if !known.is_empty() {
        let tense = if is_dry_run { "would not be" } else { "not" };
        parts.push(format!("{tense} {deed}: {}", names(&known)));
    }
    if !unknown.is_empty() {
        let id = output::words::shell_quoted(batch_id);
        let advice = format!("to follow them, run the command again with --request-id {id}");
        parts.push(format!("outcome unknown: {}; {advice}", names(&unknown)));
        return Err(Failure::new(Exit::Unknown, parts.join("; ")));
    }
    let Some((_, first_exit)) = known.first() else {
        return Ok(());
    };
    let all_were_turned_away = known.len() == outcomes.len() && known.iter().all(|(_, exit)| *exit != Exit::Failed);
    let exit = if is_dry_run || all_were_turned_away {
        *first_exit
    } else {
        Exit::Failed
    };
    Err(Failure::new(exit, parts.join("; ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The workspaces are `a`, `b` and so on.
    fn overall_of(exits: &[Exit], is_dry_run: bool) -> Result<(), Failure> {
        let outcome = |exit: &Exit| Outcome {
            operation: v1::Operation::default(),
            failure: (*exit != Exit::Done).then(|| Failure::new(*exit, "why")),
        };
        let names = ('a'..).map(|letter| letter.to_string().parse().unwrap());
        let outcomes = names.zip(exits.iter().map(outcome)).collect();
        overall(&outcomes, "stopped", "night", is_dry_run)
    }

    #[test]
    fn a_code_that_promises_no_change_is_given_only_if_no_workspace_has_changed() {
        use Exit::*;
        for (exits, is_dry_run, expected) in [
            (&[][..], false, Done),
            (&[Done, Done], false, Done),
            (&[Done, Refused], false, Failed),
            (&[NotFound, Failed], false, Failed),
            (&[NotFound, Refused], false, NotFound),
            (&[Done, Refused], true, Refused),
            (&[Failed, Unknown], false, Unknown),
        ] {
            let exit = overall_of(exits, is_dry_run).err().map_or(Done, |failure| failure.exit);
            assert_eq!(exit, expected, "{exits:?}");
        }
    }

    #[test]
    fn the_last_line_tells_those_that_failed_from_those_that_are_unknown() {
        let failure = overall_of(&[Exit::Refused, Exit::Done, Exit::Unknown], false).unwrap_err();
        assert_eq!(
            failure.message,
            "not stopped: a; outcome unknown: c; to follow them, run the command again with --request-id night"
        );
    }
}
