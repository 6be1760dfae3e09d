//! Changes to a domain. Each looks first, so it is safe to repeat, and looks again before it reports success.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::{Definition, Domain, Part, Pause, State, Tuning};
use hostler_core::names::HostPath;
use hostler_core::plan::DomainAction;
use hostler_core::policy::{ForcePermit, Method};
use hostler_core::remedy::CommandLine;
use hostler_core::spec::Format;
use hostler_core::text::printable;
use hostler_core::units::{Size, Span};
use tokio::time::Instant;

use super::chains::Chains;
use super::console::{ConsoleLogs, Start};
use super::copies::Copier;
use super::layers::LayerFiles;
use super::libvirt::{Changes, Connections, LibvirtEvents, Monitor, Queries};
use super::volumes::Volumes;
use crate::errors::with_causes;
use crate::host::contract::{MediumChange, Swap, TpmState};
use crate::host::error::{HostError, HostErrorKind};
use crate::host::wait;

/// How long a guest has to let go of a disk.
const UNPLUG_LIMIT: Span = Span::seconds(20);
/// How long a change of state that is under way may take to end.
const SETTLE_LIMIT: Duration = Duration::from_secs(30);
/// The same, for a job that writes the guest's memory.
const SAVE_JOB_LIMIT: Duration = Duration::from_secs(600);
/// How soon after a resume QEMU pauses again if the cause of an I/O error is still there.
const RELAPSE_TIME: Duration = Duration::from_secs(2);
/// How soon a restored QEMU tells libvirt that the guest agent is connected, if it was when the guest was saved.
const RECONNECT_TIME: Duration = Duration::from_secs(1);

pub struct Domains {
    queries: Queries,
    changes: Arc<Changes>,
    monitor: Monitor,
    events: LibvirtEvents,
    logs: ConsoleLogs,
    volumes: Volumes,
    copier: Copier,
    chains: Chains,
}

impl Domains {
    pub fn new(
        uri: &str,
        connections: &Connections,
        events: LibvirtEvents,
        logs: ConsoleLogs,
        volumes: Volumes,
        layers: LayerFiles,
        copier: Copier,
    ) -> Self {
        let changes = Arc::new(Changes::new(uri, connections.clone()));
        Self {
            chains: Chains::new(connections, changes.clone(), layers),
            copier,
            queries: Queries::new(connections.clone()),
            changes,
            monitor: Monitor::new(connections.clone()),
            events,
            logs,
            volumes,
        }
    }

    pub fn chains(&self) -> &Chains {
        &self.chains
    }

    pub async fn change(&self, name: &str, action: &DomainAction, tpm: TpmState) -> Result<(), HostError> {
        // A call that timed out may still take effect, so the state cannot be trusted until that call has ended.
        if !matches!(action, DomainAction::PowerOff(_)) {
            self.changes.await_earlier(name).await?;
        }
        match action {
            DomainAction::Define { xml } => {
                self.changes.define(name, xml).await?;
                check_kept(&Definition::parse(xml)?, &self.existing(name).await?.persistent)
            }
            DomainAction::Redefine(edits) => {
                let redefined = self.changes.redefine(name, edits).await?;
                check_kept(&redefined.sent, &redefined.kept)
            }
            DomainAction::Undefine { uuid } => self.undefine(name, uuid, tpm).await,
            DomainAction::Boot { root } => self.boot(name, root.as_ref()).await,
            DomainAction::Resume => self.resume(name).await,
            DomainAction::Hibernate => self.hibernate(name).await,
            DomainAction::PowerOff(permit) => self.power_off(name, permit).await,
            DomainAction::Plug { target, element } => self.plug(name, target, element).await,
            DomainAction::Unplug { target } => self.unplug(name, target).await,
            DomainAction::Tune(tuning) => self.tune(name, tuning).await,
            DomainAction::Grow { path, format, size } => self.grow(name, path, *format, *size).await,
            DomainAction::BeginCopies(copies) => self.chains.begin_copies(name, copies).await,
            DomainAction::AbortCopies => self.chains.abort_copies(name).await,
            DomainAction::ReplaceState { path, source } => match self.state(name).await? {
                State::Off => self.copier.replace_state(path, source).await,
                state => Err(HostError::failed(format!(
                    "the guest is {state}, so {path} cannot be replaced"
                ))),
            },
        }
    }

