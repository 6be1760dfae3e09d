//! Asks the host about many workspaces, a few at a time.

use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

/// Each call in flight has a connection to libvirt, and this many stay open between calls.
const AT_A_TIME: usize = 8;

/// The results in the order of `calls`, with `None` for each that has not ended within `limit` from now.
///
/// Waiting calls stay in their vector. An allocation for each of a thousand calls would leave the heaps fragmented.
pub async fn until_deadline<F: Future>(limit: Duration, calls: Vec<F>) -> Vec<Option<F::Output>> {
    let mut results = Vec::new();
    results.resize_with(calls.len(), || None);

    let numbered = stream::iter(calls).enumerate().map(with_place);
    let mut ended = pin!(numbered.buffer_unordered(AT_A_TIME).take_until(sleep(limit)));
    while let Some((place, result)) = ended.next().await {
        results[place] = Some(result);
    }
    results
}

async fn with_place<F: Future>((place, call): (usize, F)) -> (usize, F::Output) {
    (place, call.await)
}
