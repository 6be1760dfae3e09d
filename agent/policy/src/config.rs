//! The `[[plugins]]` and `[bundled]` tables of the agent's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hostler_core::policy::Hook;
use serde::Deserialize;
use serde_json::{Map, Value};

/// One `[[plugins]]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PluginConfig {
    pub name: String,
    pub path: PathBuf,
    /// The hooks to ask it at. The default is all that it exports.
    pub hooks: Option<Vec<Hook>>,
    /// The digest that the file must have.
    pub sha256: Option<String>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub on_error: OnError,
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// Name patterns, of which one must match. Empty covers every workspace.
    #[serde(default)]
    pub workspaces: Vec<String>,
    /// Labels that must all be on the workspace, either as it is or as planned.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Enforce,
    /// Its votes are recorded and do not count.
    Monitor,
}

/// What a call that traps, exceeds a limit or answers nonsense counts as. At `storage` it always fails the check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    #[default]
    Refuse,
    Abstain,
}

/// The `[bundled]` table: the settings of each bundled policy.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BundledSettings {
    pub shutdown: Map<String, Value>,
    pub iso: Map<String, Value>,
    pub storage: Map<String, Value>,
}
