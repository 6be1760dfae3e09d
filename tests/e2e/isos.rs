//! The ISO catalogue, the drives that hold its files, and the seed, which is not one of them.

use std::path::Path;

use hostler_tests::Guest;

use crate::support::{Host, column, drives, item, media, outline, sha256, target, word};

const HOLDS_INSTALLER: &str = "cdroms = [{ iso = 'installer' }]";

/// An ISO whose file `version` holds `version`, and the file that the catalogue will keep it in.
fn installer(host: &Host, version: &str) -> (String, String) {
    let iso = host.iso("INSTALLER", &[("version", version)]);
    let stored = host.agent.state_dir().join(format!("isos/{}.iso", host.sha256(&iso)));
    (word(iso), word(stored))
}

/// What the live and the persistent definition hold.
fn held(host: &Host, name: &str) -> [Vec<String>; 2] {
    [media(&host.xml(name)), media(&host.saved_xml(name))]
}

/// Runs `change` under each answer of the `iso` hook, on a running, a locked and a stopped workspace.
fn change_under_each_answer(replace: bool) {
    const NAMES: [&str; 3] = ["free", "locked", "off"];
    let host = Host::scripted();
    let ((old_iso, old), (new_iso, new)) = (installer(&host, "old"), installer(&host, "new"));
    let change = if replace {
        format!("iso put installer {new_iso}")
    } else {
        "iso rm installer --eject".into()
    };
    let (before, after) = (vec![old.clone()], Vec::from_iter(replace.then_some(new)));
    host.create("free", Guest::boot_sector("one"), "");
    host.create("locked", Guest::linux("one"), "");
    host.create_stopped("off", "");
    let script = |answer: &str| {
        for name in NAMES {
            host.run(&format!("label {name} scripted.iso={answer}")).ok();
        }
    };

    // Each answer, and whether it changes the free and the locked guest's drive.
    for (answer, takes_effect) in [
        ("refuse", [false, false]),
        ("next-boot", [false, false]),
        ("live", [true, false]),
        ("force-tray", [true, true]),
        ("restart", [true, true]),
    ] {
        host.guest_sh("locked", "umount /cd || true");
        script("force-tray");
        host.run(&format!("iso put installer {old_iso}")).ok();
        for name in NAMES {
            host.run(&format!("iso insert {name} installer")).ok();
        }
        assert_eq!(host.mount_cd("locked", "version"), "old");
        script(answer);

        if answer == "refuse" {
            host.refuses(&format!("{change} --dry-run"))
                .says("the script says refuse");
            host.refuses(&change).says("the script says refuse");
            continue;
        }
        let mut change = change.clone();
        if answer == "restart" {
            host.refuses(&change).says("ceiling");
            change += " --max-disruption shutdown";
        }
        let processes = ["free", "locked"].map(|name| host.qemu_pid(name));
        let preview = host.changes_nothing(&format!("{change} --dry-run --json"), 0).json()["operation"].take();
        assert_eq!(column(&preview["targets"], "name"), NAMES);
        let done = host.change(&change);
        assert_eq!(outline(&preview), outline(&done), "{answer}");

        for ((name, now), process) in NAMES.into_iter().zip(takes_effect).zip(processes) {
            let live = if now { after.clone() } else { before.clone() };
            assert_eq!(held(&host, name), [live, after.clone()], "{answer} on {name}");
            assert_eq!(
                host.qemu_pid(name) != process,
                answer == "restart",
                "{answer} on {name}"
            );
            let outcome = if now { "OUTCOME_CHANGED" } else { "OUTCOME_DEFERRED" };
            assert_eq!(
                item(&done["targets"], "name", name)["outcome"],
                outcome,
                "{answer} on {name}"
            );
        }
        assert_eq!(
            (host.state("off").as_str(), media(&host.xml("off"))),
            ("shut off", after.clone()),
            "{answer}"
        );
        assert_eq!(Path::new(&old).exists(), takes_effect.contains(&false), "{answer}");
    }
}

#[test]
fn an_iso_in_three_workspaces_is_replaced_under_each_answer_as_the_dry_run_said() {
    change_under_each_answer(true);
}

#[test]
fn an_iso_in_three_workspaces_is_removed_under_each_answer_as_the_dry_run_said() {
    change_under_each_answer(false);
}

