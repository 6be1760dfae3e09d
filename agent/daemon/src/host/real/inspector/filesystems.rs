//! Finds the filesystems on a disk, whole or partitioned, without mounting or changing it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::facts::Filesystem;
use hostler_core::observed::{File, HostConfig, Inventory};
use hostler_core::plan::rules;
use hostler_core::spec::Format;
use hostler_core::text::printable;
use hostler_core::units::Span;
use serde_json::json;

use crate::host::error::HostError;
use crate::host::real::io_context::IoContext;
use crate::host::real::scratch::{ScratchFolder, Temporary};
use crate::host::real::tool::Tool;
use crate::sync::blocking;

/// How much of a qcow2 disk or partition is copied out for `blkid`. It holds every superblock that matters.
const COPIED_BYTES: u64 = 4 << 20;
const MOST_PARTITIONS: usize = 32;
const SECTOR_BYTES: u64 = 512;

/// `blkid` exits so for "no such file" too, but the file has just been read.
const BLKID_FOUND_NOTHING: i32 = 2;
const BLKID_AMBIGUOUS: i32 = 8;

/// A part of a disk as the guest sees it.
#[derive(Clone, Copy)]
struct Extent {
    offset: u64,
    size: u64,
}

struct Partition {
    number: u32,
    extent: Extent,
}

enum Layout {
    Filesystem(Filesystem),
    Partitioned(Vec<Partition>),
    Unrecognised,
}

/// An extent in a form that `blkid` can read: in place for a raw disk, and as a sparse copy of its start for qcow2.
enum RawView<'a> {
    InPlace(&'a Path, Extent),
    Copy(Temporary, Extent),
}

impl RawView<'_> {
    fn file(&self) -> &Path {
        match self {
            Self::InPlace(path, _) => path,
            Self::Copy(copy, _) => copy.path(),
        }
    }

    /// Where the bytes lie in [`RawView::file`].
    fn extent(&self) -> Extent {
        match self {
            Self::InPlace(_, extent) | Self::Copy(_, extent) => *extent,
        }
    }

    async fn close(self) {
        if let Self::Copy(copy, _) = self {
            copy.remove().await;
        }
    }
}

pub struct FilesystemScanner {
    config: Arc<HostConfig>,
    scratch: ScratchFolder,
    /// How long one disk may take.
    limit: Duration,
}

impl FilesystemScanner {
    pub fn new(config: Arc<HostConfig>, scratch: ScratchFolder, limit: Duration) -> Self {
        Self { config, scratch, limit }
    }

    /// Empty if the disk is readable and nothing on it is recognised.
    pub async fn scan(&self, file: &File, format: Format, size: u64) -> Result<Vec<Filesystem>, HostError> {
        self.check_chain(file)?;
        let scan = self.scan_disk(file.link.path.as_path(), format, size);
        match tokio::time::timeout(self.limit, scan).await {
            Ok(found) => found,
            Err(_) => Err(HostError::timed_out(format!(
                "its filesystems could not be read within {}",
                Span(self.limit)
            ))),
        }
    }

    /// QEMU's tools open a whole chain, so they get none that a caller could not name.
    fn check_chain(&self, file: &File) -> Result<(), HostError> {
        let Some((first, rest)) = file.chain.split_first() else {
            return Ok(());
        };
        if file.link.path.is_under(&self.config.state_dir) {
            return Ok(());
        }
        let below = File {
            link: first.clone(),
            chain: rest.to_vec(),
            ..file.clone()
        };
        rules::check_client_path(&self.config, &Inventory::default(), &below)
            .map_err(|rule| HostError::failed(rule.message))
    }

    async fn scan_disk(&self, path: &Path, format: Format, size: u64) -> Result<Vec<Filesystem>, HostError> {
        if size == 0 {
            return Ok(Vec::new());
        }
        let whole = self.view(path, format, Extent { offset: 0, size }).await?;
        let layout = self.layout_of(&whole).await;
        whole.close().await;
        let partitions = match layout? {
            Layout::Filesystem(filesystem) => return Ok(vec![filesystem]),
            Layout::Unrecognised => return Ok(Vec::new()),
            Layout::Partitioned(partitions) => partitions,
        };
        let mut found = Vec::new();
        for partition in partitions {
            let view = self.view(path, format, partition.extent).await?;
            let tags = self.blkid(&view).await;
            view.close().await;
            found.extend(filesystem(partition.number, &tags?));
        }
        Ok(found)
    }

