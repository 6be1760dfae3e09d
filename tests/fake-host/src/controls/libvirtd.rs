//! The libvirt daemon. Guests run on whatever happens to it.

use hostlerd::host::Moment;

use crate::machine::Daemon;
use crate::shared::Shared;

pub struct Libvirtd<'a> {
    shared: &'a Shared,
}

impl<'a> Libvirtd<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Self {
        Self { shared }
    }

    /// Until it starts again, each call to it fails at once as unreachable, and events are lost.
    pub fn stop(&self) {
        self.shared.set_daemon(Daemon::Stopped);
    }

    /// Until it starts again, each call to it waits, and fails as unreachable after 15 seconds.
    pub fn freeze(&self) {
        self.shared.set_daemon(Daemon::Frozen);
    }

    /// From that moment on, it rejects each definition whose XML has `text` in it, and says so when it is asked.
    pub fn reject(&self, text: &str, moment: Moment) {
        self.shared.with(|machine| machine.domains.reject(text, moment));
    }

    /// A listener gets a wakeup that names no domain.
    pub fn start(&self) {
        self.shared.set_daemon(Daemon::Running);
    }
}
