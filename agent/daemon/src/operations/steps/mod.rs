//! What each action of a plan does. Every one is safe to repeat.

mod capture;
mod condition;
mod context;
mod files;
mod guards;
mod guest;
mod layers;
mod media;
mod perform;
mod power;
mod present;
mod shutdown;

pub use self::context::{Direction, StepContext};
pub use self::perform::perform;
