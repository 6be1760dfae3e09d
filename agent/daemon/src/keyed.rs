//! Locks by name, first come first served. A lock exists only while somebody holds it or waits for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use crate::lock;

#[derive(Default)]
pub struct KeyedLocks(Mutex<HashMap<String, Weak<RwLock<()>>>>);

/// Holds a lock until it is dropped.
pub enum Turn {
    Shared { _guard: OwnedRwLockReadGuard<()> },
    Exclusive { _guard: OwnedRwLockWriteGuard<()> },
}

impl KeyedLocks {
    fn get(&self, key: &str) -> Arc<RwLock<()>> {
        let mut locks = lock(&self.0);
        locks.retain(|_, held| held.strong_count() > 0);
        locks.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::default();
            locks.insert(key.to_owned(), Arc::downgrade(&new));
            new
        })
    }

    pub async fn exclusive(&self, key: &str) -> Turn {
        Turn::Exclusive {
            _guard: self.get(key).write_owned().await,
        }
    }

    /// `None` if somebody holds it or waits for it.
    pub fn try_exclusive(&self, key: &str) -> Option<Turn> {
        self.get(key)
            .try_write_owned()
            .ok()
            .map(|_guard| Turn::Exclusive { _guard })
    }

    pub async fn shared(&self, key: &str) -> Turn {
        Turn::Shared {
            _guard: self.get(key).read_owned().await,
        }
    }
}
