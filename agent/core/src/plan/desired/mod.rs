//! What a workspace should be: its record, its persistent definition, and the files that those need.
//!
//! Each function here takes a [`Desired`] and gives the next. None asks policy, and none knows of steps. A verb begins
//! with one from [`open`], and passes it through those that it needs.

pub mod capture;
pub mod cleanup;
pub mod coverage;
pub mod devices;
pub mod disks;
pub mod folder;
pub mod image;
pub mod isos;
pub mod media;
pub mod moving;
pub mod offspring;
pub mod open;
pub mod original;
pub mod platform;
pub mod rebuilding;
mod rewrite;
pub mod root;
pub mod seed;
pub mod settings;
mod sharing;
mod slots;
pub mod snapshots;
pub mod spec;
mod state;
mod take_in;

pub use self::rewrite::{Base, EditedSetting, Rewrite};
pub use self::state::{Capture, Desired, Disposition, NewFile, OwnMedium, Publication, RootChange, StateChange};
