//! An undo fails, and the command that the error names repairs the workspace.

use hostler_core::domain::State;
use hostler_core::operation::{Status, StepStatus};
use hostler_core::request::{Disposal, Request, Task};
use hostler_fake_host::FakeFile;
use serde_json::json;

use crate::backups::Copy;
use crate::faults::{At, Fault};
use crate::requests::*;
use crate::rig::{DEAF, HEALTHY, Rig, assert_ended, caller};
use crate::view::assert_sound;

/// The command that the message says to run, and the request that it sends.
fn repair_in(message: &str) -> (&str, Request) {
    let (_, rest) = message.split_once("to repair it, run `").expect("it names a repair");
    let (command, _) = rest.split_once('`').unwrap();
    let request = match command {
        "hostler start dev" => start("dev"),
        "hostler rollback dev --force" => forced(task("dev", Task::Rollback)),
        "hostler delete dev --keep-disks" => delete("dev", Disposal::Keep),
        other => panic!("{other:?} is not a repair that this test knows"),
    };
    (command, request)
}

/// Fails each undo of `request` in turn. The command that the error gives must then leave `dev` sound, or gone.
async fn fail_each_undo(rig: &Rig, request: Request, reset: Option<Request>) {
    let failed_commit = (At::Kind("record"), Fault::FailBefore);
    rig.faults.set([failed_commit]);
    let undone = rig.run(request.clone()).await;
    assert_ended(&undone, Status::Undone, "taken back");
    // The image is in the store by now, so the next plans lack that step.
    let steps = undone.steps.iter().filter(|step| step.kind.as_str() != "store");
    for (index, step) in steps.enumerate().filter(|(_, step)| step.status == StepStatus::Undone) {
        rig.faults
            .set([failed_commit, (At::UndoOfStep(index), Fault::FailBefore)]);
        let stuck = rig.run(request.clone()).await;
        assert_ended(&stuck, Status::UndoFailed, "taking it back failed too");
        let message = stuck.summary();
        let (command, repair) = repair_in(&message);
        if rig.record("dev").is_current() {
            assert!(rig.record("dev").needs_repair.as_ref().unwrap().contains(command));
        }

        rig.must(repair).await;
        if rig.host.virsh().state("dev") == State::Absent {
            assert_at_most_the_kept_disk_is_left(rig).await;
        } else {
            assert_eq!(
                rig.host.virsh().state("dev"),
                State::Running,
                "at {}: {message}",
                step.kind
            );
            assert_sound(rig, "dev").await;
        }
        if let Some(reset) = &reset {
            rig.must(reset.clone()).await;
        }
    }
}

async fn assert_at_most_the_kept_disk_is_left(rig: &Rig) {
    let mut files = rig.host.files().below("/state/workspaces/dev");
    if files.is_empty() {
        return;
    }
    files.retain(|file| file.file_name() != hostlerd::host::DESCRIPTION_FILE);
    assert_eq!(files.len(), 1);
    let not_found = rig
        .agent()
        .views()
        .workspace(parsed("dev"), &caller())
        .await
        .unwrap_err();
    assert!(not_found.message.contains("kept disks (home)"), "{not_found}");
}

#[tokio::test(start_paused = true)]
async fn whichever_undo_fails_the_error_names_a_command_that_repairs_it() {
    let rig = Rig::new().await;
    let create = start_with(
        "dev",
        json!({ "image": DEAF, "disks": [{ "serial": "home", "size": "1MiB" }] }),
    );
    fail_each_undo(&rig, create.clone(), Some(forced(delete("dev", Disposal::Delete)))).await;
    rig.must(create).await;
    fail_each_undo(&rig, forced(rebuild("dev")), None).await;
    let attach_extra = attach("dev", json!({ "serial": "extra", "size": "1MiB", "bus": "scsi" }));
    fail_each_undo(&rig, attach_extra, Some(detach_and_delete("dev", "extra"))).await;
}