    pub async fn ask_to_shut_down(&self, name: &str, method: Method) -> Result<(), HostError> {
        self.changes.ask_to_shut_down(name, method).await
    }

    async fn state(&self, name: &str) -> Result<State, HostError> {
        let (state, _) = self.queries.state(name).await?;
        Ok(state)
    }

    async fn existing(&self, name: &str) -> Result<Domain, HostError> {
        let domain = self.queries.domain(name).await?;
        domain.ok_or_else(|| HostError::failed("the domain has been undefined"))
    }

    /// Whether the guest came to a state for which `wanted` holds within `limit`.
    async fn wait_for(
        &self,
        name: &str,
        limit: Duration,
        wanted: fn(State, Option<Pause>) -> bool,
    ) -> Result<bool, HostError> {
        let is_there = || async {
            let (state, pause) = self.queries.state(name).await?;
            Ok(wanted(state, pause))
        };
        wait::until(self.events.wakeups(), name, Instant::now() + limit, is_there).await
    }

    async fn undefine(&self, name: &str, uuid: &str, tpm: TpmState) -> Result<(), HostError> {
        let domain = self.queries.domain(name).await?;
        // A domain with another UUID is somebody else's.
        let Some(domain) = domain.filter(|domain| domain.persistent.uuid == uuid) else {
            return Ok(());
        };
        match domain.state {
            State::Off => {
                // The log goes first, since nothing names it once the domain is gone.
                let ends_the_workspace = tpm == TpmState::Delete;
                if ends_the_workspace
                    && let Err(error) = self.logs.remove_from_libvirts_folder(&domain.persistent).await
                {
                    tracing::warn!("the console log of `{name}` stays: {}", with_causes(&error));
                }
                self.changes.undefine(name, tpm).await
            }
            state => Err(HostError::failed(format!(
                "the domain is {state}, and cannot be undefined"
            ))),
        }
    }

    async fn boot(&self, name: &str, root: Option<&HostPath>) -> Result<(), HostError> {
        // A boot or a shutdown that an earlier run of the agent began may still be under way.
        let is_settled = |state, pause| state != State::ShuttingDown && pause != Some(Pause::Job);
        self.wait_for(name, SETTLE_LIMIT, is_settled).await?;
        let domain = self.existing(name).await?;
        if !domain.state.is_active() {
            self.start_qemu(name, &domain).await?;
        }
        self.resume(name).await?;
        if domain.state == State::Saved && domain.current().has_agent_channel {
            self.set_clock(name).await?;
        }
        match (root, self.queries.running(name).await?) {
            (Some(root), Some(live)) if !live.refers_to(root) => {
                Err(HostError::failed(format!("the guest runs, and not on its root {root}")))
            }
            _ => Ok(()),
        }
    }

    /// A restored guest's clock goes on from the moment at which it was saved. One that cannot be set fails no boot.
    async fn set_clock(&self, name: &str) -> Result<(), HostError> {
        let is_connected = || async {
            let live = self.queries.running(name).await?;
            Ok(live.is_some_and(|live| live.agent_connected))
        };
        let deadline = Instant::now() + RECONNECT_TIME;
        let has_agent = wait::until(self.events.wakeups(), name, deadline, is_connected).await?;
        // libvirt's message quotes the guest, so it is not logged.
        if has_agent && self.changes.set_clock(name).await.is_err() {
            tracing::warn!("the guest agent of `{name}` did not set its clock after the wake");
        }
        Ok(())
    }

    async fn start_qemu(&self, name: &str, domain: &Domain) -> Result<(), HostError> {
        let start = match domain.state {
            State::Saved => Start::Restore,
            _ => Start::ColdBoot,
        };
        if let Some(log) = &domain.persistent.console_log {
            self.logs.set_aside(name, log, start).await;
        }
        if start == Start::ColdBoot {
            return self.changes.boot(name).await;
        }
        match self.changes.restore(name).await {
            // The remedy comes after the cause, so the cause becomes part of the message.
            Err(error) if error.kind() == HostErrorKind::Failed => Err(HostError::failed(format!(
                "{}; {} discards the saved memory",
                with_causes(&error),
                CommandLine::hostler("stop", name, &["--force"])
            ))),
            result => result,
        }
    }

