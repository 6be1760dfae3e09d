//! Tools for writing and trying a plugin without an agent. They load and call it exactly as the agent does.

mod candidate;
mod cases;
mod replay;
mod scaffold;

pub use candidate::{Candidate, Configured, Description, RuleDescription};
pub use cases::{Cases, Outcome};
pub use replay::Replay;
pub use scaffold::{Project, new_project};