#[tokio::test(start_paused = true)]
async fn whichever_undo_of_a_clone_or_a_snapshot_restore_fails_the_error_names_a_command_that_repairs_it() {
    let rig = Rig::new().await;
    let spec = json!({ "disks": [{ "serial": "home", "size": "1MiB" }] });
    rig.create("source", HEALTHY, spec).await;
    rig.must(snapshot("source", "first")).await;
    let make_clone = clone("source", "dev", Some("first"));
    fail_each_undo(&rig, make_clone.clone(), Some(forced(delete("dev", Disposal::Delete)))).await;

    rig.must(make_clone).await;
    rig.must(start("dev")).await;
    rig.must(snapshot("dev", "own")).await;
    fail_each_undo(&rig, restore("dev", "own"), None).await;
}

/// The files of the UEFI variables and of the TPM's state.
fn firmware_files(rig: &Rig) -> [String; 2] {
    let record = rig.record("dev");
    let tpm = format!("/tpm/{}/tpm2/tpm2-00.permall", record.uuid);
    [record.nvram().to_string(), tpm]
}

/// Appends `text` to the disk `home`, and makes it the firmware's state.
fn write(rig: &Rig, text: &str) {
    rig.write("dev", "home", text);
    for path in firmware_files(rig) {
        rig.host.files().put(&path, FakeFile::with_bytes(text));
    }
}

fn firmware_state(rig: &Rig) -> [String; 2] {
    firmware_files(rig).map(|path| rig.host.files().get(&path).unwrap().text())
}

async fn rig_with_firmware() -> Rig {
    let rig = Rig::new().await;
    let spec = json!({ "firmware": "uefi", "tpm": true, "disks": [{ "serial": "home", "size": "1MiB" }] });
    rig.create("dev", HEALTHY, spec).await;
    write(&rig, "then");
    rig
}

#[tokio::test(start_paused = true)]
async fn the_repair_of_a_snapshot_restore_gives_the_disks_their_own_firmware_state_and_loses_nothing() {
    let advice = "run `hostler start dev` once the cause is gone, and then restore the snapshot again";
    let cases = [
        ("record", Fault::FailBefore, "replace-state"),
        ("record", Fault::FailBefore, "redefine"),
        ("replace-state", Fault::FailAfter, "redefine"),
        ("redefine", Fault::FailBefore, "redefine"),
        ("redefine", Fault::FailAfter, "redefine"),
    ];
    let with_each_fault_of_the_undo = |case| [(case, Fault::FailBefore), (case, Fault::FailAfter)];
    for ((step, fault, undo), fault_of_undo) in cases.into_iter().flat_map(with_each_fault_of_the_undo) {
        let rig = rig_with_firmware().await;
        rig.must(snapshot("dev", "first")).await;
        write(&rig, "now");
        rig.faults
            .set([(At::Kind(step), fault), (At::UndoBy(undo), fault_of_undo)]);
        assert_ended(&rig.run(restore("dev", "first")).await, Status::UndoFailed, advice);
        let replaced = rig.record("dev").snapshots.last().unwrap().name.clone();

        rig.must(start("dev")).await;
        rig.must(restore("dev", "first")).await;
        assert_sound(&rig, "dev").await;
        assert_eq!(rig.read("dev", "home"), "then");
        assert_eq!(firmware_state(&rig), ["then"; 2]);

        rig.must(restore("dev", &replaced)).await;
        assert_eq!(rig.read("dev", "home"), "thennow");
        assert_eq!(firmware_state(&rig), ["now"; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_backup_that_has_lost_its_firmware_state_is_deleted_and_not_started() {
    let copy = Copy::make(&rig_with_firmware().await, "dev", false).await;
    for undo in ["replace-state", "undefine"] {
        let rig = Rig::new().await;
        copy.upload(&rig);
        let faults = [At::Kind("record"), At::UndoBy(undo)];
        rig.faults.set(faults.map(|at| (at, Fault::FailBefore)));
        let stuck = rig.run(restore_backup("dev", &copy.manifest)).await;
        assert_ended(&stuck, Status::UndoFailed, "run `hostler delete dev --keep-disks`");

        rig.must(delete("dev", Disposal::Keep)).await;
        assert_eq!(rig.host.virsh().state("dev"), State::Absent);
        rig.must(delete("dev", Disposal::Delete)).await;
        copy.upload(&rig);
        rig.must(restore_backup("dev", &copy.manifest)).await;
        assert_eq!(firmware_state(&rig), ["then"; 2]);
    }
}
