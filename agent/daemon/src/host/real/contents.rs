//! Finds the filesystems on a disk, whole or partitioned, without mounting or changing it.

use std::collections::BTreeMap;
use std::path::Path;

use hostler_core::facts::Filesystem;
use hostler_core::observed::File;
use hostler_core::plan::rules;
use hostler_core::spec::Format;
use hostler_core::text::printable;
use hostler_core::units::Span;
use serde_json::json;
use tempfile::NamedTempFile;

use super::{Doing, Host, HostError, tool};

/// How much of a qcow2 disk or partition is copied out for `blkid`. It holds every superblock that matters.
const WINDOW: u64 = 4 << 20;
const MOST_PARTITIONS: usize = 32;

/// A range of a disk that `blkid` can read: in place for a raw one, and as a sparse copy of its start for qcow2.
struct Range<'a> {
    path: &'a Path,
    offset: u64,
    size: u64,
    copy: Option<NamedTempFile>,
}

impl Range<'_> {
    fn file(&self) -> &Path {
        self.copy.as_ref().map_or(self.path, NamedTempFile::path)
    }
}

impl Host {
    /// Empty if the disk is readable and nothing on it is recognised.
    pub(super) async fn filesystems(
        &self,
        file: &File,
        format: Format,
        size: u64,
    ) -> Result<Vec<Filesystem>, HostError> {
        // QEMU's tools open a whole chain, so they get none that a caller could not name.
        if !file.chain.is_empty() && !file.link.path.is_under(&self.site.state_dir) {
            let outside = File {
                link: file.chain[0].clone(),
                chain: file.chain[1..].to_vec(),
                ..file.clone()
            };
            rules::check_client_path(&self.site, &Default::default(), &outside)
                .map_err(|rule| HostError::Failed(rule.message))?;
        }
        let limit = self.probe_timeout;
        let silent = |_| HostError::TimedOut(format!("its filesystems could not be read within {}", Span(limit)));
        tokio::time::timeout(limit, self.scan(file.link.path.as_path(), format, size))
            .await
            .map_err(silent)?
    }

    async fn scan(&self, path: &Path, format: Format, size: u64) -> Result<Vec<Filesystem>, HostError> {
        if size == 0 {
            return Ok(Vec::new());
        }
        let whole = self.range(path, format, 0, size).await?;
        let tags = self.blkid(&whole).await?;
        if tags.contains_key("TYPE") || !tags.contains_key("PTTYPE") {
            return Ok(filesystem(0, &tags).into_iter().collect());
        }
        let arguments: [&dyn tool::AsRefOsStr; 6] = [
            &"--raw",
            &"--noheadings",
            &"--output",
            &"NR,START,SECTORS",
            &"-",
            &whole.file(),
        ];
        let table = tool::run("partx", &arguments, self.probe_timeout).await?;
        let mut found = Vec::new();
        for line in table.lines().take(MOST_PARTITIONS) {
            let fields: Vec<u64> = line.split(' ').filter_map(|field| field.parse().ok()).collect();
            let [number, start, sectors] = fields[..] else { continue };
            let offset = start.saturating_mul(512);
            let length = sectors.saturating_mul(512).min(size.saturating_sub(offset));
            if length > 0 {
                let tags = self.blkid(&self.range(path, format, offset, length).await?).await?;
                found.extend(filesystem(number as u32, &tags));
            }
        }
        Ok(found)
    }

    async fn range<'a>(&self, path: &'a Path, format: Format, offset: u64, size: u64) -> Result<Range<'a>, HostError> {
        if format == Format::Raw {
            return Ok(Range {
                path,
                offset,
                size,
                copy: None,
            });
        }
        let copy = NamedTempFile::new_in(self.scratch()).doing("make a scratch file")?;
        let kind = if path.starts_with("/dev") && !path.starts_with("/dev/shm") {
            "host_device"
        } else {
            "file"
        };
        let disk = json!({ "driver": "qcow2", "file": { "driver": kind, "filename": path } });
        let source = format!(
            "json:{}",
            json!({ "driver": "raw", "offset": offset, "size": size.min(WINDOW), "file": disk })
        );
        tool::run(
            "qemu-img",
            &[&"convert", &"-U", &"-O", &"raw", &source, &copy.path()],
            self.probe_timeout,
        )
        .await?;
        // A partition table is checked against the size of its disk.
        copy.as_file().set_len(size).doing("extend a scratch file")?;
        Ok(Range {
            path,
            offset: 0,
            size,
            copy: Some(copy),
        })
    }

    async fn blkid(&self, range: &Range<'_>) -> Result<BTreeMap<String, String>, HostError> {
        let (offset, size) = (range.offset.to_string(), range.size.to_string());
        let arguments: [&dyn tool::AsRefOsStr; 8] =
            [&"-p", &"-o", &"export", &"-O", &offset, &"-S", &size, &range.file()];
        let output = tool::output("blkid", &arguments, self.probe_timeout).await?;
        match output.code {
            // 2 stands for "nothing found" and for "no such file" alike, but the file has just been read.
            Some(0 | 2) if output.stderr.is_empty() => {}
            Some(8) => {
                return Err(HostError::Failed(
                    "it has the signatures of several filesystems; see `wipefs`".to_owned(),
                ));
            }
            _ => return Err(output.into_error("blkid")),
        }
        let tags = output.stdout.lines().filter_map(|line| line.split_once('='));
        Ok(tags
            .map(|(key, value)| (key.to_owned(), printable(&unescape(value))))
            .collect())
    }
}

/// blkid puts a backslash before what a shell would act on.
fn unescape(value: &str) -> String {
    let mut escaped = false;
    let kept = value.chars().filter(|character| {
        escaped = !escaped && *character == '\\';
        !escaped
    });
    kept.collect()
}

fn filesystem(partition: u32, tags: &BTreeMap<String, String>) -> Option<Filesystem> {
    let tag = |name| tags.get(name).cloned();
    Some(Filesystem {
        partition: Some(partition),
        fs_type: Some(tag("TYPE")?),
        uuid: tag("UUID"),
        label: tag("LABEL"),
    })
}
