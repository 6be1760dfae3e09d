//! Rules on a real host: the guide, the ready rules, quotas, warnings and overrides.

use hostler_tests::{CLEAN_SHUTDOWN, Guest, Lab, Outcome, run, wait_until};
use serde_json::{Value, json};

use crate::pages::{blocks, repository};
use crate::remote;
use crate::support::{Host, column, item, target, word};

/// A `[[rules]]` table that names a copy of the ready rules of that name.
fn ready(lab: &Lab, name: &str) -> String {
    let file = format!("{name}.toml");
    let copy = lab.copy_in(repository().join("examples/rules").join(&file), &file);
    format!("[[rules]]\nfile = '{}'\n", word(copy))
}

fn host_with(names: &[&str]) -> Host {
    let lab = Lab::session();
    let settings: String = names.iter().map(|name| ready(&lab, name)).collect();
    Host::new(lab, &settings)
}

/// Changes the lab's copy of some ready rules, as their user would.
#[track_caller]
fn adapt(host: &Host, name: &str, from: &str, to: &str) {
    let file = format!("{name}.toml");
    assert!(host.read(&file).contains(from));
    host.write(&file, host.read(&file).replace(from, to));
    host.run("policy reload").ok();
}

#[track_caller]
fn refused_by(host: &Host, rule: &str, line: &str) -> Outcome {
    host.refuses(line).says(&format!("refused by policy `{rule}`"))
}

#[test]
fn the_guide_leads_from_no_policy_to_a_refusal_with_no_compiler() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "");
    host.install("hostler");
    host.sh("! command -v cargo rustc").ok();
    let settings = host.agent.config_path();
    let folder = word(settings.parent().unwrap().to_owned());
    let follow = |commands: &str| {
        let commands = commands.replace("/etc/hostler/hostlerd.toml", &word(settings.clone()));
        let mut shell = host.command("sh");
        shell.args(["-ec", &commands.replace("/etc/hostler", &folder)]);
        // The client then finds what the agent has compiled.
        let compiled = host.agent.state_dir().join("cache");
        host.sh(&format!(
            "mkdir -p ../cache/hostler; ln -sfn {} ../cache/hostler/plugins",
            word(compiled)
        ))
        .ok();
        run(shell.env("HOSTLER_ENDPOINT", host.agent.endpoint()))
    };
    let [first, shutdown, test, replay, watch, overriding] = blocks("policies.md", "sh").try_into().unwrap();
    let [refusal, mistake] = blocks("policies.md", "text").try_into().unwrap();

    follow(&first).exits(3).says(refusal.trim());
    assert_eq!(host.state("dev"), "running");

    follow(&shutdown).ok().says("shutdown method: force");
    assert!(!host.console("dev").contains(CLEAN_SHUTDOWN));

    let [rules, monitored, ..] = &blocks("policies.md", "toml")[..] else {
        panic!()
    };
    host.write("size.toml", rules.replace("workspace.memory", "workspace.memroy"));
    host.write("size.cases.yaml", &blocks("policies.md", "yaml")[0]);
    follow(&test).exits(2).says(mistake.trim().trim_end_matches("..."));
    host.write("size.toml", rules);
    follow(&test).ok().says("2 passed, 0 failed");
    follow(&replay).ok().says("would change");

    host.write(&settings, host.read(&settings) + monitored);
    follow(&watch).ok().says("`not-too-large` would have refused once");
    host.write(&settings, host.read(&settings).replace("mode = \"monitor\"", ""));
    follow("hostler policy reload; hostler update dev --memory 48GiB")
        .exits(3)
        .says("add `--override not-too-large --reason TEXT`");
    follow(&overriding).ok().says("`not-too-large` was overridden once");
    follow(&replay).exits(1).says("allow -> refuse");
    follow("hostler policy report not-to-large")
        .exits(2)
        .says("did you mean `not-too-large`?");

    refused_by(&host, "not-too-large", "update new --spec dev.toml --memory 17GiB");
    // A change that waits for the next boot is judged once, and not with each later operation.
    host.run("update dev --memory 48MiB").ok();
    host.run("start dev").ok();
    host.run("update dev --memory 17GiB --override not-too-large --reason again")
        .ok();
    host.run("label dev env-").ok();
    host.run("stop dev").ok();
}

