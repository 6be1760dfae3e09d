//! Gives files of this machine to the agent, which knows them by their digests from then on. A file is read a chunk at
//! a time. The agent hashes what it receives, so the client does that only for a dry run and to verify.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use hostler_api::v1;
use hostler_core::checksum_list;
use hostler_core::names::{Checksum, Digest, Sha512};
use hostler_core::spec::Url;
use sha2::{Digest as _, Sha256};

use crate::args::{Globals, Source};
use crate::connect::{self, Client};
use crate::failure::Failure;
use crate::output::meter::Meter;

/// The agent holds a few at a time, so they are well below the 1 MiB that it takes.
const CHUNK_BYTES: u64 = 64 << 10;

/// The fields of a Put request.
pub struct Staged {
    pub sha256: String,
    pub url: String,
}

/// For the source of `iso put` or `image put`.
pub async fn stage(source: &Source, dry_run: bool, globals: &Globals) -> Result<Staged, Failure> {
    if source.location.contains("://") {
        let url: Url = source.location.parse()?;
        let sha256 = source
            .sha256
            .as_ref()
            .ok_or_else(|| Failure::usage("a URL needs --sha256"))?;
        return Ok(Staged {
            sha256: sha256.to_string(),
            url: url.to_string(),
        });
    }
    let mut local = LocalFile::open(Path::new(&source.location))?;
    // Hashing can take minutes, which a wrong endpoint should not have to wait for.
    let client = connect::connect(globals).await?;
    if !dry_run
        && source.sha256.is_none()
        && let Some(sha256) = local.send_unhashed(client).await?
    {
        let url = String::new();
        return Ok(Staged { sha256, url });
    }
    let digest = local.digest(source.sha256.as_ref())?;
    if !dry_run {
        local.send(Some(&digest), connect::connect(globals).await?).await??;
    }
    Ok(Staged {
        sha256: digest.to_string(),
        url: String::new(),
    })
}

/// For the source of `image put`, which a SHA-512 or a checksum list may vouch for. Gives the fields that name the file.
pub async fn stage_image(
    source: &Source,
    sha512: Option<&Sha512>,
    list: Option<&str>,
    dry_run: bool,
    globals: &Globals,
) -> Result<v1::PutImageRequest, Failure> {
    let is_url = source.location.contains("://");
    if list.is_some_and(|list| list.contains("://") != is_url) {
        return Err(Failure::usage(
            "the image and its --checksums must both be URLs, or both be files on this machine",
        ));
    }
    if is_url && source.sha256.is_none() {
        let url: Url = source.location.parse()?;
        if sha512.is_none() && list.is_none() {
            return Err(Failure::usage("a URL needs --sha256, --sha512 or --checksums"));
        }
        return Ok(v1::PutImageRequest {
            url: url.to_string(),
            sha512: sha512.map(ToString::to_string).unwrap_or_default(),
            checksums: list.unwrap_or_default().to_owned(),
            ..Default::default()
        });
    }
    let path = Path::new(&source.location);
    let listed = list.map(|list| listed_checksum(Path::new(list), path)).transpose()?;
    let sha256 = match listed.or(sha512.cloned().map(Checksum::Sha512)) {
        Some(Checksum::Sha256(digest)) => Some(digest),
        Some(Checksum::Sha512(sha512)) => Some(LocalFile::open(path)?.digest_if_it_has(&sha512)?),
        None => source.sha256.clone(),
    };
    let location = source.location.clone();
    let Staged { sha256, url } = stage(&Source { location, sha256 }, dry_run, globals).await?;
    Ok(v1::PutImageRequest {
        sha256,
        url,
        ..Default::default()
    })
}

