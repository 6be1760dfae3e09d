//! What the journal's tests share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hostler_core::operation::{Operation, Status};
use hostler_core::record::{Change, Record};
use hostler_core::request::{Request, Task};
use hostler_core::units::{Size, Span};
use rusqlite::Connection;
use rusqlite::types::FromSql;
use tempfile::TempDir;

use crate::journal::{Journal, JournalError, Retention, Write};

/// No test reaches these limits, and the golden request ids do not expire.
pub const KEEP_ALL: Retention = Retention {
    operations: 1_000_000,
    size: Size::mib(1024),
    request_ids: Span::seconds(1000 * 365 * 24 * 3600),
};

pub fn fixture(name: &str) -> String {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    std::fs::read_to_string(fixtures.join(name)).unwrap()
}

pub struct StateFolder(TempDir);

impl StateFolder {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With the golden database of that format.
    pub fn golden(format: u32) -> Self {
        Self::from_dump(&format!("format-{format}.sql"))
    }

    pub fn from_dump(name: &str) -> Self {
        let folder = Self::empty();
        folder.execute(&fixture(name));
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Leaves the folder behind, for somebody to look at.
    pub fn keep(self) -> PathBuf {
        self.0.keep()
    }

    pub fn open(&self) -> Journal {
        self.open_with(KEEP_ALL).unwrap()
    }

    pub fn open_with(&self, retention: Retention) -> Result<Journal, JournalError> {
        Journal::open(self.path(), retention)
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.file("hostler.db")).unwrap()
    }

    pub fn execute(&self, sql: &str) {
        self.connect().execute_batch(sql).unwrap();
    }

    /// The first column of each row that the query finds.
    pub fn column<T: FromSql>(&self, query: &str) -> Vec<T> {
        let connection = self.connect();
        let mut query = connection.prepare(query).unwrap();
        let values = query.query_map([], |row| row.get(0)).unwrap();
        values.map(Result::unwrap).collect()
    }

    /// Each file's name and contents.
    pub fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let paths = self.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect();
        files.sort();
        files
    }

    pub fn any_file_has(&self, text: &str) -> bool {
        let mut files = self.files().into_iter();
        files.any(|(_, contents)| String::from_utf8_lossy(&contents).contains(text))
    }
}

pub fn save(record: &Record) -> Write {
    Write {
        changes: vec![Change::Save(Box::new(record.clone()))],
        ..Write::default()
    }
}

/// The only write of an operation on `dev` that has succeeded. `id` is also its request id.
pub fn succeeded(id: &str, task: Task) -> Write {
    let request = Request::plain("dev".parse().unwrap(), task);
    let now = crate::clock::now();
    let mut operation = Operation::new(id.into(), Some(id.into()), &request, "agent".into(), false, now);
    operation.status = Status::Succeeded;
    operation.ended = Some(now);
    Write {
        operation: Some(operation),
        request: Some(Arc::new(request)),
        ..Write::default()
    }
}

/// The whole history, the newest first.
pub async fn history(journal: &Journal) -> Vec<Operation> {
    let mut all = Vec::new();
    let mut next = Some(i64::MAX);
    while let Some(before) = next {
        let (page, after) = journal.page(None, before, 7).await.unwrap();
        all.extend(page);
        next = after;
    }
    all
}

pub async fn history_ids(journal: &Journal) -> Vec<String> {
    history(journal).await.into_iter().map(|it| it.id).collect()
}
