//! Files of test cases: facts, and the answer that a plugin must give to them.

use hostler_core::facts::Facts;
use hostler_core::policy::{Answer, Decision, Hook, Method, Vote};
use hostler_core::problem::Invalid;
use hostler_core::spec::read::{self, Syntax};
use hostler_core::text::printable;
use hostler_core::units::Span;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Candidate;
use crate::config::PluginConfig;

type Table = Map<String, Value>;

/// One file. Its `hook`, `settings` and `facts` lie under those of each case.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cases {
    #[serde(default, skip_serializing)]
    hook: Option<Hook>,
    #[serde(default, skip_serializing)]
    settings: Table,
    #[serde(default, skip_serializing)]
    facts: Table,
    cases: Vec<Case>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    hook: Option<Hook>,
    #[serde(default, skip_serializing)]
    settings: Table,
    #[serde(default)]
    facts: Table,
    /// An [`Expected`], or just its `answer`.
    expect: Value,
}

/// What is left out is not compared.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expected {
    /// An answer's name, `warn` for a call that only warns, `error` for one that fails, or `invalid-settings`.
    answer: String,
    /// Text that the reason, a finding or a warning contains.
    reason: Option<String>,
    /// The name of the rule whose answer it is.
    rule: Option<String>,
    /// Text that a log line contains.
    log: Option<String>,
    methods: Option<Vec<Method>>,
    /// A duration, or `never`.
    resend: Option<String>,
    timeout: Option<Span>,
    /// The codes of all findings, in order.
    findings: Option<Vec<String>>,
}

/// How one case went.
#[derive(Debug, Serialize)]
pub struct Outcome {
    pub name: String,
    /// Empty if it passed.
    pub mismatches: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vote: Option<Vote>,
}

impl Cases {
    pub fn parse(bytes: &[u8], syntax: Option<Syntax>) -> Result<Self, Invalid> {
        let file: Self = read::typed(read::document(bytes, syntax)?)?;
        if file.cases.is_empty() {
            Err(Invalid::new("`cases` is empty, so nothing would be tested"))
        } else {
            Ok(file)
        }
    }

