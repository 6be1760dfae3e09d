//! Serves the snapshot to a plugin, one getter for each fact.
//!
//! To add a fact, add it to the core, to wit/facts.wit and to the table here. Nothing compiles until all three agree. A
//! test then fails until the plugin that runs rules has it too.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::facts::{
    Attempt, Disk, Effect, Facts, Filesystem, Host, Iso, Nic, Plan, Request, Share, Spec, Step, Workspace,
};
use wasmtime::Result;
use wasmtime::component::{Resource, ResourceTable};

use super::Call;
use super::generated::hostler::policy::facts as wit;

/// A value in the snapshot, and its form in the WIT.
pub trait Fact {
    type Wit;

    /// Roughly the bytes that a copy takes, which is what a plugin pays for reading it.
    fn weight(&self) -> usize;

    fn into_wit(self, table: &mut ResourceTable) -> Result<Self::Wit>;
}

impl Call {
    fn read<Group: 'static, F: Fact + Clone>(
        &mut self,
        group: &Resource<Group>,
        pick: impl FnOnce(&Group) -> Option<&F>,
    ) -> Result<Option<F::Wit>> {
        let fact = pick(self.table.get(group)?);
        self.budget.spend(fact.map_or(0, F::weight))?;
        fact.cloned().map(|fact| fact.into_wit(&mut self.table)).transpose()
    }
}

macro_rules! getters {
    ($($group:ident as $getters:ident { $($field:ident: $type:ty,)* } $(+ { $($extra:tt)* })?)*) => {$(
        impl Fact for $group {
            type Wit = Resource<Self>;

            fn weight(&self) -> usize {
                let Self { $($field),* } = self;
                size_of::<Self>() $(+ $field.as_ref().map_or(0, Fact::weight))*
            }

            fn into_wit(self, table: &mut ResourceTable) -> Result<Self::Wit> {
                Ok(table.push(self)?)
            }
        }

        impl wit::$getters for Call {
            $(fn $field(&mut self, group: Resource<$group>) -> Result<Option<<$type as Fact>::Wit>> {
                self.read(&group, |group| group.$field.as_ref())
            })*

            $($($extra)*)?

            fn drop(&mut self, group: Resource<$group>) -> Result<()> {
                self.table.delete(group)?;
                Ok(())
            }
        }
    )*};
}

impl wit::Host for Call {}

getters! {
    Facts as HostSnapshot {
        request: Request,
        workspace: Workspace,
        attempt: Attempt,
        iso: Iso,
        disk: Disk,
        plan: Plan,
        host: Host,
    }

    Request as HostRequest {
        verb: String,
        caller: String,
        time: i64,
        max_disruption: String,
        force: bool,
        never_force: bool,
        hibernate: bool,
        timeout_ms: u64,
        eject: bool,
        purpose: String,
        undoing: bool,
        recovering: bool,
    }

    Workspace as HostWorkspace {
        name: String,
        state: String,
        adopted: bool,
        labels: BTreeMap<String, String>,
        cpus: u32,
        memory: u64,
        has_acpi: bool,
        has_agent_channel: bool,
        agent_connected: bool,
        stop_timeout_ms: u64,
        stop_force: String,
        disks: Vec<Disk>,
        spec: Spec,
    } + {
        fn label(&mut self, workspace: Resource<Workspace>, key: String) -> Result<Option<String>> {
            self.budget.spend(key.len())?;
            self.read(&workspace, |workspace| workspace.labels.as_ref()?.get(&key))
        }
    }

    Spec as HostSpec {
        image: String,
        image_sha256: String,
        networks: Vec<Nic>,
        shares: Vec<Share>,
    }

    Nic as HostNic {
        kind: String,
        source: String,
        mac: String,
        vlan: u32,
        isolated: bool,
    }

    Share as HostShare {
        path: String,
        tag: String,
        read_only: bool,
    }

    Attempt as HostAttempt {
        methods: Vec<String>,
        elapsed_ms: u64,
        deadlines: u32,
    }

    Iso as HostIso {
        name: String,
        event: String,
        ejecting: bool,
        tray_locked: bool,
        booted_from: bool,
    }

    Disk as HostDisk {
        role: String,
        serial: String,
        path: String,
        format: String,
        read_only: bool,
        survives: bool,
        to_be_created: bool,
        first_attach: bool,
        expected_fs_type: String,
        expected_fs_uuid: String,
        expected_size: u64,
        expected_mount: String,
        known_fs_uuid: String,
        known_mount: String,
        exists: bool,
        kind: String,
        size: u64,
        allocated: u64,
        mount: String,
        free: u64,
        filesystems: Vec<Filesystem>,
        other_users: Vec<String>,
        reachable: bool,
        blocked_by: String,
        problem: String,
        last_snapshot: i64,
        last_backup: i64,
    }

    Filesystem as HostFilesystem {
        partition: u32,
        fs_type: String,
        uuid: String,
        label: String,
    }

    Plan as HostPlan {
        disruption: String,
        steps: Vec<Step>,
        effects: Vec<Effect>,
        workspace: Workspace,
    }

    Step as HostStep {
        kind: String,
        summary: String,
        disruption: String,
    }

    Effect as HostEffect {
        workspace: String,
        kind: String,
        subject: String,
        before: String,
        after: String,
        when: String,
        disruption: String,
        loses_data: bool,
    }

    Host as HostHostInfo {
        name: String,
        workspaces: Arc<[Workspace]>,
        cpus: u32,
        memory: u64,
    }
}

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl Fact for $type {
            type Wit = Self;

            fn weight(&self) -> usize {
                0
            }

            fn into_wit(self, _: &mut ResourceTable) -> Result<Self> {
                Ok(self)
            }
        }
    )*};
}

scalars!(bool, u32, u64, i64);

impl Fact for String {
    type Wit = Self;

    fn weight(&self) -> usize {
        size_of::<Self>() + self.len()
    }

    fn into_wit(self, _: &mut ResourceTable) -> Result<Self> {
        Ok(self)
    }
}

impl<F: Fact> Fact for Vec<F> {
    type Wit = Vec<F::Wit>;

    fn weight(&self) -> usize {
        self.iter().map(F::weight).sum()
    }

    fn into_wit(self, table: &mut ResourceTable) -> Result<Self::Wit> {
        self.into_iter().map(|fact| fact.into_wit(table)).collect()
    }
}

impl<F: Fact + Clone> Fact for Arc<[F]> {
    type Wit = Vec<F::Wit>;

    fn weight(&self) -> usize {
        self.iter().map(F::weight).sum()
    }

    fn into_wit(self, table: &mut ResourceTable) -> Result<Self::Wit> {
        self.to_vec().into_wit(table)
    }
}

impl Fact for BTreeMap<String, String> {
    type Wit = Vec<(String, String)>;

    fn weight(&self) -> usize {
        self.iter().map(|(key, value)| key.weight() + value.weight()).sum()
    }

    fn into_wit(self, _: &mut ResourceTable) -> Result<Self::Wit> {
        Ok(self.into_iter().collect())
    }
}
