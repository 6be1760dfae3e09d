//! The types of replies, and the statuses of requests that fail.

use futures_util::stream::BoxStream;
use hostler_api::status;
use hostler_core::names::Name;
use hostler_core::problem::{Invalid, Problem};
use tonic::{Response, Status};

use crate::hiding::Screen;

pub type Reply<T> = Result<Response<T>, Status>;

/// Each stream is pulled by its reader, so a slow one holds up nothing but itself.
pub type Stream<T> = BoxStream<'static, Result<T, Status>>;

/// For a problem that holds only the agent's fixed words and the caller's own.
pub fn error(problem: impl Into<Problem>) -> Status {
    status::of(&problem.into(), None)
}

/// For a problem that may tell of the host.
pub fn screened_error(screen: &Screen, problem: impl Into<Problem>) -> Status {
    let mut problem = problem.into();
    screen.problem(&mut problem);
    error(problem)
}

pub fn parse_name(text: &str) -> Result<Name, Status> {
    text.parse().map_err(|invalid: Invalid| error(invalid.at("name")))
}

pub fn parse_optional_name(text: &str) -> Result<Option<Name>, Status> {
    if text.is_empty() {
        Ok(None)
    } else {
        parse_name(text).map(Some)
    }
}
