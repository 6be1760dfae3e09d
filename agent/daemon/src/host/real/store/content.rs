//! Gets at the bytes that are to be stored, and copies them. All of this blocks.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use hostler_core::names::HostPath;
use hostler_core::spec::{Format, Url};
use hostler_core::units::Size;

use super::transfer::{MeteredReader, Transfer};
use crate::host::real::disk;
use crate::host::real::header::{self, Content};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// The shortest run of zeros that becomes a hole.
const BLOCK_BYTES: usize = 64 << 10;

pub enum ContentSource {
    File(HostPath),
    Url(Url),
}

impl ContentSource {
    pub fn open(&self, transfer: &Transfer) -> io::Result<MeteredReader> {
        match self {
            Self::File(path) => open_file(path.as_path(), transfer),
            Self::Url(url) => download(url, transfer),
        }
    }
}

pub fn open_file(path: &Path, transfer: &Transfer) -> io::Result<MeteredReader> {
    let file = disk::open(path)?;
    let length = disk::size_of(path, Format::Raw)?;
    Ok(transfer.meter(Box::new(file), length))
}

fn download(url: &Url, transfer: &Transfer) -> io::Result<MeteredReader> {
    let tls = ureq::tls::TlsConfig::builder()
        .root_certs(ureq::tls::RootCerts::PlatformVerifier)
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(CONNECT_LIMIT))
        .timeout_recv_response(None)
        .build();
    let response = ureq::Agent::from(config).get(url.to_string()).call();
    // The error may quote the URL with its credentials, so only its text is kept, without them.
    let hide_credentials =
        |error: ureq::Error| io::Error::other(error.to_string().replace(&url.to_string(), &url.public()));
    let body = response.map_err(hide_credentials)?.into_body();
    let length = body.content_length().unwrap_or(0);
    Ok(transfer.meter(Box::new(body.into_reader()), length))
}

/// What is not compressed passes through as it is.
pub fn decompressed<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let start = header::first_bytes(&mut source)?;
    let content = Content::of(&start);
    let whole = io::Cursor::new(start).chain(source);
    Ok(match content {
        Content::Gzip => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        Content::Xz => Box::new(liblzma::read::XzDecoder::new_multi_decoder(whole)),
        Content::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(whole)),
        Content::Zstd => Box::new(zstd::Decoder::new(whole)?),
        _ => Box::new(whole),
    })
}

/// Copies with a hole for each run of zeros.
pub fn copy_sparse(mut source: impl Read, file: &mut fs::File, limit: Size) -> io::Result<()> {
    static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];
    let mut block = Vec::with_capacity(BLOCK_BYTES);
    let mut length = 0;
    while source.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)? > 0 {
        length += block.len() as u64;
        if length > limit.0 {
            return Err(io::Error::other(format!(
                "it is over the limit of {limit} (limits.file_size)"
            )));
        }
        if block == ZEROS[..block.len()] {
            file.seek(SeekFrom::Start(length))?;
        } else {
            file.write_all(&block)?;
        }
        block.clear();
    }
    file.set_len(length)
}

/// The files that `path` is built on, if it is a qcow2 file.
pub fn files_below(path: &Path) -> io::Result<Vec<HostPath>> {
    let mut chain = Vec::new();
    if disk::sniff(path)? == Content::Qcow2 {
        disk::follow_chain(path, &mut chain)?;
    }
    Ok(chain.into_iter().map(|link| link.path).collect())
}
