//! A guest gets a disk only if it is the disk that was meant, where it was meant to be, with room around it.

use std::path::Path;

use hostler_tests::{Filesystem, Guest, Lab, MIB};

use crate::support::{Host, OTHER_UUID, UUID, column, item, word};

#[test]
fn the_wrong_filesystem_is_refused_at_attach_and_at_start_with_expected_beside_observed() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "");
    let data = host.ext4("data.raw", OTHER_UUID);
    let attach = format!("attach-disk dev --serial data --path {data} --format raw");
    let expecting = format!("{attach} --expect-fs-uuid {UUID}");
    host.refuses(&expecting).says(UUID).says(OTHER_UUID);
    host.refuses(&format!("{attach} --expect-fs-type xfs"))
        .says("xfs")
        .says("ext4");
    host.refuses(&format!("{attach} --expect-size 32MiB"))
        .says("size differs");

    host.ext4("data.raw", UUID);
    host.run(&expecting).ok();
    host.run("stop dev --force").ok();
    host.ext4("data.raw", OTHER_UUID);
    let refused = host.refuses("start dev --json").json();
    let finding = item(&refused["operation"]["error"]["findings"], "code", "fs-uuid-mismatch");
    assert_eq!([&finding["expected"], &finding["observed"]], [UUID, OTHER_UUID]);

    host.run(&format!("{attach} --expect-fs-uuid {OTHER_UUID}")).ok();
    host.run("start dev").ok();
    assert_eq!(host.disk_file("dev", "data"), data);
}

#[test]
fn a_missing_blank_or_swapped_file_refuses_start_and_never_stop() {
    let host = Host::session();
    let data = host.ext4("data.raw", UUID);
    host.ext4("other.raw", OTHER_UUID);
    let disk = format!("disks = [{{ serial = 'data', path = '{data}', format = 'raw' }}]");
    host.create("dev", Guest::boot_sector("one"), &disk);
    for (mishap, finding) in [
        ("true", "missing"),
        ("truncate -s 16M data.raw", "fs-identity-changed"),
        ("cp other.raw data.raw", "fs-identity-changed"),
    ] {
        host.sh(&format!("mv data.raw real.raw; {mishap}")).ok();
        host.refuses("start dev").says(&data);
        host.refuses("rebuild dev").says(&data);
        host.run("stop dev").ok();
        let refused = host.refuses("start dev --json").json();
        assert_eq!(column(&refused["operation"]["error"]["findings"], "code"), [finding]);
        assert_eq!(Path::new(&data).exists(), finding != "missing");

        host.sh("mv real.raw data.raw").ok();
        host.run("start dev").ok();
    }
}

#[test]
fn a_blank_disk_that_the_guest_formats_is_accepted_and_then_remembered() {
    let host = Host::session();
    let data = word(host.sparse_file("data.raw", 16 * MIB));
    // The guest has no mkfs, so it writes a filesystem by copying one.
    let template = host.ext4("template.raw", UUID);
    let disks = format!(
        "disks = [{{ serial = 'data', path = '{data}', format = 'raw' }},
                  {{ serial = 'template', path = '{template}', format = 'raw', read_only = true }}]"
    );
    host.create("dev", Guest::linux("one"), &disks);
    host.guest_sh(
        "dev",
        "dd if=$(find-disk template) of=$(find-disk data) bs=1M conv=fsync",
    );
    host.run("stop dev").ok();
    host.run("start dev").ok();
    assert_eq!(item(&host.get("dev")["disks"], "serial", "data")["knownFsUuid"], UUID);

    host.run("stop dev").ok();
    host.sparse_file("data.raw", 16 * MIB);
    host.refuses("start dev").says(UUID);
}

