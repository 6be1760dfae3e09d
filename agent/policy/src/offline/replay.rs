//! Asks recorded questions again with a candidate among the plugins, to show which verdicts it would change.

use hostler_core::facts::Facts;
use hostler_core::policy::{Answer, Decision, Hook, Policy, Vote};

use super::Configured;
use crate::config::BundledSettings;
use crate::runtime::{BUNDLED, LoadError, Runtime};
use crate::set::PluginSet;

/// The candidate is enforced, in the place of the plugin of its name or else after the user's others.
/// Those others are not run again: their recorded votes stand.
pub struct Replay {
    candidate: Configured,
    /// For a decision that never reached the bundled policy, and would with the candidate.
    default_bundled: PluginSet,
}

impl Replay {
    pub fn new(runtime: &Runtime, mut candidate: Configured) -> Result<Self, LoadError> {
        candidate.0.bundled = BUNDLED.iter().any(|(name, _)| *name == candidate.0.config.name);
        Ok(Self {
            candidate,
            default_bundled: runtime.load(&[], &BundledSettings::default())?,
        })
    }

    /// The decision as it would have gone. `None` if neither the candidate nor the plugin it replaces has a say.
    pub fn again(&self, recorded: &Decision) -> Option<Decision> {
        let replaces = recorded
            .votes
            .iter()
            .any(|vote| vote.plugin == self.candidate.0.config.name);
        (replaces || self.is_asked(recorded.hook, &recorded.snapshot)).then(|| Decision {
            preview: recorded.preview,
            ..Decision::ask(
                &Rerun { replay: self, recorded },
                recorded.hook,
                recorded.snapshot.clone(),
            )
        })
    }

    /// Whether the agent would have acted differently. Other words for the same outcome are no change.
    pub fn differs(recorded: &Decision, again: &Decision) -> bool {
        match (&recorded.verdict, &again.verdict) {
            (Answer::Fail { .. }, Answer::Fail { .. }) => false,
            (before, after) => before != after,
        }
    }

    /// Whether the candidate's call failed in a decision from [`Self::again`].
    pub fn failed_in(&self, again: &Decision) -> bool {
        again
            .votes
            .iter()
            .any(|vote| vote.failed && vote.plugin == self.candidate.0.config.name)
    }

    fn is_asked(&self, hook: Hook, snapshot: &Facts) -> bool {
        self.candidate.0.hooks.contains(&hook) && self.candidate.0.covers(snapshot)
    }
}

struct Rerun<'a> {
    replay: &'a Replay,
    recorded: &'a Decision,
}

impl Policy for Rerun<'_> {
    fn votes(&self, hook: Hook, snapshot: &Facts, bundled: bool) -> Vec<Vote> {
        let candidate = &self.replay.candidate.0;
        let mut votes: Vec<Vote> = self
            .recorded
            .votes
            .iter()
            .filter(|vote| vote.bundled == bundled)
            .cloned()
            .collect();
        if bundled && votes.is_empty() {
            votes = self.replay.default_bundled.votes(hook, snapshot, true);
        }
        if bundled == candidate.bundled {
            let vote = self
                .replay
                .is_asked(hook, snapshot)
                .then(|| candidate.vote(hook, snapshot));
            match votes.iter().position(|vote| vote.plugin == candidate.config.name) {
                Some(place) => drop(votes.splice(place..=place, vote)),
                None => votes.extend(vote),
            }
        }
        votes
    }
}
