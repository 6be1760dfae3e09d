//! What libvirt is asked. None of it talks to QEMU, so a frozen guest holds none of it up.

use std::collections::BTreeMap;

use hostler_core::domain::{Definition, Domain, Pause, State, Volumes};
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::error::{Error, ErrorNumber};
use virt::sys;

use super::connection::Failure;
use super::{Libvirt, READ, ffi, pools};
use crate::host::real::HostError;

/// A domain may vanish between any two calls.
pub fn unless_gone<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(Failure::Libvirt(error)) if error.code() == ErrorNumber::NoDomain => Ok(None),
        other => other.map(Some),
    }
}

fn state_of(domain: &Handle) -> Result<(State, Option<Pause>), Error> {
    let (state, reason) = domain.get_state()?;
    Ok(match (state, reason as u32) {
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

pub fn state_by_name(connection: &Connect, name: &str) -> Result<(State, Option<Pause>), Failure> {
    let state = Handle::lookup_by_name(connection, name).and_then(|domain| state_of(&domain));
    Ok(unless_gone(state.map_err(Failure::from))?.unwrap_or((State::Absent, None)))
}

fn parse(connection: &Connect, xml: &str) -> Result<Definition, Failure> {
    let definition = Definition::parse(xml)?;
    let find = |volume: &(String, String)| Some((volume.clone(), pools::volume_path(connection, volume)?));
    let volumes: Volumes = definition
        .drives
        .iter()
        .filter_map(|drive| drive.volume.as_ref())
        .filter_map(find)
        .collect();
    Ok(definition.with_volumes(volumes))
}

/// Without `SECURE`, defining this again would drop a console password.
pub fn saved_xml(domain: &Handle) -> Result<String, Error> {
    domain.get_xml_desc(sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE)
}

pub fn saved_definition(connection: &Connect, domain: &Handle) -> Result<Definition, Failure> {
    parse(connection, &saved_xml(domain)?)
}

fn live_definition(connection: &Connect, domain: &Handle, state: State) -> Result<Option<Definition>, Failure> {
    match state {
        State::Off | State::Absent => Ok(None),
        // A damaged image has no readable definition, and must not keep a Stop from discarding it.
        State::Saved => parse(
            connection,
            &ffi::saved_image_xml(domain).or_else(|_| domain.get_xml_desc(0))?,
        )
        .map(Some),
        _ => parse(connection, &domain.get_xml_desc(0)?).map(Some),
    }
}

fn observe(connection: &Connect, name: &str) -> Result<Domain, Failure> {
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
        saved: saved_definition(connection, &domain)?,
        persistent: domain.is_persistent()?,
        autostart: domain.get_autostart()?,
        snapshots: ffi::snapshot_count(&domain)?,
    })
}

pub fn element_text<'a>(document: &'a roxmltree::Document, parent: &str, name: &str) -> impl Iterator<Item = &'a str> {
    let is_wanted = move |node: &roxmltree::Node| {
        node.has_tag_name(name) && node.parent().is_some_and(|it| it.has_tag_name(parent))
    };
    document.descendants().filter(is_wanted).filter_map(|node| node.text())
}

impl Libvirt {
    pub async fn domain(&self, name: &str) -> Result<Option<Domain>, HostError> {
        let name = name.to_owned();
        self.pool
            .call("describe the domain", READ, move |connection| {
                unless_gone(observe(connection, &name))
            })
            .await
    }

    /// Two calls, where [`Libvirt::domain`] takes seven. Only the XML of an active domain has an id.
    pub async fn running(&self, name: &str) -> Result<Option<Definition>, HostError> {
        let name = name.to_owned();
        let read = move |connection: &Connect| {
            let live = || parse(connection, &Handle::lookup_by_name(connection, &name)?.get_xml_desc(0)?);
            Ok(unless_gone(live())?.filter(|live| live.run.is_some()))
        };
        self.pool.call("describe the guest", READ, read).await
    }

    pub async fn state(&self, name: &str) -> Result<(State, Option<Pause>), HostError> {
        let name = name.to_owned();
        self.pool
            .call("tell the domain's state", READ, move |connection| {
                state_by_name(connection, &name)
            })
            .await
    }

    /// Whether each network is active. `None` if this libvirt has no network driver.
    pub async fn networks(&self) -> Result<Option<BTreeMap<String, bool>>, HostError> {
        let list = |connection: &Connect| {
            let networks = connection.list_all_networks(0).ok();
            Ok(networks.map(|all| {
                all.iter()
                    .filter_map(|it| Some((it.get_name().ok()?, it.is_active().ok()?)))
                    .collect()
            }))
        };
        self.pool.call("list the networks", READ, list).await
    }

    /// The user and group that libvirt runs QEMU as, if it changes them.
    pub async fn qemu_ids(&self) -> Result<Option<(u32, u32)>, HostError> {
        let xml = self.capabilities().await?;
        let document = roxmltree::Document::parse(&xml).map_err(hostler_core::domain::XmlError::from)?;
        let ids = |label: &str| {
            let (uid, gid) = label.strip_prefix('+')?.split_once(":+")?;
            Some((uid.parse().ok()?, gid.parse().ok()?))
        };
        Ok(element_text(&document, "secmodel", "baselabel").find_map(ids))
    }

    pub async fn capabilities(&self) -> Result<String, HostError> {
        self.pool
            .call("describe the host", READ * 4, |connection| {
                Ok(connection.get_capabilities()?)
            })
            .await
    }

    /// The addresses that DHCP leases give the domain or, failing that, the host's neighbour table.
    pub async fn leased_addresses(&self, name: &str) -> Result<Vec<(String, String)>, HostError> {
        let name = name.to_owned();
        let read = move |connection: &Connect| {
            let domain = Handle::lookup_by_name(connection, &name)?;
            let sources = [
                sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE,
                sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP,
            ];
            Ok(sources
                .into_iter()
                .flat_map(|source| ffi::addresses(&domain, source).unwrap_or_default())
                .collect())
        };
        self.pool.call("tell the domain's addresses", READ, read).await
    }
}
