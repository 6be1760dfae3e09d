//! Backups of real guests: moving between hosts, resuming, verifying, and distrusting what a client sends.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use hostler_tests::{Filesystem, Guest, Lab, MIB, run, spawn, wait_until};
use serde_json::{Value, json};

use crate::blocks::BLOCK_BYTES;
use crate::rig::faulty_host;
use crate::support::{Host, OTHER_UUID, UUID, assert_has, column, sha256, word};
use crate::{pages, remote};

const HOME: &str = "disks = [{ serial = 'home', size = '32MiB' }]";

/// Runs `backup create`, and gives the backup's id and the bytes that were sent.
#[track_caller]
fn back_up(host: &Host, arguments: &str) -> (String, u64) {
    let report = host.run(&format!("backup create {arguments} --json")).ok().json();
    let id = report["backup"]["id"].as_str().unwrap();
    (id.to_owned(), report["sentBytes"].as_u64().unwrap())
}

fn read_manifest(host: &Host, id: &str) -> Value {
    serde_json::from_str(&host.read(format!("backups/manifests/{id}.json"))).unwrap()
}

/// With the checksum that the manual describes.
fn write_manifest(host: &Host, id: &str, mut manifest: Value) {
    manifest.as_object_mut().unwrap().remove("checksum");
    manifest.sort_all_objects();
    manifest["checksum"] = json!(sha256(manifest.to_string()));
    host.write(format!("backups/manifests/{id}.json"), manifest.to_string());
}

fn file_of(listed: &Value) -> String {
    format!("backups/files/{}", listed["sha256"].as_str().unwrap())
}

#[test]
fn a_backup_sends_only_what_is_new_holds_no_secret_and_restores_after_a_prune() {
    let host = Host::session();
    host.declare("dev", Guest::boot_sector("one"), HOME);
    host.write("token", "pl4nted-secret");
    host.run("start dev --spec dev.toml --secret TOKEN=file:token").ok();
    host.fill_blocks("dev", "home", 0, 500, 1);
    let (first, all_bytes) = back_up(&host, "dev backups");
    host.fill_blocks("dev", "home", 1, 5, 2);
    let (second, new_bytes) = back_up(&host, "dev backups");
    assert!(
        all_bytes > 500 * BLOCK_BYTES as u64 && new_bytes < all_bytes / 20,
        "{new_bytes} of {all_bytes}"
    );
    assert_eq!(host.snapshots("dev"), json!([]));
    host.sh("grep -r pl4nted backups").exits(1);
    assert_eq!(host.sh("find backups -perm /077").ok().text(), "");

    host.run(&format!("backup restore backups old --backup {first}")).ok();
    assert_eq!(host.first_blocks("old", "home"), [1, 1]);
    host.run("backup prune backups --keep 1").ok();
    let listed = host.run("backup ls backups --json").ok().json();
    assert_eq!(column(&listed["backups"], "id"), [&second]);
    host.run("backup verify backups").ok();

    for line in [
        "delete dev --delete-disks",
        "delete old --delete-disks",
        "image prune --all",
    ] {
        host.run(line).ok();
    }
    host.run("backup restore backups dev").ok();
    host.run("start dev").ok();
    assert_has(&host.console("dev"), "marker: one");
    assert_eq!(host.first_blocks("dev", "home"), [1, 2]);
    host.assert_sound("dev");
    assert_eq!(host.state_files("tmp", ""), [""; 0]);
}

