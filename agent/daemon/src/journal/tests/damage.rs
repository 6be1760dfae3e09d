//! A row that cannot be read is named and kept, and everything else works.

use hostler_core::operation::Status;

use super::samples;
use super::support::{KEEP_ALL, StateFolder, history, history_ids, save, succeeded};
use crate::journal::schema::FORMAT;
use crate::journal::{Journal, JournalError, Retention, SetAside, examine};
use hostler_core::request::Task;

/// JSON of the wrong shape, whose value a parser's message would quote.
const BAD: &str = r#""hunter2""#;

/// Puts [`BAD`] in one value of the golden database, and returns the one row that `examine` then names.
fn damage(folder: &StateFolder, table: &str, column: &str, condition: &str) -> SetAside {
    folder.execute(&format!("UPDATE {table} SET {column} = '{BAD}' WHERE {condition}"));
    let mut foreseen = examine(folder.path()).unwrap().unwrap().set_aside;
    assert_eq!(foreseen.len(), 1, "{foreseen:?}");
    assert!(!foreseen[0].to_string().contains("hunter2"));
    foreseen.remove(0)
}

/// The row is named as `examine` foresaw, now and after a restart, and its value is kept.
fn assert_set_aside(folder: &StateFolder, journal: Journal, foreseen: SetAside, subject: &str) {
    assert!(foreseen.to_string().starts_with(subject), "{foreseen}");
    let expected = [foreseen];
    assert_eq!(journal.set_aside(), expected);
    drop(journal);
    assert_eq!(folder.open().set_aside(), expected);
    assert_eq!(examine(folder.path()).unwrap().unwrap().set_aside, expected);
    let kept: Vec<String> = folder.column("SELECT value FROM set_aside_values WHERE typeof(value) = 'text'");
    assert!(kept.iter().any(|value| value == BAD));
}

#[tokio::test]
async fn an_unreadable_record_is_set_aside_and_may_need_files_until_its_name_is_saved_again() {
    for format in 1..=FORMAT {
        let folder = StateFolder::golden(format);
        let foreseen = damage(&folder, "workspaces", "record", "name = 'dev'");
        let journal = folder.open();
        assert_eq!(journal.record("dev"), None);
        assert_eq!(journal.records().len(), 2);
        journal.write(save(&samples::records()[0])).await.unwrap();
        assert!(foreseen.may_need_files());
        assert_set_aside(&folder, journal, foreseen, "the record of `dev`");

        let journal = folder.open();
        journal.write(save(&samples::records()[1])).await.unwrap();
        assert!(!journal.set_aside()[0].may_need_files());
        drop(journal);
        assert!(!folder.open().set_aside()[0].may_need_files());
    }
}

#[test]
fn a_record_that_is_not_utf_8_is_kept_byte_for_byte() {
    let folder = StateFolder::golden(1);
    folder.execute("UPDATE workspaces SET record = CAST(x'7bff00fe' AS TEXT) WHERE name = 'dev'");
    assert_eq!(folder.open().records().len(), 2);
    let kept = "SELECT hex(value) FROM set_aside_values WHERE source = 'workspaces.record'";
    assert_eq!(folder.column::<String>(kept), ["7BFF00FE"]);
}

#[tokio::test]
async fn a_row_that_cannot_be_moved_yet_is_not_overwritten_by_a_later_save() {
    let folder = StateFolder::golden(FORMAT);
    let foreseen = damage(&folder, "workspaces", "record", "name = 'dev'");
    folder.execute("CREATE TRIGGER broken BEFORE INSERT ON set_aside BEGIN SELECT raise(ABORT, 'broken'); END");
    let journal = folder.open();
    assert_eq!(journal.set_aside(), [foreseen]);

    folder.execute("DROP TRIGGER broken");
    journal.write(save(&samples::records()[1])).await.unwrap();
    let kept = "SELECT value FROM set_aside_values WHERE source = 'workspaces.record'";
    assert_eq!(folder.column::<String>(kept), [BAD]);
    assert_eq!(journal.set_aside().len(), 1);
}

#[test]
fn an_unreadable_catalogue_entry_is_set_aside() {
    for format in 1..=FORMAT {
        let folder = StateFolder::golden(format);
        let foreseen = damage(&folder, "catalogue", "entry", "name = 'tools'");
        let journal = folder.open();
        assert_eq!(journal.catalogue(), samples::entries()[1..]);
        assert!(!foreseen.may_need_files());
        assert_set_aside(&folder, journal, foreseen, "the entry of the iso `tools`");
    }
}

