//! The gRPC status for a problem, and the way back to the error and the operation in its details.

use std::collections::HashMap;

use hostler_core::problem::Problem;
use prost::{Message, Name};
use tonic::Status;
use tonic_types::pb;

pub use crate::error::{code, reason_name};
use crate::v1;

/// Clients commonly drop a reply whose headers exceed 8 KiB. The message is in them twice, and both are encoded.
const CAUSE_BYTES: usize = 800;
/// For the error and the operation together.
const DETAIL_BYTES: usize = 2500;
const ERROR_BYTES: usize = 1500;

fn any(type_name: &str, message: &impl Message) -> prost_types::Any {
    prost_types::Any {
        type_url: format!("type.googleapis.com/{type_name}"),
        value: message.encode_to_vec(),
    }
}

/// Makes one cut after another, until `message` has at most `limit` bytes.
fn cut_to_fit<T: Message>(mut message: T, limit: usize, cuts: &[fn(&mut T)]) -> T {
    for cut in cuts {
        if message.encoded_len() > limit {
            cut(&mut message);
        }
    }
    message
}

fn shortened_error(error: v1::Error) -> v1::Error {
    let cuts: [fn(&mut v1::Error); 4] = [
        |error| error.findings.clear(),
        // The status has it too.
        |error| error.message.clear(),
        |error| error.subject = None,
        |error| error.remedy = None,
    ];
    cut_to_fit(error, ERROR_BYTES, &cuts)
}

fn shortened_operation(operation: v1::Operation, limit: usize) -> v1::Operation {
    let cuts: [fn(&mut v1::Operation); 5] = [
        |operation| operation.effects.clear(),
        |operation| operation.decisions.clear(),
        |operation| operation.steps.clear(),
        |operation| (operation.targets, operation.warnings, operation.summary) = Default::default(),
        |operation| operation.error = None,
    ];
    cut_to_fit(operation, limit, &cuts)
}

/// The advice comes after the cut, so that it is never lost.
fn with_short_cause(problem: &Problem) -> Problem {
    let mut short = problem.clone();
    if short.message.len() > CAUSE_BYTES {
        short.message.truncate(short.message.floor_char_boundary(CAUSE_BYTES));
        short.message += "...";
    }
    short
}

/// The status for `problem`, with `google.rpc` details.
pub fn of(problem: &Problem, operation: Option<v1::Operation>) -> Status {
    let code = code(problem.reason);
    let error = v1::Error::from(&with_short_cause(problem));
    let message = error.message.clone();
    let error = shortened_error(error);
    let metadata: HashMap<String, String> = (operation.iter())
        .flat_map(|operation| [("operation_id", &operation.id), ("request_id", &operation.request_id)])
        .map(|(key, value)| (key.to_owned(), value.clone()))
        .collect();
    let info = pb::ErrorInfo {
        reason: reason_name(problem.reason),
        domain: "hostler".to_owned(),
        metadata,
    };
    let mut details = vec![any("google.rpc.ErrorInfo", &info)];
    if let Some(operation) = operation {
        let operation = shortened_operation(operation, DETAIL_BYTES - error.encoded_len());
        details.push(any(&v1::Operation::full_name(), &operation));
    }
    details.push(any(&v1::Error::full_name(), &error));
    let encoded = pb::Status {
        code: code as i32,
        message: message.clone(),
        details,
    }
    .encode_to_vec();
    Status::with_details(code, message, encoded.into())
}

fn detail<T: Message + Default>(status: &Status, type_name: &str) -> Option<T> {
    let details = pb::Status::decode(status.details()).ok()?.details;
    T::decode(
        details
            .iter()
            .find(|any| any.type_url.ends_with(type_name))?
            .value
            .as_slice(),
    )
    .ok()
}

/// The stable reason of a status that the agent sent. `None` means that it came from the transport.
pub fn reason_in(status: &Status) -> Option<String> {
    detail::<pb::ErrorInfo>(status, "google.rpc.ErrorInfo").map(|info| info.reason)
}

/// The operation in a status's details. It may be shortened: `GetOperation` has the whole.
pub fn operation_in(status: &Status) -> Option<v1::Operation> {
    detail(status, &v1::Operation::full_name())
}

/// The error in a status's details, which is there even if the request never became an operation.
pub fn error_in(status: &Status) -> Option<v1::Error> {
    let error = detail(status, &v1::Error::full_name())?;
    Some(v1::Error {
        message: status.message().to_owned(),
        ..error
    })
}

#[cfg(test)]
mod tests {
    use hostler_core::limits;
    use hostler_core::problem::{Reason, SubjectKind};
    use hostler_core::remedy::{Choice, CommandLine, RequestField};

    use super::*;

    fn refusal(cause: &str) -> Problem {
        let problem = Problem::new(Reason::PolicyRefused, cause).about(SubjectKind::Disk, "home");
        problem.retry_with([Choice::new(RequestField::NextBoot, true)])
    }

    /// The details are sent in base64, and each byte of the message that is not plain ASCII takes three.
    fn header_bytes(status: &Status) -> usize {
        status.details().len() * 4 / 3 + status.message().len() * 3
    }

    #[test]
    fn a_huge_refusal_still_fits_a_header_and_names_its_operation_its_subject_and_its_remedy() {
        let long = "é".repeat(50_000);
        let effect = v1::Effect {
            after: Some(long.clone()),
            ..Default::default()
        };
        let operation = v1::Operation {
            id: "op".into(),
            summary: long.clone(),
            effects: vec![effect],
            ..Default::default()
        };
        let status = of(&refusal(&long), Some(operation));
        assert!(header_bytes(&status) < 8000);
        assert_eq!(operation_in(&status).unwrap().id, "op");
        assert_eq!(reason_in(&status).as_deref(), Some("POLICY_REFUSED"));
        let error = error_in(&status).unwrap();
        assert!(error.message.ends_with("é...; set `next_boot` to true"));
        assert_eq!(error.subject.unwrap().name, "home");
        assert_eq!(error.remedy.unwrap().retry_with[0].field, "next_boot");
    }

    #[test]
    fn a_status_fits_a_header_whatever_the_sizes_of_its_parts() {
        for length in (0..5000).step_by(10) {
            let text = "x".repeat(length);
            let problem = refusal(&"é".repeat(1000)).about(SubjectKind::Path, &text);
            let command = CommandLine::new("mkdir", &[&text]);
            for problem in [problem.clone(), problem.advise(command, ToString::to_string)] {
                let operation = v1::Operation {
                    request_id: "r".repeat(limits::KEY_BYTES),
                    summary: text.clone(),
                    ..Default::default()
                };
                assert!(header_bytes(&of(&problem, Some(operation))) < 8000, "{length}");
            }
        }
    }

    #[test]
    fn a_status_without_an_operation_has_the_whole_error() {
        let problem = refusal("no");
        assert_eq!(error_in(&of(&problem, None)), Some(v1::Error::from(&problem)));
    }
}
