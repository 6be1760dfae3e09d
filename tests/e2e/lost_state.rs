//! The database is lost, hidden, damaged or put back from a backup, on a real host.

use std::os::unix::fs::PermissionsExt;

use hostler_tests::{Agent, Guest, Lab, run};

use crate::support::{Host, UUID, assert_has, column, item, word};

/// Runs `script` in the state folder while the agent is stopped.
#[track_caller]
fn with_agent_stopped(host: &mut Host, script: &str) {
    host.agent.terminate().ok();
    host.sh(&format!("cd {}; {script}", word(host.agent.state_dir()))).ok();
    host.agent.launch();
}

#[test]
fn after_the_database_is_lost_nothing_is_deleted_and_adopt_takes_a_workspace_back_as_managed() {
    let mut host = Host::session();
    host.write("tools.iso", [1; 4096]);
    host.run("iso put tools tools.iso").ok();
    let external = host.ext4("db.raw", UUID);
    let disks =
        format!("[{{ serial = 'home', size = '1MiB' }}, {{ serial = 'db', path = '{external}', format = 'raw' }}]");
    host.create("dev", Guest::boot_sector("one"), &format!("disks = {disks}"));
    host.run(&format!(
        "rebuild dev --image {}",
        host.image_of(Guest::boot_sector("two"))
    ))
    .ok();
    let (before, qemu) = (host.get("dev"), host.qemu_pid("dev"));

    with_agent_stopped(&mut host, "rm hostler.db*");
    host.agent.wait_for_log("the database is new, but");
    host.refuses("start dev --spec dev.toml").says("hostler adopt dev");
    host.changes_nothing("image prune --all", 0);
    host.run("adopt dev").ok().says("managed");
    assert_eq!(host.get("dev"), before);
    assert_eq!(item(&before["disks"], "serial", "db")["knownFsUuid"], UUID);
    assert_eq!(host.state_files("isos", "").len(), 1);

    host.run("start dev --spec dev.toml").ok();
    assert_eq!(host.qemu_pid("dev"), qemu);
    host.run("rollback dev").ok();
    assert_has(&host.console("dev"), "marker: one");
    host.run("delete dev --delete-disks").ok();
    assert_eq!(host.state_files("workspaces", ""), [""; 0]);
}

#[test]
fn a_description_that_another_user_owns_does_not_count_and_release_withdraws_one() {
    let mut host = Host::system();
    for name in ["planted", "released"] {
        host.create_stopped(name, "");
    }
    host.run("release released").ok();
    assert_eq!(host.state_files("workspaces/released", "workspace"), [""; 0]);

    with_agent_stopped(
        &mut host,
        "rm hostler.db*; chown libvirt-qemu workspaces/planted/workspace.json",
    );
    for name in ["planted", "released"] {
        host.run(&format!("adopt {name}")).ok();
        assert_eq!(host.get(name)["adopted"], true);
    }
}

#[test]
fn an_agent_that_started_before_its_folder_was_mounted_changes_nothing_until_it_is_restarted() {
    let lab = Lab::system();
    let mut agent = Agent::start(&lab);
    let folder = word(agent.state_dir());
    lab.write("tools.iso", [1; 4096]);
    lab.spec("dev.toml", Guest::Deaf, "");
    agent.run("iso put tools tools.iso").ok();
    agent.terminate().ok();
    lab.sh(&format!(
        "mv {folder} volume; mkdir -m 711 {folder}; cp -a volume/cache {folder}"
    ))
    .ok();

    agent.launch();
    lab.sh(&format!("mount --bind volume {folder}")).ok();
    let listing = || lab.sh("find volume -type f -exec sha256sum {} + | sort").ok().text();
    let before = listing();
    for line in [
        "start dev --spec dev.toml",
        "image prune --all",
        "iso put other tools.iso",
        "list",
        "iso ls",
    ] {
        agent.run(line).exits(4).says("restart hostlerd");
    }
    assert_eq!(listing(), before);
    assert_eq!(lab.domains(), [""; 0]);

    agent.restart();
    agent.run("start dev --spec dev.toml").ok();
    assert_eq!(
        column(&agent.run("iso ls --json").ok().json()["isos"], "name"),
        ["tools"]
    );
}

#[test]
fn a_restored_state_folder_boots_its_own_root() {
    let mut host = Host::session();
    host.create(
        "dev",
        Guest::boot_sector("one"),
        "cloud_init = { user_data = '#cloud-config' }",
    );
    host.run("stop dev").ok();
    let copy = word(host.files().join("copy"));
    with_agent_stopped(&mut host, &format!("cp -a --sparse=always . {copy}"));
    host.run(&format!(
        "rebuild dev --image {}",
        host.image_of(Guest::boot_sector("two"))
    ))
    .ok();

    with_agent_stopped(&mut host, &format!("rm -r ./*; cp -a --sparse=always {copy}/. ."));
    host.run("start dev").ok();
    assert_has(&host.console("dev"), "marker: one");
    host.assert_sound("dev");
}

#[test]
fn a_backup_is_made_while_the_agent_runs_and_one_that_is_older_than_the_files_deletes_nothing() {
    let mut host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    host.create_stopped("unchanged", "");
    let copy = host.files().join("copy.db");
    let back_up = |host: &Host| run(host.agent.daemon_command().arg("backup").arg(&copy));
    back_up(&host).ok();
    assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    back_up(&host).exits(1).says("exists");
    host.run(&format!(
        "rebuild dev --image {}",
        host.image_of(Guest::boot_sector("two"))
    ))
    .ok();

    with_agent_stopped(&mut host, &format!("rm hostler.db*; cp {} hostler.db", copy.display()));
    host.run("start unchanged").ok();
    for line in ["start dev", "rebuild dev", "delete dev"] {
        host.refuses(line)
            .says("the database is older")
            .says("hostler adopt dev");
    }
    host.changes_nothing("image prune --all", 0);
    host.run("stop dev").ok();
    host.run("adopt dev").ok();
    host.run("start dev").ok();
    assert_has(&host.console("dev"), "marker: two");
    host.assert_sound("dev");
}

#[test]
fn a_record_that_cannot_be_read_is_set_aside_while_the_others_run_and_adopt_takes_it_back() {
    let mut host = Host::session();
    host.create_stopped("damaged", "disks = [{ serial = 'home', size = '1MiB' }]");
    host.create_stopped("sound", "");
    host.agent.terminate().ok();
    let database = rusqlite::Connection::open(host.agent.state_dir().join("hostler.db")).unwrap();
    let damage = "UPDATE workspaces SET record = substr(record, 1, 50) WHERE name = 'damaged'";
    assert_eq!(database.execute(damage, []).unwrap(), 1);
    drop(database);

    host.agent.launch();
    host.agent.wait_for_log("`damaged`");
    host.run("start sound").ok();
    host.changes_nothing("image prune --all", 0).says("every image is kept");
    host.refuses("start damaged").says("hostler adopt damaged");
    host.run("adopt damaged").ok();
    host.run("start damaged").ok();
    assert_eq!(host.get("damaged")["adopted"], false);
    host.assert_sound("damaged");
}
