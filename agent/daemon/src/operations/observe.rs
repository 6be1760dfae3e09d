//! Gathers what the planner asks for.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{join_all, try_join_all};
use hostler_core::domain::State;
use hostler_core::facts;
use hostler_core::names::{HostPath, Name};
use hostler_core::observed::{Inventory, ObservedWorkspace, World};
use hostler_core::plan::wanted::{self, Look};
use hostler_core::plan::{rules, snapshot};
use hostler_core::policy::Hook;
use hostler_core::problem::Problem;
use hostler_core::record::{Record, Shelf};
use hostler_core::request::{Command, Request, Task, Verb};
use hostler_policy::PluginSet;

use super::{Agent, Handle};
use crate::access::Caller;
use crate::keyed::Turn;

type Looks = BTreeMap<HostPath, Look>;

impl Agent {
    /// Everything but the store, which [`Agent::observe_store`] adds at the last moment.
    pub(super) async fn observe(
        &self,
        request: &Request,
        names: BTreeSet<Name>,
        caller: &Caller,
        plugins: &PluginSet,
        turns: Option<&mut Vec<Turn>>,
    ) -> Result<World, Problem> {
        let observed = try_join_all(names.into_iter().map(|name| self.observe_workspace(request, name))).await?;
        let (workspaces, looks): (Vec<ObservedWorkspace>, Vec<Looks>) = observed.into_iter().unzip();
        let mut world = World {
            workspaces,
            ..World::default()
        };
        if let (Some(turns), [seen]) = (turns, &world.workspaces[..]) {
            // Two operations that want one disk or address take turns, so the second finds the first in the inventory.
            for (key, shared) in new_claims(request, seen) {
                turns.push(if shared {
                    self.turns.shared(key.to_owned()).await
                } else {
                    self.turns.exclusive(key.to_owned()).await
                });
            }
        }
        let needs_inventory = request.verb() == Verb::ImagePrune
            || world
                .workspaces
                .iter()
                .any(|seen| wanted::needs_inventory(request, seen));
        // A change of a disk never boots a guest.
        let needs_networks =
            needs_inventory && !matches!(request.verb(), Verb::AttachDisk | Verb::DetachDisk | Verb::ResizeDisk);
        let others = async {
            if needs_inventory {
                // A recovered operation holds no turn for its disks, so what it will commit counts as a claim. It is
                // read first, since an operation commits its record before it lets go of its plan.
                let mut records = self.records_to_come();
                records.extend(self.journal.records());
                world.inventory = self.host.inventory(records).await?;
            }
            if needs_networks {
                world.networks = self.host.networks().await?;
                world.default_nic = self.settings.default_nic(world.networks.as_ref());
            }
            Ok::<(), Problem>(())
        };
        let insides = world.workspaces.iter_mut().zip(&looks);
        let insides: Vec<_> = insides
            .map(|(seen, looks)| self.host.add_filesystems(looks, &mut seen.files))
            .collect();
        tokio::join!(others, join_all(insides)).0?;
        for seen in &mut world.workspaces {
            self.observe_image(request, seen, &world.inventory).await?;
        }
        if world.workspaces.iter().any(|seen| seen.current_record().is_none()) {
            world.known_names = self.known_names(caller);
        }
        if plugins.has_hook(Hook::Admit) {
            world.peers = Some(self.peers().await?);
        }
        Ok(world)
    }

    pub(super) fn known_names(&self, caller: &Caller) -> Vec<Name> {
        self.journal
            .records()
            .iter()
            .filter(|it| it.is_current() && caller.sees(&it.name))
            .map(|it| it.name.clone())
            .collect()
    }

    pub(super) async fn record_and_domain(&self, name: Name) -> Result<ObservedWorkspace, Problem> {
        let (record, domain) = (self.journal.record(&name), self.host.domain(&name).await?);
        Ok(ObservedWorkspace::new(name, record.as_deref().cloned(), domain))
    }

    /// All but the filesystems of its disks, which are read while the inventory is taken.
    async fn observe_workspace(&self, request: &Request, name: Name) -> Result<(ObservedWorkspace, Looks), Problem> {
        let mut seen = self.record_and_domain(name).await?;
        if wanted::needs_no_files(request) {
            return Ok((seen, Looks::new()));
        }
        let spec = request.task().and_then(Task::spec);
        if let Some(pool) = spec.and_then(|spec| spec.storage.as_ref()?.pool.as_ref()) {
            seen.pool_folder = self.host.pool_folder(pool).await?;
        }
        let looks = wanted::files(self.host.config(), Some(request), &seen);
        seen.files = self.host.inspect(&looks).await?;

        let Some(live) = seen
            .domain
            .as_ref()
            .filter(|domain| domain.state.is_active())
            .and_then(|domain| domain.live.as_ref())
        else {
            return Ok((seen, looks));
        };
        let changes_isos = match request.verb() {
            Verb::IsoPut | Verb::IsoRm | Verb::IsoInsert | Verb::IsoEject => true,
            verb => verb == Verb::Start && spec.is_some_and(|spec| spec.cdroms.is_some()),
        };
        if changes_isos {
            seen.locked_trays = self.host.locked_trays(&seen.name, live).await;
        }
        let ready = spec
            .and_then(|spec| spec.ready.as_ref())
            .or(seen.current_record().and_then(|record| record.spec.ready.as_ref()));
        if let Some(ready) = ready.filter(|_| request.verb() == Verb::Start && seen.state() == State::Running) {
            seen.ready = matches!(self.host.not_ready(&seen.name, live, ready).await, Ok(None));
        }
        Ok((seen, looks))
    }

