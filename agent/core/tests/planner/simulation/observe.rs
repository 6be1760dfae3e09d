//! Plans as the agent does: from a `World` that holds only what `plan::needs` asks for.

use std::collections::BTreeMap;

use hostler_core::domain::State;
use hostler_core::names::Name;
use hostler_core::observed::{Inventory, Look, Networks, ObservedWorkspace, World};
use hostler_core::plan::{self, Approved, Context, Refused, needs};
use hostler_core::request::{Command, Request};
use hostler_core::spec::{DigestKey, Nic};
use hostlerd::host::Host;

use super::policy::Answers;
use super::state::{Simulation, block_on};
use crate::parsed;

pub fn plan(sim: &mut Simulation, request: &Request, policy: &Answers) -> Result<Approved, Box<Refused>> {
    sim.clock += 1;
    let world = observe(sim, request);
    let nonce = format!("{:08x}-0000-4000-8000-000000000000", sim.clock);
    let cx = Context {
        host: sim.config(),
        world: &world,
        request,
        policy,
        caller: "unix:test",
        may_use: &|_, _| true,
        digest_key: &DigestKey::default(),
        now: sim.clock.into(),
        nonce: &nonce,
        dry_run: false,
    };
    plan::approve(plan::plan(&cx), &cx)
}

fn observe(sim: &Simulation, request: &Request) -> World {
    let names: Vec<&Name> = match &request.command {
        Command::Workspace(name, _) => vec![name],
        Command::PutIso { name, .. } | Command::RemoveIso { name, .. } => {
            let users = sim.records.values().filter(|record| record.uses_iso(name));
            users.map(|record| &record.name).collect()
        }
        Command::PutImage { .. }
        | Command::PullImage { .. }
        | Command::RemoveImage { .. }
        | Command::PruneImages { .. } => Vec::new(),
    };
    let workspaces: Vec<_> = names
        .into_iter()
        .map(|name| block_on(observe_workspace(sim, name, request)))
        .collect();
    let needs_inventory = workspaces.iter().any(|seen| needs::of(request, Some(seen)).inventory);
    let stored = block_on(sim.host.stored());
    World {
        download: None,
        is_uuid_taken: false,
        uploaded_files: Default::default(),
        workspaces,
        inventory: if needs_inventory {
            sim.inventory()
        } else {
            Inventory::default()
        },
        catalogue: sim.catalogue.clone(),
        stored: stored.into_iter().map(|(key, file)| (key, file.size)).collect(),
        integrity: BTreeMap::new(),
        stored_format: None,
        images_in_use: sim.images_in_use(),
        uploaded: true,
        networks: Networks::Listed(block_on(sim.host.networks()).unwrap().unwrap()),
        vlan_networks: BTreeMap::new(),
        capabilities: block_on(sim.host.capabilities()).ok(),
        default_nic: Some(Nic {
            network: Some(parsed("default")),
            ..Nic::default()
        }),
        census: None,
        known_names: sim.records.keys().cloned().collect(),
    }
}

async fn observe_workspace(sim: &Simulation, name: &Name, request: &Request) -> ObservedWorkspace {
    let host = &sim.host;
    let domain = host.domain(name).await.unwrap();
    let mut seen = ObservedWorkspace::new(name.clone(), sim.records.get(name).cloned(), domain);
    seen.ready = seen.state() == State::Running;
    if let Some(live) = host.running(name).await.unwrap() {
        seen.locked_trays = host.locked_trays(name, &live).await;
    }
    if !needs::of(request, Some(&seen)).files {
        return seen;
    }
    let looks = needs::files(sim.config(), Some(request), &seen);
    seen.files = host.inspect(&looks).await.unwrap();
    host.add_filesystems(&looks, &mut seen.files).await;
    if let Some(path) = needs::image_file(request, &seen) {
        seen.image_digest = host.digest_of(&path).await.ok();
        let image = host.inspect(&[(path, Look::Image)].into()).await.unwrap();
        seen.files.extend(image);
    }
    seen
}
