//! The system lab: a libvirtd that runs as root, in mount and network namespaces of its own.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::libvirtd::GuestStart;
use super::{Kind, Lab, is_root, require};
use crate::process::run;
use crate::wait::wait_until;

/// The namespace has no way out, so NAT leads nowhere. DNS is off because dnsmasq would have nobody to ask.
const DEFAULT_NETWORK: &str = "\
<network>
  <name>default</name>
  <forward mode='nat'/>
  <bridge name='virbr0' stp='off'/>
  <dns enable='no'/>
  <ip address='192.168.122.1' prefix='24'>
    <dhcp><range start='192.168.122.2' end='192.168.122.254'/></dhcp>
  </ip>
</network>";

impl Lab {
    /// A root libvirtd whose guests run as `libvirt-qemu`, with the network `default` on 192.168.122.0/24.
    pub fn system() -> Self {
        assert!(
            is_root(),
            "a system lab needs root. scripts/test runs the end-to-end tests with sudo"
        );
        require(&["unshare", "nsenter", "ip", "dnsmasq", "iptables"]);
        let lab = Self::empty(Kind::System);

        lab.enter_namespaces(include_str!("namespaces.sh"));

        lab.launch(&["virtlogd"]);
        wait_until("virtlogd listens", || {
            lab.dir().join("run/libvirt/virtlogd-sock").exists()
        });
        lab.first_start(GuestStart::Stock);
        let network = lab.write(lab.dir().join("default.xml"), DEFAULT_NETWORK);
        lab.virsh(&[&format!(
            "net-define {}; net-autostart default; net-start default",
            network.display()
        )])
        .ok();
        lab
    }

    /// Mounts a tmpfs of `size` bytes on the folder `name`, which is created if need be. System labs only.
    #[track_caller]
    pub fn mount_tmpfs(&self, name: impl AsRef<Path>, size: u64) -> PathBuf {
        self.require_system();
        let path = self.mkdir(name);
        run(self
            .command("mount")
            .args(["-t", "tmpfs", "-o", &format!("size={size},mode=755"), "tmpfs"])
            .arg(&path))
        .ok();
        path
    }

    #[track_caller]
    pub fn unmount(&self, name: impl AsRef<Path>) {
        self.require_system();
        run(self.command("umount").arg(name.as_ref())).ok();
    }

    /// A block device backed by `file`, for as long as the lab lasts. System labs only.
    #[track_caller]
    pub fn loop_device(&self, file: impl AsRef<Path>) -> PathBuf {
        self.require_system();
        let device = run(self.command("losetup").args(["--find", "--show"]).arg(file.as_ref()))
            .ok()
            .text();
        // Loop devices belong to the whole host. One that is detached while open goes away at its last close.
        let handle = File::open(&device).expect("open a new loop device");
        self.0.loop_devices.lock().unwrap().push(handle);
        run(self.command("losetup").args(["--detach", &device])).ok();
        device.into()
    }

    /// Runs `work` where the sockets that it opens belong to the lab's network.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let Some(holder) = self.0.namespaces.get() else {
            return work();
        };
        let namespace = File::open(format!("/proc/{holder}/ns/net")).expect("open the lab's network namespace");
        let enter_and_work = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).expect("enter it");
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join()).unwrap_or_else(|p| std::panic::resume_unwind(p))
    }

    #[track_caller]
    fn require_system(&self) {
        assert!(self.0.kind == Kind::System, "only a system lab can do this");
    }
}
