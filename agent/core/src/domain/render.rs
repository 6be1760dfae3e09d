//! Writes the XML of a new domain and of the devices that Hostler adds to one.

use super::drive::DriveAddress;
use super::edit::{Edit, Part};
use super::element::{Element, element};
use crate::capabilities::FirmwareChoice;
use crate::names::{DriveName, HostPath};
use crate::record::{Disk, IgnitionFile, Record, Root};
use crate::spec::{Firmware, Graphics, Machine, Spec};

/// How many disks a new domain has room to hot-plug.
pub const SPARE_SLOTS: usize = 8;

/// What a new definition owes to its host, and not to its spec.
pub struct Platform {
    pub kvm: bool,
    pub firmware: FirmwareChoice,
    pub console_log: HostPath,
    /// The guest tells the host of the memory that it has freed.
    pub reports_free_pages: bool,
}

/// The parts of a managed domain that never change. Its settings, disks and CDs are added as edits.
pub fn skeleton(record: &Record, platform: &Platform) -> String {
    let kvm = platform.kvm;
    let spec = &record.spec;
    let secure = spec.secure_boot == Some(true);
    let features = element("features")
        .children([element("acpi"), element("apic")])
        .children(secure.then(|| element("smm").attr("state", "on")))
        // The enlightenments are KVM's, and QEMU rejects them without it.
        .children((spec.is_windows() && kvm).then(hyperv));
    element("domain")
        .attr("type", if kvm { "kvm" } else { "qemu" })
        .child(element("name").text(&record.name))
        .child(element("uuid").text(&record.uuid))
        .child(element("description").text("Managed by Hostler"))
        .child(element("vcpu").text(1))
        .children([
            one_socket(),
            os(record, &platform.firmware),
            features,
            clock(spec.is_windows(), kvm),
        ])
        // Windows goes to sleep when it is idle, which nobody wants of a workspace. And on QEMU 7.2, a q35 guest that
        // has slept has lost its ACPI registers, and can no longer power off.
        .children((spec.is_windows() || spec.machine != Some(Machine::Pc)).then(|| {
            element("pm")
                .children(["suspend-to-mem", "suspend-to-disk"].map(|name| element(name).attr("enabled", "no")))
        }))
        // A crash stays visible, and policy decides when its power is cut.
        .child(element("on_crash").text("preserve"))
        .child(devices(record, platform))
        .to_string()
}

/// Without a topology each vCPU is a socket, and a desktop Windows uses at most two. `cpus` sets the number of cores.
fn one_socket() -> Element {
    let topology = element("topology")
        .attr("sockets", 1)
        .attr("cores", 1)
        .attr("threads", 1);
    element("cpu").child(topology)
}

fn os(record: &Record, firmware: &FirmwareChoice) -> Element {
    let machine = record.spec.machine.unwrap_or(Machine::Q35);
    let os = element("os").child(
        element("type")
            .attr("arch", "x86_64")
            .attr("machine", machine)
            .text("hvm"),
    );
    if record.spec.firmware != Some(Firmware::Uefi) {
        return os;
    }
    let secure = if record.spec.secure_boot == Some(true) {
        "yes"
    } else {
        "no"
    };
    let nvram = element("nvram").text(record.nvram());
    let format = match firmware {
        FirmwareChoice::Automatic => None,
        FirmwareChoice::OfFormat(format) => Some(format),
        FirmwareChoice::Named(build) => {
            let loader = element("loader")
                .attr("readonly", "yes")
                .attr("secure", secure)
                .attr("type", "pflash")
                .text(&build.code);
            return os.children([loader, nvram.attr("template", &build.template)]);
        }
    };
    let features =
        ["enrolled-keys", "secure-boot"].map(|name| element("feature").attr("enabled", secure).attr("name", name));
    os.attr("firmware", "efi")
        .child(element("firmware").children(features))
        .children(format.map(|format| element("loader").attr("format", format)))
        .child(nvram.attr_if("format", format))
}

fn hyperv() -> Element {
    let on = |name| element(name).attr("state", "on");
    element("hyperv")
        .children(["relaxed", "vapic", "vpindex", "runtime", "synic", "stimer", "reset"].map(on))
        .child(on("spinlocks").attr("retries", 8191))
}

fn clock(windows: bool, kvm: bool) -> Element {
    let timer = |name| element("timer").attr("name", name);
    element("clock")
        .attr("offset", if windows { "localtime" } else { "utc" })
        .child(timer("rtc").attr("tickpolicy", "catchup"))
        .children(windows.then(|| timer("hpet").attr("present", "no")))
        .children((windows && kvm).then(|| timer("hypervclock").attr("present", "yes")))
}

