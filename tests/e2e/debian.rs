//! The Debian guest, with systemd and real cloud-init.
//!
//! These are the longest tests. Tests start in the order of their names, so here they start early, and the run does not
//! end with one of them alone on one core.

use hostler_tests::{Agent, Guest, Lab, READY, wait_until};

use crate::lab::shut_down;
use crate::secrets::{start, wait_for_coder_agent};
use crate::terraform::examples;

#[test]
fn debian_runs_real_cloud_init() {
    let lab = Lab::system();
    let user_data = "#cloud-config\nruncmd: [echo configured >/etc/proof]\n";
    let seed = lab.iso(
        "cidata",
        &[
            ("meta-data", "instance-id: one\nlocal-hostname: seeded\n"),
            ("user-data", user_data),
        ],
    );
    lab.boot(lab.domain("vm", Guest::Debian).cdrom(&seed).network());
    lab.guest_sh(
        "vm",
        "until [ -e /run/cloud-init/result.json ]; do sleep 1; done; cloud-init status --long",
    );
    assert_eq!(
        lab.guest_sh("vm", "cat /etc/proof; hostname; systemctl is-active ssh"),
        "configured\nseeded\nactive"
    );
    lab.guest_sh("vm", "test -b /dev/disk/by-id/virtio-root");
    assert_eq!(lab.guest_sh("vm", "sed -n /WARNING/p /var/log/cloud-init.log"), "");
    lab.virsh(&["domifaddr", "vm", "--source", "agent"])
        .says("192.168.122.");
    lab.wait_for_console("vm", READY);
    shut_down(&lab, "vm", "acpi");
}

#[test]
fn debian_with_the_snippet_always_has_the_latest_token_and_keeps_its_host_key_until_a_rebuild() {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    lab.copy_in(examples().join("guest/cloud-config.yaml"), "user-data");
    let extra = "ready = { cloud_init = true, timeout = '12m' }\ncloud_init = { user_data_file = 'user-data' }";
    lab.spec("dev.toml", Guest::Debian, extra);
    let host_key = || lab.guest_sh("dev", "cat /etc/ssh/ssh_host_ed25519_key.pub");

    start(&agent, "token-a", "--spec dev.toml");
    wait_for_coder_agent(&lab, "dev", "token-a");
    let first_key = host_key();
    assert_eq!(lab.guest_sh("dev", "find /run/hostler ! -user root -o -perm /077"), "");

    agent.run("stop dev").ok();
    start(&agent, "token-b", "");
    wait_for_coder_agent(&lab, "dev", "token-b");

    let qemu = lab.qemu_pid("dev");
    start(&agent, "token-c", "").never_says("pending");
    wait_for_coder_agent(&lab, "dev", "token-c");
    assert_eq!(lab.qemu_pid("dev"), qemu);
    let process = || {
        lab.guest_sh(
            "dev",
            "/etc/hostler/refresh; systemctl show -p MainPID -p Job coder-agent",
        )
    };
    assert_eq!(
        lab.guest_sh("dev", "systemctl show -p MainPID -p Job coder-agent"),
        process()
    );

    lab.guest_sh("dev", "rm /dev/shm/agent");
    lab.guest_spawn("dev", "systemctl reboot");
    wait_until("the guest goes down", || {
        lab.xml("dev").contains("state='disconnected'")
    });
    wait_for_coder_agent(&lab, "dev", "token-c");
    assert_eq!(host_key(), first_key);
    assert!(!lab.console("dev").contains("token-") && !agent.log().contains("token-"));

    agent.run("rebuild dev").ok();
    wait_for_coder_agent(&lab, "dev", "token-c");
    assert_ne!(host_key(), first_key);
}
