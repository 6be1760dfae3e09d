//! Gathers what the planner asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use hostler_core::backup::Manifest;
use hostler_core::capabilities::Capabilities;
use hostler_core::census::Census;
use hostler_core::domain::{Definition, State};
use hostler_core::facts;
use hostler_core::names::{HostPath, Name};
use hostler_core::observed::{Description, File, Inventory, Look, Networks, ObservedWorkspace, World};
use hostler_core::plan::needs::{self, Needs};
use hostler_core::plan::{domain_was_renamed, recorded_facts, rules};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::Record;
use hostler_core::request::{Force, Request, Verb};

use super::descriptions::Descriptions;
use super::identity;
use super::readiness::{Beginning, ReadinessWatch, Verdict};
use super::registry::Registry;
use crate::access::Caller;
use crate::errors::with_causes;
use crate::host::Host;
use crate::journal::Journal;
use crate::settings::Settings;

/// How long a Stop waits for a workspace's folder.
const PROMPT: Duration = Duration::from_secs(1);

type Looks = BTreeMap<HostPath, Look>;

/// A workspace with all but the filesystems of its disks, which are slow to read.
pub struct FirstLook {
    pub workspace: ObservedWorkspace,
    needs: Needs,
    looks: Looks,
    capabilities: Option<Arc<Capabilities>>,
}

/// A workspace's record, with what libvirt says of its domain.
pub struct ListedWorkspace {
    pub record: Arc<Record>,
    pub state: State,
    pub cpus: Option<u32>,
    pub memory: Option<u64>,
}

#[derive(Clone)]
pub struct Observer {
    host: Arc<dyn Host>,
    journal: Journal,
    registry: Registry,
    descriptions: Descriptions,
    settings: Arc<Settings>,
}

impl Observer {
    pub fn new(
        host: Arc<dyn Host>,
        journal: Journal,
        registry: Registry,
        descriptions: Descriptions,
        settings: Arc<Settings>,
    ) -> Self {
        Self {
            host,
            journal,
            registry,
            descriptions,
            settings,
        }
    }

    pub async fn record_and_domain(&self, name: Name) -> Result<ObservedWorkspace, Problem> {
        Ok(identity::record_and_domain(&*self.host, &self.journal, name).await?)
    }

    /// Looks at the paths, filesystems included.
    pub async fn files(&self, looks: &Looks) -> Result<BTreeMap<HostPath, File>, Problem> {
        let mut files = self.host.inspect(looks).await?;
        self.host.add_filesystems(looks, &mut files).await;
        Ok(files)
    }

    /// The workspaces that the caller may know of.
    pub fn known_names(&self, caller: &Caller) -> Vec<Name> {
        let mut records = self.journal.records();
        records.retain(|record| record.is_current() && caller.sees(&record.name));
        records.iter().map(|record| record.name.clone()).collect()
    }

    /// Every workspace, in the order of the names.
    pub async fn list(&self) -> Result<Vec<ListedWorkspace>, Problem> {
        let mut records = self.journal.records();
        records.retain(|record| record.is_current());
        let domains = self.host.list().await?;
        let by_uuid: BTreeMap<&str, _> = domains.iter().map(|domain| (&*domain.uuid, domain)).collect();
        let by_name: BTreeMap<&str, _> = domains.iter().map(|domain| (&*domain.name, domain)).collect();
        let listed = |mut record: Arc<Record>| {
            let domain = by_uuid.get(&*record.uuid).or_else(|| by_name.get(&*record.name));
            let renamed = domain.filter(|domain| *domain.name != *record.name);
            if let Some(new_name) = renamed.and_then(|domain| domain.name.parse().ok()) {
                let problem = domain_was_renamed(&record, &identity::new_name_of(&self.journal, &record, new_name));
                Arc::make_mut(&mut record).needs_repair = Some(problem.message);
            }
            ListedWorkspace {
                state: domain.map_or(State::Absent, |domain| domain.state),
                cpus: domain.map(|domain| domain.cpus),
                memory: domain.map(|domain| domain.memory.0),
                record,
            }
        };
        Ok(records.into_iter().map(listed).collect())
    }

    /// Looks at the request's workspaces, side by side.
    pub async fn first_looks(&self, request: &Request, names: BTreeSet<Name>) -> Result<Vec<FirstLook>, Problem> {
        try_join_all(names.into_iter().map(|name| self.first_look(request, name))).await
    }

