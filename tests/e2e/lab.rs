//! The lab and its guests do what the other tests rely on. Only virsh is used here, never Hostler.

use std::io::Read;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hostler_tests::{CLEAN_SHUTDOWN, Filesystem, GIB, Guest, Lab, MIB, POWER_BUTTON, READY, wait_until};

const UUID: &str = "0b1f6c52-7d0e-4c55-9a43-5a1d3c0e8f21";

fn process(pid: u32) -> PathBuf {
    format!("/proc/{pid}").into()
}

pub fn shut_down(lab: &Lab, name: &str, mode: &str) {
    lab.virsh(&["shutdown", name, "--mode", mode]).ok();
    lab.wait_for_state(name, "shut off");
    lab.wait_for_console(name, CLEAN_SHUTDOWN);
}

#[test]
fn guests_outlive_libvirtd_but_nothing_outlives_a_failed_test() {
    let mut traces = Vec::new();
    let failure = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let lab = Lab::session();
        lab.boot(lab.domain("deaf", Guest::Deaf));
        let qemu = lab.qemu_pid("deaf");
        lab.restart_libvirtd();
        lab.kill_libvirtd();
        lab.virsh(&["list"]).exits(1);
        lab.start_libvirtd();
        assert_eq!((lab.state("deaf").as_str(), lab.qemu_pid("deaf")), ("running", qemu));
        assert_ne!(process(qemu).metadata().unwrap().uid(), 0);

        traces = vec![lab.dir().to_owned(), process(qemu), process(lab.libvirtd_pid())];
        panic!("on purpose");
    }));
    assert_eq!(failure.unwrap_err().downcast_ref(), Some(&"on purpose"));
    assert!(!traces.iter().any(|trace| trace.exists()), "one of {traces:?} is left");
}

#[test]
fn a_boot_sector_loses_early_presses_and_counts_later_ones() {
    let lab = Lab::session();
    lab.boot(lab.domain("slow", Guest::boot_sector("one").listens_after(3).stops_after(3)));
    lab.virsh(&["shutdown", "slow", "--mode", "acpi"]).ok();
    lab.wait_for_console("slow", READY);

    let first_press = Instant::now();
    lab.virsh(&["shutdown", "slow", "--mode", "acpi"]).ok();
    lab.wait_for_console("slow", POWER_BUTTON);
    shut_down(&lab, "slow", "acpi");
    assert!(first_press.elapsed() > Duration::from_millis(2500));
    assert_eq!(
        lab.console("slow"),
        format!("marker: one\n{READY}\n{POWER_BUTTON}\n{POWER_BUTTON}\n{CLEAN_SHUTDOWN}\n")
    );

    lab.boot(lab.domain("old", Guest::boot_sector("two")).pc());
    lab.wait_for_console("old", READY);
    shut_down(&lab, "old", "acpi");
}

#[test]
fn tiny_linux_takes_disks_locks_its_tray_and_remembers() {
    let lab = Lab::session();
    let guest = Guest::linux("it's one").on_shutdown("echo stopped >/mnt/note");
    let cd = lab.iso("DISC", &[("hello", "from the disc")]);
    let config = lab.write("config", "from the host");
    let fw_cfg = format!(
        "<sysinfo type='fwcfg'><entry name='opt/test/config' file='{}'/></sysinfo>",
        config.display()
    );
    lab.boot(lab.domain("vm", guest).cdrom(&cd).element(&fw_cfg));
    assert_eq!(lab.guest_sh("vm", "cat /etc/marker /persist/boots"), "it's one\n1");
    assert_eq!(
        lab.guest_sh("vm", "cat /sys/firmware/qemu_fw_cfg/by_name/opt/test/config/raw"),
        "from the host"
    );
    lab.try_guest_sh("vm", "echo oops >&2; exit 7").exits(7).says("oops");

    assert_eq!(
        lab.guest_sh("vm", "mkdir /cd; mount -r /dev/sr0 /cd; cat /cd/hello"),
        "from the disc"
    );
    lab.virsh(&["change-media", "vm", "sda", "--eject", "--live"]).exits(1);

    let disk = lab.sparse_file("data.raw", 400 * GIB);
    lab.mkfs(&disk, Filesystem::Xfs, UUID);
    let attach = [
        "attach-disk",
        "vm",
        disk.to_str().unwrap(),
        "vdd",
        "--serial",
        "data",
        "--persistent",
    ];
    lab.virsh(&attach).ok();
    assert_eq!(lab.guest_sh("vm", "find-disk data"), "/dev/vdb");
    lab.virsh(&["detach-disk", "vm", "vdd", "--persistent"]).ok();
    wait_until("the guest lets go", || !lab.xml("vm").contains("data.raw"));
    lab.virsh(&attach).ok();
    lab.guest_sh("vm", "mount $(find-disk data) /mnt");
    shut_down(&lab, "vm", "agent");

    lab.virsh(&["start", "vm"]).ok();
    assert_eq!(
        lab.guest_sh("vm", "mount $(find-disk data) /mnt; cat /mnt/note /persist/boots"),
        "stopped\n2"
    );
    shut_down(&lab, "vm", "acpi");
}

