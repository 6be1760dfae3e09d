//! A full state disk can always be freed.

use hostler_tests::{Guest, MIB};

use crate::support::{Host, column, word};

/// A host whose state folder is a small filesystem of its own.
fn small_host() -> Host {
    let mut host = Host::system();
    host.mount_in_state("", "32m");
    host
}

/// Takes all the room that there is, that which the last command freed too.
#[track_caller]
fn fill(host: &Host) {
    let script = format!("cat /dev/zero >>{}/filler", word(host.agent.state_dir()));
    host.sh(&script).exits(1).says("No space left");
}

fn reserve(host: &Host) -> u64 {
    let script = format!("stat --format %s {}/reserve", word(host.agent.state_dir()));
    host.sh(&script).ok().stdout.trim().parse().unwrap()
}

/// Runs the command on a disk that is full, and sees that all of it was recorded.
#[track_caller]
fn frees_room(host: &Host, line: &str) {
    fill(host);
    let operation = host.change(line);
    assert!(!operation["warnings"].to_string().contains("recorded"), "{operation:#}");
    assert_ne!(column(&operation["steps"], "kind"), [""; 0]);
}

fn put(host: &Host, shelf: &str, name: &str) {
    host.write("upload", format!("{name:512}"));
    host.run(&format!("{shelf} put {name} upload")).ok();
}

#[test]
fn delete_iso_rm_and_image_prune_work_on_a_full_disk_also_after_other_failures_and_restarts() {
    let mut host = small_host();
    for name in ["first", "second", "third", "stays"] {
        host.create(name, Guest::Deaf, "disks = [{ serial = 'home', size = '1MiB' }]");
        host.run(&format!("stop {name} --force")).ok();
        put(&host, "iso", name);
    }
    put(&host, "image", "unused");

    fill(&host);
    for _ in 0..3 {
        host.run("label stays room=none").exits(1).says("cannot record");
    }
    assert_eq!(reserve(&host), 8 * MIB);
    frees_room(&host, "delete first --delete-disks");
    frees_room(&host, "iso rm first");
    frees_room(&host, "detach-disk stays --serial home --delete-disk");

    // An agent that ends in good order removes its log, and the filler takes that room too.
    host.agent.terminate().ok();
    fill(&host);
    host.agent.launch();
    frees_room(&host, "image prune --all");
    frees_room(&host, "delete second --delete-disks");

    fill(&host);
    host.agent.kill();
    host.agent.launch();
    frees_room(&host, "iso rm second");
    frees_room(&host, "delete third --delete-disks");
    fill(&host);
    host.run("label stays room=none").exits(1).says("cannot record");

    host.agent.kill();
    host.agent.launch();
    let listed = |line: &str, list: &str| column(&host.run(line).ok().json()[list], "name").join(" ");
    assert_eq!(listed("list --json", "workspaces"), "stays");
    assert_eq!(listed("iso ls --json", "isos"), "stays third");
    assert!(!listed("image ls --json", "images").contains("unused"));
    assert_eq!(host.state_files("isos", "").len(), 2);
    assert_eq!(host.state_files("workspaces", ""), ["stays"]);
}

#[test]
fn a_workspace_can_be_deleted_from_a_full_disk_after_the_database_was_lost() {
    let mut host = small_host();
    host.create_stopped("dev", "");
    host.agent.terminate().ok();
    host.sh(&format!("rm {}/hostler.db*", word(host.agent.state_dir())))
        .ok();
    host.agent.launch();
    frees_room(&host, "adopt dev");
    frees_room(&host, "delete dev");
    assert_eq!(host.state_files("workspaces", ""), [""; 0]);
}

#[test]
fn the_reserve_lasts_for_many_removals_and_is_refilled_once_there_is_room() {
    let host = small_host();
    let names: Vec<String> = (0..40).map(|number| format!("iso-{number}")).collect();
    host.create_stopped("dev", "");
    // All names stand for one file, so removing them frees nothing that could make up for their history.
    put(&host, "iso", "stays");
    for name in &names {
        host.run(&format!("iso put {name} upload")).ok();
    }
    // A delete leaves the database's log empty, so the room for all that follows must come from the reserve.
    host.run("delete dev").ok();
    for name in &names {
        frees_room(&host, &format!("iso rm {name}"));
    }
    let left = reserve(&host);
    assert!((7 * MIB..8 * MIB).contains(&left), "{left} bytes are left");

    host.sh(&format!("rm {}/filler", word(host.agent.state_dir()))).ok();
    put(&host, "iso", "again");
    assert_eq!(reserve(&host), 8 * MIB);
}
