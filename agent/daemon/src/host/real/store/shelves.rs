//! The two folders of stored files. All of this blocks.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use hostler_core::names::{Digest, HostPath, Sha512};
use hostler_core::observed::HostConfig;
use hostler_core::record::Shelf;
use hostler_core::spec::Format;
use hostler_core::units::Size;
use tempfile::{NamedTempFile, TempPath};

use super::checksums::{Checksum, Checksums};
use super::examination::{Examination, Shelved};
use crate::host::contract::StoredFile;
use crate::host::real::{disk, files, paths};
use crate::sync::lock;

/// Of a file that is on its way onto a shelf. It lies there already, since a shelf may be a filesystem of its own.
const INCOMING_PREFIX: &str = ".incoming-";
const READ_ONLY: u32 = 0o400;
const WRITE_BITS: u32 = 0o222;

#[derive(Clone)]
pub struct Shelves {
    config: Arc<HostConfig>,
    checksums: Checksums,
    /// Held to change a file or its checksum, so that the two belong together.
    changing: Arc<Mutex<()>>,
    /// Held from counting an upload's names until it has got another.
    linking: Arc<Mutex<()>>,
}

impl Shelves {
    pub fn new(config: Arc<HostConfig>) -> Self {
        Self {
            checksums: Checksums::new(&config.state_dir),
            config,
            changing: Arc::default(),
            linking: Arc::default(),
        }
    }

    /// The stored files whose sizes can be read.
    pub fn list(&self) -> BTreeMap<(Shelf, Digest), StoredFile> {
        let described = |file: Shelved| {
            let sha512 = self.checksums.read_sha512(file.path.as_path());
            let stored = describe(file.path.as_path(), sha512)?;
            Some(((file.shelf, file.digest), stored))
        };
        self.all().into_iter().filter_map(described).collect()
    }

    /// Every file that is named as stored ones are, in the order of the paths.
    pub fn all(&self) -> Vec<Shelved> {
        let mut all = Vec::new();
        for &shelf in Shelf::ALL {
            all.extend(self.entries(shelf).filter_map(|entry| shelved(shelf, &entry.path())));
        }
        all.sort_by(|one, other| one.path.cmp(&other.path));
        all
    }

    fn entries(&self, shelf: Shelf) -> impl Iterator<Item = DirEntry> {
        fs::read_dir(self.config.shelf(shelf)).into_iter().flatten().flatten()
    }

    pub fn find(&self, shelf: Shelf, digest: &Digest) -> Option<Shelved> {
        let path = match shelf {
            Shelf::Isos => Some(self.config.iso_file(digest)).filter(|path| path.as_path().exists()),
            Shelf::Images => self.find_image(digest).map(|(path, _)| path),
        };
        let digest = digest.clone();
        path.map(|path| Shelved { shelf, digest, path })
    }

    pub fn find_image(&self, digest: &Digest) -> Option<(HostPath, Format)> {
        for &format in Format::ALL {
            let path = self.config.image_file(digest, format);
            if path.as_path().exists() {
                return Some((path, format));
            }
        }
        None
    }

    /// The digest of the image whose download was verified by this SHA-512.
    pub fn find_by_sha512(&self, sha512: &Sha512) -> Option<Digest> {
        let has_it = |file: &Shelved| self.checksums.read_sha512(file.path.as_path()).as_ref() == Some(sha512);
        self.all().into_iter().find(has_it).map(|file| file.digest)
    }

    pub fn record_sha512(&self, path: &HostPath, sha512: &Sha512) -> io::Result<()> {
        let _changing = lock(&self.changing);
        self.checksums.write_sha512(path.as_path(), sha512)
    }

    pub fn checksum(&self, path: &HostPath) -> Option<Checksum> {
        self.checksums.read(path.as_path())
    }

    /// Records what an examination has found out, unless the file has been replaced or removed meanwhile.
    pub fn record(&self, path: &HostPath, examination: &Examination) -> io::Result<()> {
        let Some(checksum) = &examination.new_checksum else {
            return Ok(());
        };
        let _changing = lock(&self.changing);
        let present = paths::metadata(path.as_path())?;
        if present.as_ref().map(paths::id_of) != Some(paths::id_of(&examination.metadata)) {
            return Ok(());
        }
        self.checksums.write(path.as_path(), checksum)
    }

