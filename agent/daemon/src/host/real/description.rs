//! The file in which a managed workspace's folder describes it.
//!
//! A description can make the agent take files as its own, and later delete them. So it counts only if nobody but the
//! agent's user can have written it.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use hostler_core::names::HostPath;
use hostler_core::units::Size;
use rustix::fs::{Mode, OFlags};

use super::bounded::{BoundedCalls, Subject};
use super::io_context::IoContext;
use super::{files, paths};
use crate::host::contract::{DESCRIPTION_FILE, DescriptionFile, Flaw};
use crate::host::error::HostError;

const LARGEST: Size = Size(8 << 20);
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub struct DescriptionFiles {
    calls: BoundedCalls,
    limit: Duration,
}

impl DescriptionFiles {
    pub fn new(calls: BoundedCalls, limit: Duration) -> Self {
        Self { calls, limit }
    }

    pub async fn read(&self, folder: &HostPath) -> Result<DescriptionFile, HostError> {
        let path = folder.join(DESCRIPTION_FILE);
        let folder = folder.clone();
        let user = rustix::process::geteuid().as_raw();
        let work = move || read(folder.as_path(), user);
        let found = self.calls.run(Subject::Path(path.clone()), self.limit, work).await?;
        found.cannot(format_args!("read {path}"))
    }

    /// Replaces the description in one step, or with `None` removes it.
    pub async fn write(&self, folder: &HostPath, text: Option<String>) -> Result<(), HostError> {
        let path = folder.join(DESCRIPTION_FILE);
        let verb = if text.is_some() { "write" } else { "remove" };
        let own_path = path.clone();
        let work = move || match text {
            Some(text) => replace(own_path.as_path(), &text),
            None => remove(own_path.as_path()),
        };
        let result = self.calls.run(Subject::Path(path.clone()), self.limit, work).await?;
        result.cannot(format_args!("{verb} {path}"))
    }
}

fn only_user_can_write(metadata: &Metadata, user: u32) -> bool {
    metadata.uid() == user && metadata.mode() & WRITABLE_BY_OTHERS == 0
}

/// Blocks. The checks are made on open handles, so that nothing can be swapped between a check and the read.
fn read(folder: &Path, user: u32) -> io::Result<DescriptionFile> {
    // A handle of this kind needs no permission on the file, and does not disturb a FIFO or a device.
    let handle = OFlags::PATH | OFlags::CLOEXEC;
    let opened = rustix::fs::open(folder, handle | OFlags::DIRECTORY, Mode::empty());
    let folder = match opened.map_err(io::Error::from) {
        Ok(folder) => File::from(folder),
        Err(error) if paths::is_absent(&error) => return Ok(DescriptionFile::Absent),
        Err(error) => return Err(error),
    };
    let open_file = |flags| -> io::Result<File> {
        let file = rustix::fs::openat(&folder, DESCRIPTION_FILE, flags | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(File::from(file))
    };
    let entry = open_file(handle);
    if entry.as_ref().is_err_and(paths::is_absent) {
        return Ok(DescriptionFile::Absent);
    }
    if !only_user_can_write(&folder.metadata()?, user) {
        return Ok(DescriptionFile::Untrusted(Flaw::ForeignFolder));
    }
    // From here on, only the agent's user can put another file under that name.
    let metadata = entry?.metadata()?;
    if !metadata.is_file() {
        return Ok(DescriptionFile::Untrusted(Flaw::NotAPlainFile));
    }
    if !only_user_can_write(&metadata, user) {
        return Ok(DescriptionFile::Untrusted(Flaw::ForeignFile));
    }
    check_size(metadata.len())?;
    let file = open_file(OFlags::RDONLY | OFlags::CLOEXEC)?;
    io::read_to_string(file.take(LARGEST.0)).map(DescriptionFile::Text)
}

fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > LARGEST.0 {
        return Err(io::Error::other(format!("it is larger than {LARGEST}")));
    }
    Ok(())
}

/// Blocks.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    check_size(text.len() as u64)?;
    let partial = files::partial(path);
    files::remove_if_present(&partial)?;
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&partial)?;
    let written = file.write_all(text.as_bytes());
    let published = written.and_then(|()| files::publish(&partial, path));
    if published.is_err() {
        let _ = fs::remove_file(&partial);
    }
    published
}

