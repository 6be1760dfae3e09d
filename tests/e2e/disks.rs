//! Attaching, detaching, growing and keeping data disks.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hostler_tests::{Filesystem, GIB, Guest, MIB, wait_until};
use rustix::fs::{SeekFrom, seek};
use sha2::{Digest, Sha256};

use crate::support::{Host, OTHER_UUID, UUID, assert_has, between, column, drive, item, target, word};

/// A file's inode, owner, mode, size and content. Holes are skipped, since a terabyte of them takes too long to read.
fn fingerprint(path: &str) -> String {
    let mut file = File::open(path).unwrap();
    let mut hash = Sha256::new();
    let mut end = 0;
    while let Ok(start) = seek(&file, SeekFrom::Data(end)) {
        end = seek(&file, SeekFrom::Hole(start)).unwrap();
        file.seek(std::io::SeekFrom::Start(start)).unwrap();
        let mut bytes = Vec::new();
        (&file).take(end - start).read_to_end(&mut bytes).unwrap();
        // Whether a block of zeros counts as a hole can depend on the page cache.
        for (index, block) in bytes.chunks(512).enumerate().filter(|(_, block)| **block != [0; 512]) {
            hash.update((start + index as u64 * 512).to_le_bytes());
            hash.update(block);
        }
    }
    let it = file.metadata().unwrap();
    format!(
        "{} {} {:o} {} {}",
        it.ino(),
        it.uid(),
        it.mode(),
        it.len(),
        hex::encode(hash.finalize())
    )
}

#[test]
fn huge_external_xfs_disks_attach_live_and_survive_rebuild_and_delete_byte_for_byte() {
    let host = Host::session();
    host.create("k3s", Guest::linux("one"), "");
    let qemu = host.qemu_pid("k3s");
    let disks = [("bulk", "vdc", 1280, UUID), ("db", "vdd", 400, OTHER_UUID)].map(|(serial, target, gib, uuid)| {
        let path = word(host.sparse_file(format!("{serial}.raw"), gib * GIB));
        host.mkfs(&path, Filesystem::Xfs, uuid);
        let before = fingerprint(&path);
        host.run(&format!(
            "attach-disk k3s --serial {serial} --path {path} --format raw --target {target} \
             --expect-fs-type xfs --expect-fs-uuid {uuid} --expect-size {gib}GiB"
        ))
        .ok();
        let sectors = host.guest_sh("k3s", &format!("cat /sys/block/$(basename $(find-disk {serial}))/size"));
        assert_eq!(sectors, (gib * GIB / 512).to_string());
        (serial, target, path, before)
    });
    assert_eq!(host.qemu_pid("k3s"), qemu);

    host.run("rebuild k3s").ok();
    for (serial, target, path, _) in &disks {
        for xml in [host.xml("k3s"), host.saved_xml("k3s")] {
            let drive = drive(&xml, serial).unwrap();
            assert_eq!((drive.target.as_str(), &drive.source), (*target, path));
        }
    }
    host.run("delete k3s --delete-disks").ok();
    for (_, _, path, before) in &disks {
        assert_eq!(&fingerprint(path), before);
    }
}

#[test]
fn a_managed_disk_that_was_detached_or_kept_comes_back_with_its_data() {
    let mut host = Host::session();
    host.create(
        "dev",
        Guest::linux("one"),
        "disks = [{ serial = 'home', size = '8MiB' }]",
    );
    host.guest_sh("dev", "echo precious | dd of=$(find-disk home) conv=fsync");
    let file = host.disk_file("dev", "home");
    let tidy_up = |host: &mut Host| {
        host.agent.restart();
        host.run("image prune --all").ok();
    };
    let assert_data = |host: &Host| assert_eq!(host.guest_sh("dev", "head -c 8 $(find-disk home)"), "precious");

    host.run("detach-disk dev --serial home").ok();
    assert_eq!(host.has_disk("dev", "home"), [false; 2]);
    wait_until("the guest has only its root", || {
        host.guest_sh("dev", "echo /dev/vd?") == "/dev/vda"
    });
    tidy_up(&mut host);
    assert_eq!(item(&host.get("dev")["disks"], "serial", "home")["attached"], false);
    host.refuses("delete dev").says("--keep-disks");
    host.run("attach-disk dev --serial home --size 8MiB").ok();
    assert_data(&host);

    host.run("delete dev --keep-disks").ok();
    assert_eq!(
        host.state_files("workspaces/dev", ""),
        ["disk-home.qcow2", "workspace.json"]
    );
    tidy_up(&mut host);
    host.run("start dev --spec dev.toml").ok();
    assert_data(&host);

    host.run("detach-disk dev --serial home --delete-disk").ok();
    assert!(!Path::new(&file).exists());
}

