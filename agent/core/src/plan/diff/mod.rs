//! Where two views of a domain disagree.
//!
//! The record, the persistent definition and the running guest each give a [`hardware::Hardware`]. One comparison of
//! those finds what a plan changes, what is pending, and what has drifted.

pub mod drift;
pub mod hardware;
