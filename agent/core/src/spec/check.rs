//! The rules of a spec that its types alone do not enforce.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::secret_text::is_digest;
use super::{Bus, CloudInit, DiskSpec, Firmware, ImageSource, Machine, Nic, ShareDriver, Spec};
use crate::limits;
use crate::names::{Sensitive, Serial};
use crate::problem::Invalid;
use crate::units::{Size, Span};

fn require(holds: bool, key: &str, message: &str) -> Result<(), Invalid> {
    if holds {
        Ok(())
    } else {
        Err(Invalid::new(message).at(key))
    }
}

fn distinct<T: Ord + Display>(key: &str, what: &str, values: impl IntoIterator<Item = T>) -> Result<(), Invalid> {
    let mut seen = BTreeSet::new();
    match values.into_iter().find_map(|value| seen.replace(value)) {
        Some(twice) => Err(Invalid::new(format!("the {what} `{twice}` is used twice")).at(key)),
        None => Ok(()),
    }
}

impl Spec {
    pub fn check(&self) -> Result<(), Invalid> {
        self.check_image()?;
        require(
            self.cpus.is_none_or(|cpus| (1..=1024).contains(&cpus)),
            "cpus",
            "use 1 to 1024",
        )?;
        require(
            self.memory.is_none_or(|memory| memory >= Size::mib(16)),
            "memory",
            "use at least 16MiB",
        )?;
        limits::size("root_size", self.root_size.map_or(0, |size| size.0), limits::DISK_SIZE)?;
        require(
            self.root_size.is_none_or(|size| size.0 > 0),
            "root_size",
            "it cannot be 0",
        )?;
        require(
            self.cdrom_bus != Some(Bus::Virtio),
            "cdrom_bus",
            "use `scsi`, which is virtio-scsi, or `sata`",
        )?;
        require(
            self.secure_boot != Some(true)
                || (self.firmware != Some(Firmware::Bios) && self.machine != Some(Machine::Pc)),
            "secure_boot",
            "it needs `firmware = \"uefi\"` and `machine = \"q35\"`",
        )?;
        if let Some(storage) = &self.storage {
            require(
                storage.dir.is_none() || storage.pool.is_none(),
                "storage",
                "give only one of `dir` and `pool`",
            )?;
        }
        if let Some(boot) = &self.boot {
            let extras = boot.initrd.is_some() || boot.cmdline.is_some();
            require(
                boot.kernel.is_some() || !extras,
                "boot",
                "`initrd` and `cmdline` need `kernel`",
            )?;
            distinct("boot.order", "device", boot.order.iter().flatten())?;
        }
        if let Some(ready) = &self.ready {
            require(
                ready.console.as_ref().is_none_or(|text| !text.is_empty()),
                "ready.console",
                "it is empty",
            )?;
            require(ready.tcp_port != Some(0), "ready.tcp_port", "use 1 to 65535")?;
            require(
                ready.cloud_init_errors.is_none() || ready.cloud_init.is_some(),
                "ready.cloud_init_errors",
                "it needs `cloud_init = true` beside it",
            )?;
        }
        if let Some(snapshots) = &self.snapshots {
            let is_often = snapshots.every.is_some_and(|every| every < Span::seconds(1));
            require(!is_often, "snapshots.every", "use at least 1s")?;
            let keeps_some = snapshots.keep.is_none_or(|keep| (1..=50).contains(&keep));
            require(keeps_some, "snapshots.keep", "use 1 to 50")?;
        }
        limits::count(
            "labels",
            self.labels.as_ref().map_or(0, |labels| labels.len()),
            limits::LABELS,
        )?;
        self.check_limits()?;
        self.check_devices()?;
        self.check_guest_text()
    }

