//! The folders in which libvirt keeps its definitions, and which domains' files in them have changed.
//!
//! The kernel queues a notice before the write that caused it returns, and the queue is read only on demand. So what it
//! tells is never late, and an idle agent is not woken.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use hostler_core::names::HostPath;
use hostler_core::observed::FileId;
use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::host::real::paths;

/// A save image names its domain within this much, and goes on with the guest's memory.
const SAVE_IMAGE_START: u64 = 4 << 10;
/// libvirt reads no larger definition.
const LARGEST_DEFINITION: u64 = 10 << 20;

/// Not each write: saving a guest's memory would fill the queue, and libvirt closes a file before it answers.
const IMAGE_CHANGES: WatchFlags = WatchFlags::CLOSE_WRITE
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE);
/// A close is told only once no process has the file open, and an editor or a child of the writer may keep it.
const DEFINITION_CHANGES: WatchFlags = IMAGE_CHANGES.union(WatchFlags::MODIFY);

#[derive(Clone)]
pub struct Folders {
    persistent: PathBuf,
    live: PathBuf,
    /// It may be a mount that hangs, so it is touched only for a domain that has a file there.
    save_images: PathBuf,
}

/// What libvirt keeps across a boot of the host.
#[derive(Clone, Copy, Debug)]
pub enum Kept {
    /// An earlier one that came back would disagree with the record.
    Definitions,
    /// Memory that came back would be restored over disks that the guest has written to since.
    SavedMemory,
}

/// The text of each file that a domain has.
pub struct Files {
    pub persistent: Option<String>,
    pub live: Option<String>,
    pub save_image: Option<String>,
}

impl Files {
    /// How many of the two folders of definitions have a file for the domain.
    pub fn definition_count(&self) -> usize {
        self.persistent.iter().chain(&self.live).count()
    }
}

pub struct Watch {
    queue: OwnedFd,
    folders: Folders,
    ids: [FileId; 2],
}

fn domain_of(file: &str) -> Option<String> {
    file.strip_suffix(".xml")
        .or(file.strip_suffix(".save"))
        .map(str::to_owned)
}

/// `None` if there is no such file. One with another name elsewhere can change without a notice, so it is an error.
fn read(file: &Path, limit: u64) -> io::Result<Option<String>> {
    let file = match File::options()
        .read(true)
        .custom_flags(OFlags::NOFOLLOW.bits() as i32)
        .open(file)
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    if file.metadata()?.nlink() > 1 {
        return Err(io::ErrorKind::TooManyLinks.into());
    }
    let mut bytes = Vec::with_capacity(32 << 10);
    file.take(limit).read_to_end(&mut bytes)?;
    let text = String::from_utf8(bytes).unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into());
    Ok(Some(text))
}

fn read_definition(folder: &Path, name: &str) -> io::Result<Option<String>> {
    read(&folder.join(format!("{name}.xml")), LARGEST_DEFINITION)
}

/// Where a local libvirt keeps the state of each TPM.
pub fn tpm_folder(uri: &str) -> Option<HostPath> {
    let definitions = Folders::of(uri)?.persistent;
    if definitions.starts_with("/etc") {
        return "/var/lib/libvirt/swtpm".parse().ok();
    }
    HostPath::try_from(&*definitions.join("swtpm")).ok()
}

impl Folders {
    /// Where a local libvirt keeps them unless it was built or started otherwise. It is a guess, to be checked.
    pub fn of(uri: &str) -> Option<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let in_home = |folder| variable("HOME").map(|home| home.join(folder));
        match uri.split('?').next()? {
            "qemu:///system" | "qemu+unix:///system" => Some(Self {
                persistent: "/etc/libvirt/qemu".into(),
                live: "/run/libvirt/qemu".into(),
                save_images: "/var/lib/libvirt/qemu/save".into(),
            }),
            "qemu:///session" | "qemu+unix:///session" => {
                let persistent = variable("XDG_CONFIG_HOME").or(in_home(".config"))?.join("libvirt/qemu");
                let live = variable("XDG_RUNTIME_DIR")
                    .or(in_home(".cache"))?
                    .join("libvirt/qemu/run");
                Some(Self {
                    save_images: persistent.join("save"),
                    persistent,
                    live,
                })
            }
            _ => None,
        }
    }

    /// libvirt flushes what it writes into a file, but not that it has made, renamed or removed one.
    pub fn flush(&self, kept: Kept) -> io::Result<()> {
        let folder = match kept {
            Kept::Definitions => &self.persistent,
            Kept::SavedMemory => &self.save_images,
        };
        File::open(folder)?.sync_all()
    }

    /// The persistent definition, as libvirt last wrote it.
    pub fn definition_of(&self, name: &str) -> Option<String> {
        read_definition(&self.persistent, name).ok()?
    }

    /// What libvirt last wrote about an active domain.
    pub fn status_of(&self, name: &str) -> Option<String> {
        read_definition(&self.live, name).ok()?
    }

    fn ids(&self) -> io::Result<[FileId; 2]> {
        Ok([self.persistent.metadata()?, self.live.metadata()?].map(|folder| paths::id_of(&folder)))
    }

    /// Begins to watch, and gives the domains that have a definition's file by then.
    pub fn watch(&self) -> io::Result<(Watch, BTreeSet<String>)> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let watch = Watch {
            queue,
            folders: self.clone(),
            ids: self.ids()?,
        };
        inotify::add_watch(&watch.queue, &self.persistent, DEFINITION_CHANGES)?;
        inotify::add_watch(&watch.queue, &self.live, DEFINITION_CHANGES)?;
        let mut names = BTreeSet::new();
        for entry in self.persistent.read_dir()?.chain(self.live.read_dir()?) {
            names.extend(domain_of(&entry?.file_name().to_string_lossy()));
        }
        Ok((watch, names))
    }
}

