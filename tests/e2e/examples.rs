//! Runs the examples. scripts/test-examples builds the gRPC clients and Coder's provider first.
//!
//! Those that ask for the default network run in a system lab, whose network has no way out.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hostler_tests::{Agent, Filesystem, Guest, Lab, MIB, run};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::guests::with_cloud_init_result;
use crate::secrets::{INIT_SCRIPT, read_cd, wait_for_coder_agent};
use crate::support::{Host, between, media, scripted_plugin, sha256};
use crate::tofu::{Tofu, assert_fails_with, examples};

#[test]
fn the_workers_addresses_reach_the_balancer_and_scaling_down_leaves_the_others_running() {
    let lab = Lab::system();
    let agent = Agent::start(&lab);
    let mut tofu = Tofu::provider_example(&lab, &agent, "terraform/workers");
    tofu.set(json!({ "image_file": lab.image(with_cloud_init_result()), "ssh_key": "ssh-ed25519 AAAA", "workers": 2 }));
    tofu.apply().ok();
    let server = |name: &str| {
        let address = lab.guest_sh(name, "ip -o -4 address show eth0");
        format!("server {name} {}:80", between(&address, "inet ", "/")[0])
    };
    let [first, second] = ["worker-1", "worker-2"].map(server);
    let config = read_cd(&lab, "balancer", "cidata", "user-data");
    assert!(config.contains(&first) && config.contains(&second), "{config}");
    tofu.plans_no_change();

    let qemu = lab.qemu_pid("worker-1");
    tofu.set(json!({ "workers": 1 })).apply().ok();
    let config = read_cd(&lab, "balancer", "cidata", "user-data");
    assert!(config.contains(&first) && !config.contains(&second), "{config}");
    assert_eq!(lab.domains(), ["balancer", "worker-1"]);
    assert_eq!(lab.qemu_pid("worker-1"), qemu);
}

#[test]
fn the_k3s_node_takes_a_disk_live_and_keeps_its_disks_through_rebuild_and_destroy() {
    let lab = Lab::system();
    let agent = Agent::start(&lab);
    let mount = lab.mount_tmpfs("ssd", 2048 * MIB);
    let [db, logs] = [("db", 1), ("logs", 2)].map(|(name, number)| {
        let uuid = format!("00000000-0000-4000-8000-00000000000{number}");
        let path = lab.sparse_file(mount.join(format!("{name}.raw")), 400 * MIB);
        lab.mkfs(&path, Filesystem::Xfs, &uuid);
        json!({ "path": path, "host_mount": mount, "fs_uuid": uuid })
    });
    let mut tofu = Tofu::provider_example(&lab, &agent, "terraform/k3s-node");
    tofu.set(json!({ "image": lab.image(with_cloud_init_result()), "disks": { "db": db } }))
        .apply()
        .ok();

    let qemu = lab.qemu_pid("k3s");
    tofu.set(json!({ "disks": { "db": db, "logs": logs } })).apply().ok();
    assert_eq!(lab.qemu_pid("k3s"), qemu);
    let on_disk = |script: &str| lab.guest_sh("k3s", &format!("mount $(find-disk logs) /mnt; {script}; umount /mnt"));
    on_disk("echo kept >/mnt/note");
    tofu.set(json!({ "rebuild_key": "1" })).apply().ok();
    assert_ne!(lab.qemu_pid("k3s"), qemu);
    assert_eq!(on_disk("cat /mnt/note"), "kept");

    tofu.destroy().ok();
    assert!(lab.domains().is_empty() && lab.reach("ssd/db.raw").exists() && lab.reach("ssd/logs.raw").exists());
}

