//! The one module that uses `virt`. Each method is one call, made off the async runtime and within a time limit.
//!
//! A call that libvirt does not answer cannot be cancelled. A change that timed out keeps its domain's turn until it
//! really ends, so that it cannot land in the middle of a later one. Only cutting the power goes ahead regardless.

mod connection;
mod ffi;
mod folders;
mod outline;
mod pools;
mod read;
mod serial;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::{Definition, Edit};
use hostler_core::policy::{ForcePermit, Method};
use serde_json::Value;
use tokio::sync::{Mutex, broadcast};
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

pub use self::connection::Wakeup;
use self::connection::{Failure, Pool};
pub use self::outline::Surveyed;
pub use self::pools::VolumePaths;
use super::HostError;
use crate::keyed::{KeyedLocks, Turn};

const READ: Duration = Duration::from_secs(15);
/// libvirt itself waits up to 30 s for a domain that is busy.
const CHANGE: Duration = Duration::from_secs(60);
/// Saving or restoring takes as long as the guest's memory takes to write.
const MEMORY: Duration = Duration::from_secs(3600);

pub struct Libvirt {
    pool: Arc<Pool>,
    turns: KeyedLocks<String>,
    survey: Arc<Mutex<survey::Survey>>,
}

impl Libvirt {
    pub fn new(uri: &str) -> Self {
        Self {
            pool: Pool::new(uri),
            turns: KeyedLocks::default(),
            survey: survey::Survey::new(uri),
        }
    }

    /// Feeds [`Libvirt::wakeups`] for as long as it is polled.
    pub fn listen(&self) -> impl Future<Output = ()> + use<> {
        self.pool.clone().listen()
    }

    pub fn wakeups(&self) -> broadcast::Receiver<Wakeup> {
        self.pool.wakeups.subscribe()
    }

    async fn on_domain<T: Send + 'static>(
        &self,
        name: &str,
        what: &str,
        limit: Duration,
        work: impl FnOnce(&Connect, &Handle) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, HostError> {
        let name = name.to_owned();
        self.pool
            .call(what, limit, move |connection| {
                work(connection, &Handle::lookup_by_name(connection, &name)?)
            })
            .await
    }

    /// Waits until no earlier change of the domain is under way.
    pub async fn turn(&self, name: &str) -> Result<Turn, HostError> {
        (tokio::time::timeout(READ, self.turns.exclusive(name.to_owned())).await).map_err(|_| {
            HostError::TimedOut("an earlier change of the domain has not ended; `stop --force` ends it".to_owned())
        })
    }

    async fn change<T: Send + 'static>(
        &self,
        name: &str,
        what: &str,
        limit: Duration,
        work: impl FnOnce(&Connect, &Handle) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, HostError> {
        let turn = self.turn(name).await?;
        self.on_domain(name, what, limit, move |connection, domain| {
            (work(connection, domain), drop(turn)).0
        })
        .await
    }

    pub async fn define(&self, name: &str, xml: &str) -> Result<(), HostError> {
        let (xml, turn) = (xml.to_owned(), self.turn(name).await?);
        let define = move |connection: &Connect| Ok((Handle::define_xml(connection, &xml).map(drop), drop(turn)).0?);
        self.pool.call("define the domain", CHANGE, define).await
    }

    /// Edits the saved definition as it is now. Gives it as it was sent, and as libvirt has kept it.
    pub async fn redefine(&self, name: &str, edits: &[Edit]) -> Result<(Definition, Definition), HostError> {
        let edits = edits.to_vec();
        let redefine = move |connection: &Connect, domain: &Handle| {
            let sent = read::saved_definition(connection, domain)?.edited(&edits)?;
            let kept = read::saved_definition(connection, &Handle::define_xml(connection, sent.xml())?)?;
            Ok((sent, kept))
        };
        self.change(name, "change the definition", CHANGE, redefine).await
    }

    /// The NVRAM file always stays: libvirt would delete whatever path the XML names.
    pub async fn undefine(&self, name: &str, keep_tpm: bool) -> Result<(), HostError> {
        let tpm = if keep_tpm {
            sys::VIR_DOMAIN_UNDEFINE_KEEP_TPM
        } else {
            sys::VIR_DOMAIN_UNDEFINE_TPM
        };
        let flags = sys::VIR_DOMAIN_UNDEFINE_KEEP_NVRAM | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA | tpm;
        self.change(name, "undefine the domain", CHANGE, move |_, domain| {
            Ok(domain.undefine_flags(flags)?)
        })
        .await
    }

    pub async fn create(&self, name: &str, restoring: bool) -> Result<(), HostError> {
        let (what, limit) = if restoring {
            ("restore the guest", MEMORY)
        } else {
            ("boot the guest", CHANGE * 5)
        };
        self.change(name, what, limit, |_, domain| Ok(domain.create().map(drop)?))
            .await
    }

    pub async fn resume(&self, name: &str) -> Result<(), HostError> {
        self.change(name, "resume the guest", CHANGE, |_, domain| {
            Ok(domain.resume().map(drop)?)
        })
        .await
    }