    async fn first_look(&self, request: &Request, name: Name) -> Result<FirstLook, Problem> {
        let mut workspace = self.record_and_domain(name).await?;
        self.check_former_name_is_idle(request, &workspace)?;
        let needs = needs::of(request, Some(&workspace));
        workspace.description = if needs.is_urgent {
            self.description_if_prompt(&workspace).await
        } else {
            self.descriptions.observe(&workspace).await
        };
        let mut capabilities = None;
        // A forced Stop waits for nobody, and another goes ahead without the answers.
        if needs.hibernation && request.force != Force::Now && workspace.state().is_active() {
            capabilities = self.host.capabilities().await.ok();
            workspace.save_blockers = self.host.save_blockers(workspace.domain_name()).await;
        }
        if !needs.files || workspace.new_domain_name().is_some() {
            let looks = Looks::new();
            return Ok(FirstLook {
                workspace,
                needs,
                looks,
                capabilities,
            });
        }
        // This comes before the files, since it tells as whom they are looked at.
        let capabilities = if needs::fresh_capabilities(request, &workspace) {
            self.host.fresh_capabilities().await?
        } else {
            self.host.capabilities().await?
        };
        let is_clone = request.verb() == Verb::Clone;
        let source = request.source().filter(|source| is_clone && **source != workspace.name);
        let source = source.and_then(|source| self.journal.record(source));
        workspace.inherited_spec = source.map(|source| needs::inherited_spec(request, &source));
        let spec = needs::given_spec(request, &workspace);
        if let Some(pool) = spec.and_then(|spec| spec.storage.as_ref()?.pool.clone()) {
            workspace.pool_folder = self.host.pool_folder(&pool).await?;
        }
        if needs.folder_entries {
            workspace.folder_entries = self.folder_entries(request, &workspace).await?;
        }
        let looks = needs::files(self.host.config(), Some(request), &workspace);
        workspace.files = self.host.inspect(&looks).await?;

        let active = workspace.domain.as_ref().filter(|domain| domain.state.is_active());
        if let Some(live) = active.and_then(|domain| domain.live.as_ref()) {
            if needs.locked_trays {
                workspace.locked_trays = self.host.locked_trays(&workspace.name, live).await;
            }
            if needs.mounted_drives && workspace.state() == State::Running {
                workspace.mounted_drives = self.host.mounted_drives(&workspace.name, live).await;
            }
            if needs.freezing && workspace.state() == State::Running && live.agent_connected {
                workspace.can_freeze = self.host.can_freeze(&workspace.name).await;
            }
            if needs.readiness && workspace.state() == State::Running {
                (workspace.ready, workspace.ready_warning) = self.readiness(request, &workspace, live).await;
            }
        }
        Ok(FirstLook {
            workspace,
            needs,
            looks,
            capabilities: Some(capabilities),
        })
    }

    async fn folder_entries(&self, request: &Request, workspace: &ObservedWorkspace) -> Result<Vec<HostPath>, Problem> {
        let given = needs::given_spec(request, workspace);
        let mut entries = Vec::new();
        let mut folders = needs::possible_folders(self.host.config(), given, workspace);
        folders.extend(workspace.current_record().map(|record| record.folder.clone()));
        for folder in folders {
            entries.extend(self.host.list_folder(&folder).await?);
        }
        Ok(entries)
    }

    /// Which of a backup's files have arrived, and whether the host has its UUID already.
    async fn add_backup(&self, manifest: &Manifest, world: &mut World) -> Result<(), Problem> {
        for digest in manifest.files().filter_map(|file| file.sha256.as_ref()) {
            if self.host.has_upload(digest).await {
                world.uploaded_files.insert(digest.clone());
            }
        }
        let mut records = self.registry.planned_records();
        records.extend(self.journal.records());
        let is_recorded = records
            .iter()
            .any(|record| record.is_current() && record.uuid == manifest.uuid);
        let is_defined = self
            .host
            .list()
            .await?
            .iter()
            .any(|domain| *domain.uuid == manifest.uuid);
        world.is_uuid_taken = is_recorded || is_defined;
        Ok(())
    }

    /// An operation that began before the renaming could save the record under the former name again.
    fn check_former_name_is_idle(&self, request: &Request, workspace: &ObservedWorkspace) -> Result<(), Problem> {
        let former = workspace.former_record().filter(|_| request.verb() == Verb::Adopt);
        let Some(name) = former.map(|former| &former.name) else {
            return Ok(());
        };
        if self.registry.running_on(name).is_none() {
            return Ok(());
        }
        let message =
            format!("the domain is the workspace `{name}`, which is being changed; try again when that has ended");
        Err(Problem::new(Reason::Busy, message))
    }

    /// The look goes on in a task of its own, so that the host learns of a hung folder and asks it no more.
    async fn description_if_prompt(&self, workspace: &ObservedWorkspace) -> Description {
        let (descriptions, workspace) = (self.descriptions.clone(), workspace.clone());
        let look = tokio::spawn(async move { descriptions.observe(&workspace).await });
        match tokio::time::timeout(PROMPT, look).await {
            Ok(Ok(description)) => description,
            Ok(Err(_)) | Err(_) => Description::Absent,
        }
    }

