//! An operation's record: what callers see, what the journal stores, and what recovery goes on from.

mod progress;
mod repair;
mod sentences;
mod state;
mod visit;

pub use self::progress::{Status, StepFailure, StepRecord, StepStatus, Trigger};
pub use self::state::{Next, Operation};
pub use self::visit::entry_of_visit;
pub use crate::plan::{Outcome, Target};
