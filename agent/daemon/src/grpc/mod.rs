//! `hostler.v1.WorkspaceService`: parses requests, checks the caller, and maps problems to statuses. No other part of
//! the agent knows the proto's types.

mod backup;
mod callers;
mod connection;
mod console;
mod ending;
mod guest;
mod host_message;
pub mod listen;
mod messages;
mod overview;
mod relay;
mod reply;
mod request_limits;
mod service;
mod upload;
mod watch;

pub use self::callers::Callers;
pub use self::ending::Ending;
pub use self::service::Service;
