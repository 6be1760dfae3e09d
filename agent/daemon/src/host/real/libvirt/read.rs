//! Reads one domain over a connection. All of this blocks.

use hostler_core::domain::{Definition, Domain, NetworkTags, Pause, State, Volumes, WrittenPath};
use hostler_core::power::{Cause, Sighting};
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::error::Error;
use virt::sys;

use super::failure::{Failure, unless_gone};
use super::{ffi, networks, storage, xml};

fn state_of(domain: &Handle) -> Result<(State, Option<Pause>), Error> {
    let (state, reason) = domain.get_state()?;
    state_from(domain, state, reason as u32)
}

fn state_from(domain: &Handle, state: sys::virDomainState, reason: u32) -> Result<(State, Option<Pause>), Error> {
    Ok(match (state, reason) {
        (sys::VIR_DOMAIN_SHUTOFF, _) if domain.has_managed_save(0)? => (State::Saved, None),
        (sys::VIR_DOMAIN_SHUTOFF, _) => (State::Off, None),
        (sys::VIR_DOMAIN_CRASHED, _) | (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_CRASHED) => {
            (State::Crashed, None)
        }
        (sys::VIR_DOMAIN_SHUTDOWN, _) | (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_SHUTTING_DOWN) => {
            (State::ShuttingDown, None)
        }
        (sys::VIR_DOMAIN_PMSUSPENDED, _) => (State::Suspended, None),
        (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_IOERROR) => (State::Paused, Some(Pause::IoError)),
        // A guest that was restored into a pause has this reason too, and no job.
        (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_MIGRATION) if domain.get_job_info()?.r#type == 0 => {
            (State::Paused, Some(Pause::User))
        }
        (
            sys::VIR_DOMAIN_PAUSED,
            sys::VIR_DOMAIN_PAUSED_MIGRATION
            | sys::VIR_DOMAIN_PAUSED_SAVE
            | sys::VIR_DOMAIN_PAUSED_DUMP
            | sys::VIR_DOMAIN_PAUSED_SNAPSHOT
            | sys::VIR_DOMAIN_PAUSED_STARTING_UP
            | sys::VIR_DOMAIN_PAUSED_POSTCOPY,
        ) => (State::Paused, Some(Pause::Job)),
        (sys::VIR_DOMAIN_PAUSED, _) => (State::Paused, Some(Pause::User)),
        _ => (State::Running, None),
    })
}

pub fn state(connection: &Connect, name: &str) -> Result<(State, Option<Pause>), Failure> {
    let state = Handle::lookup_by_name(connection, name).and_then(|domain| state_of(&domain));
    let state = unless_gone(state.map_err(Failure::from))?;
    Ok(state.unwrap_or((State::Absent, None)))
}

pub fn sighting(connection: &Connect, name: &str) -> Result<Sighting, Failure> {
    let sighting = Handle::lookup_by_name(connection, name).and_then(|domain| sighting_of(&domain));
    let sighting = unless_gone(sighting.map_err(Failure::from))?;
    Ok(sighting.unwrap_or(Sighting::of_state(State::Absent)))
}

fn sighting_of(domain: &Handle) -> Result<Sighting, Error> {
    let (libvirt_state, reason) = domain.get_state()?;
    let (state, pause) = state_from(domain, libvirt_state, reason as u32)?;
    let cause = match (state, pause) {
        (State::Crashed, _) => Cause::Panicked,
        (State::Saved, _) => Cause::Saved,
        (_, Some(Pause::Job)) => Cause::Job,
        _ => cause_of(libvirt_state, reason as u32),
    };
    let run = domain.get_id().filter(|_| state.is_active());
    Ok(Sighting { state, cause, run })
}

