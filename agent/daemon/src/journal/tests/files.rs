//! The database as files: damaged, moved, examined and copied.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hostler_core::problem::{Problem, Reason};
use hostler_core::record::Change;
use hostler_core::request::Task;

use super::samples;
use super::support::{KEEP_ALL, StateFolder, history, save, succeeded};
use crate::errors::with_causes;
use crate::journal::schema::FORMAT;
use crate::journal::{JournalError, backup, examine};

/// Neither takes the database, both name the remedy, and its files stay as they are.
#[track_caller]
fn assert_open_and_examine_refuse(folder: &StateFolder, remedy: &str) {
    let before = folder.files();
    let examined = examine(folder.path()).unwrap_err();
    let opened = folder.open_with(KEEP_ALL).err().unwrap();
    for error in [examined, opened] {
        assert!(with_causes(&error).contains(remedy), "{}", with_causes(&error));
    }
    assert!(folder.files() == before);
}

#[test]
fn a_database_that_is_cut_short_or_is_garbage_is_refused_and_left_alone() {
    let folder = StateFolder::golden(1);
    let path = folder.file("hostler.db");
    let whole = fs::read(&path).unwrap();
    for contents in [&whole[..whole.len() / 2], &whole[..1], &[b'x'; 8192]] {
        fs::write(&path, contents).unwrap();
        assert_open_and_examine_refuse(&folder, "put a backup in the place of hostler.db");
    }
}

#[test]
fn a_log_beside_an_empty_or_missing_database_is_refused_and_left_alone() {
    let folder = StateFolder::empty();
    fs::write(folder.file("hostler.db-wal"), [1; 4096]).unwrap();
    assert_open_and_examine_refuse(&folder, "hostler.db is missing");
    fs::write(folder.file("hostler.db"), []).unwrap();
    assert_open_and_examine_refuse(&folder, "hostler.db is empty");
}

#[test]
fn a_newer_database_and_that_of_another_program_are_refused_and_left_alone() {
    let folder = StateFolder::golden(FORMAT);
    folder.execute("PRAGMA user_version = 1000");
    assert_open_and_examine_refuse(&folder, "run a newer hostlerd");
    folder.execute("PRAGMA user_version = 0");
    assert_open_and_examine_refuse(&folder, "no format");
}

#[test]
fn a_migration_that_fails_leaves_format_1_as_it_was() {
    let folder = StateFolder::golden(1);
    folder.execute("CREATE TABLE set_aside_pins (in_the_way)");
    assert!(folder.open_with(KEEP_ALL).is_err());
    assert_eq!(folder.column::<u32>("PRAGMA user_version"), [1]);
    folder.execute("DROP TABLE set_aside_pins");
    assert_eq!(folder.open().records().len(), 3);
}

#[test]
fn only_the_first_open_creates_the_database_and_reading_from_outside_never_does() {
    let folder = StateFolder::empty();
    assert!(examine(folder.path()).unwrap().is_none());
    let copied = backup(folder.path(), &folder.file("copy"));
    assert!(matches!(copied, Err(JournalError::Missing(_))));
    assert_eq!(folder.files(), []);

    assert!(folder.open().was_created());
    assert!(!folder.open().was_created());
}

#[tokio::test]
async fn examining_changes_nothing_and_sees_what_a_running_agent_wrote() {
    let folder = StateFolder::golden(1);
    let before = folder.files();
    let examination = examine(folder.path()).unwrap().unwrap();
    assert_eq!((examination.format, examination.workspaces), (1, 2));
    assert!(folder.files() == before);

    let journal = folder.open();
    let mut record = samples::records().remove(0);
    record.name = "third".parse().unwrap();
    journal.write(save(&record)).await.unwrap();
    let examination = examine(folder.path()).unwrap().unwrap();
    assert_eq!((examination.format, examination.workspaces), (FORMAT, 3));
}

#[tokio::test]
async fn no_write_goes_to_a_database_that_its_path_no_longer_leads_to() {
    for name in ["hostler.db", "hostler.db-wal"] {
        let folder = StateFolder::empty();
        let journal = folder.open();
        let write = save(&samples::records()[1]);
        journal.check_in_place().await.unwrap();

        fs::rename(folder.file(name), folder.file("away")).unwrap();
        assert!(matches!(journal.check_in_place().await, Err(JournalError::Moved(_))));
        fs::write(folder.file(name), "another file").unwrap();
        let problem = Problem::from(journal.write(write.clone()).await.unwrap_err());
        assert_eq!(problem.reason, Reason::HostUnavailable);
        assert!(problem.message.contains("restart hostlerd"));
        assert_eq!(journal.record("dev"), None);

        fs::rename(folder.file("away"), folder.file(name)).unwrap();
        journal.write(write).await.unwrap();
    }
}

#[tokio::test]
async fn a_backup_is_one_private_file_that_is_not_migrated_and_overwrites_nothing() {
    let (folder, restored) = (StateFolder::golden(1), StateFolder::empty());
    let before = folder.files();
    let copy = restored.file("hostler.db");
    backup(folder.path(), &copy).unwrap();
    assert!(folder.files() == before);
    assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(restored.column::<u32>("PRAGMA user_version"), [1]);

    let written = restored.files();
    assert_eq!(written.len(), 1);
    assert!(matches!(backup(folder.path(), &copy), Err(JournalError::Exists(_))));
    assert!(restored.files() == written);
    assert_eq!(history(&restored.open()).await, history(&folder.open()).await);
}

#[test]
fn a_backup_that_fails_leaves_no_file() {
    let (folder, target) = (StateFolder::empty(), StateFolder::empty());
    fs::write(folder.file("hostler.db"), [b'x'; 8192]).unwrap();
    assert!(backup(folder.path(), &target.file("copy")).is_err());
    assert_eq!(target.files(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_while_the_agent_writes_has_each_write_whole_or_not_at_all() {
    let folder = StateFolder::empty();
    let journal = folder.open();
    let write = move |number: i64| {
        let journal = journal.clone();
        let mut record = samples::records().remove(0);
        record.created = number;
        let mut write = succeeded(&number.to_string(), Task::Rollback);
        write.changes = vec![Change::Save(Box::new(record))];
        async move { journal.write(write).await.unwrap() }
    };
    write(1).await;
    let writer = tokio::spawn(async move {
        for number in 2..10_000 {
            write(number).await;
        }
    });
    for _ in 0..5 {
        let restored = StateFolder::empty();
        backup(folder.path(), &restored.file("hostler.db")).unwrap();
        let copy = restored.open();
        let operations = history(&copy).await.len() as i64;
        assert_eq!(copy.record("adopted").unwrap().created, operations);
    }
    writer.abort();
}

#[tokio::test]
async fn the_database_may_be_a_link() {
    let (folder, elsewhere) = (StateFolder::empty(), StateFolder::golden(1));
    std::os::unix::fs::symlink(elsewhere.file("hostler.db"), folder.file("hostler.db")).unwrap();
    let journal = folder.open();
    journal.write(succeeded("linked", Task::Rollback)).await.unwrap();
    let restored = StateFolder::empty();
    backup(folder.path(), &restored.file("hostler.db")).unwrap();
    assert!(restored.open().by_id("linked").await.unwrap().is_some());
}

#[test]
fn a_backup_takes_no_name_that_the_database_needs() {
    let folder = StateFolder::golden(1);
    let before = folder.files();
    for name in ["hostler.db-journal", "hostler.db-wal", "hostler.db-shm"] {
        assert!(backup(folder.path(), &folder.file(name)).is_err(), "{name}");
    }
    assert!(folder.files() == before);
}