#[test]
fn a_running_adopted_domain_with_two_xfs_disks_moves_to_another_host_over_mutual_tls() {
    let labs = [Lab::session(), Lab::session()];
    remote::issue_certificates(&labs[0]);
    for file in ["pki/ca.pem", "pki/server.pem", "pki/server.key"] {
        labs[1].write(file, labs[0].read(file));
    }
    let rule = "{ name = 'ci', verbs = ['backup-create', 'backup-restore'], workspaces = ['db'] }";
    let [source, target] = labs.map(|lab| Host::new(lab.clone(), &remote::settings(&lab, rule)));
    let through = |host: &Host| {
        let files = "--tls-ca pki/ca.pem --tls-cert pki/client-ci.pem --tls-key pki/client-ci.key";
        format!("--endpoint {} {files}", remote::endpoint(&host.agent))
    };

    let mut domain = source.domain("db", Guest::linux("theirs"));
    for (drive, serial, uuid) in [("vdb", "data", UUID), ("vdc", "log", OTHER_UUID)] {
        let path = source.sparse_file(format!("{serial}.raw"), 300 * MIB);
        source.mkfs(&path, Filesystem::Xfs, uuid);
        domain = domain.disk(drive, &path, serial);
    }
    source.boot(domain);
    source.run("adopt db").ok();
    let mount = "for it in data log; do mkdir /$it; mount $(find-disk $it) /$it; done";
    source.guest_sh(
        "db",
        &format!("{mount}; echo rows >/data/file; echo entries >/log/file"),
    );
    let (qemu, definition) = (source.qemu_pid("db"), source.saved_xml("db"));

    source.refuses("backup create db backups").says("--external");
    back_up(&source, &format!("db backups --external {}", through(&source)));
    source.guest_sh("db", "echo later >/data/file; sync");
    assert_eq!((source.qemu_pid("db"), source.saved_xml("db")), (qemu, definition));
    assert_eq!(source.state_files("workspaces/db", "copy-"), [""; 0]);
    source
        .run("backup ls backups")
        .ok()
        .says("quiesced")
        .says("root,data,log");

    source
        .run(&format!("backup restore backups other {}", through(&target)))
        .exits(3);
    source
        .run(&format!("backup restore backups db {}", through(&target)))
        .ok();
    assert_eq!(
        (target.state("db"), target.uuid("db")),
        ("shut off".to_owned(), source.uuid("db"))
    );
    target.run("start db").ok();
    let contents = target.guest_sh("db", &format!("{mount}; cat /etc/marker /data/file /log/file"));
    assert_eq!(contents, "theirs\nrows\nentries");
    target
        .run("snapshot create db managed-now")
        .ok()
        .never_says("not covered");

    // The copies that were made for the backup leave nothing that would stand in the way of its return.
    source.run("release db").ok();
    source.virsh(&["destroy db; undefine db"]).ok();
    source.run("backup restore backups db").ok();
}

#[test]
fn a_backup_that_is_cut_off_or_fills_its_target_harms_no_guest_and_resumes() {
    let mut host = Host::system();
    host.sh("head -c 24M /dev/urandom >db.raw; cp db.raw before.raw").ok();
    let external = word(host.files().join("db.raw"));
    let disks = format!("disks = [{{ serial = 'db', path = '{external}', format = 'raw' }}]");
    host.create("dev", Guest::linux("one"), &disks);
    let qemu = host.qemu_pid("dev");
    let (_, all_bytes) = back_up(&host, "dev whole --external");

    // The kernel kills the client at its first write past this length.
    let mut limited = host.command("prlimit");
    limited.args([
        &format!("--fsize={}", 12 * MIB),
        "hostler",
        "backup",
        "create",
        "dev",
        "cut",
        "--external",
    ]);
    run(limited.env("HOSTLER_ENDPOINT", host.agent.endpoint())).exits(128 + 25);
    host.run("backup verify cut").exits(5);
    host.agent.kill();
    host.agent.launch();
    let (_, rest) = back_up(&host, "dev cut --external");
    assert!(rest < all_bytes - 4 * MIB, "{rest} of {all_bytes}");

    host.mount_tmpfs("small", 16 * MIB);
    host.run("backup create dev small/backups --external")
        .exits(1)
        .says("No space left");
    host.guest_sh(
        "dev",
        "dd if=/dev/zero of=$(find-disk db) bs=1M count=24 conv=fsync; echo on >/persist/file",
    );
    assert_eq!((host.state("dev").as_str(), host.qemu_pid("dev")), ("running", qemu));
    host.sh("mount -o remount,size=256m small").ok();
    let (_, rest) = back_up(&host, "dev small/backups --external");
    assert!(rest < all_bytes - 8 * MIB, "{rest} of {all_bytes}");
    assert_eq!(host.snapshots("dev"), json!([]));

    for (folder, name) in [("cut", "first"), ("small/backups", "second")] {
        host.run(&format!("backup verify {folder}")).ok();
        host.run(&format!("backup restore {folder} {name}")).ok();
        assert_eq!(
            sha256(host.contents_of(&host.disk_file(name, "db"))),
            host.sha256("before.raw")
        );
    }
}

