//! Turns writes into rows, one transaction at a time.

use std::collections::HashMap;

use hostler_core::operation::Operation;
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::Change;
use rusqlite::Connection;

use super::error::JournalError;
use super::schema::FORMAT;
use super::tables::retention::{self, Retention};
use super::tables::rows::{Place, Unreadable};
use super::tables::set_aside::{self, SetAside};
use super::tables::{operations, power, records, requests, unfinished};
use super::write::{PreparedWrite, Write};

/// What goes into one transaction, in this order.
pub struct Batch<'a> {
    pub unreadable: &'a [Unreadable],
    pub writes: Vec<&'a PreparedWrite>,
    /// If given, the history is pruned.
    pub retention: Option<Retention>,
}

#[derive(Default)]
pub struct Writer {
    /// The operations that have not ended, as their rows have them, by `seq`. This only saves reading one back to see
    /// what is new in a write.
    written: HashMap<i64, Operation>,
}

impl Writer {
    /// Stores the batch with one flush, and returns all rows that are set aside by then.
    pub fn commit(&mut self, connection: &mut Connection, batch: &Batch) -> Result<Vec<SetAside>, JournalError> {
        let result = self.try_commit(connection, batch);
        if result.is_err() {
            // It may have noted writes that were rolled back.
            self.written.clear();
        }
        Ok(result?)
    }

    fn try_commit(&mut self, connection: &mut Connection, batch: &Batch) -> rusqlite::Result<Vec<SetAside>> {
        let now = crate::clock::now();
        let transaction = connection.transaction()?;
        for row in batch.unreadable {
            self.set_aside(&transaction, row, now)?;
        }
        for prepared in &batch.writes {
            store_changes(&transaction, prepared)?;
            self.store_operation(&transaction, &prepared.write, now)?;
        }
        if let Some(retention) = batch.retention {
            retention.prune(&transaction, now)?;
        }
        let set_aside = set_aside::read_all(&transaction, FORMAT)?;
        transaction.commit()?;
        Ok(set_aside)
    }

    fn set_aside(&mut self, connection: &Connection, row: &Unreadable, now: i64) -> rusqlite::Result<()> {
        set_aside::put(connection, row, now)?;
        if let Place::Plan(seq) = row.place
            && let Ok(folded) = operations::read(connection, FORMAT, seq)?
        {
            let write = Write {
                operation: Some(abandoned(folded.operation, now)),
                ..Write::default()
            };
            self.store_operation(connection, &write, now)?;
        }
        Ok(())
    }

    fn store_operation(&mut self, connection: &Connection, write: &Write, now: i64) -> rusqlite::Result<()> {
        let Some(operation) = &write.operation else {
            return Ok(());
        };
        let seq = match self.take_written(connection, &operation.id, now)? {
            Some((seq, written)) => {
                operations::append(connection, seq, &written, operation)?;
                seq
            }
            None => operations::insert(connection, operation)?,
        };
        if write.request.is_some() || !operation.verb.has_request() {
            operations::index_targets(connection, seq, operation)?;
        }
        if let Some(request) = &write.request {
            requests::remember(connection, operation, request)?;
        }
        if operation.ended.is_some() {
            unfinished::delete(connection, seq)?;
            return retention::count(connection, seq);
        }
        if let Some(request) = &write.request {
            let plan = write.plan.as_deref().map(|approved| &**approved);
            unfinished::keep(connection, seq, request, plan)?;
        }
        self.written.insert(seq, operation.clone());
        Ok(())
    }

    /// The operation's `seq` and what its rows add up to. `None` if there are no rows to append to.
    fn take_written(
        &mut self,
        connection: &Connection,
        id: &str,
        now: i64,
    ) -> rusqlite::Result<Option<(i64, Operation)>> {
        let Some(seq) = operations::find(connection, id)? else {
            return Ok(None);
        };
        if let Some(operation) = self.written.remove(&seq) {
            return Ok(Some((seq, operation)));
        }
        match operations::read(connection, FORMAT, seq)? {
            Ok(folded) => Ok(Some((seq, folded.operation))),
            Err(unreadable) => {
                set_aside::put(connection, &unreadable, now)?;
                Ok(None)
            }
        }
    }
}

fn store_changes(connection: &Connection, prepared: &PreparedWrite) -> rusqlite::Result<()> {
    for change in &prepared.write.changes {
        match change {
            Change::Save(record) => {
                records::save(connection, record, prepared.revisions[&record.name])?;
                set_aside::supersede(connection, &record.name)?;
            }
            Change::Forget(name) => {
                records::forget(connection, name)?;
                set_aside::supersede(connection, name)?;
            }
            Change::List(entry) => {
                records::list(connection, entry)?;
                set_aside::supersede(connection, &records::pin_of_entry(entry.shelf, &entry.name))?;
            }
            Change::Unlist(shelf, name) => records::unlist(connection, *shelf, name)?,
        }
    }
    for (name, record) in &prepared.write.power {
        power::save(connection, name, record)?;
    }
    for name in prepared.ended_workspaces() {
        power::forget(connection, name)?;
    }
    for (digest, waits) in &prepared.awaits_removal {
        records::set_awaits_removal(connection, digest, *waits)?;
    }
    Ok(())
}

/// Ends an operation whose plan is set aside, which would otherwise seem to run for ever.
fn abandoned(mut operation: Operation, now: i64) -> Operation {
    let message =
        "the agent restarted and cannot read this operation's plan, so it was neither finished nor taken back";
    operation.abandon(Problem::new(Reason::Internal, message), now);
    operation
}
