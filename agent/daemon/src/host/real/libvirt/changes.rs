//! The calls that change a domain.
//!
//! A call that libvirt does not answer cannot be cancelled. A change that timed out keeps its domain's turn until it
//! really ends, so that it cannot land in the middle of a later one. Only cutting the power goes ahead regardless.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hostler_core::domain::{Definition, Edit, Tunable};
use hostler_core::policy::{ForcePermit, Method};
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::domain_snapshot::DomainSnapshot;
use virt::error::Error;
use virt::sys;

use super::connections::{Connections, READ_LIMIT};
use super::failure::Failure;
use super::folders::{Folders, Kept};
use super::{read, tuning, undefine};
use crate::host::contract::TpmState;
use crate::host::error::HostError;
use crate::keyed::{KeyedLocks, Turn};

/// libvirt itself waits up to 30 s for a domain that is busy.
pub(super) const CHANGE_LIMIT: Duration = Duration::from_secs(60);
const BOOT_LIMIT: Duration = Duration::from_secs(300);
/// Saving or restoring takes as long as the guest's memory takes to write, and a guest may be as slow to shut down.
const LONG_LIMIT: Duration = Duration::from_secs(3600);

/// libvirt gives a guest agent 5 s to show that it listens.
const CLOCK_LIMIT: Duration = Duration::from_secs(8);

/// Whose turn a lock stands for. A domain that Hostler does not manage may have any name.
#[derive(PartialEq, Eq, Hash)]
struct DomainName(String);

pub struct Redefined {
    pub sent: Definition,
    /// What libvirt made of it.
    pub kept: Definition,
}

pub struct Changes {
    connections: Connections,
    turns: KeyedLocks<DomainName>,
    /// `None` for a libvirt on another host.
    folders: Option<Folders>,
}

impl Changes {
    pub fn new(uri: &str, connections: Connections) -> Self {
        Self {
            connections,
            turns: KeyedLocks::default(),
            folders: Folders::of(uri),
        }
    }

    /// Waits until no earlier change of the domain is under way.
    pub async fn await_earlier(&self, name: &str) -> Result<(), HostError> {
        self.turn(name).await?;
        Ok(())
    }

    async fn turn(&self, name: &str) -> Result<Turn, HostError> {
        let waiting = self.turns.exclusive(DomainName(name.to_owned()));
        let turn = self.connections.within(READ_LIMIT, waiting).await?;
        turn.ok_or_else(|| {
            HostError::timed_out("an earlier change of the domain has not ended; `stop --force` ends it")
        })
    }

    /// Makes a call in the domain's turn. The blocking thread holds the turn, since it may outlive this future.
    async fn in_turn<T: Send + 'static>(
        &self,
        name: &str,
        action: &'static str,
        limit: Duration,
        work: impl FnOnce(&Connect) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, HostError> {
        let turn = self.turn(name).await?;
        let work_in_turn = move |connection: &Connect| {
            let result = work(connection);
            drop(turn);
            result
        };
        self.connections.call(action, limit, work_in_turn).await
    }

