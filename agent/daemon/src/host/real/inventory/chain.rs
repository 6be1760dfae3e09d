//! A disk and the files below it, and what tells that they are still as they were found.

use std::collections::HashMap;
use std::io;
use std::time::SystemTime;

use hostler_core::names::HostPath;
use hostler_core::observed::Link;

use crate::host::real::probe;
use crate::host::real::stamp::Stamp;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Disk {
    pub path: HostPath,
    pub is_qcow2: bool,
}

#[derive(Clone)]
pub struct Chain {
    is_qcow2: bool,
    /// The disk itself first. One that is missing has no stamp.
    files: Vec<(Link, Option<Stamp>)>,
    /// Any change to it changes a stamp.
    is_settled: bool,
}

/// Spares looking twice at an image that many roots share.
pub type Images = HashMap<HostPath, Option<Stamp>>;

fn stamp(path: &HostPath) -> io::Result<Option<Stamp>> {
    Ok(probe::metadata(path.as_path())?.as_ref().map(Stamp::of))
}

impl Chain {
    /// Blocks. `earlier` is what was found of the disk last time.
    pub fn follow(disk: &Disk, earlier: Option<&Self>) -> Self {
        let began = SystemTime::now();
        let mut links = vec![probe::link(disk.path.clone())];
        let is_missing = links[0].resolved.is_some() && links[0].id.is_none();
        // Whatever part of the chain can be followed counts.
        let whole = !disk.is_qcow2 || is_missing || probe::follow_chain(disk.path.as_path(), &mut links).is_ok();
        let mut is_settled = whole;
        let stamped = links.into_iter().map(|link| {
            let stamp = stamp(&link.path).ok().flatten();
            is_settled &= link.resolved.is_some()
                && stamp.map(|stamp| stamp.id) == link.id
                && stamp.is_none_or(|stamp| !disk.is_qcow2 || stamp.is_settled(began));
            (link, stamp)
        });
        let files = stamped.collect();
        Self {
            is_qcow2: disk.is_qcow2,
            files,
            is_settled,
        }
        .needing(earlier.filter(|_| !whole))
    }

    /// Of a disk that does not answer.
    pub fn unknown(disk: &Disk, earlier: Option<&Self>) -> Self {
        let files = vec![(Link::unknown(disk.path.clone()), None)];
        Self {
            is_qcow2: disk.is_qcow2,
            files,
            is_settled: false,
        }
        .needing(earlier)
    }

    /// A disk that cannot be followed still needs what it needed.
    fn needing(mut self, earlier: Option<&Self>) -> Self {
        for file in earlier.iter().flat_map(|earlier| &earlier.files[1..]) {
            if self.links().all(|link| link.path != file.0.path) {
                self.files.push(file.clone());
            }
        }
        self
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.files.iter().map(|(link, _)| link)
    }

    /// Whether following it again would find the same. Blocks, unless the disk did not answer last time.
    pub fn stands(&self, images: &mut Images) -> bool {
        let (link, then) = &self.files[0];
        // What a guest writes to a raw disk leads to no other file.
        let is_same = |now: Option<Stamp>| now == *then || (!self.is_qcow2 && probe::link(link.path.clone()) == *link);
        let mut below = self.files[1..].iter();
        self.is_settled
            && stamp(&link.path).is_ok_and(is_same)
            && below.all(|(link, then)| {
                *images
                    .entry(link.path.clone())
                    .or_insert_with(|| stamp(&link.path).ok().flatten())
                    == *then
            })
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
                path: HostPath::try_from(&*folder.path().join(file)).unwrap(),
                is_qcow2,
            };
            let settled = |_| {
                std::thread::sleep(Duration::from_millis(20));
                Some(Chain::follow(&disk, None)).filter(|chain| chain.stands(&mut Images::new()))
            };
            let chain = (0..100).find_map(settled).unwrap();
            assert!(sh(change));
            assert_eq!(chain.stands(&mut Images::new()), stands, "{file} after {change}");
        }
    }
}
