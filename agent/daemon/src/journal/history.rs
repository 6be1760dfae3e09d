//! Reading past operations, and keeping their number bounded.

use hostler_core::names::Name;
use hostler_core::operation::Operation;
use hostler_core::units::Span;
use rusqlite::{OptionalExtension, Transaction, params};

use super::{Journal, JournalError, Write, parse};

/// A page of history ends once it holds this much.
const PAGE_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub operations: u64,
    /// How long a request id is remembered at least, even if history has dropped its operation.
    pub request_ids: Span,
}

impl Retention {
    /// Drops the oldest operations that are over the limit, and the request ids that have had their time.
    pub(super) fn prune(self, transaction: &Transaction) -> rusqlite::Result<()> {
        let old = "seq <= (SELECT max(seq) FROM operations) - ?1 AND seq NOT IN (SELECT seq FROM unfinished)";
        let kept = i64::try_from(self.operations).unwrap_or(i64::MAX);
        let remains = format!(
            "UPDATE requests SET remains = (SELECT json_set(operation, '$.decisions', json('[]')) FROM operations WHERE id = operation_id)
             WHERE operation_id IN (SELECT id FROM operations WHERE {old})"
        );
        transaction.prepare_cached(&remains)?.execute([kept])?;
        transaction
            .prepare_cached(&format!("DELETE FROM operations WHERE {old}"))?
            .execute([kept])?;
        let expired = crate::clock::now().saturating_sub_unsigned(self.request_ids.as_millis());
        let expire = "DELETE FROM requests WHERE remains IS NOT NULL AND created < ?";
        transaction.prepare_cached(expire)?.execute([expired]).map(drop)
    }
}

impl Journal {
    /// The latest operation with that request id, and its request's fingerprint.
    pub async fn by_request_id(&self, id: &str) -> Result<Option<(Operation, String)>, JournalError> {
        let id = id.to_owned();
        self.with(move |database| {
            let owed = database.owed.iter().rev().filter_map(|write| write.operation.as_ref().zip(write.request.as_ref()));
            if let Some((operation, request)) = owed.into_iter().find(|(it, _)| it.request_id.as_ref() == Some(&id)) {
                return Ok(Some((operation.clone(), request.fingerprint().to_string())));
            }
            let query = "SELECT coalesce(operation, remains), fingerprint FROM requests LEFT JOIN operations ON id = operation_id WHERE request_id = ?";
            let row = database.connection.prepare_cached(query)?.query_row([id], |row| <(String, String)>::try_from(row)).optional()?;
            row.map(|(operation, fingerprint)| Ok((parse(&operation)?, fingerprint))).transpose()
        })
        .await
    }

    pub async fn by_id(&self, id: &str) -> Result<Option<Operation>, JournalError> {
        let id = id.to_owned();
        self.with(move |database| {
            let query = "SELECT operation FROM operations WHERE id = ?1 UNION ALL SELECT remains FROM requests WHERE operation_id = ?1 AND remains IS NOT NULL";
            let text: Option<String> = database.connection.prepare_cached(query)?.query_row([id], |row| row.get(0)).optional()?;
            text.as_deref().map(parse).transpose()
        })
        .await
    }

    /// Up to `count` operations older than `before`, the newest first, and where the next page starts if there is one.
    pub async fn page(
        &self,
        name: Option<Name>,
        before: i64,
        count: u32,
    ) -> Result<(Vec<Operation>, Option<i64>), JournalError> {
        self.with(move |database| {
            let mut query = database.connection.prepare_cached(match name {
                Some(_) => "SELECT seq, operation FROM targets JOIN operations USING (seq) WHERE name = ?1 AND seq < ?2 ORDER BY seq DESC",
                None => "SELECT seq, operation FROM operations WHERE ?1 IS NULL AND seq < ?2 ORDER BY seq DESC",
            })?;
            let (mut page, mut bytes) = (Vec::new(), 0);
            for row in query.query_map(params![name.as_deref(), before], |row| <(i64, String)>::try_from(row))? {
                let (seq, text) = row?;
                if page.len() >= count as usize || bytes >= PAGE_BYTES {
                    return Ok((page, Some(seq + 1)));
                }
                bytes += text.len();
                page.push(parse(&text)?);
            }
            Ok((page, None))
        })
        .await
    }

    /// Tries again what could not be written, and says whether any of it is still owed.
    pub async fn settle(&self) -> bool {
        self.with(|database| !database.owed.is_empty() && database.commit(&Write::default(), None).is_err())
            .await
    }
}
