//! Hostler's plugin host, shared by the agent and the offline policy tools.
//!
//! A [`Runtime`] loads the configured plugins and the bundled ones into a [`PluginSet`], which the core asks for votes.
//! Loading and voting both block, so async code calls them on a blocking thread.

mod cache;
mod config;
pub mod offline;
mod program;
mod runtime;
mod sandbox;
mod set;

pub use config::{BundledSettings, Mode, OnError, PluginConfig};
pub use runtime::{LoadError, Runtime};
pub use set::{PluginInfo, PluginSet};
