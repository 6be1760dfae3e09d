//! The one part of the agent that removes and merges files which hold data.
//!
//! It acts only on what a plan has released, and looks afresh at what still needs a file. What cannot be seen counts as
//! needing it.
//!
//! | Part | Collects |
//! |---|---|
//! | `stores` | Images and ISOs |
//! | `files` | A workspace's roots, disks, layers and media |
//! | `merges` | The layers that no snapshot needs by themselves |

mod files;
mod merges;
mod stores;

use std::sync::Arc;

pub use self::files::{FileCollector, Holder};
pub use self::merges::Merger;
pub use self::stores::{Removal, StoreCollector};
use super::descriptions::Descriptions;
use super::registry::Registry;
use crate::host::Host;
use crate::journal::Journal;

#[derive(Clone)]
pub struct Collector {
    pub stores: StoreCollector,
    pub files: FileCollector,
    pub merges: Merger,
}

impl Collector {
    pub fn new(host: Arc<dyn Host>, journal: Journal, registry: Registry, descriptions: Descriptions) -> Self {
        let files = FileCollector::new(host.clone(), journal.clone());
        Self {
            stores: StoreCollector::new(host.clone(), journal.clone(), registry, descriptions.clone()),
            merges: Merger::new(host, journal, descriptions, files.clone()),
            files,
        }
    }
}
