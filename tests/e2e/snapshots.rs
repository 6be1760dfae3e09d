//! Snapshots, restores, clones and published images, on real guests.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use base64::prelude::*;
use hostler_tests::{Guest, Lab, READY, wait_until};

use crate::support::{Host, UUID, assert_has, between, column, item, macs, word};

const HOME: &str = "disks = [{ serial = 'home', size = '1MiB' }]";

#[test]
fn a_snapshot_is_restored_cloned_published_and_removed_under_a_system_libvirt_and_a_session() {
    for host in [Host::session(), Host::system()] {
        host.create("dev", Guest::boot_sector("one"), &format!("tpm = true\n{HOME}"));
        let (qemu, bottom) = (host.qemu_pid("dev"), host.disk_file("dev", "home"));
        host.fill_blocks("dev", "home", 0, 2, 1);
        host.run("snapshot create dev first").ok();
        host.fill_blocks("dev", "home", 1, 2, 2);
        host.run("clone dev twin").ok();
        host.fill_blocks("dev", "home", 0, 1, 3);
        assert_eq!(host.qemu_pid("dev"), qemu);
        assert_eq!(host.state_files("workspaces/dev", "tpm-").len(), 1);

        host.run("snapshot restore dev first").ok().says("before-restore-");
        assert_eq!(host.first_blocks("dev", "home"), [1, 1, 0]);
        assert_eq!(host.reach(&bottom).metadata().unwrap().mode() & 0o222, 0);
        let snapshots = host.snapshots("dev");
        assert_eq!(column(&snapshots, "consistency"), ["crash-consistent", "clean"]);
        let replaced = column(&snapshots, "name")[1];
        host.run(&format!("snapshot restore dev {replaced}")).ok();
        assert_eq!(host.first_blocks("dev", "home"), [3, 2, 2]);

        host.run("start twin").ok();
        host.run("image publish golden --from dev").ok();
        for snapshot in column(&host.snapshots("dev"), "name") {
            host.run(&format!("snapshot rm dev {snapshot}"))
                .ok()
                .never_says("warning");
        }
        assert_eq!(host.first_blocks("dev", "home"), [3, 2, 2]);
        host.assert_sound("dev");

        host.run("delete dev --delete-disks").ok();
        host.run("image prune").ok();
        host.run("restart twin").ok();
        assert_eq!(host.first_blocks("twin", "home"), [1, 2, 2]);
        host.run("delete twin --delete-disks").ok();
        assert_eq!(host.state_files("workspaces", ""), [""; 0]);

        host.create("next", Guest::boot_sector("unused"), "image = 'golden'");
        assert_has(&host.console("next"), "marker: one");
    }
}

#[test]
fn removing_the_last_snapshot_returns_a_disk_to_its_one_file_whether_or_not_the_guest_runs() {
    for host in [Host::session(), Host::system()] {
        host.create("dev", Guest::boot_sector("one"), HOME);
        let files = ["root", "home"].map(|serial| host.disk_file("dev", serial));
        for (power, byte) in [("start", 10), ("stop", 20)] {
            for (block, snapshot) in ["first", "second", "third"].into_iter().enumerate() {
                host.run(&format!("snapshot create dev {snapshot}")).ok();
                host.fill_blocks("dev", "home", block, 2, byte + block as u8);
            }
            // After a boot the sealed layers are open for reading only, and libvirt has set their owner anew.
            host.run("restart dev").ok();
            host.run(&format!("{power} dev")).ok();
            for snapshot in ["second", "third", "first"] {
                host.run(&format!("snapshot rm dev {snapshot}"))
                    .ok()
                    .never_says("warning");
                assert_eq!(host.first_blocks("dev", "home"), [byte, byte + 1, byte + 2, byte + 2]);
            }
            assert_eq!(["root", "home"].map(|serial| host.disk_file("dev", serial)), files);
            host.assert_sound("dev");
        }
        host.run("start dev").ok();
    }
}