#[tokio::test]
async fn the_unreadable_entry_of_an_image_may_need_files_until_the_image_is_put_again() {
    let folder = StateFolder::golden(FORMAT);
    assert!(damage(&folder, "catalogue", "entry", "name = 'base'").may_need_files());
    let journal = folder.open();
    assert!(journal.set_aside()[0].may_need_files());
    let put = crate::journal::Write {
        changes: vec![hostler_core::record::Change::List(samples::entries().remove(1))],
        ..Default::default()
    };
    journal.write(put).await.unwrap();
    assert!(!journal.set_aside()[0].may_need_files());
}

#[tokio::test]
async fn an_unreadable_plan_is_set_aside_and_its_operation_ends_as_failed() {
    for format in 1..=FORMAT {
        let folder = StateFolder::golden(format);
        let foreseen = damage(&folder, "unfinished", "plan", "seq = 2");
        let journal = folder.open();
        assert_eq!(journal.unfinished().await.unwrap().len(), samples::pending().len() - 1);
        let operation = journal.by_id("pending-0").await.unwrap().unwrap();
        assert_eq!(operation.status, Status::Failed);
        assert!(operation.ended.is_some());
        assert!(foreseen.may_need_files());
        assert_set_aside(&folder, journal, foreseen, "the plan of the operation pending-0");
    }
}

#[tokio::test]
async fn an_unreadable_operation_that_has_not_ended_is_set_aside_with_its_plan() {
    let folder = StateFolder::golden(1);
    let plan: Vec<String> = folder.column("SELECT plan FROM unfinished WHERE seq = 2");
    let foreseen = damage(&folder, "operations", "operation", "id = 'pending-0'");
    let journal = folder.open();
    assert_eq!(journal.unfinished().await.unwrap().len(), samples::pending().len() - 1);
    assert!(foreseen.may_need_files());
    assert_set_aside(&folder, journal, foreseen, "the operation pending-0");
    let kept = "SELECT value FROM set_aside_values WHERE source = 'unfinished.plan'";
    assert_eq!(folder.column::<String>(kept), plan);
}

#[tokio::test]
async fn paging_sets_an_unreadable_operation_aside_and_its_request_id_stays_taken() {
    let its_seq = "seq = (SELECT seq FROM operations WHERE id = 'ended-1')";
    for (format, table, column) in [(1, "operations", "operation"), (2, "updates", "change")] {
        let folder = StateFolder::golden(format);
        let foreseen = damage(&folder, table, column, its_seq);
        let journal = folder.open();
        let ids = history_ids(&journal).await;
        assert_eq!(ids.len(), samples::pending().len() + samples::ended().len() - 1);
        assert!(!ids.iter().any(|id| id == "ended-1"));
        let repeat = journal.by_request_id("request-ended-1").await;
        assert!(matches!(repeat, Err(JournalError::UnknownOutcome(_))));
        assert!(!foreseen.may_need_files());
        assert_set_aside(&folder, journal, foreseen, "the operation ended-1");
    }
}

#[tokio::test]
async fn unreadable_remains_are_set_aside_and_their_request_id_stays_taken() {
    let folder = StateFolder::golden(1);
    let foreseen = damage(&folder, "requests", "remains", "operation_id = 'dropped'");
    let journal = folder.open();
    for _ in 0..2 {
        let repeat = journal.by_request_id("request-dropped").await;
        assert!(matches!(repeat, Err(JournalError::UnknownOutcome(_))));
    }
    assert_set_aside(&folder, journal, foreseen, "the request id \"request-dropped\"");
}

#[tokio::test]
async fn an_unreadable_operation_does_not_keep_the_history_from_being_pruned() {
    let folder = StateFolder::golden(1);
    let foreseen = damage(&folder, "operations", "operation", "id = 'ended-1'");
    let retention = Retention {
        operations: 1,
        ..KEEP_ALL
    };
    let journal = folder.open_with(retention).unwrap();
    journal.write(succeeded("last", Task::Rollback)).await.unwrap();
    assert_eq!(history(&journal).await.len(), samples::pending().len() + 1);
    assert_set_aside(&folder, journal, foreseen, "the operation ended-1");
}
