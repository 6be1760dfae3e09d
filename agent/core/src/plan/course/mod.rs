//! How the desired state reaches the guest: while it runs, by a restart, or at its next boot.
//!
//! This is the stage that asks policy, so everything that a plugin can refuse is known before the first step.

mod decide;
mod growth;
mod hot;
mod isos;
mod power;
mod ready;
mod running;
pub mod storage;
mod tuning;

pub use self::decide::{Course, Fallback, PowerUp, decide};
pub use self::growth::Growth;
pub use self::hot::HotChange;
pub use self::power::{Means, PowerDown};
