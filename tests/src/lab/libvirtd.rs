//! Starts, stops and kills a lab's libvirtd. Guests outlive it, as they do on a real host.

use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::Signal;

use super::{Kind, Lab};
use crate::cache;
use crate::process::signal;
use crate::wait::wait_until;

const LIBVIRTD_CONF: &str = "\
auth_unix_ro = \"none\"
auth_unix_rw = \"none\"
unix_sock_rw_perms = \"0700\"
log_outputs = \"3:stderr\"
";

/// The host's AppArmor or SELinux rules know nothing of a lab's folders. A session daemon may not raise the core limit.
const QEMU_CONF: &str = "\
security_driver = \"none\"
cgroup_controllers = []
max_core = 0
";

/// At each start libvirt asks QEMU for every CPU feature by itself, which is two thirds of the processor time that a
/// small guest's start takes. Without this capability it gets the same answer from one question.
const QUICK_START_CONF: &str = "capability_filters = [\"cpu-unavailable-features\"]\n";

/// How a lab's libvirtd starts a guest.
#[derive(Clone, Copy)]
pub(super) enum GuestStart {
    /// As on any host.
    Stock,
    /// With `QUICK_START_CONF`.
    Quick,
}

impl Lab {
    pub(super) fn first_start(&self, guest_start: GuestStart) {
        let qemu_conf = match guest_start {
            GuestStart::Stock => QEMU_CONF.to_owned(),
            GuestStart::Quick => format!("{QEMU_CONF}{QUICK_START_CONF}"),
        };
        self.write(self.dir().join("cfg/libvirt/libvirtd.conf"), LIBVIRTD_CONF);
        self.write(self.dir().join("cfg/libvirt/qemu.conf"), qemu_conf);

        // Probing QEMU is most of a cold start. libvirt checks what it is handed, and probes again if that is stale.
        let shared = cache::dir(&format!("capabilities-{}", self.0.kind.name()));
        let own = self.mkdir(self.dir().join(match self.0.kind {
            Kind::Session => "cache/libvirt/qemu/cache/capabilities",
            Kind::System => "cache/libvirt/qemu/capabilities",
        }));
        for (name, contents) in cache::small_files(&shared) {
            self.write(own.join(name), contents);
        }
        self.start_libvirtd();
        self.virsh(&["capabilities"]).ok();
        cache::share(&own, &shared);
    }

    /// Starts libvirtd again after it was stopped or killed, and waits until it answers.
    #[track_caller]
    pub fn start_libvirtd(&self) {
        assert!(self.0.libvirtd.lock().unwrap().is_none(), "libvirtd is already running");
        let pid = self.launch(&["libvirtd"]);
        *self.0.libvirtd.lock().unwrap() = Some(pid);
        let socket = self.dir().join("run/libvirt/libvirt-sock");
        wait_until("libvirtd listens", || {
            assert!(exists(pid), "libvirtd ended as it started");
            UnixStream::connect(&socket).is_ok()
        });
        self.virsh(&["list"]).ok();
    }

    #[track_caller]
    pub fn stop_libvirtd(&self) {
        self.end_libvirtd(Signal::TERM);
    }

    #[track_caller]
    pub fn kill_libvirtd(&self) {
        self.end_libvirtd(Signal::KILL);
    }

    #[track_caller]
    pub fn restart_libvirtd(&self) {
        self.stop_libvirtd();
        self.start_libvirtd();
    }

    #[track_caller]
    pub fn libvirtd_pid(&self) -> u32 {
        let pid = *self.0.libvirtd.lock().unwrap();
        pid.expect("libvirtd is not running")
    }

    #[track_caller]
    fn end_libvirtd(&self, how: Signal) {
        let pid = self.libvirtd_pid();
        signal(pid, how);
        wait_until("libvirtd has ended", || !exists(pid));
        *self.0.libvirtd.lock().unwrap() = None;
    }
}

pub(super) fn exists(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}
