//! Runs one rule. The agent loads this plugin once for each rule, with that rule as its settings.
//!
//! | Module | Job |
//! |---|---|
//! | `rule` | The keys of a rule, and which of them go together |
//! | `condition` | Parses the rule's `when`, and says whether it holds |
//! | `facts`, `functions` | What a condition can speak of |
//! | `trial` | Tries a condition on sample facts when the rule is loaded |
//! | `comparisons`, `untold` | What the trial rejects, although CEL would let it pass |
//! | `shutdown` | Fits a rule's way of shutting down to what the caller has asked |

mod comparisons;
mod condition;
mod facts;
mod functions;
mod rule;
mod shutdown;
mod trial;
mod untold;

use hostler_sdk::{Snapshot, admit, escalate, iso, storage};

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

fn shutdown(rule: &Rule, facts: &Snapshot) -> hostler_sdk::shutdown::Answer {
    let (answer, reason) = ask(rule, facts);
    shutdown::answer(rule, answer, reason, facts)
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
