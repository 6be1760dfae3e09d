//! The serial console's log.
//!
//! libvirt empties it whenever QEMU starts, and rotates it when it grows. Hostler keeps the log of the boot before,
//! and, for a guest restored from saved memory, what it wrote before it was saved. All of this blocks.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::files::remove_if_present;

/// The files of a managed workspace's log. The first five are one boot's, the oldest first.
pub const FILES: [&str; 7] = [
    "console.log.earlier",
    "console.log.2",
    "console.log.1",
    "console.log.0",
    "console.log",
    "console.log.previous",
    "console.log.ready",
];

/// How much of one file is read or kept, from its end.
const TAIL: u64 = 4 << 20;

fn beside(log: &Path, suffix: &str) -> PathBuf {
    let mut name = log.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// What the file has gained since `offset`, and the offset to go on from. A file that shrank is read from its start.
pub fn read_from(path: &Path, offset: u64) -> io::Result<(Vec<u8>, u64)> {
    let mut file = match super::probe::open_disk(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((Vec::new(), 0)),
        file => file?,
    };
    let length = file.metadata()?.len();
    let start = file.seek(SeekFrom::Start(
        if offset > length { 0 } else { offset }.max(length.saturating_sub(TAIL)),
    ))?;
    let mut bytes = Vec::new();
    file.take(TAIL).read_to_end(&mut bytes)?;
    let end = start + bytes.len() as u64;
    Ok((bytes, end))
}

/// All that is left of this boot's output, and the offset in `log` to go on from.
pub fn this_boot(log: &Path) -> io::Result<(Vec<u8>, u64)> {
    let mut all = (Vec::new(), 0);
    for suffix in [".earlier", ".2", ".1", ".0", ""] {
        let (bytes, end) = read_from(&beside(log, suffix), 0)?;
        all.0.extend(bytes);
        all.1 = end;
    }
    Ok(all)
}

pub fn previous_boot(log: &Path) -> io::Result<Vec<u8>> {
    Ok(read_from(&beside(log, ".previous"), 0)?.0)
}

/// Sets the log aside before QEMU starts. `restoring` continues the same boot.
pub fn set_aside(log: &Path, restoring: bool) -> io::Result<()> {
    let (bytes, _) = this_boot(log)?;
    if !bytes.is_empty() {
        fs::write(
            beside(log, if restoring { ".earlier" } else { ".previous" }),
            &bytes[bytes.len().saturating_sub(TAIL as usize)..],
        )?;
    }
    let stale = [".2", ".1", ".0", "", ".ready"]
        .into_iter()
        .chain((!restoring).then_some(".earlier"));
    stale
        .map(|suffix| beside(log, suffix))
        .try_for_each(|path| remove_if_present(&path))
}

/// Whether this boot has printed `text`. With a `run` of QEMU the answer is remembered, since rotation drops old lines.
pub fn has_printed(log: &Path, text: &str, run: Option<u32>) -> io::Result<bool> {
    let (note, seen) = (beside(log, ".ready"), run.map(|run| format!("{run} {text}")));
    if seen.is_some() && fs::read_to_string(&note).ok() == seen {
        return Ok(true);
    }
    let found = String::from_utf8_lossy(&this_boot(log)?.0).contains(text);
    if let Some(seen) = seen.filter(|_| found) {
        // On a full disk the log itself still tells.
        let _ = fs::write(note, seen);
    }
    Ok(found)
}
