//! Every step of every verb fails, is repeated and is cut off by SIGKILL, on real libvirt.
//!
//! One story uses all the verbs. It is told once without faults, and each faulty telling must pass through the same
//! states.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use hostler_tests::Guest;
use serde_json::Value;

use crate::rig::{faulty_host, has_step, state};
use crate::support::{Host, column, drives, word};

/// The disk is on SCSI, where QEMU unplugs it without the guest's help.
const STORY: [&str; 22] = [
    "iso put tools one.iso",
    "start dev --spec dev.toml",
    "image put next two.raw",
    "rebuild dev --image next --force",
    "rollback dev --force",
    "attach-disk dev --serial extra --size 1MiB --bus scsi",
    "resize-disk dev --serial extra --size 2MiB",
    "detach-disk dev --serial extra --delete-disk",
    "iso put tools two.iso",
    "iso eject dev",
    "iso insert dev tools",
    "iso rm tools --eject",
    "label dev team=data",
    "stop dev --hibernate",
    "start dev",
    "stop dev",
    "rebuild dev --image next",
    "delete dev --delete-disks",
    "adopt other",
    "release other",
    "image prune --all",
    "delete dev",
];

/// The host after each line of the story, with no faults.
static EXPECTED: LazyLock<Vec<String>> = LazyLock::new(|| {
    let host = stage();
    let views = STORY.map(|line| {
        host.run(line).ok();
        if host.domains().contains(&"dev".to_owned()) {
            host.assert_sound("dev");
        }
        View::of(&host).shape(&host)
    });
    assert!(
        ["workspaces", "images", "isos", "tmp"]
            .iter()
            .all(|folder| host.state_files(folder, "").is_empty())
    );
    views.into()
});

fn stage() -> Host {
    let host = faulty_host("");
    // No guest reads them, and unlike real ISOs they have the same digest in every lab.
    host.write("one.iso", [1; 4096]);
    host.write("two.iso", [2; 4096]);
    host.copy_in(host.image(Guest::boot_sector("two")), "two.raw");
    let extra = "disks = [{ serial = 'home', size = '1MiB' }]
                 cdroms = [{ iso = 'tools' }]
                 cloud_init = { user_data = '#cloud-config' }";
    host.declare("dev", Guest::boot_sector("one"), extra);
    host.define(host.domain("other", Guest::Deaf));
    host
}

/// What libvirt, the records and the files show.
struct View {
    /// What an undo puts back.
    state: String,
    /// An image that was stored on the way stays for the next attempt, until it is pruned.
    images: Vec<String>,
}

impl View {
    fn of(host: &Host) -> Self {
        let listed = |line, list: &str, keys: &[&str]| {
            let reply = host.run(line).ok().json();
            let items = reply[list].as_array().unwrap().iter();
            format!(
                "{:?}",
                items
                    .map(|it| keys.iter().map(|key| it[key].to_string()).collect())
                    .collect::<Vec<String>>()
            )
        };
        let domains = host.domains();
        let mut lines = vec![
            listed("list --json", "workspaces", &["name", "state", "labels", "needsRepair"]),
            listed("iso ls --json", "isos", &["name", "sha256", "usedBy"]),
            format!(
                "{domains:?} {:?} {:?}",
                host.state_files("workspaces", ""),
                host.state_files("isos", "")
            ),
        ];
        if domains.contains(&"dev".to_owned()) {
            let workspace = host.get("dev");
            lines.extend(["root", "keptRoots", "cdroms", "differences"].map(|key| workspace[key].to_string()));
            lines.push(format!("{:?}", column(&workspace["disks"], "path")));
            lines.extend([host.xml("dev"), host.saved_xml("dev")].map(|xml| {
                let mut drives = drives(&xml);
                drives.sort_by(|a, b| a.target.cmp(&b.target));
                format!("{drives:?}")
            }));
        }
        let files = host.state_files("workspaces/dev", "").into_iter();
        let mut files: Vec<_> = files.filter(|file| !file.starts_with("console")).collect();
        files.sort_by_key(|file| anonymous(file));
        lines.push(format!("{files:?}"));
        Self {
            state: lines.join("\n"),
            images: host.state_files("images", ""),
        }
    }

    /// Without what differs from one lab to the next.
    fn shape(&self, host: &Host) -> String {
        anonymous(&format!("{}\n{:?}", self.state, self.images).replace(&word(host.dir().to_owned()), ""))
    }
}

/// Drops the random part of the names that Hostler gives to files.
fn anonymous(text: &str) -> String {
    let is_random = |part: &&str| part.len() == 9 && part[..8].bytes().all(|byte| byte.is_ascii_hexdigit());
    text.split_inclusive(|c: char| !c.is_ascii_alphanumeric())
        .filter(|part| !is_random(part))
        .collect()
}