    fn check_limits(&self) -> Result<(), Invalid> {
        // Both versions of cgroups take this range.
        let has_usable_shares = self.cpu_shares.is_none_or(|shares| (2..=10_000).contains(&shares));
        require(has_usable_shares, "cpu_shares", "use 2 to 10000")?;
        let bandwidth = self.disk_limits.as_ref().and_then(|limits| limits.bandwidth);
        let has_usable_bandwidth = bandwidth.is_none_or(|rate| rate.bytes() <= 1 << 40);
        require(has_usable_bandwidth, "disk_limits.bandwidth", "use at most 1TiB/s")?;
        // libvirt gives `tc` one second's bytes as the burst, which has 32 bits.
        let limits = self.network_limits.clone().unwrap_or_default();
        let mut rates = limits.inbound.into_iter().chain(limits.outbound);
        require(
            rates.all(|rate| rate.bytes() < 1 << 32),
            "network_limits",
            "use less than 4GiB/s",
        )
    }

    fn check_image(&self) -> Result<(), Invalid> {
        let from_url = matches!(self.image, Some(ImageSource::Url(_)));
        let proofs = [
            self.image_sha256.is_some(),
            self.image_sha512.is_some(),
            self.image_checksums.is_some(),
        ];
        let count = proofs.iter().filter(|given| **given).count();
        let keys = "`image_sha256`, `image_sha512` or `image_checksums`";
        require(!from_url || count > 0, "image", &format!("a URL needs {keys}"))?;
        require(count <= 1, "image", &format!("give only one of {keys}"))?;
        require(
            self.image_sha256.is_none() || self.image.is_some(),
            "image_sha256",
            "it needs `image`",
        )?;
        let only_for_url = "it needs an `image` that is a URL";
        require(self.image_sha512.is_none() || from_url, "image_sha512", only_for_url)?;
        require(
            self.image_checksums.is_none() || from_url,
            "image_checksums",
            only_for_url,
        )?;
        require(
            self.image_checksums
                .as_ref()
                .is_none_or(|list| list.public() == list.to_string()),
            "image_checksums",
            "it is shown and kept as it is, so it cannot have a user, a password or a query; give the digest instead",
        )
    }

    fn check_devices(&self) -> Result<(), Invalid> {
        let nics = self.networks.as_deref().unwrap_or_default();
        let shares = self.shares.as_deref().unwrap_or_default();
        let disks = self.disks.as_deref().unwrap_or_default();
        limits::count("networks", nics.len(), limits::DEVICES)?;
        limits::count("shares", shares.len(), limits::DEVICES)?;
        limits::count("cdroms", self.cdroms.as_ref().map_or(0, Vec::len), limits::DEVICES)?;
        limits::count("disks", disks.len(), limits::DISKS)?;
        for (index, nic) in nics.iter().enumerate() {
            nic.check().map_err(|error| error.at(&format!("networks[{index}]")))?;
        }
        for (index, share) in shares.iter().enumerate() {
            let key = format!("shares[{index}]");
            require(share.tag.len() <= 31, &key, "a tag has at most 31 characters")?;
            let enforced = share.read_only != Some(true) || share.driver == Some(ShareDriver::NineP);
            require(enforced, &key, "`read_only` needs `driver = \"9p\"`")?;
        }
        for (index, disk) in disks.iter().enumerate() {
            disk.check().map_err(|error| error.at(&format!("disks[{index}]")))?;
        }
        distinct(
            "networks",
            "MAC address",
            nics.iter().filter_map(|nic| nic.mac.as_ref()),
        )?;
        distinct("shares", "tag", shares.iter().map(|share| &share.tag))?;
        distinct("disks", "serial", disks.iter().map(|disk| &disk.serial))?;
        distinct("disks", "path", disks.iter().filter_map(|disk| disk.path.as_ref()))?;
        distinct("disks", "target", disks.iter().filter_map(|disk| disk.target.as_ref()))
    }

