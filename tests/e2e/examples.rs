//! Runs the examples. scripts/test-examples builds the gRPC clients and Coder's provider first.
//!
//! Those that ask for the default network run in a system lab, whose network has no way out.

use std::process::Command;

use hostler_tests::{Agent, Filesystem, Guest, Lab, MIB, run};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::guests::with_cloud_init_result;
use crate::secrets::{INIT_SCRIPT, read_cd, wait_for_coder_agent};
use crate::support::macs;
use crate::terraform::{Tofu, examples};

#[test]
fn workers_get_their_own_static_addresses_and_scale_down() {
    let lab = Lab::system();
    let agent = Agent::start(&lab);
    let mut tofu = Tofu::example(&lab, &agent, "terraform/workers");
    tofu.set(json!({ "image": lab.image(with_cloud_init_result()), "ssh_key": "ssh-ed25519 AAAA", "workers": 2 }));
    tofu.apply().ok();
    for (name, address) in [("worker-1", "192.168.122.201/24"), ("worker-2", "192.168.122.202/24")] {
        let config = read_cd(&lab, name, "cidata", "network-config");
        let by_mac = format!(r#""macaddress": "{}""#, macs(&lab.xml(name))[0]);
        assert!(config.contains(address) && config.contains(&by_mac), "{config}");
    }
    tofu.plans_no_change();

    let qemu = lab.qemu_pid("worker-1");
    tofu.set(json!({ "workers": 1 })).apply().ok();
    assert_eq!(
        (lab.domains(), lab.qemu_pid("worker-1")),
        (vec!["worker-1".to_owned()], qemu)
    );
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
    let mut tofu = Tofu::example(&lab, &agent, "terraform/k3s-node");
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

/// Neither Flatcar nor Butane is here. The tiny guest reads what Flatcar would, and a script stands in for `butane`.
#[test]
fn the_flatcar_vm_sees_its_share_and_gets_a_new_root_when_a_local_file_changes() {
    let lab = Lab::system();
    let agent = Agent::start(&lab);
    let butane = r#"grep -q 'local: motd' && echo "{\"ignition\":{\"version\":\"3.4.0\"},\"x\":\"$(cat "$2/motd")\"}""#;
    lab.write("butane", format!("#!/bin/sh\n{butane}\n"));
    lab.sh("install butane ../bin/butane").ok();
    lab.write("share/hello", "from the host");
    let mut tofu = Tofu::example(&lab, &agent, "terraform/flatcar");
    tofu.set(json!({ "image": lab.image(Guest::linux("one")), "share": lab.mkdir("share") }))
        .apply()
        .ok();
    assert_eq!(
        lab.guest_sh("flatcar", "mount -t virtiofs data /mnt; cat /mnt/hello"),
        "from the host"
    );
    tofu.plans_no_change();

    lab.write("terraform/flatcar/motd", "a new greeting");
    tofu.apply().ok();
    let config = lab.guest_sh(
        "flatcar",
        "cat /sys/firmware/qemu_fw_cfg/by_name/opt/org.flatcar-linux/config/raw",
    );
    assert!(config.contains("a new greeting"), "{config}");
    assert_eq!(lab.guest_sh("flatcar", "cat /persist/boots"), "1");
}

/// hashicorp/external is not here, so the test runs the data source's program and passes its result on.
#[test]
fn the_iso_swap_names_the_disturbed_workspaces_at_plan_time() {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    agent
        .run(&format!(
            "iso put installer {}",
            lab.iso("DISC", &[("version", "old")]).display()
        ))
        .ok();
    lab.spec(
        "dev.toml",
        Guest::linux("one"),
        "cdroms = [{ iso = 'installer' }]\nready = { agent = true }",
    );
    agent.run("start dev --spec dev.toml").ok();
    let new = std::fs::read(lab.iso("DISC", &[("version", "new")])).unwrap();
    let (server, sha256) = (lab.http_server(), hex::encode(Sha256::digest(&new)));
    let url = server.serve("new.iso", new);

    let mut tofu = Tofu::example(&lab, &agent, "terraform/iso-swap");
    let mut program = lab.command("sh");
    program.args([
        "terraform/iso-swap/dry-run.sh",
        "hostler",
        "iso",
        "put",
        "--sha256",
        &sha256,
        "installer",
        &url,
    ]);
    let result = run(program.env("HOSTLER_ENDPOINT", agent.endpoint())).ok().json();
    lab.write(
        "terraform/iso-swap/plan.tf",
        format!("locals {{ dry_run = {} }}", result["reply"]),
    );
    tofu.set(json!({ "url": url, "sha256": sha256 }))
        .run("plan")
        .ok()
        .says("dev = \"live\"");
    assert_eq!(read_cd(&lab, "dev", "DISC", "version"), "old");
    tofu.apply().ok();
    assert_eq!(read_cd(&lab, "dev", "DISC", "version"), "new");
}

const CODER_DOMAIN: &str = "coder-6f1c1d5e-8a39-4c0e-9d55-3b1e6f0a7c21";

/// A template with Coder's real provider, and the environment that Coder's provisioner would give it.
fn coder_template(lab: &Lab, agent: &Agent, os: &str) -> Tofu {
    lab.install("terraform-provider-coder");
    let mut tofu = Tofu::example(lab, agent, &format!("coder/{os}"));
    tofu.env("CODER_WORKSPACE_ID", CODER_DOMAIN.trim_start_matches("coder-"))
        .env("CODER_WORKSPACE_NAME", "Dev");
    tofu.env("CODER_AGENT_URL", "http://localhost")
        .env(&format!("CODER_AGENT_SCRIPT_{os}_amd64"), INIT_SCRIPT);
    parameter(&mut tofu, "memory", "1");
    tofu
}

fn parameter(tofu: &mut Tofu, name: &str, value: &str) {
    tofu.env(&format!("CODER_PARAMETER_{}", hex::encode(Sha256::digest(name))), value);
}

fn coder_token(tofu: &Tofu) -> String {
    let state: Value = tofu.run("show -json").ok().json();
    let resources = state["values"]["root_module"]["resources"].as_array().unwrap();
    let agent = resources
        .iter()
        .find(|resource| resource["type"] == "coder_agent")
        .expect("a coder_agent");
    agent["values"]["token"].as_str().unwrap().to_owned()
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