    /// Adds a case with the facts of a recorded decision, which expects that one of its votes, or else its verdict.
    pub fn record(&mut self, name: String, decision: &Decision, vote: Option<&Vote>) {
        let answer = vote.map_or(&decision.verdict, |vote| &vote.answer);
        let expect = match answer {
            _ if vote.is_some_and(Vote::only_warns) => json!("warn"),
            Answer::Fail { findings } => {
                json!({ "answer": "fail", "findings": findings.iter().map(|finding| &finding.code).collect::<Vec<_>>() })
            }
            Answer::Graceful(_) | Answer::Wait { .. } => json!(answer),
            _ => json!(answer.name()),
        };
        let facts = json!(decision.snapshot).as_object().cloned().unwrap_or_default();
        self.cases.push(Case {
            name,
            hook: Some(decision.hook),
            settings: Table::new(),
            facts,
            expect,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.cases.is_empty()
    }

    pub fn to_yaml(&self) -> String {
        serde_yaml_ng::to_string(self).expect("JSON values can always be written as YAML")
    }

    /// Runs every case, with `settings` under the file's own. An error is a mistake in the file, not a failed case.
    pub fn run(&self, candidate: &Candidate, settings: &Table) -> Result<Vec<Outcome>, Invalid> {
        let settings = overlaid(settings, &self.settings);
        let run = |case: &Case| {
            self.run_case(case, candidate, &settings)
                .map_err(|why| why.at(&format!("case `{}`", printable(&case.name))))
        };
        self.cases.iter().map(run).collect()
    }

    fn run_case(&self, case: &Case, candidate: &Candidate, settings: &Table) -> Result<Outcome, Invalid> {
        let expected: Expected = match &case.expect {
            Value::String(answer) => Expected {
                answer: answer.clone(),
                ..Expected::default()
            },
            table => read::typed(table.clone()).map_err(|why| why.at("expect"))?,
        };
        if expected.answer.is_empty() {
            return Err(Invalid::new("`expect` names no answer"));
        }
        let snapshot: Facts = read::typed(overlaid(&self.facts, &case.facts).into()).map_err(|why| why.at("facts"))?;
        let config = PluginConfig {
            settings: overlaid(settings, &case.settings),
            ..PluginConfig::default()
        };
        let name = printable(&case.name);
        Ok(match candidate.configure(config) {
            Ok(plugin) => {
                let vote = plugin.vote(candidate.hook(case.hook.or(self.hook))?, &snapshot);
                Outcome {
                    name,
                    mismatches: expected.mismatches(&vote)?,
                    vote: Some(vote),
                }
            }
            Err(error) => {
                let mismatches = expected
                    .wrong_answer("invalid-settings", &error.to_string())
                    .into_iter()
                    .collect();
                Outcome {
                    name,
                    mismatches,
                    vote: None,
                }
            }
        })
    }
}

impl Expected {
    fn wrong_answer(&self, answer: &str, reason: &str) -> Option<String> {
        if self.answer != answer {
            return Some(format!("expected {}, got {answer}: {reason}", printable(&self.answer)));
        }
        let lacking = self.reason.as_ref().filter(|part| !reason.contains(*part))?;
        Some(format!("expected a reason with {lacking:?}, got: {reason}"))
    }

    fn mismatches(&self, vote: &Vote) -> Result<Vec<String>, Invalid> {
        let (graceful, timeout, findings) = match &vote.answer {
            Answer::Graceful(graceful) => (Some(graceful), Some(graceful.timeout), &[][..]),
            Answer::Wait { timeout } => (None, Some(*timeout), &[][..]),
            Answer::Fail { findings } => (None, None, &findings[..]),
            _ => (None, None, &[][..]),
        };
        let answer = match &vote.answer {
            // A crash counts as a refusal in the agent, but it must not pass for one here.
            _ if vote.failed => "error",
            _ if vote.only_warns() => "warn",
            answer => answer.name(),
        };
        let said: Vec<String> = findings
            .iter()
            .map(ToString::to_string)
            .chain([vote.reason.clone()])
            .chain(vote.warnings.iter().filter(|it| **it != vote.reason).cloned())
            .collect();
        let mut mismatches = Vec::from_iter(self.wrong_answer(answer, &said.join("; ")));
        if self.answer != answer {
            return Ok(mismatches);
        }

        let resend = match self.resend.as_deref() {
            None | Some("never") => json!(self.resend),
            Some(text) => json!(text.parse::<Span>().map_err(|why| why.at("expect.resend"))?),
        };
        for (what, expected, got) in [
            (
                "methods",
                json!(self.methods),
                json!(graceful.map(|graceful| &graceful.methods)),
            ),
            (
                "resend",
                resend,
                json!(graceful.map(|it| it.resend.map_or("never".into(), |span| span.to_string()))),
            ),
            ("rule", json!(self.rule), json!(vote.plugin)),
            ("timeout", json!(self.timeout), json!(timeout)),
            (
                "findings",
                json!(self.findings),
                findings.iter().map(|finding| finding.code.as_str()).collect(),
            ),
        ] {
            if !expected.is_null() && expected != got {
                mismatches.push(format!("expected {what} {expected}, got {got}"));
            }
        }
        if let Some(part) = self
            .log
            .as_ref()
            .filter(|part| !vote.logs.iter().any(|line| line.contains(*part)))
        {
            mismatches.push(format!("expected a log line with {part:?}"));
        }
        Ok(mismatches)
    }
}

/// Tables are merged key by key, a null removes its key, and anything else replaces what was there.
fn overlaid(base: &Table, overlay: &Table) -> Table {
    let mut merged = base.clone();
    for (key, value) in overlay {
        let value = match (merged.remove(key), value) {
            (_, Value::Null) => continue,
            (Some(Value::Object(base)), Value::Object(overlay)) => overlaid(&base, overlay).into(),
            (_, value) => value.clone(),
        };
        merged.insert(key.clone(), value);
    }
    merged
}
