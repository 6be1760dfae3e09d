//! What released versions stored still means the same. tests/fixtures/README.md describes the golden data.

use hostler_core::operation::Operation;
use hostler_core::record::Record;
use hostler_core::request::{Command, Request, Task};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::samples::{self, added_in_2};
use super::support::{KEEP_ALL, StateFolder, fixture, history};
use crate::errors::with_causes;
use crate::journal::format::coverage::{Coverage, Sample};
use crate::journal::schema::FORMAT;
use crate::journal::{Journal, Retention, Revision, description, fingerprint, format};

const ADDITIONS: &str = "format-2-additions.sql";

fn without_secrets(mut request: Request) -> Request {
    if let Command::Workspace(_, task) = &mut request.command
        && let Task::Start { secrets, .. } = &mut **task
    {
        secrets.clear();
    }
    request
}

async fn assert_holds_operations(journal: &Journal, pending: Vec<samples::Pending>, ended: Vec<Operation>) {
    let oldest_first = pending.iter().map(|it| it.operation.clone()).chain(ended);
    assert_eq!(history(journal).await, oldest_first.rev().collect::<Vec<_>>());

    let unfinished = journal.unfinished().await.unwrap();
    assert_eq!(unfinished.len(), pending.len());
    for (found, expected) in unfinished.into_iter().zip(pending) {
        let request_id = expected.operation.request_id.as_deref().unwrap();
        let (by_request_id, stored_fingerprint) = journal.by_request_id(request_id).await.unwrap().remove(0);
        assert_eq!(by_request_id, expected.operation);
        assert_eq!(stored_fingerprint, fingerprint(&expected.request), "{request_id}");
        assert_eq!(found.operation, expected.operation);
        assert_eq!(found.request, without_secrets(expected.request));
        assert_eq!(
            found.plan.as_ref().map(|plan| (&plan.steps, plan.undoable)),
            expected.plan.as_ref().map(|plan| (&plan.steps, plan.undoable))
        );
    }
}

async fn assert_holds_the_samples(journal: &Journal) {
    let records: Vec<Record> = journal.records().iter().map(|it| Record::clone(it)).collect();
    assert_eq!(journal.set_aside(), []);
    assert_eq!(records, samples::records());
    assert_eq!(journal.catalogue(), samples::entries());

    assert_holds_operations(journal, samples::pending(), samples::ended()).await;

    let (mut remains, request) = samples::dropped();
    remains.decisions.clear();
    assert_eq!(journal.by_id("dropped").await.unwrap().as_ref(), Some(&remains));
    let by_request_id = journal.by_request_id("request-dropped").await.unwrap();
    assert_eq!(by_request_id, [(remains, fingerprint(&request))]);
    assert_eq!(journal.set_aside(), []);
}

#[tokio::test]
async fn the_golden_database_of_every_format_loads_as_the_values_that_it_was_written_from() {
    for format in 1..=FORMAT {
        let folder = StateFolder::golden(format);
        assert_eq!(folder.column::<u32>("PRAGMA user_version"), [format]);
        let journal = folder.open();
        assert!(!journal.was_created());
        assert_holds_the_samples(&journal).await;
        assert_eq!(folder.column::<u32>("PRAGMA user_version"), [FORMAT]);
    }
}

#[test]
fn a_migrated_database_has_the_schema_of_the_golden_one_and_its_records_have_revision_0() {
    let schema = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name";
    let folder = StateFolder::golden(1);
    assert_eq!(folder.open().revision("dev"), Some(Revision::from_number(0)));
    let expected: Vec<String> = StateFolder::golden(FORMAT).column(schema);
    assert_eq!(folder.column::<String>(schema), expected);
}

#[test]
fn golden_revisions_and_isos_to_remove_load() {
    let journal = StateFolder::golden(2).open();
    assert_eq!(journal.revision("dev"), Some(Revision::from_number(1_790_000_000_123)));
    assert_eq!(journal.isos_to_remove(), [samples::entries()[0].digest.clone()]);
}

#[tokio::test]
async fn the_samples_are_written_as_the_golden_database_has_them() {
    let folder = StateFolder::empty();
    let operations = (samples::pending().len() + samples::ended().len()) as u64;
    let journal = folder.open_with(Retention { operations, ..KEEP_ALL }).unwrap();
    for write in samples::writes() {
        journal.write(write).await.unwrap();
    }
    journal
        .set_awaits_removal(&samples::entries()[0].digest, true)
        .await
        .unwrap();
    assert_holds_the_samples(&journal).await;
    drop(journal);
    assert_has_the_rows_of(folder, &format!("format-{FORMAT}.sql"));
}

#[tokio::test]
async fn what_format_2_adds_loads_as_the_values_that_it_was_written_from() {
    let folder = StateFolder::from_dump(ADDITIONS);
    let journal = folder.open();
    assert_eq!(journal.record("released").as_deref(), Some(&added_in_2::record()));
    for (name, record) in added_in_2::power_records() {
        assert_eq!(journal.power(&name), Some(record));
    }
    assert_holds_operations(&journal, added_in_2::pending(), added_in_2::ended()).await;
    assert_eq!(journal.set_aside(), []);
}

