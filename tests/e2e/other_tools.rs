//! Another tool, or an administrator, changes the host before a plan or under one.

use hostler_tests::{Guest, MIB};

use crate::rig::{faulty_host, state};
use crate::support::{Host, UUID, between, drives, item, word};

/// The words of the first command in `advice` that begins with `virsh`, without that one.
#[track_caller]
fn virsh_command(advice: &str) -> Vec<&str> {
    between(advice, "`virsh ", "`")[0].split(' ').collect()
}

#[test]
fn the_remedy_for_a_disk_or_a_root_that_was_overlaid_or_copied_away_brings_it_back() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "disks = [{ serial = 'home', size = '1MiB' }]");
    let image = host.image_info(host.get("dev")["root"]["path"].as_str().unwrap())["backing-filename"].take();
    let shared_before = host.sha256(image.as_str().unwrap());
    let elsewhere = |name: &str| word(host.files().join(name));
    let snapshot = "snapshot-create-as dev --disk-only --no-metadata";
    for (key, mishap) in [
        (
            "disks.home",
            format!(
                "{snapshot} --diskspec vda,snapshot=no --diskspec vdb,file={}",
                elsewhere("top")
            ),
        ),
        (
            "disks.home",
            format!("blockcopy dev vdb {} --transient-job --pivot", elsewhere("copy")),
        ),
        (
            "root",
            format!(
                "{snapshot} --diskspec vdb,snapshot=no --diskspec vda,file={}",
                elsewhere("root-top")
            ),
        ),
    ] {
        host.virsh(&mishap.split(' ').collect::<Vec<_>>()).ok();
        let workspace = host.get("dev");
        let remedy = item(&workspace["differences"], "key", key)["remedy"].as_str().unwrap();
        host.virsh(&virsh_command(remedy)).ok();
        host.assert_sound("dev");
        host.run("start dev").ok().says("nothing to do");
    }
    assert_eq!(host.sha256(image.as_str().unwrap()), shared_before);
}

#[test]
fn a_guest_does_not_boot_on_the_old_copy_that_an_unmount_lays_bare_during_the_operation() {
    let host = Host::system();
    let folder = word(host.mkdir("data"));
    let disk = host.ext4("data/db.raw", UUID);
    host.sh("mkdir real && cp -p data/db.raw real/ && mount --bind real data")
        .ok();
    let spec =
        format!("disks = [{{ serial = 'db', path = '{disk}', format = 'raw', expect = {{ mount = '{folder}' }} }}]");
    host.create("dev", Guest::Deaf, &spec);

    host.run("restart dev --timeout 10m --no-wait --request-id slow").ok();
    host.wait_for_step("slow", "shut-down");
    host.sh("umount --lazy data").ok();
    host.virsh(&["destroy", "dev"]).ok();
    host.run("wait slow")
        .exits(1)
        .says("is no longer the file that was checked");
    assert_eq!(host.state("dev"), "shut off");

    host.sh("mount --bind real data").ok();
    host.run("start dev").ok();
}

#[test]
fn a_workspace_whose_storage_is_not_mounted_is_not_taken_for_deleted() {
    let host = Host::system();
    let pool = word(host.mkdir("pool"));
    host.sh("mkdir real && mount --bind real pool").ok();
    let spec = format!("storage = {{ dir = '{pool}' }}\ndisks = [{{ serial = 'home', size = '1MiB' }}]");
    host.create_stopped("dev", &spec);
    host.unmount("pool");
    host.refuses("delete dev --delete-disks").says("may not be mounted");

    host.sh("mount --bind real pool").ok();
    host.run("delete dev --delete-disks").ok();
    assert_eq!(host.sh("ls real").ok().text(), "");
}

#[test]
fn recovery_leaves_alone_a_drive_that_was_attached_by_hand_in_its_place() {
    let mut host = faulty_host("");
    host.create("dev", Guest::Deaf, "");
    host.inject("do redefine die-before\n");
    let client = host.agent.spawn(&[
        "attach-disk",
        "dev",
        "--serial",
        "home",
        "--size",
        "1MiB",
        "--request-id",
        "cut",
    ]);
    host.agent.wait().exits(128 + 9);
    drop(client);
    let theirs = word(host.sparse_file("theirs.raw", MIB));
    host.virsh(&["attach-disk", "dev", &theirs, "vdb", "--live", "--config"])
        .ok();

    host.agent.launch();
    host.run("wait cut").exits(1).says("the drive vdb now holds");
    assert_eq!(state(&host.recorded("cut")), "UNDONE");
    for xml in [host.xml("dev"), host.saved_xml("dev")] {
        assert!(drives(&xml).iter().any(|drive| drive.source == theirs), "{xml}");
    }
}

