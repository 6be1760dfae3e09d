//! Lets approved plans through one at a time, so that two of them cannot both pass a limit that only one fits.
//!
//! `admit` judges a plan by a [census](hostler_core::census) of the host. No lock is held meanwhile, so a plugin that
//! is slow to refuse delays nobody else. If another plan has gone through since that census, the verdict is stale, and
//! the plan is judged once more while it holds the turnstile.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Mutex, MutexGuard};

#[derive(Default)]
pub struct Turnstile {
    passes: AtomicU64,
    turn: Mutex<()>,
}

/// How many plans had gone through before a census was taken.
#[derive(Clone, Copy, PartialEq)]
pub struct Reading(u64);

impl Turnstile {
    pub fn reading(&self) -> Reading {
        Reading(self.passes.load(SeqCst))
    }

    /// No other plan goes through while the result is held, unless it is a forced Stop.
    pub async fn hold(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    /// Call it once a census would show the plan.
    pub fn count_pass(&self) {
        self.passes.fetch_add(1, SeqCst);
    }
}
