//! Looks operations up. A row that cannot be read is left out of the answer, and noted so that it can be set aside.

use hostler_core::names::{Digest, Name};
use hostler_core::operation::Operation;
use rusqlite::{Connection, params};

use super::error::JournalError;
use super::schema::FORMAT;
use super::tables::operations::{self, Folded};
use super::tables::requests::{self, Known};
use super::tables::rows::{Readable, Unreadable, sift};
use super::tables::unfinished;
use super::write::Unfinished;

/// A page of history ends once it holds this much.
const PAGE_BYTES: usize = 2 << 20;

pub struct History<'a> {
    connection: &'a Connection,
    unreadable: Vec<Unreadable>,
}

impl<'a> History<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            unreadable: Vec::new(),
        }
    }

    pub fn into_unreadable(self) -> Vec<Unreadable> {
        self.unreadable
    }

    pub fn unfinished(&mut self) -> Result<Vec<Unfinished>, JournalError> {
        let rows = unfinished::read_all(self.connection, FORMAT)?;
        Ok(sift(rows, &mut self.unreadable))
    }

    pub fn by_id(&mut self, id: &str) -> Result<Option<Operation>, JournalError> {
        if let Some(operation) = self.in_history(id)? {
            return Ok(Some(operation));
        }
        let row = requests::by_operation_id(self.connection, id)?;
        match row.and_then(|row| self.readable(row)) {
            Some(Known::Remains { operation, .. }) => Ok(Some(*operation)),
            Some(Known::InHistory { .. } | Known::Lost) | None => Ok(None),
        }
    }

    pub fn by_request_id(&mut self, request_id: &str) -> Result<Vec<(Operation, Digest)>, JournalError> {
        let mut operations = Vec::new();
        for row in requests::by_request_id(self.connection, request_id)? {
            let found = match self.readable(row) {
                Some(Known::InHistory { id, fingerprint }) => self.in_history(&id)?.zip(Some(fingerprint)),
                Some(Known::Remains { operation, fingerprint }) => Some((*operation, fingerprint)),
                Some(Known::Lost) | None => None,
            };
            operations.push(found.ok_or_else(|| JournalError::UnknownOutcome(request_id.to_owned()))?);
        }
        Ok(operations)
    }

    pub fn page(
        &mut self,
        name: Option<&Name>,
        before: i64,
        count: u32,
    ) -> Result<(Vec<Operation>, Option<i64>), JournalError> {
        let mut query = self.connection.prepare_cached(match name {
            Some(_) => {
                "SELECT seq FROM targets JOIN operations USING (seq) WHERE name = ?1 AND seq < ?2 ORDER BY seq DESC"
            }
            None => "SELECT seq FROM operations WHERE ?1 IS NULL AND seq < ?2 ORDER BY seq DESC",
        })?;
        let name = name.map(|name| &**name);
        let mut page = Vec::new();
        let mut bytes = 0;
        for seq in query.query_map(params![name, before], |row| row.get::<_, i64>(0))? {
            let seq = seq?;
            if page.len() >= count as usize || bytes >= PAGE_BYTES {
                return Ok((page, Some(seq + 1)));
            }
            if let Some(folded) = self.read(seq)? {
                bytes += folded.bytes;
                page.push(folded.operation);
            }
        }
        Ok((page, None))
    }

    fn in_history(&mut self, id: &str) -> rusqlite::Result<Option<Operation>> {
        let Some(seq) = operations::find(self.connection, id)? else {
            return Ok(None);
        };
        Ok(self.read(seq)?.map(|folded| folded.operation))
    }

    fn read(&mut self, seq: i64) -> rusqlite::Result<Option<Folded>> {
        let row = operations::read(self.connection, FORMAT, seq)?;
        Ok(self.readable(row))
    }

    fn readable<T>(&mut self, row: Readable<T>) -> Option<T> {
        row.map_err(|unreadable| self.unreadable.push(unreadable)).ok()
    }
}
