//! PutIso and PutImage: store a file under a name. A new version of an ISO goes to every workspace that uses it.

use super::contract::{Needs, VerbPlanner};
use crate::names::{Digest, LoginName, PlainName, Sha512};
use crate::observed::{Integrity, ObservedWorkspace, World};
use crate::plan::context::{Context, Inputs};
use crate::plan::desired::{image, isos, open};
use crate::plan::intent::{Fetch, Intent, Power, Scope, StoreIntent};
use crate::plan::step::Source;
use crate::problem::Problem;
use crate::record::{Change, Entry, Shelf};
use crate::request::Disruption;
use crate::spec::{Format, Url};

pub struct Put<'a> {
    pub shelf: Shelf,
    pub name: &'a PlainName,
    pub digest: &'a Digest,
    /// Without one, the file is the upload with that digest.
    pub url: Option<&'a Url>,
    pub format: Option<Format>,
    /// If the download is verified by this.
    pub sha512: Option<&'a Sha512>,
    pub user: Option<&'a LoginName>,
}

impl Put<'_> {
    /// One digest has one file, and roots may be built on it in the format that it has.
    fn check_format(&self, world: &World) -> Result<(), Problem> {
        match (self.format, world.stored_format) {
            (Some(wanted), Some(stored)) if wanted != stored => Err(Problem::wrong_state(format!(
                "the store already has this file as a {stored} image, so it cannot have it as a {wanted} one"
            ))),
            _ => Ok(()),
        }
    }

    /// `None` if the stored file will do.
    fn fetch(&self, context: &Context) -> Result<Option<Fetch>, Problem> {
        let (shelf, digest) = (self.shelf, self.digest);
        let is_stored = context.world.stored.contains_key(&(shelf, digest.clone()));
        // A client does not upload for a dry run.
        let has_source = self.url.is_some() || context.world.uploaded || context.dry_run;
        let will_do = match context.world.integrity_of(shelf, digest) {
            Some(Integrity::Intact) | None => is_stored,
            Some(Integrity::Unknown) => is_stored && !has_source,
            Some(Integrity::Damaged) => false,
        };
        if will_do {
            return Ok(None);
        }
        if !has_source {
            let message = format!("no upload has the SHA-256 {digest}; upload the file, or give a URL");
            return Err(Problem::invalid(message));
        }
        Ok(Some(Fetch {
            shelf,
            digest: digest.clone(),
            source: self
                .url
                .map_or(Source::Upload, |url| image::download_from(url, self.sha512)),
            format: self.format,
        }))
    }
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
        self.check_format(context.world)?;
        let mut intent = StoreIntent {
            fetch: self.fetch(context)?,
            ..StoreIntent::default()
        };
        let old = context.world.entry(shelf, self.name);
        // A name keeps what is known of its file for as long as it has that file.
        let same_file = old.filter(|old| old.digest == *digest);
        let sha512 = self.sha512.or(same_file.and_then(|old| old.sha512.as_ref())).cloned();
        let user = self.user.or(same_file.and_then(|old| old.user.as_ref())).cloned();
        if same_file.is_some_and(|old| old.sha512 == sha512 && old.user == user) {
            return Ok(intent);
        }
        intent.changes.push(Change::List(Entry {
            shelf,
            name: self.name.clone(),
            digest: digest.clone(),
            source: self.url.map_or("upload".to_owned(), Url::public),
            created: context.now,
            sha512,
            user,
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
