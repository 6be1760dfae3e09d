//! Finds out which file a well-known name, a checksum list or a SHA-512 stands for.
//!
//! A list is fetched once for each operation, so both of its plans are about one file, whatever is published meanwhile.

use std::sync::Arc;

use hostler_core::download::{Download, ImageOrigin, Proof};
use hostler_core::names::{Checksum, LoginName, PlainName};
use hostler_core::observed::ObservedWorkspace;
use hostler_core::plan::needs::{self, ImageLookup};
use hostler_core::problem::{Problem, Reason, SubjectKind};
use hostler_core::record::{Entry, Shelf};
use hostler_core::remedy::CommandLine;
use hostler_core::request::Verb;
use hostler_core::spec::ImageSource;
use hostler_core::{checksum_list, text};

use super::handle::Handle;
use crate::access::{Caller, Permission};
use crate::host::Host;
use crate::journal::Journal;
use crate::known_images::KnownImage;

#[derive(Clone)]
pub struct Downloads {
    pub host: Arc<dyn Host>,
    pub journal: Journal,
    pub known: Arc<[KnownImage]>,
}

impl Downloads {
    /// `None` if the request needs no such image. An error counts only if the plan turns out to need the image.
    pub async fn look_up(
        &self,
        handle: &Handle,
        caller: &Caller,
        workspace: Option<&ObservedWorkspace>,
    ) -> Option<Result<Download, Problem>> {
        Some(match needs::image_lookup(handle.request(), workspace)? {
            ImageLookup::At(origin) => self.resolve(handle, origin, None).await,
            ImageLookup::Pull(name) => match self.find(&name) {
                Some(image) => self.resolve_known(handle, image).await,
                None => Err(self.not_well_known(&name)),
            },
            ImageLookup::ForCreation(name) => self.for_creation(handle, caller, &name).await?,
            ImageLookup::ForRebuild(name) => {
                self.find(&name)?;
                let pull = CommandLine::hostler("image pull", &name, &[]);
                Err(not_stored(&name).advise(pull, |pull| format!("{pull} downloads it")))
            }
        })
    }

    async fn for_creation(
        &self,
        handle: &Handle,
        caller: &Caller,
        name: &PlainName,
    ) -> Option<Result<Download, Problem>> {
        if let Some(listed) = self.listed(name) {
            // Another creation may have pulled the same file while this one did, which must not change this one's plan.
            let own = self.with_stored_digest(handle.download()?).await;
            return (own.digest == listed.digest).then_some(Ok(own));
        }
        let Some(image) = self.find(name) else {
            let mut problem = not_stored(name);
            problem.message += &format!("; did you mean `{}`?", self.nearest(name)?);
            return Some(Err(problem));
        };
        if !caller.may(Permission::Change(Verb::ImagePut), None) {
            let mut problem = not_stored(name);
            problem.message += &format!("; it is not pulled, since {caller} may not use `{}`", Verb::ImagePut);
            return Some(Err(problem));
        }
        Some(self.resolve_known(handle, image).await)
    }

    fn listed(&self, name: &PlainName) -> Option<Entry> {
        let mut entries = self.journal.catalogue().into_iter();
        entries.find(|entry| entry.shelf == Shelf::Images && entry.name == *name)
    }

    fn find(&self, name: &PlainName) -> Option<&KnownImage> {
        self.known.iter().find(|image| image.name == *name)
    }

    fn nearest(&self, name: &PlainName) -> Option<&str> {
        text::nearest(name, self.known.iter().map(|image| &*image.name))
    }

    fn not_well_known(&self, name: &PlainName) -> Problem {
        let hint = match self.nearest(name) {
            _ if &**name == ImageSource::BLANK => "a blank root needs no download".to_owned(),
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "`hostler image ls --known` lists those".to_owned(),
        };
        let message = format!("`{name}` is not among the names that this agent can pull; {hint}");
        Problem::new(Reason::NotFound, message).about(SubjectKind::Image, name)
    }

    async fn resolve_known(&self, handle: &Handle, image: &KnownImage) -> Result<Download, Problem> {
        let origin = ImageOrigin {
            url: image.url.clone(),
            proof: Proof::List(image.checksums.clone()),
        };
        let resolved = self.resolve(handle, origin, image.user.clone()).await;
        resolved.map_err(|problem| problem.about(SubjectKind::Image, &image.name))
    }

    async fn resolve(
        &self,
        handle: &Handle,
        origin: ImageOrigin,
        user: Option<LoginName>,
    ) -> Result<Download, Problem> {
        let download = match handle.download().filter(|earlier| earlier.url == origin.url) {
            Some(earlier) => earlier,
            None => {
                let checksum = self.checksum_of(&origin).await?;
                Download::new(origin.url, checksum, user)
            }
        };
        handle.keep_download(download.clone());
        Ok(self.with_stored_digest(download).await)
    }

    async fn checksum_of(&self, origin: &ImageOrigin) -> Result<Checksum, Problem> {
        let url = match &origin.proof {
            Proof::Sha512(sha512) => return Ok(Checksum::Sha512(sha512.clone())),
            Proof::List(url) => url,
        };
        let list = self.host.download_checksum_list(url).await?;
        checksum_list::find(&list, &origin.url.file_name()).map_err(|invalid| {
            let message = format!("cannot use the checksum list {}: {invalid}", url.public());
            Problem::new(Reason::StepFailed, message)
        })
    }

    /// Puts the SHA-256 in the place of its stand-in, if the store has the file.
    async fn with_stored_digest(&self, mut download: Download) -> Download {
        if download.sha512.is_none() {
            return download;
        }
        let mut stored = self.host.stored().await.into_iter();
        if let Some(((_, digest), _)) = stored.find(|(_, file)| file.sha512 == download.sha512) {
            download.digest = digest;
        }
        download
    }
}

fn not_stored(name: &PlainName) -> Problem {
    let message = format!("the image store has no `{name}`; see `hostler image ls`");
    Problem::new(Reason::NotFound, message).about(SubjectKind::Image, name)
}
