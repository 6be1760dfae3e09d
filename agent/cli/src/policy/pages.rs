//! Reads the history a few operations at a time, the newest first, since all of it may not fit in memory.

use hostler_api::v1;

use crate::args::Globals;
use crate::connect::{Client, connect};
use crate::failure::Failure;

const PAGE: u32 = 50;

pub struct Pages {
    client: Client,
    request: v1::ListOperationsRequest,
    /// How many more operations are wanted.
    left: u32,
}

impl Pages {
    pub async fn open(globals: &Globals, limit: Option<u32>, include_snapshots: bool) -> Result<Self, Failure> {
        Ok(Self {
            client: connect(globals).await?,
            request: v1::ListOperationsRequest {
                include_snapshots,
                ..Default::default()
            },
            left: limit.unwrap_or(u32::MAX),
        })
    }

    pub async fn next(&mut self) -> Result<Option<Vec<v1::Operation>>, Failure> {
        if self.left == 0 {
            return Ok(None);
        }
        self.request.page_size = self.left.min(PAGE);
        let page = self.client.list_operations(self.request.clone()).await?.into_inner();
        self.left = if page.next_page_token.is_empty() {
            0
        } else {
            self.left.saturating_sub(page.operations.len() as u32)
        };
        self.request.page_token = page.next_page_token;
        Ok(Some(page.operations))
    }
}