    async fn layout_of(&self, whole: &RawView<'_>) -> Result<Layout, HostError> {
        let tags = self.blkid(whole).await?;
        if let Some(filesystem) = filesystem(0, &tags) {
            return Ok(Layout::Filesystem(filesystem));
        }
        if !tags.contains_key("PTTYPE") {
            return Ok(Layout::Unrecognised);
        }
        let partx = Tool::new("partx").args(["--raw", "--noheadings", "--output", "NR,START,SECTORS", "-"]);
        let table = partx.arg(whole.file()).run(self.limit).await?;
        let lines = table.lines().take(MOST_PARTITIONS);
        let partitions = lines.filter_map(|line| parse_partition(line, whole.extent().size));
        Ok(Layout::Partitioned(partitions.collect()))
    }

    async fn view<'a>(&self, path: &'a Path, format: Format, extent: Extent) -> Result<RawView<'a>, HostError> {
        if format == Format::Raw {
            return Ok(RawView::InPlace(path, extent));
        }
        let copy = self.scratch.new_file().await.cannot("make a scratch file")?;
        if let Err(error) = self.copy_start(path, extent, copy.path()).await {
            copy.remove().await;
            return Err(error);
        }
        Ok(RawView::Copy(copy, Extent { offset: 0, ..extent }))
    }

    /// Copies the start of an extent of a qcow2 disk, and gives the copy the whole extent's size.
    async fn copy_start(&self, path: &Path, extent: Extent, to: &Path) -> Result<(), HostError> {
        let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
        let driver = if is_device { "host_device" } else { "file" };
        let source = json!({
            "driver": "raw",
            "offset": extent.offset,
            "size": extent.size.min(COPIED_BYTES),
            "file": { "driver": "qcow2", "file": { "driver": driver, "filename": path } },
        });
        let convert = Tool::new("qemu-img").args(["convert", "-U", "-O", "raw"]);
        convert.arg(format!("json:{source}")).arg(to).run(self.limit).await?;
        // A partition table is checked against the size of its disk.
        let to = to.to_owned();
        let extend = move || fs::File::options().write(true).open(to)?.set_len(extent.size);
        blocking(extend).await.cannot("extend a scratch file")
    }

    async fn blkid(&self, view: &RawView<'_>) -> Result<BTreeMap<String, String>, HostError> {
        let Extent { offset, size } = view.extent();
        let blkid = Tool::new("blkid")
            .args(["-p", "-o", "export"])
            .args(["-O", &offset.to_string(), "-S", &size.to_string()])
            .arg(view.file());
        let output = blkid.output(self.limit).await?;
        match output.code {
            Some(0 | BLKID_FOUND_NOTHING) if output.stderr.is_empty() => {}
            Some(BLKID_AMBIGUOUS) => {
                return Err(HostError::failed(
                    "it has the signatures of several filesystems; see `wipefs`",
                ));
            }
            _ => return Err(output.into_error()),
        }
        let mut tags = BTreeMap::new();
        for (key, value) in output.stdout.lines().filter_map(|line| line.split_once('=')) {
            tags.insert(key.to_owned(), printable(&unescape(value)));
        }
        Ok(tags)
    }
}

/// Reads a line of `partx`. The partition is cut at the disk's end, and one with nothing left is `None`.
fn parse_partition(line: &str, disk_size: u64) -> Option<Partition> {
    let fields: Vec<u64> = line.split(' ').filter_map(|field| field.parse().ok()).collect();
    let [number, first_sector, sectors] = fields[..] else {
        return None;
    };
    let offset = first_sector.saturating_mul(SECTOR_BYTES);
    let size = sectors
        .saturating_mul(SECTOR_BYTES)
        .min(disk_size.saturating_sub(offset));
    (size > 0).then_some(Partition {
        number: number as u32,
        extent: Extent { offset, size },
    })
}

/// blkid puts a backslash before what a shell would act on.
fn unescape(value: &str) -> String {
    let mut plain = String::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => plain.extend(characters.next()),
            _ => plain.push(character),
        }
    }
    plain
}

/// Partition 0 is the whole disk.
fn filesystem(partition: u32, tags: &BTreeMap<String, String>) -> Option<Filesystem> {
    let tag = |name| tags.get(name).cloned();
    Some(Filesystem {
        partition: Some(partition),
        fs_type: Some(tag("TYPE")?),
        uuid: tag("UUID"),
        label: tag("LABEL"),
    })
}