#[test]
fn the_ready_rules_on_labels_images_and_capacity_decide_both_ways() {
    let host = host_with(&["required-labels", "allowed-images", "host-capacity", "protection-label"]);
    let image = host.image_of(Guest::Deaf);
    host.run(&format!("image put debian-13 {image}")).ok();
    let start = |name: &str, flags: &str| format!("start {name} --cpus 1 {flags}");

    refused_by(
        &host,
        "required-labels",
        &start("dev", "--memory 48MiB --image debian-13"),
    );
    host.write("owned.toml", "labels = { owner = 'ada', protected = 'true' }");
    let owned = "--spec owned.toml";
    refused_by(
        &host,
        "allowed-images",
        &start("dev", &format!("--memory 48MiB --image {image} {owned}")),
    );
    refused_by(
        &host,
        "host-memory",
        &start("dev", &format!("--memory 1TiB --image debian-13 {owned}")),
    );
    host.run(&start("dev", &format!("--memory 48MiB --image debian-13 {owned}")))
        .ok();
    refused_by(&host, "required-labels", "label dev owner-");
    refused_by(&host, "allowed-images", &format!("update dev --image {image}"));
    refused_by(&host, "host-cpus", "update dev --cpus 250");

    host.define(host.domain("legacy", Guest::Deaf));
    refused_by(&host, "required-labels", "adopt legacy");
    host.run("adopt legacy --label owner=bob").ok();
    assert_eq!(host.get("legacy")["labels"], json!({ "owner": "bob" }));

    for line in ["label dev protected-", "label dev protected=no", "release dev"] {
        refused_by(&host, "protection-label", line);
    }
    let caller = host.change("label dev seen=yes")["caller"].take();
    adapt(&host, "protection-label", "unix:root", caller.as_str().unwrap());
    host.run("label dev protected-").ok();
}

#[test]
fn the_ready_rules_on_time_holds_backups_and_force_decide_both_ways() {
    let host = host_with(&[
        "change-window",
        "hold",
        "recent-backup",
        "production-never-forced",
        "scratch-forced",
    ]);
    host.create("dev", Guest::boot_sector("one"), "labels = { env = 'prod' }");
    let weekend = r#"["sat", "sun"] || hour("Europe/Berlin") >= 22 || hour("Europe/Berlin") < 5"#;
    let (never, always) = ("[]", r#"["mon", "tue", "wed", "thu", "fri", "sat", "sun"]"#);
    adapt(&host, "change-window", weekend, never);
    refused_by(&host, "change-window", "restart dev");
    adapt(&host, "change-window", never, always);

    host.run("label dev hold=ada").ok();
    refused_by(&host, "hold", "restart dev");
    refused_by(&host, "hold", "release dev");
    host.run("label dev hold-").ok();
    host.run("restart dev").ok();

    refused_by(&host, "production-no-force", "stop dev --force");
    host.run("stop dev").ok();
    assert!(host.console("dev").contains(CLEAN_SHUTDOWN));
    host.create("deaf", Guest::Deaf, "labels = { env = 'prod' }");
    host.changes_nothing("stop deaf --timeout 1s", 1)
        .says("production is never forced");
    host.run("label deaf env=scratch").ok();
    let stopped = host.change("stop deaf");
    assert_eq!(
        item(&stopped["decisions"], "hook", "shutdown")["plugin"],
        "scratch-forced"
    );
    assert_eq!(target(&stopped)["shutdownMethod"], "force");

    host.run("attach-disk dev --serial home --size 1MiB").ok();
    refused_by(&host, "recent-backup", "detach-disk dev --serial home --delete-disk");
    host.run("snapshot create dev before").ok();
    refused_by(&host, "recent-backup", "snapshot restore dev before");
    refused_by(&host, "recent-backup", "delete dev --delete-disks");
    host.run("backup create dev backups").ok();
    host.run("delete dev --delete-disks").ok();
}

#[test]
fn no_ready_rule_blocks_a_plain_stop_a_drain_or_the_supervisor() {
    let mut host = host_with(&[]);
    // It has no owner, an image that is not listed, and every label that a rule looks for.
    let spec = "restart = 'on-crash'\nlabels = { env = 'prod', hold = 'ada', protected = 'true' }";
    for name in ["one", "two", "three", "four"] {
        host.declare(name, Guest::boot_sector("one"), spec);
        host.run(&format!("update {name} --spec {name}.toml")).ok();
    }
    host.run("start one").ok();
    let mut settings = "supervisor.restart_pause = '100ms'\n".to_owned();
    for entry in repository().join("examples/rules").read_dir().unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        settings.extend(file.strip_suffix(".toml").map(|name| ready(&host, name)));
    }
    host.agent.configure(&settings);
    host.agent.restart();
    adapt(&host, "host-capacity", "host.memory / 10 * 9", "host.memory / 1000000");

    let killed = host.qemu_pid("one");
    host.sh(&format!("kill -KILL {killed}")).ok();
    wait_until("the agent has restarted it", || {
        let last = &host.run("history one --json").ok().json()["operations"][0];
        last["caller"] == "agent" && last["verb"] == "start" && last["state"] == "OPERATION_STATE_SUCCEEDED"
    });
    host.run("host drain").ok().says("one: drained");
    adapt(&host, "host-capacity", "host.memory / 1000000", "host.memory / 10 * 9");
    host.run("host resume").ok();
    assert_eq!(host.state("one"), "running");
    host.run("stop one").ok();
    let plugins = host.run("policy list --json").ok().json()["plugins"].take();
    assert_eq!(plugins.as_array().unwrap().len(), 15 + 3);
    assert!(
        column(&plugins, "errors").iter().all(|errors| *errors == "0"),
        "{plugins}"
    );
}

