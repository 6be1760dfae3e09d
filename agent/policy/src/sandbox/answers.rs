//! Turns what a plugin returned into the core's [`Answer`]. Its text is made printable, and nonsense is rejected.

use hostler_core::facts::Facts;
use hostler_core::policy::{Answer, Finding, Graceful, Method};
use hostler_core::text::printable;
use hostler_core::units::Span;

use super::exports;
use super::limits::TEXT_BYTES;

const METHODS: usize = 8;
const FINDINGS: usize = 32;

/// An answer and its reason. An error goes on from the words "its answer".
pub type Reply = Result<(Answer, String), String>;

pub fn shutdown(answer: exports::shutdown::Answer, snapshot: &Facts) -> Reply {
    use exports::shutdown::Answer as Wit;
    let purpose = snapshot.request.as_ref().and_then(|request| request.purpose.as_deref());
    match answer {
        Wit::Refuse(reason) => reply(Answer::Refuse, &reason),
        Wit::Hibernate(reason) if purpose == Some("stop") => reply(Answer::Hibernate, &reason),
        Wit::Hibernate(_) => Err("is hibernate, which only a stop can do".to_owned()),
        Wit::Graceful(graceful) => {
            if !(1..=METHODS).contains(&graceful.methods.len()) {
                return Err(format!(
                    "lists {} methods, and must list 1 to {METHODS}",
                    graceful.methods.len()
                ));
            }
            let methods = graceful
                .methods
                .iter()
                .map(|name| method(name))
                .collect::<Result<_, _>>()?;
            let resend = graceful
                .resend_ms
                .map(|millis| interval("resend", millis))
                .transpose()?;
            let timeout = span("timeout", graceful.timeout_ms)?;
            reply(
                Answer::Graceful(Graceful {
                    methods,
                    resend,
                    timeout,
                }),
                &graceful.reason,
            )
        }
        Wit::Force(reason) => reply(Answer::Force, &reason),
        Wit::Abstain(reason) => reply(Answer::Abstain, &reason),
    }
}

pub fn escalate(answer: exports::escalate::Answer) -> Reply {
    use exports::escalate::Answer as Wit;
    match answer {
        Wit::GiveUp(reason) => reply(Answer::GiveUp, &reason),
        Wit::Wait(wait) => reply(
            Answer::Wait {
                timeout: interval("timeout", wait.timeout_ms)?,
            },
            &wait.reason,
        ),
        Wit::Force(reason) => reply(Answer::Force, &reason),
        Wit::Abstain(reason) => reply(Answer::Abstain, &reason),
    }
}

pub fn iso(answer: exports::iso::Answer) -> Reply {
    use exports::iso::Answer as Wit;
    match answer {
        Wit::Refuse(reason) => reply(Answer::Refuse, &reason),
        Wit::NextBoot(reason) => reply(Answer::NextBoot, &reason),
        Wit::Live(reason) => reply(Answer::Live, &reason),
        Wit::ForceTray(reason) => reply(Answer::ForceTray, &reason),
        Wit::Restart(reason) => reply(Answer::Restart, &reason),
        Wit::Abstain(reason) => reply(Answer::Abstain, &reason),
    }
}

pub fn storage(answer: exports::storage::Answer) -> Reply {
    use exports::storage::Answer as Wit;
    match answer {
        Wit::Fail(failure) if failure.findings.len() > FINDINGS => Err(format!("has more than {FINDINGS} findings")),
        Wit::Fail(failure) => {
            let findings = failure.findings.iter().map(finding).collect::<Result<_, _>>()?;
            reply(Answer::Fail { findings }, &failure.reason)
        }
        Wit::Pass(reason) => reply(Answer::Pass, &reason),
    }
}

pub fn admit(answer: exports::admit::Answer) -> Reply {
    use exports::admit::Answer as Wit;
    match answer {
        Wit::Refuse(reason) => reply(Answer::Refuse, &reason),
        Wit::Allow(reason) => reply(Answer::Allow, &reason),
    }
}

fn reply(answer: Answer, reason: &str) -> Reply {
    Ok((answer, text(reason)?))
}

pub(super) fn text(text: &str) -> Result<String, String> {
    if text.len() > TEXT_BYTES {
        return Err(format!(
            "holds a text of {} bytes, and the limit is {TEXT_BYTES}",
            text.len()
        ));
    }
    Ok(printable(text))
}

fn finding(finding: &exports::storage::Finding) -> Result<Finding, String> {
    Ok(Finding {
        code: text(&finding.code)?,
        message: text(&finding.message)?,
        expected: finding.expected.as_deref().map(text).transpose()?,
        observed: finding.observed.as_deref().map(text).transpose()?,
    })
}

fn method(name: &str) -> Result<Method, String> {
    text(name)?
        .parse()
        .map_err(|invalid| format!("has an unknown method: {invalid}"))
}

fn span(what: &str, millis: u64) -> Result<Span, String> {
    Some(Span::millis(millis))
        .filter(|span| *span <= Span::MAX)
        .ok_or_else(|| format!("has a {what} of over a year"))
}

/// A time after which something is repeated. At zero the agent would spin.
fn interval(what: &str, millis: u64) -> Result<Span, String> {
    if millis == 0 {
        Err(format!("has a {what} of zero"))
    } else {
        span(what, millis)
    }
}
