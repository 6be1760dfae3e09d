//! The stage on a real libvirtd with real guests.
//!
//! The real host runs in this process, outside the lab's namespaces. It reaches libvirtd by its socket, and the lab's
//! own folder has the same path on both sides. No case may have it connect to a guest's address.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::capabilities::Accelerator;
use hostler_core::names::HostPath;
use hostler_core::observed::HostConfig;
use hostler_core::units::Size;
use hostler_tests::{Filesystem, Guest, HttpServer, Lab, MIB};
use hostlerd::host::DESCRIPTION_FILE;
use hostlerd::host::real::{RealHost, RealHostOptions};

use crate::scene::Scene;
use crate::stage::{GuestAct, Libvirtd, Stage, System};

struct RealStage {
    lab: Lab,
    server: HttpServer,
}

/// As on a real host, the case shares its network with QEMU.
pub fn run(case: impl AsyncFnOnce(&Scene) + Send) {
    let lab = Lab::system();
    // Building a guest fetches packages, and that network has no way out.
    for system in [System::BootSector, System::Linux, System::LinuxWithSata] {
        std::fs::remove_file(lab.image(guest_with(system))).unwrap();
    }
    lab.in_network(|| run_in(&lab, case));
}

fn run_in(lab: &Lab, case: impl AsyncFnOnce(&Scene)) {
    let state_dir = lab.dir().join("state");
    for folder in ["workspaces", "images", "isos", "tmp"] {
        lab.mkdir(state_dir.join(folder));
    }
    let options = RealHostOptions {
        config: HostConfig {
            hostname: "real".to_owned(),
            state_dir: host_path(&state_dir),
            allowed_paths: vec![host_path(&lab.files())],
            adopt: Vec::new(),
            kept_roots: 1,
            accelerator: Accelerator::Tcg,
            tpm_folder: None,
        },
        uri: lab.uri(),
        probe_timeout: Duration::from_secs(60),
        largest_file: Size::mib(1024),
    };
    let stage = RealStage {
        lab: lab.clone(),
        server: HttpServer::on_loopback(),
    };
    // The stage blocks the case's own thread, so the host's events need another.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async {
        let host = Arc::new(RealHost::new(options));
        case(&Scene::new(host, Box::new(stage)).await).await;
    });
    // A call to a libvirtd that has gone may never return.
    runtime.shutdown_background();
}

fn guest_with(system: System) -> Guest {
    match system {
        System::BootSector => Guest::boot_sector("one").into(),
        System::Linux => Guest::linux("one").into(),
        System::LinuxWithSata => Guest::linux("one").generic_kernel().into(),
    }
}

fn host_path(path: &Path) -> HostPath {
    path.try_into().unwrap()
}

impl Stage for RealStage {
    fn image(&self, system: System) -> HostPath {
        host_path(&self.lab.image(guest_with(system)))
    }

    fn iso(&self, label: &str) -> HostPath {
        host_path(&self.lab.iso(label, &[("label", label)]))
    }

    fn make_ext4_disk(&self, path: &HostPath, uuid: &str) {
        self.lab.sparse_file(path, 64 * MIB);
        self.lab.mkfs(path, Filesystem::Ext4, uuid);
    }

    fn make_overlay(&self, path: &HostPath, backing: &HostPath) {
        let script = format!("qemu-img create -q -f qcow2 -F raw -b {backing} {path}");
        self.lab.sh(&script).ok();
    }

    fn make_pool(&self, name: &str, folder: &HostPath) {
        self.lab.mkdir(folder);
        self.lab
            .virsh(&["pool-create-as", name, "dir", "--target", folder])
            .ok();
    }

    fn write(&self, path: &HostPath, text: &str) {
        self.lab.write(path, text);
    }

    fn replace(&self, path: &HostPath, text: &str) {
        let new = self.lab.write(format!("{path}.new"), text);
        std::fs::rename(new, path).unwrap();
    }

