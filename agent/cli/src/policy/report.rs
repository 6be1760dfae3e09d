//! `hostler policy report`: the votes in the history that did not count, and would have mattered.

use std::collections::{BTreeMap, BTreeSet};

use hostler_api::v1;
use hostler_core::text::nearest;
use jiff::Timestamp;
use serde::Serialize;

use super::pages::Pages;
use crate::advice::is_refusal;
use crate::args::Globals;
use crate::args::policy::Report;
use crate::failure::Failure;
use crate::output::table::Table;
use crate::output::{self, Page, Tone, words};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Findings {
    /// How many operations were read.
    operations: usize,
    would_refuse: Vec<Entry>,
    /// Any other answer of a monitored policy, such as `force`, and its warnings.
    would_answer: Vec<Entry>,
    overridden: Vec<Entry>,
    #[serde(skip)]
    voters: BTreeSet<String>,
}

/// One vote.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    plugin: String,
    operation: String,
    time: Option<pbjson_types::Timestamp>,
    verb: String,
    workspace: String,
    caller: String,
    hook: String,
    answer: String,
    /// The call failed, and `answer` is what that counts as.
    failed: bool,
    reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    override_reason: String,
}

pub async fn run(args: &Report, globals: &Globals) -> Result<(), Failure> {
    let earliest = args
        .since
        .map(|span| Timestamp::now().as_second() - span.0.as_secs() as i64);
    let is_recent = |operation: &&v1::Operation| operation.create_time.map(|time| time.seconds) >= earliest;
    let mut findings = Findings::default();
    let mut pages = Pages::open(globals, None, false).await?;
    while let Some(operations) = pages.next().await? {
        let recent: Vec<&v1::Operation> = operations.iter().filter(is_recent).collect();
        if recent.is_empty() && !operations.is_empty() {
            break;
        }
        for operation in recent {
            findings.add(operation, args.name.as_deref());
        }
    }
    if let Some(name) = &args.name {
        findings.check_has_voted(name)?;
    }
    if globals.json {
        output::json(&findings)
    } else {
        output::print(findings.page().text)
    }
}

impl Findings {
    fn add(&mut self, operation: &v1::Operation, only: Option<&str>) {
        self.operations += 1;
        for decision in operation.decisions.iter().filter(|decision| !decision.preview) {
            for vote in &decision.votes {
                self.voters.insert(vote.plugin.clone());
                if only.is_none_or(|name| name == vote.plugin)
                    && let Some(list) = self.list_for(vote)
                {
                    add_unless_repeated(list, Entry::new(operation, decision, vote));
                }
            }
        }
    }

    fn list_for(&mut self, vote: &v1::Vote) -> Option<&mut Vec<Entry>> {
        if is_neutral(vote) && vote.warnings.is_empty() {
            None
        } else if !vote.monitor {
            (!vote.override_reason.is_empty()).then_some(&mut self.overridden)
        } else if is_refusal(&vote.answer) {
            Some(&mut self.would_refuse)
        } else {
            Some(&mut self.would_answer)
        }
    }

    /// A misspelt name must not look like a policy that would have refused nothing.
    fn check_has_voted(&self, name: &str) -> Result<(), Failure> {
        if self.voters.contains(name) {
            return Ok(());
        }
        let hint = match nearest(name, self.voters.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "`hostler policy list` shows what is in force".to_owned(),
        };
        let count = self.operations;
        Err(Failure::usage(format!(
            "`{name}` has not voted in these {count} operations; {hint}"
        )))
    }

    fn page(&self) -> Page {
        let mut page = Page::default();
        for (name, entries) in by_plugin(&self.would_refuse) {
            let heading = format!("`{name}` would have refused {}", times(entries.len()));
            page.section(&heading, &table(&entries, "REASON", |entry| &entry.reason));
        }
        for (name, entries) in by_plugin(&self.would_answer) {
            let heading = format!("`{name}` would have had a say {}", times(entries.len()));
            page.section(&heading, &table(&entries, "ANSWER", |entry| &entry.answer));
        }
        for (name, entries) in by_plugin(&self.overridden) {
            let heading = format!("`{name}` was overridden {}", times(entries.len()));
            page.section(
                &heading,
                &table(&entries, "CALLER'S REASON", |entry| &entry.override_reason),
            );
        }
        if page.text.is_empty() {
            let count = self.operations;
            let nothing = format!(
                "in {count} operations, nothing that is monitored would have had a say, and nothing was overridden"
            );
            page.line(0, Tone::Good, &nothing, "");
        }
        page
    }
}

impl Entry {
    fn new(operation: &v1::Operation, decision: &v1::Decision, vote: &v1::Vote) -> Self {
        let findings = vote.findings.iter().map(|finding| finding.message.as_str());
        let reasons: Vec<&str> = findings.chain([vote.reason.as_str()]).collect();
        Self {
            plugin: vote.plugin.clone(),
            operation: operation.id.clone(),
            time: operation.create_time,
            verb: operation.verb.clone(),
            workspace: decision.workspace.clone(),
            caller: operation.caller.clone(),
            hook: decision.hook.clone(),
            answer: if is_neutral(vote) {
                "warn".to_owned()
            } else {
                vote.answer.clone()
            },
            failed: vote.failed,
            reason: words::join(&reasons, "; "),
            override_reason: vote.override_reason.clone(),
        }
    }

    fn repeats(&self, other: &Self) -> bool {
        self.plugin == other.plugin && self.workspace == other.workspace && self.reason == other.reason
    }
}

fn is_neutral(vote: &v1::Vote) -> bool {
    ["allow", "pass", "abstain"].contains(&&*vote.answer)
}

/// `storage` is asked for each disk, and again before the boot.
fn add_unless_repeated(list: &mut Vec<Entry>, entry: Entry) {
    let mut of_its_operation = list.iter().rev().take_while(|it| it.operation == entry.operation);
    if !of_its_operation.any(|it| it.repeats(&entry)) {
        list.push(entry);
    }
}

fn by_plugin(entries: &[Entry]) -> BTreeMap<&str, Vec<&Entry>> {
    let mut groups: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
    for entry in entries {
        groups.entry(&entry.plugin).or_default().push(entry);
    }
    groups
}

fn times(count: usize) -> String {
    match count {
        1 => "once".to_owned(),
        _ => format!("{count} times"),
    }
}

fn table(entries: &[&Entry], last_heading: &'static str, last: fn(&Entry) -> &String) -> Table {
    let row = |entry: &&Entry| {
        [
            words::time(entry.time.as_ref()).into(),
            (&entry.operation).into(),
            (&entry.verb).into(),
            (&entry.workspace).into(),
            (&entry.caller).into(),
            last(entry).into(),
        ]
    };
    let header = ["TIME", "OPERATION", "VERB", "WORKSPACE", "CALLER", last_heading];
    Table::new(header, entries.iter().map(row)).uncut()
}
