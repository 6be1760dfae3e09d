//! Answers questions about all domains at once, from outlines that are brought up to date for each question.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::State;
use tokio::sync::Mutex;
use virt::connect::Connect;
use virt::sys;

use super::cache::{OutlineCache, names_of_domains};
use super::connections::{self, Connections};
use super::events::LibvirtEvents;
use super::failure::Failure;
use super::outline::{Power, SurveyedDomain};
use super::read;
use super::storage::VolumePaths;
use crate::host::contract::ListedDomain;
use crate::host::error::HostError;

const LIMIT: Duration = Duration::from_secs(60);

pub struct Survey {
    /// A domain that has not changed since the last survey is the same `Arc`.
    pub domains: Vec<Arc<SurveyedDomain>>,
    /// Where the volumes lie that they name.
    pub volumes: VolumePaths,
}

#[derive(Clone)]
pub struct Surveyor {
    connections: Connections,
    events: LibvirtEvents,
    cache: Arc<Mutex<OutlineCache>>,
}

impl Surveyor {
    pub fn new(uri: &str, connections: Connections, events: LibvirtEvents) -> Self {
        Self {
            connections,
            events,
            cache: Arc::new(Mutex::new(OutlineCache::new(uri))),
        }
    }

    pub async fn survey(&self) -> Result<Survey, HostError> {
        self.with_domains("describe the domains", survey).await
    }

    /// Fetches every definition, and neither uses the cache nor holds it up.
    pub async fn survey_afresh(&self) -> Result<Survey, HostError> {
        let call = |connection: &Connect| {
            let domains = OutlineCache::default().current(connection, 0)?;
            survey(connection, domains)
        };
        self.connections.call("describe the domains", LIMIT, call).await
    }

    /// In the order of the names.
    pub async fn list(&self) -> Result<Vec<ListedDomain>, HostError> {
        self.with_domains("list the domains", list).await
    }

    /// Gives `work` all domains as they are now. Callers take turns to refresh, and hold no thread while they wait.
    async fn with_domains<T: Send + 'static>(
        &self,
        action: &'static str,
        work: fn(&Connect, Vec<Arc<SurveyedDomain>>) -> Result<T, Failure>,
    ) -> Result<T, HostError> {
        let waiting = self.cache.clone().lock_owned();
        let Some(mut cache) = self.connections.within(LIMIT, waiting).await? else {
            return Err(connections::overdue(action, LIMIT));
        };
        let disconnections = self.events.disconnections();
        let call = move |connection: &Connect| {
            let domains = cache.current(connection, disconnections)?;
            drop(cache);
            work(connection, domains)
        };
        self.connections.call(action, LIMIT, call).await
    }
}

fn survey(connection: &Connect, domains: Vec<Arc<SurveyedDomain>>) -> Result<Survey, Failure> {
    let volumes = domains
        .iter()
        .filter(|domain| domain.has_volumes())
        .flat_map(|domain| domain.outlines())
        .flat_map(|outline| &outline.drives)
        .filter_map(|drive| drive.volume.as_ref());
    let volumes = VolumePaths::find(connection, volumes);
    Ok(Survey { domains, volumes })
}

fn list(connection: &Connect, domains: Vec<Arc<SurveyedDomain>>) -> Result<Vec<ListedDomain>, Failure> {
    let running = names_of_domains(connection, sys::VIR_CONNECT_LIST_DOMAINS_RUNNING)?;
    let mut listed = Vec::with_capacity(domains.len());
    for domain in domains {
        let name = domain.name().clone();
        let state = match domain.power() {
            Power::Off => State::Off,
            Power::Saved => State::Saved,
            Power::Active if running.contains(&*name) => State::Running,
            Power::Active => {
                let (state, _) = read::state(connection, &name)?;
                state
            }
        };
        let outline = domain.outline_in(state);
        listed.push(ListedDomain {
            name,
            uuid: domain.uuid().clone(),
            state,
            cpus: outline.cpus,
            memory: outline.memory,
        });
    }
    Ok(listed)
}
