//! An operation's record: what callers see, what the journal stores, and what recovery goes on from.

mod progress;
mod repair;
mod sentences;
mod state;

pub use self::progress::{Status, StepFailure, StepRecord, StepStatus, Trigger};
pub use self::state::{Next, Operation};
pub use crate::plan::{Outcome, Target};
