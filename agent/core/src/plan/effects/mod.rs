//! Turns the desired state and the course into effects: all that can follow from the plan, as data.

mod all;
mod digest;
mod files;
mod hardware;
mod layers;
mod power;
mod record;

pub use self::all::of_workspace;
pub use self::digest::digest;
pub use self::files::of_listing;
