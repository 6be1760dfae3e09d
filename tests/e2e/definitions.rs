//! Edits of definitions that other tools wrote: each changes only what was asked, and libvirt accepts it.
//!
//! A `rebuild` of a stopped guest applies a spec and boots nothing, so most of these tests use that.

use hostler_tests::{Domain, Guest, MIB};

use crate::support::{Host, assert_has, between, column, drives, outline, word};

const NAME: &str = "theirs";

fn adopt(host: &Host, domain: impl ToString) {
    host.define(domain);
    host.run("adopt theirs").ok();
}

fn plain(host: &Host) -> Domain {
    host.domain(NAME, Guest::Deaf).pc()
}

/// The persistent definition, with its password.
fn definition(host: &Host) -> String {
    let outcome = host.virsh(&["dumpxml", "--inactive", "--security-info", NAME]);
    outcome.ok().stdout
}

/// Applies a spec, and returns the lines that the definition lost and those that it gained. The root's file is left out.
#[track_caller]
fn apply(host: &Host, spec: &str) -> [Vec<String>; 2] {
    let before = definition(host);
    host.write("spec.toml", format!("image = '{}'\n{spec}", host.image_of(Guest::Deaf)));
    let foreseen = host.change("rebuild theirs --spec spec.toml --dry-run");
    assert_eq!(definition(host), before);
    let done = host.change("rebuild theirs --spec spec.toml");
    assert_eq!(outline(&foreseen), outline(&done));
    let after = definition(host);
    [lines_only_in(&before, &after), lines_only_in(&after, &before)]
}

