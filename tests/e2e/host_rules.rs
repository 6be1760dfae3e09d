//! The rules that no plugin and no flag loosens.

use std::path::Path;

use hostler_tests::{Guest, Lab, MIB};

use crate::support::{Host, UUID, item, word};

fn attach(name: &str, path: &str) -> String {
    format!("attach-disk {name} --serial data --path {path} --format raw")
}

#[test]
fn an_external_disk_is_never_created_resized_or_deleted() {
    let host = Host::session();
    host.create_stopped("dev", "");
    let absent = host.files().join("absent/data.raw");
    host.refuses(&attach("dev", absent.to_str().unwrap()));
    assert!(!absent.parent().unwrap().exists());

    let data = host.ext4("data.raw", UUID);
    let content = host.sha256(&data);
    host.run(&attach("dev", &data)).ok();
    host.refuses("resize-disk dev --serial data --size 1GiB")
        .says("host rule");
    host.refuses("detach-disk dev --serial data --delete-disk")
        .says("host rule");
    host.run("delete dev --delete-disks").ok();
    assert_eq!(host.sha256(&data), content);
}

#[test]
fn a_writable_disk_has_one_user_under_any_name_in_any_domain() {
    let host = Host::session();
    host.create_stopped("one", "");
    host.create_stopped("two", "");
    let [data, theirs, shared] = ["data.raw", "theirs.raw", "shared.raw"].map(|name| host.ext4(name, UUID));
    host.run(&attach("one", &data)).ok();
    host.sh("ln data.raw hard.raw; ln -s data.raw soft.raw").ok();
    for name in ["data.raw", "hard.raw", "soft.raw"] {
        let path = word(host.files().join(name));
        host.refuses(&attach("two", &path)).says("host rule").says("`one`");
    }
    host.refuses(&format!("{} --read-only", attach("two", &data)))
        .says("`one`");
    host.refuses(&format!("attach-disk one --serial again --path {data} --format raw"))
        .says("host rule");

    for name in ["one", "two"] {
        host.run(&format!(
            "attach-disk {name} --serial shared --path {shared} --format raw --read-only"
        ))
        .ok();
    }

    host.define(
        host.domain("foreign", Guest::Deaf)
            .disk("vdb", Path::new(&theirs), "theirs"),
    );
    host.refuses(&attach("two", &theirs)).says("`foreign`");
    host.define(
        host.domain("latecomer", Guest::Deaf)
            .disk("vdb", Path::new(&data), "taken"),
    );
    host.refuses("start one").says("`latecomer`");
}

#[test]
fn a_foreign_disk_that_cannot_be_inspected_is_compared_by_path_with_a_warning() {
    let host = Host::session();
    host.create_stopped("dev", "");
    let hidden = host.sparse_file("closed/hidden.raw", MIB);
    host.define(host.domain("foreign", Guest::Deaf).disk("vdb", &hidden, "hidden"));
    let data = host.ext4("data.raw", UUID);
    host.sh("chmod 0 closed").ok();
    let outcome = host.run(&attach("dev", &data));
    host.sh("chmod 755 closed").ok();
    outcome.ok().says("could not be inspected").says("`foreign`");
}

#[test]
fn a_format_is_declared_and_content_refuses_only_a_first_attach() {
    let host = Host::session();
    host.create_stopped("dev", "");
    host.sh("qemu-img create -f qcow2 real.qcow2 1G").ok();
    let qcow2 = word(host.files().join("real.qcow2"));
    host.changes_nothing(&format!("attach-disk dev --serial data --path {qcow2}"), 2);
    host.refuses(&attach("dev", &qcow2)).says("looks like qcow2");

    // A guest can write any header into its raw disk.
    let data = word(host.sparse_file("data.raw", 16 * MIB));
    host.run(&attach("dev", &data)).ok();
    host.sh("dd if=real.qcow2 of=data.raw conv=notrunc").ok();
    host.run("start dev").ok();
    let capacity = host.virsh(&["domblkinfo", "dev", &data]).ok().text();
    assert!(
        capacity.lines().next().unwrap().ends_with(&(16 * MIB).to_string()),
        "{capacity}"
    );
}

#[test]
fn a_path_from_a_client_stays_in_the_allowed_places() {
    let host = Host::session();
    host.create_stopped("dev", "");
    let outside = word(host.sparse_file(host.dir().join("home/outside.raw"), MIB));
    host.sh(&format!(
        "ln -s {outside} link.raw
         qemu-img create -f qcow2 -F raw -b {outside} backed.qcow2
         qemu-img create -f qcow2 -o data_file={outside}.data split.qcow2 1M"
    ))
    .ok();
    let inside = |name: &str| word(host.files().join(name));
    for (path, format) in [
        (outside.clone(), "raw"),
        (inside("link.raw"), "raw"),
        (inside("backed.qcow2"), "qcow2"),
        (inside("split.qcow2"), "qcow2"),
    ] {
        host.refuses(&format!(
            "attach-disk dev --serial data --path {path} --format {format}"
        ))
        .says("allowed_paths");
        host.refuses(&format!("rebuild dev --image {path}"))
            .says("allowed_paths");
    }
    let home = word(host.dir().join("home"));
    for key in [
        format!("shares = [{{ path = '{home}', tag = 'home', driver = '9p' }}]"),
        format!("boot = {{ kernel = '{outside}' }}"),
        format!("storage = {{ dir = '{home}' }}"),
    ] {
        host.declare("new", Guest::Deaf, &key);
        host.refuses("start new --spec new.toml").says("allowed_paths");
    }
}

