//! A root disk, as a workspace's record and its snapshots know it.

use crate::names::{Checksum, Digest, HostPath, LoginName, Sha512};
use crate::spec::{Format, ImageSource, SshKey};

#[derive(Clone, Debug, PartialEq)]
pub struct Root {
    pub path: HostPath,
    pub format: Format,
    /// `None` for an adopted domain's own root, which is never deleted.
    pub image: Option<Image>,
    /// cloud-init's instance id while this root is in use. An adopted domain's own root keeps the one it has.
    pub instance_id: Option<String>,
    /// The Ignition config that this root first booted with.
    pub ignition: Option<IgnitionFile>,
    /// For an adopted domain's own root: its `<disk>` element, to put back as it was.
    pub element: Option<String>,
    /// For the root of a clone: what its seed has cloud-init write to `/etc/machine-id`.
    pub machine_id: Option<String>,
    /// The keys that it gets at its first boot. No later boot changes them.
    pub ssh_keys: Vec<SshKey>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub source: ImageSource,
    pub digest: Digest,
    /// If it was verified by this, and not by its SHA-256.
    pub sha512: Option<Sha512>,
    /// The account that the image's guests are logged in to.
    pub user: Option<LoginName>,
}

impl Image {
    /// What plans call its content. Unlike `digest`, this is known before the image has been downloaded.
    pub fn checksum(&self) -> Checksum {
        Checksum::of_file(&self.digest, self.sha512.as_ref())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct IgnitionFile {
    pub path: HostPath,
    /// The fw_cfg key.
    pub key: String,
    /// Of the config before the SSH keys were added to it.
    pub digest: Digest,
}