#[test]
fn managed_disks_and_the_root_grow_live_and_never_shrink() {
    let host = Host::session();
    host.create(
        "dev",
        Guest::linux("one"),
        "disks = [{ serial = 'home', size = '8MiB' }]",
    );
    let qemu = host.qemu_pid("dev");
    for (serial, mib) in [("home", 32), ("root", 128)] {
        host.run(&format!("resize-disk dev --serial {serial} --size {mib}MiB"))
            .ok();
        let sectors = format!("cat /sys/block/$(basename $(find-disk {serial}))/size");
        wait_until("the guest sees the new size", || {
            host.guest_sh("dev", &sectors) == (mib * MIB / 512).to_string()
        });
        host.refuses(&format!("resize-disk dev --serial {serial} --size 16MiB"))
            .says("never shrunk");
        assert_eq!(
            host.image_info(&host.disk_file("dev", serial))["virtual-size"],
            mib * MIB
        );
    }
    assert_eq!(host.qemu_pid("dev"), qemu);
}

#[test]
fn eight_disks_can_be_hot_plugged_and_with_no_slot_left_the_next_boot_is_offered() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "");
    let qemu = host.qemu_pid("dev");
    let attach = |number: u32| format!("attach-disk dev --serial disk{number} --size 1MiB");
    let taken = (0..16)
        .take_while(|number| host.run(&attach(*number)).code == 0)
        .count() as u32;
    assert!(taken >= 8, "only {taken} disks fit");
    host.refuses(&attach(taken)).says("--next-boot");

    let deferred = host.change(&format!("{} --next-boot", attach(taken)));
    assert_eq!(target(&deferred)["outcome"], "OUTCOME_DEFERRED");
    let serial = format!("disk{taken}");
    assert_eq!(
        (host.has_disk("dev", &serial), host.qemu_pid("dev")),
        ([false, true], qemu)
    );
    host.run("stop dev --force").ok();
    host.run("start dev").ok();
    assert_eq!(host.has_disk("dev", &serial), [true; 2]);
}

#[test]
fn a_disk_stays_claimed_until_the_guest_has_let_go() {
    let host = Host::session();
    host.create("deaf", Guest::Deaf, "");
    host.create_stopped("other", "");
    let data = host.ext4("data.raw", UUID);
    let attach = |name: &str| format!("attach-disk {name} --serial data --path {data} --format raw");
    host.run(&attach("deaf")).ok();

    host.run("detach-disk deaf --serial data").exits(1);
    assert_eq!(host.has_disk("deaf", "data"), [true; 2]);
    host.refuses(&attach("other")).says("`deaf`");

    host.run("detach-disk deaf --serial data --next-boot").ok();
    assert_eq!(host.has_disk("deaf", "data"), [true, false]);
    host.refuses(&attach("other")).says("`deaf`");

    host.run("stop deaf --force").ok();
    host.run(&attach("other")).ok();
}

#[test]
fn serials_are_short_and_unique_and_options_reach_both_definitions() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "");
    let [one, two] = [("one.raw", UUID), ("two.raw", OTHER_UUID)].map(|(name, uuid)| host.ext4(name, uuid));
    host.changes_nothing("attach-disk dev --serial twenty-one-characters --size 1MiB", 2)
        .says("20");

    let options = "--bus scsi --target sdb --read-only --cache writethrough --discard";
    let attached = host.change(&format!(
        "attach-disk dev --serial data --path {one} --format raw {options}"
    ));
    assert_eq!(
        target(&attached)["devicePath"],
        "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_data"
    );
    for xml in [host.xml("dev"), host.saved_xml("dev")] {
        let element = between(&xml, "<disk ", "</disk>")
            .into_iter()
            .find(|it| it.contains(&one))
            .unwrap();
        for part in [
            "dev='sdb' bus='scsi'",
            "<readonly/>",
            "cache='writethrough'",
            "discard='unmap'",
        ] {
            assert_has(element, part);
        }
    }
    host.refuses(&format!("attach-disk dev --serial data --path {two} --format raw"))
        .says("serial");
    host.refuses(&format!(
        "attach-disk dev --serial more --path {two} --format raw --target sdb"
    ))
    .says("taken");
    host.refuses("attach-disk dev --serial slow --size 1MiB --bus sata")
        .says("--next-boot");
    assert_eq!(column(&host.get("dev")["disks"], "serial"), ["data"]);
}