/// Flatcar is not here. The tiny guest reads what Flatcar would.
#[test]
fn the_flatcar_vm_sees_its_share_and_gets_a_new_root_when_a_local_file_changes() {
    let lab = Lab::system();
    let agent = Agent::start(&lab);
    lab.write("share/hello", "from the host");
    let mut tofu = Tofu::provider_example(&lab, &agent, "terraform/flatcar");
    tofu.set(json!({ "image": lab.image(Guest::linux("one")), "share": lab.mkdir("share") }))
        .apply()
        .ok();
    assert_eq!(
        lab.guest_sh("flatcar", "mount -t virtiofs data /mnt; cat /mnt/hello"),
        "from the host"
    );
    tofu.plans_no_change();

    lab.write("terraform/flatcar/motd", "a new greeting");
    tofu.apply().ok().says("(class reimage)");
    let config = lab.guest_sh(
        "flatcar",
        "cat /sys/firmware/qemu_fw_cfg/by_name/opt/org.flatcar-linux/config/raw",
    );
    assert!(config.contains(&BASE64_STANDARD.encode("a new greeting")), "{config}");
    assert_eq!(lab.guest_sh("flatcar", "cat /persist/boots"), "1");
}

#[test]
fn the_iso_swap_warns_of_each_workspace_that_it_disturbs() {
    let host = Host::scripted();
    let server = host.http_server();
    let source = |version: &str| {
        let iso = std::fs::read(host.iso("DISC", &[("version", version)])).unwrap();
        json!({ "sha256": sha256(&iso), "url": server.serve(version, iso), "max_disruption": "shutdown" })
    };
    let mut tofu = Tofu::provider_example(&host, &host.agent, "terraform/iso-swap");
    tofu.set(source("old")).apply().ok();
    for (name, answer) in [("swaps", "live"), ("restarts", "restart"), ("off", "live")] {
        let keys = format!("cdroms = [{{ iso = 'installer' }}]\nlabels = {{ 'scripted.iso' = '{answer}' }}");
        host.create(name, Guest::boot_sector("one"), &keys);
    }
    host.run("stop off").ok();

    let new = source("new");
    let plan = tofu.set(new.clone()).plan();
    assert_eq!(
        plan.warnings(),
        [
            r#"The new ISO "installer" disturbs workspace "restarts" (class shutdown)"#,
            r#"The new ISO "installer" disturbs workspace "swaps" (class live)"#,
        ]
    );
    assert_eq!(server.requests(), ["old"]);

    host.run("start off").ok();
    assert_fails_with(tofu.apply_saved(), "This is new: off: change the CD in");
    let processes = ["swaps", "restarts"].map(|name| host.qemu_pid(name));
    tofu.apply().ok().says(r#"workspace "off" (class live)"#);
    assert_eq!(host.qemu_pid("swaps"), processes[0]);
    assert_ne!(host.qemu_pid("restarts"), processes[1]);
    for name in host.domains() {
        assert!(media(&host.xml(&name))[0].contains(new["sha256"].as_str().unwrap()));
    }
    tofu.plans_no_change();
}

/// terraform-provider-libvirt is not here, so the state has no domain to forget.
#[test]
fn a_running_domain_is_taken_over_and_runs_on() {
    let host = Host::session();
    host.define(host.domain("dev", Guest::boot_sector("theirs")));
    host.virsh(&["start", "dev"]).ok();
    let (qemu, definition) = (host.qemu_pid("dev"), host.saved_xml("dev"));
    let tofu = Tofu::provider_example(&host, &host.agent, "terraform/take-over");
    assert_fails_with(tofu.run("plan"), "`hostler adopt dev`");

    host.run("adopt dev").ok();
    tofu.apply().ok().says("1 imported, 0 added, 0 changed, 0 destroyed");
    tofu.plans_no_change();
    assert_eq!((host.qemu_pid("dev"), host.saved_xml("dev")), (qemu, definition));
}

#[test]
fn the_module_alone_hibernates_its_guest_at_a_stop() {
    let host = Host::session();
    let mut tofu = Tofu::example(&host, &host.agent, "terraform/module-alone");
    tofu.set(json!({ "image": host.image(Guest::boot_sector("one")) }))
        .apply()
        .ok();
    tofu.set(json!({ "transition": "stop" })).apply().ok();
    assert!(host.is_hibernated("dev"));
}

const CODER_DOMAIN: &str = "coder-6f1c1d5e-8a39-4c0e-9d55-3b1e6f0a7c21";

/// A template with Coder's real provider, and the environment that Coder's provisioner would give it.
fn coder_template(lab: &Lab, agent: &Agent, os: &str) -> Tofu {
    lab.install_provider("registry.opentofu.org/coder/coder");
    let mut tofu = Tofu::provider_example(lab, agent, &format!("coder/{os}"));
    tofu.env("CODER_WORKSPACE_ID", CODER_DOMAIN.trim_start_matches("coder-"))
        .env("CODER_WORKSPACE_NAME", "Dev");
    tofu.env("CODER_AGENT_URL", "http://localhost")
        .env(&format!("CODER_AGENT_SCRIPT_{os}_amd64"), INIT_SCRIPT);
    parameter(&mut tofu, "memory", "1");
    // Under emulation, several CPUs only compete with the other tests for the host's cores.
    parameter(&mut tofu, "cpus", "1");
    tofu
}

fn parameter(tofu: &mut Tofu, name: &str, value: &str) {
    tofu.env(&format!("CODER_PARAMETER_{}", hex::encode(Sha256::digest(name))), value);
}

fn coder_token(tofu: &Tofu) -> String {
    tofu.resource("coder_agent.main[0]")["token"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn a_template_that_hibernates_resumes_its_guest_and_boots_it_cold_for_a_pending_change() {
    let host = Host::system();
    let mut tofu = coder_template(&host, &host.agent, "linux");
    parameter(&mut tofu, "hibernate", "true");
    tofu.set(json!({ "image": host.image(with_cloud_init_result()) }))
        .apply()
        .ok();
    let stop_and_start = |tofu: &mut Tofu, cpus: &str| {
        tofu.env("CODER_WORKSPACE_TRANSITION", "stop").apply().ok();
        assert!(host.is_hibernated(CODER_DOMAIN));
        parameter(tofu, "cpus", cpus);
        tofu.env("CODER_WORKSPACE_TRANSITION", "start").apply().ok();
        assert_eq!(
            read_cd(&host, CODER_DOMAIN, "HOSTLER", "CODER_AGENT_TOKEN"),
            coder_token(tofu)
        );
        host.guest_sh(CODER_DOMAIN, "echo $(cat /persist/boots) $(nproc)")
    };
    assert_eq!(stop_and_start(&mut tofu, "1"), "1 1");
    assert_eq!(stop_and_start(&mut tofu, "2"), "2 2");
}

#[test]
fn the_linux_template_runs_coders_agent_and_keeps_the_home_through_a_reset() {
    let lab = Lab::system();
    let agent = Agent::start(&lab);
    let mut tofu = coder_template(&lab, &agent, "linux");
    tofu.set(json!({ "image": lab.image(Guest::Debian) })).apply().ok();
    let first_token = coder_token(&tofu);
    wait_for_coder_agent(&lab, CODER_DOMAIN, &first_token);
    lab.guest_sh(CODER_DOMAIN, "echo kept >/home/coder/note; touch /etc/note");

    tofu.env("CODER_WORKSPACE_TRANSITION", "stop").apply().ok();
    assert_eq!(lab.state(CODER_DOMAIN), "shut off");
    parameter(&mut tofu, "reset", "true");
    tofu.env("CODER_WORKSPACE_TRANSITION", "start").apply().ok();
    assert_ne!(coder_token(&tofu), first_token);
    wait_for_coder_agent(&lab, CODER_DOMAIN, &coder_token(&tofu));
    assert_eq!(
        lab.guest_sh(CODER_DOMAIN, "test ! -e /etc/note; cat /home/coder/note"),
        "kept"
    );

    let qemu = lab.qemu_pid(CODER_DOMAIN);
    parameter(&mut tofu, "reset", "false");
    tofu.env("CODER_WORKSPACE_NAME", "renamed").apply().ok();
    wait_for_coder_agent(&lab, CODER_DOMAIN, &coder_token(&tofu));
    assert_eq!(lab.qemu_pid(CODER_DOMAIN), qemu);
    tofu.env("CODER_WORKSPACE_TRANSITION", "destroy").destroy().ok();
    assert!(lab.domains().is_empty());
}

#[test]
fn a_template_whose_workspace_policy_refused_can_be_deleted() {
    let lab = Lab::session();
    let agent = Agent::start_with(&lab, &scripted_plugin(&lab, "{ admit = { answer = 'refuse' } }"));
    let mut tofu = coder_template(&lab, &agent, "linux");
    tofu.set(json!({ "image": lab.image(Guest::Deaf) }));
    assert_fails_with(tofu.apply(), "the script says refuse");
    tofu.env("CODER_WORKSPACE_TRANSITION", "destroy").destroy().ok();
    assert!(lab.domains().is_empty());
}

/// Windows is not here. An empty disk stands in, which never answers the readiness check nor the power button.
#[test]
fn the_windows_template_makes_a_windows_machine_and_never_forces_it() {
    let lab = Lab::system();
    let agent = Agent::start(&lab);
    let mut tofu = coder_template(&lab, &agent, "windows");
    let template = lab.read("coder/windows/main.tf");
    let impatient = template
        .replace(r#"agent = true, timeout = "15m""#, "")
        .replace(r#""25m""#, r#""1s""#);
    lab.write("coder/windows/main.tf", impatient);
    tofu.set(json!({ "image": lab.image(Guest::Deaf) })).apply().ok();
    let xml = lab.xml(CODER_DOMAIN);
    for part in ["<tpm ", "secure='yes'", "bus='sata'", "offset='localtime'"] {
        assert!(xml.contains(part), "no {part} in {xml}");
    }

    tofu.env("CODER_WORKSPACE_TRANSITION", "stop").apply().exits(1);
    tofu.env("CODER_WORKSPACE_TRANSITION", "destroy").destroy().exits(1);
    assert_eq!(lab.state(CODER_DOMAIN), "running");
}

/// Runs a gRPC client from the folder in which scripts/test-examples built it.
fn drives_a_workspace(folder: &str, program: &str, script: Option<&str>) {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    let folder = examples().with_file_name("target/tools").join(folder);
    let client = |name: &str| {
        let mut command = Command::new(folder.join(program));
        command
            .env_clear()
            .current_dir(&folder)
            .args(script)
            .args([&agent.endpoint(), name]);
        run(command.arg(lab.image(Guest::boot_sector("one"))))
    };
    client("dev").ok().says("stopped by acpi");
    assert_eq!(lab.state("dev"), "shut off");
    client("no spaces").exits(1).says("INVALID_INPUT: ");
}

#[test]
fn the_python_client_drives_a_workspace_and_reads_an_errors_reason() {
    drives_a_workspace("grpc-python", ".venv/bin/python", Some("workspace.py"));
}

#[test]
fn the_go_client_drives_a_workspace_and_reads_an_errors_reason() {
    drives_a_workspace("grpc-go", "workspace", None);
}

#[test]
fn the_grpcurl_lines_of_the_guide_work_as_written() {
    let lab = Lab::system();
    let agent = Agent::start(&lab);
    agent
        .run(&format!(
            "image put debian-12 {}",
            lab.image(Guest::boot_sector("one")).display()
        ))
        .ok();
    let guide = std::fs::read_to_string(examples().with_file_name("docs/grpc.md")).unwrap();
    let script = guide
        .split("```sh")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .unwrap();
    lab.install("grpcurl");
    run(lab
        .command("sh")
        .args(["-ec", script])
        .env("HOSTLER_ENDPOINT", agent.endpoint()))
    .ok();
    assert_eq!(lab.state("dev"), "shut off");
    assert!(lab.xml("dev").contains("<serial>home</serial>"));
}
