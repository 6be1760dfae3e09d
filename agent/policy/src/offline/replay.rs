//! Asks recorded questions again with a candidate among the plugins, to show which verdicts it would change.

use std::sync::Arc;

use hostler_core::facts::Facts;
use hostler_core::policy::{Answer, Decision, Hook, Policy, Vote};

use super::Configured;
use crate::config::BundledSettings;
use crate::plugin::Plugin;
use crate::runtime::{LoadError, Runtime};
use crate::set::PluginSet;

/// The plugin, or each rule of the file, is enforced in the place of the one with its name, or else after the user's
/// others. Those others are not run again: their recorded votes stand.
pub struct Replay {
    candidates: Vec<Arc<Plugin>>,
    /// For a decision that never reached the bundled policy, and would with the candidates.
    default_bundled: PluginSet,
}

impl Replay {
    pub fn new(runtime: &Runtime, candidate: Configured) -> Result<Self, LoadError> {
        Ok(Self {
            candidates: candidate.0,
            default_bundled: runtime.load(&[], &[], &BundledSettings::default())?,
        })
    }

    /// The decision as it would have gone. `None` if neither a candidate nor what it replaces has a say.
    pub fn again(&self, recorded: &Decision) -> Option<Decision> {
        let Decision { hook, snapshot, .. } = recorded;
        let replaces = recorded.votes.iter().any(|vote| self.is_candidates(vote));
        let is_asked = self
            .candidates
            .iter()
            .any(|candidate| candidate.is_asked(*hook, snapshot));
        let rerun = Rerun { replay: self, recorded };
        (replaces || is_asked).then(|| Decision {
            preview: recorded.preview,
            ..Decision::ask(&rerun, *hook, snapshot.clone())
        })
    }

    /// Whether the agent would have acted differently. Other words for the same outcome are no change.
    pub fn differs(recorded: &Decision, again: &Decision) -> bool {
        match (&recorded.verdict, &again.verdict) {
            (Answer::Fail { .. }, Answer::Fail { .. }) => false,
            (before, after) => before != after,
        }
    }

    /// Whether a candidate's call failed in a decision from [`Self::again`].
    pub fn failed_in(&self, again: &Decision) -> bool {
        again.votes.iter().any(|vote| vote.failed && self.is_candidates(vote))
    }

    fn is_candidates(&self, vote: &Vote) -> bool {
        self.candidates
            .iter()
            .any(|candidate| candidate.config.name == vote.plugin)
    }
}

struct Rerun<'a> {
    replay: &'a Replay,
    recorded: &'a Decision,
}

impl Policy for Rerun<'_> {
    fn votes(&self, hook: Hook, snapshot: &Facts, bundled: bool) -> Vec<Vote> {
        let mut votes = self.recorded.votes.clone();
        votes.retain(|vote| vote.bundled == bundled);
        if bundled && votes.is_empty() {
            votes = self.replay.default_bundled.votes(hook, snapshot, true);
        }
        for candidate in self.replay.candidates.iter().filter(|it| it.is_bundled() == bundled) {
            let mut vote = candidate
                .is_asked(hook, snapshot)
                .then(|| candidate.vote(hook, snapshot));
            let Some(place) = votes.iter().position(|old| old.plugin == candidate.config.name) else {
                votes.extend(vote);
                continue;
            };
            let old = votes.remove(place);
            // The caller would have given the same override, where that still has an effect.
            if let Some(vote) = vote
                .as_mut()
                .filter(|new| new.overridable || (new.failed && old.failed))
            {
                vote.overridden = old.overridden;
            }
            votes.splice(place..place, vote);
        }
        votes
    }
}
