//! Every remedy works: each test follows the data that a refusal carries, and repeats the request.

use hostler_core::operation::Status;
use hostler_core::remedy::{Choice, CommandLine, Remedy, RequestField};
use hostler_core::request::{Command, Disposal, Disruption, Force, Request, Task};
use hostler_fake_host::{FakeFile, foreign_domain};
use serde_json::{Value, json};

use crate::requests::*;
use crate::rig::{HEALTHY, Rig};

fn with_choice(mut request: Request, choice: &Choice) -> Request {
    let Command::Workspace(_, task) = &mut request.command else {
        panic!("{choice:?} is for a workspace");
    };
    let value = &choice.value;
    match (choice.field, &mut **task) {
        (RequestField::MaxDisruption, _) => request.ceiling = Some(parsed(value)),
        (RequestField::Force, _) => request.force = Force::Now,
        (RequestField::NextBoot, Task::AttachDisk { next_boot, .. } | Task::DetachDisk { next_boot, .. }) => {
            *next_boot = parsed(value);
        }
        (RequestField::DeleteDisk, Task::DetachDisk { delete, .. }) => *delete = parsed(value),
        (RequestField::DeleteDisks, Task::Delete { disks }) => *disks = Some(Disposal::Delete),
        (RequestField::KeepDisks, Task::Delete { disks }) => *disks = Some(Disposal::Keep),
        (RequestField::Target, Task::InsertIso { target, .. }) => *target = Some(parsed(value)),
        (RequestField::DiskFormat, Task::AttachDisk { disk, .. }) => disk.format = Some(parsed(value)),
        (field, task) => panic!("{task:?} has no field {field}"),
    }
    request
}

async fn run_command(rig: &Rig, command: &CommandLine) {
    let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
    let request = match words[..] {
        ["hostler", "start", name] => start(name),
        ["hostler", "adopt", name] => adopt(name),
        ["hostler", "release", name] => task(name, Task::Release),
        ["hostler", "delete", name, "--keep-disks"] => delete(name, Disposal::Keep),
        ["hostler", "detach-disk", name, "--serial", serial] => detach(name, serial),
        ["hostler", "stop", name] => stop(name),
        ["virsh", "domrename", name, new_name] => return rig.host.virsh().domrename(name, new_name),
        ["hostler", "stop", name, "--force"] => forced(stop(name)),
        ["hostler", "label", name, edit] => {
            let remove = vec![parsed(edit.strip_suffix('-').unwrap())];
            task(name, Task::Label { set: [].into(), remove })
        }
        ["virsh", "net-start", network] => return rig.host.virsh().set_network(network, true),
        _ => panic!("no test can run {command}"),
    };
    rig.must(request).await;
}

/// Follows each remedy in turn until the request passes. Of several choices it takes the first, and tries the others.
async fn assert_remedied(rig: &Rig, mut request: Request) {
    for attempt in 0..4 {
        let operation = rig.run(request.clone()).await;
        let Some(problem) = operation.problem else {
            return assert!(attempt > 0, "{request:?} needed no remedy");
        };
        assert_eq!(operation.status, Status::Refused, "{problem}");
        assert!(problem.subject.is_some(), "{problem}");
        match *problem
            .remedy
            .unwrap_or_else(|| panic!("no remedy for: {}", problem.message))
        {
            Remedy::Run(command) => run_command(rig, &command).await,
            Remedy::Retry(choices) => {
                assert!(!problem.message.contains("--"), "{}", problem.message);
                for choice in &choices {
                    rig.dry_run(with_choice(request.clone(), choice)).await;
                }
                request = with_choice(request, &choices[0]);
            }
        }
    }
    panic!("the remedies for {request:?} go in a circle");
}

fn managed(serial: &str) -> Value {
    json!({ "serial": serial, "size": "1MiB" })
}

