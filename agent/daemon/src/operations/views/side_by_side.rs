//! Asks the host about many workspaces, a few at a time.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

/// Each call in flight has a connection to libvirt, and this many stay open between calls.
const AT_A_TIME: usize = 8;

/// The results in the order of `calls`, with `None` for each that has not ended within `limit` from now.
pub async fn until_deadline<F: Future>(limit: Duration, calls: Vec<F>) -> Vec<Option<F::Output>> {
    let deadline = Instant::now() + limit;
    let turns = Semaphore::new(AT_A_TIME);
    let mut limited = Vec::new();
    for call in calls {
        limited.push(timeout_at(deadline, in_turn(&turns, call)));
    }
    join_all(limited).await.into_iter().map(Result::ok).collect()
}

async fn in_turn<F: Future>(turns: &Semaphore, call: F) -> F::Output {
    let _turn = turns.acquire().await;
    call.await
}
