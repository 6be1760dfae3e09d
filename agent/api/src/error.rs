//! Turns the core's problems into messages. Their advice names the fields of a request, and never a client's flags.

use hostler_core::problem::{Finding, Problem, Reason};
use hostler_core::remedy::{Choice, Remedy, RequestField};
use hostler_core::request::Disruption;
use tonic::Code;

use crate::v1;

pub fn code(reason: Reason) -> Code {
    use Reason::*;
    match reason {
        InvalidInput => Code::InvalidArgument,
        NotFound => Code::NotFound,
        PolicyRefused | PluginFailed | StorageCheckFailed | HostRule | AboveCeiling | PlanChanged | WrongState => {
            Code::FailedPrecondition
        }
        NotAuthorized => Code::PermissionDenied,
        Busy | HostUnavailable | GuestUnreachable => Code::Unavailable,
        LimitExceeded => Code::ResourceExhausted,
        StepFailed | TimedOut | Cancelled | UndoFailed => Code::Aborted,
        Internal => Code::Internal,
    }
}

/// The reason as `google.rpc.ErrorInfo` spells it.
pub fn reason_name(reason: Reason) -> String {
    reason.as_str().to_ascii_uppercase().replace('-', "_")
}

impl From<&Problem> for v1::Error {
    fn from(problem: &Problem) -> Self {
        let subject = problem.subject.as_deref().map(|subject| v1::Subject {
            kind: subject.kind.to_string(),
            name: subject.name.clone(),
        });
        let remedy = problem.remedy.as_deref().map(remedy);
        Self {
            reason: reason_name(problem.reason),
            message: with_advice(&problem.message, remedy.as_ref()),
            code: code(problem.reason) as i32,
            findings: problem.findings.iter().map(Into::into).collect(),
            subject,
            remedy,
            cause: problem.message.clone(),
        }
    }
}

fn remedy(remedy: &Remedy) -> v1::Remedy {
    match remedy {
        Remedy::Run(command) => v1::Remedy {
            command: command.words.clone(),
            retry_with: Vec::new(),
        },
        Remedy::Retry(choices) => v1::Remedy {
            command: Vec::new(),
            retry_with: choices.iter().map(field_change).collect(),
        },
    }
}

fn field_change(choice: &Choice) -> v1::FieldChange {
    let value = match (choice.field, choice.value.parse::<Disruption>()) {
        (RequestField::MaxDisruption, Ok(class)) => v1::Disruption::from(class).as_str_name(),
        _ => &choice.value,
    };
    v1::FieldChange {
        field: choice.field.to_string(),
        value: value.to_owned(),
    }
}

fn with_advice(cause: &str, remedy: Option<&v1::Remedy>) -> String {
    let changes = remedy.iter().flat_map(|remedy| &remedy.retry_with);
    let choices: Vec<String> = changes.map(|it| format!("`{}` to {}", it.field, it.value)).collect();
    if choices.is_empty() {
        return cause.to_owned();
    }
    format!("{cause}; set {}", choices.join(" or "))
}

impl From<&Finding> for v1::Finding {
    fn from(finding: &Finding) -> Self {
        let Finding {
            code,
            message,
            expected,
            observed,
        } = finding.clone();
        Self {
            code,
            message,
            expected,
            observed,
        }
    }
}

#[cfg(test)]
mod tests {
    use hostler_core::remedy::CommandLine;

    use super::*;

    #[test]
    fn advice_to_retry_names_the_fields_and_values_of_the_request() {
        let choices = [
            Choice::new(RequestField::MaxDisruption, Disruption::Shutdown),
            Choice::new(RequestField::NextBoot, true),
        ];
        let error = v1::Error::from(&Problem::invalid("no").retry_with(choices));
        assert_eq!(
            error.message,
            "no; set `max_disruption` to DISRUPTION_SHUTDOWN or `next_boot` to true"
        );
        assert_eq!(error.cause, "no");
    }

    #[test]
    fn a_command_is_given_as_its_words_and_is_not_said_twice() {
        let command = CommandLine::hostler("start", "dev", &[]);
        let error = v1::Error::from(&Problem::invalid("no").advise(command, |command| format!("run {command}")));
        assert_eq!(error.message, "no; run `hostler start dev`");
        assert_eq!(error.remedy.unwrap().command, ["hostler", "start", "dev"]);
    }
}
