//! A disk and the files below it, and what tells that they are still as they were found.

use std::collections::HashMap;
use std::io;
use std::time::SystemTime;

use hostler_core::domain::WrittenPath;
use hostler_core::names::HostPath;
use hostler_core::observed::Link;

use crate::host::real::stamp::Stamp;
use crate::host::real::{disk, odd_paths, paths};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Disk {
    pub path: WrittenPath,
    pub is_qcow2: bool,
}

#[derive(Clone)]
struct StampedFile {
    link: Link,
    /// `None` if the file is missing.
    stamp: Option<Stamp>,
}

#[derive(Clone)]
pub struct Chain {
    is_qcow2: bool,
    /// The disk itself first.
    files: Vec<StampedFile>,
    /// Any change to the chain changes a stamp.
    is_settled: bool,
}

/// The stamps that one pass has taken of backing files. It spares looking twice at an image that many roots share.
pub type SharedStamps = HashMap<HostPath, Option<Stamp>>;

fn stamp_of(path: &HostPath) -> io::Result<Option<Stamp>> {
    let metadata = paths::metadata(path.as_path())?;
    Ok(metadata.as_ref().map(Stamp::of))
}

impl Chain {
    /// `earlier` is what was found of the disk last time. Blocks.
    pub fn follow(disk: &Disk, earlier: Option<&Self>) -> Self {
        let began = SystemTime::now();
        let (top, opened) = match &disk.path {
            WrittenPath::Plain(path) => (paths::link(path.clone()), path.as_path().to_owned()),
            WrittenPath::Odd(odd) => (odd_paths::link(odd), odd.absolute()),
        };
        let is_missing = top.resolved.is_some() && top.id.is_none();
        let mut links = vec![top];
        // Whatever part of the chain can be followed counts.
        let is_whole = !disk.is_qcow2 || is_missing || disk::follow_chain(&opened, &mut links).is_ok();
        let mut chain = Self {
            is_qcow2: disk.is_qcow2,
            files: Vec::with_capacity(links.len()),
            // No stamp shows that an odd path has come to lead elsewhere, so it is followed anew each time.
            is_settled: is_whole && matches!(disk.path, WrittenPath::Plain(_)),
        };
        for link in links {
            let stamp = stamp_of(&link.path).ok().flatten();
            let is_the_file_that_was_read = link.resolved.is_some() && stamp.map(|stamp| stamp.id()) == link.id;
            let may_change_unseen = disk.is_qcow2 && stamp.is_some_and(|stamp| !stamp.is_settled(began));
            chain.is_settled &= is_the_file_that_was_read && !may_change_unseen;
            chain.files.push(StampedFile { link, stamp });
        }
        if !is_whole {
            chain.keep_files_below(earlier);
        }
        chain
    }

    /// The chain of a disk that does not answer.
    pub fn unknown(disk: &Disk, earlier: Option<&Self>) -> Self {
        let top = StampedFile {
            link: Link::unknown(disk.path.by_text()),
            stamp: None,
        };
        let mut chain = Self {
            is_qcow2: disk.is_qcow2,
            files: vec![top],
            is_settled: false,
        };
        chain.keep_files_below(earlier);
        chain
    }

    /// A disk that cannot be followed still needs what it needed.
    fn keep_files_below(&mut self, earlier: Option<&Self>) {
        for file in earlier.iter().flat_map(|earlier| &earlier.files[1..]) {
            if self.links().all(|link| link.path != file.link.path) {
                self.files.push(file.clone());
            }
        }
    }

    /// The disk itself first.
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.files.iter().map(|file| &file.link)
    }

    /// Whether following it again would find the same. Blocks, unless the disk did not answer last time.
    pub fn is_unchanged(&self, shared: &mut SharedStamps) -> bool {
        if !self.is_settled || !self.is_top_unchanged() {
            return false;
        }
        self.files[1..].iter().all(|file| {
            let path = &file.link.path;
            let stamp = shared
                .entry(path.clone())
                .or_insert_with(|| stamp_of(path).ok().flatten());
            *stamp == file.stamp
        })
    }

    fn is_top_unchanged(&self) -> bool {
        let top = &self.files[0];
        let Ok(stamp) = stamp_of(&top.link.path) else {
            return false;
        };
        // What a guest writes to a raw disk leads to no other file.
        stamp == top.stamp || (!self.is_qcow2 && paths::link(top.link.path.clone()) == top.link)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    const FILES: &str = "mkdir a b; ln -s a here; truncate -s 1M a/disk b/disk base other
        qemu-img create -q -f qcow2 -F raw -b $PWD/base middle; qemu-img create -q -f qcow2 -F qcow2 -b $PWD/middle top";

    #[test]
    fn a_chain_stands_until_something_changes_where_it_leads() {
        for (file, is_qcow2, change, stands) in [
            ("top", true, "cat top middle base >/dev/null", true),
            ("top", true, "qemu-img rebase -u -F raw -b $PWD/other top", false),
            ("top", true, "qemu-img rebase -u -F raw -b $PWD/other middle", false),
            ("top", true, "mv other base", false),
            ("here/disk", false, "echo data >>a/disk", true),
            ("here/disk", false, "ln -sfn b here", false),
            ("here/disk", false, "ln -f other a/disk", false),
            ("a/disk", false, "mv a/disk moved; ln -s ../moved a/disk", false),
            ("here/disk", false, "rm a/disk", false),
            ("absent", true, "true", true),
            ("absent", true, "ln top absent", false),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let sh = |script| {
                Command::new("sh")
                    .args(["-ec", script])
                    .current_dir(&folder)
                    .status()
                    .unwrap()
                    .success()
            };
            assert!(sh(FILES));
            let disk = Disk {
                path: WrittenPath::of(folder.path().join(file).to_str().unwrap()).unwrap(),
                is_qcow2,
            };
            let settled = |_| {
                std::thread::sleep(Duration::from_millis(20));
                Some(Chain::follow(&disk, None)).filter(|chain| chain.is_unchanged(&mut SharedStamps::new()))
            };
            let chain = (0..100).find_map(settled).unwrap();
            assert!(sh(change));
            assert_eq!(
                chain.is_unchanged(&mut SharedStamps::new()),
                stands,
                "{file} after {change}"
            );
        }
    }
}