fn devices(record: &Record, platform: &Platform) -> Element {
    let controller = |kind, model| element("controller").attr("type", kind).attr("model", model);
    let desktop = record.spec.graphics.is_some_and(|graphics| graphics != Graphics::None);
    let log = element("log").attr("file", &platform.console_log).attr("append", "off");
    let agent = element("target")
        .attr("type", "virtio")
        .attr("name", "org.qemu.guest_agent.0");
    element("devices")
        .child(scsi_controller(0))
        .child(controller("usb", if desktop { "qemu-xhci" } else { "none" }))
        .children(desktop.then(|| element("input").attr("type", "tablet").attr("bus", "usb")))
        .child(element("serial").attr("type", "pty").child(log))
        .child(element("channel").attr("type", "unix").child(agent))
        // Even with no screen: the boot loader of some cloud images fails without a video card.
        .child(element("video").child(element("model").attr("type", "vga")))
        .child(
            element("rng")
                .attr("model", "virtio")
                .child(element("backend").attr("model", "random").text("/dev/urandom")),
        )
        .child(
            element("memballoon")
                .attr("model", "virtio")
                .attr_if("freePageReporting", platform.reports_free_pages.then_some("on")),
        )
        .child(element("panic").attr("model", "isa"))
}

/// Left to itself, libvirt would pick a model that few guests have a driver for.
pub(super) fn scsi_controller(index: u32) -> Element {
    element("controller")
        .attr("type", "scsi")
        .attr("index", index)
        .attr("model", "virtio-scsi")
}

/// Root ports for a new q35 domain. Its own devices take theirs first, so they are counted in.
pub fn root_ports(spec: &Spec, virtio_drives: usize) -> Edit {
    // SCSI, virtio-serial, USB, the random source and the balloon.
    let built_in = 5;
    let attached = spec.networks.as_ref().map_or(0, Vec::len) + spec.shares.as_ref().map_or(0, Vec::len);
    let pci = |index: usize, model| {
        element("controller")
            .attr("type", "pci")
            .attr("index", index)
            .attr("model", model)
    };
    let ports = (1..=built_in + attached + virtio_drives + SPARE_SLOTS).map(|index| pci(index, "pcie-root-port"));
    Edit::new(
        Part::of_type("devices/controller", "pci"),
        [pci(0, "pcie-root")].into_iter().chain(ports),
    )
}

/// A drive's place. Without an address, libvirt would derive one from the name, whether or not it is free.
pub struct Slot<'a> {
    pub target: &'a DriveName,
    pub bus: &'a str,
    pub address: Option<DriveAddress>,
}

impl Slot<'_> {
    fn drive(&self, kind: &str, device: &str, driver: Element) -> Element {
        let address = self.address.map(|address| {
            element("address")
                .attr("type", "drive")
                .attr("controller", address.controller)
                .attr("bus", address.bus)
                .attr("target", address.target)
                .attr("unit", address.unit)
        });
        element("disk")
            .attr("type", kind)
            .attr("device", device)
            .child(driver.attr("name", "qemu"))
            .child(element("target").attr("dev", self.target).attr("bus", self.bus))
            .children(address)
    }
}

pub fn root(root: &Root, slot: &Slot) -> String {
    slot.drive(
        "file",
        "disk",
        element("driver").attr("type", root.format).attr("discard", "unmap"),
    )
    .child(element("source").attr("file", &root.path))
    .child(element("serial").text(crate::names::Serial::ROOT))
    .to_string()
}

pub fn disk(disk: &Disk, is_block_device: bool, address: Option<DriveAddress>) -> String {
    let driver = (element("driver").attr("type", disk.format).attr_if("cache", disk.cache))
        .attr_if("discard", disk.discard.then_some("unmap"));
    let source = element("source")
        .attr(if is_block_device { "dev" } else { "file" }, &disk.path)
        .children(
            disk.keep_owner
                .then(|| element("seclabel").attr("model", "dac").attr("relabel", "no")),
        );
    Slot {
        target: &disk.target,
        bus: disk.bus.as_str(),
        address,
    }
    .drive(if is_block_device { "block" } else { "file" }, "disk", driver)
    // Unless it is told otherwise, a snapshot by another tool puts an overlay on every disk.
    .attr_if("snapshot", (!disk.is_managed()).then_some("no"))
    .child(source)
    .child(element("serial").text(&disk.serial))
    .children(disk.read_only.then(|| element("readonly")))
    .to_string()
}

pub fn cdrom(slot: &Slot, file: Option<&HostPath>) -> String {
    slot.drive("file", "cdrom", element("driver").attr("type", "raw"))
        .children(file.map(|file| element("source").attr("file", file)))
        .child(element("readonly"))
        .to_string()
}

/// Always a file: libvirt puts an inline value on QEMU's command line, where JSON breaks it.
pub fn ignition(file: &IgnitionFile) -> Edit {
    let entry = element("entry").attr("name", &file.key).attr("file", &file.path);
    Edit::new(
        Part::of_type("sysinfo", "fwcfg"),
        [element("sysinfo").attr("type", "fwcfg").child(entry)],
    )
}
