//! Keeps from a client the names of the workspaces and domains that its rules hide.
//!
//! Operations, events and errors are made and stored whole, since another caller may be allowed to read all of them.
//! The gRPC layer passes each through the caller's [`Screen`] on its way out.

mod screen;
mod text;

pub use self::screen::{Screen, mentioned_by};