fn wait_for_no_job(host: &Host) {
    wait_until("libvirt's job has ended", || {
        host.virsh(&["domjobinfo", "dev"]).ok().text().contains("None")
    });
}

/// Begins a backup that waits for a reader, and so stands in for a copy that is slow.
fn begin_endless_copy(host: &Host) {
    let files = word(host.files());
    let backup = format!(
        "<domainbackup mode='pull'><server transport='unix' socket='{files}/nbd'/>\
         <disks><disk name='vdb' type='file'><scratch file='{files}/scratch'/></disk></disks></domainbackup>"
    );
    host.write("backup.xml", backup);
    host.virsh(&["backup-begin", "dev", "backup.xml"]).ok();
}

/// Ends the copy, and leaves libvirt's notes as they are after a kill between that end and its own note of it.
/// Unlike after a real kill, QEMU has closed the copy's file.
fn end_copy_unnoticed(host: &Host) {
    let notes = word(host.dir().join("run/libvirt/qemu/run/dev.xml"));
    host.sh(&format!("cp {notes} notes.xml")).ok();
    host.virsh(&["domjobabort", "dev"]).ok();
    wait_for_no_job(host);

    host.kill_libvirtd();
    host.sh(&format!("cp notes.xml {notes}")).ok();
    host.start_libvirtd();
    host.virsh(&["domjobinfo", "dev"]).ok().says("Backup");
}

#[test]
fn a_copy_whose_end_libvirt_has_missed_fails_the_backup_and_the_next_one_works() {
    let mut host = faulty_host("");
    let disks = "disks = [{ serial = 'home', size = '1MiB', format = 'raw' }]";
    host.create("dev", Guest::Deaf, disks);
    let qemu = host.qemu_pid("dev");
    host.inject("do await-copy die-before");
    let mut command = host.agent.command(["backup", "create", "dev", "backups", "--external"]);
    let mut client = spawn(command.env("HOSTLER_RECONNECT", "5m"));
    host.agent.wait().exits(128 + 9);

    // A copy that merely stands still is waited for.
    wait_for_no_job(&host);
    begin_endless_copy(&host);
    host.agent.launch();
    std::thread::sleep(Duration::from_secs(2));
    assert!(client.is_running());
    host.agent.kill();

    end_copy_unnoticed(&host);
    host.agent.launch();
    let failure = client.wait();
    failure.exits(1).says("libvirtd was restarted just as a copy ended");

    back_up(&host, "dev backups --external");
    host.run("backup verify backups").ok();
    assert_eq!(host.qemu_pid("dev"), qemu);
    host.assert_sound("dev");
}

#[test]
fn a_copy_that_would_not_fit_on_the_host_is_refused_before_the_guest_could_notice() {
    let host = Host::system();
    let pool = word(host.mount_tmpfs("pool", 300 * MIB));
    host.sh("head -c 64M /dev/urandom >db.raw").ok();
    let external = word(host.files().join("db.raw"));
    let spec = format!("storage.dir = '{pool}'\ndisks = [{{ serial = 'db', path = '{external}', format = 'raw' }}]");
    host.create("dev", Guest::Deaf, &spec);
    host.refuses("backup create dev backups --external")
        .says("the copies need");
    back_up(&host, "dev backups");
}

