//! An image that is downloaded although its SHA-256 may not be known beforehand.

use crate::names::{Checksum, Digest, LoginName, Sha512};
use crate::spec::Url;

/// Where an image is published, and what vouches for it.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageOrigin {
    pub url: Url,
    pub proof: Proof,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Proof {
    Sha512(Sha512),
    /// A checksum list that names the image's file.
    List(Url),
}

/// What the agent has found out about an origin.
#[derive(Clone, Debug, PartialEq)]
pub struct Download {
    pub url: Url,
    /// For a file that only its SHA-512 vouches for and that the store lacks, it is [`Sha512::stand_in`].
    pub digest: Digest,
    /// If the file is verified by this.
    pub sha512: Option<Sha512>,
    pub user: Option<LoginName>,
}

impl Download {
    pub fn new(url: Url, checksum: Checksum, user: Option<LoginName>) -> Self {
        Self {
            url,
            digest: checksum.as_digest(),
            sha512: match checksum {
                Checksum::Sha256(_) => None,
                Checksum::Sha512(sha512) => Some(sha512),
            },
            user,
        }
    }
}
