//! The requests and plans of the operations that have not ended.

use hostler_core::plan::{Approved, Plan};
use hostler_core::request::Request;
use rusqlite::{Connection, Row, params};

use super::operations;
use super::rows::{Place, Readable, Unreadable, bytes, optional_bytes};
use crate::journal::format::{self, Damage, decode, encode};
use crate::journal::write::Unfinished;

/// The oldest first.
pub fn read_all(connection: &Connection, format: u32) -> rusqlite::Result<Vec<Readable<Unfinished>>> {
    let query = "SELECT seq, request, plan FROM unfinished JOIN operations USING (seq) ORDER BY seq";
    let mut query = connection.prepare(query)?;
    let rows = query.query_map([], |row| read_one(connection, format, row))?;
    rows.collect()
}

fn read_one(connection: &Connection, format: u32, row: &Row) -> rusqlite::Result<Readable<Unfinished>> {
    let seq = row.get("seq")?;
    let operation = match operations::read(connection, format, seq)? {
        Ok(folded) => folded.operation,
        Err(unreadable) => return Ok(Err(unreadable)),
    };
    let decoded = decode_both(bytes(row, "request")?, optional_bytes(row, "plan")?);
    Ok(match decoded {
        Ok((request, plan)) => Ok(Unfinished {
            operation,
            request,
            plan: plan.map(Approved::restore),
        }),
        Err(cause) => Err(Unreadable {
            place: Place::Plan(seq),
            subject: format!("the plan of the operation {}", operation.id),
            cause,
            pins: operations::workspaces_in_flux(connection, seq)?,
        }),
    })
}

fn decode_both(request: &[u8], plan: Option<&[u8]>) -> Result<(Request, Option<Plan>), Damage> {
    let request = decode::<format::Request>(request)?;
    let plan = plan.map(decode::<format::Plan>).transpose()?;
    Ok((request, plan))
}

/// Whether a restart would take the operation up.
pub fn contains(connection: &Connection, id: &str) -> rusqlite::Result<bool> {
    let mut query = connection.prepare_cached("SELECT 1 FROM unfinished JOIN operations USING (seq) WHERE id = ?")?;
    query.exists([id])
}

/// Stores the request and the plan. Neither changes, except that an operation is planned again after a transfer.
pub fn keep(connection: &Connection, seq: i64, request: &Request, plan: Option<&Plan>) -> rusqlite::Result<()> {
    let mut has_plan = connection.prepare_cached("SELECT 1 FROM unfinished WHERE seq = ? AND plan IS NOT NULL")?;
    if plan.is_none() && has_plan.exists([seq])? {
        return Ok(());
    }
    let request = encode::<format::Request>(request);
    let plan = plan.map(encode::<format::Plan>);
    let mut replace = connection.prepare_cached("REPLACE INTO unfinished VALUES (?, ?, ?)")?;
    replace.execute(params![seq, request, plan])?;
    Ok(())
}

pub fn delete(connection: &Connection, seq: i64) -> rusqlite::Result<()> {
    let mut delete = connection.prepare_cached("DELETE FROM unfinished WHERE seq = ?")?;
    delete.execute([seq])?;
    Ok(())
}
