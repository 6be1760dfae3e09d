//! `hostler history`: past operations with their verdicts.

use hostler_api::v1;

use crate::args::{Globals, History};
use crate::connect::{Client, connect};
use crate::failure::Failure;
use crate::output::operation::{Detail, record};
use crate::output::{self, Page};

pub async fn run(args: History, globals: &Globals) -> Result<(), Failure> {
    let mut client = connect(globals).await?;
    let mut page = Page::default();
    if let Some(id) = args.id {
        let request = v1::GetOperationRequest {
            id,
            include_snapshots: globals.json,
        };
        let reply = client.get_operation(request).await?.into_inner();
        if globals.json {
            return output::json(&reply);
        }
        record(&mut page, &reply.operation.unwrap_or_default(), Detail::Everything);
    } else {
        let reply = fetch(&mut client, args.name.as_deref(), args.limit, globals.json).await?;
        if globals.json {
            return output::json(&reply);
        }
        if reply.operations.is_empty() {
            output::hint("no operations are recorded");
        }
        let detail = if globals.verbose {
            Detail::Everything
        } else {
            Detail::Verdict
        };
        for operation in &reply.operations {
            record(&mut page, operation, detail);
        }
    }
    output::print(page.text)
}

/// The newest `limit` operations, of one workspace or of all, as one page.
pub async fn fetch(
    client: &mut Client,
    name: Option<&str>,
    limit: u32,
    include_snapshots: bool,
) -> Result<v1::ListOperationsResponse, Failure> {
    const LARGEST_PAGE: u32 = 500;
    let mut all = v1::ListOperationsResponse::default();
    loop {
        let request = v1::ListOperationsRequest {
            name: name.unwrap_or_default().to_owned(),
            page_size: (limit - all.operations.len() as u32).min(LARGEST_PAGE),
            page_token: all.next_page_token,
            include_snapshots,
        };
        let page = client.list_operations(request).await?.into_inner();
        all.operations.extend(page.operations);
        all.next_page_token = page.next_page_token;
        if all.next_page_token.is_empty() || all.operations.len() >= limit as usize {
            return Ok(all);
        }
    }
}
