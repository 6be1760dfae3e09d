//! Decompresses an image as it is read. All of this blocks.

use std::io::{self, Read};

use hostler_core::units::Size;
use liblzma::read::XzDecoder;
use liblzma::stream::{self, Stream};

use crate::host::real::header::Content;

/// `xz -9` needs 65 MiB. The other decoders have limits of their own, of which zstd's 128 MiB is the largest.
const XZ_MEMORY_LIMIT: Size = Size::mib(256);

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Xz,
    Bzip2,
    Zstd,
}

impl Compression {
    /// `start` is the first bytes of a file.
    pub fn of(start: &[u8]) -> Option<Self> {
        match Content::of(start) {
            Content::Gzip => Some(Self::Gzip),
            Content::Xz => Some(Self::Xz),
            Content::Bzip2 => Some(Self::Bzip2),
            Content::Zstd => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn decoder<'a>(self, packed: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(packed)),
            Self::Xz => Box::new(LimitedXz::new(packed)?),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::new(packed)?),
        })
    }
}

/// An xz file says how much memory its decoder is to take. This one refuses to take too much.
struct LimitedXz<R: Read>(XzDecoder<R>);

impl<R: Read> LimitedXz<R> {
    fn new(packed: R) -> io::Result<Self> {
        let stream = Stream::new_stream_decoder(XZ_MEMORY_LIMIT.0, stream::CONCATENATED)?;
        Ok(Self(XzDecoder::new_stream(packed, stream)))
    }
}

impl<R: Read> Read for LimitedXz<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(name_the_limit)
    }
}

fn name_the_limit(error: io::Error) -> io::Error {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    if cause != Some(&stream::Error::MemLimit) {
        return error;
    }
    io::Error::other(format!(
        "unpacking it needs more memory than the limit of {XZ_MEMORY_LIMIT}; unpack it with `xz -d` first"
    ))
}
