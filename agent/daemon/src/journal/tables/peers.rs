//! The other workspaces that `admit` was shown, which hardly change from one operation to the next.
//!
//! So they are not stored with each operation. Each decision that has them gets a numbered row in `censuses`, and each
//! version of a workspace is one row in `peers`, which belongs to every census from `since` up to, and without, `until`.
//! No row lasts beyond its period, so reading a census searches one period's rows however long the history is.

use std::collections::HashSet;
use std::sync::Arc;

use hostler_core::facts::Workspace;
use hostler_core::operation::Operation;
use hostler_core::policy::Decision;
use rusqlite::{Connection, params};

use super::rows::bytes;
use crate::journal::format::{Damage, WorkspaceFacts, decode, encode};

/// How many censuses a period has.
const PERIOD: i64 = 1024;

fn start_of_period(number: i64) -> i64 {
    number - number % PERIOD
}

fn shown_to(decision: &Decision) -> Option<&Arc<[Workspace]>> {
    decision.snapshot.host.as_ref()?.workspaces.as_ref()
}

/// The operation as its own rows hold it.
pub fn left_out_of(operation: &Operation) -> Operation {
    let mut operation = operation.clone();
    for decision in &mut operation.decisions {
        if let Some(host) = &mut decision.snapshot.host {
            host.workspaces = None;
        }
    }
    operation
}

/// Stores the peers of the decisions in `new`, where they are not those of `old`.
pub fn save(connection: &Connection, seq: i64, old: &[Decision], new: &[Decision]) -> rusqlite::Result<()> {
    for index in 0..old.len().max(new.len()) {
        let peers = new.get(index).and_then(shown_to);
        if peers == old.get(index).and_then(shown_to) {
            continue;
        }
        let key = params![seq, index as i64];
        let mut delete = connection.prepare_cached("DELETE FROM censuses WHERE seq = ? AND decision = ?")?;
        delete.execute(key)?;
        if let Some(peers) = peers {
            let mut insert = connection.prepare_cached("INSERT INTO censuses (seq, decision) VALUES (?, ?)")?;
            begin_census(connection, insert.insert(key)?, peers)?;
        }
    }
    Ok(())
}

/// Ends the rows of the last census that this one lacks, and adds those that are new in it.
fn begin_census(connection: &Connection, number: i64, peers: &[Workspace]) -> rusqlite::Result<()> {
    let documents: Vec<String> = peers.iter().map(encode::<WorkspaceFacts>).collect();
    let mut missing: HashSet<&[u8]> = documents.iter().map(String::as_bytes).collect();
    let mut outdated: Vec<i64> = Vec::new();
    let mut query = connection.prepare_cached("SELECT rowid, since, facts FROM peers WHERE until IS NULL")?;
    let mut open = query.query([])?;
    while let Some(row) = open.next()? {
        let is_of_this_period = row.get::<_, i64>("since")? >= start_of_period(number);
        let goes_on = is_of_this_period && missing.remove(bytes(row, "facts")?);
        if !goes_on {
            outdated.push(row.get("rowid")?);
        }
    }

    let mut end = connection.prepare_cached("UPDATE peers SET until = ? WHERE rowid = ?")?;
    for rowid in outdated {
        end.execute([number, rowid])?;
    }
    let mut insert = connection.prepare_cached("INSERT INTO peers (facts, since) VALUES (?, ?)")?;
    for document in documents.iter().filter(|it| missing.contains(it.as_bytes())) {
        insert.execute(params![document, number])?;
    }
    Ok(())
}

/// Puts the peers back into the operation's decisions, and gives the size of their JSON.
///
/// A census with a damaged row stays unknown. Many operations share that row, so none is set aside for it.
pub fn restore(connection: &Connection, seq: i64, operation: &mut Operation) -> rusqlite::Result<usize> {
    let mut query = connection.prepare_cached("SELECT number, decision FROM censuses WHERE seq = ?")?;
    let mut censuses = query.query([seq])?;
    let mut size = 0;
    while let Some(census) = censuses.next()? {
        let documents = documents_of(connection, census.get("number")?)?;
        size += documents.iter().map(Vec::len).sum::<usize>();
        let decision = operation.decisions.get_mut(census.get::<_, i64>("decision")? as usize);
        if let Some(host) = decision.and_then(|decision| decision.snapshot.host.as_mut()) {
            host.workspaces = by_name(&documents).ok();
        }
    }
    Ok(size)
}

fn documents_of(connection: &Connection, number: i64) -> rusqlite::Result<Vec<Vec<u8>>> {
    let query = "SELECT facts FROM peers WHERE since BETWEEN ?1 AND ?2 AND ifnull(until > ?2, true)";
    let mut query = connection.prepare_cached(query)?;
    let documents = query.query_map([start_of_period(number), number], |row| {
        Ok(bytes(row, "facts")?.to_vec())
    })?;
    documents.collect()
}

fn by_name(documents: &[Vec<u8>]) -> Result<Arc<[Workspace]>, Damage> {
    let peers = documents.iter().map(|document| decode::<WorkspaceFacts>(document));
    let mut peers = peers.collect::<Result<Vec<_>, _>>()?;
    peers.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(peers.into())
}

/// Drops the rows that ended before the oldest census that the history still has.
pub fn prune(connection: &Connection) -> rusqlite::Result<()> {
    let delete = "DELETE FROM peers WHERE until <= ifnull((SELECT min(number) FROM censuses), ?)";
    connection.prepare_cached(delete)?.execute([i64::MAX])?;
    Ok(())
}
