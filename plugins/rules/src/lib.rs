//! Runs one rule. The agent loads this plugin once for each rule, with that rule as its settings.
//!
//! | Module | Job |
//! |---|---|
//! | `rule` | The keys of a rule, and which of them go together |
//! | `condition` | Parses the rule's `when`, and says whether it holds |
//! | `facts`, `functions` | What a condition can speak of |
//! | `trial` | Tries a condition on sample facts when the rule is loaded |

mod condition;
mod facts;
mod functions;
mod rule;
mod trial;

use hostler_sdk::{Snapshot, Span, admit, escalate, iso, shutdown, storage};

use crate::rule::{Answer, Rule};

hostler_sdk::plugin! {
    settings: Rule where check,
    shutdown: shutdown,
    escalate: escalate,
    iso: iso,
    storage: storage,
    admit: admit,
}

const DOES_NOT_APPLY: &str = "its condition does not hold";
const DEFAULT_TIMEOUT: Span = Span::seconds(120);
const DEFAULT_RESEND: Span = Span::seconds(3);

fn check(rule: &Rule) -> Result<(), String> {
    rule.check_keys()?;
    let condition = condition::parse(&rule.when)?;
    trial::run(&condition, rule).map_err(|mistake| condition::at_node(&rule.when, mistake.node, &mistake.message))
}

/// The rule's answer if its condition holds, and the reason either way.
fn ask(rule: &Rule, facts: &Snapshot) -> (Option<Answer>, String) {
    match condition::holds(rule, facts) {
        Ok(true) => {
            if rule.answer == Answer::Warn {
                hostler_sdk::warn(&rule.reason);
            }
            (Some(rule.answer), rule.reason.clone())
        }
        Ok(false) => (None, DOES_NOT_APPLY.to_owned()),
        Err(why) => hostler_sdk::fail(&why),
    }
}

fn shutdown(rule: &Rule, facts: &Snapshot) -> shutdown::Answer {
    let is_stop = || facts.request().and_then(|request| request.purpose()).as_deref() == Some("stop");
    match ask(rule, facts) {
        (Some(Answer::Refuse), reason) => shutdown::Answer::Refuse(reason),
        (Some(Answer::Hibernate), reason) if is_stop() => shutdown::Answer::Hibernate(reason),
        (Some(Answer::Hibernate), _) => shutdown::Answer::Abstain("only a stop can hibernate".into()),
        (Some(Answer::Graceful), reason) => shutdown::Answer::Graceful(graceful(rule, facts, reason)),
        (Some(Answer::Force), reason) => shutdown::Answer::Force(reason),
        (_, reason) => shutdown::Answer::Abstain(reason),
    }
}

/// What the rule leaves out is as the bundled policy has it by default.
fn graceful(rule: &Rule, facts: &Snapshot, reason: String) -> shutdown::Graceful {
    let workspace = facts.workspace();
    let has_agent = workspace.as_ref().and_then(|workspace| workspace.agent_connected());
    let usual_methods = match has_agent {
        Some(true) => vec!["agent".to_owned(), "acpi".to_owned()],
        Some(false) | None => vec!["acpi".to_owned()],
    };
    let callers_timeout = facts.request().and_then(|request| request.timeout_ms());
    let usual_timeout = callers_timeout.or_else(|| workspace?.stop_timeout_ms());
    let timeout = rule.timeout.or(usual_timeout.map(Span)).unwrap_or(DEFAULT_TIMEOUT);
    shutdown::Graceful {
        methods: rule.methods.clone().unwrap_or(usual_methods),
        resend_ms: Some(rule.resend.unwrap_or(DEFAULT_RESEND).as_millis()),
        timeout_ms: timeout.as_millis(),
        reason,
    }
}

fn escalate(rule: &Rule, facts: &Snapshot) -> escalate::Answer {
    match ask(rule, facts) {
        (Some(Answer::GiveUp), reason) => escalate::Answer::GiveUp(reason),
        (Some(Answer::Wait), reason) => escalate::Answer::Wait(escalate::Wait {
            timeout_ms: rule.timeout.expect("a rule that waits has a timeout").as_millis(),
            reason,
        }),
        (Some(Answer::Force), reason) => escalate::Answer::Force(reason),
        (_, reason) => escalate::Answer::Abstain(reason),
    }
}

fn iso(rule: &Rule, facts: &Snapshot) -> iso::Answer {
    match ask(rule, facts) {
        (Some(Answer::Refuse), reason) => iso::Answer::Refuse(reason),
        (Some(Answer::NextBoot), reason) => iso::Answer::NextBoot(reason),
        (Some(Answer::Live), reason) => iso::Answer::Live(reason),
        (Some(Answer::ForceTray), reason) => iso::Answer::ForceTray(reason),
        (Some(Answer::Restart), reason) => iso::Answer::Restart(reason),
        (_, reason) => iso::Answer::Abstain(reason),
    }
}

fn storage(rule: &Rule, facts: &Snapshot) -> storage::Answer {
    match ask(rule, facts) {
        (Some(Answer::Fail), reason) => storage::Answer::Fail(storage::Failure {
            findings: Vec::new(),
            reason,
        }),
        (_, reason) => storage::Answer::Pass(reason),
    }
}

fn admit(rule: &Rule, facts: &Snapshot) -> admit::Answer {
    match ask(rule, facts) {
        (Some(Answer::Refuse), reason) => admit::Answer::Refuse(reason),
        (_, reason) => admit::Answer::Allow(reason),
    }
}
