//! `hostler policy save` and `replay`, which work on the decisions in the agent's history.

use hostler_api::{record_json, v1};
use hostler_core::policy::{Answer, Decision};
use hostler_policy::PluginConfig;
use hostler_policy::offline::{self, Cases};
use serde::Serialize;
use serde_json::json;

use super::pages::Pages;
use super::tools::{self, Opened};
use crate::args::Globals;
use crate::args::policy_tools::{Replay, Save};
use crate::connect::connect;
use crate::failure::{Exit, Failure};
use crate::output::{self, Page, Tone, words};

fn decisions(operation: &v1::Operation) -> Result<Vec<Decision>, Failure> {
    let unreadable = |error| {
        let why = format!(
            "cannot read a decision of {} ({error}); upgrade hostler to the agent's version",
            operation.id
        );
        Failure::new(Exit::Failed, why)
    };
    operation
        .decisions
        .iter()
        .map(|decision| record_json::decode(&decision.record_json).map_err(unreadable))
        .collect()
}

pub async fn save(args: Save, globals: &Globals) -> Result<(), Failure> {
    let request = v1::GetOperationRequest {
        id: args.id,
        include_snapshots: true,
    };
    let operation = connect(globals)
        .await?
        .get_operation(request)
        .await?
        .into_inner()
        .operation
        .unwrap_or_default();
    let mut cases = Cases::default();
    for (index, decision) in decisions(&operation)?.iter().enumerate() {
        let vote = decision
            .votes
            .iter()
            .find(|vote| Some(&vote.plugin) == args.plugin.as_ref());
        let has_voted = args.plugin.is_none() || vote.is_some();
        if has_voted && args.hook.is_none_or(|hook| hook == decision.hook) {
            let name = format!(
                "{} {}, decision {} of {}",
                operation.verb,
                operation.subject,
                index + 1,
                operation.id
            );
            cases.record(name, decision, vote);
        }
    }
    if cases.is_empty() {
        return Err(Failure::usage(format!(
            "no such decision; `hostler history --id {}` shows them",
            operation.id
        )));
    }
    if globals.json {
        output::json(&cases)
    } else {
        output::print(cases.to_yaml())
    }
}

/// A verdict that would be different.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    operation: String,
    request_id: String,
    verb: String,
    workspace: Option<String>,
    hook: String,
    preview: bool,
    before: Verdict,
    after: Verdict,
}

#[derive(Serialize)]
struct Verdict {
    #[serde(flatten)]
    answer: Answer,
    plugin: Option<String>,
    reason: String,
}

impl From<&Decision> for Verdict {
    fn from(decision: &Decision) -> Self {
        Self {
            answer: decision.verdict.clone(),
            plugin: decision.plugin.clone(),
            reason: decision.reason.clone(),
        }
    }
}

#[derive(Default)]
struct Tally {
    replayed: usize,
    failed_calls: usize,
    /// The decisions that would have a warning which they did not have.
    warned: usize,
    changes: Vec<Change>,
    page: Page,
}

impl Tally {
    fn add(&mut self, replay: &offline::Replay, operation: &v1::Operation) -> Result<(), Failure> {
        for recorded in decisions(operation)? {
            let Some(again) = replay.again(&recorded) else { continue };
            self.replayed += 1;
            self.failed_calls += usize::from(replay.failed_in(&again));
            let had = recorded.warnings();
            self.warned += usize::from(again.warnings().iter().any(|warning| !had.contains(warning)));
            if !offline::Replay::differs(&recorded, &again) {
                continue;
            }
            let subject = recorded.workspace().unwrap_or(&operation.subject);
            let time = words::time(operation.create_time.as_ref());
            self.page.line(
                0,
                Tone::Strong,
                &format!("{} {subject}", operation.verb),
                &format!("{time} {}", operation.id),
            );
            let question = format!("{}{}:", recorded.hook, if recorded.preview { " (preview)" } else { "" });
            let (before, after) = (tools::answer(&recorded.verdict), tools::answer(&again.verdict));
            self.page.line(
                1,
                Tone::Caution,
                &question,
                &format!("{before} -> {after}: {}", again.reason),
            );
            self.changes.push(Change {
                operation: operation.id.clone(),
                request_id: operation.request_id.clone(),
                verb: operation.verb.clone(),
                workspace: recorded.workspace().map(str::to_owned),
                hook: recorded.hook.to_string(),
                preview: recorded.preview,
                before: (&recorded).into(),
                after: (&again).into(),
            });
        }
        Ok(())
    }
}

pub async fn replay(args: Replay, globals: &Globals) -> Result<(), Failure> {
    let Opened {
        runtime,
        candidate,
        config,
    } = tools::open(&args.plugin)?;
    let config = PluginConfig {
        name: args.name.unwrap_or_default(),
        hooks: Some(args.hooks).filter(|hooks| !hooks.is_empty()),
        workspaces: args.workspaces,
        labels: args.labels.into_iter().collect(),
        ..config
    };
    let replay = offline::Replay::new(&runtime, candidate.configure(config)?)?;

    let mut tally = Tally::default();
    let mut pages = Pages::open(globals, args.limit, true).await?;
    while let Some(operations) = pages.next().await? {
        tools::off_runtime(|| {
            operations
                .iter()
                .try_for_each(|operation| tally.add(&replay, operation))
        })?;
    }

    let Tally {
        replayed,
        failed_calls,
        warned,
        changes,
        mut page,
    } = tally;
    if replayed == 0 {
        output::warning("the history has no decision that this policy would be asked, so this shows nothing");
    }
    if failed_calls > 0 {
        output::warning(&format!("it failed in {failed_calls} of {replayed} decisions"));
    }
    if changes.is_empty() {
        page.line(0, Tone::Good, &format!("none of {replayed} decisions would change"), "");
    }
    if warned > 0 {
        page.line(
            0,
            Tone::Caution,
            &format!("{warned} of {replayed} decisions would have a new warning"),
            "",
        );
    }
    let failure = (!changes.is_empty()).then(|| format!("{} of {replayed} decisions would change", changes.len()));
    let json = json!({ "replayed": replayed, "failedCalls": failed_calls, "warned": warned, "changes": changes });
    tools::report(&json, page, failure, globals)
}