    /// An empty file, to be filled and then placed.
    pub fn new_file(&self, shelf: Shelf) -> io::Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(INCOMING_PREFIX, self.config.shelf(shelf))
    }

    /// A second name for an upload, to be placed. `None` if the shelf cannot have one, or if another put has taken this
    /// upload: an ISO and an image must not be one file, since libvirt labels the two differently.
    pub fn link(&self, shelf: Shelf, upload: &Path) -> Option<TempPath> {
        let _linking = lock(&self.linking);
        if fs::metadata(upload).ok()?.nlink() != 1 {
            return None;
        }
        let mut builder = tempfile::Builder::new();
        let make_link = |name: &Path| fs::hard_link(upload, name);
        let link = builder
            .prefix(INCOMING_PREFIX)
            .make_in(self.config.shelf(shelf), make_link);
        Some(link.ok()?.into_temp_path())
    }

    /// Gives an incoming file its name, and with that replaces one that is damaged. `sha256` is that of its content.
    pub fn place(&self, incoming: &Path, sha256: Digest, file: &Shelved) -> io::Result<()> {
        fs::set_permissions(incoming, Permissions::from_mode(READ_ONLY))?;
        // This takes long, so it comes before the lock.
        fs::File::open(incoming)?.sync_all()?;

        let _changing = lock(&self.changing);
        if let Some(present) = self.find(file.shelf, &file.digest) {
            if present.path != file.path {
                let path = present.path;
                return Err(io::Error::other(format!("it is stored in another format, as {path}")));
            }
            let metadata = fs::metadata(&present.path)?;
            // Another operation may have stored it meanwhile, and libvirt may have handed that file to QEMU.
            if self.checksum(&present.path).is_some_and(|it| it.is_current(&metadata)) {
                return Ok(());
            }
            take_over_access(incoming, &metadata)?;
        }
        // After a crash between these two, a file that was to be replaced still counts as damaged.
        let checksum = Checksum::new(sha256, &fs::metadata(incoming)?);
        self.checksums.write(file.path.as_path(), &checksum)?;
        files::publish(incoming, file.path.as_path())
    }

    /// Removes the checksum of a file that has left its shelf. Any other path is passed over.
    pub fn forget(&self, path: &HostPath) -> io::Result<()> {
        if !Shelf::ALL.iter().any(|shelf| path.is_under(&self.config.shelf(*shelf))) {
            return Ok(());
        }
        let _changing = lock(&self.changing);
        if path.as_path().try_exists()? {
            return Ok(());
        }
        self.checksums.remove(path.as_path())
    }

    /// Removes what an earlier run of the agent left incoming, and protects the files that version 0.1.0 stored.
    pub fn tidy(&self) {
        for entry in Shelf::ALL.iter().flat_map(|shelf| self.entries(*shelf)) {
            if entry.file_name().to_string_lossy().starts_with(INCOMING_PREFIX) {
                // What stays is tried again the next time.
                let _ = fs::remove_file(entry.path());
            }
        }
        for Shelved { path, .. } in self.all() {
            if let Err(error) = make_read_only(path.as_path()) {
                tracing::warn!("cannot make {path} read-only: {error}");
            }
        }
    }
}

/// `None` for a file that is not named as stored ones are.
fn shelved(shelf: Shelf, path: &Path) -> Option<Shelved> {
    Some(Shelved {
        shelf,
        digest: path.file_stem()?.to_str()?.parse().ok()?,
        path: HostPath::try_from(path).ok()?,
    })
}

/// `None` for a file that cannot be read.
fn describe(path: &Path, sha512: Option<Sha512>) -> Option<StoredFile> {
    // An image's extension is its format, and an ISO is raw.
    let format = path.extension()?.to_str()?.parse().unwrap_or(Format::Raw);
    Some(StoredFile {
        size: Size(disk::size_of(path, format).ok()?),
        created: fs::metadata(path).ok()?.modified().ok()?,
        sha512,
    })
}

/// Whoever may read the file still may.
fn make_read_only(path: &Path) -> io::Result<()> {
    let mode = fs::metadata(path)?.mode();
    if mode & WRITE_BITS == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & !WRITE_BITS))
}

/// Lets QEMU read a file as it could read the one that this replaces, also where libvirt changes no owners.
fn take_over_access(path: &Path, replaced: &Metadata) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(replaced.mode() & !WRITE_BITS | READ_ONLY))?;
    match std::os::unix::fs::chown(path, Some(replaced.uid()), Some(replaced.gid())) {
        // An agent that is not root runs as QEMU's user.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        result => result,
    }
}
