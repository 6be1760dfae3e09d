//! Connections to libvirt: a pool for calls, and one that listens for events and is opened again when it closes.
//!
//! libvirtd serves five calls of a connection at a time, so each call has its own and a stuck one delays no other.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use hostler_core::text::printable;
use hostler_core::units::Span;
use tokio::sync::{Notify, broadcast};
use virt::connect::Connect;
use virt::error::{Error, ErrorDomain, ErrorNumber};

use super::ffi::{self, Listener, Notice};
use crate::host::real::HostError;
use crate::sync::lock;

const MOST_IDLE: usize = 8;

/// Something happened to a domain, or with no name, to the connection.
#[derive(Clone, Debug)]
pub struct Wakeup {
    pub domain: Option<String>,
    pub is_lifecycle: bool,
}

/// `Connect` does not close itself.
pub struct Open(pub Connect);

impl Drop for Open {
    fn drop(&mut self) {
        let _ = self.0.close();
    }
}

pub struct Pool {
    uri: String,
    idle: Mutex<Vec<Open>>,
    losses: AtomicU64,
    pub wakeups: broadcast::Sender<Wakeup>,
}

/// Why a call on the blocking thread failed.
pub enum Failure {
    Libvirt(Error),
    Other(HostError),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Libvirt(error)
    }
}

impl From<hostler_core::domain::XmlError> for Failure {
    fn from(error: hostler_core::domain::XmlError) -> Self {
        Self::Other(error.into())
    }
}

/// Events and keep-alive need libvirt's loop, which must exist before the first connection does.
fn start_event_loop() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // libvirt would print every error, expected ones too.
        virt::error::clear_error_callback();
        virt::event::event_register_default_impl().expect("libvirt's event loop can be registered once");
        std::thread::spawn(|| {
            loop {
                if let Err(error) = virt::event::event_run_default_impl() {
                    tracing::error!("libvirt's event loop failed: {error}");
                    std::thread::sleep(Duration::from_secs(1));
                }
            }
        });
    });
}

impl Pool {
    pub fn new(uri: &str) -> Arc<Self> {
        start_event_loop();
        let (idle, losses) = Default::default();
        Arc::new(Self {
            uri: uri.to_owned(),
            idle,
            losses,
            wakeups: broadcast::Sender::new(1024),
        })
    }

    /// How often libvirtd has gone away.
    pub fn losses(&self) -> u64 {
        self.losses.load(Ordering::SeqCst)
    }

    pub fn open(&self) -> Result<Open, HostError> {
        Connect::open(Some(&self.uri))
            .map(Open)
            .map_err(|error| HostError::Unreachable(printable(error.message())))
    }

    fn take(&self) -> Result<Open, HostError> {
        loop {
            let idle = lock(&self.idle).pop();
            match idle {
                Some(open) if open.0.is_alive().unwrap_or(false) => return Ok(open),
                Some(_dead) => {}
                None => return self.open(),
            }
        }
    }

    /// Runs `work` on a blocking thread. When `limit` passes the call goes on, unheard.
    pub async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        what: &str,
        limit: Duration,
        work: impl FnOnce(&Connect) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, HostError> {
        let (pool, action) = (self.clone(), what.to_owned());
        let call = tokio::task::spawn_blocking(move || {
            let open = pool.take()?;
            let result = work(&open.0);
            if let Err(Failure::Libvirt(error)) = &result {
                let broke = error.domain() == ErrorDomain::Rpc
                    && matches!(error.code(), ErrorNumber::SystemError | ErrorNumber::InternalError);
                // A daemon that is going down answers with all kinds of errors, so ask it something that cannot fail.
                if (broke || !open.0.is_alive().unwrap_or(false)) && open.0.get_lib_version().is_err() {
                    lock(&pool.idle).clear();
                    return Err(HostError::Unreachable(printable(error.message())));
                }
            }
            let mut idle = lock(&pool.idle);
            let surplus = if idle.len() < MOST_IDLE {
                idle.push(open);
                None
            } else {
                Some(open)
            };
            drop((idle, surplus));
            result.map_err(|failure| match failure {
                Failure::Libvirt(error) => HostError::Failed(format!(
                    "libvirt cannot {action}: {}",
                    printable(error.message().trim())
                )),
                Failure::Other(error) => error,
            })
        });
        match tokio::time::timeout(limit, call).await {
            Ok(result) => result.unwrap_or_else(|panic| Err(HostError::Failed(format!("cannot {what}: {panic}")))),
            Err(_) => Err(HostError::TimedOut(format!(
                "libvirt did not {what} within {}",
                Span(limit)
            ))),
        }
    }

    /// Passes libvirt's events on, for as long as the agent runs.
    pub async fn listen(self: Arc<Self>) {
        let closed = Arc::new(Notify::new());
        let (wakeups, on_close) = (self.wakeups.clone(), closed.clone());
        let listener: &'static Listener = Box::leak(Box::new(Box::new(move |notice| match notice {
            Notice::Lifecycle(name) => drop(wakeups.send(Wakeup {
                domain: Some(name),
                is_lifecycle: true,
            })),
            Notice::Detail(name) => drop(wakeups.send(Wakeup {
                domain: Some(name),
                is_lifecycle: false,
            })),
            Notice::Closed => on_close.notify_one(),
        }) as Listener));
        let mut failures = 0;
        loop {
            let pool = self.clone();
            let connect = move || {
                let open = pool.open()?;
                let _ = open.0.set_keep_alive(30, 4);
                let listening = ffi::listen(&open.0, listener)
                    .map_err(|error| HostError::Unreachable(printable(error.message())))?;
                Ok::<_, HostError>((open, listening))
            };
            match crate::sync::blocking(connect).await {
                Ok((open, listening)) => {
                    tracing::info!(uri = self.uri, "connected to libvirt");
                    failures = 0;
                    let _ = self.wakeups.send(Wakeup {
                        domain: None,
                        is_lifecycle: false,
                    });
                    closed.notified().await;
                    self.losses.fetch_add(1, Ordering::SeqCst);
                    tracing::warn!("lost the connection to libvirt");
                    crate::sync::blocking(move || listening.end(&open.0)).await;
                }
                Err(error) => {
                    if failures == 0 {
                        tracing::warn!("{error}; trying again");
                    }
                    failures += 1;
                    tokio::time::sleep(Duration::from_millis(100 << failures.min(5))).await;
                }
            }
        }
    }
}
