//! Domains that another tool made: changed in place, never undefined, and otherwise left alone.

use std::path::Path;

use hostler_tests::{CLEAN_SHUTDOWN, Guest, Lab, READY};

use crate::support::{Host, UUID, assert_has, between, column, drive, drives, media, word};

/// Defines a domain as terraform-provider-libvirt would: its root is a volume, built on a base volume.
fn define_on_volumes(host: &Host, name: &str) {
    let (base, pool) = (host.image_of(Guest::boot_sector("base")), word(host.mkdir("pool")));
    host.sh(&format!(
        "mv {base} pool/base; qemu-img create -f qcow2 -F raw -b {pool}/base pool/root; truncate -s 8M pool/data"
    ))
    .ok();
    host.virsh(&["pool-create-as", "provider", "dir", "--target", &pool])
        .ok();
    let volume = |name: &str, format: &str| {
        format!("<disk type='volume'><driver name='qemu' type='{format}'/><source pool='provider' volume='{name}'/>")
    };
    // The older machine, on which libvirt adds no controllers of its own for a new disk.
    let xml = (host.domain(name, Guest::Deaf).pc())
        .element("<title>Theirs</title><metadata><x:note xmlns:x='urn:test'>keep &amp; cherish</x:note></metadata>")
        .device(&format!(
            "{}<target dev='vdb' bus='virtio'/></disk>",
            volume("data", "raw")
        ))
        .device("<watchdog model='i6300esb' action='none'/>")
        .to_string();
    let file = format!(
        "<disk type='file'>{}<target",
        between(&xml, "<disk type='file'>", "<target")[0]
    );
    host.define(
        xml.replacen(&file, &format!("{}<target", volume("root", "qcow2")), 1)
            .replace("<serial>root</serial>", ""),
    );
}

/// A definition without the disks at these targets.
fn without(xml: &str, targets: &[&str]) -> String {
    let mut rest = xml.to_owned();
    for disk in between(xml, "    <disk ", "</disk>\n") {
        if targets.iter().any(|target| disk.contains(&format!("dev='{target}'"))) {
            rest = rest.replace(&format!("    <disk {disk}</disk>\n"), "");
        }
    }
    rest
}

#[test]
fn after_all_four_verbs_an_adopted_domain_differs_only_where_the_plans_said() {
    let host = Host::session();
    define_on_volumes(&host, "theirs");
    let original = host.saved_xml("theirs");
    host.changes_nothing("adopt theirs", 0);
    assert_eq!(host.get("theirs")["adopted"], true);

    host.amend("theirs", &format!("ready = {{ console = '{READY}' }}"), "");
    assert_has(&host.console("theirs"), "marker: base");
    assert_eq!(host.saved_xml("theirs"), original);

    let data = host.ext4("data.raw", UUID);
    host.run(&format!(
        "attach-disk theirs --serial extra --path {data} --format raw --target vdc"
    ))
    .ok();
    assert_eq!(host.has_disk("theirs", "extra"), [true; 2]);
    assert_eq!(without(&host.saved_xml("theirs"), &["vdc"]), original);

    // With no image given, the new root is built on what the domain's own was.
    host.run("rebuild theirs").ok();
    assert_has(&host.console("theirs"), "marker: base");
    assert_has(&drives(&host.xml("theirs"))[0].source, "/workspaces/theirs/root-");
    host.run("stop theirs").ok();
    assert_has(&host.console("theirs"), CLEAN_SHUTDOWN);
    assert_eq!(
        without(&host.saved_xml("theirs"), &["vda", "vdc"]),
        without(&original, &["vda"])
    );

    host.run("rollback theirs").ok();
    host.run("detach-disk theirs --serial extra").ok();
    host.run("start theirs").ok();
    host.run("delete theirs").ok();
    assert_eq!(
        (host.state("theirs").as_str(), host.saved_xml("theirs")),
        ("shut off", original)
    );
    assert_eq!(host.sh("ls pool").ok().text(), "base\ndata\nroot");
    host.run("get theirs").exits(5);
}

