//! A user's plugin decides at each hook, and one that misbehaves changes nothing.

use hostler_tests::{Agent, CLEAN_SHUTDOWN, Guest, Lab};

use crate::support::{Host, item, media, scripted_plugin, target, word};

#[test]
fn a_plugin_decides_how_a_guest_is_shut_down() {
    let host = Host::scripted();
    host.create(
        "dev",
        Guest::boot_sector("one"),
        "labels = { 'scripted.shutdown' = 'refuse' }",
    );
    for line in ["stop dev", "stop dev --force", "rebuild dev", "delete dev"] {
        host.refuses(line).says("`scripted`").says("the script says refuse");
    }

    host.run("label dev scripted.shutdown=hibernate").ok();
    host.run("stop dev").ok();
    assert!(host.is_hibernated("dev"));

    host.run("start dev").ok();
    host.run("label dev scripted.shutdown=force").ok();
    let stopped = host.change("stop dev");
    assert_eq!(item(&stopped["decisions"], "hook", "shutdown")["plugin"], "scripted");
    assert_eq!(host.state("dev"), "shut off");
    assert!(!host.console("dev").contains(CLEAN_SHUTDOWN));
}

#[test]
fn a_plugin_decides_what_follows_a_missed_deadline() {
    let host = Host::scripted();
    // The bundled policy would force without a data disk, and give up with one.
    host.create("dev", Guest::Deaf, "labels = { 'scripted.escalate' = 'give-up' }");
    host.changes_nothing("stop dev --timeout 1s", 1)
        .says("the script says give-up");
    host.run("attach-disk dev --serial home --size 8MiB").ok();
    host.run("label dev scripted.escalate=force").ok();
    assert_eq!(target(&host.change("stop dev --timeout 1s"))["shutdownMethod"], "force");
    assert_eq!(host.state("dev"), "shut off");

    host.create(
        "slow",
        Guest::boot_sector("one").stops_after(3),
        "labels = { 'scripted.escalate' = 'wait' }",
    );
    let stopped = host.change("stop slow --timeout 1s");
    assert_eq!(item(&stopped["decisions"], "hook", "escalate")["verdict"], "wait");
    assert!(host.console("slow").contains(CLEAN_SHUTDOWN));
}

#[test]
fn a_plugin_decides_whether_a_guest_boots_without_its_iso() {
    let host = Host::scripted();
    host.run(&format!(
        "iso put installer {}",
        word(host.iso("ONE", &[("version", "one")]))
    ))
    .ok();
    host.create_stopped("dev", "cdroms = [{ iso = 'installer' }]");
    std::fs::remove_file(&media(&host.xml("dev"))[0]).unwrap();
    host.refuses("start dev").says("`installer` is missing");

    host.run("label dev scripted.iso=live").ok();
    host.run("start dev").ok();
    assert_eq!(host.state("dev"), "running");
    assert!(media(&host.xml("dev")).is_empty());
}

#[test]
fn a_plugin_fails_a_disk_that_the_bundled_policy_passes_and_stop_still_works() {
    let host = Host::scripted();
    host.create("dev", Guest::Deaf, "");
    host.run("label dev scripted.storage=fail").ok();
    for line in [
        "attach-disk dev --serial home --size 8MiB",
        "rebuild dev --force",
        "start dev",
    ] {
        host.refuses(line).says("the script says fail");
    }
    host.run("stop dev --force").ok();
    host.refuses("start dev").says("the script says fail");
}

#[test]
fn a_plugin_refuses_to_admit_a_plan() {
    let mut host = Host::session();
    host.create("dev", Guest::Deaf, "");
    host.declare("new", Guest::Deaf, "");
    host.agent.configure(&scripted_plugin(
        &host,
        "{ admit = { answer = 'refuse', reason = 'change freeze' } }",
    ));
    host.agent.restart();
    for line in [
        "start new --spec new.toml",
        "stop dev --force",
        "stop dev --dry-run",
        "label dev team=data",
    ] {
        host.refuses(line).says("`scripted`").says("change freeze");
    }
    assert_eq!(host.get("dev")["labels"], serde_json::json!({}));
}

#[test]
fn a_plugin_that_traps_loops_or_eats_memory_refuses() {
    let host = Host::scripted();
    host.create("dev", Guest::Deaf, "");
    for fault in ["trap", "loop", "eat-memory"] {
        host.run(&format!("label dev scripted.shutdown={fault}")).ok();
        let refused = host.refuses("rebuild dev --force --json").says("`scripted`").json();
        assert_eq!(refused["operation"]["error"]["reason"], "PLUGIN_FAILED", "{fault}");
    }
    host.run("label dev scripted.shutdown- scripted.escalate=trap").ok();
    host.changes_nothing("stop dev --timeout 1s", 1);
    host.run("stop dev --force").ok();
}

#[test]
fn a_plugin_that_cannot_be_loaded_stops_the_agent_by_name() {
    let lab = Lab::session();
    for path in [
        lab.write("text.wasm", "not WebAssembly"),
        lab.files().join("absent.wasm"),
    ] {
        let settings = format!("[[plugins]]\nname = 'backup-gate'\npath = '{}'", path.display());
        assert_ne!(
            Agent::try_start(&lab, &settings).unwrap_err().says("backup-gate").code,
            0
        );
    }
}