#[tokio::test]
async fn what_format_2_adds_is_written_as_the_golden_database_has_it() {
    let folder = StateFolder::empty();
    let journal = folder.open();
    for write in added_in_2::writes() {
        journal.write(write).await.unwrap();
    }
    drop(journal);
    assert_has_the_rows_of(folder, ADDITIONS);
}

#[test]
fn the_golden_digest_key_gives_the_digests_that_callers_have_kept() {
    let journal = StateFolder::golden(2).open();
    assert_eq!(
        journal.digest_key().digest_of("#cloud-config"),
        "digest:ca77a38cc7295e933203f32b737c1ea5"
    );
}

fn assert_has_the_rows_of(folder: StateFolder, dump: &str) {
    let rows = |folder: &StateFolder| {
        let queries = [
            "SELECT json_array(name, json(record)) FROM workspaces ORDER BY name",
            "SELECT json_array(name, json(record)) FROM power ORDER BY name",
            "SELECT json_array(shelf, name, json(entry)) FROM catalogue ORDER BY name",
            "SELECT json_array(seq, id, json(operation)) FROM operations ORDER BY seq",
            "SELECT json_array(seq, json(change)) FROM updates ORDER BY number",
            "SELECT json_array(number, seq, decision) FROM censuses ORDER BY number",
            "SELECT json_array(json(facts), since, until) FROM peers ORDER BY rowid",
            "SELECT json_array(seq, name) FROM targets ORDER BY seq, name",
            "SELECT json_array(seq, json(request), json(plan)) FROM unfinished ORDER BY seq",
            "SELECT json_array(request_id, fingerprint, operation_id, created, json(remains)) FROM requests ORDER BY 1",
        ];
        let texts = queries.iter().flat_map(|query| folder.column::<String>(query));
        texts.map(|text| text.parse().unwrap()).collect::<Vec<Value>>()
    };
    let written = rows(&folder);
    let golden = rows(&StateFolder::from_dump(dump));
    if written != golden {
        let first = written.iter().zip(&golden).find(|(one, other)| one != other);
        panic!("{:?} differs from {dump}: {first:?}", folder.keep());
    }
}

fn cover<S: Sample + DeserializeOwned>(folder: &StateFolder, query: &str, coverage: &mut Coverage) {
    for json in folder.column::<String>(query) {
        serde_json::from_str::<S>(&json).unwrap().cover(query, coverage);
    }
}

#[test]
fn the_golden_data_shows_every_variant_and_every_optional_field_both_set_and_unset() {
    let coverage = &mut Coverage::default();
    let formats = (1..=FORMAT).map(StateFolder::golden);
    for folder in &Vec::from_iter(formats.chain([StateFolder::from_dump(ADDITIONS)])) {
        drop(folder.open());
        cover::<format::Record>(folder, "SELECT record FROM workspaces", coverage);
        cover::<format::PowerRecord>(folder, "SELECT record FROM power", coverage);
        cover::<format::Entry>(folder, "SELECT entry FROM catalogue", coverage);
        cover::<format::Operation>(folder, "SELECT operation FROM operations", coverage);
        cover::<format::Update>(folder, "SELECT change FROM updates", coverage);
        cover::<format::Request>(folder, "SELECT request FROM unfinished", coverage);
        cover::<format::Plan>(folder, "SELECT plan FROM unfinished WHERE plan IS NOT NULL", coverage);
    }
    assert_eq!(coverage.missing(), [""; 0]);
}

#[test]
fn a_field_under_another_name_is_refused_and_not_read_as_unset() {
    let folder = StateFolder::golden(1);
    folder.execute("UPDATE workspaces SET record = replace(record, 'known_fs_uuid', 'first_uuid') WHERE name = 'dev'");
    let journal = folder.open();
    assert_eq!(journal.record("dev"), None);
    assert_eq!(journal.set_aside().len(), 1);
}

#[test]
fn a_description_is_written_and_read_as_the_golden_one() {
    let golden = fixture("workspace-2.json");
    let record = samples::records().remove(1);
    let revision = Revision::from_number(1_790_000_000_123);
    assert_eq!(description::encode(&record, revision), golden);
    assert_eq!(description::decode(&golden).unwrap(), (record, revision));
}

#[test]
fn a_description_that_is_newer_or_damaged_is_refused_without_being_quoted() {
    let golden = fixture("workspace-2.json");
    let refusal = |text: &str| with_causes(&description::decode(text).unwrap_err());
    let newer = refusal(r#"{"format": 1000, "something": "new"}"#);
    assert!(newer.contains("format 1000") && newer.contains("run a newer hostlerd"));
    let damaged = refusal(&golden.replace("\"managed\"", "\"hunter2\""));
    assert!(damaged.contains("cannot be read") && !damaged.contains("hunter2"));
    assert!(refusal(&golden[..golden.len() / 2]).contains("not whole JSON"));
}
