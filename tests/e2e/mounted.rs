//! A disk that its guest has mounted is not pulled from under it.

use hostler_tests::Guest;

use crate::support::{Host, OTHER_UUID, UUID};

const NOT_ASKED: &str = "could not be asked";

fn attach(host: &Host, serial: &str, path: &str, options: &str) {
    host.run(&format!(
        "attach-disk dev --serial {serial} --path {path} --format raw {options}"
    ))
    .ok();
}

#[test]
fn a_mounted_disk_is_detached_only_once_it_is_unmounted_or_by_force() {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), "");
    // The guest names its disks in the order that they come, so its `vdb` is the drive `vdc`.
    attach(&host, "data", &host.ext4("data.raw", UUID), "--target vdc");
    attach(&host, "idle", &host.ext4("idle.raw", OTHER_UUID), "--target vdb");
    host.ext4("inner.raw", OTHER_UUID);
    host.sh("truncate -s 18M parted.raw
             echo 2048,32768 | sfdisk --quiet parted.raw
             dd if=inner.raw of=parted.raw bs=1M seek=1 conv=notrunc")
        .ok();
    let parted = host.files().join("parted.raw");
    attach(&host, "logs", parted.to_str().unwrap(), "--bus scsi");
    host.guest_sh(
        "dev",
        "mkdir /data /logs
         mount $(find-disk data) /data
         partition=$(find-disk logs)1
         until [ -b $partition ]; do sleep 0.1; done
         mount $partition /logs",
    );

    for (serial, mount_point) in [("data", "/data"), ("logs", "/logs")] {
        let detach = format!("detach-disk dev --serial {serial}");
        for line in [format!("{detach} --dry-run"), detach] {
            host.refuses(&line).says("has mounted").says(mount_point);
        }
        host.guest_sh("dev", &format!("echo intact >{mount_point}/note; sync"));
    }

    host.run("detach-disk dev --serial idle").ok().never_says(NOT_ASKED);
    host.guest_sh("dev", "umount /data");
    host.run("detach-disk dev --serial data").ok().never_says(NOT_ASKED);
    host.run("detach-disk dev --serial logs --force").ok();
    for serial in ["idle", "data", "logs"] {
        assert_eq!(host.has_disk("dev", serial), [false; 2], "{serial}");
    }
}

#[test]
fn a_mounted_disk_can_be_detached_for_the_next_boot() {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), "machine = 'pc'");
    attach(&host, "data", &host.ext4("data.raw", UUID), "");
    host.guest_sh("dev", "mount $(find-disk data) /mnt");
    host.refuses("detach-disk dev --serial data").says("/mnt");

    host.run("detach-disk dev --serial data --next-boot").ok();
    assert_eq!(host.has_disk("dev", "data"), [true, false]);
    host.guest_sh("dev", "echo intact >/mnt/note; sync");
}

#[test]
fn the_plan_warns_if_the_guest_cannot_be_asked() {
    for guest in [Guest::linux("one").without_agent(), Guest::linux("one").mute_agent()] {
        let host = Host::session();
        host.create("dev", guest, "");
        attach(&host, "data", &host.ext4("data.raw", UUID), "--bus scsi");
        host.run("detach-disk dev --serial data").ok().says(NOT_ASKED);
        assert_eq!(host.has_disk("dev", "data"), [false; 2]);
    }
}
