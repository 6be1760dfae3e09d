//! The files of a serial console's log.

use hostler_core::names::HostPath;
use hostlerd::host::{HostError, LogPart, LogText};

use super::filesystem::FileSystem;
use crate::file::{FakeFile, Role};

/// What a guest printed before its memory was saved.
const EARLIER: &str = ".earlier";
/// What the boot before this one printed.
const PREVIOUS: &str = ".previous";

fn beside(log: &HostPath, suffix: &str) -> HostPath {
    format!("{log}{suffix}").parse().expect("a longer name is a path too")
}

fn bytes_of<'a>(files: &'a FileSystem, path: &str) -> &'a [u8] {
    files.get(path).map(FakeFile::bytes).unwrap_or_default()
}

pub fn read(files: &FileSystem, log: &HostPath, part: LogPart) -> LogText {
    let current = bytes_of(files, log);
    let end = current.len() as u64;
    match part {
        LogPart::ThisBoot => LogText {
            bytes: [bytes_of(files, &beside(log, EARLIER)), current].concat(),
            end,
        },
        LogPart::PreviousBoot => LogText {
            bytes: bytes_of(files, &beside(log, PREVIOUS)).to_vec(),
            end: 0,
        },
        // A log that has shrunk is read from its start.
        LogPart::Since(offset) => LogText {
            bytes: current.get(offset as usize..).unwrap_or(current).to_vec(),
            end,
        },
    }
}

/// Keeps what the log holds, since a start of QEMU empties it. A guest that is restored goes on with the same boot.
pub fn set_aside(files: &mut FileSystem, log: &HostPath, is_restoring: bool) {
    let this_boot = read(files, log, LogPart::ThisBoot).bytes;
    files.remove_all(log);
    files.remove_all(&beside(log, EARLIER));
    if !this_boot.is_empty() {
        let kept = beside(log, if is_restoring { EARLIER } else { PREVIOUS });
        files.put(&kept, FakeFile::with_bytes(this_boot).in_role(Role::ConsoleLog));
    }
}

/// Opens an empty log, as a start of QEMU does.
pub fn begin(files: &mut FileSystem, log: &HostPath) -> Result<(), HostError> {
    if !log.parent().is_some_and(|folder| files.exists(&folder)) {
        return Err(HostError::failed(format!("unable to open the log {log}")));
    }
    files.put(log, FakeFile::with_bytes([]).in_role(Role::ConsoleLog));
    Ok(())
}

pub fn print_line(files: &mut FileSystem, log: &HostPath, line: &str) {
    if let Some(file) = files.get_mut(log) {
        file.append(format!("{line}\r\n").as_bytes());
    }
}

pub fn remove(files: &mut FileSystem, log: &HostPath) {
    for suffix in ["", EARLIER, PREVIOUS] {
        files.remove_all(&beside(log, suffix));
    }
}