fn plan(host: &Host, line: &str) -> Vec<Value> {
    host.change(&format!("{line} --dry-run"))["steps"]
        .as_array()
        .unwrap()
        .clone()
}

fn at_every_step(steps: &[Value], direction: &str, faults: &[&str]) -> String {
    (0..steps.len())
        .flat_map(|index| faults.iter().map(move |it| format!("{direction} {index} {it}\n")))
        .collect()
}

/// Whether it did something that is never taken back, so that the way leads on to the new state.
fn is_past_return(operation: &Value) -> bool {
    ["record", "grow-disk", "remove-file"]
        .iter()
        .any(|kind| has_step(operation, kind, "DONE"))
        || operation["disruption"] == "DISRUPTION_DESTROY"
        || ["DONE", "FAILED"]
            .iter()
            .any(|state| has_step(operation, "boot", state))
}

#[test]
fn a_failure_at_any_step_leaves_the_old_state_or_a_way_to_the_new_and_any_step_can_be_repeated() {
    let (host, mut failures) = (stage(), 0);
    for (whole, expected) in STORY.iter().zip(&*EXPECTED) {
        let (mut line, mut tried, mut old) = (*whole, BTreeSet::new(), View::of(&host));
        loop {
            let steps = plan(&host, line);
            // A plan shrinks as its steps get done, so a step is known by its summary.
            let mut faults = steps.iter().enumerate().flat_map(|(index, step)| {
                let may_land = ["define", "redefine", "plug-disk", "boot"].contains(&step["kind"].as_str().unwrap());
                let summary = anonymous(step["summary"].as_str().unwrap());
                ["fail-before", "fail-after"]
                    .into_iter()
                    .take(1 + usize::from(may_land))
                    .map(move |fault| (index, fault, summary.clone()))
            });
            let Some((index, fault, summary)) =
                faults.find(|(_, fault, summary)| tried.insert((*fault, summary.clone())))
            else {
                host.inject(&at_every_step(&steps, "do", &["repeat"]));
                host.run(line).ok();
                assert_eq!(host.read("faults").trim(), "", "{whole}");
                break;
            };
            host.inject(&format!(
                "do {index} {fault}\n{}",
                at_every_step(&steps, "undo", &["repeat"])
            ));
            let operation = host.run(&format!("{line} --json")).exits(1).says("injected").json()["operation"].take();
            failures += 1;
            assert_ne!(state(&operation), "UNDO_FAILED", "{operation:#}");
            let now = View::of(&host);
            if !is_past_return(&operation) {
                assert_eq!(now.state, old.state, "{whole}: {fault} at `{summary}`");
            } else if ["rebuild", "rollback", "iso rm"]
                .iter()
                .any(|verb| line.starts_with(verb))
            {
                // These would act again, or find nothing. A request about disks tidies up, even one that holds already.
                line = "resize-disk dev --serial home --size 1MiB";
            }
            old = now;
        }
        assert_eq!(View::of(&host).shape(&host), *expected, "{whole}");
    }
    println!("{failures} failures");
}

#[test]
fn sigkill_before_and_after_any_step_or_undo_ends_in_the_new_state_or_the_old() {
    let (mut host, mut all_deaths) = (stage(), 0);
    let deaths = ["die-before", "die-after"];
    for (line, expected) in STORY.iter().zip(&*EXPECTED) {
        let mut steps = plan(&host, line);
        let can_be_undone = steps
            .iter()
            .position(|step| step["kind"] == "record")
            .is_some_and(|record| {
                let is_final = |step: &Value| step["disruption"] == "DISRUPTION_DESTROY" || step["kind"] == "grow-disk";
                record > 0 && !steps.iter().any(is_final)
            });
        if can_be_undone {
            let old = View::of(&host);
            host.inject(&format!(
                "do record fail-before\n{}",
                at_every_step(&steps, "undo", &deaths)
            ));
            let (outcome, died) = host.run_through_crashes(&format!("{line} --json"));
            let operation = outcome.exits(1).json()["operation"].take();
            let undone = column(&operation["steps"], "state")
                .into_iter()
                .filter(|it| *it == "STEP_STATE_UNDONE");
            assert_eq!(died, 2 * undone.count(), "{operation:#}");
            assert_eq!(View::of(&host).state, old.state, "{line}");
            all_deaths += died;
            steps = plan(&host, line);
        }
        host.inject(&at_every_step(&steps, "do", &deaths));
        let (outcome, died) = host.run_through_crashes(line);
        outcome.ok();
        assert_eq!(died, 2 * steps.len(), "{line}");
        assert_eq!(View::of(&host).shape(&host), *expected, "{line}");
        all_deaths += died;
    }
    println!("{all_deaths} deaths");
}
