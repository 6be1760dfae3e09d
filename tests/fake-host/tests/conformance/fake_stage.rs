//! The stage on the fake host.

use std::cell::Cell;
use std::sync::Arc;

use hostler_core::names::HostPath;
use hostler_fake_host::{Behaviour, CloudInit, FakeFile, FakeHost, Trust};
use hostlerd::host::Moment;

use crate::scene::Scene;
use crate::stage::{GuestAct, Libvirtd, Stage, System};

struct FakeStage {
    host: Arc<FakeHost>,
    images: Cell<u32>,
}

pub fn run(case: impl AsyncFnOnce(&Scene)) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let host = Arc::new(FakeHost::new(FakeHost::default_config()));
        let stage = FakeStage {
            host: host.clone(),
            images: Cell::new(0),
        };
        case(&Scene::new(host, Box::new(stage)).await).await;
    });
}

impl FakeStage {
    fn put(&self, name: &str, file: FakeFile) -> HostPath {
        let path = format!("/srv/{name}");
        self.host.files().put(&path, file);
        path.parse().unwrap()
    }
}

impl Stage for FakeStage {
    fn image(&self, system: System) -> HostPath {
        let is_linux = matches!(system, System::Linux | System::LinuxWithSata);
        let guest = Behaviour {
            has_agent: is_linux,
            releases_disks: is_linux,
            takes_secrets: false,
            cloud_init: CloudInit::Unseen,
            ..Behaviour::default()
        };
        self.images.set(self.images.get() + 1);
        let name = format!("image-{}.raw", self.images.get());
        self.put(&name, FakeFile::image(&name).with_guest(guest))
    }

    fn iso(&self, label: &str) -> HostPath {
        self.put(&format!("{label}.iso"), FakeFile::with_bytes(label))
    }

    fn make_ext4_disk(&self, path: &HostPath, uuid: &str) {
        self.host.files().put(path, FakeFile::ext4_disk(uuid));
    }

    fn make_overlay(&self, path: &HostPath, backing: &HostPath) {
        let size = self.host.files().get(backing).unwrap().size();
        self.host.files().put(path, FakeFile::overlay(backing).with_size(size));
    }

    fn make_pool(&self, name: &str, folder: &HostPath) {
        self.host.virsh().pool_create(name, folder);
    }

    fn write(&self, path: &HostPath, text: &str) {
        self.host.files().put(path, FakeFile::with_bytes(text));
    }

    fn replace(&self, path: &HostPath, text: &str) {
        self.host.files().put(path, FakeFile::with_bytes(text));
    }

    fn read(&self, path: &HostPath) -> String {
        self.host.files().get(path).unwrap().text()
    }

    fn exists(&self, path: &HostPath) -> bool {
        self.host.files().exists(path)
    }

    fn lose(&self, path: &HostPath) {
        self.host.files().lose(path);
    }

    fn write_to_disk(&self, path: &HostPath) {
        self.host.files().append(path, "data");
    }

    fn plant_untrusted_description(&self, folder: &HostPath) {
        self.host.files().plant_description(folder, "{}", Trust::Untrusted);
    }

    fn serve(&self, name: &str, text: &str) -> String {
        let url = format!("http://localhost/{name}");
        self.host.files().serve(&url, FakeFile::with_bytes(text));
        url
    }

    fn pause(&self, name: &str) {
        self.host.virsh().suspend(name);
    }

    fn kill_qemu(&self, name: &str) {
        self.host.guest(name).kill_qemu();
    }

    fn undefine(&self, name: &str) {
        self.host.virsh().undefine(name);
    }

    fn attach(&self, name: &str, element: &str) {
        self.host.virsh().attach(name, element);
    }

    fn unbootable_element(&self) -> &'static str {
        let element = "<cpu mode='host-passthrough'/>";
        self.host.libvirtd().reject(element, Moment::Boot);
        element
    }

    fn has_tpm_state(&self, uuid: &str) -> bool {
        self.host.virsh().has_tpm_state(uuid)
    }

    fn in_guest(&self, name: &str, act: GuestAct) {
        let guest = self.host.guest(name);
        match act {
            GuestAct::InstallRefreshScript => guest.change(|behaviour| behaviour.takes_secrets = true),
            // Every fake guest does.
            GuestAct::ExpectCallers => {}
            GuestAct::MountCd => guest.change(|behaviour| behaviour.locks_trays = true),
            GuestAct::Sleep => guest.sleep(),
            GuestAct::Crash => guest.crash(),
        }
    }

    fn mount_in_guest(&self, name: &str, target: &str, mount_point: &str) {
        self.host.guest(name).mount(target, mount_point);
    }

    fn unmount_in_guest(&self, name: &str, target: &str, _mount_point: &str) {
        self.host.guest(name).unmount(target);
    }

    fn libvirtd(&self, change: Libvirtd) {
        let libvirtd = self.host.libvirtd();
        match change {
            Libvirtd::Stop => libvirtd.stop(),
            Libvirtd::Freeze => libvirtd.freeze(),
            Libvirtd::Start | Libvirtd::Thaw => libvirtd.start(),
        }
    }
}
