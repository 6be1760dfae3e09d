//! The part of a plan that concerns one workspace, or the stores.

use super::report::highest;
use super::step::Step;
use crate::effect::Effect;
use crate::facts::Facts;
use crate::names::Digest;
use crate::record::Change;
use crate::request::Disruption;

#[derive(Default)]
pub struct Section {
    pub steps: Steps,
    pub changes: Vec<Change>,
    pub effects: Vec<Effect>,
    /// The images and ISOs that the workspace will have. The plan's digest covers them.
    pub contents: Vec<Digest>,
    pub warnings: Vec<String>,
    /// What `admit` is asked. `None` if there is nothing to do.
    pub admission: Option<Facts>,
}

/// Steps on either side of the commit, which all sections of a plan share.
#[derive(Default)]
pub struct Steps {
    pub before_commit: Vec<Step>,
    pub after_commit: Vec<Step>,
    /// Nothing is undone after a failure. A repeat finishes the work.
    pub irreversible: bool,
}

impl Steps {
    pub fn iter(&self) -> impl Iterator<Item = &Step> {
        self.before_commit.iter().chain(&self.after_commit)
    }

    pub fn disruption(&self) -> Disruption {
        highest(self.iter())
    }
}

impl Section {
    pub fn has_work(&self) -> bool {
        self.steps.iter().next().is_some() || !self.changes.is_empty()
    }
}