#[test]
fn verify_finds_one_changed_byte_in_any_file_and_a_restore_makes_nothing_of_it() {
    let host = Host::session();
    host.create_stopped("dev", HOME);
    host.fill_blocks("dev", "home", 0, 2, 1);
    back_up(&host, "dev backups");
    host.run("delete dev --delete-disks").ok();
    host.run("image prune --all").ok();

    let files = host.sh("find backups/files backups/manifests -type f").ok().text();
    assert_eq!(files.lines().count(), 4);
    for name in files.lines() {
        let file = std::fs::File::options()
            .read(true)
            .write(true)
            .open(host.reach(name))
            .unwrap();
        let flip_a_bit = || {
            let (mut byte, place) = ([0], file.metadata().unwrap().len() - 5);
            file.read_exact_at(&mut byte, place).unwrap();
            file.write_all_at(&[byte[0] ^ 1], place).unwrap();
        };
        flip_a_bit();
        host.run("backup verify backups").exits(1).says(name);
        // A manifest is read before anything is sent. A file's damage shows only when the agent has received it.
        let code = if name.ends_with(".json") { 2 } else { 1 };
        host.changes_nothing("backup restore backups dev", code).says(name);
        flip_a_bit();
    }
    host.run("backup verify backups").ok();
}

#[test]
fn a_backup_whose_header_or_manifest_names_a_file_of_the_host_is_refused() {
    let host = Host::session();
    host.create_stopped("dev", HOME);
    let (id, _) = back_up(&host, "dev backups");
    let honest = read_manifest(&host, &id);
    let private = word(host.write(host.dir().join("private"), [7; BLOCK_BYTES]));
    let restore_with = |place: &str, value: Value| {
        let mut manifest = honest.clone();
        *manifest.pointer_mut(place).unwrap() = value;
        // The host has the image that the honest backup names, and would not ask for that.
        manifest["root"].as_object_mut().unwrap().remove("image_sha256");
        write_manifest(&host, &id, manifest);
        let outcome = host.run("backup restore backups thief");
        assert_eq!(host.domains(), ["dev"], "{outcome:?}");
        assert_eq!(host.state_files("workspaces", ""), ["dev"]);
        outcome
    };

    let data_file = word(host.dir().join("data"));
    for options in [
        format!("-b {private} -F raw"),
        format!("-o data_file={data_file},data_file_raw=on"),
    ] {
        host.sh(&format!("qemu-img create -q -f qcow2 {options} forged 32M"))
            .ok();
        let (digest, bytes) = (host.sha256("forged"), host.reach("forged").metadata().unwrap().len());
        host.sh(&format!("mv forged backups/files/{digest}")).ok();
        let file = json!({ "key": "forged", "bytes": bytes, "sha256": digest });
        for place in ["/root/layers/0", "/disks/0/layers/0"] {
            restore_with(place, file.clone()).exits(1).says("names another file");
        }
        restore_with("/root/base", json!({ "format": "qcow2", "file": file }))
            .exits(1)
            .says("depends on another file");
        restore_with("/root/base", json!({ "format": "raw", "file": file }))
            .exits(1)
            .says("depends on another file");
    }

    restore_with("/disks/0/spec/size", json!("1MiB"))
        .exits(1)
        .says("the manifest says 1MiB");
    let external = json!({ "serial": "home", "path": private, "format": "raw" });
    restore_with("/disks/0/spec", external.clone())
        .exits(2)
        .says("a file of the host");
    restore_with("/spec", json!({ "disks": [external] }))
        .exits(2)
        .says("disks of the host");
    restore_with("/root/layers/0/sha256", json!("../../private")).exits(2);
    for spec in [
        json!({ "boot": { "kernel": private } }),
        json!({ "shares": [{ "path": word(host.dir().join("home")), "tag": "home" }] }),
        json!({ "storage": { "dir": word(host.dir().join("home")) } }),
    ] {
        restore_with("/spec", spec).exits(3).says("allowed_paths");
    }
}

