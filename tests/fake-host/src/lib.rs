//! A host in memory. [`FakeHost`] implements [`hostlerd::host::Host`], and behaves as the real host does: the
//! conformance suite in this package runs against both.
//!
//! It does no I/O and uses only tokio's clock, so a test with `start_paused` waits for nothing. A test keeps it in an
//! `Arc`, and it outlives the agents that use it.
//!
//! ```text
//! let host = Arc::new(FakeHost::new(FakeHost::default_config()));
//! host.files().put("/srv/good.img", FakeFile::image("good"));
//! host.files().put("/srv/deaf.img", FakeFile::image("deaf").with_guest(Behaviour::deaf()));
//! // An agent starts the workspace `w`.
//! host.virsh().suspend("w");
//! assert_eq!(host.virsh().state("w"), State::Paused);
//! assert_eq!(host.guest("w").counts().boots, 1);
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Put, lose, list, back up and restore files; mount a folder; serve a URL; plant a description | [`FakeHost::files`], [`FakeFile`] |
//! | Choose how the guest on an image behaves | [`FakeFile::with_guest`], [`Behaviour`] |
//! | Act as another tool, and read states and definitions | [`FakeHost::virsh`], [`foreign_domain`] |
//! | Act as a guest, and count its boots and power cuts | [`FakeHost::guest`] |
//! | Stop, freeze and start libvirtd, and have it reject definitions | [`FakeHost::libvirtd`] |
//! | Take a feature from the host, or give it another libvirt or a security driver | [`FakeHost::change_capabilities`] |
//! | Reboot the host | [`FakeHost::reboot`] |
//! | Hold a call up until the test releases it | [`FakeHost::hang`] |
//! | Try two futures of one host | [`FakeHost::fork`] |
//!
//! These controls work while libvirtd is stopped, and panic if what they are asked is impossible.
//!
//! It has no symlinks, owners, compressed images or PCI addresses, and a TPM writes no file. Tests of those need the
//! real host.

mod actions;
mod behaviour;
mod controls;
mod file;
mod foreign;
mod hang;
mod host;
mod machine;
mod shared;

pub use self::behaviour::{Behaviour, CloudInit, Delay, READY};
pub use self::controls::{Files, FilesCopy, GuestControl, Libvirtd, Trust, Virsh};
pub use self::file::{FakeFile, Role};
pub use self::foreign::foreign_domain;
pub use self::hang::{Call, Hang};
pub use self::host::FakeHost;
pub use self::machine::Counts;