    /// Whether the guest is ready now, and what to warn of if it is.
    async fn readiness(
        &self,
        request: &Request,
        workspace: &ObservedWorkspace,
        live: &Definition,
    ) -> (bool, Option<String>) {
        let given = request.task().and_then(|task| task.spec()?.ready.as_ref());
        let recorded = workspace.current_record().map(|record| &record.spec);
        let Some(checks) = given.or(recorded.and_then(|spec| spec.ready.as_ref())) else {
            return (false, None);
        };
        let mut watch = ReadinessWatch::new(&workspace.name, checks, recorded, Beginning::AnyTime);
        match watch.look(&*self.host, &workspace.name, live).await {
            Ok(Verdict::Ready) => (true, watch.warning()),
            Ok(Verdict::Waiting(_) | Verdict::Failed(_)) | Err(_) => (false, None),
        }
    }

    /// Completes the first looks, and adds what the rest of the host holds. The stores are left to the caller.
    pub async fn world(&self, request: &Request, mut first_looks: Vec<FirstLook>) -> Result<World, Problem> {
        let mut all_needs: Vec<Needs> = first_looks.iter().map(|first| first.needs.clone()).collect();
        if request.workspace().is_none() {
            all_needs.push(needs::of(request, None));
        }
        let mut filesystems = Vec::new();
        for first in &mut first_looks {
            filesystems.push(self.host.add_filesystems(&first.looks, &mut first.workspace.files));
        }
        let rest = self.rest_of_host(&all_needs);
        let (rest, _) = tokio::join!(rest, join_all(filesystems));
        let mut world = rest?;
        if let Some(manifest) = request.manifest() {
            self.add_backup(manifest, &mut world).await?;
        }
        for FirstLook {
            mut workspace,
            needs,
            capabilities,
            ..
        } in first_looks
        {
            world.capabilities = capabilities.or(world.capabilities);
            if needs.networks {
                self.add_vlan_networks(request, &workspace, &mut world).await?;
            }
            self.add_image(request, &mut workspace, &world.inventory).await?;
            world.workspaces.push(workspace);
        }
        Ok(world)
    }

    async fn rest_of_host(&self, all_needs: &[Needs]) -> Result<World, Problem> {
        if !all_needs.iter().any(|needs| needs.inventory) {
            return Ok(World::default());
        }
        // A recovered operation holds no turn for its disks, so what it will commit counts as a claim. That is read
        // first, because an operation commits its record before it lets go of its plan.
        let mut records = self.registry.planned_records();
        records.extend(self.journal.records());
        let mut world = World {
            inventory: self.host.inventory(records).await?,
            ..World::default()
        };
        if all_needs.iter().any(|needs| needs.networks) {
            let listed = self.host.networks().await?;
            world.default_nic = self.settings.default_nic(listed.as_ref());
            world.networks = listed.map_or(Networks::Unlisted, Networks::Listed);
        }
        Ok(world)
    }

    async fn add_vlan_networks(
        &self,
        request: &Request,
        workspace: &ObservedWorkspace,
        world: &mut World,
    ) -> Result<(), Problem> {
        for name in needs::vlan_networks(request, workspace) {
            if let Some(network) = self.host.network(&name).await? {
                world.vlan_networks.insert(name, network);
            }
        }
        Ok(())
    }

    /// Adds the file that a new root would be made from, with its digest.
    async fn add_image(
        &self,
        request: &Request,
        workspace: &mut ObservedWorkspace,
        inventory: &Inventory,
    ) -> Result<(), Problem> {
        let Some(path) = needs::image_file(request, workspace) else {
            return Ok(());
        };
        let looks = Looks::from([(path.clone(), Look::Image)]);
        let Some(mut file) = self.host.inspect(&looks).await?.remove(&path) else {
            return Ok(());
        };
        let is_usable = file.facts.problem.is_none() && file.facts.exists == Some(true);
        // A file that the caller may not name is not read either.
        if is_usable && rules::check_source_file(self.host.config(), inventory, &workspace.name, &file).is_ok() {
            match self.host.digest_of(&path).await {
                Ok(digest) => workspace.image_digest = Some(digest),
                Err(error) => file.facts.problem = Some(with_causes(&error)),
            }
        }
        workspace.files.insert(path, file);
        Ok(())
    }

    pub async fn census(&self) -> Result<Census, Problem> {
        // These are read first, because an operation has made its changes before it lets go of its plan.
        let promised = self.registry.promised_workspaces();
        let present = self.list().await?.iter().map(as_peer).collect();
        let capabilities = self.host.capabilities().await.ok();
        let cpus = capabilities.as_ref().and_then(|host| host.cpus);
        let memory = capabilities.as_ref().and_then(|host| host.memory);
        Ok(Census::new(cpus, memory, present, promised))
    }
}

/// A guest holds what it was booted with until it is down, whatever its spec says by then.
fn as_peer(listed: &ListedWorkspace) -> facts::Workspace {
    let mut peer = recorded_facts(&listed.record, listed.state);
    if listed.state.is_active() {
        peer.cpus = peer.cpus.max(listed.cpus);
        peer.memory = peer.memory.max(listed.memory);
    }
    peer.cpus = peer.cpus.or(listed.cpus);
    peer.memory = peer.memory.or(listed.memory);
    peer
}
