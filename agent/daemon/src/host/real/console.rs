//! The serial console's log.
//!
//! libvirt empties it whenever QEMU starts, and rotates it when it grows. Hostler keeps the log of the boot before,
//! and, for a guest restored from saved memory, what it wrote before it was saved.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use hostler_core::capabilities::selinux;
use hostler_core::domain::Definition;
use hostler_core::names::HostPath;

use super::bounded::{BoundedCalls, FILE_LIMIT, Subject};
use super::disk;
use super::files::{remove_if_present, with_suffix};
use super::io_context::IoContext;
use crate::host::cloud_init::{ConsoleStatus, Phase};
use crate::host::contract::{LogPart, LogText};
use crate::host::error::HostError;

/// The name of a managed workspace's log. The other files add a suffix to it.
const LOG_FILE: &str = "console.log";
/// The files that libvirt has rotated the log to, the oldest first, and then the log itself.
const SINCE_QEMU_STARTED: [&str; 4] = [".2", ".1", ".0", ""];
/// What this boot wrote before its memory was saved.
const BEFORE_HIBERNATION: &str = ".earlier";
const PREVIOUS_BOOT: &str = ".previous";
/// Says which run of QEMU has printed which text.
const READY_NOTE: &str = ".ready";
/// Says in which run of QEMU cloud-init has finished, and how.
const CLOUD_INIT_NOTE: &str = ".cloud-init";

/// How much of one file is read or kept, from its end.
const TAIL_BYTES: u64 = 4 << 20;

/// How QEMU is about to start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    ColdBoot,
    /// From saved memory, which continues the same boot.
    Restore,
}

#[derive(Clone)]
pub struct ConsoleLogs {
    calls: BoundedCalls,
    state_dir: HostPath,
}

impl ConsoleLogs {
    pub fn new(calls: BoundedCalls, state_dir: HostPath) -> Self {
        Self { calls, state_dir }
    }

    pub async fn read(&self, log: &HostPath, part: LogPart) -> Result<LogText, HostError> {
        let subject = Subject::Path(log.clone());
        let log = log.clone();
        let work = move || read_part(log.as_path(), part);
        let text = self.calls.run(subject, FILE_LIMIT, work).await?;
        text.cannot("read the console log")
    }

    /// Keeps what the log of the domain `name` holds, before QEMU starts and libvirt empties it.
    pub async fn set_aside(&self, name: &str, log: &HostPath, start: Start) {
        if self.is_own(name, log) {
            // A full disk is no reason not to boot.
            let _ = self.calls.on_file("keep", log, move |log| set_aside(log, start)).await;
        }
    }

    /// Whether this boot has printed `text`. `run` is libvirt's number for the QEMU process.
    pub async fn has_printed(
        &self,
        name: &str,
        log: &HostPath,
        text: &str,
        run: Option<u32>,
    ) -> Result<bool, HostError> {
        let text = text.to_owned();
        let run = run.filter(|_| self.is_own(name, log));
        let look = move |log: &Path| match run {
            Some(run) => has_printed_in_run(log, &text, run),
            None => has_printed(log, &text),
        };
        self.calls.on_file("read", log, look).await
    }

    /// What this run of QEMU has printed of cloud-init.
    pub async fn cloud_init(
        &self,
        name: &str,
        log: &HostPath,
        final_message: Option<&str>,
        run: Option<u32>,
    ) -> Result<ConsoleStatus, HostError> {
        let final_message = final_message.map(str::to_owned);
        let run = run.filter(|_| self.is_own(name, log));
        let look = move |log: &Path| {
            let printed = ConsoleStatus::read(&this_boot(log)?.bytes, final_message.as_deref());
            Ok(match run {
                Some(run) => remembered_in_run(log, printed, run),
                None => printed,
            })
        };
        self.calls.on_file("read", log, look).await
    }

    /// Removes the domain's log, if Hostler has put it among libvirt's and not into the workspace's folder.
    pub async fn remove_from_libvirts_folder(&self, definition: &Definition) -> Result<(), HostError> {
        match selinux::console_log(&definition.uuid) {
            Some(log) if definition.console_log.as_ref() == Some(&log) => {
                self.calls.on_file("remove", &log, remove_log).await
            }
            _ => Ok(()),
        }
    }

    /// Whether Hostler has chosen the log's place. Nothing is written beside any other log.
    fn is_own(&self, name: &str, log: &HostPath) -> bool {
        let in_own_folder = Path::new(&format!("hostler-{name}")).join(LOG_FILE);
        log.is_under(&self.state_dir) || log.as_path().ends_with(in_own_folder) || selinux::is_console_log(log)
    }
}

/// Removes all files of the log in a managed workspace's folder. Blocks.
pub fn remove_logs_in(folder: &Path) -> io::Result<()> {
    remove_log(&folder.join(LOG_FILE))
}

fn remove_log(log: &Path) -> io::Result<()> {
    for suffix in SINCE_QEMU_STARTED
        .into_iter()
        .chain([BEFORE_HIBERNATION, PREVIOUS_BOOT, READY_NOTE, CLOUD_INIT_NOTE])
    {
        remove_if_present(&with_suffix(log, suffix))?;
    }
    Ok(())
}