    fn check_guest_text(&self) -> Result<(), Invalid> {
        limits::count("ssh_keys", self.declared_ssh_keys().len(), limits::SSH_KEYS)?;
        if let Some(cloud_init) = self.cloud_init.as_ref().map(without_digests) {
            let user_data = cloud_init.user_data_bytes().map_err(|error| error.at("cloud_init"))?;
            limits::size("cloud_init.user_data", user_data.len() as u64, limits::GUEST_TEXT)?;
            for (key, text) in [
                ("network_config", &cloud_init.network_config),
                ("meta_data", &cloud_init.meta_data),
            ] {
                let bytes = text.as_ref().map_or(0, |text| text.reveal().len());
                limits::size(&format!("cloud_init.{key}"), bytes as u64, limits::GUEST_TEXT)?;
            }
            cloud_init
                .meta_data_for("", None, &[])
                .map_err(|error| error.at("cloud_init"))?;
        }
        if let Some(ignition) = self.ignition.as_ref().filter(|ignition| !is_digest(&ignition.config)) {
            let config = ignition.config.reveal();
            limits::size("ignition.config", config.len() as u64, limits::GUEST_TEXT)?;
            let parsed: Option<serde_json::Value> = serde_json::from_str(config).ok();
            require(
                parsed.is_some_and(|json| json["ignition"]["version"].is_string()),
                "ignition.config",
                "it is not JSON with an `ignition.version`; for Butane's YAML use `butane` or `butane_file`",
            )?;
        }
        Ok(())
    }
}

/// A digest stands for a text that was checked when it was recorded.
fn without_digests(cloud_init: &CloudInit) -> CloudInit {
    let text = |text: &Option<Sensitive>| text.clone().filter(|text| !is_digest(text));
    CloudInit {
        user_data: text(&cloud_init.user_data),
        user_data_base64: text(&cloud_init.user_data_base64),
        network_config: text(&cloud_init.network_config),
        meta_data: text(&cloud_init.meta_data),
    }
}

impl Nic {
    fn check(&self) -> Result<(), Invalid> {
        let sources = [self.network.is_some(), self.bridge.is_some(), self.user == Some(true)];
        if sources.iter().filter(|given| **given).count() != 1 {
            return Err(Invalid::new("give one of `network`, `bridge` and `user = true`"));
        }
        require(
            self.vlan.is_none_or(|vlan| (1..=4094).contains(&vlan)),
            "vlan",
            "use 1 to 4094",
        )?;
        require(
            self.isolated != Some(true) || self.user != Some(true),
            "isolated",
            "it needs `network` or `bridge`; a `user` NIC shares no network with other guests",
        )?;
        require(self.mtu.is_none_or(|mtu| mtu >= 68), "mtu", "use 68 to 65535")
    }
}

impl DiskSpec {
    pub fn check(&self) -> Result<(), Invalid> {
        require(
            &*self.serial != Serial::ROOT,
            "serial",
            "`root` stands for the root disk; choose another",
        )?;
        match (&self.path, self.size) {
            (Some(_), None) => require(
                self.format.is_some(),
                "format",
                "say `raw` or `qcow2`; it is never guessed",
            )?,
            (None, Some(size)) => {
                require(size.0 > 0, "size", "it cannot be 0")?;
                require(
                    self.expect.is_none(),
                    "expect",
                    "only an external disk has expectations",
                )?;
                require(
                    self.keep_owner != Some(true),
                    "keep_owner",
                    "only an external disk keeps its owner",
                )?;
            }
            _ => {
                return Err(Invalid::new(
                    "give `size` for a disk that Hostler creates, or `path` for one that exists; its size is `expect.size`",
                ));
            }
        }
        let Some(target) = &self.target else { return Ok(()) };
        let fits = self
            .bus
            .map_or(!target.starts_with("hd"), |bus| target.starts_with(bus.prefix()));
        require(fits, "target", "a virtio disk is `vdX`, and a SCSI or SATA one `sdX`")
    }
}

impl Bus {
    /// How the targets on this bus begin.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Virtio => "vd",
            Self::Scsi | Self::Sata => "sd",
        }
    }
}