#[test]
fn a_domain_is_touched_only_once_it_is_adopted_by_name_or_by_pattern() {
    let host = Host::new(Lab::session(), "adopt = ['coder-*']");
    host.boot(host.domain("private", Guest::Deaf));
    host.define(host.domain("coder-ann", Guest::Deaf));
    host.declare("private", Guest::Deaf, "");
    host.refuses("start private --spec private.toml")
        .says("hostler adopt private");
    host.changes_nothing("stop private --force", 5)
        .says("hostler adopt private");
    host.changes_nothing("delete private --force", 0);
    host.changes_nothing("adopt absent", 5);

    host.run("start coder-ann").ok();
    assert_eq!(host.state("coder-ann"), "running");
    assert_eq!(
        column(&host.run("list --json").ok().json()["workspaces"], "name"),
        ["coder-ann"]
    );
    // Its root counts as data, where a managed workspace's would be forced.
    host.changes_nothing("stop coder-ann --timeout 1s", 1);

    host.changes_nothing("adopt private", 0);
    host.run("label private team=data").ok();
    host.changes_nothing("release private", 0);
    host.changes_nothing("stop private --force", 5);
}

#[test]
fn start_puts_back_a_disk_that_the_other_tool_dropped() {
    let host = Host::session();
    host.define(host.domain("theirs", Guest::Deaf));
    let original = host.saved_xml("theirs");
    let data = host.ext4("data.raw", UUID);
    host.run("adopt theirs").ok();
    host.run(&format!("attach-disk theirs --serial data --path {data} --format raw"))
        .ok();

    host.define(&original);
    assert!(drive(&host.saved_xml("theirs"), "data").is_none());
    host.sh("mv data.raw away.raw").ok();
    host.refuses("start theirs").says(&data);
    host.sh("mv away.raw data.raw").ok();
    host.run("start theirs").ok();
    assert_eq!(
        (host.has_disk("theirs", "data"), host.disk_file("theirs", "data")),
        ([true; 2], data)
    );
}

#[test]
fn a_new_seed_goes_into_the_drive_that_held_the_providers() {
    let host = Host::session();
    let theirs = host.iso(
        "cidata",
        &[
            ("meta-data", "instance-id: theirs"),
            ("user-data", "#cloud-config theirs"),
        ],
    );
    host.define(host.domain("theirs", Guest::linux("one")).cdrom(&theirs));
    host.run("adopt theirs").ok();
    host.amend("theirs", "cloud_init = { user_data = '#cloud-config ours' }", "");
    assert_eq!(host.read_cd("theirs", "user-data"), "#cloud-config ours");

    let xml = host.saved_xml("theirs");
    let cdroms: Vec<_> = drives(&xml)
        .into_iter()
        .filter(|it| it.is_cdrom)
        .map(|it| (it.target, it.bus))
        .collect();
    assert_eq!(cdroms, [("sda".to_owned(), "scsi".to_owned())]);
    host.run("delete theirs").ok();
    assert!(theirs.exists());
    assert!(
        media(&host.saved_xml("theirs"))
            .iter()
            .all(|file| Path::new(file).exists())
    );
}

#[test]
fn a_snapshot_on_top_of_an_adopted_domains_new_root_refuses_a_rebuild_until_it_is_merged() {
    let host = Host::session();
    host.define(host.domain("theirs", Guest::Deaf));
    host.run("adopt theirs").ok();
    host.run(&format!("rebuild theirs --image {}", host.image_of(Guest::Deaf)))
        .ok();
    let elsewhere = format!("vda,file={}", word(host.files().join("top.qcow2")));
    host.virsh(&[&format!(
        "snapshot-create-as theirs --disk-only --no-metadata --diskspec {elsewhere}"
    )])
    .ok();
    let refusal = host.refuses("rebuild theirs");
    for command in between(&refusal.stderr, "`virsh ", "`") {
        host.virsh(&Vec::from_iter(command.split(' '))).ok();
    }
    host.run("rebuild theirs --force").ok();
}

#[test]
fn the_remedy_for_a_pool_that_is_not_active_lets_the_domain_start() {
    let host = Host::session();
    define_on_volumes(&host, "theirs");
    host.run("adopt theirs").ok();
    let pool = host.virsh(&["pool-dumpxml", "provider"]).ok();
    host.virsh(&["pool-define", &word(host.write("pool.xml", pool.text()))])
        .ok();
    host.virsh(&["pool-destroy", "provider"]).ok();

    let refusal = host.refuses("start theirs");
    let command = between(&refusal.stderr, "`virsh ", "`")[0];
    host.virsh(&Vec::from_iter(command.split(' '))).ok();
    host.run("start theirs").ok();
}

#[test]
fn a_disk_that_somebody_else_attached_is_not_deleted_on_request() {
    let host = Host::session();
    host.define(
        host.domain("theirs", Guest::Deaf)
            .disk("vdb", &host.sparse_file("data.raw", 1 << 20), "data"),
    );
    host.run("adopt theirs").ok();
    host.refuses("detach-disk theirs --serial data --delete-disk")
        .says("--delete-disk");
}