#[test]
fn a_restore_whose_guest_is_not_ready_puts_the_present_back_and_no_verb_touches_an_external_disk() {
    let host = Host::new(Lab::session(), "bundled.shutdown = { undo_timeout = '1s' }");
    let external = host.ext4("db.raw", UUID);
    let identity = || (host.reach(&external).metadata().unwrap().ino(), host.sha256(&external));
    let before = identity();
    host.create("dev", Guest::Deaf, HOME);
    host.run(&format!("attach-disk dev --serial db --path {external} --format raw"))
        .ok();
    let says_not_covered = |line: &str| {
        for flags in ["--dry-run", ""] {
            let outcome = host.run(&format!("{line} {flags}")).ok();
            outcome.says("not covered").says("`db`");
        }
        assert_eq!(host.disk_file("dev", "db"), external);
    };
    says_not_covered("snapshot create dev hangs");

    host.declare("dev", Guest::boot_sector("present"), "");
    host.run("rebuild dev --spec dev.toml --force").ok();
    host.fill_blocks("dev", "home", 0, 1, 7);
    says_not_covered("snapshot create dev works");
    says_not_covered("snapshot restore dev works");
    says_not_covered("clone dev twin");
    says_not_covered("backup create dev backups");
    assert!(macs(&host.xml("twin")).is_empty() && host.has_disk("twin", "db") == [false; 2]);

    host.fill_blocks("dev", "home", 1, 1, 8);
    host.amend("dev", &format!("ready = {{ console = '{READY}', timeout = '2s' }}"), "");
    let (home, snapshots) = (host.disk_file("dev", "home"), host.snapshots("dev"));
    let restore = host.operation("snapshot restore dev hangs", 1);
    assert_eq!(restore["state"], "OPERATION_STATE_UNDONE");
    host.wait_for_console("dev", "marker: present");
    assert_eq!(host.disk_file("dev", "home"), home);
    assert_eq!(host.first_blocks("dev", "home"), [7, 8]);
    assert_eq!(column(&host.snapshots("dev"), "name"), column(&snapshots, "name"));
    host.assert_sound("dev");

    // Another tool's snapshot leaves it out too.
    host.virsh(&["snapshot-create-as", "dev", "theirs", "--disk-only", "--no-metadata"])
        .ok();
    assert_eq!(host.disk_file("dev", "db"), external);
    host.run("delete dev --delete-disks --force").ok();
    assert_eq!(identity(), before);
}

#[test]
fn a_rebuild_that_is_undone_names_the_snapshot_from_before_it_and_the_schedule_keeps_its_number() {
    let host = Host::new(Lab::session(), "bundled.shutdown = { undo_timeout = '1s' }");
    let spec = format!("snapshots = {{ before_rebuild = true }}\n{HOME}");
    host.create("dev", Guest::boot_sector("one"), &spec);
    host.fill_blocks("dev", "home", 0, 1, 1);
    host.declare(
        "hangs",
        Guest::Deaf,
        &format!("ready = {{ console = '{READY}', timeout = '2s' }}"),
    );
    let undone = host.run("rebuild dev --spec hangs.toml").exits(1);
    host.wait_for_console("dev", READY);
    host.fill_blocks("dev", "home", 0, 1, 2);

    let snapshot = between(&undone.stderr, "`hostler snapshot restore dev ", "`")[0];
    host.run(&format!("snapshot restore dev {snapshot}")).ok();
    assert_eq!(host.first_blocks("dev", "home"), [1]);

    host.amend("dev", "snapshots = { every = '1s', keep = 2 }", "");
    let mut names_seen = BTreeSet::new();
    wait_until("a third scheduled snapshot is taken", || {
        names_seen.extend(column(&host.snapshots("dev"), "name").into_iter().map(str::to_owned));
        names_seen.iter().filter(|name| name.starts_with("scheduled")).count() >= 3
    });
    let occasions = ["before-rebuild", "before-restore", "scheduled", "scheduled"];
    assert_eq!(column(&host.snapshots("dev"), "occasion"), occasions);
}

/// Sends a TPM 2.0 command, given in hexadecimal, and says whether it succeeded.
fn ask_tpm(host: &Host, command: &str) -> bool {
    let bytes = BASE64_STANDARD.encode(hex::decode(command.replace(' ', "")).unwrap());
    let script = format!(
        "echo {bytes} | base64 -d >/run/command
         exec 3<>/dev/tpm0
         dd if=/run/command bs=4096 >&3
         dd bs=4096 count=1 <&3 | base64 -w0"
    );
    let response = BASE64_STANDARD.decode(host.guest_sh("dev", &script)).unwrap();
    response[6..10] == [0; 4]
}

const MOUNT_VARIABLES: &str = "cd /sys/firmware/efi; mount -t efivarfs none efivars || true; cd efivars";

/// Makes a UEFI variable and an index in the TPM's memory, which both have this number.
fn mark_firmware(host: &Host, number: u8) {
    let variable = format!(r"printf '\7\0\0\0x' >Mark{number}-{UUID}");
    host.guest_sh("dev", &format!("{MOUNT_VARIABLES}; {variable}"));
    let as_owner = "40000001 00000009 40000009 0000 00 0000";
    let define_space =
        format!("8002 0000002d 0000012a {as_owner} 0000 000e 015000{number:02x} 000b 00020002 0000 0008");
    assert!(ask_tpm(host, &define_space));
}

