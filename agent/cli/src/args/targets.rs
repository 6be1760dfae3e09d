//! The workspaces of a verb that takes many: by their names, by a selector, or all of them.

use clap::Args;
use hostler_core::names::Name;

use crate::selector::Selector;

#[derive(Args)]
pub struct Targets {
    /// The workspace, or several
    #[arg(value_name = "NAME", required_unless_present_any = ["selectors", "all"])]
    pub names: Vec<Name>,
    /// The workspaces whose labels match, such as env=test,!protected; may be repeated, and all must match
    #[arg(short = 'l', long = "selector", value_name = "SELECTOR", conflicts_with = "names")]
    pub selectors: Vec<Selector>,
    /// Every workspace
    #[arg(long, conflicts_with_all = ["names", "selectors"])]
    pub all: bool,
}
