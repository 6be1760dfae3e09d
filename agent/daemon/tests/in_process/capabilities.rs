//! Hosts that lack something, or have a security driver: what a plan refuses, and what it does differently.

use hostler_core::capabilities::{
    Accelerator, Capabilities, Component, Kvm, Network, NetworkKind, SecurityDriver, Version, selinux,
};
use hostler_core::domain::State;
use hostler_core::observed::HostConfig;
use hostler_core::operation::Status;
use hostler_core::request::{Disposal, Disruption, Request};
use hostler_core::spec::{CpuMode, Format};
use hostler_fake_host::{FakeFile, FakeHost};
use serde_json::{Value, json};

use crate::requests::*;
use crate::rig::{HEALTHY, Rig, assert_ended, caller, soon};

const SHARE: &str = "/srv/share";

async fn rig_where(change: impl FnOnce(&mut Capabilities)) -> Rig {
    let rig = Rig::new().await;
    rig.host.files().put(SHARE, FakeFile::folder());
    rig.host.change_capabilities(change);
    rig
}

fn creation(name: &str, mut spec: Value) -> Request {
    spec["image"] = json!(HEALTHY);
    start_with(name, spec)
}

fn shares(driver: &str) -> Value {
    json!({"shares": [{"path": SHARE, "tag": "src", "driver": driver}]})
}

fn nic(nic: Value) -> Value {
    json!({"networks": [nic]})
}

fn xml(rig: &Rig, name: &str) -> String {
    rig.host.virsh().domain(name).unwrap().persistent.xml().to_owned()
}

#[track_caller]
fn assert_defined_with(rig: &Rig, name: &str, part: &str) {
    let xml = xml(rig, name);
    assert!(xml.contains(part), "{part} is not in {xml}");
}

/// Asserts that the dry run and the real run are refused alike, and that no file is made.
async fn assert_refused(rig: &Rig, request: Request, cause: &str) {
    let files = rig.host.files().below("/");
    for dry_run in [true, false] {
        let handle = rig.send_as(caller(), request.clone(), None, dry_run).await.unwrap();
        assert_ended(&soon(handle.ended()).await, Status::Refused, cause);
    }
    assert_eq!(rig.host.files().below("/"), files);
}

async fn differences(rig: &Rig, name: &str) -> usize {
    let details = rig.agent().views().details(parsed(name), &caller()).await;
    details.unwrap().differences.len()
}

#[tokio::test(start_paused = true)]
async fn kvm_that_comes_after_the_agent_serves_the_next_workspace_and_changes_no_earlier_one() {
    let rig = rig_where(|host| host.kvm = Kvm::Absent).await;
    let early = rig.must(creation("early", json!({}))).await;
    assert!(early.warnings.concat().contains("will be emulated"));
    assert_defined_with(&rig, "early", "<domain type='qemu'>");

    rig.host.change_capabilities(|host| host.kvm = Kvm::Usable);
    assert!(rig.must(creation("late", json!({}))).await.warnings.is_empty());
    assert_defined_with(&rig, "late", "<domain type='kvm'>");
    assert_eq!(rig.record("late").spec.cpu_mode, Some(CpuMode::HostPassthrough));

    rig.must(unset("early", "cpu_mode")).await;
    assert_eq!(rig.record("early").spec.cpu_mode, Some(CpuMode::Maximum));
    assert_eq!(differences(&rig, "early").await, 0);
}

#[tokio::test(start_paused = true)]
async fn settings_that_insist_on_kvm_refuse_a_creation_only_where_libvirt_has_none() {
    let config = HostConfig {
        accelerator: Accelerator::Kvm,
        ..FakeHost::default_config()
    };
    let rig = Rig::on(config, "").await;
    rig.host.change_capabilities(|host| host.kvm = Kvm::Absent);
    assert_refused(&rig, creation("dev", json!({})), "asks for KVM").await;
    rig.host.change_capabilities(|host| host.kvm = Kvm::WithoutCpuFlag);
    rig.must(creation("dev", json!({}))).await;
    assert_defined_with(&rig, "dev", "<domain type='kvm'>");
}