#[test]
fn of_ten_creates_at_once_exactly_three_fit_a_quota_of_three() {
    let host = host_with(&["owner-quota"]);
    host.declare("owned", Guest::Deaf, "labels = { owner = 'ada' }");
    let names: Vec<String> = (0..10).map(|number| format!("dev{number}")).collect();
    let creates: Vec<_> = names
        .iter()
        .map(|name| host.agent.spawn(&["start", name, "--spec", "owned.toml"]))
        .collect();
    let (created, refused): (Vec<Outcome>, _) = creates.into_iter().map(|it| it.wait()).partition(|it| it.code == 0);
    assert_eq!((created.len(), host.domains().len()), (3, 3));
    for outcome in refused {
        outcome.exits(3).says("an owner has at most 3 workspaces");
    }
    let dev = &host.domains()[0];
    refused_by(&host, "quota-cpus", &format!("update {dev} --cpus 7"));
    refused_by(&host, "quota-memory", &format!("update {dev} --memory 16GiB"));
    host.run(&format!("update {dev} --cpus 6")).ok();
    // A running guest holds its CPUs, whatever its spec says by now.
    for line in ["stop --force", "start", "update --cpus 1"] {
        host.run(&format!("{line} {dev}")).ok();
    }
    refused_by(&host, "quota-cpus", &format!("update {} --cpus 2", host.domains()[1]));
    host.create("other", Guest::Deaf, "labels = { owner = 'bob' }");
}

