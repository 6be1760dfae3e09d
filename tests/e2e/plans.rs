//! The plan as data: effects, digests and remedies, and the verbs `update` and `restart`.

use hostler_api::{status, v1};
use hostler_tests::{Guest, READY};
use serde_json::{Value, json};
use tonic::Code;

use crate::support::{Host, UUID, assert_has, column, item, target};

/// Creates a workspace without a boot.
#[track_caller]
fn create_off(host: &Host, name: &str, extra: &str) -> Value {
    host.declare(name, Guest::Deaf, extra);
    host.change(&format!("update {name} --spec {name}.toml"))
}

#[track_caller]
fn dry_run(host: &Host, line: &str) -> Value {
    host.changes_nothing(&format!("{line} --dry-run --json"), 0).json()["operation"].take()
}

#[track_caller]
fn digest_of(operation: &Value) -> &str {
    operation["planDigest"].as_str().unwrap()
}

#[test]
fn update_creates_an_absent_workspace_off_and_changes_it_without_a_boot() {
    let host = Host::session();
    host.changes_nothing("update dev --unset cpus", 5);
    let created = create_off(&host, "dev", "memory = '64MiB'\nstop = { timeout = '7s' }");
    assert_eq!(item(&created["effects"], "kind", "create")["when"], "now");
    assert_eq!(host.state("dev"), "shut off");

    host.write("more.toml", "memory = '96MiB'");
    let changed = host.change("update dev --spec more.toml");
    let effect = item(&changed["effects"], "subject", "memory");
    assert_eq!([&effect["before"], &effect["after"]], ["64MiB", "96MiB"]);
    assert_has(&host.saved_xml("dev"), ">98304</memory>");

    let unset = host.change("update dev --unset cpus --unset stop");
    assert_has(&host.saved_xml("dev"), ">2</vcpu>");
    let spec = &host.get("dev")["spec"];
    assert_eq!(
        [&spec["cpus"], &spec["stop"], &spec["memory"]],
        [&json!(2), &Value::Null, &json!("96MiB")]
    );

    host.changes_nothing("update dev --unset memroy", 2)
        .says("did you mean `memory`?");
    host.changes_nothing("update dev --spec more.toml --unset memory", 2)
        .says("both given");
    for operation in [created, changed, unset] {
        assert!(!column(&operation["steps"], "kind").contains(&"boot"), "{operation:#}");
    }
    assert_eq!(host.state("dev"), "shut off");
}

#[test]
fn restart_boots_cold_with_what_an_update_left_pending() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("one"), "memory = '64MiB'");
    let process = host.qemu_pid("dev");
    host.write("more.toml", "memory = '96MiB'");
    host.changes_nothing("update dev --spec more.toml --dry-run", 0)
        .says("Changes\n  memory 64MiB -> 96MiB, at the next cold boot\n");
    let updated = host.change("update dev --spec more.toml");
    assert_eq!(column(&target(&updated)["pending"], "key"), ["memory"]);
    assert_eq!(host.qemu_pid("dev"), process);

    host.changes_nothing("restart dev --dry-run", 0)
        .says("power running -> off")
        .says("If the guest misses its deadline\n  cut the power");
    host.refuses("restart dev --max-disruption live")
        .says("pass --max-disruption shutdown");
    let restarted = host.change("restart dev");
    assert_eq!(target(&restarted)["shutdownMethod"], "acpi");
    assert_ne!(host.qemu_pid("dev"), process);
    assert_has(&host.xml("dev"), ">98304</memory>");
    assert_has(&host.console("dev"), READY);
    assert_eq!(host.get("dev")["differences"], json!([]));

    // The undo of a rebuild must get the new root's guest out of the way.
    let text = host.changes_nothing("rebuild dev --dry-run", 0).stdout;
    let (_, on_failure) = text.split_once("On failure").expect(&text);
    assert_has(on_failure, "cut the power");
}

#[test]
fn an_expected_plan_runs_and_any_other_is_refused() {
    let mut host = Host::session();
    host.declare(
        "dev",
        Guest::Deaf,
        "cloud_init.user_data = '#cloud-config'\ndisks = [{ serial = 'home', size = '8MiB' }]",
    );
    let creation = dry_run(&host, "update dev --spec dev.toml");
    // The digest of the secret text is part of the plan's, and its key must last.
    host.agent.restart();
    let created = host.change(&format!(
        "update dev --spec dev.toml --expect-plan {}",
        digest_of(&creation)
    ));
    assert_eq!(created["effects"], creation["effects"]);
    let recorded = host.recorded(created["id"].as_str().unwrap());
    assert_eq!(recorded["effects"], creation["effects"]);
    assert_eq!(digest_of(&recorded), digest_of(&creation));

    let planned = dry_run(&host, "delete dev --delete-disks");
    host.change("attach-disk dev --serial more --size 8MiB");
    let line = format!("delete dev --delete-disks --expect-plan {} --json", digest_of(&planned));
    let refused = host.refuses(&line).json();
    assert_eq!(refused["operation"]["error"]["reason"], "PLAN_CHANGED");

    let planned = dry_run(&host, "delete dev --delete-disks");
    host.change(&format!(
        "delete dev --delete-disks --expect-plan {}",
        digest_of(&planned)
    ));
    assert!(host.domains().is_empty());
}