impl Watch {
    /// Reads a domain's files. Any later change of one is told by [`Watch::changed`].
    pub fn files(&self, name: &str, has_save_image: bool) -> io::Result<Files> {
        let Folders {
            persistent,
            live,
            save_images,
        } = &self.folders;
        let mut files = Files {
            persistent: read_definition(persistent, name)?,
            live: read_definition(live, name)?,
            save_image: None,
        };
        if has_save_image {
            inotify::add_watch(&self.queue, save_images, IMAGE_CHANGES)?;
            files.save_image = read(&save_images.join(format!("{name}.save")), SAVE_IMAGE_START)?;
        }
        Ok(files)
    }

    /// The domains whose files have changed since the last call. `None` if that cannot be told, now or later.
    pub fn changed(&self) -> Option<BTreeSet<String>> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut notices = inotify::Reader::new(&self.queue, &mut buffer);
        let mut names = BTreeSet::new();
        loop {
            let notice = match notices.next() {
                Ok(notice) => notice,
                Err(Errno::AGAIN) => break,
                Err(_) => return None,
            };
            let some_are_lost = notice
                .events()
                .intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::IGNORED);
            if some_are_lost {
                return None;
            }
            names.extend(notice.file_name().and_then(|file| domain_of(&file.to_string_lossy())));
        }
        // A folder that is moved aside or mounted over sends no notice.
        self.folders.ids().is_ok_and(|ids| ids == self.ids).then_some(names)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::process::Command;

    use super::*;

    fn folders(root: &Path) -> Folders {
        let [persistent, live, save_images] = ["persistent", "live", "images"].map(|name| root.join(name));
        [&persistent, &live, &save_images]
            .iter()
            .for_each(|folder| fs::create_dir(folder).unwrap());
        Folders {
            persistent,
            live,
            save_images,
        }
    }

    fn names<const N: usize>(names: [&str; N]) -> Option<BTreeSet<String>> {
        Some(names.map(str::to_owned).into())
    }

    /// A file that this process wrote could pass to the child of another test, and be closed at any later time.
    fn sh(folder: &Path, script: &str) {
        assert!(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(folder)
                .status()
                .unwrap()
                .success()
        );
    }

    #[test]
    fn each_way_of_changing_a_file_names_its_domain_at_once_and_only_once() {
        let root = tempfile::tempdir().unwrap();
        let folders = folders(root.path());
        sh(
            root.path(),
            "touch persistent/gone.xml persistent/edited.xml persistent/same.xml images/asleep.save",
        );
        let (watch, present) = folders.watch().unwrap();
        assert_eq!(Some(present), names(["gone", "edited", "same"]));
        watch.files("asleep", true).unwrap();

        let changes = "rm persistent/gone.xml; printf more >persistent/edited.xml; echo other >images/asleep.save
            touch live/other.pid live/a.b.xml.new; mv live/a.b.xml.new live/a.b.xml";
        sh(root.path(), changes);
        assert_eq!(watch.changed(), names(["gone", "edited", "a.b", "asleep"]));
        assert_eq!(
            watch.files("edited", false).unwrap().persistent.as_deref(),
            Some("more")
        );
        assert_eq!(watch.changed(), names([]));
    }

    #[test]
    fn a_definition_that_is_written_and_kept_open_names_its_domain() {
        let root = tempfile::tempdir().unwrap();
        let folders = folders(root.path());
        let open = [folders.persistent.join("persistent.xml"), folders.live.join("live.xml")]
            .map(|it| File::create(it).unwrap());
        let watch = folders.watch().unwrap().0;
        open.iter().for_each(|mut file| file.write_all(b"more").unwrap());
        assert_eq!(watch.changed(), names(["persistent", "live"]));
    }

    #[test]
    fn a_file_that_could_be_changed_from_another_folder_is_not_read() {
        let root = tempfile::tempdir().unwrap();
        let (folders, elsewhere) = (folders(root.path()), root.path().join("elsewhere"));
        fs::write(&elsewhere, "").unwrap();
        let watch = folders.watch().unwrap().0;
        std::os::unix::fs::symlink(&elsewhere, folders.persistent.join("soft.xml")).unwrap();
        assert!(watch.files("soft", false).is_err());
        fs::hard_link(&elsewhere, folders.persistent.join("hard.xml")).unwrap();
        assert!(watch.files("hard", false).is_err());
    }

    #[test]
    fn a_folder_that_is_replaced_or_a_queue_that_overflows_ends_the_watch() {
        let root = tempfile::tempdir().unwrap();
        let folders = folders(root.path());
        let most: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        let removed = || fs::remove_dir(&folders.live).unwrap();
        let moved = || fs::rename(&folders.live, root.path().join("aside")).unwrap();
        // The kernel merges a notice into an equal one before it, so these take turns.
        let flooded = || {
            let files = ["one", "two"].map(|name| File::create(folders.persistent.join(name)).unwrap());
            files
                .iter()
                .cycle()
                .take(most + 1)
                .for_each(|mut file| file.write_all(b".").unwrap());
        };
        for upset in [&removed as &dyn Fn(), &moved, &flooded] {
            let watch = folders.watch().unwrap().0;
            upset();
            fs::create_dir_all(&folders.live).unwrap();
            assert_eq!(watch.changed(), None);
        }
    }
}