/// Whether the variable is there, and whether the index is.
fn has_marks(host: &Host, number: u8) -> [bool; 2] {
    let variable = host.try_guest_sh("dev", &format!("{MOUNT_VARIABLES}; test -s Mark{number}-{UUID}"));
    let read_public = format!("8001 0000000e 00000169 015000{number:02x}");
    [variable.code == 0, ask_tpm(host, &read_public)]
}

#[test]
fn a_uefi_guest_gets_its_variables_and_its_tpm_back_from_a_snapshot_and_from_a_backup() {
    let host = Host::system();
    host.create(
        "dev",
        Guest::linux("one").generic_kernel(),
        "firmware = 'uefi'\ntpm = true",
    );
    mark_firmware(&host, 1);
    host.run("snapshot create dev first").ok();
    mark_firmware(&host, 2);
    host.run("backup create dev backups").ok();
    assert_eq!(item(&host.snapshots("dev"), "name", "first")["consistency"], "quiesced");

    host.run("snapshot restore dev first").ok();
    assert_eq!([1, 2].map(|number| has_marks(&host, number)), [[true; 2], [false; 2]]);

    let uuid = host.uuid("dev");
    host.run("delete dev --delete-disks").ok();
    host.run("backup restore backups dev").ok();
    host.run("start dev").ok();
    assert_eq!(host.uuid("dev"), uuid);
    assert_eq!([1, 2].map(|number| has_marks(&host, number)), [[true; 2]; 2]);
}

#[test]
fn another_tools_overlay_on_the_root_is_taken_in_and_the_shared_image_stays_as_it_is() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("shared"), "");
    let stored = host.state_files("images", "").remove(0);
    let image = host.agent.state_dir().join("images").join(stored);
    let before = host.sha256(&image);
    host.virsh(&["snapshot-create-as", "dev", "theirs", "--disk-only", "--no-metadata"])
        .ok();
    host.fill_blocks("dev", "root", 8, 1, 9);

    let rebuilt = host.change("rebuild dev");
    assert_eq!(item(&rebuilt["effects"], "kind", "take-in")["subject"], "root");
    host.run("rollback dev").ok();
    let root = host.contents_of(&host.disk_file("dev", "root"));
    assert_eq!(root[8 * crate::blocks::BLOCK_BYTES], 9);
    assert_eq!(host.sha256(&image), before);

    host.run("delete dev").ok();
    assert_eq!(host.state_files("workspaces", ""), [""; 0]);
}

#[test]
fn a_kept_disk_returns_with_what_was_written_to_another_tools_overlay_or_is_refused_until_that_is_merged() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), HOME);
    let overlay = |diskspec: &str| {
        let line = format!("snapshot-create-as dev --disk-only --no-metadata --diskspec vda,snapshot=no {diskspec}");
        host.virsh(&[&line]).ok();
    };
    let delete_and_create = || {
        host.run("delete dev --keep-disks").ok();
        host.run("start dev --spec dev.toml").ok();
    };
    overlay("");
    host.fill_blocks("dev", "home", 0, 1, 1);
    delete_and_create();
    assert_eq!(host.first_blocks("dev", "home"), [1, 0]);

    // An overlay outside of the workspace's folder cannot become one of its layers.
    overlay(&format!(
        "--diskspec vdb,file={}",
        word(host.files().join("elsewhere.qcow2"))
    ));
    host.fill_blocks("dev", "home", 1, 1, 2);
    host.refuses("snapshot create dev first").says("elsewhere.qcow2");
    let refusal = host.refuses("delete dev --keep-disks").says("elsewhere.qcow2");
    host.virsh(&between(&refusal.stderr, "`virsh ", "`")).ok();
    delete_and_create();
    assert_eq!(host.first_blocks("dev", "home"), [1, 2]);
}

/// Such an overlay names its base by the whole path, so the clone has a copy of it beneath layers that are shared.
#[test]
fn no_merge_changes_a_layer_that_a_clone_shares_above_another_tools_overlay() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, HOME);
    host.virsh(&["snapshot-create-as", "dev", "theirs", "--disk-only", "--no-metadata"])
        .ok();
    for (block, line) in ["snapshot create dev one", "snapshot create dev two", "clone dev twin"]
        .iter()
        .enumerate()
    {
        host.fill_blocks("dev", "home", block, 1, 1 + block as u8);
        host.run(line).ok();
    }
    for line in [
        "snapshot create twin one",
        "snapshot rm twin one",
        "snapshot rm dev one",
        "snapshot rm dev two",
    ] {
        host.run(line).ok();
        for name in ["dev", "twin"] {
            assert_eq!(host.first_blocks(name, "home"), [1, 2, 3], "{name} after {line}");
        }
    }
}
