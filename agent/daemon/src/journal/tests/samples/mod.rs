//! The core values that the golden data holds. The released agent's journal wrote `format-1.sql` from these very
//! values, so they must not change: add new samples beside them.
//!
//! Most take a number, which picks their keywords and flags, so that a few of them together show every one.

mod facts;
mod operations;
mod plans;
mod records;
mod requests;
mod specs;
mod words;

pub use self::operations::{dropped, ended, pending, writes};
pub use self::records::{entries, records};