#[test]
fn tiny_linux_suspends_and_crashes() {
    let lab = Lab::session();
    let extras = "<pm><suspend-to-mem enabled='yes'/></pm><on_crash>preserve</on_crash>";
    lab.boot(lab.domain("vm", Guest::linux("one")).element(extras));
    lab.guest_spawn("vm", "echo mem >/sys/power/state; echo awake >/dev/console");
    lab.wait_for_state("vm", "pmsuspended");
    lab.virsh(&["dompmwakeup", "vm"]).ok();
    lab.wait_for_console("vm", "awake");

    lab.guest_spawn("vm", "echo c >/proc/sysrq-trigger");
    lab.wait_for_state("vm", "crashed");
}

#[test]
fn tiny_linux_obeys_the_button_when_its_agent_is_mute_or_absent() {
    let lab = Lab::session();
    lab.boot(lab.domain("mute", Guest::linux("one").mute_agent()).pc());
    lab.wait_for_console("mute", READY);
    wait_until("the agent's port is open", || {
        lab.xml("mute").contains("state='connected'")
    });
    lab.virsh(&[
        "qemu-agent-command",
        "mute",
        "--timeout",
        "1",
        r#"{"execute":"guest-ping"}"#,
    ])
    .exits(1);
    shut_down(&lab, "mute", "acpi");

    let (kernel, initramfs) = lab.kernel_and_initramfs();
    let absent = lab.domain(
        "absent",
        Guest::linux("two").without_agent().on_boot("cat /proc/cmdline"),
    );
    lab.boot(absent.kernel(&kernel, &initramfs, "console=ttyS0 quiet no_timer_check direct"));
    lab.wait_for_console("absent", &format!("direct\n{READY}"));
    assert!(lab.xml("absent").contains("state='disconnected'"));
    shut_down(&lab, "absent", "acpi");
}

#[test]
fn the_generic_kernel_boots_by_uefi_with_a_tpm_and_mounts_9p() {
    let lab = Lab::session();
    lab.write("share/hello", "over 9p");
    let share = lab.files().join("share");
    let share = format!(
        "<filesystem><source dir='{}'/><target dir='src'/></filesystem>",
        share.display()
    );
    let tpm = "<tpm model='tpm-crb'><backend type='emulator' version='2.0'/></tpm>";
    lab.boot(
        lab.domain("vm", Guest::linux("one").generic_kernel())
            .uefi()
            .device(&share)
            .device(tpm),
    );
    let script = "test -d /sys/firmware/efi; test -c /dev/tpm0; mount -t 9p -o trans=virtio src /mnt; cat /mnt/hello";
    assert_eq!(lab.guest_sh("vm", script), "over 9p");
}

#[test]
fn a_system_lab_has_its_own_network_mounts_and_qemu_user() {
    let lab = Lab::system();
    let share = lab.mount_tmpfs("share", MIB);
    let hello = lab.write("share/hello", "over virtiofs");
    assert!(!hello.exists(), "the mount leaked out of the lab");
    let device = lab.loop_device(lab.sparse_file("data.raw", 16 * MIB));
    lab.mkfs(&device, Filesystem::Ext4, UUID);

    let virtiofs = format!(
        "<filesystem><driver type='virtiofs'/><source dir='{}'/><target dir='src'/></filesystem>",
        share.display()
    );
    let shared_memory = "<memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>";
    lab.boot(
        lab.domain("vm", Guest::linux("one"))
            .network()
            .device(&virtiofs)
            .element(shared_memory),
    );
    assert_eq!(
        lab.guest_sh("vm", "mount -t virtiofs src /mnt; cat /mnt/hello"),
        "over virtiofs"
    );
    assert_eq!(
        lab.sh(&format!("stat -c %U /proc/{} image-*", lab.qemu_pid("vm")))
            .text(),
        "libvirt-qemu\nlibvirt-qemu"
    );
    lab.virsh(&["attach-disk", "vm", device.to_str().unwrap(), "vdb", "--serial", "data"])
        .ok();
    lab.guest_sh("vm", "mount $(find-disk data) /tmp");

    lab.wait_for_console("vm", "address: ");
    let console = lab.console("vm");
    let address = console.lines().find_map(|line| line.strip_prefix("address: ")).unwrap();
    lab.virsh(&["domifaddr", "vm"]).says(address);
    let mut greeting = String::new();
    lab.in_network(|| TcpStream::connect((address, 22)))
        .unwrap()
        .read_to_string(&mut greeting)
        .unwrap();
    assert_eq!(greeting, "one\n");

    let server = lab.http_server();
    lab.sh(&format!("curl --silent {}", server.serve("page", "inside")))
        .says("inside");

    let backing = Path::new("/sys/block")
        .join(device.file_name().unwrap())
        .join("loop/backing_file");
    let dir = lab.dir().display().to_string();
    drop(lab);
    wait_until("the loop device is free", || {
        !std::fs::read_to_string(&backing).is_ok_and(|file| file.contains(&dir))
    });
}

#[test]
fn the_file_server_can_cut_a_download_short() {
    let lab = Lab::session();
    let server = lab.http_server();
    let fetch = |url: String| lab.sh(&format!("curl --silent --fail {url}"));
    assert_eq!(fetch(server.serve("whole", "0123456789")).ok().text(), "0123456789");
    assert_eq!(
        fetch(server.serve_cut_short("cut", "0123456789", 4)).exits(18).text(),
        "0123"
    );
    fetch(server.url("absent")).exits(22);
    assert_eq!(server.requests(), ["whole", "cut", "absent"]);
}