#[test]
fn a_detach_that_is_cancelled_or_whose_guest_is_saved_meanwhile_keeps_the_disk() {
    let host = Host::session();
    for name in ["cancelled", "saved"] {
        host.create(name, Guest::Deaf, "disks = [{ serial = 'home', size = '1MiB' }]");
        let file = host.disk_file(name, "home");
        host.run(&format!(
            "detach-disk {name} --serial home --delete-disk --no-wait --request-id {name}"
        ))
        .ok();
        host.wait_for_step(name, "unplug-disk");
        let ending = if name == "cancelled" {
            host.run("cancel cancelled");
            "cancelled; the changes were taken back"
        } else {
            host.virsh(&["managedsave", name]).ok();
            "somebody else saved the guest"
        };
        host.run(&format!("wait {name}")).exits(1).says(ending);
        host.run(&format!("start {name}")).ok();
        assert_eq!(host.has_disk(name, "home"), [true, true]);
        assert_eq!(host.disk_file(name, "home"), file);
    }
}

#[test]
fn a_root_that_was_enlarged_by_hand_keeps_its_size_through_a_rebuild() {
    let host = Host::session();
    host.create_stopped("dev", "");
    let root = || host.get("dev")["root"]["path"].as_str().unwrap().to_owned();
    host.sh(&format!("qemu-img resize -q {} 20G", root())).ok();
    let rebuilt = host.change("rebuild dev");
    assert_eq!(item(&rebuilt["effects"], "kind", "grow-disk")["after"], "20GiB");
    assert_eq!(host.image_info(&root())["virtual-size"], 20 * 1024 * MIB);
}

#[test]
fn a_detach_that_is_taken_back_after_the_guest_let_go_plugs_the_disk_in_again() {
    let host = faulty_host("");
    host.create(
        "dev",
        Guest::linux("one"),
        "disks = [{ serial = 'home', size = '1MiB' }]",
    );
    host.inject("do unplug-disk fail-after\n");
    host.run("detach-disk dev --serial home --delete-disk")
        .exits(1)
        .says("taken back");
    assert_eq!(host.has_disk("dev", "home"), [true, true]);
    host.assert_sound("dev");
}

#[test]
fn a_password_that_was_set_while_the_guest_shut_down_is_not_erased() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "graphics = 'vnc'");
    host.write("wider.toml", "graphics_listen = '127.0.0.2'");
    let update = "update dev --spec wider.toml --max-disruption shutdown";
    host.run(&format!("{update} --timeout 10m --no-wait --request-id slow"))
        .ok();
    host.wait_for_step("slow", "shut-down");
    host.define(
        host.saved_xml("dev")
            .replace("<graphics type='vnc'", "<graphics type='vnc' passwd='secret'"),
    );
    host.virsh(&["destroy", "dev"]).ok();
    host.run("wait slow").exits(1).says("somebody else has edited");

    host.run(&format!("{update} --force")).ok();
    let xml = host.virsh(&["dumpxml", "dev", "--security-info"]).ok();
    assert!(
        xml.text().contains("passwd='secret'") && xml.text().contains("127.0.0.2"),
        "{xml:?}"
    );
}

#[test]
fn a_guest_whose_domain_was_undefined_is_not_stopped_for_a_boot_until_it_is_defined_again() {
    let host = Host::session();
    host.define(host.domain("theirs", Guest::Deaf));
    for line in ["adopt theirs", "start theirs"] {
        host.run(line).ok();
    }
    host.virsh(&["undefine", "theirs"]).ok();
    host.run("stop theirs --force --dry-run")
        .ok()
        .says("ends with its guest");
    host.refuses("stop theirs --hibernate");
    let refusal = host.refuses("restart theirs --force");
    let remedy = between(&refusal.stderr, "`sh ", "`")[0];
    host.run("get theirs").ok().says(remedy);
    host.sh(&format!("sh {remedy}")).ok();
    host.run("restart theirs --force").ok();
}

#[test]
fn a_cd_that_another_tool_put_in_the_drive_gives_way_to_the_remedy_of_get() {
    let host = Host::session();
    let theirs = word(host.sparse_file("theirs.iso", MIB));
    host.run(&format!(
        "iso put tools {}",
        word(host.sparse_file("tools.iso", 2 * MIB))
    ))
    .ok();
    for (name, spec) in [("loaded", "cdroms = [{ iso = 'tools' }]"), ("empty", "")] {
        host.create(name, Guest::Deaf, spec);
        host.virsh(&["change-media", name, "sdm", &theirs, "--update", "--live", "--config"])
            .ok();
        let workspace = host.get(name);
        let remedy = item(&workspace["differences"], "key", "cdroms.sdm")["remedy"]
            .as_str()
            .unwrap();
        host.run(between(remedy, "`hostler ", "`")[0]).ok();
        host.assert_sound(name);
    }
}

#[test]
fn a_size_that_qemu_would_reject_is_rounded_or_refused_in_the_plan() {
    let host = Host::session();
    host.create(
        "dev",
        Guest::Deaf,
        "disks = [{ serial = 'fixed', size = '1MiB', read_only = true }]",
    );
    host.run("attach-disk dev --serial odd --size 1025B --format raw --cache none")
        .ok();
    host.changes_nothing("attach-disk dev --serial vast --size 100000TiB", 2);
    host.refuses("resize-disk dev --serial fixed --size 2MiB")
        .says("`hostler stop dev`");

    host.amend("dev", "disks = [{ serial = 'fixed', size = '2MiB' }]", "");
    host.run("get dev").ok().says("`hostler restart dev` puts it right");
    host.run("restart dev --force").ok();
    host.assert_sound("dev");
}
