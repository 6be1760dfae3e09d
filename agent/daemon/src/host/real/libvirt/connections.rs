//! Makes calls to libvirt within a time limit, and tells a slow domain from a libvirtd that does not answer.
//!
//! libvirtd's socket accepts connections before the daemon has started, and while it is frozen. A call that runs out of
//! time then says nothing about its domain, and must not count as a failed step. So while a call waits, libvirtd is
//! asked for its version now and then. It has workers set aside for that question, which no domain can hold up.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::units::Span;
use tokio::time::{sleep, timeout};
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::error::Error;

use super::failure::{self, Failure, LibvirtError};
use super::pool::{Connection, Lease, Pool};
use crate::host::error::HostError;
use crate::sync::blocking;

/// The limit for a call that only reads.
pub const READ_LIMIT: Duration = Duration::from_secs(15);
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Connections {
    pool: Arc<Pool>,
}

impl Connections {
    pub fn new(uri: &str) -> Self {
        Self { pool: Pool::new(uri) }
    }

    /// Runs `work` on a blocking thread. `action` completes "libvirt cannot ...".
    ///
    /// A call that has begun cannot be cancelled, so it goes on when `limit` passes. One that was still waiting for a
    /// connection is never made.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        action: &'static str,
        limit: Duration,
        work: impl FnOnce(&Connect) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, HostError> {
        let pool = self.pool.clone();
        self.call_with_lease(action, limit, move |lease| {
            let result = match work(lease.connection()) {
                Ok(value) => Ok(value),
                Err(Failure::Other(error)) => Err(error),
                Err(Failure::Libvirt(error)) if has_broken(lease.connection(), &error) => {
                    drop(lease);
                    pool.close_idle();
                    return Err(failure::unreachable(error));
                }
                Err(Failure::Libvirt(error)) => {
                    Err(HostError::failed(format!("libvirt cannot {action}")).caused_by(LibvirtError(error)))
                }
            };
            drop(lease);
            pool.close_surplus();
            result
        })
        .await
    }

    /// As [`Connections::call`], for work on a domain that must exist.
    pub(super) async fn call_on_domain<T: Send + 'static>(
        &self,
        name: &str,
        action: &'static str,
        limit: Duration,
        work: impl FnOnce(&Connect, &Handle) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, HostError> {
        let name = name.to_owned();
        self.call(action, limit, move |connection| {
            let domain = Handle::lookup_by_name(connection, &name)?;
            work(connection, &domain)
        })
        .await
    }

    /// As [`Connections::call`], for work that may keep its connection.
    pub(super) async fn call_with_lease<T: Send + 'static>(
        &self,
        action: &'static str,
        limit: Duration,
        work: impl FnOnce(Lease) -> Result<T, HostError> + Send + 'static,
    ) -> Result<T, HostError> {
        let call = async {
            let lease = self.pool.lease().await?;
            blocking(move || work(lease)).await
        };
        let finished = self.within(limit, call).await?;
        finished.unwrap_or_else(|| Err(overdue(action, limit)))
    }

    /// Waits for something that depends on libvirtd. `None` if `limit` passed although libvirtd was answering.
    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, HostError> {
        let mut was_silent = false;
        let watch = async {
            loop {
                sleep(PING_INTERVAL).await;
                if !self.answers().await {
                    break;
                }
            }
            was_silent = true;
            // The work keeps all of its time, since libvirtd may come back.
            std::future::pending().await
        };
        let finished = tokio::select! {
            biased;
            finished = timeout(limit, work) => finished,
            never = watch => never,
        };
        match finished {
            Ok(value) => Ok(Some(value)),
            Err(_) if was_silent || !self.answers().await => Err(HostError::unreachable(format!(
                "libvirtd did not answer within {}",
                Span(limit)
            ))),
            Err(_) => Ok(None),
        }
    }

    async fn answers(&self) -> bool {
        let ping = async {
            let Ok(lease) = self.pool.lease().await else {
                return false;
            };
            blocking(move || lease.connection().get_lib_version().is_ok()).await
        };
        timeout(PING_LIMIT, ping).await.unwrap_or(false)
    }
}

/// The error for a call that ran out of time while libvirtd was answering.
pub fn overdue(action: &str, limit: Duration) -> HostError {
    HostError::timed_out(format!("libvirt did not {action} within {}", Span(limit)))
}

/// Whether `error` came from losing libvirtd, and not from the call itself. Blocks.
fn has_broken(connection: &Connection, error: &Error) -> bool {
    let is_suspect = failure::is_transport_error(error) || !connection.is_alive();
    // A daemon that is going down answers with all kinds of errors, so ask it something that cannot fail.
    is_suspect && connection.get_lib_version().is_err()
}
