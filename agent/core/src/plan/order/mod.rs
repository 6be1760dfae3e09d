//! Turns the desired state and the course into steps, in the order in which they run.

mod files;
mod guards;
mod guest;
mod layers;
mod sequence;

pub use self::sequence::steps;
