//! The cases, by topic.

pub mod capabilities;
pub mod drives;
pub mod files;
pub mod guest;
pub mod inside;
pub mod layers;
pub mod mounts;
pub mod observing;
pub mod outage;
pub mod power;
pub mod store;
pub mod validation;
