//! What the client reads on its own machine: specs, secrets and SSH keys.

mod butane;
pub mod limited;
pub mod secrets;
pub mod spec;
pub mod ssh_keys;