#[tokio::test(start_paused = true)]
async fn libvirt_7_emulates_with_a_cpu_mode_that_it_knows() {
    let rig = rig_where(|host| {
        host.libvirt = Version::new(7, 0);
        host.kvm = Kvm::Absent;
    })
    .await;
    assert_refused(
        &rig,
        creation("dev", json!({"cpu_mode": "maximum"})),
        "needs libvirt 7.1",
    )
    .await;
    rig.must(creation("dev", json!({}))).await;
    assert_eq!(rig.record("dev").spec.cpu_mode, Some(CpuMode::Baseline));
}

#[tokio::test(start_paused = true)]
async fn a_vlan_is_refused_wherever_the_guest_could_not_boot_with_it() {
    let rig = rig_where(|host| host.libvirt = Version::new(10, 10)).await;
    for (name, kind) in [("lan", NetworkKind::HostBridge), ("ovs", NetworkKind::Tagging)] {
        let own_tags = [].into();
        rig.host.virsh().net_create(name, Network { kind, own_tags });
    }
    let on_bridges = [
        json!({"bridge": "br0", "vlan": 7}),
        json!({"network": "lan", "vlan": 7}),
    ];
    for tagged in on_bridges.clone() {
        assert_refused(&rig, creation("dev", nic(tagged)), "needs libvirt 11.0").await;
    }
    rig.must(creation("dev", nic(json!({"network": "ovs", "vlan": 7}))))
        .await;

    rig.host.change_capabilities(|host| host.libvirt = Version::new(11, 0));
    rig.host.libvirtd().stop();
    rig.host.libvirtd().start();
    for tagged in on_bridges {
        rig.must(update("dev", nic(tagged))).await;
    }
    for tagged in [
        json!({"user": true, "vlan": 7}),
        json!({"network": "default", "vlan": 7}),
    ] {
        assert_refused(&rig, update("dev", nic(tagged)), "carries no tags").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_the_network_adds_is_no_drift_and_one_that_the_spec_has_dropped_is() {
    let rig = Rig::new().await;
    let network = Network {
        kind: NetworkKind::Tagging,
        own_tags: [42].into(),
    };
    rig.host.virsh().net_create("ovs", network);
    let untagged = nic(json!({"network": "ovs"}));
    let apply = |spec: &Value| up_to(Disruption::Shutdown, start_with("dev", spec.clone()));
    let boots = || rig.host.guest("dev").counts().boots;

    rig.must(creation("dev", untagged.clone())).await;
    let live = rig.host.virsh().domain("dev").unwrap().live.unwrap();
    assert!(live.xml().contains("<tag id='42'/>"));
    assert_eq!(differences(&rig, "dev").await, 0);
    rig.must(apply(&untagged)).await;
    assert_eq!(boots(), 1);

    rig.must(apply(&nic(json!({"network": "ovs", "vlan": 7})))).await;
    rig.must(apply(&untagged)).await;
    assert_eq!(boots(), 3);

    rig.must(apply(&nic(json!({"network": "ovs", "vlan": 42})))).await;
    assert_eq!(differences(&rig, "dev").await, 0);
}

#[tokio::test(start_paused = true)]
async fn virtiofs_in_a_session_needs_libvirt_10() {
    let rig = rig_where(|host| {
        host.libvirt = Version::new(9, 0);
        host.system = None;
    })
    .await;
    assert_refused(
        &rig,
        creation("dev", shares("virtiofs")),
        "in a session needs libvirt 10.0",
    )
    .await;
    rig.must(creation("dev", shares("9p"))).await;
    rig.host.change_capabilities(|host| host.libvirt = Version::new(10, 0));
    rig.must(creation("newer", shares("virtiofs"))).await;
}

#[tokio::test(start_paused = true)]
async fn a_guest_with_virtiofs_hibernates_only_where_libvirt_and_virtiofsd_can_save_it() {
    let old_libvirt = rig_where(|host| host.libvirt = Version::new(10, 0)).await;
    let old_virtiofsd = rig_where(|host| host.missing = [Component::VirtiofsdMigration].into()).await;
    for (rig, cause) in [
        (old_libvirt, "libvirt 10.0.0 cannot save"),
        (old_virtiofsd, "no virtiofsd that can"),
    ] {
        rig.must(creation("dev", shares("virtiofs"))).await;
        assert_refused(&rig, hibernate("dev"), cause).await;
        rig.must(stop("dev")).await;
    }
    let rig = rig_where(|_| ()).await;
    rig.must(creation("dev", shares("virtiofs"))).await;
    rig.must(hibernate("dev")).await;
    assert_eq!(rig.host.virsh().state("dev"), State::Saved);
}

#[tokio::test(start_paused = true)]
async fn a_9p_share_keeps_a_guest_from_hibernating_only_while_it_is_mounted() {
    let rig = rig_where(|_| ()).await;
    rig.must(creation("dev", shares("9p"))).await;
    rig.must(hibernate("dev")).await;
    rig.must(start("dev")).await;
    rig.host.guest("dev").mount_9p_share("src");
    assert_refused(&rig, hibernate("dev"), "'src' is mounted").await;
    rig.must(stop("dev")).await;
}

#[tokio::test(start_paused = true)]
async fn a_device_that_the_host_lacks_is_refused_until_it_is_installed() {
    let cases = [
        (Component::Spice, json!({"graphics": "spice"}), "has no SPICE"),
        (Component::NineP, shares("9p"), "has no 9p"),
        (Component::Virtiofsd, shares("virtiofs"), "virtiofsd is not installed"),
        (Component::Swtpm, json!({"tpm": true}), "finds no swtpm"),
    ];
    for (component, spec, cause) in cases {
        let rig = rig_where(|host| host.missing = [component].into()).await;
        assert_refused(&rig, creation("dev", spec.clone()), cause).await;
        rig.must(creation("dev", json!({}))).await;
        assert_refused(&rig, update("dev", spec.clone()), cause).await;

        rig.host.change_capabilities(|host| host.missing.clear());
        rig.must(update("dev", spec)).await;

        // A device that the workspace has already holds up no other change.
        rig.host.change_capabilities(|host| host.missing = [component].into());
        rig.must(creation("other", json!({}))).await;
        rig.must(update("dev", json!({"cpus": 3}))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn windows_is_refused_without_enrolled_keys_and_the_remedy_works() {
    let rig = rig_where(|host| host.firmware.as_mut().unwrap()[0].has_enrolled_keys = false).await;
    let windows = json!({"guest_os": "windows"});
    assert_refused(&rig, creation("dev", windows), "set `secure_boot = false`").await;
    rig.must(creation("dev", json!({"guest_os": "windows", "secure_boot": false})))
        .await;
    assert_defined_with(&rig, "dev", "firmware='efi'");
}

#[tokio::test(start_paused = true)]
async fn a_new_workspace_has_one_socket_however_many_cpus_it_gets() {
    let rig = Rig::new().await;
    rig.must(creation("dev", json!({"cpus": 4}))).await;
    assert_defined_with(&rig, "dev", "<topology sockets='1' cores='4' threads='1'/>");
    assert_eq!(differences(&rig, "dev").await, 0);
    rig.must(update("dev", json!({"cpus": 7, "cpu_mode": "baseline"})))
        .await;
    assert_defined_with(&rig, "dev", "<topology sockets='1' cores='7' threads='1'/>");
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_would_lose_its_files_to_qemu_makes_none() {
    let rig = rig_where(|host| host.agent_uid = 1000).await;
    assert_refused(&rig, creation("dev", json!({})), "cannot share an image").await;
    rig.host
        .change_capabilities(|host| host.agent_uid = host.system.unwrap().qemu_uid);
    rig.must(creation("dev", json!({}))).await;
}

#[tokio::test(start_paused = true)]
async fn under_selinux_the_console_is_logged_among_libvirts_logs_until_the_workspace_ends() {
    let rig = rig_where(|host| host.security_driver = SecurityDriver::Selinux).await;
    rig.host.files().put(selinux::LIBVIRT_LOG_FOLDER, FakeFile::folder());
    rig.must(creation("dev", json!({"ready": {"console": hostler_fake_host::READY}})))
        .await;
    let log = selinux::console_log(&rig.record("dev").uuid).unwrap();
    assert!(rig.host.files().get(&log).unwrap().text().contains("boot 1"));
    assert!(!rig.host.files().exists(&rig.record("dev").console_log()));

    rig.must(rebuild("dev")).await;
    rig.must(delete("dev", Disposal::Delete)).await;
    assert!(!rig.host.files().all().keys().any(|path| path.starts_with(&*log)));
}

#[tokio::test(start_paused = true)]
async fn under_apparmor_an_overlay_whose_backing_file_libvirt_would_not_find_is_refused() {
    let config = HostConfig {
        allowed_paths: vec![parsed("/srv"), parsed("/data")],
        ..FakeHost::default_config()
    };
    let rig = Rig::on(config, "").await;
    rig.host
        .change_capabilities(|host| host.security_driver = SecurityDriver::AppArmor);
    rig.must(creation("dev", json!({}))).await;
    let files = rig.host.files();
    files.put("/data/base.img", FakeFile::image("base"));
    files.put("/data/plain", FakeFile::image("plain"));
    files.put("/data/on-plain.qcow2", FakeFile::overlay("/data/plain"));
    for overlay in ["/data/db", "/data/db.qcow2", "/srv/db"] {
        files.put(overlay, FakeFile::overlay("/data/base.img"));
    }
    files.put("/data/top.qcow2", FakeFile::overlay("/data/db"));
    let attaching =
        |serial: &str, path: &str| attach("dev", json!({"serial": serial, "path": path, "format": "qcow2"}));

    for (path, unread) in [
        ("/data/db", "/data/db"),
        ("/data/top.qcow2", "/data/db"),
        ("/data/on-plain.qcow2", "/data/plain"),
    ] {
        assert_refused(&rig, attaching("a", path), &format!("from reading {unread} as")).await;
    }
    rig.must(attaching("a", "/data/db.qcow2")).await;
    rig.must(attaching("b", "/srv/db")).await;
}

#[tokio::test(start_paused = true)]
async fn an_old_libvirt_is_told_the_firmware_so_that_it_keeps_the_nvram_in_the_workspaces_folder() {
    let rig = rig_where(|host| host.libvirt = Version::new(8, 0)).await;
    for (name, secure_boot, secure) in [("plain", false, "no"), ("secure", true, "yes")] {
        rig.must(creation(name, json!({"firmware": "uefi", "secure_boot": secure_boot})))
            .await;
        let nvram = rig.record(name).nvram();
        let expected = format!(
            "<loader readonly='yes' secure='{secure}' type='pflash'>/firmware/{name}-code.fd</loader>\
             <nvram template='/firmware/{name}-vars.fd'>{nvram}</nvram>"
        );
        assert_defined_with(&rig, name, &expected);
        assert_eq!(differences(&rig, name).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_domain_gets_a_firmware_that_reads_its_variables() {
    let rig = Rig::new().await;
    rig.must(creation("dev", json!({"firmware": "uefi"}))).await;
    assert!(!xml(&rig, "dev").contains("<loader"));
    let nvram = rig.record("dev").nvram();
    let lose_domain = || {
        rig.host.virsh().destroy("dev");
        rig.host.virsh().undefine("dev");
    };

    // A header that leads to another file is a guest's doing.
    lose_domain();
    rig.host.files().put(&nvram, FakeFile::overlay(HEALTHY));
    rig.must(start("dev")).await;
    assert_defined_with(&rig, "dev", "<loader format='raw'/><nvram format='raw'>");

    lose_domain();
    let variables = FakeFile::with_bytes("variables").with_format(Format::Qcow2);
    rig.host.files().put(&nvram, variables);
    assert_refused(&rig, start("dev"), "are in the format qcow2").await;
    rig.host
        .change_capabilities(|host| host.firmware.as_mut().unwrap()[1].format = Format::Qcow2);
    rig.must(start("dev")).await;
    assert_defined_with(&rig, "dev", "<loader format='qcow2'/><nvram format='qcow2'>");
}

#[tokio::test(start_paused = true)]
async fn no_file_is_made_on_a_filesystem_that_squashes_root() {
    let rig = Rig::new().await;
    rig.host.files().put("/srv/nfs", FakeFile::folder());
    rig.host.files().squash_root("/srv/nfs");
    let on_nfs = creation("dev", json!({"storage": {"dir": "/srv/nfs"}}));
    assert_refused(&rig, on_nfs, "no_root_squash").await;
    rig.must(creation("dev", json!({}))).await;
}

#[tokio::test(start_paused = true)]
async fn without_the_network_daemon_only_a_guest_on_one_of_its_networks_is_refused() {
    let rig = Rig::new().await;
    rig.host.virsh().stop_network_daemon();
    let on_default = creation("dev", nic(json!({"network": "default"})));
    assert_refused(&rig, on_default, "cannot list its networks").await;
    rig.must(creation("dev", nic(json!({"user": true})))).await;
}
