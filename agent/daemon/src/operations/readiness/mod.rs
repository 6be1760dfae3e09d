//! Judges whether a guest is ready, for the look before a plan and for the step that waits.

mod cloud_init;
mod watch;

pub use self::watch::{Beginning, ReadinessWatch, Verdict};
