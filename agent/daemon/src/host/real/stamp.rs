//! Tells whether a file is as it was, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use hostler_core::observed::FileId;

use super::paths;

/// A file may change again within one tick of the clock that stamps it.
const TICK: Duration = Duration::from_millis(50);

/// Which file a path led to, and when it was last changed. No program can set that time back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    id: FileId,
    size: u64,
    changed: SystemTime,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let since_epoch = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Self {
            id: paths::id_of(metadata),
            size: metadata.len(),
            changed: SystemTime::UNIX_EPOCH + since_epoch,
        }
    }

    pub fn id(&self) -> FileId {
        self.id
    }

    /// Whether any change from `time` on gives another stamp. A block device is written without a new time.
    pub fn is_settled(&self, time: SystemTime) -> bool {
        matches!(self.id, FileId::Inode { .. }) && self.changed + TICK < time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_settled_stamp_differs_after_a_write_that_keeps_the_size_and_the_modification_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let stamp = || Stamp::of(&file.as_file().metadata().unwrap());
        let began = SystemTime::now();
        std::fs::write(&file, "one").unwrap();
        let (before, modified) = (stamp(), file.as_file().metadata().unwrap().modified().unwrap());
        assert!(!before.is_settled(began));
        while !before.is_settled(SystemTime::now()) {
            std::thread::sleep(TICK);
        }
        assert_eq!(stamp(), before);
        std::fs::write(&file, "two").unwrap();
        file.as_file().set_modified(modified).unwrap();
        assert_ne!(stamp(), before);
    }
}
