//! Keeps the history within its bounds.

use hostler_core::units::{Size, Span};
use rusqlite::Connection;

use super::{operations, peers, requests, set_aside};
use crate::journal::schema::FORMAT;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub operations: u64,
    /// Of the operations that ended in format 2 or later. An upgrade must lose no history, so older ones do not count
    /// towards it, and are never dropped for it.
    pub size: Size,
    /// How long a request id is remembered at least, even if history has dropped its operation.
    pub request_ids: Span,
}

impl Retention {
    /// Drops the oldest operations that are over a limit, and the request ids that have had their time.
    pub(in crate::journal) fn prune(self, connection: &Connection, now: i64) -> rusqlite::Result<()> {
        let oldest_request = now.saturating_sub_unsigned(self.request_ids.as_millis());
        for seq in self.beyond_count(connection)? {
            drop_operation(connection, seq, oldest_request, now)?;
        }
        for seq in self.beyond_size(connection)? {
            drop_operation(connection, seq, oldest_request, now)?;
        }
        peers::prune(connection)?;
        requests::expire(connection, oldest_request)
    }

    fn beyond_count(self, connection: &Connection) -> rusqlite::Result<Vec<i64>> {
        let kept = i64::try_from(self.operations).unwrap_or(i64::MAX);
        let mut query = connection.prepare_cached(
            "SELECT seq FROM operations
             WHERE seq <= (SELECT max(seq) FROM operations) - ? AND seq NOT IN (SELECT seq FROM unfinished)",
        )?;
        let beyond = query.query_map([kept], |row| row.get(0))?;
        beyond.collect()
    }

    /// The newest operation stays, however large it is.
    fn beyond_size(self, connection: &Connection) -> rusqlite::Result<Vec<i64>> {
        let limit = i64::try_from(self.size.0).unwrap_or(i64::MAX);
        let mut total = connection.prepare_cached("SELECT bytes FROM total_size")?;
        let mut total: i64 = total.query_row([], |row| row.get(0))?;
        let query = "SELECT seq, bytes FROM sizes WHERE seq < (SELECT max(seq) FROM sizes) ORDER BY seq";
        let mut query = connection.prepare_cached(query)?;
        let mut oldest_first = query.query([])?;
        let mut beyond = Vec::new();
        while total > limit
            && let Some(row) = oldest_first.next()?
        {
            beyond.push(row.get("seq")?);
            total -= row.get::<_, i64>("bytes")?;
        }
        Ok(beyond)
    }
}

/// Adds an operation that has ended to the size of the history.
pub fn count(connection: &Connection, seq: i64) -> rusqlite::Result<()> {
    // Not `REPLACE`, which would skip the trigger that keeps the total.
    let mut delete = connection.prepare_cached("DELETE FROM sizes WHERE seq = ?")?;
    delete.execute([seq])?;
    let mut insert = connection.prepare_cached(
        "INSERT INTO sizes
         SELECT seq, octet_length(operation) + (SELECT ifnull(sum(octet_length(change)), 0) FROM updates WHERE seq = ?1)
         FROM operations WHERE seq = ?1",
    )?;
    insert.execute([seq])?;
    Ok(())
}

fn drop_operation(connection: &Connection, seq: i64, oldest_request: i64, now: i64) -> rusqlite::Result<()> {
    if requests::needs_remains(connection, seq, oldest_request)? {
        match operations::read(connection, FORMAT, seq)? {
            Ok(folded) => requests::keep_remains(connection, seq, folded.operation)?,
            Err(unreadable) => return set_aside::put(connection, &unreadable, now),
        }
    } else {
        // Its request id, if it has one, expires in this same transaction.
        requests::lose_operation(connection, seq)?;
    }
    operations::delete(connection, seq)
}
