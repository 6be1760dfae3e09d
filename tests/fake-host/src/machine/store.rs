//! The image store, the ISO catalogue's files, and the uploads and downloads that fill them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::HostConfig;
use hostler_core::plan::Source;
use hostler_core::record::Shelf;
use hostler_core::spec::Format;
use hostlerd::host::{HostError, Scratch, StoredFile};

use super::filesystem::FileSystem;
use crate::file::{FakeFile, Role};

const UPLOAD_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Store {
    config: Arc<HostConfig>,
    /// What each URL gives. The keys have no credentials and no query.
    served: BTreeMap<String, FakeFile>,
}

impl Store {
    pub fn new(config: Arc<HostConfig>) -> Self {
        Self {
            config,
            served: BTreeMap::new(),
        }
    }

    pub fn serve(&mut self, url: &str, file: FakeFile) {
        self.served.insert(url.to_owned(), file);
    }

    pub fn upload_path(&self, digest: &Digest) -> HostPath {
        self.scratch().join(&format!("upload-{digest}"))
    }

    pub fn receive(&self, files: &mut FileSystem, digest: &Digest, file: FakeFile) -> Result<(), HostError> {
        check_digest(&file.digest(), digest)?;
        files.write(&self.upload_path(digest), file.in_role(Role::Upload))
    }

    pub fn clear_scratch(&self, files: &mut FileSystem, what: Scratch) {
        let scratch = self.scratch();
        let mut stale = Vec::new();
        for (path, node) in files.below(&scratch) {
            let is_stale = match node.file.role() {
                Role::Upload => node.created_at.elapsed() > UPLOAD_LIFETIME,
                _ => what == Scratch::Leftovers,
            };
            if is_stale {
                stale.push(path.clone());
            }
        }
        stale.iter().for_each(|path| files.remove_all(path));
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
                let Some(digest) = stem.and_then(|stem| stem.parse().ok()) else {
                    continue;
                };
                let stored = StoredFile {
                    size: node.file.size(),
                    created: node.created,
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

    /// Puts a file on its shelf, unless it is there. Gives the number of bytes that it copied.
    pub fn add(
        &self,
        files: &mut FileSystem,
        shelf: Shelf,
        digest: &Digest,
        source: &Source,
    ) -> Result<u64, HostError> {
        if self.find(files, shelf, digest).is_some() {
            return Ok(0);
        }
        let (fetched, what) = match source {
            Source::Path(path) => (self.flatten(files, path, digest), format!("store {path}")),
            Source::Upload => (
                self.flatten(files, &self.upload_path(digest), digest),
                "store the upload".to_owned(),
            ),
            Source::Url(url) => (
                self.download(&url.public(), digest),
                format!("download {}", url.public()),
            ),
        };
        let in_context = |cause: HostError| HostError::failed(format!("cannot {what}")).caused_by(cause);
        let file = fetched.map_err(in_context)?;
        let size = file.size().0;
        if shelf == Shelf::Images && size == 0 {
            return Err(in_context(HostError::failed("it is empty")));
        }
        let path = self.path(shelf, digest, file.format());
        files.write(&path, file.in_role(Role::Stored)).map_err(in_context)?;
        Ok(size)
    }

    /// A copy of the file at `path` that needs no backing file.
    fn flatten(&self, files: &FileSystem, path: &HostPath, digest: &Digest) -> Result<FakeFile, HostError> {
        check_digest(&self.digest_of(files, path)?, digest)?;
        let top = files.open(path)?;
        let base = files.base(path)?.clone();
        Ok(base.with_format(top.format()).with_size(top.size()))
    }

    fn download(&self, url: &str, digest: &Digest) -> Result<FakeFile, HostError> {
        let file = self.served.get(url);
        let file = file.ok_or_else(|| HostError::failed("http status: 404"))?;
        check_digest(&file.digest(), digest)?;
        Ok(file.clone())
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
