//! State folders as released versions left them, which every later version must open whole.
//!
//! tests/fixtures/README.md says how one is made.

use std::path::Path;

use hostler_tests::{Guest, Lab, MIB, run};
use serde_json::{Value, json};

use crate::rig::{checkout, faulty_host, state};
use crate::support::{Host, column, word};

/// Stands for the lab's folder in a fixture.
const NEUTRAL: &str = "/srv/fixture";
const FS_UUID: &str = "0b1c2d3e-0000-4000-8000-00000000000a";
const TWO_KEPT_ROOTS: &str = "storage.kept_roots = 2";
const VIEWS: [&str; 8] = [
    "list",
    "get dev",
    "get other",
    "get cut",
    "iso ls",
    "image ls",
    "history dev",
    "history --id rebuilt",
];

/// Workspaces of every origin, both shelves, a history, and an operation that was cut off with its plan half done.
fn leave_state() -> Host {
    let mut host = faulty_host("");
    host.write("tools.iso", [1; 512]);
    host.write("token", "not a real token");
    host.write("base.raw", [2; 512]);
    let external = word(host.sparse_file("external.raw", MIB));
    let extra = format!(
        "image = 'base'
         labels = {{ team = 'data' }}
         cdroms = [{{ iso = 'tools' }}]
         cloud_init = {{ user_data = '#cloud-config' }}
         disks = [{{ serial = 'home', size = '1MiB' }}, {{ serial = 'db', path = '{external}', format = 'raw' }}]"
    );
    host.declare("dev", Guest::Deaf, &extra);
    host.declare(
        "small",
        Guest::Deaf,
        "image = 'base'\ndisks = [{ serial = 'kept', size = '1MiB', format = 'raw' }]",
    );
    host.define(host.domain("other", Guest::Deaf));
    for line in [
        "iso put tools tools.iso",
        "image put base base.raw",
        "start dev --spec dev.toml --secret TOKEN=file:token --rebuild-key first",
        "stop dev --force",
        "rebuild dev --request-id rebuilt",
        "adopt other",
        "start gone --spec small.toml",
        "delete gone --keep-disks --force",
        "start cut --spec small.toml",
        "stop cut --force",
    ] {
        host.run(line).ok();
    }
    die_in_a_rebuild_of_cut(&mut host);
    host
}

/// A workspace with a kept root and an external disk whose identity is known, in the middle of its second rebuild.
fn leave_rebuild() -> Host {
    let mut host = faulty_host(TWO_KEPT_ROOTS);
    host.write("base.raw", [2; 512]);
    let external = host.ext4("external.raw", FS_UUID);
    let extra = format!("image = 'base'\ndisks = [{{ serial = 'db', path = '{external}', format = 'raw' }}]");
    host.declare("cut", Guest::Deaf, &extra);
    for line in [
        "image put base base.raw",
        "start cut --spec cut.toml",
        "stop cut --force",
        "rebuild cut --request-id rebuilt",
    ] {
        host.run(line).ok();
    }
    die_in_a_rebuild_of_cut(&mut host);
    host
}

fn die_in_a_rebuild_of_cut(host: &mut Host) {
    host.inject("do redefine die-after");
    let mut rebuild = host.agent.command(["rebuild", "cut", "--request-id", "cut"]);
    run(rebuild.env("HOSTLER_RECONNECT", "1ms")).exits(6);
    host.agent.wait();
}

