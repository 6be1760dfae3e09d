//! The arguments of the commands that change one workspace.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use hostler_core::names::{Digest, HostPath, Line, Name, Serial, Target};
use hostler_core::spec::{Bus, Cache, Format, ImageSource};
use hostler_core::units::Size;

use super::flags::{ChangeFlags, ShutdownFlags, keyword};
use super::help::examples;

/// Create a workspace if it is absent, boot or resume it, and wait until it is ready
///
/// A running guest is never rebooted unasked. What a changed spec asks for is applied as far as the ceiling allows,
/// and the rest is reported as pending.
#[derive(Args)]
#[command(after_help = examples(&[
    "hostler start dev --spec dev.toml",
    "hostler start dev --secret CODER_AGENT_TOKEN=env:TOKEN",
    "hostler start dev --spec dev.toml --max-disruption shutdown",
]))]
pub struct Start {
    /// The workspace
    pub name: Name,
    /// A spec in TOML, YAML or JSON, or - for standard input; needed only to create the workspace
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    /// A value for the guest, as KEY=env:VARIABLE or KEY=file:PATH; may be repeated
    // Plain text, because clap would quote a value that a parser rejects.
    #[arg(long = "secret", value_name = "KEY=SOURCE")]
    pub secrets: Vec<String>,
    /// Rebuild once on the way up if this key is not empty and differs from the last one
    #[arg(long, value_name = "KEY")]
    pub rebuild_key: Option<String>,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Apply a spec, and never boot a guest that is off
///
/// A workspace that is absent is created, and left off. A key that the spec omits keeps its recorded value. What a
/// running guest cannot take within the ceiling is reported as pending.
#[derive(Args)]
#[command(after_help = examples(&[
    "hostler update dev --spec dev.toml --dry-run",
    "hostler update dev --unset memory --unset ready",
]))]
pub struct Update {
    /// The workspace
    pub name: Name,
    /// A spec in TOML, YAML or JSON, such as .workspace.spec of `get --json`, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    /// Return a top-level key of the spec to its default; may be repeated
    #[arg(long, value_name = "KEY")]
    pub unset: Vec<String>,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Shut a guest down as policy says, boot it cold, and wait until it is ready
///
/// The changes that wait for a cold boot come into force.
#[derive(Args)]
#[command(after_help = examples(&["hostler restart dev", "hostler restart dev --never-force --timeout 10m"]))]
pub struct Restart {
    /// The workspace
    pub name: Name,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Shut a guest down as policy says, and wait until it is off
#[derive(Args)]
#[command(after_help = examples(&["hostler stop dev", "hostler stop dev --never-force --timeout 30m"]))]
pub struct Stop {
    /// The workspace
    pub name: Name,
    /// Ask policy to save the guest's memory to a file, so that the next start resumes it
    #[arg(long, conflicts_with = "force")]
    pub hibernate: bool,
    /// Succeed if there is no such workspace
    #[arg(long)]
    pub if_exists: bool,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Replace the root disk and keep everything else
///
/// The new root is prepared while the guest still runs. If it does not become ready, the old root and power state
/// are put back. A stopped workspace stays stopped. Only --request-id makes a repeat safe.
#[derive(Args)]
#[command(after_help = examples(&["hostler rebuild dev", "hostler rebuild dev --image debian-13 --dry-run"]))]
pub struct Rebuild {
    /// The workspace
    pub name: Name,
    /// A spec in TOML, YAML or JSON, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["image", "image_sha256"])]
    pub spec: Option<PathBuf>,
    /// A path on the host, a name in the image store or an http(s) URL [default: the recorded image]
    #[arg(long)]
    pub image: Option<ImageSource>,
    /// The image's digest; required with a URL
    #[arg(long, value_name = "HEX", requires = "image")]
    pub image_sha256: Option<Digest>,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Return to the root disk that the last rebuild replaced
#[derive(Args)]
#[command(after_help = examples(&["hostler rollback dev"]))]
pub struct Rollback {
    /// The workspace
    pub name: Name,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Stop a workspace and remove what Hostler made for it
///
/// External disks are never deleted. An adopted domain is stopped and released. An absent workspace is success.
#[derive(Args)]
#[command(after_help = examples(&["hostler delete dev", "hostler delete dev --keep-disks"]))]
pub struct Delete {
    /// The workspace
    pub name: Name,
    /// Delete its managed data disks too
    #[arg(long, conflicts_with = "keep_disks")]
    pub delete_disks: bool,
    /// Keep its managed data disks; they return when the name and serial are used again
    #[arg(long)]
    pub keep_disks: bool,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Hot-plug a data disk and save it in the workspace's definition
///
/// With --size Hostler creates the disk. With --path it is external: Hostler never creates, formats, resizes or
/// deletes it, and checks the expectations before every boot.
#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
#[command(after_help = examples(&[
    "hostler attach-disk dev --serial home --size 50GiB",
    "hostler attach-disk k3s --serial db --path /mnt/ssd/db.raw --format raw --expect-fs-type xfs",
]))]
pub struct AttachDisk {
    /// The workspace
    pub name: Name,
    /// The name by which the guest finds the disk; at most 20 characters
    #[arg(long)]
    pub serial: Serial,
    /// The size of a disk that Hostler creates, such as 50GiB
    #[arg(long, group = "source")]
    pub size: Option<Size>,
    /// A file or block device on the host
    #[arg(long, group = "source", requires = "format")]
    pub path: Option<HostPath>,
    /// The disk's format; it is never guessed
    #[arg(long, ignore_case = true, value_parser = keyword(Format::ALL, Format::as_str))]
    pub format: Option<Format>,
    /// The drive's name in the definition, such as vdc; the guest may choose another [default: the next free one]
    #[arg(long)]
    pub target: Option<Target>,
    /// The bus that the guest sees the disk on
    #[arg(long, ignore_case = true, value_parser = keyword(Bus::ALL, Bus::as_str))]
    pub bus: Option<Bus>,
    /// How the host caches the disk
    #[arg(long, value_name = "MODE", ignore_case = true, value_parser = keyword(Cache::ALL, Cache::as_str))]
    pub cache: Option<Cache>,
    /// Keep the guest from writing to it
    #[arg(long)]
    pub read_only: bool,
    /// Whether blocks that the guest discards are freed on the host
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub discard: Option<bool>,
    /// Keep libvirt from changing the file's owner
    #[arg(long, conflicts_with = "size")]
    pub keep_owner: bool,
    /// Leave a running guest alone; the disk appears at its next boot
    #[arg(long)]
    pub next_boot: bool,
    /// Refuse unless the disk holds a filesystem with this UUID
    #[arg(long, value_name = "UUID", conflicts_with = "size")]
    pub expect_fs_uuid: Option<Line>,
    /// Refuse unless the disk holds a filesystem of this type, such as xfs
    #[arg(long, value_name = "TYPE", conflicts_with = "size")]
    pub expect_fs_type: Option<Line>,
    /// Refuse unless the disk has this size
    #[arg(long, value_name = "SIZE", conflicts_with = "size")]
    pub expect_size: Option<Size>,
    /// Refuse unless the file lies on the host's mount at this path
    #[arg(long, value_name = "PATH", conflicts_with = "size")]
    pub expect_mount: Option<HostPath>,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Remove a data disk from a workspace, once the guest has let go of it
///
/// A disk that the guest agent reports as mounted is refused. If there is no guest agent to ask, the plan warns.
#[derive(Args)]
#[command(after_help = examples(&["hostler detach-disk dev --serial scratch"]))]
pub struct DetachDisk {
    /// The workspace
    pub name: Name,
    /// The disk
    #[arg(long)]
    pub serial: Serial,
    /// Leave a running guest alone; the disk is gone at its next boot
    #[arg(long)]
    pub next_boot: bool,
    /// Delete the disk's file too, which only a managed disk allows
    #[arg(long)]
    pub delete_disk: bool,
    /// Unplug the disk even if the guest has it mounted
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Grow a managed disk or the root disk, while the guest runs too
#[derive(Args)]
#[command(after_help = examples(&["hostler resize-disk dev --serial root --size 100GiB"]))]
pub struct ResizeDisk {
    /// The workspace
    pub name: Name,
    /// The disk, or `root` for the root disk
    #[arg(long)]
    pub serial: Serial,
    /// The new size; a disk never shrinks
    #[arg(long)]
    pub size: Size,
    #[command(flatten)]
    pub change: ChangeFlags,
}

/// Set or remove a workspace's labels
#[derive(Args)]
#[command(after_help = examples(&["hostler label dev team=data protected=true", "hostler label dev protected-"]))]
pub struct Label {
    /// The workspace
    pub name: Name,
    /// KEY=VALUE sets a label, and KEY- removes one
    #[arg(required = true, value_name = "LABEL")]
    pub edits: Vec<String>,
    #[command(flatten)]
    pub change: ChangeFlags,
}

#[derive(Args)]
pub struct Named {
    /// The domain
    pub name: Name,
    #[command(flatten)]
    pub change: ChangeFlags,
}
