//! The machine that a spec describes: firmware, Ignition, shares, direct boot, Windows and networks.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hostler_tests::{Guest, wait_until};

use crate::support::{Host, assert_has, column, drives, macs, sha256, target, word};

#[test]
fn a_uefi_guest_keeps_its_uuid_nvram_and_tpm_across_rebuild_and_delete_removes_them() {
    let host = Host::session();
    host.create(
        "dev",
        Guest::linux("one").generic_kernel(),
        "firmware = 'uefi'\ntpm = true",
    );
    host.guest_sh("dev", "test -d /sys/firmware/efi; test -c /dev/tpm0");
    let uuid = host.uuid("dev");
    let nvram = host.agent.state_dir().join("workspaces/dev/nvram.fd");
    let tpm = host
        .sh(&format!(
            "find {} -path '*/{uuid}/*' -name '*.permall'",
            host.dir().display()
        ))
        .ok()
        .text();
    // A running guest changes both, so these show that neither was replaced.
    let held_nvram = File::open(&nvram).unwrap();
    let witness = host.write(Path::new(&tpm).with_file_name("witness"), "");

    host.amend("dev", "ready = {}", "");
    host.run("rebuild dev").ok();
    assert_eq!((host.state("dev").as_str(), host.uuid("dev")), ("running", uuid));
    assert_eq!(nvram.metadata().unwrap().ino(), held_nvram.metadata().unwrap().ino());
    assert!(witness.exists());

    host.run("stop dev --force").ok();
    let contents = || (host.sha256(&nvram), host.sha256(&tpm));
    let before = contents();
    host.run("rebuild dev").ok();
    assert_eq!(contents(), before);

    host.run("delete dev").ok();
    assert!(host.domains().is_empty() && !nvram.exists() && !Path::new(&tpm).exists());
}

#[test]
fn a_guest_reads_back_a_large_ignition_config_and_a_changed_one_needs_a_rebuild() {
    let host = Host::session();
    let config = |note: &str| {
        let padding = r#"a, \"b\" & <c>, "#.repeat(1 << 16);
        format!(r#"{{"ignition": {{"version": "3.3.0"}}, "note": "{note}", "padding": "{padding}"}}"#)
    };
    let seen = |key: &str| {
        host.guest_sh(
            "dev",
            &format!("sha256sum </sys/firmware/qemu_fw_cfg/by_name/opt/{key}/config/raw | cut -c-64"),
        )
    };
    assert!(config("").len() >= 1 << 20);
    host.write("first.ign", config("first-private-note"));
    host.create("dev", Guest::linux("one"), "ignition = { config_file = 'first.ign' }");
    assert_eq!(seen("org.flatcar-linux"), sha256(config("first-private-note")));

    host.write("second.ign", config("second-private-note"));
    let started = host.amend(
        "dev",
        "ignition = { config_file = 'second.ign', flavor = 'coreos' }",
        "",
    );
    assert_eq!(column(&target(&started)["pending"], "key"), ["ignition"]);
    assert_eq!(seen("org.flatcar-linux"), sha256(config("first-private-note")));

    host.run("rebuild dev").ok();
    assert_eq!(seen("com.coreos"), sha256(config("second-private-note")));
    for line in ["get dev --json", "history dev --json"] {
        host.run(line).ok().never_says("private-note");
    }
    assert!(!(host.xml("dev") + &host.agent.log()).contains("private-note"));
}

#[test]
fn a_guest_reads_and_writes_through_virtiofs_and_only_reads_a_read_only_9p_share() {
    let host = Host::system();
    host.write("src/hello", "over virtiofs\n");
    host.write("docs/hello", "over 9p\n");
    let [src, docs] = ["src", "docs"].map(|name| word(host.files().join(name)));
    host.sh("chmod 777 docs").ok();
    let shares = format!(
        "shares = [{{ path = '{src}', tag = 'src' }},
                   {{ path = '{docs}', tag = 'docs', driver = '9p', read_only = true }}]"
    );
    host.create("dev", Guest::linux("one").generic_kernel(), &shares);
    let script = "mkdir /src /docs; mount -t virtiofs src /src; mount -t 9p -o trans=virtio docs /docs
                  cat /src/hello /docs/hello; echo reply >/src/reply; sync";
    assert_eq!(host.guest_sh("dev", script), "over virtiofs\nover 9p");
    assert_eq!(host.read("src/reply"), "reply\n");
    host.try_guest_sh("dev", "touch /docs/reply").exits(1);
}

