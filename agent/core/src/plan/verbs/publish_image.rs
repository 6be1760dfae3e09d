//! PublishImage: stores a workspace's root, flattened, under a name.

use super::contract::{Needs, VerbPlanner};
use crate::names::{PlainName, Serial};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::Publication;
use crate::plan::desired::original::{self, Part};
use crate::plan::intent::{Intent, Power, Scope};
use crate::problem::Problem;
use crate::request::Disruption;

pub struct PublishImage<'a> {
    pub image: &'a PlainName,
    pub snapshot: Option<&'a PlainName>,
}

impl VerbPlanner for PublishImage<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        match self.snapshot {
            Some(_) => Needs::LAYERS,
            None => Needs::CAPTURE,
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let (desired, captured) = original::capture(inputs, self.snapshot, Part::Root)?;
        let mut desired = desired
            .exporting(vec![Serial::ROOT.to_owned()], &format!("the image {}", self.image))
            .with_note("the image has the root alone, with all that the guest has stored there, such as its keys");
        desired.publication = captured.root.map(|root| Publication {
            image: self.image.clone(),
            layer: root.path,
        });
        Ok(Intent::change(desired, Power::Keep, Scope::Nothing))
    }
}