    pub async fn wake(&self, name: &str) -> Result<(), HostError> {
        self.change(name, "wake the guest", CHANGE, |_, domain| {
            Ok(domain.pm_wakeup(0).map(drop)?)
        })
        .await
    }

    pub async fn save(&self, name: &str) -> Result<(), HostError> {
        let save = |_: &Connect, domain: &Handle| Ok(domain.managed_save(sys::VIR_DOMAIN_SAVE_RUNNING).map(drop)?);
        self.change(name, "save the guest's memory", MEMORY, save).await
    }

    /// Cuts the power. "Graceful" there would only mean a politer signal to QEMU.
    pub async fn destroy(&self, name: &str, _: &ForcePermit) -> Result<(), HostError> {
        self.on_domain(name, "cut the power", CHANGE, |_, domain| Ok(domain.destroy()?))
            .await
    }

    pub async fn discard_memory(&self, name: &str, _: &ForcePermit) -> Result<(), HostError> {
        self.change(name, "discard the saved memory", CHANGE, |_, domain| {
            Ok(domain.managed_save_remove(0).map(drop)?)
        })
        .await
    }

    /// Always one explicit method: left to itself, libvirt may wait a minute for the agent before it tries ACPI.
    /// With the agent, it returns only when the guest is down.
    pub async fn ask_to_shut_down(&self, name: &str, method: Method) -> Result<(), HostError> {
        let flag = match method {
            Method::Agent => sys::VIR_DOMAIN_SHUTDOWN_GUEST_AGENT,
            Method::Acpi => sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN,
        };
        self.on_domain(name, "ask the guest to shut down", MEMORY, move |_, domain| {
            Ok(domain.shutdown_flags(flag).map(drop)?)
        })
        .await
    }

    /// Fails soon if QEMU is frozen, before a change is sent that could land at any later time.
    pub async fn check_responsive(&self, name: &str) -> Result<(), HostError> {
        match self
            .on_domain(name, "reach QEMU", READ, |_, domain| Ok(ffi::ping(domain)?))
            .await
        {
            Err(HostError::TimedOut(_)) => Err(HostError::TimedOut(
                "QEMU does not answer; `stop --force` ends it".to_owned(),
            )),
            other => other,
        }
    }

    pub async fn attach(&self, name: &str, element: &str) -> Result<(), HostError> {
        let xml = element.to_owned();
        let attach = move |_: &Connect, domain: &Handle| {
            Ok(domain
                .attach_device_flags(&xml, sys::VIR_DOMAIN_AFFECT_LIVE)
                .map(drop)?)
        };
        self.change(name, "hot-plug the disk", CHANGE, attach).await
    }

    /// Only asks: success does not mean that the guest has let go.
    pub async fn detach(&self, name: &str, element: &str) -> Result<(), HostError> {
        let xml = element.to_owned();
        let detach = move |_: &Connect, domain: &Handle| {
            Ok(domain
                .detach_device_flags(&xml, sys::VIR_DOMAIN_AFFECT_LIVE)
                .map(drop)?)
        };
        self.change(name, "unplug the disk", CHANGE, detach).await
    }

    pub async fn change_medium(&self, name: &str, element: &str, force: bool) -> Result<(), HostError> {
        let (xml, flags) = (
            element.to_owned(),
            sys::VIR_DOMAIN_AFFECT_LIVE | if force { sys::VIR_DOMAIN_DEVICE_MODIFY_FORCE } else { 0 },
        );
        self.change(name, "change the medium", CHANGE, move |_, domain| {
            Ok(domain.update_device_flags(&xml, flags).map(drop)?)
        })
        .await
    }

    pub async fn resize(&self, name: &str, target: &str, bytes: u64) -> Result<(), HostError> {
        let target = target.to_owned();
        let resize = move |_: &Connect, domain: &Handle| {
            Ok(domain
                .block_resize(&target, bytes, sys::VIR_DOMAIN_BLOCK_RESIZE_BYTES)
                .map(drop)?)
        };
        self.change(name, "grow the disk", CHANGE, resize).await
    }

    /// QEMU's own list of drives. Nothing else tells whether a tray is locked.
    pub async fn query_block(&self, name: &str) -> Result<Value, HostError> {
        let query = |_: &Connect, domain: &Handle| Ok(domain.qemu_monitor_command(r#"{"execute":"query-block"}"#, 0)?);
        self.on_domain(name, "query QEMU", Duration::from_secs(5), query)
            .await
            .map(|reply| returned(&reply))
    }

    /// Sends a command to the guest agent. The limit is kept here, since libvirt has waits of its own besides.
    pub async fn guest_command(&self, name: &str, command: Value, limit: Duration) -> Result<Value, HostError> {
        let seconds = limit.as_secs().max(1) as i32;
        let send =
            move |_: &Connect, domain: &Handle| Ok(domain.qemu_agent_command(&command.to_string(), seconds, 0)?);
        self.on_domain(name, "reach the guest agent", limit, send)
            .await
            .map(|reply| returned(&reply))
    }
}

fn returned(reply: &str) -> Value {
    serde_json::from_str::<Value>(reply)
        .ok()
        .and_then(|mut reply| reply.get_mut("return").map(Value::take))
        .unwrap_or_default()
}
