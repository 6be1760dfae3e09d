//! A rule's answer at `shutdown`. It gives way to a caller who asks for more care, and says when it overrules one who asks
//! for less.

use hostler_sdk::facts::Request;
use hostler_sdk::shutdown::{Answer, Graceful};
use hostler_sdk::{Snapshot, Span, warn};

use crate::rule::{self, Resend, Rule};

const DEFAULT_TIMEOUT: Span = Span::seconds(120);
const DEFAULT_RESEND: Span = Span::seconds(3);

/// `given` is `None` if the rule's condition does not hold.
pub fn answer(rule: &Rule, given: Option<rule::Answer>, reason: String, facts: &Snapshot) -> Answer {
    let request = facts.request();
    let has = |flag: fn(&Request) -> Option<bool>| request.as_ref().and_then(flag) == Some(true);
    let is_stop = request.as_ref().and_then(Request::purpose).as_deref() == Some("stop");
    match given {
        Some(rule::Answer::Refuse) => Answer::Refuse(reason),
        Some(rule::Answer::Hibernate) if !is_stop => Answer::Abstain("only a stop can hibernate".into()),
        Some(rule::Answer::Graceful | rule::Answer::Force) if is_stop && has(Request::hibernate) => {
            Answer::Abstain("the caller has asked to hibernate".into())
        }
        Some(rule::Answer::Force) if has(Request::never_force) => Answer::Abstain("the caller forbids force".into()),
        Some(rule::Answer::Force) => Answer::Force(reason),
        Some(gentle @ (rule::Answer::Hibernate | rule::Answer::Graceful)) => {
            if has(Request::force) {
                warn!("the power is not cut at once, as was asked: {reason}");
            }
            match gentle {
                rule::Answer::Hibernate => Answer::Hibernate(reason),
                _ => Answer::Graceful(graceful(rule, facts, reason)),
            }
        }
        _ => Answer::Abstain(reason),
    }
}

/// What the rule leaves out is as the bundled policy has it by default.
fn graceful(rule: &Rule, facts: &Snapshot, reason: String) -> Graceful {
    let workspace = facts.workspace();
    let has_agent = workspace.as_ref().and_then(|workspace| workspace.agent_connected());
    let usual_methods = match has_agent {
        Some(true) => vec!["agent".to_owned(), "acpi".to_owned()],
        Some(false) | None => vec!["acpi".to_owned()],
    };
    let callers = facts.request().and_then(|request| request.timeout_ms()).map(Span);
    let specs = workspace.and_then(|workspace| workspace.stop_timeout_ms()).map(Span);
    let timeout = rule.timeout.or(callers).or(specs).unwrap_or(DEFAULT_TIMEOUT);
    if let Some(callers) = callers.filter(|callers| *callers != timeout) {
        warn!("the guest gets {timeout}, and not {callers}: {reason}");
    }
    let resend = match rule.resend {
        None => Some(DEFAULT_RESEND),
        Some(Resend::Every(span)) => Some(span),
        Some(Resend::Never) => None,
    };
    Graceful {
        methods: rule.methods.clone().unwrap_or(usual_methods),
        resend_ms: resend.map(Span::as_millis),
        timeout_ms: timeout.as_millis(),
        reason,
    }
}
