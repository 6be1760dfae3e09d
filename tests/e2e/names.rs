//! Domains that another tool has renamed, or has given a name that Hostler would not.

use hostler_tests::Guest;

use crate::support::{Host, between, item};

#[test]
fn a_renamed_workspace_can_be_stopped_and_adopt_moves_it_with_its_data() {
    let host = Host::session();
    host.create(
        "old",
        Guest::linux("one"),
        "disks = [{ serial = 'home', size = '8MiB' }]",
    );
    host.guest_sh("old", "echo precious | dd of=$(find-disk home) conv=fsync");
    host.run("stop old").ok();
    host.virsh(&["domrename", "old", "new"]).ok();
    host.virsh(&["start", "new"]).ok();

    let listed = host.run("list --json").ok().json();
    assert_eq!(
        item(&listed["workspaces"], "name", "old")["state"],
        host.get("old")["state"]
    );
    host.run("get old").ok().says("running").says("`hostler adopt new`");
    host.run("stop old --force").ok();
    assert_eq!(host.state("new"), "shut off");
    for line in ["start old", "start new", "delete old --delete-disks"] {
        host.refuses(line).says("`hostler adopt new`");
    }

    host.run("adopt new --dry-run").ok().says("old -> new");
    host.run("adopt new").ok();
    host.run("get old").exits(5);
    host.run("start new --spec old.toml").ok();
    host.create("old", Guest::Deaf, "disks = [{ serial = 'home', size = '8MiB' }]");
    host.run("delete old --delete-disks --force").ok();
    host.run("rebuild new").ok();
    assert_eq!(host.guest_sh("new", "head -c 8 $(find-disk home)"), "precious");
    host.run("delete new --delete-disks").ok();
    assert_eq!(host.state_files("workspaces", ""), [""; 0]);
}

#[test]
fn a_domain_of_any_name_is_adopted_and_the_commands_that_hostler_offers_for_it_work() {
    let host = Host::session();
    let image = host.image_of(Guest::Deaf);
    for (index, name) in ["Home Assistant", "-n", "Bob's \"vm\", $HOME", "仮想マシン"]
        .into_iter()
        .enumerate()
    {
        let plain = format!("theirs-{index}");
        host.define(host.domain(&plain, Guest::Deaf));
        host.virsh(&["domrename", &plain, "--", name]).ok();
        let run = |words: &[&str]| host.agent.hostler(&[words, &["--", name]].concat());

        let refusal = run(&["start"]).exits(3);
        let adopt = between(&refusal.stderr, "`hostler ", "`")[0];
        let (client, endpoint) = (host.install("hostler"), host.agent.endpoint());
        host.sh(&format!("HOSTLER_ENDPOINT={endpoint} {} {adopt}", client.display()))
            .ok();

        run(&["start"]).ok();
        run(&["attach-disk", "--serial", "home", "--size", "1MiB", "--next-boot"]).ok();
        run(&["rebuild", "--image", &image, "--force"]).ok();
        assert_eq!(run(&["get", "--json"]).ok().json()["workspace"]["name"], name);
        run(&["history"]).ok().says("rebuild");
        run(&["delete", "--delete-disks", "--force"]).ok();
        assert_eq!(host.virsh(&["domstate", "--", name]).ok().text(), "shut off");
    }
    host.agent
        .hostler(&["start", "no such"])
        .exits(2)
        .says("at most 120 letters");
}
