//! What the client reads on its own machine: specs and secrets.

mod butane;
pub mod limited;
pub mod secrets;
pub mod spec;
