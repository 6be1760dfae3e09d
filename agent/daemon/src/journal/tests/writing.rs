//! What a write stores, and what the history keeps.

use std::sync::Arc;

use hostler_core::operation::StepStatus;
use hostler_core::plan::Approved;
use hostler_core::record::Change;
use hostler_core::request::Task;
use hostler_core::units::{Size, Span};

use super::samples;
use super::support::{KEEP_ALL, StateFolder, history, history_ids, save, succeeded};
use crate::journal::{Retention, Revision, Write};

const FAIL_WRITES: &str = "CREATE TRIGGER broken BEFORE INSERT ON updates BEGIN SELECT raise(ABORT, 'broken'); END";

/// The first write of an operation with many steps and decisions.
fn first_write() -> Write {
    let mut pending = samples::pending().remove(0);
    pending.operation.decisions = samples::ended().pop().unwrap().decisions;
    Write {
        operation: Some(pending.operation),
        request: Some(Arc::new(pending.request)),
        plan: pending.plan.map(Approved::restore).map(Arc::new),
        ..Write::default()
    }
}

#[tokio::test]
async fn a_later_write_appends_only_what_is_new_after_a_restart_too() {
    let folder = StateFolder::empty();
    let mut journal = folder.open();
    let mut write = first_write();
    journal.write(write.clone()).await.unwrap();
    let first: Vec<String> = folder.column("SELECT operation FROM operations");
    assert!(first[0].len() > 10_000);

    for index in 0..6 {
        if index == 3 {
            drop(journal);
            journal = folder.open();
        }
        let operation = write.operation.as_mut().unwrap();
        operation.steps[index].detail = format!("written {index}");
        operation.decisions.push(operation.decisions[3].clone());
        journal.write(write.clone()).await.unwrap();
        assert_eq!(journal.by_id("pending-0").await.unwrap(), write.operation);
    }
    assert_eq!(folder.column::<String>("SELECT operation FROM operations"), first);
    let sizes: Vec<u32> = folder.column("SELECT length(change) FROM updates");
    assert_eq!(sizes.len(), 6);
    assert!(sizes.iter().all(|size| *size < 1000), "{sizes:?}");
}

#[tokio::test]
async fn a_list_that_shrinks_or_is_reordered_reads_back_as_it_was_last_written() {
    let folder = StateFolder::empty();
    let journal = folder.open();
    let mut write = first_write();
    journal.write(write.clone()).await.unwrap();
    let operation = write.operation.as_mut().unwrap();
    operation.steps.truncate(2);
    operation.decisions.reverse();
    operation.targets.clear();
    journal.write(write.clone()).await.unwrap();
    assert_eq!(journal.by_id("pending-0").await.unwrap(), write.operation);
}

#[tokio::test]
async fn what_a_failed_write_held_is_in_the_next_one() {
    let folder = StateFolder::empty();
    let journal = folder.open();
    let mut write = first_write();
    journal.write(write.clone()).await.unwrap();
    folder.execute(FAIL_WRITES);
    write.operation.as_mut().unwrap().steps[0].status = StepStatus::Done;
    journal.write(write.clone()).await.unwrap_err();

    folder.execute("DROP TRIGGER broken");
    write.operation.as_mut().unwrap().steps[1].status = StepStatus::Done;
    journal.write(write.clone()).await.unwrap();
    assert_eq!(journal.by_id("pending-0").await.unwrap(), write.operation);
}

#[tokio::test]
async fn an_end_that_cannot_be_written_counts_at_once_and_is_written_later() {
    let folder = StateFolder::empty();
    let journal = folder.open();
    let mut write = first_write();
    journal.write(write.clone()).await.unwrap();
    folder.execute(FAIL_WRITES);
    write.operation.as_mut().unwrap().ended = Some(1);
    write.changes = save(&samples::records()[1]).changes;
    journal.write(write.clone()).await.unwrap_err();
    let (owed, _) = journal.by_request_id("request-pending-0").await.unwrap().remove(0);
    assert_eq!(owed.ended, Some(1));
    let saved = journal.record_with_revision("dev").unwrap();
    assert!(journal.retry_owed().await);

    folder.execute("DROP TRIGGER broken");
    assert!(!journal.retry_owed().await);
    drop(journal);
    let journal = folder.open();
    assert!(journal.unfinished().await.unwrap().is_empty());
    assert_eq!(journal.record_with_revision("dev"), Some(saved));
}

#[tokio::test]
async fn each_save_raises_the_revision_and_only_a_change_makes_a_new_arc() {
    let folder = StateFolder::empty();
    let journal = folder.open();
    let mut record = samples::records().remove(1);
    assert_eq!(journal.revision("dev"), None);
    let before = Revision::from_number(crate::clock::now());
    journal.write(save(&record)).await.unwrap();
    assert!(journal.revision("dev").unwrap() >= before);
    drop(journal);

    // As if the clock had been set back.
    let ahead = i64::MAX / 2;
    folder.execute(&format!("UPDATE workspaces SET revision = {ahead}"));
    let journal = folder.open();
    let shared = journal.record("dev").unwrap();
    journal.write(save(&record)).await.unwrap();
    assert_eq!(journal.revision("dev"), Some(Revision::from_number(ahead + 1)));
    assert!(Arc::ptr_eq(&journal.records()[0], &shared));
    record.rebuild_key = None;
    journal.write(save(&record)).await.unwrap();
    assert_eq!(*journal.record("dev").unwrap(), record);
}

