//! The one mapping from a problem's reason to a gRPC status, and the way back to the operation in its details.

use std::collections::HashMap;

use hostler_core::problem::{Problem, Reason};
use prost::{Message, Name};
use tonic::{Code, Status};
use tonic_types::pb;

use crate::v1;

/// Clients commonly drop a reply whose headers exceed 8 KiB. The message is in them twice, and both are encoded.
const MESSAGE_BYTES: usize = 900;
const OPERATION_BYTES: usize = 2500;

pub fn code(reason: Reason) -> Code {
    use Reason::*;
    match reason {
        InvalidInput => Code::InvalidArgument,
        NotFound => Code::NotFound,
        PolicyRefused | PluginFailed | StorageCheckFailed | HostRule | AboveCeiling | WrongState => {
            Code::FailedPrecondition
        }
        NotAuthorized => Code::PermissionDenied,
        Busy | HostUnavailable => Code::Unavailable,
        LimitExceeded => Code::ResourceExhausted,
        StepFailed | TimedOut | Cancelled | UndoFailed => Code::Aborted,
        Internal => Code::Internal,
    }
}

/// The reason as `google.rpc.ErrorInfo` spells it.
pub fn reason_name(reason: Reason) -> String {
    reason.as_str().to_ascii_uppercase().replace('-', "_")
}

fn any(type_name: &str, message: &impl Message) -> prost_types::Any {
    prost_types::Any {
        type_url: format!("type.googleapis.com/{type_name}"),
        value: message.encode_to_vec(),
    }
}

/// Drops the bulkiest parts of `operation` until it fits a header.
fn shortened(mut operation: v1::Operation) -> v1::Operation {
    let cuts: [fn(&mut v1::Operation); 4] = [
        |operation| operation.decisions.clear(),
        |operation| operation.steps.clear(),
        |operation| (operation.targets, operation.warnings, operation.summary) = Default::default(),
        |operation| operation.error = None,
    ];
    for cut in cuts {
        if operation.encoded_len() > OPERATION_BYTES {
            cut(&mut operation);
        }
    }
    operation
}

/// The status for `problem`, with `google.rpc` details.
pub fn of(problem: &Problem, operation: Option<v1::Operation>) -> Status {
    let code = code(problem.reason);
    let cut = problem.message.floor_char_boundary(MESSAGE_BYTES);
    let message = format!(
        "{}{}",
        &problem.message[..cut],
        if cut < problem.message.len() { "..." } else { "" }
    );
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
    details.extend(operation.map(|operation| any(&v1::Operation::full_name(), &shortened(operation))));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_refusal_still_fits_a_header_and_names_its_operation() {
        let long = "é".repeat(50_000);
        let operation = v1::Operation {
            id: "op".into(),
            summary: long.clone(),
            ..Default::default()
        };
        let status = of(&Problem::new(Reason::PolicyRefused, long), Some(operation));
        assert!(status.details().len() * 4 / 3 + status.message().len() * 3 < 8000);
        assert_eq!(operation_in(&status).unwrap().id, "op");
        assert_eq!(reason_in(&status).as_deref(), Some("POLICY_REFUSED"));
    }
}
