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

use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

use super::failure::{Failure, unless_gone};
use super::folders::{Files, Folders, Watch};
use super::outline::{Power, SurveyedDomain};

/// How many definitions are fetched at a time. libvirtd serves five calls of one connection.
const FETCHERS: usize = 4;
/// A thread is worth starting only for this many definitions.
const SMALLEST_BATCH: usize = 16;

/// A name whose outline must be fetched again.
struct Outdated {
    name: String,
    /// `None` if libvirt has no domain of that name.
    found: Option<FoundDomain>,
}

struct FoundDomain {
    handle: Handle,
    power: Power,
}

struct Fetched {
    domain: Option<SurveyedDomain>,
    /// libvirt's files hold what libvirt said.
    files_match: bool,
    /// They match with a file in the folder of persistent definitions and one in that of live ones.
    proves_folders: bool,
}

#[derive(Default)]
pub struct OutlineCache {
    folders: Option<Folders>,
    watch: Option<Watch>,
    /// How often libvirtd had gone away when the watch began.
    disconnections: u64,
    /// A running guest's files have matched, so the folders are those of this libvirt.
    folders_proven: bool,
    in_doubt: BTreeSet<String>,
    /// The stopped domains that had snapshots last time.
    revertible: HashSet<String>,
    domains: BTreeMap<Arc<str>, Arc<SurveyedDomain>>,
}

impl OutlineCache {
    pub fn new(uri: &str) -> Self {
        Self {
            folders: Folders::of(uri),
            ..Self::default()
        }
    }

    /// Every domain in the order of the names, with every change that libvirt has completed. Blocks.
    pub fn current(&mut self, connection: &Connect, disconnections: u64) -> Result<Vec<Arc<SurveyedDomain>>, Failure> {
        // A new libvirtd may read the same files differently.
        if self.disconnections != disconnections {
            self.disconnections = disconnections;
            self.watch = None;
        }
        self.refresh(connection)?;
        Ok(self.domains.values().cloned().collect())
    }

    fn refresh(&mut self, connection: &Connect) -> Result<(), Failure> {
        let changed = self.changed_names(connection)?;
        let folders_tell_all = self.folders_proven && self.in_doubt.is_empty();
        // Each stays in doubt until it has been fetched, so a call that fails loses none.
        self.in_doubt.extend(changed.iter().cloned());
        if folders_tell_all {
            let mut outdated = Vec::new();
            for name in changed {
                let found = unless_gone(find(connection, &name))?;
                outdated.push(Outdated { name, found });
            }
            self.update(&outdated)?;
            if self.in_doubt.is_empty() {
                return Ok(());
            }
        }
        let outdated = self.outdated_in_listing(connection)?;
        self.update(&outdated)
    }

    /// The domains that may have changed since the last call, as far as the folders tell.
    fn changed_names(&mut self, connection: &Connect) -> Result<BTreeSet<String>, Failure> {
        let filter = sys::VIR_CONNECT_LIST_DOMAINS_HAS_SNAPSHOT | sys::VIR_CONNECT_LIST_DOMAINS_INACTIVE;
        let revertible = names_of_domains(connection, filter)?;
        let mut changed = match self.watch.as_ref().and_then(Watch::changed) {
            Some(changed) => changed,
            None => self.begin_anew(),
        };
        // A revert that fails to boot the guest keeps the snapshot's definition, and writes no file.
        changed.extend(self.revertible.drain());
        changed.extend(revertible.iter().cloned());
        self.revertible = revertible;
        Ok(changed)
    }

    /// Lists all domains. Gives those that are new, gone, in doubt or in another state of power.
    fn outdated_in_listing(&self, connection: &Connect) -> Result<Vec<Outdated>, Failure> {
        let saved = names_of_domains(connection, sys::VIR_CONNECT_LIST_DOMAINS_MANAGEDSAVE)?;
        let mut unlisted: BTreeSet<String> = self.domains.keys().map(ToString::to_string).collect();
        unlisted.extend(self.in_doubt.iter().cloned());
        let mut outdated = Vec::new();
        for handle in connection.list_all_domains(0)? {
            let name = handle.get_name()?;
            let power = power_of(&handle, || Ok(saved.contains(&name)))?;
            unlisted.remove(&name);
            let known_power = self.domains.get(&*name).map(|known| known.power());
            if self.in_doubt.contains(&name) || known_power != Some(power) {
                let found = Some(FoundDomain { handle, power });
                outdated.push(Outdated { name, found });
            }
        }
        outdated.extend(unlisted.into_iter().map(|name| Outdated { name, found: None }));
        Ok(outdated)
    }

