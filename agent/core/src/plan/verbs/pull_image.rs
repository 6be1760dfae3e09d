//! PullImage: a PutImage whose checksum the agent has looked up.

use super::contract::{Needs, VerbPlanner};
use super::put::Put;
use crate::names::{LoginName, PlainName};
use crate::observed::ObservedWorkspace;
use crate::plan::context::{Context, Inputs};
use crate::plan::intent::{Intent, StoreIntent};
use crate::problem::Problem;
use crate::record::Shelf;
use crate::request::Disruption;
use crate::spec::Format;

pub struct PullImage<'a> {
    pub name: &'a PlainName,
    pub format: Option<Format>,
    pub user: Option<&'a LoginName>,
}

impl VerbPlanner for PullImage<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::None
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs {
            files: true,
            ..Needs::NOTHING
        }
    }

    fn store_intent(&self, context: &Context) -> Result<StoreIntent, Problem> {
        let download = context.world.download()?;
        let put = Put {
            shelf: Shelf::Images,
            name: self.name,
            digest: &download.digest,
            sha512: download.sha512.as_ref(),
            url: Some(&download.url),
            format: self.format,
            user: self.user.or(download.user.as_ref()),
        };
        put.store_intent(context)
    }

    fn intent(&self, _: Inputs) -> Result<Intent, Problem> {
        Ok(Intent::NOTHING)
    }
}