#[test]
fn a_kernel_is_booted_directly_with_its_command_line() {
    let host = Host::session();
    let (kernel, initrd) = host.kernel_and_initramfs();
    let (kernel, initrd, cmdline) = (word(kernel), word(initrd), "console=ttyS0 quiet no_timer_check direct");
    let spec = format!(
        "memory = '256MiB'
         ready = {{ agent = true }}
         boot = {{ kernel = '{kernel}', initrd = '{initrd}', cmdline = '{cmdline}' }}"
    );
    host.create("dev", Guest::Deaf, &spec);
    assert_eq!(host.guest_sh("dev", "cat /proc/cmdline"), cmdline);
}

#[test]
fn one_key_gives_the_machine_that_windows_needs() {
    let host = Host::session();
    host.create("win", Guest::Deaf, "guest_os = 'windows'\nmemory = '256MiB'");
    assert_eq!(host.state("win"), "running");
    let xml = host.xml("win");
    for part in [
        "<clock offset='localtime'>",
        "secure='yes'",
        "<smm state='on'",
        "<tpm model='tpm-crb'>",
        "<suspend-to-mem enabled='no'/>",
        "<input type='tablet'",
        "<graphics type='vnc'",
        "listen='127.0.0.1'",
    ] {
        assert_has(&xml, part);
    }
    assert!(drives(&xml).iter().all(|drive| drive.bus == "sata"), "{xml}");
}

#[test]
fn nics_have_unique_stable_macs_and_a_stale_lease_is_not_readiness() {
    const MAC: &str = "52:54:00:12:34:56";
    let host = Host::system();
    let spec = format!(
        "ready = {{ tcp_port = 22 }}
         networks = [{{ network = 'default', mac = '{MAC}' }}, {{ bridge = 'virbr0', mtu = 1400 }}]"
    );
    let started = host.create("dev", Guest::linux("one"), &spec);
    let address = target(&started)["addresses"][0]
        .as_str()
        .expect("an address in the reply");
    assert_has(&host.guest_sh("dev", "ip address"), &format!("{address}/"));
    let both = macs(&host.xml("dev"));
    assert_eq!(host.guest_sh("dev", "cat /sys/class/net/eth?/address"), both.join("\n"));
    assert_eq!((both.len(), both[0].as_str()), (2, MAC));
    assert_eq!(host.guest_sh("dev", "cat /sys/class/net/eth1/mtu"), "1400");
    wait_until("`get` has the first NIC's address", || {
        host.get("dev")["interfaces"][0]["addresses"][0].is_string()
    });

    let heir =
        format!("ready = {{ tcp_port = 22, timeout = '3s' }}\nnetworks = [{{ network = 'default', mac = '{MAC}' }}]");
    host.run("stop dev").ok();
    host.run("rebuild dev").ok();
    assert_eq!(macs(&host.xml("dev")), both);
    host.declare("heir", Guest::Deaf, &heir);
    host.refuses("start heir --spec heir.toml").says(MAC).says("`dev`");

    host.run("delete dev").ok();
    host.virsh(&["net-dhcp-leases", "default"]).ok().says(MAC);
    host.run("start heir --spec heir.toml").exits(1);
}

#[test]
fn a_spec_without_networks_gets_the_default_one_and_a_missing_network_is_refused() {
    let host = Host::system();
    host.write(
        "plain.toml",
        format!("image = '{}'\ncpus = 1\nmemory = '64MiB'", host.image_of(Guest::Deaf)),
    );
    for name in ["one", "two"] {
        host.run(&format!("start {name} --spec plain.toml")).ok();
        assert_has(&host.saved_xml(name), "<source network='default'/>");
    }
    assert_ne!(macs(&host.xml("one")), macs(&host.xml("two")));

    host.declare("lost", Guest::Deaf, "networks = [{ network = 'absent' }]");
    host.refuses("start lost --spec lost.toml").says("`absent`");
}