/// Packs the state and the domains into `fixture.tar.gz`, with no trace of where the lab was.
fn pack(host: &Host) {
    let (lab, state) = (word(host.dir().to_owned()), word(host.agent.state_dir()));
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mount = known_mount(&mount_point(host));
    move_database(
        &host.agent.state_dir(),
        &[
            (&lab, NEUTRAL),
            (&format!("\"{name}\""), "\"fixture\""),
            (&mount, &known_mount("/")),
        ],
    );
    for name in host.domains() {
        host.write(
            format!("domains/{name}.xml"),
            host.saved_xml(&name).replace(&lab, NEUTRAL),
        );
    }
    move_roots(host, &state, &format!("{NEUTRAL}/agent-1/state"));
    host.sh(&format!(
        "cd {lab}; rm -r {state}/cache {state}/boot-id; rm -f {state}/workspaces/*/console*
         tar --sparse --owner=0 --group=0 --numeric-owner -czf fixture.tar.gz agent-1/state files/domains files/*.raw"
    ))
    .ok();
}

/// Replaces text in every column of every table, so that it works on any version of the schema.
fn move_database(state: &Path, replacements: &[(&str, &str)]) {
    let database = rusqlite::Connection::open(state.join("hostler.db")).unwrap();
    let query = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
                 WHERE t.type = 'table' AND c.type = 'TEXT' AND NOT c.pk";
    let mut columns = database.prepare(query).unwrap();
    let columns: Vec<(String, String)> = columns.query_map([], |row| row.try_into()).unwrap().flatten().collect();
    for (table, column) in columns {
        for (old, new) in replacements {
            database
                .execute(
                    &format!("UPDATE {table} SET {column} = replace({column}, ?, ?)"),
                    [old, new],
                )
                .unwrap();
        }
    }
    database.execute_batch("VACUUM").unwrap();
}

/// Points each root below `state` at its image in the store below `to`.
fn move_roots(lab: &Lab, state: &str, to: &str) {
    let script = format!(
        "image=$(ls {state}/images)
         for root in {state}/workspaces/*/root-*; do qemu-img rebase -u -F raw -b {to}/images/$image $root; done"
    );
    lab.sh(&script).ok();
}

/// The mount point of the lab's files, which the agent remembers for an external disk.
fn mount_point(lab: &Lab) -> String {
    lab.sh("stat --format %m .").ok().stdout.trim().to_owned()
}

/// As a stored record spells it.
fn known_mount(mount: &str) -> String {
    format!("\"known_mount\":\"{mount}\"")
}

/// A host with the archive's state and domains, whose agent has not started on them yet.
#[track_caller]
fn unpack(archive: &Path, settings: &str, domains: &[&str]) -> Host {
    let lab = Lab::session();
    let mut host = Host::new(lab.clone(), settings);
    host.agent.terminate();
    let (folder, state_dir) = (word(lab.dir().to_owned()), host.agent.state_dir());
    lab.copy_in(archive, "fixture.tar.gz");
    lab.sh(&format!(
        "rm {}/hostler.db*; tar -xzf fixture.tar.gz -C {folder}",
        state_dir.display()
    ))
    .ok();
    let mount = known_mount(&mount_point(&lab));
    move_database(&state_dir, &[(NEUTRAL, &folder), (&known_mount("/"), &mount)]);
    move_roots(&lab, &word(state_dir.clone()), &word(state_dir));
    for name in domains {
        lab.define(lab.read(format!("domains/{name}.xml")).replace(NEUTRAL, &folder));
    }
    host
}

#[track_caller]
fn assert_opens_whole(archive: &Path) {
    let mut host = unpack(archive, "", &["cut", "dev", "other"]);
    host.agent.launch();

    let cut = host.operation("wait cut", 0);
    assert_eq!((state(&cut), &cut["recovered"]), ("SUCCEEDED", &Value::Bool(true)));
    for view in VIEWS {
        host.run(view).ok();
    }
    let listed = |line: &str, list: &str, key| column(&host.run(line).ok().json()[list], key).join(" ");
    assert_eq!(listed("list --json", "workspaces", "name"), "cut dev other");
    assert_eq!(
        [
            listed("iso ls --json", "isos", "name"),
            listed("image ls --json", "images", "name")
        ],
        ["tools", "base"]
    );
    assert_eq!(
        listed("history --json", "operations", "verb"),
        "rebuild stop start delete start adopt rebuild stop start image-put iso-put"
    );
    host.run("get gone").exits(5).says("kept disks (kept)");
    assert_eq!(host.get("other")["adopted"], true);
    let dev = host.get("dev");
    assert_eq!(
        [&dev["labels"]["team"], &dev["secretNames"][0], &dev["rebuildKey"]],
        ["data", "TOKEN", "first"]
    );
    assert_eq!(column(&dev["disks"], "serial"), ["home", "db"]);

    host.changes_nothing("rebuild dev --request-id rebuilt", 0);
    host.run("rollback dev").ok();
    host.run("start dev").ok();
    for name in ["cut", "dev"] {
        host.assert_sound(name);
    }
}

/// The record of `cut` as the database has it.
fn stored_record(host: &Host) -> Value {
    let database = rusqlite::Connection::open(host.agent.state_dir().join("hostler.db")).unwrap();
    let query = "SELECT record FROM workspaces WHERE name = 'cut'";
    let record: String = database.query_row(query, [], |row| row.get(0)).unwrap();
    record.parse().unwrap()
}

#[track_caller]
fn assert_rebuild_is_finished(archive: &Path) {
    let mut host = unpack(archive, TWO_KEPT_ROOTS, &["cut"]);
    let before = stored_record(&host);
    host.agent.launch();
    let cut = host.operation("wait cut", 0);
    assert_eq!((state(&cut), &cut["recovered"]), ("SUCCEEDED", &Value::Bool(true)));
    host.assert_sound("cut");

    let after = stored_record(&host);
    let disk = &after["disks"][0];
    assert_eq!(disk["known_fs_uuid"], FS_UUID);
    assert_eq!(disk["known_mount"], mount_point(&host));
    assert_ne!(after["root"]["path"], before["root"]["path"]);
    assert_eq!(after["kept_roots"], json!([before["root"], before["kept_roots"][0]]));

    let repeated = host.changes_nothing("rebuild cut --request-id cut --json", 0).json();
    assert_eq!(repeated["operation"]["id"], cut["id"]);
    host.changes_nothing("rebuild cut --request-id rebuilt", 0);
    host.run("rollback cut --request-id cut")
        .exits(2)
        .says("used for another request");

    host.run("rollback cut").ok();
    assert_eq!(host.get("cut")["root"]["path"], before["root"]["path"]);
    host.ext4("external.raw", "ffffffff-0000-4000-8000-00000000000b");
    host.refuses("start cut").says(FS_UUID);
}

/// Checks the archive of that kind of every version. If this version has none, it writes one with `leave` and fails.
fn check_archives(kind: &str, leave: fn() -> Host, check: fn(&Path)) {
    let fixtures = checkout().join("tests/fixtures");
    let own = fixtures.join(format!("{kind}-{}.tar.gz", env!("CARGO_PKG_VERSION")));
    if !own.exists() {
        let host = leave();
        pack(&host);
        std::fs::copy(host.dir().join("fixture.tar.gz"), &own).unwrap();
        check(&own);
        panic!("this version had no fixture; commit {}", own.display());
    }
    for entry in fixtures.read_dir().unwrap().map(Result::unwrap) {
        if entry.file_name().to_string_lossy().starts_with(kind) {
            check(&entry.path());
        }
    }
}

#[test]
fn every_released_state_folder_opens_whole_and_this_version_has_one() {
    check_archives("state", leave_state, assert_opens_whole);
}

#[test]
fn a_rebuild_that_a_released_agent_left_is_finished_with_its_disk_identities_kept_roots_and_request_ids() {
    check_archives("rebuild", leave_rebuild, assert_rebuild_is_finished);
}