#[test]
fn the_manuals_restore_with_qemu_img_alone_gives_each_disk_as_it_was() {
    let mut host = Host::session();
    host.create("dev", Guest::boot_sector("one"), HOME);
    for round in 1..=3 {
        host.run(&format!("snapshot create dev s{round}")).ok();
        host.fill_blocks("dev", "root", 4 + round, 2, round as u8);
        host.fill_blocks("dev", "home", round, 2, round as u8);
    }
    let manifest = read_manifest(&host, &back_up(&host, "dev backups").0);
    let disks = ["root", "home"].map(|serial| host.contents_of(&host.disk_file("dev", serial)));
    host.run("delete dev --delete-disks").ok();
    host.run("image prune --all").ok();
    host.agent.terminate();

    let blocks = pages::blocks("backups.md", "sh");
    let function = blocks.iter().find(|block| block.starts_with("restore_disk()")).unwrap();
    let files = |layers: &Value| Vec::from_iter(layers.as_array().unwrap().iter().map(file_of)).join(" ");
    let (root, base) = (&manifest["root"], &manifest["root"]["base"]);
    let script = format!(
        "{function}
         restore_disk root.qcow2 {} {} {}
         restore_disk home.qcow2 qcow2 {}",
        base["format"].as_str().unwrap(),
        file_of(&base["file"]),
        files(&root["layers"]),
        files(&manifest["disks"][0]["layers"]),
    );
    host.sh(&script).ok();
    host.run("backup verify backups").ok();
    host.sh("rm -r backups").ok();
    assert!(["root.qcow2", "home.qcow2"].map(|file| host.contents_of(file)) == disks);
}

#[test]
fn workspaces_of_one_name_on_two_hosts_share_a_folder_and_a_prune_keeps_the_last_copy_of_each_disk() {
    let hosts = [Host::session(), Host::session()];
    let folder = word(hosts[0].files().join("backups"));
    let whole = hosts.each_ref().map(|host| {
        let external = host.ext4("db.raw", UUID);
        host.create_stopped(
            "dev",
            &format!("disks = [{{ serial = 'db', path = '{external}', format = 'raw' }}]"),
        );
        let arguments = format!("dev {folder} --external --request-id nightly");
        let (id, sent_bytes) = back_up(host, &arguments);
        assert!(sent_bytes > 0);
        assert_eq!(back_up(host, &arguments), (id.clone(), 0));
        host.run("backup create dev elsewhere --external --request-id nightly")
            .exits(2)
            .says("another request id");
        id
    });
    let [host, _] = &hosts;
    host.changes_nothing("backup restore backups dev", 2)
        .says(&whole[0])
        .says(&whole[1]);

    // Backups of one second are in the order of their ids, and a request id gives no time.
    let created = |id: &str| read_manifest(host, id)["created"].as_i64().unwrap();
    wait_until("the next second", || {
        jiff::Timestamp::now().as_second() > created(&whole[0])
    });
    let [older, _] = [(); 2].map(|()| back_up(host, "dev backups").0);
    let pruned = host.run("backup prune backups --keep 1 --json").ok().json();
    assert_eq!(column(&pruned["removed"], "id"), [&older]);
}

#[test]
fn ctrl_c_ends_a_transfer_in_either_direction() {
    let host = Host::session();
    host.create_stopped("dev", "disks = [{ serial = 'home', size = '256MiB' }]");
    host.fill_blocks("dev", "home", 0, 4096, 1);
    let interrupt_at = |line: &str, folder: &str| {
        let client = host.agent.spawn(&Vec::from_iter(line.split(' ')));
        let has_begun = format!("[ \"$(find {folder} -size +2M 2>/dev/null)\" ]");
        host.sh(&format!(
            "until {has_begun}; do :; done; kill -STOP {}",
            host.agent.pid()
        ))
        .ok();
        client.interrupt().exits(1).says("interrupted");
        host.sh(&format!("kill -CONT {}", host.agent.pid())).ok();
    };
    interrupt_at("backup create dev backups", "backups/partial");
    back_up(&host, "dev backups");
    interrupt_at(
        "backup restore backups other",
        &word(host.agent.state_dir().join("tmp")),
    );
    assert_eq!(host.domains(), ["dev"]);
}
