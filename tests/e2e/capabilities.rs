//! What a real host says that it can do, and hosts that are set up in other ways than the usual one.

use hostler_tests::{Agent, Guest, Lab, MIB, READY, run};

use crate::support::{Host, UUID, assert_has, word};

fn shares(host: &Host, driver: &str) -> String {
    let path = word(host.mkdir("src"));
    format!("shares = [{{ path = '{path}', tag = 'src', driver = '{driver}' }}]")
}

#[test]
fn host_info_shows_the_capabilities_and_what_is_allotted() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "cpus = 4\nmemory = '64MiB'\nroot_size = '1GiB'");
    assert_has(&host.xml("dev"), "<topology sockets='1'");
    assert_has(&host.xml("dev"), "cores='4'");

    let info = host.run("host info --json").ok().json()["host"].take();
    let capabilities = &info["capabilities"];
    let version = capabilities["libvirtVersion"].as_str().unwrap();
    host.virsh(&["version", "--daemon"])
        .ok()
        .says(&format!("daemon: {version}"));
    assert_eq!(capabilities["session"], true);
    assert_eq!(capabilities["accelerator"], "tcg");
    assert_eq!(info["cpus"]["allottedActive"], 4);
    assert_eq!(info["memory"]["allottedBytes"], (64 * MIB).to_string());
    assert_eq!(info["storage"][0]["allottedBytes"], (1024 * MIB).to_string());
    assert!(info["cpus"]["used"].is_number() && info["storage"][0]["freeBytes"].is_string());

    host.run("host info")
        .ok()
        .says(&format!("libvirt: {version} (session)"))
        .says("secure-boot");
    let report = run(host.agent.daemon_command().arg("check")).ok();
    report
        .says(&format!("version {version}"))
        .says("ok       secure-boot: available");
}

#[test]
fn a_vlan_that_a_nic_cannot_carry_is_refused_in_the_plan_as_libvirt_refuses_it_at_the_boot() {
    let host = Host::system();
    for source in ["network = 'default'", "user = true"] {
        host.declare("dev", Guest::Deaf, &format!("networks = [{{ {source}, vlan = 7 }}]"));
        host.refuses("start dev --spec dev.toml --dry-run")
            .says("carries no tags");
    }
    let nic = "<interface type='network'><source network='default'/><vlan><tag id='7'/></vlan></interface>";
    host.define(host.domain("theirs", Guest::Deaf).device(nic));
    host.virsh(&["start", "theirs"]).exits(1).says("vlan tag not supported");
    host.run("adopt theirs").ok();
    host.refuses("start theirs").says("carries no tags");
}

#[test]
fn a_guest_with_a_9p_share_is_refused_hibernation_while_it_has_mounted_that() {
    let host = Host::session();
    host.create("dev", Guest::linux("one").generic_kernel(), &shares(&host, "9p"));
    host.run("stop dev --hibernate --dry-run").ok();
    host.guest_sh("dev", "mount -t 9p -o trans=virtio src /mnt");
    host.run("stop dev --hibernate --dry-run")
        .exits(3)
        .says("is mounted in the guest");
    host.guest_sh("dev", "umount /mnt");
    host.run("stop dev --hibernate").ok();
    assert!(host.is_hibernated("dev"));
}

#[test]
fn the_plan_and_libvirt_agree_on_whether_a_guest_with_virtiofs_can_hibernate() {
    let host = Host::system();
    host.create("dev", Guest::Deaf, &shares(&host, "virtiofs"));
    let planned = host.run("stop dev --hibernate --dry-run");
    let is_saved = host.virsh(&["managedsave", "dev"]).code == 0;
    planned.exits(if is_saved { 0 } else { 3 });
}

