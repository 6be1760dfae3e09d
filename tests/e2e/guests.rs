//! Guests that differ from Debian's cloud image: a guest agent that is restricted, and Ignition.

use hostler_tests::{Guest, TinyLinux};
use serde_json::json;

use crate::support::Host;

pub const SSH_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGMNhvKVoHg3MQv4F+WKyRh2v7RXmfz2QLD36fjjCI4j me@laptop";
const READY_OR_FAIL: &str = "ready = { cloud_init = true, cloud_init_errors = 'fail', timeout = '2m' }";

/// The tiny guest has no cloud-init. This one leaves the result that a clean run of it would.
pub fn with_cloud_init_result() -> TinyLinux {
    Guest::linux("one").on_boot(r#"mkdir /run/cloud-init; echo '{"v1": {"errors": []}}' >/run/cloud-init/result.json"#)
}

#[test]
fn a_guest_agent_without_guest_exec_says_so_and_the_console_tells_of_cloud_init() {
    let host = Host::session();
    let guest = Guest::linux("one").agent_without_exec();
    host.declare("dev", guest.clone(), "ready = { agent = true }");
    host.write("token", "a token");
    host.run("start dev --spec dev.toml --secret TOKEN=file:token").ok();
    host.write("token", "another token");
    host.run("start dev --secret TOKEN=file:token")
        .ok()
        .says("pending: the guest agent has guest-exec disabled");

    host.write("impatient.toml", "ready = { cloud_init = true, timeout = '1s' }");
    host.run("start dev --spec impatient.toml")
        .exits(1)
        .says("the guest agent has guest-exec disabled, and cloud-init has printed nothing");

    let printing = guest.on_boot("echo 'Cloud-init v. 24.4-4.el9 finished at noon'");
    host.declare("dev", printing, READY_OR_FAIL);
    host.run("rebuild dev --spec dev.toml").ok().never_says("warning");
}

#[test]
fn the_guest_agent_reads_each_status_of_cloud_init_and_no_secret_of_it_is_kept() {
    let host = Host::session();
    host.create("dev", Guest::linux("one"), "ready = { agent = true }");
    host.write("checks.toml", READY_OR_FAIL.replace("2m", "1s"));
    let start_after = |script: &str| {
        // A result that is not new is taken without a pause.
        let line =
            format!("mkdir -p /run/cloud-init; cd /run/cloud-init; {script}; touch -c -t 200001010000 result.json");
        host.guest_sh("dev", &line);
        host.run("start dev --spec checks.toml")
    };
    let result = |errors: &[&str]| {
        let json = json!({ "v1": { "errors": errors } });
        format!("cat >result.json <<'END'\n{json}\nEND\n:")
    };

    start_after(":").exits(1).says("sees no status of cloud-init");
    start_after("touch disabled").exits(1).says("cloud-init is disabled");
    start_after("echo {} >status.json")
        .exits(1)
        .says("cloud-init has not finished");
    start_after(&result(&[])).ok().never_says("warning");
    start_after("mkdir -p /run/systemd/shutdown; touch /run/systemd/shutdown/scheduled")
        .exits(1)
        .says("about to reboot");
    start_after(r#"rm -r /run/systemd; echo '{"recoverable_errors": {"WARNING": ["hunter2"]}}' >status.json"#)
        .ok()
        .says("cloud-init has logged warnings");
    start_after(&result(&["('bootcmd', ProcessExecutionError('login hunter2'))"]))
        .exits(1)
        .says("cannot become ready: cloud-init has reported errors: the module bootcmd failed");

    host.run("history dev --json")
        .ok()
        .says("bootcmd")
        .never_says("hunter2");
    assert!(!host.agent.log().contains("hunter2"));
}

#[test]
fn an_earlier_boot_in_a_log_that_libvirt_appends_to_is_not_taken_for_this_one() {
    let host = Host::session();
    let boot = "Cloud-init v. 24.4 running 'init-local' at noon\nCloud-init v. 24.4 finished at noon\n";
    host.write("theirs.console", boot);
    let xml = host.domain("theirs", Guest::Deaf).to_string();
    host.define(xml.replace(".console'", ".console' append='on'"));
    host.run("adopt theirs").ok();
    host.write("checks.toml", READY_OR_FAIL.replace("2m", "1s"));
    host.run("start theirs --spec checks.toml")
        .exits(1)
        .says("cloud-init has printed nothing");
    assert_eq!(host.console("theirs"), boot);
}

#[test]
fn debians_real_ignition_applies_the_config_that_it_reads_through_fw_cfg() {
    let host = Host::session();
    let config = json!({
        "ignition": { "version": "3.3.0" },
        "storage": { "files": [{ "path": "/etc/greeting", "contents": { "source": "data:,hello%2C%20guest" } }] },
    });
    host.write("config.ign", config.to_string());
    host.run(&format!("iso put ignition {}", host.ignition_cd().display()))
        .ok();
    let spec = "ignition = { config_file = 'config.ign', flavor = 'coreos' }\ncdroms = [{ iso = 'ignition' }]";
    host.create("dev", Guest::linux("one"), &format!("{spec}\nssh_keys = ['{SSH_KEY}']"));

    // Debian's build labels the files that it writes. This guest has no SELinux, so a `setfiles` that does nothing serves.
    // It has no `usermod` either, which Ignition runs for a user who exists.
    let script = "mkdir -p /cd /sysroot/etc/selinux
        echo SELINUXTYPE=none >/sysroot/etc/selinux/config
        echo '#!/bin/sh' >/sbin/setfiles
        cp /sbin/setfiles /sbin/usermod
        chmod +x /sbin/setfiles /sbin/usermod
        mkdir -p /sysroot/home/core
        chmod 755 /sysroot /sysroot/home
        chown 500:500 /sysroot/home/core
        echo core:x:500:500::/home/core:/bin/sh >/sysroot/etc/passwd
        echo core:x:500: >/sysroot/etc/group
        mount -t iso9660 -o ro /dev/sr0 /cd
        for stage in fetch-offline files; do
            LD_LIBRARY_PATH=/cd /cd/ignition --platform qemu --stage $stage --root /sysroot --log-to-stdout
        done";
    host.try_guest_sh("dev", script)
        .ok()
        .says("Ignition finished successfully");
    assert_eq!(host.guest_sh("dev", "cat /sysroot/etc/greeting"), "hello, guest");
    let keys = host.guest_sh("dev", "cat /sysroot/home/core/.ssh/authorized_keys.d/ignition");
    assert_eq!(keys, SSH_KEY);
}