fn listed_checksum(list: &Path, file: &Path) -> Result<Checksum, Failure> {
    let name = list.display().to_string();
    let mut bytes = Vec::new();
    let read = File::open(list).and_then(|list| list.take(checksum_list::LARGEST.0 + 1).read_to_end(&mut bytes));
    read.map_err(|error| unreadable(&name, &error))?;
    let found = checksum_list::find(&bytes, &file.file_name().unwrap_or_default().to_string_lossy());
    found.map_err(|invalid| Failure::usage(format!("cannot use the checksum list {name}: {invalid}")))
}

/// Fails unless the file has this digest.
pub fn check_digest(path: &Path, digest: &Digest) -> Result<(), Failure> {
    LocalFile::named_by(path, digest)?.digest(Some(digest)).map(drop)
}

/// Uploads a file that must have this digest.
pub async fn send_known(path: &Path, digest: &Digest, globals: &Globals) -> Result<(), Failure> {
    let local = LocalFile::named_by(path, digest)?;
    let reply = local.send(Some(digest), connect::connect(globals).await?).await?;
    reply.map(drop).map_err(|status| {
        let Failure { exit, message } = status.into();
        Failure::new(exit, format!("{}: {message}", path.display()))
    })
}

struct LocalFile {
    name: String,
    /// What the progress calls it.
    label: String,
    file: File,
    size: u64,
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    Failure::usage(format!("cannot read {name}: {error}"))
}

impl LocalFile {
    fn open(path: &Path) -> Result<Self, Failure> {
        let name = path.display().to_string();
        let open = || {
            let kind = std::fs::metadata(path)?.file_type();
            if !kind.is_file() && !kind.is_block_device() {
                return Err(io::Error::other("it is not a file or a block device"));
            }
            let mut file = File::open(path)?;
            Ok(Self {
                name: name.clone(),
                label: name.clone(),
                size: file.seek(io::SeekFrom::End(0))?,
                file,
            })
        };
        open().map_err(|error| unreadable(&name, &error))
    }

    /// For a file whose name is too long to show.
    fn named_by(path: &Path, digest: &Digest) -> Result<Self, Failure> {
        let label = format!("the file {}", digest.short());
        Ok(Self {
            label,
            ..Self::open(path)?
        })
    }

    fn chunks(&self, doing: &str) -> Result<Chunks, Failure> {
        let from_start = self.file.try_clone().and_then(|mut file| file.rewind().map(|()| file));
        let file = from_start.map_err(|error| unreadable(&self.name, &error))?;
        Ok(Chunks {
            modified: modified(&file),
            file,
            done: 0,
            size: self.size,
            doing: format!("{doing} {}", self.label),
            meter: Meter::default(),
        })
    }

    fn digest(&mut self, expected: Option<&Digest>) -> Result<Digest, Failure> {
        let mut hasher = Sha256::new();
        for chunk in self.chunks("hashing")? {
            hasher.update(chunk.map_err(|error| unreadable(&self.name, &error))?);
        }
        let digest = Digest::from_bytes(&hasher.finalize().into());
        match expected.filter(|expected| **expected != digest) {
            Some(expected) => Err(Failure::usage(format!(
                "{} has the SHA-256 {digest}, not {expected}",
                self.name
            ))),
            None => Ok(digest),
        }
    }

    /// Both digests come from one reading, so the SHA-256 is that of the very bytes which have the SHA-512.
    fn digest_if_it_has(&self, expected: &Sha512) -> Result<Digest, Failure> {
        let (mut sha256, mut sha512) = (Sha256::new(), sha2::Sha512::new());
        for chunk in self.chunks("verifying")? {
            let chunk = chunk.map_err(|error| unreadable(&self.name, &error))?;
            sha256.update(&chunk);
            sha512.update(&chunk);
        }
        let found = Sha512::from_bytes(&sha512.finalize().into());
        if found != *expected {
            return Err(Failure::usage(format!(
                "{} has the SHA-512 {found}, not {expected}",
                self.name
            )));
        }
        Ok(Digest::from_bytes(&sha256.finalize().into()))
    }

