//! PutIso and PutImage: store a file under a name. A new version of an ISO goes to every workspace that uses it.

use super::contract::{Needs, VerbPlanner};
use crate::names::{Digest, PlainName};
use crate::observed::ObservedWorkspace;
use crate::plan::context::{Context, Inputs};
use crate::plan::desired::{isos, open};
use crate::plan::intent::{Intent, Power, Scope, StoreIntent};
use crate::plan::step::Source;
use crate::problem::Problem;
use crate::record::{Change, Entry, Shelf};
use crate::request::Disruption;
use crate::spec::Url;

pub struct Put<'a> {
    pub shelf: Shelf,
    pub name: &'a PlainName,
    pub digest: &'a Digest,
    /// Without one, the file is the upload with that digest.
    pub url: Option<&'a Url>,
}

impl VerbPlanner for Put<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        match self.shelf {
            Shelf::Isos => Disruption::Live,
            Shelf::Images => Disruption::None,
        }
    }

    fn needs(&self, workspace: Option<&ObservedWorkspace>) -> Needs {
        match workspace {
            Some(_) => Needs::ISOS,
            None => Needs {
                files: true,
                ..Needs::NOTHING
            },
        }
    }

    fn store_intent(&self, context: &Context) -> Result<StoreIntent, Problem> {
        let (shelf, digest) = (self.shelf, self.digest);
        let mut intent = StoreIntent::default();
        if !context.world.stored.contains_key(&(shelf, digest.clone())) {
            // A client does not upload for a dry run.
            if self.url.is_none() && !context.world.uploaded && !context.dry_run {
                let message = format!("no upload has the SHA-256 {digest}; upload the file, or give a URL");
                return Err(Problem::invalid(message));
            }
            intent.fetch = Some((
                shelf,
                digest.clone(),
                self.url.cloned().map_or(Source::Upload, Source::Url),
            ));
        }
        let old = context.world.entry(shelf, self.name);
        if old.is_some_and(|old| old.digest == *digest) {
            return Ok(intent);
        }
        intent.changes.push(Change::List(Entry {
            shelf,
            name: self.name.clone(),
            digest: digest.clone(),
            source: self.url.map_or("upload".to_owned(), Url::public),
            created: context.now,
        }));
        // An old image stays until it is pruned, since roots are built on it.
        if let (Some(old), Shelf::Isos) = (old, shelf) {
            intent.release.push((shelf, old.digest.clone()));
        }
        Ok(intent)
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        // Start loads the drives from the record when it defines a lost domain again.
        if !inputs.has_domain() {
            return Ok(Intent::NOTHING);
        }
        let mut desired = isos::with_drives(inputs, open::existing(inputs)?)?;
        let file = inputs.host().iso_file(self.digest);
        let drives = desired.record.drives_with(self.name);
        for drive in &drives {
            desired = isos::put(inputs, desired, drive, Some((self.name, &file)))?;
        }
        Ok(Intent::change(desired, Power::Keep, Scope::Isos(drives)))
    }
}