/// Blocks.
fn remove(path: &Path) -> io::Result<()> {
    match files::remove_with_partial(path) {
        Err(error) if paths::is_absent(&error) => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn own_user() -> u32 {
        rustix::process::geteuid().as_raw()
    }

    /// A folder with a description that counts.
    fn described_folder() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        sh(folder.path(), "chmod 711 .");
        replace(&folder.path().join(DESCRIPTION_FILE), "text").unwrap();
        folder
    }

    fn sh(folder: &Path, script: &str) {
        let status = Command::new("sh").args(["-ec", script]).current_dir(folder).status();
        assert!(status.unwrap().success(), "{script}");
    }

    #[test]
    fn a_description_counts_only_if_nobody_else_can_have_written_it() {
        let text = || DescriptionFile::Text("text".to_owned());
        let cases = [
            ("true", text()),
            ("chmod 644 workspace.json", text()),
            ("rm workspace.json", DescriptionFile::Absent),
            ("rm workspace.json; chmod 777 .", DescriptionFile::Absent),
            ("chmod g+w .", DescriptionFile::Untrusted(Flaw::ForeignFolder)),
            ("chmod o+w .", DescriptionFile::Untrusted(Flaw::ForeignFolder)),
            (
                "chmod g+w workspace.json",
                DescriptionFile::Untrusted(Flaw::ForeignFile),
            ),
            (
                "chmod o+w workspace.json",
                DescriptionFile::Untrusted(Flaw::ForeignFile),
            ),
            ("ln workspace.json other", text()),
            (
                "mv workspace.json other; ln -s other workspace.json",
                DescriptionFile::Untrusted(Flaw::NotAPlainFile),
            ),
            (
                "rm workspace.json; mkfifo workspace.json",
                DescriptionFile::Untrusted(Flaw::NotAPlainFile),
            ),
        ];
        for (change, expected) in cases {
            let folder = described_folder();
            sh(folder.path(), change);
            assert_eq!(read(folder.path(), own_user()).unwrap(), expected, "{change}");
        }
        let folder = described_folder();
        let for_another_user = read(folder.path(), own_user() + 1).unwrap();
        assert_eq!(for_another_user, DescriptionFile::Untrusted(Flaw::ForeignFolder));
    }

    #[test]
    fn a_description_that_is_too_large_or_no_text_cannot_be_read() {
        for change in ["truncate -s 9M workspace.json", r"printf '\377' >workspace.json"] {
            let folder = described_folder();
            sh(folder.path(), change);
            assert!(read(folder.path(), own_user()).is_err(), "{change}");
        }
    }

    #[test]
    fn a_description_is_private_and_is_never_written_through_a_link() {
        let folder = described_folder();
        let path = folder.path().join(DESCRIPTION_FILE);
        sh(
            folder.path(),
            "echo kept >other; ln -sf other workspace.json; ln -s other workspace.json.partial",
        );
        replace(&path, "new").unwrap();
        assert_eq!(
            read(folder.path(), own_user()).unwrap(),
            DescriptionFile::Text("new".to_owned())
        );
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
        assert_eq!(fs::read_to_string(folder.path().join("other")).unwrap(), "kept\n");
    }

    #[test]
    fn a_description_that_could_not_be_read_back_does_not_replace_the_old_one() {
        let folder = described_folder();
        let too_long = "x".repeat(LARGEST.0 as usize + 1);
        assert!(replace(&folder.path().join(DESCRIPTION_FILE), &too_long).is_err());
        assert_eq!(
            read(folder.path(), own_user()).unwrap(),
            DescriptionFile::Text("text".to_owned())
        );
    }

    #[test]
    fn a_folder_that_is_absent_has_no_description_and_is_not_made() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("absent");
        assert_eq!(read(&folder, own_user()).unwrap(), DescriptionFile::Absent);
        remove(&folder.join(DESCRIPTION_FILE)).unwrap();
        assert!(replace(&folder.join(DESCRIPTION_FILE), "text").is_err());
        assert!(!folder.exists());
    }
}
