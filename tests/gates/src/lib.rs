//! Compares today's programs with the frozen descriptions in tests/released. See docs/development/releases.md.
//!
//! This is test support, so whatever goes wrong panics, with the evidence in the message.

mod command_line;
mod json;
mod releases;
mod surface;

pub use command_line::command_line;
pub use json::json_fields;
pub use releases::{released_samples, repository};
pub use surface::Surface;