#[test]
fn the_bundled_policy_swaps_live_defers_a_locked_tray_and_restarts_only_if_allowed() {
    let host = Host::session();
    let [(one, _), (two, two_file), (three, three_file), (four, four_file)] =
        ["one", "two", "three", "four"].map(|version| installer(&host, version));
    host.run(&format!("iso put installer {one}")).ok();
    host.create("dev", Guest::linux("one"), HOLDS_INSTALLER);
    let qemu = host.qemu_pid("dev");
    assert_eq!(host.read_cd("dev", "version"), "one");

    host.run(&format!("iso put installer {two}")).ok();
    assert_eq!(host.mount_cd("dev", "version"), "two");

    let deferred = host.change(&format!("iso put installer {three}"));
    assert_eq!(target(&deferred)["outcome"], "OUTCOME_DEFERRED");
    assert_eq!(held(&host, "dev"), [[two_file.clone()], [three_file]]);
    assert_eq!(
        (host.guest_sh("dev", "cat /cd/version").as_str(), host.qemu_pid("dev")),
        ("two", qemu)
    );
    assert!(Path::new(&two_file).exists());

    host.run(&format!("iso put installer {four} --max-disruption shutdown"))
        .ok();
    assert_ne!(host.qemu_pid("dev"), qemu);
    assert_eq!(host.read_cd("dev", "version"), "four");
    host.run("stop dev").ok();
    assert_eq!(host.state_files("isos", ""), [four_file.rsplit('/').next().unwrap()]);
}

#[test]
fn an_iso_is_not_deleted_while_a_stopped_workspace_refers_to_it() {
    let host = Host::session();
    let (iso, file) = installer(&host, "one");
    host.run(&format!("iso put installer {iso}")).ok();
    host.create_stopped("dev", HOLDS_INSTALLER);
    let listed = host.run("iso ls --json").ok().json();
    assert_eq!(
        item(&listed["isos"], "name", "installer")["usedBy"],
        serde_json::json!(["dev"])
    );
    host.refuses("iso rm installer").says("--eject");

    host.run("iso eject dev").ok();
    assert!(media(&host.xml("dev")).is_empty());
    host.run("iso insert dev installer").ok();
    assert_eq!(media(&host.xml("dev")), [file.as_str()]);

    host.run("iso rm installer --eject").ok();
    assert!(!Path::new(&file).exists());
    host.run("start dev").ok();
    assert!(media(&host.xml("dev")).is_empty());
    host.changes_nothing("iso rm installer", 5);
    host.changes_nothing("iso insert dev installer", 5);
}

#[test]
fn a_downloaded_iso_is_listed_only_if_it_is_whole_and_has_its_digest() {
    let host = Host::session();
    let bytes = std::fs::read(installer(&host, "one").0).unwrap();
    let (server, digest) = (host.http_server(), sha256(&bytes));
    let cut = server.serve_cut_short("cut.iso", &bytes, 1000);
    for url in [
        cut,
        server.serve("other.iso", "something else"),
        server.url("absent.iso"),
    ] {
        host.changes_nothing(&format!("iso put installer {url} --sha256 {digest}"), 1);
        assert!(host.state_files("tmp", "").is_empty());
    }
    assert_eq!(host.run("iso ls --json").ok().json()["isos"], serde_json::json!([]));

    let url = server.serve("whole.iso", &bytes);
    host.changes_nothing(&format!("iso put installer {url}"), 2);
    host.run(&format!("iso put installer {url} --sha256 {digest}")).ok();
    assert_eq!(
        host.sha256(host.agent.state_dir().join(format!("isos/{digest}.iso"))),
        digest
    );
}

#[test]
fn a_replaced_seed_stays_in_one_drive_that_the_guest_can_read_and_no_eject_empties() {
    let host = Host::session();
    host.run(&format!("iso put installer {}", installer(&host, "one").0))
        .ok();
    let seed = |text: &str| format!("cloud_init = {{ user_data = '#cloud-config {text}' }}");
    for machine in ["q35", "pc"] {
        let seeds = || {
            Vec::from_iter(
                media(&host.xml(machine))
                    .into_iter()
                    .filter(|file| file.contains("/seed-")),
            )
        };
        let spec = format!("machine = '{machine}'\n{HOLDS_INSTALLER}\n{}", seed("first"));
        host.create(machine, Guest::linux("one"), &spec);
        let count = drives(&host.xml(machine)).len();
        for text in ["second", "third"] {
            host.amend(machine, &seed(text), "");
            assert_eq!(host.read_cd(machine, "user-data"), format!("#cloud-config {text}"));
        }
        assert_eq!(
            [drives(&host.xml(machine)).len(), drives(&host.saved_xml(machine)).len()],
            [count; 2]
        );
        assert_eq!(host.state_files(&format!("workspaces/{machine}"), "seed-").len(), 1);

        let latest = seeds();
        assert_eq!(latest.len(), 1);
        host.run(&format!("iso eject {machine}")).ok();
        host.run(&format!("stop {machine}")).ok();
        host.amend(machine, "ready = {}", "");
        assert_eq!(media(&host.xml(machine)), latest);
        host.run(&format!("stop {machine} --force")).ok();
    }
}
