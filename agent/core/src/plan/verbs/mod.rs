//! One file for each verb: its ceiling, what it must observe, and what it wants.

mod adopt;
mod attach_disk;
mod choose;
mod contract;
mod delete;
mod described;
mod detach_disk;
mod eject_iso;
mod insert_iso;
mod label;
mod prune_images;
mod put;
mod rebuild;
mod release;
mod remove_iso;
mod resize_disk;
mod restart;
mod rollback;
mod start;
mod stop;
mod update;

pub use self::choose::of;
pub use self::contract::{Filesystems, Needs, VerbPlanner};
pub use self::described::intent;
