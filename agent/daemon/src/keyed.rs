//! Locks by key, first come first served. A lock exists only while somebody holds it or waits for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use crate::sync::lock;

pub struct KeyedLocks<K> {
    locks: Mutex<HashMap<K, Weak<RwLock<()>>>>,
}

/// Holds a lock until it is dropped.
pub enum Turn {
    Shared { _guard: OwnedRwLockReadGuard<()> },
    Exclusive { _guard: OwnedRwLockWriteGuard<()> },
}

impl<K> Default for KeyedLocks<K> {
    fn default() -> Self {
        Self {
            locks: Mutex::default(),
        }
    }
}

impl<K: Eq + Hash> KeyedLocks<K> {
    fn get(&self, key: K) -> Arc<RwLock<()>> {
        let mut locks = lock(&self.locks);
        locks.retain(|_, held| held.strong_count() > 0);
        if let Some(existing) = locks.get(&key).and_then(Weak::upgrade) {
            return existing;
        }
        let new = Arc::default();
        locks.insert(key, Arc::downgrade(&new));
        new
    }

    pub async fn exclusive(&self, key: K) -> Turn {
        let guard = self.get(key).write_owned().await;
        Turn::Exclusive { _guard: guard }
    }

    /// `None` if somebody holds the lock or waits for it.
    pub fn try_exclusive(&self, key: K) -> Option<Turn> {
        let guard = self.get(key).try_write_owned().ok()?;
        Some(Turn::Exclusive { _guard: guard })
    }

    pub async fn shared(&self, key: K) -> Turn {
        let guard = self.get(key).read_owned().await;
        Turn::Shared { _guard: guard }
    }
}
