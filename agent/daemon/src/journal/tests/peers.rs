//! The other workspaces of each `admit` are stored once, and come back with every operation that was shown them.

use hostler_core::facts::{Facts, Host, Workspace};
use hostler_core::operation::Operation;
use hostler_core::policy::{Answer, Decision, Hook};
use hostler_core::request::Task;

use super::support::{KEEP_ALL, StateFolder, history, succeeded};
use crate::journal::{Retention, Write};

const WORKSPACES: u32 = 100;

/// Operation `number` is about the workspace of that number, and each one before it has grown its own.
fn admitted(number: u32) -> Write {
    let peer = |other: u32| Workspace {
        name: Some(format!("peer-{other:03}")),
        cpus: Some(if other < number { 2 } else { 1 }),
        ..Workspace::default()
    };
    let host = Host {
        workspaces: Some((0..WORKSPACES).filter(|other| *other != number).map(peer).collect()),
        ..Host::default()
    };
    let mut write = succeeded(&format!("operation-{number}"), Task::Restart);
    write.operation.as_mut().unwrap().decisions.push(Decision {
        hook: Hook::Admit,
        snapshot: Facts {
            host: Some(host),
            ..Facts::default()
        },
        votes: Vec::new(),
        verdict: Answer::Allow,
        plugin: None,
        reason: String::new(),
        preview: false,
    });
    write
}

async fn write_history(folder: &StateFolder, kept: u64) -> (Vec<Operation>, Vec<Operation>) {
    let retention = Retention {
        operations: kept,
        ..KEEP_ALL
    };
    let journal = folder.open_with(retention).unwrap();
    let mut written = Vec::new();
    for write in (0..30).map(admitted) {
        written.insert(0, write.operation.clone().unwrap());
        journal.write(write).await.unwrap();
    }
    (written, history(&journal).await)
}

#[tokio::test]
async fn each_operation_adds_only_the_workspaces_that_have_changed() {
    let folder = StateFolder::empty();
    let (written, read) = write_history(&folder, 1000).await;
    assert_eq!(read, written);
    assert_eq!(folder.column::<u32>("SELECT count(*) FROM peers"), [99 + 29]);
    let documents: Vec<String> = folder.column("SELECT operation FROM operations");
    assert!(documents.iter().all(|document| !document.contains("peer-")));
}

#[tokio::test]
async fn the_rows_go_with_the_last_operation_that_needs_them() {
    let folder = StateFolder::empty();
    let (written, read) = write_history(&folder, 3).await;
    assert_eq!(read, written[..3]);
    assert_eq!(folder.column::<u32>("SELECT count(*) FROM peers"), [99 + 2]);
}

#[tokio::test]
async fn a_new_period_has_rows_of_its_own() {
    let folder = StateFolder::empty();
    drop(folder.open());
    folder.execute("INSERT INTO sqlite_sequence VALUES ('censuses', 1010)");
    let (written, read) = write_history(&folder, 1000).await;
    assert_eq!(read, written);
    assert_eq!(
        folder.column::<u32>("SELECT count(*) FROM peers WHERE since = 1024"),
        [99]
    );
}

#[tokio::test]
async fn a_damaged_row_makes_the_workspaces_unknown_and_loses_no_operation() {
    let folder = StateFolder::empty();
    let (written, _) = write_history(&folder, 1000).await;
    folder.execute("UPDATE peers SET facts = '{' WHERE since = 30");
    let read = history(&folder.open()).await;
    assert_eq!(read[0].decisions[0].snapshot.host, Some(Host::default()));
    assert_eq!(read[1..], written[1..]);
}
