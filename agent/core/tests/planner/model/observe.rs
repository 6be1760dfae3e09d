//! Plans as the agent does: from a `World` that holds only what `plan::wanted` asks for.

use std::collections::BTreeSet;

use hostler_core::facts;
use hostler_core::names::{Digest, HostPath, Name};
use hostler_core::observed::{Access, Claim, File, Holdings, Inventory, Link, ObservedWorkspace, World};
use hostler_core::plan::wanted::{self, Look};
use hostler_core::plan::{self, Approved, Context, Refused};
use hostler_core::record::Record;
use hostler_core::request::{Command, Request};
use hostler_core::spec::Nic;

use super::{Answers, Host, IMAGE_SIZE, Kind};
use crate::parsed;

fn link(path: &HostPath) -> Link {
    Link {
        path: path.clone(),
        resolved: Some(path.clone()),
        id: None,
    }
}

impl Host {
    pub fn plan(&mut self, request: &Request, policy: &Answers) -> Result<Approved, Box<Refused>> {
        self.clock += 1;
        let (world, nonce) = (
            self.observe(request),
            format!("{:08x}-0000-4000-8000-000000000000", self.clock),
        );
        let (site, now) = (&self.site, self.clock.into());
        let cx = Context {
            site,
            world: &world,
            request,
            policy,
            caller: "unix:test",
            now,
            nonce: &nonce,
            preview: false,
        };
        plan::approve(plan::plan(&cx), &cx)
    }

    fn observe(&self, request: &Request) -> World {
        let names: Vec<&Name> = match &request.command {
            Command::Workspace(name, _) => vec![name],
            Command::PutIso { name, .. } | Command::RemoveIso { name, .. } => self
                .records
                .values()
                .filter(|record| record.uses_iso(name))
                .map(|record| &record.name)
                .collect(),
            Command::PutImage { .. } | Command::PruneImages { .. } => Vec::new(),
        };
        let workspaces: Vec<ObservedWorkspace> = names.into_iter().map(|name| self.see(name, request)).collect();
        let needs_inventory = workspaces.iter().any(|seen| wanted::needs_inventory(request, seen));
        World {
            workspaces,
            inventory: if needs_inventory {
                self.inventory()
            } else {
                Inventory::default()
            },
            catalogue: self.catalogue.clone(),
            stored: self.stored.clone(),
            images_in_use: self.images_in_use(),
            uploaded: true,
            networks: Some([("default".to_owned(), true)].into()),
            default_nic: Some(Nic {
                network: Some(parsed("default")),
                ..Nic::default()
            }),
            peers: None,
            known_names: self.records.keys().cloned().collect(),
        }
    }

    pub(super) fn images_in_use(&self) -> BTreeSet<Digest> {
        self.records.values().flat_map(Record::images).cloned().collect()
    }

    fn see(&self, name: &Name, request: &Request) -> ObservedWorkspace {
        let mut seen = ObservedWorkspace::new(
            name.clone(),
            self.records.get(name).cloned(),
            self.domains.get(name).cloned(),
        );
        seen.ready = seen.state() == hostler_core::domain::State::Running;
        let live = seen
            .domain
            .iter()
            .filter(|domain| domain.state.is_active())
            .flat_map(|domain| &domain.live);
        let loaded = live
            .flat_map(|live| &live.drives)
            .filter(|drive| drive.is_cdrom && drive.has_source);
        seen.locked_trays = Some(
            loaded
                .filter(|_| self.trays_locked)
                .map(|drive| drive.target.clone())
                .collect(),
        );
        if wanted::needs_no_files(request) {
            return seen;
        }
        for (path, look) in wanted::files(&self.site, Some(request), &seen) {
            seen.files.insert(path.clone(), self.inspect(&path, look));
        }
        if let Some(path) = wanted::image_file(request, &seen) {
            seen.image_digest = self.exists(&path).then(|| Digest::of(&*path));
            seen.files.insert(path.clone(), self.inspect(&path, Look::Image));
        }
        seen
    }

    fn inspect(&self, path: &HostPath, look: Look) -> File {
        let (node, exists) = (self.files.get(path), self.exists(path));
        let closely = exists && look != Look::Plain;
        let kind = if node.is_some_and(|node| node.kind == Kind::Folder) {
            "folder"
        } else {
            "file"
        };
        let facts = facts::Disk {
            exists: Some(exists),
            kind: exists.then(|| kind.to_owned()),
            size: closely.then(|| node.map_or(IMAGE_SIZE, |node| node.size).0),
            mount: Some("/".to_owned()),
            reachable: Some(true),
            filesystems: (exists && matches!(look, Look::Inside(_))).then(Vec::new),
            ..facts::Disk::default()
        };
        let chain = node
            .filter(|_| closely)
            .iter()
            .flat_map(|node| &node.backing)
            .map(link)
            .collect();
        File {
            link: link(path),
            facts,
            looks_like: None,
            chain,
            access: Access::FULL,
        }
    }

    fn inventory(&self) -> Inventory {
        let mut inventory = Holdings::default();
        let claim = |owner: &Name, path, writable, private| Claim {
            owner: owner.clone().into(),
            link: link(path),
            writable,
            private,
        };
        for (name, domain) in &self.domains {
            for drive in domain.definitions().flat_map(|definition| &definition.drives) {
                inventory.claims.extend(
                    drive
                        .path
                        .as_ref()
                        .map(|path| claim(name, path, !drive.read_only, false)),
                );
            }
            inventory.macs.extend(
                domain
                    .saved
                    .interfaces
                    .iter()
                    .map(|nic| (nic.mac.clone(), name.clone().into())),
            );
        }
        for (name, record) in &self.records {
            inventory
                .claims
                .extend(record.disposable_files().map(|path| claim(name, path, true, true)));
            inventory.claims.extend(
                record
                    .attached_disks()
                    .map(|disk| claim(name, &disk.path, !disk.read_only, false)),
            );
            inventory.folders.push((name.clone(), record.folder.clone()));
        }
        Inventory::new([inventory.into()])
    }
}