    /// Gives the digest. `None` if the agent does not take the file so, as version 0.1.0 does not.
    async fn send_unhashed(&self, client: Client) -> Result<Option<String>, Failure> {
        match self.send(None, client).await? {
            Ok(sha256) => Ok(Some(sha256)),
            Err(refusal) if refusal.code() == tonic::Code::InvalidArgument => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    /// Fails if the file cannot be read. Otherwise it gives the agent's answer, which is the digest.
    async fn send(&self, digest: Option<&Digest>, mut client: Client) -> Result<tonic::Result<String>, Failure> {
        // A request stream cannot fail, only end early. The agent then rejects the upload, and the cause is kept here.
        let cause = Arc::new(OnceLock::new());
        let keeper = Arc::clone(&cause);
        let data = (self.chunks("uploading")?)
            .map_while(move |chunk| chunk.map_err(|error| keeper.set(error)).ok())
            .map(|data| v1::UploadRequest {
                data,
                ..Default::default()
            });
        let header = v1::UploadRequest {
            sha256: digest.map(ToString::to_string).unwrap_or_default(),
            size_bytes: self.size,
            data: Vec::new(),
        };
        let reply = client
            .upload(tokio_stream::iter(std::iter::once(header).chain(data)))
            .await;
        match cause.get() {
            Some(error) => Err(unreadable(&self.name, error)),
            None => Ok(reply.map(|reply| reply.into_inner().sha256)),
        }
    }
}

/// The first `size` bytes of a file, with a progress display for as long as they are being read.
struct Chunks {
    file: File,
    /// As of the first chunk.
    modified: Option<SystemTime>,
    done: u64,
    size: u64,
    doing: String,
    meter: Meter,
}

impl Iterator for Chunks {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.done == self.size {
            self.meter.clear();
            return None;
        }
        self.meter.show(&self.doing, self.done, self.size);
        let mut chunk = vec![0; CHUNK_BYTES.min(self.size - self.done) as usize];
        self.done += chunk.len() as u64;
        if let Err(error) = self.file.read_exact(&mut chunk) {
            return Some(Err(error));
        }
        // Nothing else would show that the chunks are of different versions of the file.
        if self.done == self.size && modified(&self.file) != self.modified {
            return Some(Err(io::Error::other("it changed while it was being read")));
        }
        Some(Ok(chunk))
    }
}

fn modified(file: &File) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_of(content: &[u8]) -> (tempfile::NamedTempFile, LocalFile) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let local = LocalFile::open(file.path()).unwrap();
        (file, local)
    }

    #[test]
    fn a_file_is_read_whole_twice_in_bounded_chunks() {
        let content: Vec<u8> = (0..2 * CHUNK_BYTES + 5).map(|index| (index % 251) as u8).collect();
        let (_file, mut local) = file_of(&content);
        assert_eq!(local.digest(None).unwrap(), Digest::of(&content));
        let chunks: Vec<_> = local.chunks("").unwrap().map(Result::unwrap).collect();
        assert_eq!(chunks.iter().map(Vec::len).collect::<Vec<_>>(), [64 << 10, 64 << 10, 5]);
        assert_eq!(chunks.concat(), content);
    }

    #[test]
    fn a_file_that_is_written_while_it_is_read_has_no_last_chunk() {
        let (file, local) = file_of(&[1; CHUNK_BYTES as usize + 1]);
        let mut chunks = local.chunks("").unwrap();
        chunks.next().unwrap().unwrap();
        file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        chunks.next().unwrap().unwrap_err();
    }

    #[test]
    fn a_wrong_digest_and_a_file_that_shrank_are_errors() {
        let (file, mut local) = file_of(b"abc");
        assert!(
            local
                .digest(Some(&Digest::of("abd")))
                .unwrap_err()
                .message
                .contains(&*Digest::of("abc"))
        );
        std::fs::write(&file, "a").unwrap();
        assert!(local.digest(None).unwrap_err().message.starts_with("cannot read"));
    }
}