#[test]
fn a_dry_run_says_what_is_lost_and_keeps_digests_and_passing_verdicts_for_verbose() {
    let host = Host::session();
    create_off(&host, "dev", "disks = [{ serial = 'home', size = '8MiB' }]");
    let text = host.changes_nothing("delete dev --delete-disks --dry-run", 0).stdout;
    let (changes, lost) = text.split_once("Lost for good").expect(&text);
    assert_has(changes, "delete disk home");
    assert_has(lost, "everything on disk home");
    assert_has(lost, "what the guest wrote to its root");
    host.changes_nothing("delete dev --keep-disks --dry-run", 0)
        .never_says("everything on disk");

    let image = host.get("dev")["root"]["imageSha256"].take();
    let planned = dry_run(&host, "rebuild dev");
    let short = host.run("rebuild dev --dry-run").ok().says("replace the root").stdout;
    let verbose = host.run("rebuild dev --dry-run --verbose").ok().stdout;
    for part in [
        digest_of(&planned),
        &image.as_str().unwrap()[..12],
        "storage: pass",
        "Steps",
    ] {
        assert_has(&verbose, part);
        assert!(!short.contains(part), "{part:?} is in\n{short}");
    }

    let label = ["label", "dev", "note=a\u{202e}b", "--dry-run"];
    host.agent.hostler(&label).ok().says(r"set label note to a\u{202e}b");
}

#[test]
fn the_spec_that_get_gives_plans_nothing_when_it_is_sent_back() {
    let host = Host::session();
    let external = host.ext4("db.raw", UUID);
    let extra = format!(
        "labels = {{ teamName = 'data' }}
         cloud_init = {{ user_data = '#cloud-config hunter2', meta_data = 'local-hostname: box' }}
         cdroms = [{{}}]
         disks = [
             {{ serial = 'home', size = '8MiB' }},
             {{ serial = 'db', path = '{external}', format = 'raw', expect = {{ fs_type = 'ext4' }} }},
         ]"
    );
    create_off(&host, "dev", &extra);
    host.change("label dev tier=gold");
    host.change("resize-disk dev --serial home --size 16MiB");
    host.run("get dev --json").ok().never_says("hunter2");
    let mut spec = host.get("dev")["spec"].take();
    assert!(spec["cloudInit"]["userData"].as_str().unwrap().starts_with("digest:"));
    assert_eq!(column(&spec["disks"], "serial"), ["home", "db"]);

    host.write("got.json", spec.to_string());
    let sent_back = host.changes_nothing("update dev --spec got.json --json", 0).json()["operation"].take();
    assert_eq!([&sent_back["effects"], &sent_back["steps"]], [&json!([]); 2]);

    spec["cpus"] = json!(3);
    host.write("got.json", spec.to_string());
    let edited = dry_run(&host, "update dev --spec got.json");
    let mut subjects = column(&edited["effects"], "subject");
    subjects.dedup();
    assert_eq!(subjects, ["cpus"]);

    // A digest stands only for a text that the workspace has.
    spec["disks"] = json!([]);
    host.write("got.json", spec.to_string());
    host.changes_nothing("update other --spec got.json", 2)
        .says("give the text itself");
}

#[tokio::test]
async fn an_error_has_a_subject_and_a_remedy_which_only_the_client_words_as_flags() {
    let host = Host::session();
    create_off(&host, "dev", "disks = [{ serial = 'home', size = '8MiB' }]");
    let mut client = host.connect().await;
    let mut request = json!({ "name": "dev", "request_id": "refused" });
    let message = |request: &Value| serde_json::from_value::<v1::DeleteRequest>(request.clone()).unwrap();

    let refusal = client.delete(message(&request)).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);
    assert_has(
        refusal.message(),
        "; set `delete_disks` to true or `keep_disks` to true",
    );
    let error = status::error_in(&refusal).unwrap();
    assert_eq!(json!(error.subject), json!({ "kind": "workspace", "name": "dev" }));
    let recorded = host.recorded("refused");
    assert_eq!(recorded["error"], json!(error));
    assert_eq!(recorded["summary"], refusal.message());
    assert!(!refusal.message().contains("--"), "{refusal:?}");

    for (line, code) in [
        ("history dev", 0),
        ("history --id refused", 0),
        ("wait refused", 3),
        ("cancel refused", 0),
        ("delete dev", 3),
    ] {
        host.run(line)
            .exits(code)
            .says("; pass --delete-disks or --keep-disks")
            .never_says("keep_disks");
    }

    let choice = &error.remedy.unwrap().retry_with[0];
    request[&choice.field] = choice.value.parse().unwrap();
    request["request_id"] = json!("repeated");
    client.delete(message(&request)).await.unwrap();
    assert!(host.domains().is_empty());
}
