//! The arguments of the commands for the ISO catalogue and the image store.

use clap::{Args, Subcommand};
use hostler_core::names::{Digest, DriveName, LoginName, Name, PlainName, Sha512};
use hostler_core::spec::Format;

use super::flags::{ChangeFlags, ShutdownFlags, keyword};
use super::help::examples;

#[derive(Subcommand)]
pub enum Iso {
    /// Add an ISO to the catalogue, or replace it in every workspace that uses it
    ///
    /// A dry run uploads nothing, and lists each workspace with how it would be disturbed.
    #[command(after_help = examples(&[
        "hostler iso put installer ./debian.iso",
        "hostler iso put installer ./debian-new.iso --dry-run",
    ]))]
    Put {
        /// The name in the catalogue
        iso: PlainName,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        shutdown: ShutdownFlags,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Remove an ISO from the catalogue
    #[command(after_help = examples(&["hostler iso rm installer --eject"]))]
    Rm {
        /// The name in the catalogue
        iso: PlainName,
        /// Take it out of the workspaces that use it, and out of their recorded specs
        #[arg(long)]
        eject: bool,
        #[command(flatten)]
        shutdown: ShutdownFlags,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// List the ISOs and the workspaces that use them
    #[command(visible_alias = "list", after_help = examples(&["hostler iso ls"]))]
    Ls,
    /// Put an ISO of the catalogue into a workspace's drive
    #[command(after_help = examples(&["hostler iso insert dev installer"]))]
    Insert {
        /// The workspace
        name: Name,
        /// The name in the catalogue
        iso: PlainName,
        /// The drive, such as sdc; needed only when there are several and none is empty
        #[arg(long)]
        target: Option<DriveName>,
        #[command(flatten)]
        shutdown: ShutdownFlags,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Take the catalogue's ISOs out of a workspace's drives
    #[command(after_help = examples(&["hostler iso eject dev"]))]
    Eject {
        /// The workspace
        name: Name,
        /// Only this drive, such as sdc
        #[arg(long)]
        target: Option<DriveName>,
        #[command(flatten)]
        shutdown: ShutdownFlags,
        #[command(flatten)]
        change: ChangeFlags,
    },
}

#[derive(Subcommand)]
pub enum Image {
    /// Add an image to the store under a name
    ///
    /// The image is raw or qcow2. VMDK, VHDX, VHD and VDI files are converted, and so is the disk in a tar archive, an
    /// OVA or a Vagrant box. Each may be compressed with gzip, xz, bzip2 or zstd. No existing workspace changes.
    #[command(after_help = examples(&[
        "hostler image put debian-12 ./debian-12-genericcloud-amd64.qcow2",
        "hostler image put app https://example.org/app.ova --checksums https://example.org/SHA512SUMS --user admin",
    ]))]
    Put {
        /// The name in the store
        image: PlainName,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        proof: Proof,
        /// The account that its guests are logged in to
        #[arg(long)]
        user: Option<LoginName>,
        /// raw takes the bytes as they are, and does not decompress them; qcow2 refuses anything else [default: detect]
        #[arg(long, ignore_case = true, value_parser = keyword(Format::ALL, Format::as_str))]
        format: Option<Format>,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Download a well-known image from its publisher, or bring it up to date
    ///
    /// It is verified against the publisher's checksum list. `hostler image ls --known` lists the names. No existing
    /// workspace changes.
    #[command(after_help = examples(&["hostler image pull debian-13", "hostler image pull ubuntu-24.04 --dry-run"]))]
    Pull {
        /// The well-known name, which is also its name in the store
        image: PlainName,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Store a workspace's root, flattened, as an image
    ///
    /// The image holds all that the guest has stored on its root, such as its keys. The guest runs on.
    #[command(after_help = examples(&["hostler image publish golden --from dev --snapshot tools-installed"]))]
    Publish {
        /// The name in the store
        image: PlainName,
        /// The workspace
        #[arg(long, value_name = "NAME")]
        from: Name,
        /// Take the root from this snapshot [default: the root as it is now]
        #[arg(long)]
        snapshot: Option<PlainName>,
        #[command(flatten)]
        change: ChangeFlags,
    },

    /// List the images and the workspaces that use them
    #[command(visible_alias = "list", after_help = examples(&["hostler image ls", "hostler image ls --known"]))]
    Ls {
        /// List the names that can be pulled instead
        #[arg(long)]
        known: bool,
    },
    /// Remove a name from the image store
    ///
    /// Its file goes too, unless a workspace or another name needs it. No workspace changes.
    #[command(after_help = examples(&["hostler image rm debian-11"]))]
    Rm {
        /// The name in the store
        image: PlainName,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Remove the images that have no name and that nothing uses
    #[command(after_help = examples(&["hostler image prune", "hostler image prune --all --dry-run"]))]
    Prune {
        /// Remove unused images that have a name too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        change: ChangeFlags,
    },
}

/// The other ways to verify an image.
#[derive(Args)]
pub struct Proof {
    /// The file's SHA-512, in place of --sha256
    #[arg(long, value_name = "HEX", conflicts_with_all = ["sha256", "checksums"])]
    pub sha512: Option<Sha512>,
    /// A checksum list that names the file, in place of --sha256; a URL's list is a URL, and a file's list is a file
    #[arg(long, value_name = "FILE|URL", conflicts_with = "sha256", value_hint = clap::ValueHint::FilePath)]
    pub checksums: Option<String>,
}

#[derive(Args)]
pub struct Source {
    /// A file on this machine to upload, or an http(s) URL for the agent to fetch
    #[arg(value_name = "FILE|URL", value_hint = clap::ValueHint::FilePath)]
    pub location: String,
    /// The file's digest; a URL needs one
    #[arg(long, value_name = "HEX")]
    pub sha256: Option<Digest>,
}