#[tokio::test]
async fn a_path_and_a_size_beyond_the_limits_on_input_load_again() {
    let folder = StateFolder::empty();
    let mut record = samples::records().remove(1);
    record.folder = record.folder.join(&"d".repeat(4000));
    record.spec.root_size = Some(Size(u64::MAX));
    folder.open().write(save(&record)).await.unwrap();
    assert_eq!(*folder.open().record("dev").unwrap(), record);
}

#[tokio::test]
async fn isos_to_remove_last_until_they_are_withdrawn() {
    let folder = StateFolder::empty();
    let [first, second] = [0, 1].map(|index| samples::entries().remove(index).digest);
    let journal = folder.open();
    for (digest, waits) in [(&first, true), (&second, true), (&second, true), (&first, false)] {
        journal.set_awaits_removal(digest, waits).await.unwrap();
    }
    let expected = [second];
    assert_eq!(journal.isos_to_remove(), expected);
    drop(journal);
    assert_eq!(folder.open().isos_to_remove(), expected);
}

fn delete_dev() -> Write {
    Write {
        changes: vec![Change::Forget("dev".parse().unwrap())],
        ..succeeded("delete", Task::Delete { disks: None })
    }
}

#[tokio::test]
async fn no_file_has_the_secrets_of_a_deleted_workspace_or_ever_those_of_a_request() {
    let folder = StateFolder::empty();
    let journal = folder.open();
    journal.write(save(&samples::records()[1])).await.unwrap();
    journal.write(first_write()).await.unwrap();
    assert!(folder.any_file_has("not a real token"));
    assert!(!folder.any_file_has("a secret of a request"));
    journal.write(delete_dev()).await.unwrap();
    assert!(!folder.any_file_has("not a real token"));
}

#[tokio::test]
async fn secrets_that_a_reader_kept_from_being_wiped_go_with_the_next_write() {
    let folder = StateFolder::empty();
    let journal = folder.open();
    journal.write(save(&samples::records()[1])).await.unwrap();
    let reader = folder.connect();
    reader.execute_batch("BEGIN; SELECT count(*) FROM workspaces").unwrap();
    journal.write(delete_dev()).await.unwrap();
    assert!(folder.any_file_has("not a real token"));

    reader.execute_batch("COMMIT").unwrap();
    journal.write(succeeded("next", Task::Rollback)).await.unwrap();
    assert!(!folder.any_file_has("not a real token"));
}

/// An operation that takes a little more than `bytes`.
fn large(id: &str, bytes: usize) -> Write {
    let mut write = succeeded(id, Task::Rollback);
    write.operation.as_mut().unwrap().warnings = vec!["w".repeat(bytes)];
    write
}

const SMALL: Retention = Retention {
    size: Size(35_000),
    ..KEEP_ALL
};

#[tokio::test]
async fn the_oldest_operations_go_once_the_history_is_too_large_but_never_the_newest() {
    let folder = StateFolder::empty();
    let journal = folder.open_with(SMALL).unwrap();
    for id in ["a", "b", "c", "d", "e"] {
        journal.write(large(id, 10_000)).await.unwrap();
    }
    assert_eq!(history_ids(&journal).await, ["e", "d", "c"]);
    assert_eq!(journal.by_request_id("a").await.unwrap()[0].0.id, "a");

    journal.write(large("huge", 50_000)).await.unwrap();
    assert_eq!(history_ids(&journal).await, ["huge"]);
    journal.write(large("f", 10_000)).await.unwrap();
    journal.write(large("g", 10_000)).await.unwrap();
    assert_eq!(history_ids(&journal).await, ["g", "f"]);
}

#[tokio::test]
async fn an_upgraded_history_that_is_larger_than_the_limit_is_kept() {
    let folder = StateFolder::golden(1);
    let journal = folder
        .open_with(Retention {
            size: Size(1),
            ..KEEP_ALL
        })
        .unwrap();
    let inherited = history(&journal).await;
    journal.write(large("a", 10)).await.unwrap();
    journal.write(large("b", 10)).await.unwrap();
    let after = history(&journal).await;
    assert_eq!(after[0].id, "b");
    assert_eq!(after[1..], inherited);
}

#[tokio::test]
async fn a_request_id_that_has_had_its_time_goes_with_its_operation() {
    let folder = StateFolder::empty();
    let retention = Retention {
        operations: 1,
        request_ids: Span::seconds(3600),
        ..KEEP_ALL
    };
    let journal = folder.open_with(retention).unwrap();
    let mut old = succeeded("old", Task::Rollback);
    old.operation.as_mut().unwrap().created = 0;
    journal.write(old).await.unwrap();
    assert_eq!(journal.by_request_id("old").await.unwrap().len(), 1);
    journal.write(succeeded("new", Task::Rollback)).await.unwrap();
    assert_eq!(journal.by_request_id("old").await.unwrap(), []);
}

#[tokio::test]
async fn a_request_id_of_format_1_keeps_its_operation_when_other_callers_choose_it_too() {
    let folder = StateFolder::golden(1);
    let journal = folder.open();
    for (id, request_id, caller) in [
        ("first of a", "request-ended-1", "tls:a"),
        ("only of b", "request-ended-1", "tls:b"),
        ("second of a", "request-ended-1", "tls:a"),
        ("with a longer id", "request-ended-1 ", "tls:a"),
    ] {
        let mut write = succeeded(id, Task::Rollback);
        let operation = write.operation.as_mut().unwrap();
        operation.request_id = Some(request_id.to_owned());
        operation.caller = caller.to_owned();
        journal.write(write).await.unwrap();
    }
    let found = journal.by_request_id("request-ended-1").await.unwrap();
    let mut ids: Vec<_> = found.into_iter().map(|(operation, _)| operation.id).collect();
    ids.sort();
    assert_eq!(ids, ["ended-1", "only of b", "second of a"]);
}
