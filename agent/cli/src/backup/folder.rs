//! A folder of backups. docs/backups.md describes it.
//!
//! ```text
//! manifests/ID.json      one for each backup, written last
//! files/SHA256           shared by all the backups that need it
//! partial/WORKSPACE/     a backup that is under way
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use hostler_core::backup::{BackupFile, Manifest};
use hostler_core::limits;
use hostler_core::names::{Digest, PlainName};

use crate::failure::{Exit, Failure};
use crate::input::limited;
use crate::output;

const MANIFESTS: &str = "manifests";
const FILES: &str = "files";

pub struct Folder {
    path: PathBuf,
    /// The folder itself, which is locked for as long as this lives.
    _lock: File,
}

/// Only a prune removes anything that another command could need, so only it needs the folder alone.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Shared,
    Alone,
}

pub struct StoredBackup {
    pub path: PathBuf,
    pub manifest: Manifest,
}

#[derive(Default)]
pub struct Contents {
    /// The oldest first.
    pub backups: Vec<StoredBackup>,
    /// For each manifest that cannot be read, its path and why.
    pub unreadable: Vec<(PathBuf, String)>,
}

/// For `map_err`, where the command had begun its work.
pub fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::new(Exit::Failed, format!("cannot {verb} {}: {error}", path.display()))
}

/// Its parent must exist, so that nothing is written to the place of a filesystem that is not mounted.
pub fn make_private(folder: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && folder.is_dir() => Ok(()),
        made => made,
    }
}

pub fn entries(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let list = || {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<_>>()
    };
    list().map_err(cannot("list", folder))
}

fn flush_names(folder: &Path) -> Result<(), Failure> {
    let flushed = File::open(folder).and_then(|folder| folder.sync_all());
    flushed.map_err(cannot("flush", folder))
}

impl Folder {
    /// Opens the folder, and makes it first if need be.
    pub fn create(path: &Path) -> Result<Self, Failure> {
        for folder in [path.to_owned(), path.join(FILES), path.join(MANIFESTS)] {
            let unusable = |error| Failure::usage(format!("cannot make the folder {}: {error}", folder.display()));
            make_private(&folder).map_err(unusable)?;
        }
        Self::open(path, Sharing::Shared)
    }

    pub fn open(path: &Path, sharing: Sharing) -> Result<Self, Failure> {
        let name = path.display();
        let unusable = |error| Failure::usage(format!("cannot read {name}: {error}"));
        let lock = File::open(path).map_err(unusable)?;
        if !path.join(MANIFESTS).try_exists().map_err(unusable)? {
            let message = format!("{name} is no folder of backups: it has no `{MANIFESTS}` in it");
            return Err(Failure::new(Exit::NotFound, message));
        }

        let attempt = match sharing {
            Sharing::Shared => lock.try_lock_shared(),
            Sharing::Alone => lock.try_lock(),
        };
        let locked = match attempt {
            Ok(()) => Ok(()),
            Err(TryLockError::Error(error)) => Err(error),
            Err(TryLockError::WouldBlock) => {
                output::hint(&format!("waiting for another command that is using {name}"));
                match sharing {
                    Sharing::Shared => lock.lock_shared(),
                    Sharing::Alone => lock.lock(),
                }
            }
        };
        locked.map_err(cannot("lock", path))?;
        Ok(Self {
            path: path.to_owned(),
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self, digest: &Digest) -> PathBuf {
        self.path.join(FILES).join(&**digest)
    }

    /// The digest of each file that is named by one.
    pub fn digests(&self) -> Result<Vec<Digest>, Failure> {
        let paths = entries(&self.path.join(FILES))?;
        let digest_in_name = |path: &PathBuf| path.file_name()?.to_str()?.parse().ok();
        Ok(paths.iter().filter_map(digest_in_name).collect())
    }

    /// Says what is wrong with a file, as far as that shows without reading it.
    pub fn check_length(&self, file: &BackupFile) -> Result<(), String> {
        let path = self.file(file.digest().map_err(|invalid| invalid.to_string())?);
        match fs::metadata(&path) {
            Ok(metadata) if metadata.len() == file.bytes => Ok(()),
            Ok(metadata) => Err(format!(
                "{} has {} bytes, not {}",
                path.display(),
                metadata.len(),
                file.bytes
            )),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    pub fn contents(&self) -> Result<Contents, Failure> {
        let mut paths = entries(&self.path.join(MANIFESTS))?;
        paths.retain(|path| is_named_as_manifest(path));
        paths.sort();

        let mut contents = Contents::default();
        for path in paths {
            match read_manifest(&path) {
                Ok(manifest) => contents.backups.push(StoredBackup { path, manifest }),
                Err(why) => {
                    let problem = format!("cannot read {}: {why}", path.display());
                    contents.unreadable.push((path, problem));
                }
            }
        }
        contents.backups.sort_by_key(|backup| backup.manifest.created);
        Ok(contents)
    }

    /// Gives a file that has arrived its name. One that has that name may be damaged, so it is replaced.
    pub fn add_file(&self, arrived: &Path, digest: &Digest) -> Result<(), Failure> {
        let path = self.file(digest);
        fs::rename(arrived, &path).map_err(cannot("write", &path))
    }

    /// From then on the backup exists, whatever happens to this machine's power.
    pub fn add_manifest(&self, manifest: &Manifest) -> Result<(), Failure> {
        flush_names(&self.path.join(FILES))?;
        let folder = self.path.join(MANIFESTS);
        let path = folder.join(format!("{}.json", manifest.id));
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(manifest.to_stored().as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            Ok(())
        };
        write().map_err(cannot("write", &path))?;
        flush_names(&folder)?;
        flush_names(&self.path)
    }

    /// Their files may be removed once this has returned.
    pub fn remove_manifests(&self, backups: &[StoredBackup]) -> Result<(), Failure> {
        for StoredBackup { path, .. } in backups {
            fs::remove_file(path).map_err(cannot("remove", path))?;
        }
        flush_names(&self.path.join(MANIFESTS))
    }
}

impl Contents {
    /// The backup with this id.
    pub fn find(&self, id: &PlainName) -> Result<&Manifest, Failure> {
        if let Some(backup) = self.backups.iter().find(|backup| backup.manifest.id == *id) {
            return Ok(&backup.manifest);
        }
        let is_its_file = |path: &Path| path.file_stem().is_some_and(|stem| *stem == **id);
        Err(match self.unreadable.iter().find(|(path, _)| is_its_file(path)) {
            Some((_, problem)) => Failure::usage(problem),
            None => Failure::new(
                Exit::NotFound,
                format!("the folder has no backup `{id}`; see `hostler backup ls`"),
            ),
        })
    }

    pub fn warn_of_unreadable(&self) {
        self.unreadable.iter().for_each(|(_, problem)| output::warning(problem));
    }
}

/// Hidden files are those of a manifest that is being written, and what other systems add to a folder.
fn is_named_as_manifest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".json") && !name.starts_with('.')
}

fn read_manifest(path: &Path) -> Result<Manifest, String> {
    let bytes = limited::read_file(path, limits::MESSAGE).map_err(|error| error.to_string())?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    Manifest::parse_stored(&text).map_err(|invalid| invalid.to_string())
}