fn read_part(log: &Path, part: LogPart) -> io::Result<LogText> {
    match part {
        LogPart::ThisBoot => this_boot(log),
        LogPart::Since(offset) => read_from(log, offset),
        LogPart::PreviousBoot => {
            let previous = read_from(&with_suffix(log, PREVIOUS_BOOT), 0)?;
            Ok(LogText { end: 0, ..previous })
        }
    }
}

/// What the file has gained since `offset`. A file that shrank is read from its start.
fn read_from(path: &Path, offset: u64) -> io::Result<LogText> {
    let mut bytes = Vec::new();
    let mut file = match disk::open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(LogText { bytes, end: 0 }),
        Err(error) => return Err(error),
    };
    let length = file.metadata()?.len();
    let offset = if offset > length { 0 } else { offset };
    let start = offset.max(length.saturating_sub(TAIL_BYTES));
    file.seek(SeekFrom::Start(start))?;
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let end = start + bytes.len() as u64;
    Ok(LogText { bytes, end })
}

/// All that is left of this boot's output.
fn this_boot(log: &Path) -> io::Result<LogText> {
    let mut all = read_from(&with_suffix(log, BEFORE_HIBERNATION), 0)?;
    for suffix in SINCE_QEMU_STARTED {
        let part = read_from(&with_suffix(log, suffix), 0)?;
        all.bytes.extend(part.bytes);
        all.end = part.end;
    }
    Ok(all)
}

fn set_aside(log: &Path, start: Start) -> io::Result<()> {
    let bytes = this_boot(log)?.bytes;
    if !bytes.is_empty() {
        let suffix = match start {
            Start::ColdBoot => PREVIOUS_BOOT,
            Start::Restore => BEFORE_HIBERNATION,
        };
        let tail = &bytes[bytes.len().saturating_sub(TAIL_BYTES as usize)..];
        fs::write(with_suffix(log, suffix), tail)?;
    }
    for suffix in SINCE_QEMU_STARTED.into_iter().chain([READY_NOTE, CLOUD_INIT_NOTE]) {
        remove_if_present(&with_suffix(log, suffix))?;
    }
    if start == Start::ColdBoot {
        remove_if_present(&with_suffix(log, BEFORE_HIBERNATION))?;
    }
    Ok(())
}

fn has_printed(log: &Path, text: &str) -> io::Result<bool> {
    let bytes = this_boot(log)?.bytes;
    Ok(String::from_utf8_lossy(&bytes).contains(text))
}

/// Remembers the answer for this run of QEMU, since rotation drops old lines.
fn has_printed_in_run(log: &Path, text: &str, run: u32) -> io::Result<bool> {
    let note_file = with_suffix(log, READY_NOTE);
    let note = format!("{run} {text}");
    if fs::read_to_string(&note_file).is_ok_and(|noted| noted == note) {
        return Ok(true);
    }
    let is_printed = has_printed(log, text)?;
    if is_printed {
        // On a full disk the log itself still tells.
        let _ = fs::write(note_file, note);
    }
    Ok(is_printed)
}

/// Remembers cloud-init's end for this run of QEMU, and gives it again once rotation has dropped its lines.
fn remembered_in_run(log: &Path, printed: ConsoleStatus, run: u32) -> ConsoleStatus {
    let note_file = with_suffix(log, CLOUD_INIT_NOTE);
    let note = fs::read(&note_file).unwrap_or_default();
    let noted = serde_json::from_slice::<(u32, ConsoleStatus)>(&note).ok();
    let of_this_run = noted
        .filter(|(noted_run, _)| *noted_run == run)
        .map(|(_, status)| status);
    // On a full disk the log itself still tells, so the errors of both changes are dropped.
    match printed.status.phase {
        Phase::Silent => return of_this_run.unwrap_or(printed),
        Phase::Finished if of_this_run.as_ref() == Some(&printed) => {}
        Phase::Finished => {
            let note = serde_json::to_vec(&(run, &printed)).expect("a status is plain data");
            let _ = fs::write(note_file, note);
        }
        Phase::Disabled | Phase::Running | Phase::Ending => {
            let _ = remove_if_present(&note_file);
        }
    }
    printed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_cloud_init_outlives_the_rotation_of_its_lines_but_not_its_boot() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join(LOG_FILE);
        let phase = |text: &str, run| {
            let printed = ConsoleStatus::read(text.as_bytes(), None);
            remembered_in_run(&log, printed, run).status.phase
        };
        assert_eq!(phase("Cloud-init v. 24.4 finished at noon", 7), Phase::Finished);
        assert_eq!(phase("later lines", 7), Phase::Finished);
        assert_eq!(phase("later lines", 8), Phase::Silent);
        assert_eq!(
            phase("Cloud-init v. 24.4 running 'init-local' at one", 7),
            Phase::Running
        );
        assert_eq!(phase("later lines", 7), Phase::Silent);
    }
}
