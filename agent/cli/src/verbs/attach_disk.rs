//! `hostler attach-disk`.

use clap::{ArgGroup, Args};
use hostler_api::v1;
use hostler_core::names::{DriveName, HostPath, Line, Name, Serial};
use hostler_core::problem::Invalid;
use hostler_core::spec::{Bus, Cache, DiskSpec, Format};
use hostler_core::units::Size;

use super::contract::{VerbArgs, text};
use crate::args::{ChangeFlags, examples, keyword};

/// Hot-plug a data disk and save it in the workspace's definition
///
/// With --size Hostler creates the disk. With --path it is external: Hostler never creates, formats, resizes or
/// deletes it, and checks the expectations before every boot. With --from it moves here from another workspace.
#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
#[command(after_help = examples(&[
    "hostler attach-disk dev --serial home --size 50GiB",
    "hostler attach-disk k3s --serial db --path /mnt/ssd/db.raw --format raw --expect-fs-type xfs",
    "hostler attach-disk dev --serial home --from old-dev",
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
    /// The workspace that has the managed disk with this serial detached, or that kept it when it was deleted
    #[arg(long, value_name = "OTHER", group = "source")]
    #[arg(conflicts_with_all = ["format", "keep_owner", "expect_fs_uuid", "expect_fs_type", "expect_size", "expect_mount"])]
    pub from: Option<Name>,
    /// The disk's format; it is never guessed
    #[arg(long, ignore_case = true, value_parser = keyword(Format::ALL, Format::as_str))]
    pub format: Option<Format>,
    /// The drive's name in the definition, such as vdc; the guest may choose another [default: the next free one]
    #[arg(long)]
    pub target: Option<DriveName>,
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

impl VerbArgs for AttachDisk {
    type Message = v1::AttachDiskRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let expect = v1::DiskExpectation {
            fs_type: text(&self.expect_fs_type),
            fs_uuid: text(&self.expect_fs_uuid),
            size: text(&self.expect_size),
            mount: text(&self.expect_mount),
        };
        // A flag that is left out is omitted, not false, so that a repeat keeps what was recorded.
        let disk = v1::DiskSpec {
            serial: self.serial.to_string(),
            size: text(&self.size),
            path: text(&self.path),
            format: text(&self.format),
            target: text(&self.target),
            bus: text(&self.bus),
            read_only: self.read_only.then_some(true),
            cache: text(&self.cache),
            discard: self.discard,
            keep_owner: self.keep_owner.then_some(true),
            expect: Some(expect).filter(|expect| *expect != Default::default()),
        };
        if self.from.is_none() {
            DiskSpec::try_from(&disk)?;
        }
        let name = self.name.to_string();
        Ok(v1::AttachDiskRequest {
            name,
            disk: Some(disk),
            next_boot: self.next_boot,
            source: text(&self.from).unwrap_or_default(),
            ..Default::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::contract::parsed;

    #[test]
    fn disk_flags_that_are_left_out_are_omitted() {
        let line = "dev --serial db --path /d --format RAW --discard=false --expect-size 1.25T";
        let disk = parsed::<AttachDisk>(line).request().unwrap().disk.unwrap();
        assert_eq!(
            (disk.format.as_deref(), disk.discard, disk.read_only),
            (Some("raw"), Some(false), None)
        );
        assert_eq!(
            disk.expect,
            Some(v1::DiskExpectation {
                size: Some("1280GiB".into()),
                ..Default::default()
            })
        );
    }
}
