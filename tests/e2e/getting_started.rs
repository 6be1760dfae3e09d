//! The commands of the README's first screen and of docs/getting-started.md, as they are printed. The user is
//! unprivileged, and the agent has no settings file.

use std::fs::File;

use hostler_tests::{Guest, Lab, Outcome, run, spawn};

use crate::pages::{README, blocks, text_of};
use crate::support::between;

const PAGE: &str = "getting-started.md";

/// Runs a block of the page. `typed` is what the reader types in a shell that it opens.
#[track_caller]
fn follow(lab: &Lab, block: &str, typed: &str) -> Outcome {
    let (commands, last) = block.trim_end().rsplit_once('\n').unwrap();
    let before = lab.sh(commands).ok();
    let typed = File::open(lab.write("typed", typed)).unwrap();
    let mut outcome = run(lab.command("sh").args(["-ec", last]).stdin(typed)).ok();
    outcome.stdout.insert_str(0, &before.stdout);
    outcome.stderr.insert_str(0, &before.stderr);
    outcome
}

#[test]
fn two_commands_give_a_shell_in_debian_and_the_page_leads_on_through_a_rebuild() {
    let lab = Lab::isolated_session();
    let mirror = lab.mirror(Guest::Debian);
    let (variable, address) = mirror.environment();
    lab.install("hostler");
    let mut agent = spawn(lab.command(lab.install("hostlerd")).env(variable, address));
    agent.wait_for_output("listening");
    lab.sh("mkdir -m 700 ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519")
        .ok();
    let [start, attach, copy, rebuild, look] = blocks(PAGE, "sh").try_into().unwrap();
    assert_eq!(blocks(README, "sh")[0], start);
    let (who, host_key) = ("echo $(id -un)@$(hostname)", "cat /etc/ssh/ssh_host_ed25519_key.pub");

    follow(&lab, &start, who).says("debian@dev").says("waiting up to 5m");
    assert_eq!(mirror.downloads(), 1);
    lab.sh("hostler ssh dev -- exit 7").exits(7);
    lab.sh("hostler ssh absent").exits(255);
    let first_key = lab.sh(&format!("hostler ssh dev -- {host_key}")).ok().text();

    lab.sh(&attach).ok();
    lab.sh(&copy).ok();
    lab.sh("hostler exec dev -- cat /mnt/notes.txt").ok().says("kept");

    // On the same root, another key is an alarm.
    let new_key = "cd /etc/ssh; rm ssh_host_*; ssh-keygen -q -t ed25519 -N \"\" -f ssh_host_ed25519_key";
    lab.sh(&format!("hostler exec dev -- sh -c '{new_key}'")).ok();
    for line in ["hostler ssh dev -- true", "ssh dev true"] {
        lab.sh(line).exits(255).says("HOST IDENTIFICATION HAS CHANGED");
    }

    lab.sh(&rebuild).ok().says("reimage");
    let inside = follow(&lab, &look, &format!("{who}; {host_key}"));
    let inside = inside.says("kept through every rebuild").says("debian@dev");
    inside.says("ssh-ed25519").never_says(&first_key).never_says("CHANGED");
    lab.sh("scp dev:/mnt/notes.txt back; cmp notes.txt back").ok();

    let page = text_of(PAGE);
    let (_, further) = page.split_once("## From here").unwrap();
    for command in between(further, "| `hostler ", "` |") {
        lab.sh(&format!("hostler {command}")).ok().says("dev");
    }
    assert!(lab.domains().is_empty());
}
