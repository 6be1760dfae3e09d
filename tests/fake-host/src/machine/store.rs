//! The image store, the ISO catalogue's files, and the uploads and downloads that fill them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hostler_core::names::{Digest, HostPath, Sha512};
use hostler_core::observed::{HostConfig, Integrity};
use hostler_core::plan::Source;
use hostler_core::record::Shelf;
use hostler_core::spec::{Format, Url};
use hostlerd::host::{HostError, Scratch, Scrutiny, StoredFile};
use tokio::time::Instant;

use super::filesystem::FileSystem;
use crate::file::{FakeFile, Role};

const UPLOAD_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Store {
    config: Arc<HostConfig>,
    /// What each URL gives. The keys have no credentials and no query.
    served: BTreeMap<String, FakeFile>,
    /// The digest of what each file held when it was stored.
    checksums: BTreeMap<HostPath, Digest>,
    /// Of the downloads that were verified by their SHA-512.
    sha512s: BTreeMap<Digest, Sha512>,
    /// Each of these has one upload that the next replaces.
    spares: BTreeSet<Digest>,
    last_arrival: Option<Instant>,
}

impl Store {
    pub fn new(config: Arc<HostConfig>) -> Self {
        Self {
            config,
            served: BTreeMap::new(),
            checksums: BTreeMap::new(),
            sha512s: BTreeMap::new(),
            spares: BTreeSet::new(),
            last_arrival: None,
        }
    }

    pub fn serve(&mut self, url: &str, file: FakeFile) {
        self.served.insert(url.to_owned(), file);
    }

    /// Where the first, second or later upload with this digest lies.
    pub fn upload_path(&self, digest: &Digest, number: usize) -> HostPath {
        self.scratch().join(&format!("upload-{digest}-{number}"))
    }

    pub fn find_upload(&self, files: &FileSystem, digest: &Digest) -> Option<HostPath> {
        let scratch = self.scratch();
        let prefix = scratch.join(&format!("upload-{digest}"));
        let mut paths = files.below(&scratch).map(|(path, _)| path);
        paths.find(|path| path.starts_with(&*prefix)).cloned()
    }

    pub fn receive(
        &mut self,
        files: &mut FileSystem,
        expected: Option<&Digest>,
        file: FakeFile,
    ) -> Result<Digest, HostError> {
        let digest = file.digest();
        check_digest(&digest, expected.unwrap_or(&digest))?;
        if self.spares.remove(&digest) {
            self.discard_upload(files, &digest);
        }
        let mut paths = (0..).map(|number| self.upload_path(&digest, number));
        let path = paths.find(|path| !files.exists(path)).expect("a number is free");
        files.write(&path, file.in_role(Role::Upload))?;
        self.last_arrival = Some(Instant::now());
        Ok(digest)
    }

    pub fn discard_upload(&mut self, files: &mut FileSystem, digest: &Digest) {
        self.spares.remove(digest);
        if let Some(path) = self.find_upload(files, digest) {
            files.remove_all(&path);
        }
    }

    pub fn keep_as_spare(&mut self, files: &FileSystem, digest: &Digest) {
        if self.find_upload(files, digest).is_some() {
            self.spares.insert(digest.clone());
        }
    }

    pub fn clear_scratch(&self, files: &mut FileSystem, what: Scratch) {
        let scratch = self.scratch();
        let uploads = files
            .below(&scratch)
            .filter(|(_, node)| node.file.role() == Role::Upload);
        let latest = uploads.map(|(_, node)| node.created_at).max().max(self.last_arrival);
        let have_uploads_expired = latest.is_some_and(|time| time.elapsed() > UPLOAD_LIFETIME);
        let mut stale = Vec::new();
        for (path, node) in files.below(&scratch) {
            let is_stale = match node.file.role() {
                Role::Upload => have_uploads_expired,
                _ => what == Scratch::Leftovers,
            };
            if is_stale {
                stale.push(path.clone());
            }
        }
        stale.iter().for_each(|path| files.remove_all(path));
    }

    /// A file that a test has put on a shelf has no checksum, like one of version 0.1.0.
    pub fn check(&self, files: &FileSystem, shelf: Shelf, digest: &Digest, scrutiny: Scrutiny) -> Option<Integrity> {
        let path = self.find(files, shelf, digest)?;
        let found = files.get(&path)?.digest();
        Some(match self.checksums.get(&path) {
            Some(recorded) if *recorded == found => Integrity::Intact,
            Some(_) => Integrity::Damaged,
            None if scrutiny == Scrutiny::Quick => Integrity::Unknown,
            None if found == *digest => Integrity::Intact,
            None if shelf == Shelf::Isos => Integrity::Damaged,
            None => Integrity::Unknown,
        })
    }

    /// Where a stored image or ISO lies, if it is there.
    pub fn find(&self, files: &FileSystem, shelf: Shelf, digest: &Digest) -> Option<HostPath> {
        let mut candidates = Format::ALL.iter().map(|format| self.path(shelf, digest, *format));
        candidates.find(|path| files.exists(path))
    }

