//! An operation in words: its plan, its result, and its entry in the history.

mod effects;
mod history;
mod phrases;
mod plan;
mod result;
#[cfg(test)]
mod tests;
mod verdicts;

pub use self::history::record;
pub use self::phrases::{difference, step_text};
pub use self::plan::plan;
pub use self::result::{step, targets, took};
pub use self::verdicts::{Detail, findings};
