//! Changes to a domain. Each looks first, so it is safe to repeat, and looks again before it reports success.

use std::collections::BTreeSet;
use std::time::Duration;

use hostler_core::domain::{Definition, Domain, Part, Pause, State};
use hostler_core::names::HostPath;
use hostler_core::plan::DomainAction;
use hostler_core::policy::ForcePermit;
use hostler_core::spec::Format;
use hostler_core::units::{Size, Span};
use tokio::sync::broadcast::{Receiver, error::RecvError};
use tokio::time::{Instant, timeout_at};

use super::libvirt::Wakeup;
use super::{Host, HostError, console, probe, tool};

/// How long a guest has to let go of a disk.
const UNPLUG: Span = Span::seconds(20);
const SETTLE: Duration = Duration::from_secs(30);

pub enum Swap {
    Done,
    TrayLocked,
}

fn failed<T>(message: impl Into<String>) -> Result<T, HostError> {
    Err(HostError::Failed(message.into()))
}

/// Waits until something happens to the domain, or until `until`.
pub async fn woken(wakeups: &mut Receiver<Wakeup>, name: &str, until: Instant) {
    let concerns = |wakeup: &Wakeup| wakeup.domain.as_deref().is_none_or(|domain| domain == name);
    let next = async {
        while !matches!(
            wakeups.recv().await.as_ref().map(concerns),
            Ok(true) | Err(RecvError::Lagged(_) | RecvError::Closed)
        ) {}
    };
    let _ = timeout_at(until, next).await;
}

impl Host {
    /// Asks `holds` at each of the domain's events until `deadline`, and once a second in case an event is lost.
    async fn wait_until<F>(&self, name: &str, deadline: Instant, holds: impl Fn() -> F) -> Result<bool, HostError>
    where
        F: Future<Output = Result<bool, HostError>>,
    {
        let mut wakeups = self.libvirt.wakeups();
        while !holds().await? {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            woken(
                &mut wakeups,
                name,
                deadline.min(Instant::now() + Duration::from_secs(1)),
            )
            .await;
        }
        Ok(true)
    }

    /// Whether the guest reached a state for which `wanted` holds before `deadline`.
    pub async fn wait_for_state(
        &self,
        name: &str,
        deadline: Instant,
        wanted: fn(State) -> bool,
    ) -> Result<bool, HostError> {
        self.wait_until(name, deadline, || async {
            Ok(wanted(self.libvirt.state(name).await?.0))
        })
        .await
    }

    async fn existing(&self, name: &str) -> Result<Domain, HostError> {
        self.libvirt
            .domain(name)
            .await?
            .map_or_else(|| failed("the domain has been undefined"), Ok)
    }

    /// The definition of the guest that runs, if one does.
    pub async fn running(&self, name: &str) -> Result<Option<Definition>, HostError> {
        self.libvirt.running(name).await
    }

    /// `keep_tpm` is for an undefine that does not end the workspace.
    pub async fn apply_to_domain(&self, name: &str, action: &DomainAction, keep_tpm: bool) -> Result<(), HostError> {
        // A look says nothing while a change that timed out may still land.
        if !matches!(action, DomainAction::PowerOff(_)) {
            self.libvirt.turn(name).await?;
        }
        match action {
            DomainAction::Define { xml } => {
                self.libvirt.define(name, xml).await?;
                check_kept(&Definition::parse(xml)?, &self.existing(name).await?.saved)
            }
            DomainAction::Redefine(edits) => self
                .libvirt
                .redefine(name, edits)
                .await
                .and_then(|(sent, kept)| check_kept(&sent, &kept)),
            DomainAction::Undefine { uuid } => {
                match self
                    .libvirt
                    .domain(name)
                    .await?
                    .filter(|domain| domain.saved.uuid == *uuid)
                {
                    None => Ok(()),
                    Some(domain) if domain.state == State::Off => self.libvirt.undefine(name, keep_tpm).await,
                    Some(domain) => failed(format!("the domain is {}, and cannot be undefined", domain.state)),
                }
            }
            DomainAction::Boot { root } => self.boot(name, root.as_ref()).await,
            DomainAction::Resume => self.resume(name).await,
            DomainAction::Hibernate => self.hibernate(name).await,
            DomainAction::PowerOff(permit) => self.power_off(name, permit).await,
            DomainAction::Plug { target, element } => self.plug(name, target, element).await,
            DomainAction::Unplug { target } => self.unplug(name, target).await,
            DomainAction::Grow { path, format, size } => self.grow(name, path, *format, *size).await,
        }
    }

