//! What the guest of one domain does by itself.

use hostler_core::domain::{Pause, State};
use hostler_core::power::Cause;
use hostlerd::host::HostError;

use crate::behaviour::Behaviour;
use crate::machine::{Counts, Machine};
use crate::shared::Shared;

/// All but [`GuestControl::counts`] need a guest with a QEMU process.
pub struct GuestControl<'a> {
    shared: &'a Shared,
    name: &'a str,
}

impl<'a> GuestControl<'a> {
    pub(crate) fn new(shared: &'a Shared, name: &'a str) -> Self {
        Self { shared, name }
    }

    pub fn counts(&self) -> Counts {
        self.shared.with(|machine| machine.domains.counts(self.name))
    }

    /// Changes how it behaves until its next cold boot, when its image decides again.
    #[track_caller]
    pub fn change(&self, change: impl FnOnce(&mut Behaviour)) {
        self.must(|machine| {
            let guest = machine.domains.active_guest_mut(self.name)?;
            let mut behaviour = guest.behaviour();
            change(&mut behaviour);
            guest.set_behaviour(behaviour);
            Ok(())
        });
    }

    /// Whether its guest agent has frozen its filesystems. Without a guest, nothing is frozen.
    pub fn is_frozen(&self) -> bool {
        self.shared.with(|machine| {
            machine
                .domains
                .active_guest(self.name)
                .is_some_and(|guest| guest.is_frozen)
        })
    }

    /// Prints a line on its console.
    #[track_caller]
    pub fn print(&self, line: &str) {
        self.must(|machine| {
            let guest = machine.domains.active_guest_mut(self.name)?;
            guest.print_line(&mut machine.files, line);
            Ok(())
        });
    }

    /// Writes `text` to the disk in the drive `target`. `Files::read_disk` reads it back.
    #[track_caller]
    pub fn write(&self, target: &str, text: &str) {
        self.must(|machine| {
            let guest = machine.domains.active_guest_mut(self.name)?;
            let path = guest.definition().drive(target).and_then(|drive| drive.path.as_ref());
            let path = path.ok_or_else(|| HostError::failed(format!("it has no disk in {target}")))?;
            machine.files.write_to_disk(path, text.as_bytes())
        });
    }

    /// Mounts a filesystem from the drive `target`, which its guest agent then reports. That does not keep it from
    /// letting go of the disk, just as on Linux.
    #[track_caller]
    pub fn mount(&self, target: &str, mount_point: &str) {
        self.must(|machine| machine.domains.active_guest_mut(self.name)?.mount(target, mount_point));
    }

    #[track_caller]
    pub fn unmount(&self, target: &str) {
        self.must(|machine| machine.domains.active_guest_mut(self.name)?.unmount(target));
    }

    /// From then on, QEMU does not save the guest's memory.
    #[track_caller]
    pub fn mount_9p_share(&self, tag: &str) {
        self.must(|machine| {
            machine.domains.active_guest_mut(self.name)?.mount_9p_share(tag);
            Ok(())
        });
    }

    /// Shuts down cleanly, at once.
    #[track_caller]
    pub fn power_off(&self) {
        self.must(|machine| {
            machine.domains.active_guest_mut(self.name)?;
            machine.domains.finish_shutdown(self.name);
            Ok(())
        });
    }

    /// It stays in the state `shutting-down` until [`GuestControl::power_off`] or a power cut.
    #[track_caller]
    pub fn begin_shutdown(&self) {
        self.enter(State::ShuttingDown, None);
    }

    /// QEMU halts it, and libvirt does not know why. That is how a panic begins.
    #[track_caller]
    pub fn halt(&self) {
        self.enter(State::Paused, None);
    }

    #[track_caller]
    pub fn crash(&self) {
        self.enter(State::Crashed, None);
    }

    /// Its QEMU ends without a word, as when the kernel runs out of memory.
    #[track_caller]
    pub fn kill_qemu(&self) {
        self.must(|machine| {
            machine.domains.active_guest_mut(self.name)?;
            machine.domains.end_guest(self.name, Cause::Crashed);
            Ok(())
        });
    }

    /// Suspends itself to memory.
    #[track_caller]
    pub fn sleep(&self) {
        self.enter(State::Suspended, None);
    }

    /// QEMU pauses it. It cannot be resumed while the host has no free space.
    #[track_caller]
    pub fn hit_io_error(&self) {
        self.enter(State::Paused, Some(Pause::IoError));
    }

    #[track_caller]
    fn enter(&self, state: State, pause: Option<Pause>) {
        self.must(|machine| machine.domains.enter(self.name, state, pause));
    }

    #[track_caller]
    fn must(&self, work: impl FnOnce(&mut Machine) -> Result<(), HostError>) {
        if let Err(error) = self.shared.with(work) {
            panic!("the guest of `{}` cannot do that: {error:?}", self.name);
        }
    }
}
