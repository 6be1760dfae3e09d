//! The guests that tests boot, and how each gets into a lab as a disk image.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use base64::prelude::*;

use crate::{Lab, MIB, cache, settings};

/// On the console once a guest has booted and hears the power button.
pub const READY: &str = "guest ready";
/// On the console for each press that a guest hears.
pub const POWER_BUTTON: &str = "power button";
/// On the console just before a guest powers itself off.
pub const CLEAN_SHUTDOWN: &str = "clean shutdown";

#[derive(Clone, Debug)]
pub enum Guest {
    /// An empty disk of 1 MiB. It never becomes ready, and ignores the power button and PCI unplug.
    Deaf,
    BootSector(BootSector),
    TinyLinux(TinyLinux),
    /// Debian 12 with systemd, udev, cloud-init (NoCloud), sshd and the guest agent: a qcow2 image of 2 GiB.
    Debian,
}

impl Guest {
    /// A raw image of 1 MiB that prints `marker: MARKER` and obeys the power button.
    pub fn boot_sector(marker: &str) -> BootSector {
        BootSector {
            marker: marker.to_owned(),
            listens_after: 0,
            stops_after: 0,
        }
    }

    /// A raw image of 64 MiB that prints `marker: MARKER` and runs busybox and the guest agent.
    pub fn linux(marker: &str) -> TinyLinux {
        let (on_boot, on_shutdown) = Default::default();
        TinyLinux {
            marker: marker.to_owned(),
            agent: "answers",
            kernel: "cloud",
            on_boot,
            on_shutdown,
        }
    }

    pub(crate) fn memory_mib(&self) -> u32 {
        match self {
            Self::Deaf | Self::BootSector(_) => 64,
            Self::TinyLinux(_) => 256,
            Self::Debian => 768,
        }
    }
}

#[derive(Clone, Debug)]
pub struct BootSector {
    marker: String,
    listens_after: u32,
    stops_after: u32,
}

impl BootSector {
    /// Presses are lost, and the ready line is held back, for this long after boot.
    pub fn listens_after(self, seconds: u32) -> Self {
        Self {
            listens_after: seconds,
            ..self
        }
    }

    /// The time from the first press to power-off. Each further press is still printed.
    pub fn stops_after(self, seconds: u32) -> Self {
        Self {
            stops_after: seconds,
            ..self
        }
    }
}

#[derive(Clone, Debug)]
pub struct TinyLinux {
    marker: String,
    agent: &'static str,
    kernel: &'static str,
    on_boot: String,
    on_shutdown: String,
}

impl TinyLinux {
    /// Where the guest's init looks for its settings: between the partition table and the first partition.
    const SETTINGS_OFFSET: u64 = 32 << 10;
    const SETTINGS_ROOM: usize = 32 << 10;

    pub fn without_agent(self) -> Self {
        Self {
            agent: "absent",
            ..self
        }
    }

    /// The guest opens the agent's port, so libvirt sees it connected, but never answers.
    pub fn mute_agent(self) -> Self {
        Self { agent: "mute", ..self }
    }

    /// The guest agent has `guest-exec` disabled, as on RHEL and its rebuilds.
    pub fn agent_without_exec(self) -> Self {
        Self {
            agent: "without-exec",
            ..self
        }
    }

    /// Debian's ordinary kernel, which boots slower than the cloud one but has 9p and SATA.
    pub fn generic_kernel(self) -> Self {
        Self {
            kernel: "generic",
            ..self
        }
    }

    /// A script for every boot. It prints to the console, and the power button and the agent wait for its end.
    pub fn on_boot(self, script: &str) -> Self {
        Self {
            on_boot: script.to_owned(),
            ..self
        }
    }

    /// A script for every clean shutdown, run while the disks are still mounted.
    pub fn on_shutdown(self, script: &str) -> Self {
        Self {
            on_shutdown: script.to_owned(),
            ..self
        }
    }

    fn settings(&self) -> String {
        let marker = self.marker.replace('\'', r"'\''");
        let mut text = format!("# settings\nmarker='{marker}' agent={}\n", self.agent);
        for (name, script) in [("on-boot", &self.on_boot), ("on-shutdown", &self.on_shutdown)] {
            if !script.is_empty() {
                text += &format!("echo {} | base64 -d >/etc/{name}\n", BASE64_STANDARD.encode(script));
            }
        }
        assert!(text.len() <= Self::SETTINGS_ROOM, "the guest's scripts are too long");
        text
    }
}

impl From<BootSector> for Guest {
    fn from(guest: BootSector) -> Self {
        Self::BootSector(guest)
    }
}

impl From<TinyLinux> for Guest {
    fn from(guest: TinyLinux) -> Self {
        Self::TinyLinux(guest)
    }
}

impl Lab {
    /// A new copy of the guest's image in `files()`. Equal guests give equal bytes.
    pub fn image(&self, guest: impl Into<Guest>) -> PathBuf {
        let name = |extension| format!("image-{}.{extension}", self.next_number());
        match guest.into() {
            Guest::Deaf => self.sparse_file(name("raw"), MIB),
            Guest::BootSector(BootSector {
                marker,
                listens_after,
                stops_after,
            }) => {
                let built = cache::build(
                    "boot-sector",
                    &[&marker, &listens_after.to_string(), &stops_after.to_string()],
                );
                self.copy_in(built.join("disk"), name("raw"))
            }
            Guest::TinyLinux(guest) => {
                let image = self.copy_in(cache::build("tiny-linux", &[guest.kernel]).join("disk"), name("raw"));
                let file = OpenOptions::new().write(true).open(&image).expect("open a new image");
                file.write_all_at(guest.settings().as_bytes(), TinyLinux::SETTINGS_OFFSET)
                    .expect("write its settings");
                image
            }
            Guest::Debian => self.copy_in(cache::build("debian", &[]).join("disk"), name("qcow2")),
        }
    }

    /// Copies of the tiny Linux guest's kernel and initramfs. Boot them with `console=ttyS0 quiet no_timer_check`.
    pub fn kernel_and_initramfs(&self) -> (PathBuf, PathBuf) {
        let built = cache::build("tiny-linux", &["cloud"]);
        ["kernel", "initramfs"]
            .map(|name| self.copy_in(built.join(name), name))
            .into()
    }

    /// A CD with Debian's `ignition` and its libraries, which the tiny Linux guest can run.
    pub fn ignition_cd(&self) -> PathBuf {
        self.copy_in(cache::build("ignition", &[]).join("disk"), "ignition.iso")
    }

    /// Writes a spec for `guest` into `files()`: its image, one CPU, enough memory and no network, under `extra`.
    #[track_caller]
    pub fn spec(&self, name: &str, guest: impl Into<Guest>, extra: &str) -> PathBuf {
        let guest = guest.into();
        let memory = format!("{}MiB", guest.memory_mib());
        let image = self.image(guest).display().to_string();
        let defaults = toml::toml! {
            image = image
            cpus = 1
            memory = memory
            networks = []
        };
        self.write(name, settings::merged(defaults, extra))
    }
}