    fn read(&self, path: &HostPath) -> String {
        self.lab.read(path)
    }

    fn exists(&self, path: &HostPath) -> bool {
        path.as_path().exists()
    }

    fn lose(&self, path: &HostPath) {
        std::fs::remove_file(path).unwrap();
    }

    fn write_to_disk(&self, path: &HostPath) {
        let format = path.as_path().extension().unwrap().display();
        self.lab
            .sh(&format!("qemu-io -f {format} -c 'write 0 512' {path}"))
            .ok();
    }

    fn plant_untrusted_description(&self, folder: &HostPath) {
        let path = folder.join(DESCRIPTION_FILE);
        self.lab.write(&path, "{}");
        self.lab.sh(&format!("chmod 666 {path}")).ok();
    }

    fn serve(&self, name: &str, text: &str) -> String {
        self.server.serve(name, text)
    }

    fn pause(&self, name: &str) {
        self.lab.virsh(&["suspend", name]).ok();
    }

    fn kill_qemu(&self, name: &str) {
        self.lab.sh(&format!("kill -KILL {}", self.lab.qemu_pid(name))).ok();
    }

    fn undefine(&self, name: &str) {
        self.lab.virsh(&["undefine", name]).ok();
    }

    fn attach(&self, name: &str, element: &str) {
        let file = host_path(&self.lab.write("device.xml", element));
        self.lab
            .virsh(&["attach-device", name, &file, "--live", "--config"])
            .ok();
    }

    fn unbootable_element(&self) -> &'static str {
        // An emulated guest cannot have the host's CPU.
        "<cpu mode='host-passthrough'/>"
    }

    fn has_tpm_state(&self, uuid: &str) -> bool {
        self.lab.reach(format!("/var/lib/libvirt/swtpm/{uuid}")).exists()
    }

    fn in_guest(&self, name: &str, act: GuestAct) {
        match act {
            GuestAct::InstallRefreshScript => {
                let script = "mkdir -p /etc/hostler; cd /etc/hostler; echo '#!/bin/sh' >refresh; chmod +x refresh";
                self.lab.guest_sh(name, script);
            }
            GuestAct::ExpectCallers => {
                let script = "mkdir -p /tmp; nc -ll -p 7 -e cat >/dev/null 2>&1 &";
                self.lab.guest_sh(name, script);
            }
            GuestAct::MountCd => {
                self.lab.guest_sh(name, "mkdir -p /cd; mount -r /dev/sr0 /cd");
            }
            GuestAct::Sleep => {
                self.lab.guest_spawn(name, "echo mem >/sys/power/state");
                self.lab.wait_for_state(name, "pmsuspended");
            }
            GuestAct::Crash => {
                self.lab.guest_spawn(name, "echo c >/proc/sysrq-trigger");
                self.lab.wait_for_state(name, "crashed");
            }
        }
    }

    fn mount_in_guest(&self, name: &str, target: &str, mount_point: &str) {
        // `find-disk` does not know a SATA disk, whose serial is padded with spaces.
        let script = format!(
            "until set -- /dev/disk/by-id/*[-_]{target}*; [ -b \"$1\" ]; do sleep 0.1; done
             mkdir -p '{mount_point}'
             mount \"$1\" '{mount_point}'"
        );
        self.lab.guest_sh(name, &script);
    }

    fn unmount_in_guest(&self, name: &str, _target: &str, mount_point: &str) {
        self.lab.guest_sh(name, &format!("umount '{mount_point}'"));
    }

    fn libvirtd(&self, change: Libvirtd) {
        let signal = |name: &str| {
            self.lab.sh(&format!("kill -{name} {}", self.lab.libvirtd_pid())).ok();
        };
        match change {
            Libvirtd::Stop => self.lab.stop_libvirtd(),
            Libvirtd::Start => self.lab.start_libvirtd(),
            Libvirtd::Freeze => signal("STOP"),
            Libvirtd::Thaw => signal("CONT"),
        }
    }
}