    pub fn list(&self, files: &FileSystem) -> BTreeMap<(Shelf, Digest), StoredFile> {
        let mut all = BTreeMap::new();
        for shelf in Shelf::ALL {
            for (path, node) in files.below(&self.config.shelf(*shelf)) {
                let stem = path.as_path().file_stem().and_then(|stem| stem.to_str());
                let Some(digest) = stem.and_then(|stem| stem.parse::<Digest>().ok()) else {
                    continue;
                };
                let stored = StoredFile {
                    size: node.file.size(),
                    created: node.created,
                    sha512: self.sha512s.get(&digest).cloned(),
                };
                all.insert((*shelf, digest), stored);
            }
        }
        all
    }

    /// The digest of an image. For one that is built on others, it covers them all.
    pub fn digest_of(&self, files: &FileSystem, path: &HostPath) -> Result<Digest, HostError> {
        let mut digest = files.open(path)?.digest();
        for backing in files.chain(path) {
            digest = Digest::of(format!("{digest}{}", files.open(backing)?.digest()));
        }
        Ok(digest)
    }

    /// Puts a file on its shelf, unless it is there and intact. Gives the number of bytes that it copied.
    pub fn add(
        &mut self,
        files: &mut FileSystem,
        shelf: Shelf,
        digest: &Digest,
        source: &Source,
        format: Option<Format>,
    ) -> Result<u64, HostError> {
        let known = match source {
            Source::UrlWithSha512(_, sha512) => self.sha512s.iter().find(|(_, known)| *known == sha512),
            Source::Url(_) | Source::Upload | Source::BaseOfBackup | Source::Path(_) => None,
        };
        let mut digest = known.map_or(digest, |(digest, _)| digest).clone();
        if self.check(files, shelf, &digest, Scrutiny::Full) == Some(Integrity::Intact) {
            return Ok(0);
        }
        let (fetched, what) = match source {
            Source::Path(path) => (self.flatten(files, path, &digest), format!("store {path}")),
            Source::Upload | Source::BaseOfBackup => (self.uploaded(files, &digest), "store the upload".to_owned()),
            Source::Url(url) => (self.download(url, &digest), format!("download {}", url.public())),
            Source::UrlWithSha512(url, sha512) => (
                self.download_by_sha512(url, sha512),
                format!("download {}", url.public()),
            ),
        };
        let in_context = |cause: HostError| HostError::failed(format!("cannot {what}")).caused_by(cause);
        let file = fetched.map_err(in_context)?;
        if let Source::UrlWithSha512(_, sha512) = source {
            digest = file.digest();
            self.sha512s.insert(digest.clone(), sha512.clone());
        }
        let size = file.size().0;
        if shelf == Shelf::Images && size == 0 {
            return Err(in_context(HostError::failed("it is empty")));
        }
        if format == Some(Format::Qcow2) && file.format() != Format::Qcow2 {
            return Err(in_context(HostError::failed("it has no valid qcow2 header")));
        }
        let format = format.unwrap_or(file.format());
        let path = self.path(shelf, &digest, format);
        let checksum = file.digest();
        files
            .write(&path, file.with_format(format).in_role(Role::Stored))
            .map_err(in_context)?;
        self.checksums.insert(path, checksum);
        Ok(size)
    }

    pub fn uploaded(&self, files: &FileSystem, digest: &Digest) -> Result<FakeFile, HostError> {
        let path = self.find_upload(files, digest);
        let path = path.ok_or_else(|| HostError::failed("it is no longer there; upload the file again"))?;
        self.flatten(files, &path, digest)
    }

    /// A copy of the file at `path` that needs no backing file.
    fn flatten(&self, files: &FileSystem, path: &HostPath, digest: &Digest) -> Result<FakeFile, HostError> {
        check_digest(&self.digest_of(files, path)?, digest)?;
        let top = files.open(path)?;
        let base = files.base(path)?.clone();
        Ok(base.with_format(top.format()).with_size(top.size()))
    }

    fn served_at(&self, url: &Url) -> Result<&FakeFile, HostError> {
        let file = self.served.get(&url.public());
        file.ok_or_else(|| HostError::failed("http status: 404"))
    }

    fn download(&self, url: &Url, digest: &Digest) -> Result<FakeFile, HostError> {
        let file = self.served_at(url)?;
        check_digest(&file.digest(), digest)?;
        Ok(file.clone())
    }

    fn download_by_sha512(&self, url: &Url, expected: &Sha512) -> Result<FakeFile, HostError> {
        let file = self.served_at(url)?;
        let found = Sha512::of(file.bytes());
        if found != *expected {
            return Err(HostError::failed(format!(
                "its SHA-512 is {found}, and {expected} was expected"
            )));
        }
        Ok(file.clone())
    }

    pub fn download_checksum_list(&self, url: &Url) -> Result<Vec<u8>, HostError> {
        let failure = HostError::failed(format!("cannot download the checksum list {}", url.public()));
        let list = self.served_at(url).map_err(|cause| failure.caused_by(cause))?;
        Ok(list.bytes().to_vec())
    }

    fn path(&self, shelf: Shelf, digest: &Digest, format: Format) -> HostPath {
        match shelf {
            Shelf::Isos => self.config.iso_file(digest),
            Shelf::Images => self.config.image_file(digest, format),
        }
    }

    fn scratch(&self) -> HostPath {
        self.config.state_dir.join("tmp")
    }
}

fn check_digest(found: &Digest, expected: &Digest) -> Result<(), HostError> {
    if found == expected {
        return Ok(());
    }
    Err(HostError::failed(format!(
        "its SHA-256 is {found}, and {expected} was expected"
    )))
}
