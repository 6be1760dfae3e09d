//! The entries of sessions in the history.

use hostler_core::operation::{Operation, Status};
use hostler_core::problem::{Problem, Reason};
use hostler_core::request::{Request, Task};
use hostler_core::session::Access;

use super::operations::{CREATED, submitted};
use super::words::value;

/// One for each verb.
pub fn ended() -> Vec<Operation> {
    let accesses = [
        Access::Console,
        Access::Port(value("22")),
        Access::Run(value("uname")),
        Access::Read(value("/etc/hostname")),
    ];
    let request = Request::plain(value("dev"), Task::Restart);
    let entry = |access: Access| Operation {
        verb: access.verb(),
        status: Status::Refused,
        ended: Some(CREATED),
        effects: vec![access.effect(&value("dev"))],
        problem: Some(Problem::new(Reason::GuestUnreachable, "it does not answer")),
        ..submitted(&format!("session-{}", access.verb()), &request)
    };
    accesses.map(entry).into()
}
