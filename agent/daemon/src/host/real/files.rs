//! Makes, copies and removes files and folders so that a power cut leaves each whole or absent. All of this blocks.

use std::fs::{self, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// The shortest run of zeros that becomes a hole.
pub const BLOCK_BYTES: usize = 64 << 10;

/// Makes `path` and the folders above it that are missing, each with `mode`.
pub fn make_folders(path: &Path, mode: u32) -> io::Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        make_folder(folder, mode)?;
    }
    Ok(())
}

/// Makes a folder with `mode`, whatever the umask is. One that exists stays as it is.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    match fs::create_dir(path) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => return Ok(()),
        Err(error) => return Err(error),
    }
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    sync_parent(path)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// `path` with `suffix` added to its name.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The name that a file has until it is whole.
pub fn partial(path: &Path) -> PathBuf {
    with_suffix(path, ".partial")
}

/// Flushes a finished file, and gives it its name.
pub fn publish(temporary: &Path, path: &Path) -> io::Result<()> {
    fs::File::open(temporary)?.sync_all()?;
    fs::rename(temporary, path)?;
    sync_parent(path)
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Removes a file, and what an attempt to make it has left, so that a power cut brings back neither.
pub fn remove_with_partial(path: &Path) -> io::Result<()> {
    remove_if_present(&partial(path))?;
    remove_if_present(path)?;
    sync_removal(path)
}

/// Flushes the removal of `path`, unless its folder is gone too.
pub fn sync_removal(path: &Path) -> io::Result<()> {
    match sync_parent(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Gives the empty file `target` the content of `source`, and does not flush it. The two share their blocks where the
/// filesystem can do that. Elsewhere, holes and runs of zeros become holes.
///
/// `report` is told how many bytes are done, and ends the copy by failing.
pub fn reflink_or_copy(
    mut source: &fs::File,
    target: &fs::File,
    mut report: impl FnMut(u64) -> io::Result<()>,
) -> io::Result<()> {
    let length = source.seek(io::SeekFrom::End(0))?;
    if rustix::fs::ioctl_ficlone(target, source).is_ok() {
        return report(length);
    }
    let mut buffer = vec![0; BLOCK_BYTES];
    let mut offset = 0;
    while let Some(start) = next_data(source, offset).filter(|start| *start < length) {
        let count = (length - start).min(BLOCK_BYTES as u64);
        let block = &mut buffer[..count as usize];
        source.read_exact_at(block, start)?;
        write_unless_zeros(target, block, start)?;
        offset = start + count;
        report(offset)?;
    }
    target.set_len(length)?;
    report(length)
}

/// The first place from `offset` on that is not in a hole.
fn next_data(file: &fs::File, offset: u64) -> Option<u64> {
    match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(offset)) {
        Ok(start) => Some(start),
        Err(Errno::NXIO) => None,
        // A block device cannot tell.
        Err(_) => Some(offset),
    }
}

/// Writes at most [`BLOCK_BYTES`] to a part of the file that has never been written.
pub fn write_unless_zeros(file: &fs::File, block: &[u8], offset: u64) -> io::Result<()> {
    static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];
    if block == &ZEROS[..block.len()] {
        return Ok(());
    }
    file.write_all_at(block, offset)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_copy_has_the_bytes_and_the_holes_of_its_source_and_ends_when_its_report_fails() {
        let [source, target] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        for offset in [0, 70_000, 9 << 20] {
            source.as_file().write_all_at(&[7; 100_000], offset).unwrap();
        }
        source.as_file().set_len((32 << 20) + 1).unwrap();
        let mut last_report = 0;
        let report = |done| {
            last_report = done;
            Ok(())
        };
        reflink_or_copy(source.as_file(), target.as_file(), report).unwrap();
        assert!(fs::read(&source).unwrap() == fs::read(&target).unwrap());
        assert!(target.as_file().metadata().unwrap().blocks() * 512 < 8 << 20);
        assert_eq!(last_report, (32 << 20) + 1);

        let give_up = |_| Err(io::Error::other("given up"));
        reflink_or_copy(source.as_file(), &tempfile::tempfile().unwrap(), give_up).unwrap_err();
    }
}
