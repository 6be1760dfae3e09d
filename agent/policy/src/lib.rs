//! Hostler's plugin host, shared by the agent and the offline policy tools.
//!
//! A [`Runtime`] loads the configured plugins, the rules and the bundled policies into a [`PluginSet`], which the core asks for votes.
//! Loading and voting both block, so async code calls them on a blocking thread.

mod cache;
mod config;
mod files;
pub mod offline;
mod plugin;
mod program;
mod rules;
mod runtime;
mod sandbox;
mod set;

pub use config::{BundledSettings, Mode, OnError, PluginConfig};
pub use plugin::PluginInfo;
pub use rules::RuleEntry;
pub use runtime::{LoadError, Runtime};
pub use set::{PluginSet, Reach};