    /// Makes one call on a domain that exists, in its turn.
    pub(super) async fn change<T: 'static>(
        &self,
        name: &str,
        action: &'static str,
        limit: Duration,
        call: impl FnOnce(&Handle) -> Result<T, Error> + Send + 'static,
    ) -> Result<(), HostError> {
        self.in_turn(name, action, limit, on_domain(name, call)).await
    }

    /// `work`, followed by a flush that makes its change outlast a power cut. A call that fails may have changed it too.
    fn flushing<T, Work: FnOnce(&Connect) -> Result<T, Failure>>(
        &self,
        kept: Kept,
        work: Work,
    ) -> impl FnOnce(&Connect) -> Result<T, Failure> + use<T, Work> {
        let folders = self.folders.clone();
        move |connection: &Connect| {
            let result = work(connection);
            // The change stands in any case, and an agent that is not root may be unable to open libvirt's folder.
            if let Some(folders) = folders
                && let Err(error) = folders.flush(kept)
            {
                tracing::warn!(%error, ?kept, "cannot flush libvirt's folder, so a power cut may undo this change");
            }
            result
        }
    }

    async fn change_definition<T: Send + 'static>(
        &self,
        name: &str,
        action: &'static str,
        work: impl FnOnce(&Connect) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, HostError> {
        let work = self.flushing(Kept::Definitions, work);
        self.in_turn(name, action, CHANGE_LIMIT, work).await
    }

    async fn change_saved_memory<T: 'static>(
        &self,
        name: &str,
        action: &'static str,
        limit: Duration,
        call: impl FnOnce(&Handle) -> Result<T, Error> + Send + 'static,
    ) -> Result<(), HostError> {
        let work = self.flushing(Kept::SavedMemory, on_domain(name, call));
        self.in_turn(name, action, limit, work).await
    }

    pub async fn define(&self, name: &str, xml: &str) -> Result<(), HostError> {
        let xml = xml.to_owned();
        let define = move |connection: &Connect| {
            Handle::define_xml(connection, &xml)?;
            Ok(())
        };
        self.change_definition(name, "define the domain", define).await
    }

    /// Edits the persistent definition as it is now.
    pub async fn redefine(&self, name: &str, edits: &[Edit]) -> Result<Redefined, HostError> {
        let own_name = name.to_owned();
        let edits = edits.to_vec();
        let redefine = move |connection: &Connect| {
            let before = Handle::lookup_by_name(connection, &own_name)?;
            let sent = read::persistent_definition(connection, &before)?.edited(&edits)?;
            let after = Handle::define_xml(connection, sent.xml())?;
            let kept = read::persistent_definition(connection, &after)?;
            Ok(Redefined { sent, kept })
        };
        self.change_definition(name, "change the definition", redefine).await
    }

    /// Switches a running guest's drives to the overlays that `xml` names. libvirt keeps no record of it.
    pub async fn switch_to_overlays(&self, name: &str, xml: String) -> Result<(), HostError> {
        let flags = sys::VIR_DOMAIN_SNAPSHOT_CREATE_DISK_ONLY
            | sys::VIR_DOMAIN_SNAPSHOT_CREATE_ATOMIC
            | sys::VIR_DOMAIN_SNAPSHOT_CREATE_NO_METADATA
            | sys::VIR_DOMAIN_SNAPSHOT_CREATE_REUSE_EXT;
        let switch = on_domain(name, move |domain| DomainSnapshot::create_xml(domain, &xml, flags));
        self.change_definition(name, "switch to the overlays", switch).await
    }

    pub async fn undefine(&self, name: &str, tpm: TpmState) -> Result<(), HostError> {
        let own_name = name.to_owned();
        let work = move |connection: &Connect| undefine::undefine(connection, &own_name, tpm);
        self.change_definition(name, "undefine the domain", work).await
    }

    pub async fn boot(&self, name: &str) -> Result<(), HostError> {
        self.change(name, "boot the guest", BOOT_LIMIT, Handle::create).await
    }

    /// Starts a guest from its saved memory.
    pub async fn restore(&self, name: &str) -> Result<(), HostError> {
        self.change_saved_memory(name, "restore the guest", LONG_LIMIT, Handle::create)
            .await
    }

    pub async fn resume(&self, name: &str) -> Result<(), HostError> {
        self.change(name, "resume the guest", CHANGE_LIMIT, Handle::resume)
            .await
    }

    pub async fn wake(&self, name: &str) -> Result<(), HostError> {
        let wake = |domain: &Handle| domain.pm_wakeup(0);
        self.change(name, "wake the guest", CHANGE_LIMIT, wake).await
    }

    pub async fn save_memory(&self, name: &str) -> Result<(), HostError> {
        let save = |domain: &Handle| domain.managed_save(sys::VIR_DOMAIN_SAVE_RUNNING);
        self.change_saved_memory(name, "save the guest's memory", LONG_LIMIT, save)
            .await
    }

    pub async fn discard_memory(&self, name: &str, _: &ForcePermit) -> Result<(), HostError> {
        let discard = |domain: &Handle| domain.managed_save_remove(0);
        self.change_saved_memory(name, "discard the saved memory", CHANGE_LIMIT, discard)
            .await
    }

    /// libvirt's "graceful" flag is of no use here: it only means a politer signal to QEMU.
    pub async fn cut_power(&self, name: &str, _: &ForcePermit) -> Result<(), HostError> {
        let destroy = |_: &Connect, domain: &Handle| Ok(domain.destroy()?);
        self.connections
            .call_on_domain(name, "cut the power", CHANGE_LIMIT, destroy)
            .await
    }

    /// Always one explicit method: left to itself, libvirt may wait a minute for the agent before it tries ACPI.
    /// With the agent, it returns only when the guest is down.
    pub async fn ask_to_shut_down(&self, name: &str, method: Method) -> Result<(), HostError> {
        let flag = match method {
            Method::Agent => sys::VIR_DOMAIN_SHUTDOWN_GUEST_AGENT,
            Method::Acpi => sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN,
        };
        let ask = move |_: &Connect, domain: &Handle| {
            domain.shutdown_flags(flag)?;
            Ok(())
        };
        self.connections
            .call_on_domain(name, "ask the guest to shut down", LONG_LIMIT, ask)
            .await
    }

    pub async fn attach(&self, name: &str, element: &str) -> Result<(), HostError> {
        let xml = element.to_owned();
        let attach = move |domain: &Handle| domain.attach_device_flags(&xml, sys::VIR_DOMAIN_AFFECT_LIVE);
        self.change(name, "hot-plug the disk", CHANGE_LIMIT, attach).await
    }

    /// Only asks: success does not mean that the guest has let go.
    pub async fn detach(&self, name: &str, element: &str) -> Result<(), HostError> {
        let xml = element.to_owned();
        let detach = move |domain: &Handle| domain.detach_device_flags(&xml, sys::VIR_DOMAIN_AFFECT_LIVE);
        self.change(name, "unplug the disk", CHANGE_LIMIT, detach).await
    }

    pub async fn change_medium(&self, name: &str, element: &str, force: bool) -> Result<(), HostError> {
        let xml = element.to_owned();
        let mut flags = sys::VIR_DOMAIN_AFFECT_LIVE;
        if force {
            flags |= sys::VIR_DOMAIN_DEVICE_MODIFY_FORCE;
        }
        let update = move |domain: &Handle| domain.update_device_flags(&xml, flags);
        self.change(name, "change the medium", CHANGE_LIMIT, update).await
    }

    pub async fn tune(
        &self,
        name: &str,
        subject: &Tunable,
        parameters: BTreeMap<String, u64>,
    ) -> Result<(), HostError> {
        let subject = subject.clone();
        let tune = move |domain: &Handle| tuning::set(domain, &subject, &parameters);
        self.change(name, "change the guest's limits", CHANGE_LIMIT, tune).await
    }

    /// Has the guest agent set the guest's clock to the host's. It takes no turn, since a guest may never answer.
    pub async fn set_clock(&self, name: &str) -> Result<(), HostError> {
        let set = |_: &Connect, domain: &Handle| {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            domain.set_time(now.as_secs() as i64, now.subsec_nanos() as i32, 0)?;
            Ok(())
        };
        self.connections
            .call_on_domain(name, "set the guest's clock", CLOCK_LIMIT, set)
            .await
    }

    pub async fn resize(&self, name: &str, drive: &str, bytes: u64) -> Result<(), HostError> {
        let drive = drive.to_owned();
        let resize = move |domain: &Handle| domain.block_resize(&drive, bytes, sys::VIR_DOMAIN_BLOCK_RESIZE_BYTES);
        self.change(name, "grow the disk", CHANGE_LIMIT, resize).await
    }
}

/// Makes `call` on the domain of that name. What it returns on success is of no interest.
fn on_domain<T, Call: FnOnce(&Handle) -> Result<T, Error>>(
    name: &str,
    call: Call,
) -> impl FnOnce(&Connect) -> Result<(), Failure> + use<T, Call> {
    let name = name.to_owned();
    move |connection: &Connect| {
        let domain = Handle::lookup_by_name(connection, &name)?;
        call(&domain)?;
        Ok(())
    }
}
