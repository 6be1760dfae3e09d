//! What the guest of one domain does by itself.

use hostler_core::domain::{Pause, State};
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

    /// Prints a line on its console.
    #[track_caller]
    pub fn print(&self, line: &str) {
        self.must(|machine| {
            let guest = machine.domains.active_guest_mut(self.name)?;
            guest.print_line(&mut machine.files, line);
            Ok(())
        });
    }

    /// Writes `text` to the disk in the drive `target`. `FakeFile::text` reads it back.
    #[track_caller]
    pub fn write(&self, target: &str, text: &str) {
        self.must(|machine| {
            let guest = machine.domains.active_guest_mut(self.name)?;
            let path = guest.definition().drive(target).and_then(|drive| drive.path.as_ref());
            let disk = path.and_then(|path| machine.files.get_mut(path));
            let disk = disk.ok_or_else(|| HostError::failed(format!("it has no disk in {target}")))?;
            disk.append(text.as_bytes());
            Ok(())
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

    #[track_caller]
    pub fn crash(&self) {
        self.enter(State::Crashed, None);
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