#[test]
fn an_override_needs_its_verb_and_a_reason_and_passes_only_what_is_overridable_or_broken() {
    let lab = Lab::session();
    remote::issue_certificates(&lab);
    let rule = |name: &str, when: &str, more: &str| {
        format!("[[rules]]\nname = '{name}'\nwhen = '{when}'\nreason = 'says {name}'\n{more}\n")
    };
    let with_verbs = |verbs: &str| {
        let client = format!("{{ name = 'ci', verbs = {verbs}, workspaces = ['*'] }}");
        remote::settings(&lab, &client)
            + &rule(
                "soft",
                r#"has(plan.workspace) && plan.workspace.label("soft") != """#,
                "answer = 'refuse'\noverridable = true",
            )
            + &rule(
                "hard",
                r#"has(plan.workspace) && plan.workspace.label("hard") != """#,
                "answer = 'refuse'",
            )
            + &rule(
                "broken",
                r#"label("broken") != "" && int(label("broken")) > 0"#,
                "answer = 'refuse'",
            )
            + &rule(
                "slow",
                r#"label("broken") != "" && attempt.deadlines / 0 > 0"#,
                "answer = 'force'\nhook = 'escalate'",
            )
            + &rule("nag", r#"request.verb == "label""#, "answer = 'warn'")
    };
    let host = Host::new(lab.clone(), &with_verbs("['*']"));
    host.create("dev", Guest::Deaf, "");
    let endpoint = remote::endpoint(&host.agent);
    let remotely = |line: &str| {
        let keys = "--tls-ca pki/ca.pem --tls-cert pki/client-ci.pem --tls-key pki/client-ci.key";
        host.run(&format!("{line} --endpoint {endpoint} {keys}"))
    };
    let listed = |name: &str| item(&host.run("policy list --json").ok().json()["plugins"], "name", name).clone();

    host.run("label dev a=b --dry-run")
        .ok()
        .says("warning: policy `nag` for `dev`: says nag");
    host.run("label dev soft=x --dry-run").exits(3);
    assert_eq!([&listed("soft")["calls"], &listed("soft")["refusals"]], ["1", "0"]);

    let soft = "label dev soft=x --override soft --reason agreed";
    host.run("label dev soft=x --override soft").exits(2).says("--reason");
    host.run("label dev soft=x --override sofft --reason a")
        .exits(2)
        .says("did you mean `soft`?");
    remotely(soft).exits(3).says("may not use `override`");
    host.agent.configure(&with_verbs("['*', 'override']"));
    host.run("policy reload").ok();
    remotely(soft)
        .ok()
        .says("policy `soft` was overridden for `dev`: agreed");
    let report: Value = host.run("policy report --json").ok().json();
    assert_eq!(column(&report["overridden"], "overrideReason"), ["agreed"]);
    assert_eq!(column(&report["overridden"], "caller"), ["tls:ci"]);
    host.run("label dev soft-").ok();

    // Nothing gets past a rule that is not overridable, a bundled policy, or a host rule.
    remotely("label dev hard=x --override hard --reason a")
        .exits(3)
        .says("not overridable");
    refused_by(&host, "hard", "label dev hard=x --override hard --reason a").never_says("all the same");
    host.refuses("stop dev --override shutdown --reason a")
        .says("not overridable");
    host.refuses("attach-disk dev --serial etc --path /etc/passwd --format raw --override soft --reason a")
        .says("allowed_paths");

    host.run("label dev broken=text").ok();
    let way_out = "--override broken --reason stuck";
    refused_by(&host, "broken", "label dev broken-").says("add `--override broken --reason TEXT`");
    remotely(&format!("label dev broken- {way_out}"))
        .exits(3)
        .says("not overridable");
    host.refuses(&format!("delete dev {way_out}")).says("not overridable");
    host.run(&format!("stop dev --timeout 1s {way_out}"))
        .exits(1)
        .says("add `--override broken --override slow");
    host.run(&format!("stop dev --timeout 1s --override slow {way_out}"))
        .ok();
    assert_eq!(host.state("dev"), "shut off");
    host.run(&format!("label dev broken- {way_out}")).ok();
}

#[test]
fn a_report_a_replay_and_a_dry_run_show_the_rules_that_would_not_refuse() {
    let rule = |name: &str, keys: &str| format!("[[rules]]\nname = '{name}'\nwhen = 'true'\nreason = 'so'\n{keys}\n");
    let settings = rule("cut", "hook = 'shutdown'\nanswer = 'force'\nmode = 'monitor'")
        + &rule("wait", "hook = 'shutdown'\nanswer = 'graceful'\ntimeout = '20m'");
    let host = Host::new(Lab::session(), &settings);
    host.create("dev", Guest::boot_sector("one"), "");

    host.run("stop dev --dry-run").ok().says("shutdown: graceful [wait] so");
    host.run("stop dev --force").ok().says("the power is not cut at once");
    assert!(host.console("dev").contains(CLEAN_SHUTDOWN));
    let report = host.run("policy report --since 1h --json").ok().json();
    assert_eq!(column(&report["wouldAnswer"], "answer"), ["force"]);
    assert_eq!(report["wouldRefuse"], json!([]));

    host.write("nag.toml", rule("nag", "answer = 'warn'"));
    host.run("policy replay nag.toml")
        .ok()
        .says("2 of 2 decisions would have a new warning");
}
