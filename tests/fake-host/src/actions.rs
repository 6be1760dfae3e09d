//! What each domain action does, with the waits of the real host. Each looks first, so it is safe to repeat.

use std::time::Duration;

use hostler_core::capabilities::selinux;
use hostler_core::domain::{Pause, State};
use hostler_core::names::HostPath;
use hostler_core::plan::DomainAction;
use hostler_core::policy::Method;
use hostler_core::units::Span;
use hostlerd::host::wait::check_running;
use hostlerd::host::{HostError, TpmState};

use crate::machine::{Guest, Machine, chains, console, devices, layers};
use crate::shared::Shared;

/// How long a boot waits for a shutdown or a job of libvirt's to end.
const SETTLE: Duration = Duration::from_secs(30);
/// How long a guest has to let go of a disk.
const UNPLUG: Span = Span::seconds(20);
/// How long libvirt waits for a guest whose agent it has asked to shut down.
const AGENT_SHUTDOWN: Duration = Duration::from_secs(60);

pub async fn apply(shared: &Shared, name: &str, action: &DomainAction, tpm: TpmState) -> Result<(), HostError> {
    match action {
        DomainAction::Define { xml } => shared.call(|machine| machine.domains.define(xml)).await,
        DomainAction::Redefine(edits) => shared.call(|machine| machine.domains.redefine(name, edits)).await,
        DomainAction::Undefine { uuid } => shared.call(|machine| undefine(machine, name, uuid, tpm)).await,
        DomainAction::Boot { root } => {
            let is_settled = |machine: &Machine| {
                let (state, pause) = machine.domains.state(name);
                state != State::ShuttingDown && pause != Some(Pause::Job)
            };
            shared.wait_until(SETTLE, is_settled).await?;
            shared.call(|machine| boot(machine, name, root.as_ref())).await
        }
        DomainAction::Resume => shared.call(|machine| resume(machine, name)).await,
        DomainAction::Hibernate => shared.call(|machine| hibernate(machine, name)).await,
        DomainAction::PowerOff(_) => {
            let cut_power = |machine: &mut Machine| {
                machine.domains.cut_power(name);
                Ok(())
            };
            shared.call(cut_power).await
        }
        DomainAction::Plug { target, element } => {
            shared
                .call(|machine| devices::plug(&mut machine.domains, &machine.files, name, target, element))
                .await
        }
        DomainAction::BeginCopies(copies) => shared.call(|machine| chains::begin_copies(machine, name, copies)).await,
        // Copies take no time here.
        DomainAction::AbortCopies => shared.call(|_| Ok(())).await,
        DomainAction::ReplaceState { path, source } => {
            let replace = |machine: &mut Machine| match machine.domains.state(name).0 {
                State::Off => layers::replace_state(&mut machine.files, &machine.store, path, source),
                state => Err(HostError::failed(format!(
                    "the guest is {state}, so {path} cannot be replaced"
                ))),
            };
            shared.call(replace).await
        }
        DomainAction::Unplug { target } => unplug(shared, name, target).await,
        DomainAction::Tune(tuning) => {
            shared
                .call(|machine| devices::tune(&mut machine.domains, name, tuning))
                .await
        }
        DomainAction::Grow { path, format, size } => {
            shared
                .call(|machine| devices::grow(&machine.domains, &mut machine.files, name, path, *format, *size))
                .await
        }
    }
}

/// A domain with another UUID is somebody else's, and stays.
fn undefine(machine: &mut Machine, name: &str, uuid: &str, tpm: TpmState) -> Result<(), HostError> {
    let domain = machine.domains.get(name);
    let own = domain.filter(|domain| domain.definition.uuid == uuid);
    match own.map(|domain| domain.state()) {
        None => Ok(()),
        Some(State::Off) => {
            if let Some(log) = selinux::console_log(uuid).filter(|_| tpm == TpmState::Delete) {
                console::remove(&mut machine.files, &log);
            }
            machine.domains.undefine(name, tpm)
        }
        Some(state) => Err(HostError::failed(format!(
            "the domain is {state}, and cannot be undefined"
        ))),
    }
}

