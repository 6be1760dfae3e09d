//! The core values that the golden data holds. The released agent's journal wrote `format-1.sql` from these very
//! values, so they must not change: what a later format adds has samples of its own, as in [`added_in_2`].
//!
//! Most take a number, which picks their keywords and flags, so that a few of them together show every one.

pub mod added_in_2;
mod facts;
mod images;
mod layers;
mod limits;
mod operations;
mod plans;
mod records;
mod requests;
mod rules;
mod sessions;
mod specs;
mod words;

pub use self::operations::{Pending, dropped, ended, pending, writes};
pub use self::records::{entries, records};
