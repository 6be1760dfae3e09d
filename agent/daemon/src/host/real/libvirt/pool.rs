//! The open connections to libvirt.
//!
//! libvirtd serves five calls of a connection at a time, so each call has its own and a stuck one delays no other.
//!
//! Opening a connection to a libvirtd that does not answer holds a thread and a socket until it does. So only a few are
//! opened at a time, and all other callers wait without either.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use tokio::sync::Semaphore;
use virt::connect::Connect;

use super::failure;
use crate::host::error::HostError;
use crate::sync::{blocking, lock};

const MOST_IDLE: usize = 8;
const MOST_OPENING: usize = 4;

/// Counts the calls of [`retire_open_connections`].
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// No connection that is open now will be leased again.
pub fn retire_open_connections() {
    GENERATION.fetch_add(1, Ordering::SeqCst);
}

/// An open connection. Dropping it closes it, which blocks until libvirtd has answered.
pub struct Connection {
    connect: Connect,
    generation: u64,
}

impl Connection {
    /// Blocks.
    pub fn open(uri: &str) -> Result<Self, HostError> {
        start_event_loop();
        let generation = GENERATION.load(Ordering::SeqCst);
        let connect = Connect::open(Some(uri)).map_err(failure::unreachable)?;
        Ok(Self { connect, generation })
    }

    /// As far as this process knows. libvirtd is not asked.
    pub fn is_alive(&self) -> bool {
        self.connect.is_alive().unwrap_or(false)
    }

    pub fn is_worth_keeping(&self) -> bool {
        self.is_alive() && self.generation == GENERATION.load(Ordering::SeqCst)
    }
}

impl Deref for Connection {
    type Target = Connect;

    fn deref(&self) -> &Connect {
        &self.connect
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.connect.close();
    }
}

/// LibvirtEvents and keep-alive need libvirt's loop, which must exist before the first connection does.
fn start_event_loop() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // libvirt would print every error, expected ones too.
        virt::error::clear_error_callback();
        virt::event::event_register_default_impl().expect("libvirt's event loop can be registered once");
        std::thread::spawn(run_event_loop);
    });
}

fn run_event_loop() {
    loop {
        if let Err(error) = virt::event::event_run_default_impl() {
            tracing::error!("libvirt's event loop failed: {error}");
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

pub struct Pool {
    uri: String,
    idle: Mutex<Vec<Connection>>,
    opening: Arc<Semaphore>,
}

impl Pool {
    pub fn new(uri: &str) -> Arc<Self> {
        Arc::new(Self {
            uri: uri.to_owned(),
            idle: Mutex::default(),
            opening: Arc::new(Semaphore::new(MOST_OPENING)),
        })
    }

    /// An idle connection, or else a new one. It waits for as long as libvirtd takes.
    pub async fn lease(self: &Arc<Self>) -> Result<Lease, HostError> {
        if let Some(lease) = self.lease_idle().await {
            return Ok(lease);
        }
        let permit = self.opening.clone().acquire_owned().await;
        let permit = permit.expect("the semaphore is never closed");
        // A call may have ended during that wait.
        if let Some(lease) = self.lease_idle().await {
            return Ok(lease);
        }
        let pool = self.clone();
        blocking(move || {
            let opened = Connection::open(&pool.uri);
            drop(permit);
            Ok(Lease::new(pool, opened?))
        })
        .await
    }

    async fn lease_idle(self: &Arc<Self>) -> Option<Lease> {
        loop {
            let connection = lock(&self.idle).pop()?;
            if connection.is_worth_keeping() {
                return Some(Lease::new(self.clone(), connection));
            }
            blocking(move || drop(connection)).await;
        }
    }

    /// Closes the idle connections that are not worth keeping. Blocks.
    pub fn close_surplus(&self) {
        self.close_all_but(MOST_IDLE);
    }

    /// Blocks.
    pub fn close_idle(&self) {
        self.close_all_but(0);
    }

    fn close_all_but(&self, kept: usize) {
        let mut idle = lock(&self.idle);
        let kept = kept.min(idle.len());
        let surplus = idle.split_off(kept);
        // Closing waits for libvirtd, so the lock goes first.
        drop(idle);
        drop(surplus);
    }
}

/// A connection that one caller has to itself. Dropping it gives it back to the pool, and never blocks.
pub struct Lease {
    pool: Arc<Pool>,
    /// `None` only while the lease is being ended.
    connection: Option<Connection>,
}

impl Lease {
    fn new(pool: Arc<Pool>, connection: Connection) -> Self {
        Self {
            pool,
            connection: Some(connection),
        }
    }

    pub fn connection(&self) -> &Connection {
        self.connection.as_ref().expect("the lease has not ended")
    }

    /// Takes the connection out of the pool for good.
    pub fn keep(mut self) -> Connection {
        self.connection.take().expect("the lease has not ended")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.pool.idle).extend(self.connection.take());
    }
}