#[tokio::test(start_paused = true)]
async fn each_change_to_a_request_that_a_refusal_offers_lets_it_pass() {
    let rig = Rig::new().await;
    let files = rig.host.files();
    files.put("/srv/db.qcow2", FakeFile::overlay(HEALTHY));
    for iso in ["one", "two", "three"] {
        rig.must(put_iso(iso, files.put_upload(FakeFile::image(iso)))).await;
    }
    let cdroms = json!([{ "iso": "one" }, { "iso": "two" }]);
    rig.create(
        "dev",
        HEALTHY,
        json!({ "cdroms": cdroms, "disks": [managed("home"), managed("tmp")] }),
    )
    .await;
    rig.host.guest("dev").mount("vdb", "/home");
    let delete_later = Task::DetachDisk {
        serial: parsed("tmp"),
        next_boot: true,
        delete: true,
    };
    let insert = Task::InsertIso {
        iso: parsed("three"),
        target: None,
    };
    for request in [
        detach("dev", "home"),
        task("dev", delete_later),
        attach(
            "dev",
            json!({ "serial": "db", "path": "/srv/db.qcow2", "format": "raw" }),
        ),
        detach_and_delete("dev", "db"),
        attach("dev", json!({ "serial": "slow", "size": "1MiB", "bus": "sata" })),
        task("dev", insert),
        up_to(Disruption::Live, task("dev", Task::Restart)),
        detach("dev", "slow"),
        task("dev", Task::Delete { disks: None }),
    ] {
        assert_remedied(&rig, request).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_command_that_a_refusal_offers_lets_the_request_pass() {
    let rig = Rig::new().await;
    let virsh = rig.host.virsh();
    rig.host.files().put("/srv/theirs.qcow2", FakeFile::overlay(HEALTHY));
    for (name, request) in [("started", start("started")), ("stopped", stop("stopped"))] {
        virsh.define(&foreign_domain(name, "/srv/theirs.qcow2"));
        assert_remedied(&rig, request).await;
        rig.must(forced(stop(name))).await;
        virsh.undefine(name);
        assert_remedied(&rig, start_with(name, json!({ "image": HEALTHY }))).await;
    }

    rig.create(
        "dev",
        HEALTHY,
        json!({ "networks": [{ "network": "default" }], "disks": [managed("home")] }),
    )
    .await;
    assert_remedied(
        &rig,
        attach("dev", json!({ "serial": "home", "size": "1MiB", "bus": "scsi" })),
    )
    .await;
    rig.must(hibernate("dev")).await;
    assert_remedied(&rig, resize("dev", "home", "2MiB")).await;
    virsh.set_network("default", false);
    assert_remedied(&rig, task("dev", Task::Restart)).await;

    rig.must(stop("dev")).await;
    virsh.undefine("dev");
    assert_remedied(&rig, rebuild("dev")).await;
    rig.must(stop("dev")).await;
    virsh.undefine("dev");
    virsh.define(&foreign_domain("dev", "/srv/theirs.qcow2"));
    assert_remedied(&rig, label("dev", "a", "b")).await;
}

#[tokio::test(start_paused = true)]
async fn the_commands_that_policy_offers_for_a_crashed_and_protected_guest_let_it_start() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({ "labels": { "protected": "true" } }))
        .await;
    rig.host.guest("dev").crash();
    let message = rig.run(start("dev")).await.problem.unwrap().message;
    let commands = message.split('`').filter(|quoted| quoted.starts_with("hostler "));
    for command in commands {
        let words = command.split(' ').map(str::to_owned).collect();
        run_command(&rig, &CommandLine { words }).await;
    }
    rig.must(start("dev")).await;
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_a_hibernated_guest_cannot_let_go_of_is_deleted_by_following_the_remedies() {
    let rig = Rig::new().await;
    let disks = json!({ "disks": [{ "serial": "slow", "size": "1MiB", "bus": "sata" }] });
    rig.create("dev", HEALTHY, disks).await;
    rig.must(hibernate("dev")).await;
    assert_remedied(&rig, detach_and_delete("dev", "slow")).await;
}

#[tokio::test(start_paused = true)]
async fn two_domains_that_have_swapped_names_are_sorted_out_by_following_the_remedies() {
    let rig = Rig::new().await;
    rig.create_stopped("one").await;
    rig.create_stopped("two").await;
    let second = rig.record("two").uuid.clone();
    for (name, new_name) in [("one", "spare"), ("two", "one"), ("spare", "two")] {
        rig.host.virsh().domrename(name, new_name);
    }
    assert_remedied(&rig, adopt("one")).await;
    assert_eq!(rig.record("one").uuid, second);
}