    async fn resume(&self, name: &str) -> Result<(), HostError> {
        let (state, pause) = self.queries.state(name).await?;
        match state {
            State::Running => return Ok(()),
            State::Suspended => {
                self.changes.wake(name).await?;
                self.wait_for(name, SETTLE_LIMIT, |state, _| state != State::Suspended)
                    .await?;
            }
            State::Paused => {
                self.monitor.check_responsive(name).await?;
                self.changes.resume(name).await?;
                if pause == Some(Pause::IoError) {
                    self.wait_for(name, RELAPSE_TIME, |state, _| state != State::Running)
                        .await?;
                }
            }
            _ => {}
        }
        let (state, pause) = self.queries.state(name).await?;
        wait::check_running(state, pause)
    }

    async fn hibernate(&self, name: &str) -> Result<(), HostError> {
        // An earlier run of the agent may have begun to save the memory.
        self.wait_for(name, SAVE_JOB_LIMIT, |_, pause| pause != Some(Pause::Job))
            .await?;
        if self.state(name).await?.is_active() {
            self.monitor.check_responsive(name).await?;
            self.changes.save_memory(name).await?;
        }
        match self.state(name).await? {
            State::Saved => Ok(()),
            state => Err(HostError::failed(format!(
                "the guest's memory was not saved, and it is {state}"
            ))),
        }
    }

    async fn power_off(&self, name: &str, permit: &ForcePermit) -> Result<(), HostError> {
        let called = match self.state(name).await? {
            State::Absent | State::Off => return Ok(()),
            State::Saved => self.changes.discard_memory(name, permit).await,
            _ => self.changes.cut_power(name, permit).await,
        };
        // The call fails if the guest went off just before it, and can succeed while QEMU lives on.
        let limit = if called.is_ok() {
            SETTLE_LIMIT
        } else {
            Duration::from_secs(1)
        };
        let is_off = |state, _| matches!(state, State::Absent | State::Off);
        if self.wait_for(name, limit, is_off).await? {
            return Ok(());
        }
        called?;
        Err(HostError::failed("QEMU has not ended"))
    }

    async fn plug(&self, name: &str, target: &str, element: &str) -> Result<(), HostError> {
        let mut wanted = Definition::parse(&format!("<domain><devices>{element}</devices></domain>"))?;
        let wanted_path = wanted.drives.pop().and_then(|drive| drive.path);
        let lacks_it = |live: Definition| live.drive(target).is_none_or(|drive| drive.path != wanted_path);
        // A guest that has stopped meanwhile finds the disk in the persistent definition.
        if self.queries.running(name).await?.is_some_and(lacks_it) {
            self.monitor.check_responsive(name).await?;
            self.changes.attach(name, element).await?;
        }
        if self.queries.running(name).await?.is_some_and(lacks_it) {
            return Err(HostError::failed(format!(
                "libvirt accepted {target}, and the guest does not have it"
            )));
        }
        Ok(())
    }

    async fn unplug(&self, name: &str, target: &str) -> Result<(), HostError> {
        let Some(live) = self.queries.running(name).await? else {
            return Ok(());
        };
        let Some(element) = live.elements(&Part::drive(target))?.pop() else {
            return Ok(());
        };
        self.monitor.check_responsive(name).await?;
        let deadline = Instant::now() + UNPLUG_LIMIT.0;
        // It is asked once: QEMU may reject a second request, and a guest may take it for a change of mind.
        let asked = match self.changes.detach(name, &element).await {
            Err(error) if error.kind() == HostErrorKind::Unreachable => return Err(error),
            asked => asked,
        };
        let is_gone = || async {
            let live = self.queries.running(name).await?;
            Ok(live.is_none_or(|live| live.drive(target).is_none()))
        };
        if wait::until(self.events.wakeups(), name, deadline, is_gone).await? {
            return Ok(());
        }
        asked?;
        Err(HostError::timed_out(format!(
            "the guest did not let go of {target} within {UNPLUG_LIMIT}, and may still do so; \
             unmount it and try again"
        )))
    }

    async fn tune(&self, name: &str, wanted: &Tuning) -> Result<(), HostError> {
        let Some(present) = self.other_tuning(name, wanted).await? else {
            return Ok(());
        };
        self.monitor.check_responsive(name).await?;
        let subject = &wanted.subject;
        self.changes
            .tune(name, subject, wanted.parameters_from(&present))
            .await?;
        if self.other_tuning(name, wanted).await?.is_some() {
            return Err(HostError::failed(format!(
                "libvirt accepted {subject}, and the guest has others"
            )));
        }
        Ok(())
    }