#[test]
fn the_agents_state_and_other_workspaces_files_are_off_limits_even_in_an_allowed_place() {
    let lab = Lab::session();
    let settings = format!("storage.allowed_paths = ['{}']", lab.dir().display());
    let host = Host::new(lab, &settings);
    let vms = word(host.mkdir("vms"));
    host.create_stopped("dev", "");
    host.create_stopped(
        "other",
        &format!("storage = {{ dir = '{vms}' }}\ndisks = [{{ serial = 'home', size = '1MiB' }}]"),
    );
    for (path, why) in [
        (host.disk_file("dev", "root"), "agent's own state"),
        (host.disk_file("other", "root"), "`other`"),
        (host.disk_file("other", "home"), "`other`"),
    ] {
        host.refuses(&format!(
            "attach-disk dev --serial data --path {path} --format qcow2 --read-only"
        ))
        .says(why);
    }
    for folder in [vms, word(host.agent.state_dir().parent().unwrap().into())] {
        host.write(
            "share.toml",
            format!("shares = [{{ path = '{folder}', tag = 'all', driver = '9p' }}]"),
        );
        host.refuses("start dev --spec share.toml").says("contains");
    }
}

#[test]
fn a_disk_that_cannot_be_read_in_time_fails_its_check_and_never_blocks_stop() {
    let host = Host::new(Lab::session(), "storage.probe_timeout = '3s'");
    let data = host.ext4("data.raw", UUID);
    host.create("dev", Guest::Deaf, "");
    host.run(&attach("dev", &data)).ok();

    host.sh("chmod 0 data.raw").ok();
    host.refuses("start dev").says(&data);
    host.sh("chmod 644 data.raw").ok();

    // The lab's own folder comes first on the agent's PATH.
    let tool = word(host.write(host.dir().join("bin/blkid"), "#!/bin/sh\nexec sleep 600\n"));
    host.sh(&format!("chmod +x {tool}")).ok();
    host.run("stop dev --force").ok();
    let refused = host.refuses("start dev --json").json();
    assert_eq!(refused["operation"]["error"]["findings"][0]["code"], "unknown");
}

#[test]
fn never_force_beats_a_plugin_and_every_force_is_on_record() {
    let host = Host::scripted();
    host.create("dev", Guest::Deaf, "labels = { 'scripted.shutdown' = 'force' }");
    for verb in ["stop", "rebuild", "delete"] {
        host.refuses(&format!("{verb} dev --never-force"))
            .says("never overridden");
    }
    host.run("label dev scripted.shutdown- scripted.escalate=force").ok();
    host.changes_nothing("stop dev --never-force --timeout 1s", 1);

    host.run("stop dev --timeout 1s").ok();
    let history = host.run("history dev --json").ok().json();
    let verdict = item(&history["operations"][0]["decisions"], "hook", "escalate");
    assert_eq!([&verdict["verdict"], &verdict["plugin"]], ["force", "scripted"]);
}

#[test]
fn the_power_is_not_cut_if_policy_said_at_planning_that_it_would_give_up() {
    let host = Host::scripted();
    host.create(
        "dev",
        Guest::Deaf,
        "labels = { 'scripted.escalate' = 'force-if-running' }",
    );
    host.virsh(&["suspend", "dev"]).ok();
    host.run("stop dev --timeout 1s")
        .exits(1)
        .says("the plan did not show that");
    assert_eq!(host.state("dev"), "running");
    host.run("stop dev --timeout 1s").ok().says("shutdown method: force");
}

#[test]
fn a_file_is_deleted_only_if_hostler_made_it_and_nothing_refers_to_it() {
    let host = Host::session();
    host.create_stopped("dev", "disks = [{ serial = 'home', size = '1MiB' }]");
    let (root, home) = (host.disk_file("dev", "root"), host.disk_file("dev", "home"));
    let stray = host.write(host.agent.state_dir().join("workspaces/dev/notes.txt"), "somebody's");
    host.sh(&format!("qemu-img create -f qcow2 -F qcow2 -b {root} fork.qcow2"))
        .ok();
    host.define(
        host.domain("fork", Guest::Deaf)
            .disk("vdb", &host.files().join("fork.qcow2"), "fork"),
    );

    host.run("rebuild dev").ok();
    host.run("rebuild dev").ok();
    host.refuses("delete dev").says("--delete-disks");
    host.run("delete dev --keep-disks").ok();
    host.run("image prune --all").ok();
    assert!(stray.exists() && Path::new(&home).exists());
    // It boots only if the whole chain is there: the old root, and the image beneath that.
    host.virsh(&["start", "fork"]).ok();
}

#[test]
fn a_copy_of_a_domain_keeps_the_nvram_and_the_data_disk_that_it_uses() {
    let host = Host::session();
    host.create_stopped("dev", "firmware = 'uefi'\ndisks = [{ serial = 'home', size = '1MiB' }]");
    let copy = host
        .saved_xml("dev")
        .replace("<name>dev<", "<name>theirs<")
        .replace(&host.uuid("dev"), UUID);
    host.virsh(&["undefine", "dev", "--keep-nvram"]).ok();
    host.define(copy);
    let files = host.state_files("workspaces/dev", "");
    assert!(files.contains(&"nvram.fd".to_owned()), "{files:?}");

    host.refuses("delete dev --delete-disks").says("`theirs`");
    host.run("delete dev --keep-disks").ok().says("NVRAM");
    assert_eq!(host.state_files("workspaces/dev", ""), files);
}