/// Each state has its own numbers for its reasons.
fn cause_of(state: sys::virDomainState, reason: u32) -> Cause {
    match (state, reason) {
        (sys::VIR_DOMAIN_RUNNING, sys::VIR_DOMAIN_RUNNING_BOOTED) => Cause::Booted,
        (sys::VIR_DOMAIN_RUNNING, sys::VIR_DOMAIN_RUNNING_RESTORED) => Cause::Restored,
        (sys::VIR_DOMAIN_RUNNING, sys::VIR_DOMAIN_RUNNING_UNPAUSED) => Cause::Unpaused,
        (sys::VIR_DOMAIN_RUNNING, sys::VIR_DOMAIN_RUNNING_WAKEUP) => Cause::Wakeup,
        (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_USER) => Cause::User,
        (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_IOERROR) => Cause::IoError,
        (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_WATCHDOG) => Cause::Watchdog,
        (sys::VIR_DOMAIN_SHUTOFF, sys::VIR_DOMAIN_SHUTOFF_SHUTDOWN) => Cause::Shutdown,
        (sys::VIR_DOMAIN_SHUTOFF, sys::VIR_DOMAIN_SHUTOFF_DESTROYED) => Cause::Destroyed,
        (sys::VIR_DOMAIN_SHUTOFF, sys::VIR_DOMAIN_SHUTOFF_CRASHED) => Cause::Crashed,
        (sys::VIR_DOMAIN_SHUTOFF, sys::VIR_DOMAIN_SHUTOFF_SAVED) => Cause::Saved,
        (sys::VIR_DOMAIN_SHUTOFF, sys::VIR_DOMAIN_SHUTOFF_FAILED) => Cause::Failed,
        (sys::VIR_DOMAIN_RUNNING, sys::VIR_DOMAIN_RUNNING_MIGRATED)
        | (sys::VIR_DOMAIN_SHUTOFF, sys::VIR_DOMAIN_SHUTOFF_MIGRATED) => Cause::Migrated,
        (sys::VIR_DOMAIN_RUNNING, sys::VIR_DOMAIN_RUNNING_FROM_SNAPSHOT)
        | (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_FROM_SNAPSHOT)
        | (sys::VIR_DOMAIN_SHUTOFF, sys::VIR_DOMAIN_SHUTOFF_FROM_SNAPSHOT) => Cause::Snapshot,
        _ => Cause::Unknown,
    }
}

/// Also finds where the definition's storage volumes lie. One whose path is odd stays unknown.
fn parse(connection: &Connect, xml: &str) -> Result<Definition, Failure> {
    let definition = Definition::parse(xml)?;
    let mut volumes = Volumes::new();
    for volume in definition.drives.iter().filter_map(|drive| drive.volume.as_ref()) {
        if let Some(WrittenPath::Plain(path)) = storage::volume_path(connection, volume) {
            volumes.insert(volume.clone(), path);
        }
    }
    Ok(definition.with_volumes(volumes))
}

pub fn persistent_definition(connection: &Connect, domain: &Handle) -> Result<Definition, Failure> {
    parse(connection, &xml::persistent(domain)?)
}

/// The live definition of an active domain, and the saved one of any other.
pub fn current_definition(connection: &Connect, name: &str) -> Result<Definition, Failure> {
    let domain = Handle::lookup_by_name(connection, name)?;
    parse(connection, &xml::current(&domain)?)
}

fn live_definition(connection: &Connect, domain: &Handle, state: State) -> Result<Option<Definition>, Failure> {
    let xml = match state {
        State::Off | State::Absent => return Ok(None),
        // A damaged image has no readable definition, and must not keep a Stop from discarding it.
        State::Saved => ffi::saved_image_xml(domain).or_else(|_| xml::current(domain))?,
        _ => xml::current(domain)?,
    };
    let live = parse(connection, &xml)?;
    let mut network_tags = NetworkTags::new();
    for name in live.vlan_networks() {
        if let Some(network) = networks::describe(connection, &name) {
            network_tags.insert(name, network.own_tags);
        }
    }
    Ok(Some(live.with_network_tags(network_tags)))
}

pub fn domain(connection: &Connect, name: &str) -> Result<Domain, Failure> {
    let domain = Handle::lookup_by_name(connection, name)?;
    let (mut state, mut pause) = state_of(&domain)?;
    let mut live = live_definition(connection, &domain, state)?;
    if state.is_active() && live.as_ref().is_some_and(|live| live.run.is_none()) {
        // It stopped between the two calls.
        (state, pause) = state_of(&domain)?;
        live = live_definition(connection, &domain, state)?;
    }
    Ok(Domain {
        state,
        pause,
        live,
        persistent: persistent_definition(connection, &domain)?,
        is_persistent: domain.is_persistent()?,
        autostart: domain.get_autostart()?,
        snapshots: ffi::snapshot_count(&domain)?,
    })
}