    async fn observe_image(
        &self,
        request: &Request,
        seen: &mut ObservedWorkspace,
        inventory: &Inventory,
    ) -> Result<(), Problem> {
        let Some(path) = wanted::image_file(request, seen) else {
            return Ok(());
        };
        let Some(mut file) = self
            .host
            .inspect(&BTreeMap::from([(path.clone(), Look::Image)]))
            .await?
            .remove(&path)
        else {
            return Ok(());
        };
        let usable = file.facts.problem.is_none() && file.facts.exists == Some(true);
        // A file that the caller may not name is not read either.
        if usable && rules::check_client_path(self.host.config(), inventory, &file).is_ok() {
            match self.host.digest_of(&path).await {
                Ok(digest) => seen.image_digest = Some(digest),
                Err(error) => file.facts.problem = Some(crate::errors::with_causes(&error)),
            }
        }
        seen.files.insert(path, file);
        Ok(())
    }

    pub(super) async fn observe_store(&self, handle: &Handle, world: &mut World) {
        if wanted::needs_no_files(&handle.request) {
            return;
        }
        world.catalogue = self.journal.catalogue();
        world.stored = self
            .host
            .stored()
            .await
            .into_iter()
            .map(|(key, stored)| (key, stored.size))
            .collect();
        match &handle.request.command {
            Command::PutIso { digest, .. } | Command::PutImage { digest, .. } => {
                world.uploaded = self.host.has_upload(digest).await
            }
            Command::PruneImages { .. } => {
                let images = world
                    .stored
                    .keys()
                    .filter(|(shelf, _)| *shelf == Shelf::Images)
                    .map(|(_, digest)| digest);
                for digest in images {
                    if self.is_promised(Shelf::Images, digest, &handle.id)
                        || self.is_claimed(Shelf::Images, digest, &world.inventory).await
                    {
                        world.images_in_use.insert(digest.clone());
                    }
                }
            }
            _ => {}
        }
    }

    /// Every workspace, for `admit`. Those that running operations are creating or changing count as they will be.
    async fn peers(&self) -> Result<Vec<facts::Workspace>, Problem> {
        let describe = |record: &Record, state, cpus, memory| {
            let recorded = snapshot::recorded(record, Some(state));
            facts::Workspace {
                cpus: recorded.cpus.or(cpus),
                memory: recorded.memory.or(memory),
                ..recorded
            }
        };
        let listing = self.listing().await?;
        let mut peers: Vec<_> = listing
            .iter()
            .map(|(record, it)| describe(record, it.state, it.cpus, it.memory))
            .collect();
        for record in self.records_to_come() {
            match peers.binary_search_by(|peer| peer.name.as_deref().cmp(&Some(&record.name))) {
                Ok(index) => peers[index] = describe(&record, State::Running, peers[index].cpus, peers[index].memory),
                Err(index) => peers.insert(index, describe(&record, State::Running, None, None)),
            }
        }
        Ok(peers)
    }
}

/// The keys of the external disks and MAC addresses that the workspace does not have yet, and whether each may be
/// shared. They are sorted, so that two operations cannot each hold what the other wants.
fn new_claims(request: &Request, seen: &ObservedWorkspace) -> BTreeMap<String, bool> {
    let Some(task) = request.task() else {
        return BTreeMap::new();
    };
    let has = |serial: &str, read_only| {
        seen.current_record()
            .and_then(|it| it.disk(serial))
            .is_some_and(|disk| read_only != Some(false) || !disk.read_only)
    };
    let disks = task
        .disks()
        .iter()
        .filter(|disk| !has(&disk.serial, disk.read_only))
        .filter_map(|disk| {
            Some((
                format!("file {:?}", seen.file(disk.path.as_ref()?).link.id?),
                disk.read_only == Some(true),
            ))
        });
    let macs = task
        .spec()
        .into_iter()
        .flat_map(|spec| spec.networks.iter().flatten())
        .filter_map(|nic| nic.mac.as_ref());
    disks.chain(macs.map(|mac| (format!("mac {mac}"), false))).collect()
}