fn lines_only_in(xml: &str, other: &str) -> Vec<String> {
    let is_of_a_file = |line: &str| line.starts_with("<source file=") || line.starts_with("<driver name='qemu' type=");
    let is_shared = |line: &str| other.lines().any(|theirs| theirs.trim() == line);
    let lines = xml.lines().map(str::trim);
    lines
        .filter(|line| !is_of_a_file(line) && !is_shared(line))
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_topology_and_the_numa_cells_follow_cpus_and_memory_and_outlive_a_new_cpu_mode() {
    let host = Host::session();
    let cpu = "<vcpu>2</vcpu><cpu><topology sockets='1' cores='2' threads='1'/>\
               <numa><cell id='0' cpus='0-1' memory='65536' unit='KiB'/></numa></cpu>";
    adopt(&host, plain(&host).element(cpu));

    let [lost, gained] = apply(&host, "cpus = 4");
    assert_eq!(lost.len(), 3, "{lost:?}");
    assert_eq!(gained[0], "<vcpu placement='static'>4</vcpu>");
    assert_has(&gained[1], "cores='4' threads='1'");
    assert_eq!(gained[2..], ["<cell id='0' cpus='0-3' memory='65536' unit='KiB'/>"]);

    let [_, gained] = apply(&host, "memory = '128MiB'");
    assert_eq!(
        gained,
        [
            "<memory unit='KiB'>131072</memory>",
            "<currentMemory unit='KiB'>131072</currentMemory>",
            "<cell id='0' cpus='0-3' memory='131072' unit='KiB'/>"
        ]
    );

    let [lost, gained] = apply(&host, "cpu_mode = 'maximum'");
    assert_eq!(lost[1..], ["<model fallback='forbid'>qemu64</model>"]);
    assert_eq!(gained, ["<cpu mode='maximum' check='none'>"]);
}

#[test]
fn a_display_keeps_its_password_and_spice_takes_its_devices_along() {
    let host = Host::session();
    let spice = "<graphics type='spice' autoport='yes' listen='127.0.0.1' passwd='sesame' keymap='de'/>\
                 <channel type='spicevmc'><target type='virtio' name='com.redhat.spice.0'/></channel>\
                 <sound model='ich6'><audio id='1'/></sound><audio id='1' type='spice'/>";
    adopt(&host, plain(&host).device(spice));

    let [_, gained] = apply(&host, "graphics = 'vnc'");
    assert_eq!(
        gained,
        [
            "<graphics type='vnc' port='-1' autoport='yes' listen='127.0.0.1' keymap='de' passwd='sesame'>",
            "<audio id='1' type='none'/>"
        ]
    );
    assert!(!definition(&host).contains("spice"));

    let [lost, gained] = apply(&host, "graphics_listen = '127.0.0.2'");
    assert_eq!(lost.len(), 2);
    assert_eq!(gained.concat(), lost.concat().replace("127.0.0.1", "127.0.0.2"));

    apply(&host, "graphics = 'none'");
    assert!(!definition(&host).contains("<graphics"));
}

#[test]
fn a_boot_order_by_device_is_renumbered_and_only_the_disk_that_boots_is_replaced() {
    let host = Host::session();
    let [floppy, system] = ["floppy.img", "system.raw"].map(|name| word(host.sparse_file(name, MIB)));
    let devices = format!(
        "<disk type='file' device='floppy'><source file='{floppy}'/><target dev='fda'/><boot order='1'/></disk>
         <disk type='file'><source file='{system}'/><target dev='vdb' bus='virtio'/><boot order='2'/></disk>
         <disk type='file' device='cdrom'><target dev='hdc' bus='ide'/></disk>"
    );
    let xml = plain(&host).device(&devices).to_string();
    adopt(&host, xml.replace("<serial>root</serial>", ""));
    let before = drives(&definition(&host));
    let boot_orders = || {
        let xml = definition(&host);
        let order = |disk: &str| between(disk, "<boot order='", "'").concat();
        between(&xml, "<disk ", "</disk>")
            .into_iter()
            .map(order)
            .collect::<Vec<_>>()
    };

    apply(&host, "boot = { order = ['network', 'disk', 'cdrom'] }");
    let after = drives(&definition(&host));
    let changed = after.iter().filter(|drive| !before.contains(drive));
    assert_eq!(changed.map(|drive| &*drive.target).collect::<Vec<_>>(), ["vdb"]);
    apply(&host, "boot = { order = ['cdrom', 'disk'] }");
    let targets: Vec<&str> = before.iter().map(|drive| &*drive.target).collect();
    assert_eq!(targets, ["vda", "vdb", "fda", "hdc"]);
    assert_eq!(boot_orders(), ["", "2", "", "1"]);

    // The domain's own root comes back in the present order, and not with the number that it once had.
    apply(&host, "boot = { order = ['disk', 'cdrom'] }");
    host.run("rollback theirs").ok();
    host.run("rollback theirs").ok();
    assert_eq!(drives(&definition(&host)), before);
    assert_eq!(boot_orders(), ["", "1", "", "2"]);
}

#[test]
fn a_new_drive_gets_an_address_that_is_free_whatever_its_name() {
    let host = Host::session();
    let devices = "<controller type='scsi' index='1' model='virtio-scsi'/>
         <disk type='file' device='cdrom'><target dev='sdf' bus='sata'/><address type='drive' unit='0'/></disk>";
    adopt(&host, plain(&host).device(devices));
    host.run("attach-disk theirs --serial one --size 1MiB --bus sata").ok();
    host.run("attach-disk theirs --serial two --size 1MiB --bus scsi").ok();
    let xml = definition(&host);
    let address = |serial: &str| between(&xml, &format!("<serial>{serial}</serial>"), "</disk>").concat();
    assert_has(&address("one"), "controller='0' bus='0' target='0' unit='1'");
    assert_has(&address("two"), "controller='1' bus='0' target='0' unit='0'");
}

#[test]
fn a_guest_runs_on_when_libvirt_would_reject_its_new_definition() {
    let host = Host::session();
    host.create("dev", Guest::Deaf, "");
    for (spec, why) in [
        ("networks = [{ user = true, mtu = 1400 }]", "setting MTU"),
        ("cpu_mode = 'host-passthrough'", "could not boot"),
    ] {
        host.write("bad.toml", spec);
        let start = "start dev --spec bad.toml --max-disruption shutdown --force";
        host.refuses(&format!("{start} --dry-run")).says(why);
        let refused = host.refuses(&format!("{start} --json")).says(why).json();
        assert!(column(&refused["operation"]["steps"], "kind").contains(&"redefine"));
    }
    host.refuses("attach-disk dev --serial ro --size 1MiB --bus sata --read-only --next-boot --dry-run")
        .says("readonly sata");
    assert_eq!(host.state("dev"), "running");
}

#[test]
fn a_disk_that_another_domain_names_by_an_odd_path_is_not_free() {
    let host = Host::session();
    adopt(&host, plain(&host));
    let files = word(host.files());
    host.sh("mkdir -p far/sub; ln -s far/sub link; truncate -s 1M a.raw far/a.raw b.raw c.raw d.raw")
        .ok();
    host.sh("ln d.raw \"$(printf 'with\\ttab')\"").ok();
    let mut other = host.domain("other", Guest::Deaf);
    for (target, path) in [
        ("vdb", format!("{files}/link/../a.raw")),
        ("vdc", format!("{}/b.raw", &files[1..])),
        ("vdd", format!("{files}/missing/../c.raw")),
        ("vde", format!("{files}/with&#9;tab")),
    ] {
        other = other.disk(target, path.as_ref(), target);
    }
    host.define(other);

    let attach = |file: &str| format!("attach-disk theirs --serial db --format raw --path {files}/{file}");
    for file in ["far/a.raw", "b.raw", "c.raw", "d.raw"] {
        host.refuses(&attach(file)).says("`other`");
    }
    // The text of the first path suggests this file, and the symlink leads elsewhere.
    host.run(&attach("a.raw")).ok();
}

#[test]
fn an_adopted_disk_with_an_odd_path_gets_its_storage_check_or_fails_it() {
    let host = Host::session();
    host.mkdir("sub");
    let data = host.sparse_file("db.raw", MIB);
    adopt(
        &host,
        plain(&host).disk("vdb", &host.files().join("sub/../db.raw"), "db"),
    );
    host.run("start theirs --dry-run").ok();

    host.define(host.domain("other", Guest::Deaf).disk("vdb", &data, "db"));
    host.refuses("start theirs").says("`other`");

    host.virsh(&["undefine", "other"]).ok();
    host.sh("rmdir sub").ok();
    host.refuses("start theirs").says("not known where");
}