    /// Forgets all that is known, and gives the domains that have files.
    fn begin_anew(&mut self) -> BTreeSet<String> {
        *self = Self {
            folders: self.folders.take(),
            disconnections: self.disconnections,
            ..Self::default()
        };
        let Some(folders) = &self.folders else {
            return BTreeSet::new();
        };
        match folders.watch() {
            Ok((watch, names)) => {
                self.watch = Some(watch);
                names
            }
            Err(error) => {
                tracing::debug!("cannot watch libvirt's folders, so every definition is fetched: {error}");
                BTreeSet::new()
            }
        }
    }

    /// Fetches these domains, and forgets those that are gone.
    fn update(&mut self, outdated: &[Outdated]) -> Result<(), Failure> {
        self.in_doubt.extend(outdated.iter().map(|entry| entry.name.clone()));
        tracing::debug!(domains = outdated.len(), "fetching definitions");
        let results = fetch_all(self.watch.as_ref(), outdated);
        for (entry, fetched) in outdated.iter().zip(results) {
            let fetched = fetched?;
            match fetched.domain {
                Some(domain) => self.domains.insert(domain.name().clone(), Arc::new(domain)),
                None => self.domains.remove(&*entry.name),
            };
            self.folders_proven |= fetched.proves_folders;
            if fetched.files_match {
                self.in_doubt.remove(&entry.name);
            }
        }
        Ok(())
    }
}

/// The results are in the order of `outdated`.
fn fetch_all(watch: Option<&Watch>, outdated: &[Outdated]) -> Vec<Result<Fetched, Failure>> {
    let fetch_batch = |batch: &[Outdated]| -> Vec<_> { batch.iter().map(|entry| fetch(watch, entry)).collect() };
    let batch_size = outdated.len().div_ceil(FETCHERS).max(SMALLEST_BATCH);
    let mut batches = outdated.chunks(batch_size);
    let first_batch = batches.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let threads: Vec<_> = batches.map(|batch| scope.spawn(|| fetch_batch(batch))).collect();
        let mut results = fetch_batch(first_batch);
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    })
}

fn fetch(watch: Option<&Watch>, outdated: &Outdated) -> Result<Fetched, Failure> {
    let has_save_image = outdated.found.as_ref().is_some_and(|found| found.power == Power::Saved);
    let files = watch.and_then(|watch| watch.files(&outdated.name, has_save_image).ok());
    let definition_files = files.as_ref().map(Files::definition_count);
    let fetched = match &outdated.found {
        Some(found) => unless_gone(SurveyedDomain::fetch(&found.handle, found.power, files.as_ref()))?,
        None => None,
    };
    Ok(match fetched {
        Some((domain, files_match)) => Fetched {
            domain: Some(domain),
            files_match,
            proves_folders: files_match && definition_files == Some(2),
        },
        // libvirtd loads any definition that it finds, under the name that is written inside.
        None => Fetched {
            domain: None,
            files_match: definition_files == Some(0),
            proves_folders: false,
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

fn find(connection: &Connect, name: &str) -> Result<FoundDomain, Failure> {
    let handle = Handle::lookup_by_name(connection, name)?;
    let power = power_of(&handle, || Ok(handle.has_managed_save(0)?))?;
    Ok(FoundDomain { handle, power })
}

/// `filter` is a set of libvirt's flags for listing. Blocks.
pub fn names_of_domains(connection: &Connect, filter: u32) -> Result<HashSet<String>, Failure> {
    let domains = connection.list_all_domains(filter)?;
    domains.iter().map(|domain| Ok(domain.get_name()?)).collect()
}
