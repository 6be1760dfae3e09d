//! An outline of every domain, without fetching the definitions that have not changed.
//!
//! libvirt's events cannot tell which have: they arrive late, and there is none for a snapshot that moves a disk. But
//! libvirt writes each definition to a file before the call that changed it returns, so its folders tell.
//!
//! The files are never the source, and count only as far as they have been seen to match what libvirt says. A domain
//! whose files do not match is in doubt, and is fetched every time. While one is, all domains are listed every time too.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::units::{Size, Span};
use tokio::sync::Mutex;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

use super::connection::Failure;
use super::folders::{Folders, Watch};
use super::outline::{Outline, Power, Surveyed};
use super::pools::VolumePaths;
use super::{Libvirt, READ, read};
use crate::host::real::HostError;

const LIMIT: Duration = READ.saturating_mul(4);
/// How many definitions are fetched at a time. libvirtd serves five calls of one connection.
const FETCHERS: usize = 4;

/// A domain in a listing.
pub struct Listed {
    pub name: Arc<str>,
    pub state: State,
    pub cpus: u32,
    pub memory: Size,
}

/// A name, and its domain if there is one.
type Named = (String, Option<(Handle, Power)>);

#[derive(Default)]
pub struct Survey {
    folders: Option<Folders>,
    watch: Option<Watch>,
    /// Those of the pool when the watch began. A new libvirtd may read the same files differently.
    losses: u64,
    /// A running guest's files have matched, so the folders are those of this libvirt.
    proven: bool,
    in_doubt: BTreeSet<String>,
    /// The stopped domains that had snapshots last time.
    revertible: HashSet<String>,
    domains: BTreeMap<Arc<str>, Arc<Surveyed>>,
}

impl Survey {
    pub fn new(uri: &str) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            folders: Folders::of(uri),
            ..Self::default()
        }))
    }

    /// Brings `domains` up to date with every change that libvirt has completed.
    fn refresh(&mut self, connection: &Connect) -> Result<(), Failure> {
        let revertible = names(
            connection,
            sys::VIR_CONNECT_LIST_DOMAINS_HAS_SNAPSHOT | sys::VIR_CONNECT_LIST_DOMAINS_INACTIVE,
        )?;
        let mut changed = self
            .watch
            .as_ref()
            .and_then(Watch::changed)
            .unwrap_or_else(|| self.begin_anew());
        // A revert that fails to boot the guest keeps the snapshot's definition, and writes no file.
        changed.extend(revertible.iter().cloned());
        changed.extend(std::mem::replace(&mut self.revertible, revertible));
        let folders_tell_all = self.proven && self.in_doubt.is_empty();
        // Each stays in doubt until it has been fetched, so a call that fails loses none.
        self.in_doubt.extend(changed.iter().cloned());
        if folders_tell_all {
            let named = |name: String| read::unless_gone(find(connection, &name)).map(|found| (name, found));
            self.update(&changed.into_iter().map(named).collect::<Result<Vec<_>, _>>()?)?;
            if self.in_doubt.is_empty() {
                return Ok(());
            }
        }
        let saved = names(connection, sys::VIR_CONNECT_LIST_DOMAINS_MANAGEDSAVE)?;
        let mut unlisted: BTreeSet<String> = self.domains.keys().map(ToString::to_string).collect();
        unlisted.extend(self.in_doubt.iter().cloned());
        let mut outdated = Vec::new();
        for domain in connection.list_all_domains(0)? {
            let name = domain.get_name()?;
            let power = power_of(&domain, || Ok(saved.contains(&name)))?;
            unlisted.remove(&name);
            if self.in_doubt.contains(&name) || self.domains.get(&*name).is_none_or(|known| known.power != power) {
                outdated.push((name, Some((domain, power))));
            }
        }
        outdated.extend(unlisted.into_iter().map(|name| (name, None)));
        self.update(&outdated)
    }

    /// Forgets all that is known, and gives the domains that have files.
    fn begin_anew(&mut self) -> BTreeSet<String> {
        let watch = self.folders.as_ref().map(Folders::watch);
        if let Some(Err(error)) = &watch {
            tracing::debug!("cannot watch libvirt's folders, so every definition is fetched: {error}");
        }
        let (watch, names) = watch.and_then(Result::ok).unzip();
        *self = Self {
            folders: self.folders.take(),
            watch,
            losses: self.losses,
            ..Self::default()
        };
        names.unwrap_or_default()
    }

    /// Fetches these domains, and forgets those that are gone.
    fn update(&mut self, outdated: &[Named]) -> Result<(), Failure> {
        self.in_doubt.extend(outdated.iter().map(|(name, _)| name.clone()));
        tracing::debug!(domains = outdated.len(), "fetching definitions");
        let look_at = |share: &[Named]| {
            share
                .iter()
                .map(|named| look(self.watch.as_ref(), named))
                .collect::<Vec<_>>()
        };
        let looks = std::thread::scope(|scope| {
            // A thread is worth starting only for a good many.
            let mut shares = outdated.chunks(outdated.len().div_ceil(FETCHERS).max(16));
            let own = shares.next().unwrap_or_default();
            let others: Vec<_> = shares.map(|share| scope.spawn(|| look_at(share))).collect();
            let join = |thread: ScopedJoinHandle<_>| thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            look_at(own)
                .into_iter()
                .chain(others.into_iter().flat_map(join))
                .collect::<Vec<_>>()
        });
        for ((name, _), look) in outdated.iter().zip(looks) {
            let Look {
                domain,
                matches,
                proves,
            } = look?;
            match domain {
                Some(domain) => self.domains.insert(domain.name.clone(), domain.into()),
                None => self.domains.remove(&**name),
            };
            self.proven |= proves;
            if matches {
                self.in_doubt.remove(name);
            }
        }
        Ok(())
    }
}