#[test]
fn a_volume_is_allowed_by_the_folder_of_its_link_if_only_root_can_write_there() {
    let lab = Lab::system();
    // This covers a folder below /dev only inside the lab.
    lab.sh("mount -t tmpfs -o size=1M,mode=755 tmpfs /dev/shm").ok();
    let host = Host::new(
        lab.clone(),
        &format!("storage.allowed_paths = ['{}', '/dev/shm/vg0']", word(lab.files())),
    );
    let device = word(host.loop_device(host.ext4("volume.raw", UUID)));
    let links = format!(
        "mkdir -m 755 /dev/shm/vg0 /dev/shm/vg1
         for folder in /dev/shm/vg0 /dev/shm/vg1 .; do ln -s {device} $folder/data; done"
    );
    host.sh(&links).ok();
    host.create("dev", Guest::Deaf, "");
    let attach = |path: &str| format!("attach-disk dev --serial data --path {path} --format raw");

    let outside = "is not under storage.allowed_paths";
    for path in ["/dev/shm/vg1/data", &device, &word(host.files().join("data"))] {
        host.run(&attach(path)).exits(3).says(outside);
    }
    host.sh("chmod 1777 /dev/shm").ok();
    host.run(&attach("/dev/shm/vg0/data")).exits(3).says(outside);
    host.sh("chmod 755 /dev/shm").ok();

    host.run(&attach("/dev/shm/vg0/data")).ok();
    host.run("restart dev --force").ok();
    assert_eq!(host.disk_file("dev", "data"), "/dev/shm/vg0/data");
}

#[test]
fn no_folder_of_devices_is_shared_with_a_guest() {
    let lab = Lab::session();
    let settings = format!("storage.allowed_paths = ['{}', '/dev/pts']", word(lab.files()));
    let host = Host::new(lab, &settings);
    host.declare(
        "dev",
        Guest::Deaf,
        "shares = [{ path = '/dev/pts', tag = 'x', driver = '9p' }]",
    );
    host.refuses("start dev --spec dev.toml --dry-run")
        .says("among the host's devices");
}

#[test]
fn an_agent_that_is_not_root_does_not_start_on_a_system_libvirt() {
    let lab = Lab::system();
    let agent = Agent::new(&lab, "");
    let own_folder = word(agent.config_path().parent().unwrap().to_owned());
    let socket = word(lab.dir().join("run/libvirt/libvirt-sock"));
    lab.sh(&format!("chown -R nobody {own_folder}; chown nobody {socket}"))
        .ok();
    let (program, config) = (word(lab.install("hostlerd")), word(agent.config_path()));
    let as_nobody =
        format!("timeout 60 setpriv --reuid nobody --regid nogroup --clear-groups {program} --config {config}");

    lab.sh(&as_nobody).exits(1).says("run the agent as root");
    lab.sh(&format!("{as_nobody} check")).exits(1).says("error    user: ");
}

#[test]
fn without_dynamic_ownership_the_agent_gives_qemu_its_own_files_and_no_others() {
    let host = Host::system();
    host.create_stopped("before", "");
    host.sh("echo 'dynamic_ownership = 0' >>/etc/libvirt/qemu.conf").ok();
    host.restart_libvirtd();

    let spec = "cloud_init = { user_data = '#cloud-config' }\ndisks = [{ serial = 'home', size = '1MiB' }]";
    host.create("dev", Guest::boot_sector("one"), spec);
    host.run(&format!("iso put tools {}", word(host.iso("TOOLS", &[("a", "b")]))))
        .ok();
    host.run("iso insert dev tools --max-disruption shutdown").ok();

    let external = host.ext4("theirs.raw", UUID);
    host.sh(&format!("chmod 600 {external}")).ok();
    let attach = format!("attach-disk dev --serial db --path {external} --format raw");
    host.run(&attach).exits(3).says(&external);
    host.sh(&format!("chown libvirt-qemu {external}")).ok();
    host.run(&attach).ok();
    host.run("restart dev").ok();
}

#[test]
fn a_console_log_among_libvirts_is_kept_for_each_boot_and_goes_with_its_workspace() {
    let host = Host::system();
    host.create("dev", Guest::boot_sector("one"), "");
    host.run("stop dev").ok();
    // The lab has no SELinux, so the log is moved to where a plan would put it there.
    let log = format!("/var/log/libvirt/qemu/hostler-{}.console", host.uuid("dev"));
    let in_folder = word(host.agent.state_dir().join("workspaces/dev/console.log"));
    host.define(host.saved_xml("dev").replace(&in_folder, &log));

    host.run("start dev").ok();
    host.run("restart dev").ok();
    host.run("logs dev").ok().says(READY).never_says("clean shutdown");
    host.run("logs dev --previous").ok().says("clean shutdown");
    host.sh("ls /var/log/libvirt/qemu").ok().says(".console.previous");
    host.run("delete dev").ok();
    host.sh("ls /var/log/libvirt/qemu").ok().never_says("hostler-");
}