    async fn boot(&self, name: &str, root: Option<&HostPath>) -> Result<(), HostError> {
        // A boot or a shutdown that an earlier run of the agent began may still be under way.
        let settled = || async {
            Ok(!matches!(
                self.libvirt.state(name).await?,
                (State::ShuttingDown, _) | (_, Some(Pause::Job))
            ))
        };
        self.wait_until(name, Instant::now() + SETTLE, settled).await?;
        let domain = self.existing(name).await?;
        if !domain.state.is_active() {
            let restoring = domain.state == State::Saved;
            if let Some(log) = domain.saved.console_log.as_ref().filter(|log| self.owns_log(name, log)) {
                // A full disk is no reason not to boot.
                let _ = self
                    .on_disk("keep", log, move |log| console::set_aside(log, restoring))
                    .await;
            }
            self.libvirt
                .create(name, restoring)
                .await
                .map_err(|error| match error {
                    HostError::Failed(why) if restoring => {
                        HostError::Failed(format!("{why}; `stop --force` discards the saved memory"))
                    }
                    other => other,
                })?;
        }
        self.resume(name).await?;
        match (root, self.running(name).await?) {
            (Some(root), Some(live)) if !live.refers_to(root) => {
                failed(format!("the guest runs, and not on its root {root}"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the log lies in a folder that Hostler made.
    pub(super) fn owns_log(&self, name: &str, log: &HostPath) -> bool {
        log.is_under(&self.site.state_dir) || log.ends_with(&format!("/hostler-{name}/console.log"))
    }

    async fn resume(&self, name: &str) -> Result<(), HostError> {
        match self.libvirt.state(name).await? {
            (State::Running, _) => return Ok(()),
            (State::Suspended, _) => {
                self.libvirt.wake(name).await?;
                self.wait_for_state(name, Instant::now() + SETTLE, |state| state != State::Suspended)
                    .await?;
            }
            (State::Paused, pause) => {
                self.libvirt.check_responsive(name).await?;
                self.libvirt.resume(name).await?;
                if pause == Some(Pause::IoError) {
                    // QEMU tries the failed request again at once, and pauses again if the cause is still there.
                    self.wait_for_state(name, Instant::now() + Duration::from_secs(2), |state| {
                        state != State::Running
                    })
                    .await?;
                }
            }
            _ => {}
        }
        check_running(self.libvirt.state(name).await?)
    }

    async fn hibernate(&self, name: &str) -> Result<(), HostError> {
        let settled = || async { Ok(self.libvirt.state(name).await?.1 != Some(Pause::Job)) };
        self.wait_until(name, Instant::now() + SETTLE * 20, settled).await?;
        if self.libvirt.state(name).await?.0.is_active() {
            self.libvirt.check_responsive(name).await?;
            self.libvirt.save(name).await?;
        }
        match self.libvirt.state(name).await?.0 {
            State::Saved => Ok(()),
            state => failed(format!("the guest's memory was not saved, and it is {state}")),
        }
    }

    pub async fn power_off(&self, name: &str, permit: &ForcePermit) -> Result<(), HostError> {
        let result = match self.libvirt.state(name).await?.0 {
            State::Absent | State::Off => return Ok(()),
            State::Saved => self.libvirt.discard_memory(name, permit).await,
            _ => self.libvirt.destroy(name, permit).await,
        };
        // The call fails if the guest went off just before it, and can succeed while QEMU lives on.
        let patience = if result.is_ok() { SETTLE } else { Duration::from_secs(1) };
        match self
            .wait_for_state(name, Instant::now() + patience, |state| {
                matches!(state, State::Absent | State::Off)
            })
            .await?
        {
            true => Ok(()),
            false => result.and_then(|()| failed("QEMU has not ended")),
        }
    }

    async fn plug(&self, name: &str, target: &str, element: &str) -> Result<(), HostError> {
        let wanted = Definition::parse(&format!("<domain><devices>{element}</devices></domain>"))?
            .drives
            .pop()
            .and_then(|it| it.path);
        let has_it = |live: &Definition| live.drive(target).is_some_and(|drive| drive.path == wanted);
        // A guest that has stopped meanwhile finds the disk in the saved definition.
        if self.running(name).await?.is_some_and(|live| !has_it(&live)) {
            self.libvirt.check_responsive(name).await?;
            self.libvirt.attach(name, element).await?;
        }
        match self.running(name).await? {
            Some(live) if !has_it(&live) => {
                failed(format!("libvirt accepted {target}, and the guest does not have it"))
            }
            _ => Ok(()),
        }
    }

    async fn unplug(&self, name: &str, target: &str) -> Result<(), HostError> {
        let Some(live) = self.running(name).await? else {
            return Ok(());
        };
        let Some(element) = live.elements(&Part::drive(target))?.pop() else {
            return Ok(());
        };
        self.libvirt.check_responsive(name).await?;
        let deadline = Instant::now() + UNPLUG.0;
        // Asked once: QEMU may reject a second request, and a guest may take it for a change of mind.
        let asked = self.libvirt.detach(name, &element).await;
        let gone = || async {
            Ok(self
                .running(name)
                .await?
                .is_none_or(|live| live.drive(target).is_none()))
        };
        if !matches!(asked, Err(HostError::Unreachable(_))) && self.wait_until(name, deadline, gone).await? {
            return Ok(());
        }
        asked?;
        Err(HostError::TimedOut(format!(
            "the guest did not let go of {target} within {UNPLUG}, and may still do so; unmount it and try again, or pass --next-boot"
        )))
    }

    async fn grow(&self, name: &str, path: &HostPath, format: Format, size: Size) -> Result<(), HostError> {
        let size_now = || self.on_disk("read", path, move |path| probe::size_of(path, format));
        if size_now().await? >= size.0 {
            return Ok(());
        }
        let live = self.running(name).await?;
        match live
            .iter()
            .flat_map(Definition::disks)
            .find(|drive| drive.path.as_ref() == Some(path))
        {
            Some(drive) => {
                self.libvirt.check_responsive(name).await?;
                self.libvirt.resize(name, &drive.target, size.0).await?;
            }
            None => {
                let bytes = size.0.to_string();
                tool::run(
                    "qemu-img",
                    &[&"resize", &"-q", &"-f", &format.as_str(), &path.as_path(), &bytes],
                    SETTLE * 4,
                )
                .await?;
            }
        }
        if size_now().await? >= size.0 {
            Ok(())
        } else {
            failed(format!("{path} has not grown to {size}"))
        }
    }

    /// Whether the guest's drive holds `file`. With no guest, the saved definition decides, so it counts as loaded.
    pub async fn is_loaded(&self, name: &str, target: &str, file: Option<&HostPath>) -> Result<bool, HostError> {
        Ok(self
            .running(name)
            .await?
            .is_none_or(|live| live.drive(target).is_some_and(|drive| drive.holds(file))))
    }

    pub async fn change_medium(
        &self,
        name: &str,
        target: &str,
        file: Option<&HostPath>,
        element: &str,
        force: bool,
    ) -> Result<Swap, HostError> {
        // A guest may open its tray just after libvirt has given up on it, so an open tray gets a second try.
        let mut result = Ok(());
        for _ in 0..2 {
            if self.is_loaded(name, target, file).await? {
                return Ok(Swap::Done);
            }
            self.libvirt.check_responsive(name).await?;
            result = self.libvirt.change_medium(name, element, force).await;
            if let (Err(HostError::Failed(_)), false, Some(live)) = (&result, force, self.running(name).await?)
                && self
                    .locked_trays(name, &live)
                    .await
                    .is_some_and(|locked| locked.contains(target))
            {
                return Ok(Swap::TrayLocked);
            }
        }
        match self.is_loaded(name, target, file).await? {
            true => Ok(Swap::Done),
            false => result.and_then(|()| failed(format!("the medium in {target} has not changed"))),
        }
    }

    pub async fn locked_trays(&self, name: &str, live: &Definition) -> Option<BTreeSet<String>> {
        let drives = self.libvirt.query_block(name).await.ok()?;
        let locked: Vec<_> = drives
            .as_array()?
            .iter()
            .filter(|it| it["locked"] == true)
            .filter_map(|it| it["qdev"].as_str())
            .collect();
        let is_locked = |alias: &String| locked.iter().any(|device| device.rsplit('/').next() == Some(alias));
        Some(
            live.drives
                .iter()
                .filter(|drive| drive.alias.as_ref().is_some_and(is_locked))
                .map(|drive| drive.target.clone())
                .collect(),
        )
    }
}

fn check_kept(sent: &Definition, kept: &Definition) -> Result<(), HostError> {
    if sent.agrees_with(kept) {
        Ok(())
    } else {
        failed("the saved definition is not the one that was sent; is another tool changing it?")
    }
}

pub fn check_running(state: (State, Option<Pause>)) -> Result<(), HostError> {
    match state {
        (State::Running, _) => Ok(()),
        (_, Some(Pause::IoError)) => {
            failed("QEMU has paused the guest on an I/O error; a disk's host filesystem is full or failing")
        }
        (state, _) => failed(format!("the guest is {state}, not running")),
    }
}
