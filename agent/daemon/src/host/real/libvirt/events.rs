//! Listens for libvirt's events, on a connection that is opened again whenever it closes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, broadcast};

use super::failure;
use super::ffi::{self, Listener, Listening, Notice};
use super::pool::Connection;
use crate::errors::with_causes;
use crate::host::contract::Wakeup;
use crate::host::error::HostError;
use crate::sync::blocking;

const KEEP_ALIVE_SECONDS: i32 = 30;
const KEEP_ALIVE_MISSES: u32 = 4;

#[derive(Clone)]
pub struct LibvirtEvents {
    uri: Arc<str>,
    wakeups: broadcast::Sender<Wakeup>,
    disconnections: Arc<AtomicU64>,
}

impl LibvirtEvents {
    pub fn new(uri: &str) -> Self {
        Self {
            uri: uri.into(),
            wakeups: broadcast::Sender::new(1024),
            disconnections: Arc::default(),
        }
    }

    pub fn wakeups(&self) -> broadcast::Receiver<Wakeup> {
        self.wakeups.subscribe()
    }

    /// How often libvirtd has gone away.
    pub fn disconnections(&self) -> u64 {
        self.disconnections.load(Ordering::SeqCst)
    }

    /// Feeds [`LibvirtEvents::wakeups`] for as long as it is polled.
    pub async fn listen(&self) {
        let closed = Arc::new(Notify::new());
        // libvirt may call the listener at any later time, so it is never freed.
        let listener: &'static Listener = Box::leak(Box::new(self.listener(closed.clone())));
        loop {
            let (connection, listening) = self.connect(listener).await;
            tracing::info!(uri = &*self.uri, "connected to libvirt");
            let _ = self.wakeups.send(Wakeup {
                domain: None,
                is_lifecycle: false,
                entered: None,
            });
            closed.notified().await;
            self.disconnections.fetch_add(1, Ordering::SeqCst);
            tracing::warn!("lost the connection to libvirt");
            blocking(move || listening.end(&connection)).await;
        }
    }

    fn listener(&self, closed: Arc<Notify>) -> Listener {
        let wakeups = self.wakeups.clone();
        Box::new(move |notice| {
            let wakeup = match notice {
                Notice::Lifecycle(name, entered) => Wakeup {
                    domain: Some(name),
                    is_lifecycle: true,
                    entered,
                },
                Notice::Detail(name) => Wakeup {
                    domain: Some(name),
                    is_lifecycle: false,
                    entered: None,
                },
                Notice::Closed => return closed.notify_one(),
            };
            let _ = wakeups.send(wakeup);
        })
    }

    /// Tries until libvirtd is there.
    async fn connect(&self, listener: &'static Listener) -> (Connection, Listening) {
        let mut failures = 0;
        loop {
            let uri = self.uri.clone();
            match blocking(move || register(&uri, listener)).await {
                Ok(registered) => return registered,
                Err(error) if failures == 0 => tracing::warn!("{}; trying again", with_causes(&error)),
                Err(_) => {}
            }
            failures += 1;
            tokio::time::sleep(Duration::from_millis(100 << failures.min(5))).await;
        }
    }
}

/// Blocks.
fn register(uri: &str, listener: &'static Listener) -> Result<(Connection, Listening), HostError> {
    let connection = Connection::open(uri)?;
    let _ = connection.set_keep_alive(KEEP_ALIVE_SECONDS, KEEP_ALIVE_MISSES);
    let listening = ffi::listen(&connection, listener).map_err(failure::unreachable)?;
    Ok((connection, listening))
}
