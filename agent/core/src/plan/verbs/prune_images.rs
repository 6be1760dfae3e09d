//! PruneImages: removes the images that nothing needs, and with `all` their names too.

use std::collections::BTreeSet;

use super::contract::{Needs, VerbPlanner};
use crate::names::Digest;
use crate::observed::ObservedWorkspace;
use crate::plan::context::{Context, Inputs};
use crate::plan::intent::{Intent, StoreIntent};
use crate::problem::Problem;
use crate::record::{Change, Shelf};
use crate::request::Disruption;

pub struct PruneImages {
    pub all: bool,
}

impl VerbPlanner for PruneImages {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::None
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::FILES
    }

    fn store_intent(&self, context: &Context) -> Result<StoreIntent, Problem> {
        let world = context.world;
        let mut intent = StoreIntent::default();
        for claim in world.inventory.claims().filter(|claim| claim.link.resolved.is_none()) {
            let (path, owner) = (&claim.link.path, &claim.owner);
            intent.warnings.push(format!(
                "every image is kept: {path} of the domain `{owner}` cannot be inspected, and may be built on one"
            ));
        }
        let mut needed: BTreeSet<&Digest> = world.images_in_use.iter().collect();
        for entry in world.catalogue.iter().filter(|entry| entry.shelf == Shelf::Images) {
            if self.all && !world.images_in_use.contains(&entry.digest) {
                intent.changes.push(Change::Unlist(Shelf::Images, entry.name.clone()));
            } else {
                needed.insert(&entry.digest);
            }
        }
        let images = world.stored.keys().filter(|(shelf, _)| *shelf == Shelf::Images);
        intent.release = images.filter(|(_, digest)| !needed.contains(digest)).cloned().collect();
        Ok(intent)
    }

    fn intent(&self, _: Inputs) -> Result<Intent, Problem> {
        Ok(Intent::NOTHING)
    }
}