fn boot(machine: &mut Machine, name: &str, root: Option<&HostPath>) -> Result<(), HostError> {
    let domain = machine.domains.existing(name)?;
    let state = domain.state();
    if !state.is_active() {
        if let Some(log) = &domain.definition.console_log {
            console::set_aside(&mut machine.files, log, state == State::Saved);
        }
        machine.domains.start(&mut machine.files, name)?;
    }
    resume(machine, name)?;
    let guest = machine.domains.active_guest_mut(name)?;
    match root {
        Some(root) if !guest.definition().refers_to(root) => {
            Err(HostError::failed(format!("the guest runs, and not on its root {root}")))
        }
        _ => Ok(()),
    }
}

fn resume(machine: &mut Machine, name: &str) -> Result<(), HostError> {
    let (state, pause) = machine.domains.state(name);
    // QEMU pauses again at once while the disk is still full.
    let is_stuck = pause == Some(Pause::IoError) && machine.files.free().0 == 0;
    if matches!(state, State::Paused | State::Suspended) && !is_stuck {
        return machine.domains.enter(name, State::Running, None);
    }
    check_running(state, pause)
}

fn hibernate(machine: &mut Machine, name: &str) -> Result<(), HostError> {
    match machine.domains.state(name).0 {
        State::Saved => Ok(()),
        State::Running | State::Paused => machine.domains.save(name),
        state => Err(HostError::failed(format!(
            "the guest's memory was not saved, and it is {state}"
        ))),
    }
}

async fn unplug(shared: &Shared, name: &str, target: &str) -> Result<(), HostError> {
    shared
        .call(|machine| devices::ask_to_unplug(&mut machine.domains, name, target))
        .await?;
    let is_gone = |machine: &Machine| {
        let guest = machine.domains.active_guest(name);
        guest.is_none_or(|guest| guest.definition().drive(target).is_none())
    };
    if shared.wait_until(UNPLUG.0, is_gone).await? {
        return Ok(());
    }
    Err(HostError::timed_out(format!(
        "the guest did not let go of {target} within {UNPLUG}, and may still do so; \
         unmount it and try again"
    )))
}

pub async fn ask_to_shut_down(shared: &Shared, name: &str, method: Method) -> Result<(), HostError> {
    shared.call(|machine| send_request(machine, name, method)).await?;
    if method == Method::Acpi {
        return Ok(());
    }
    let is_down = |machine: &Machine| machine.domains.active_guest(name).is_none();
    if shared.wait_until(AGENT_SHUTDOWN, is_down).await? {
        return Ok(());
    }
    Err(cannot_ask("the guest agent did not shut the guest down"))
}

fn send_request(machine: &mut Machine, name: &str, method: Method) -> Result<(), HostError> {
    let guest = machine.domains.active_guest_mut(name)?;
    if guest.state() != State::Running {
        return Err(cannot_ask("the domain is not running"));
    }
    if method == Method::Agent && !guest.agent_answers() {
        return Err(cannot_ask("the guest agent is not connected"));
    }
    // A machine without ACPI has no button, and libvirt reports success all the same.
    if method == Method::Agent || guest.definition().has_acpi {
        guest.hear_shutdown_request();
    }
    machine.domains.counts_mut(name).shutdown_requests += 1;
    Ok(())
}

fn cannot_ask(why: &'static str) -> HostError {
    HostError::failed("libvirt cannot ask the guest to shut down").caused_by(why)
}

pub fn refresh_secrets(machine: &mut Machine, name: &str, windows: bool) -> Result<(), HostError> {
    let script = if windows {
        r"C:\ProgramData\Hostler\refresh.ps1"
    } else {
        "/etc/hostler/refresh"
    };
    let guest = machine.domains.active_guest(name);
    if !guest.is_some_and(|guest| guest.report().agent_connected) {
        return Err(HostError::failed("no guest agent is connected"));
    }
    if guest.is_some_and(|guest| guest.agent_answers() && !guest.behaviour().runs_commands) {
        return Err(HostError::failed("the guest agent has guest-exec disabled"));
    }
    let can_run = |guest: &Guest| guest.agent_answers() && guest.behaviour().takes_secrets;
    if !guest.is_some_and(can_run) {
        return Err(HostError::failed(format!("the guest agent could not run {script}")));
    }
    machine.domains.counts_mut(name).secrets_refreshes += 1;
    Ok(())
}