struct Look {
    domain: Option<Surveyed>,
    matches: bool,
    /// It matches with a file in the folder of saved definitions and one in that of live ones.
    proves: bool,
}

fn look(watch: Option<&Watch>, (name, found): &Named) -> Result<Look, Failure> {
    let files = watch.and_then(|watch| watch.files(name, matches!(found, Some((_, Power::Saved)))).ok());
    let count = files
        .as_ref()
        .map(|files| files.saved.iter().chain(&files.live).count());
    let fetched = found
        .as_ref()
        .map(|(domain, power)| Surveyed::fetch(domain, *power, files.as_ref()));
    Ok(match read::unless_gone(fetched.transpose())?.flatten() {
        Some((domain, matches)) => Look {
            domain: Some(domain),
            matches,
            proves: matches && count == Some(2),
        },
        // libvirtd loads any definition that it finds, under the name that is written inside.
        None => Look {
            domain: None,
            matches: count == Some(0),
            proves: false,
        },
    })
}

fn power_of(domain: &Handle, is_saved: impl FnOnce() -> Result<bool, Failure>) -> Result<Power, Failure> {
    Ok(match domain.get_id() {
        Some(_) => Power::Active,
        None if is_saved()? => Power::Saved,
        None => Power::Off,
    })
}

fn find(connection: &Connect, name: &str) -> Result<(Handle, Power), Failure> {
    let domain = Handle::lookup_by_name(connection, name)?;
    power_of(&domain, || Ok(domain.has_managed_save(0)?)).map(|power| (domain, power))
}

fn names(connection: &Connect, filter: u32) -> Result<HashSet<String>, Failure> {
    Ok(connection
        .list_all_domains(filter)?
        .iter()
        .map(Handle::get_name)
        .collect::<Result<_, _>>()?)
}

impl Libvirt {
    /// Gives `work` all domains as they are now. Callers take turns to refresh, and hold no thread while they wait.
    async fn with_domains<T: Send + 'static>(
        &self,
        what: &str,
        work: impl FnOnce(&Connect, Vec<Arc<Surveyed>>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, HostError> {
        let mut survey = (tokio::time::timeout(LIMIT, self.survey.clone().lock_owned()).await)
            .map_err(|_| HostError::TimedOut(format!("libvirt did not {what} within {}", Span(LIMIT))))?;
        if survey.losses != self.pool.losses() {
            (survey.watch, survey.losses) = (None, self.pool.losses());
        }
        let call = move |connection: &Connect| {
            survey.refresh(connection)?;
            let all = survey.domains.values().cloned().collect();
            drop(survey);
            work(connection, all)
        };
        self.pool.call(what, LIMIT, call).await
    }

    /// Every domain, and where the volumes lie that they name. A domain that has not changed is the same `Arc`.
    pub async fn survey(&self) -> Result<(Vec<Arc<Surveyed>>, VolumePaths), HostError> {
        let take = |connection: &Connect, all: Vec<Arc<Surveyed>>| {
            let outlines = all
                .iter()
                .filter(|domain| domain.has_volumes)
                .flat_map(|domain| domain.outlines());
            let volumes = outlines
                .flat_map(|outline| &outline.drives)
                .filter_map(|drive| drive.volume.as_ref());
            let volumes = VolumePaths::find(connection, volumes);
            Ok((all, volumes))
        };
        self.with_domains("describe the domains", take).await
    }

    pub async fn list(&self) -> Result<Vec<Listed>, HostError> {
        let list = |connection: &Connect, all: Vec<Arc<Surveyed>>| {
            let running = names(connection, sys::VIR_CONNECT_LIST_DOMAINS_RUNNING)?;
            let describe = |domain: &Arc<Surveyed>| {
                let state = match domain.power {
                    Power::Off => State::Off,
                    Power::Saved => State::Saved,
                    Power::Active if running.contains(&*domain.name) => State::Running,
                    Power::Active => read::state_by_name(connection, &domain.name)?.0,
                };
                let Outline { cpus, memory, .. } = *domain
                    .live
                    .as_ref()
                    .filter(|_| state.is_active())
                    .unwrap_or(&domain.saved);
                Ok(Listed {
                    name: domain.name.clone(),
                    state,
                    cpus,
                    memory,
                })
            };
            all.iter().map(describe).collect()
        };
        self.with_domains("list the domains", list).await
    }
}
