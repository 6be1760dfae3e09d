//! The digests of images on the host. A file that has not changed since it was read is not read again.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;
use std::{fs, io};

use hostler_core::names::Digest;
use hostler_core::observed::FileId;

use super::content;
use super::transfer::Transfer;
use crate::host::real::stamp::Stamp;
use crate::sync::lock;

#[derive(Clone, Default)]
pub struct Digests {
    known: Arc<Mutex<HashMap<FileId, (Stamp, Digest)>>>,
}

impl Digests {
    /// For an image that is built on others, the digest covers them all. Blocks.
    pub fn of_image(&self, top: &Path, transfer: &Transfer) -> io::Result<Digest> {
        let mut digest = self.of_file(top, transfer)?;
        for path in content::files_below(top)? {
            let next = self.of_file(path.as_path(), transfer)?;
            digest = Digest::of(format!("{digest}{next}"));
        }
        Ok(digest)
    }

    /// The file's stamp, if it has not changed since it was found to have that digest. Blocks.
    pub fn stamp_if_known(&self, file: &fs::File, digest: &Digest) -> io::Result<Option<Stamp>> {
        let stamp = Stamp::of(&file.metadata()?);
        let is_known = self.known_for(stamp).as_ref() == Some(digest);
        Ok(is_known.then_some(stamp))
    }

    fn known_for(&self, stamp: Stamp) -> Option<Digest> {
        let known = lock(&self.known);
        let (known_stamp, digest) = known.get(&stamp.id())?;
        (*known_stamp == stamp).then(|| digest.clone())
    }

    fn of_file(&self, path: &Path, transfer: &Transfer) -> io::Result<Digest> {
        let began = SystemTime::now();
        let stamp = Stamp::of(&fs::metadata(path)?);
        if let Some(digest) = self.known_for(stamp) {
            return Ok(digest);
        }
        let digest = content::digest_of_file(path, transfer)?;
        if stamp.is_settled(began) {
            lock(&self.known).insert(stamp.id(), (stamp, digest.clone()));
        }
        Ok(digest)
    }
}