    /// What the guest has in place of `wanted`. `None` too if it has stopped meanwhile, or no longer has the device.
    async fn other_tuning(&self, name: &str, wanted: &Tuning) -> Result<Option<Tuning>, HostError> {
        let live = self.queries.running(name).await?;
        let present = live.and_then(|live| live.tuning_of(&wanted.subject));
        Ok(present.filter(|present| present != wanted))
    }

    async fn grow(&self, name: &str, path: &HostPath, format: Format, size: Size) -> Result<(), HostError> {
        if self.volumes.size_of(path, format).await? >= size {
            return Ok(());
        }
        let live = self.queries.running(name).await?;
        let drive = live
            .iter()
            .flat_map(Definition::disks)
            .find(|drive| drive.path.as_ref() == Some(path));
        match drive {
            Some(drive) => {
                self.monitor.check_responsive(name).await?;
                self.changes.resize(name, &drive.target, size.0).await?;
            }
            None => self.volumes.resize(path, format, size).await?,
        }
        if self.volumes.size_of(path, format).await? < size {
            return Err(HostError::failed(format!("{path} has not grown to {size}")));
        }
        Ok(())
    }

    pub async fn change_medium(&self, name: &str, change: &MediumChange<'_>) -> Result<Swap, HostError> {
        // A guest may open its tray just after libvirt has given up on it, so an open tray gets a second try.
        let mut called = Ok(());
        for _ in 0..2 {
            if self.is_loaded(name, change).await? {
                return Ok(Swap::Done);
            }
            self.monitor.check_responsive(name).await?;
            called = self.changes.change_medium(name, change.element, change.force).await;
            let was_refused = called
                .as_ref()
                .is_err_and(|error| error.kind() == HostErrorKind::Failed);
            if was_refused && !change.force && self.is_tray_locked(name, change.drive).await? {
                return Ok(Swap::TrayLocked);
            }
        }
        if self.is_loaded(name, change).await? {
            return Ok(Swap::Done);
        }
        called?;
        Err(HostError::failed(format!(
            "the medium in {} has not changed",
            change.drive
        )))
    }

    /// With no guest, the persistent definition decides, so the medium counts as loaded.
    async fn is_loaded(&self, name: &str, change: &MediumChange<'_>) -> Result<bool, HostError> {
        let Some(live) = self.queries.running(name).await? else {
            return Ok(true);
        };
        Ok(live.drive(change.drive).is_some_and(|drive| drive.holds(change.file)))
    }

    async fn is_tray_locked(&self, name: &str, drive: &str) -> Result<bool, HostError> {
        let Some(live) = self.queries.running(name).await? else {
            return Ok(false);
        };
        let locked = self.locked_trays(name, &live).await;
        Ok(locked.is_some_and(|locked| locked.contains(drive)))
    }

    /// It is empty too if QEMU does not say, as one before 6.0 does not.
    pub async fn save_blockers(&self, name: &str) -> Vec<String> {
        let status = self.monitor.query_migrate(name).await.unwrap_or_default();
        let reasons = status["blocked-reasons"].as_array().into_iter().flatten();
        reasons.filter_map(|reason| reason.as_str()).map(printable).collect()
    }

    /// The drives whose trays the guest holds shut. `None` if QEMU does not say.
    pub async fn locked_trays(&self, name: &str, live: &Definition) -> Option<BTreeSet<String>> {
        let devices = self.monitor.query_block(name).await.ok()?;
        // QEMU names a device by its alias, or by a path that ends in it.
        let locked_aliases: Vec<&str> = devices
            .as_array()?
            .iter()
            .filter(|device| device["locked"] == true)
            .filter_map(|device| device["qdev"].as_str()?.rsplit('/').next())
            .collect();
        let locked = live.drives.iter().filter(|drive| {
            drive
                .alias
                .as_deref()
                .is_some_and(|alias| locked_aliases.contains(&alias))
        });
        Some(locked.map(|drive| drive.target.clone()).collect())
    }
}

fn check_kept(sent: &Definition, kept: &Definition) -> Result<(), HostError> {
    if !sent.agrees_with(kept) {
        return Err(HostError::failed(
            "the persistent definition is not the one that was sent; is another tool changing it?",
        ));
    }
    Ok(())
}
