//! Compiled code on disk, so that a restart does not compile again.
//!
//! An entry is native code that runs outside the sandbox. So it is read only from a folder, and a file, that nobody
//! else can write, both judged after they are opened. The cache only saves time: whatever is wrong with it is a miss.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

/// Every edit of a plugin and every upgrade leaves an entry behind, so only the newest are kept.
const ENTRIES_KEPT: usize = 64;
const EXTENSION: &str = "compiled";

pub(crate) struct Cache {
    folder: PathBuf,
    engine: Engine,
}

impl Cache {
    pub fn new(folder: PathBuf, engine: &Engine) -> Self {
        Self {
            folder,
            engine: engine.clone(),
        }
    }

    pub fn get(&self, sha256: &str) -> Option<Component> {
        let name = self.entry_name(sha256);
        let entry = self.read(&name).ok()?;
        let (checksum, code) = entry.split_at_checked(32)?;
        if checksum != checksum_of(&name, code) {
            tracing::warn!(
                entry = name,
                "a compiled plugin in the cache is damaged, so it is compiled again"
            );
            return None;
        }
        #[allow(unsafe_code)]
        // SAFETY: these bytes came from `Component::serialize`: only this user could have written the file, and the
        // checksum shows that it is whole.
        unsafe { Component::deserialize(&self.engine, code) }.ok()
    }

    pub fn put(&self, sha256: &str, component: &Component) {
        if let Err(error) = self
            .write(&self.entry_name(sha256), component)
            .and_then(|()| self.prune())
        {
            tracing::warn!(folder = %self.folder.display(), %error, "cannot cache a compiled plugin");
        }
    }

    fn entry_name(&self, sha256: &str) -> String {
        let mut engine = DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut engine);
        format!("{sha256}-{:016x}.{EXTENSION}", engine.finish())
    }

    fn open_folder(&self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        only_ours(rustix::fs::open(&self.folder, flags, Mode::empty())?.into())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut entry = Vec::new();
        only_ours(rustix::fs::openat(self.open_folder()?, name, flags, Mode::empty())?.into())?
            .read_to_end(&mut entry)?;
        Ok(entry)
    }

    fn write(&self, name: &str, component: &Component) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        self.open_folder()?;
        let code = component
            .serialize()
            .map_err(|error| io::Error::other(error.to_string()))?;
        // With the same extension, what a crash leaves behind is pruned in time too.
        let mut file = tempfile::Builder::new()
            .suffix(&format!(".{EXTENSION}"))
            .tempfile_in(&self.folder)?;
        file.write_all(&checksum_of(name, &code))?;
        file.write_all(&code)?;
        file.persist(self.folder.join(name))?;
        Ok(())
    }

    fn prune(&self) -> io::Result<()> {
        let mut entries: Vec<_> = (fs::read_dir(&self.folder)?.flatten())
            .filter(|entry| entry.path().extension().is_some_and(|extension| extension == EXTENSION))
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        entries.sort();
        entries
            .iter()
            .rev()
            .skip(ENTRIES_KEPT)
            .try_for_each(|(_, path)| fs::remove_file(path))
    }
}

/// Covers the name too, so that one plugin's code is never taken for another's.
fn checksum_of(name: &str, code: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(name).chain_update(code).finalize().into()
}

fn only_ours(file: File) -> io::Result<File> {
    let metadata = file.metadata()?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user can write to it"));
    }
    Ok(file)
}