#[test]
fn filesystems_are_found_in_qcow2_files_partitions_and_block_devices() {
    let lab = Lab::system();
    let device = word(lab.loop_device(lab.sparse_file("device.raw", 16 * MIB)));
    lab.mkfs(&device, Filesystem::Ext4, UUID);
    let settings = format!("storage.allowed_paths = ['{}', '{device}']", lab.files().display());
    let host = Host::new(lab, &settings);
    host.create("dev", Guest::Deaf, "");
    host.ext4("plain.raw", UUID);
    host.sh("qemu-img convert -O qcow2 plain.raw whole.qcow2
             truncate -s 18M parted.raw
             echo 2048,32768 | sfdisk --quiet parted.raw
             dd if=plain.raw of=parted.raw bs=1M seek=1 conv=notrunc
             qemu-img convert -O qcow2 parted.raw parted.qcow2")
        .ok();

    let disks = [
        ("whole.qcow2", "qcow2"),
        ("parted.raw", "raw"),
        ("parted.qcow2", "qcow2"),
        (&device, "raw"),
    ];
    for (index, (name, format)) in disks.into_iter().enumerate() {
        let path = word(host.files().join(name));
        let attach = format!("attach-disk dev --serial disk{index} --path {path} --format {format} --expect-fs-uuid");
        host.refuses(&format!("{attach} {OTHER_UUID}")).says(UUID);
        host.run(&format!("{attach} {UUID}")).ok();
        assert_eq!(host.disk_file("dev", &format!("disk{index}")), path);
    }
}

#[test]
fn a_decoy_beneath_a_missing_mount_refuses_start_and_the_mount_is_named() {
    let host = Host::system();
    // The decoy has the right filesystem, so only the mount tells it from the real disk.
    host.ext4("ssd/db.raw", UUID);
    let mount = word(host.mount_tmpfs("ssd", 64 * MIB));
    let data = host.ext4("ssd/db.raw", UUID);
    host.create("dev", Guest::boot_sector("one"), "");
    let attach = |serial: &str, path: &str| {
        format!("attach-disk dev --serial {serial} --path {path} --format raw --expect-mount {mount}")
    };
    host.run(&attach("db", &data)).ok();

    host.sh("umount --lazy ssd").ok();
    let complaint = format!("not on the mount {mount}");
    host.refuses("rebuild dev").says(&complaint);
    host.refuses(&attach("logs", &host.ext4("ssd/logs.raw", OTHER_UUID)))
        .says(&complaint);
    host.run("stop dev").ok();
    host.refuses("start dev").says(&complaint);
}

#[test]
fn a_disk_that_qemu_cannot_reach_is_refused_and_owners_are_left_alone_on_request() {
    let host = Host::system();
    host.create("dev", Guest::Deaf, "");
    let data = host.ext4("private/deep/data.raw", UUID);
    let owner = |path: &str| host.sh(&format!("stat -c %U:%G {path}")).ok().text();
    let attach = format!("attach-disk dev --serial data --path {data} --format raw --keep-owner");

    host.sh("chmod 700 private; chmod 666 private/deep/data.raw").ok();
    let refused = host.refuses(&format!("{attach} --json")).json();
    let finding = item(&refused["operation"]["error"]["findings"], "code", "unreachable");
    assert!(finding["message"].as_str().unwrap().ends_with("/private"), "{finding}");
    host.sh("chmod 755 private; chmod 600 private/deep/data.raw").ok();
    host.refuses(&attach).says("QEMU's user");

    host.sh("chmod 666 private/deep/data.raw").ok();
    host.run(&attach).ok();
    let iso = word(host.iso("ONE", &[("version", "one")]));
    host.run(&format!("iso put installer {iso}")).ok();
    host.run("iso insert dev installer").ok();
    assert_eq!(host.has_disk("dev", "data"), [true; 2]);
    assert_eq!([owner(&data), owner(&iso)], ["root:root"; 2]);
}

#[test]
fn a_guest_paused_by_a_full_host_is_not_called_started_and_can_be_stopped() {
    let host = Host::new(Lab::system(), "bundled.storage = { min_free = '1MiB' }");
    let mount = word(host.mount_tmpfs("small", 8 * MIB));
    let data = word(host.sparse_file("small/data.raw", 64 * MIB));
    host.create(
        "dev",
        Guest::linux("one"),
        &format!("disks = [{{ serial = 'data', path = '{data}', format = 'raw' }}]"),
    );
    host.guest_spawn("dev", "yes | dd of=$(find-disk data) bs=4k count=8192 conv=fsync");
    host.wait_for_state("dev", "paused");

    assert_eq!(host.get("dev")["stateReason"], "io-error");
    host.refuses("start dev").says(&format!("{mount} is full"));
    host.run("stop dev --force").ok();
    assert_eq!(host.state("dev"), "shut off");
}

#[test]
fn a_workspace_keeps_its_files_in_the_folder_or_pool_that_its_spec_names() {
    let host = Host::session();
    let [dir, pool] = ["dir", "pool"].map(|name| word(host.mkdir(name)));
    host.virsh(&["pool-create-as", "fast", "dir", "--target", &pool]).ok();
    for (name, storage, parent) in [
        ("one", format!("dir = '{dir}'"), &dir),
        ("two", "pool = 'fast'".into(), &pool),
    ] {
        host.create(
            name,
            Guest::Deaf,
            &format!("storage = {{ {storage} }}\ndisks = [{{ serial = 'home', size = '8MiB' }}]"),
        );
        host.run(&format!("rebuild {name} --force")).ok();
        let folder = Path::new(parent).join(format!("hostler-{name}"));
        for serial in ["root", "home"] {
            assert_eq!(Path::new(&host.disk_file(name, serial)).parent(), Some(&*folder));
        }
        host.run(&format!("delete {name} --force --delete-disks")).ok();
        assert_eq!(Path::new(parent).read_dir().unwrap().count(), 0);
    }
    host.declare("three", Guest::Deaf, "storage = { pool = 'absent' }");
    host.refuses("start three --spec three.toml").says("`absent`");
}
