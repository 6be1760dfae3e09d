//! Opens a draft for a workspace, and brings a spec into its record and its saved definition.

use std::collections::BTreeSet;

use super::draft::Draft;
use super::{Context, Report, rules, wanted};
use crate::difference::Difference;
use crate::domain::{Definition, Domain, render};
use crate::names::{Mac, Name};
use crate::observed::ObservedWorkspace;
use crate::problem::{Problem, Reason};
use crate::record::{Disk, Origin, Record};
use crate::spec::Spec;
use crate::{limits, text};

/// `known` are the workspaces that the name may be a slip for.
pub fn not_found(seen: &ObservedWorkspace, known: &[Name]) -> Problem {
    let name = &seen.name;
    let kept: Vec<&str> = seen
        .record
        .iter()
        .flat_map(|record| &record.disks)
        .map(|disk| &*disk.serial)
        .collect();
    let hint = match text::nearest(name, known.iter().map(|known| &**known)) {
        _ if seen.domain.is_some() => format!("; a domain has that name, and `hostler adopt {name}` takes it on"),
        _ if !kept.is_empty() => {
            format!(
                "; its kept disks ({}) go with `hostler delete {name} --delete-disks`",
                kept.join(", ")
            )
        }
        nearest => nearest
            .map(|nearest| format!("; did you mean `{nearest}`?"))
            .unwrap_or_default(),
    };
    Problem::new(Reason::NotFound, format!("there is no workspace `{name}`{hint}"))
}

/// A record for a new or newly adopted workspace. It takes over what an earlier one of that name left behind.
fn new_record(cx: &Context, seen: &ObservedWorkspace, origin: Origin, uuid: &str) -> Record {
    let record = Record::new(
        seen.name.clone(),
        origin,
        uuid.to_owned(),
        cx.now,
        cx.site.default_folder(&seen.name),
    );
    let Some(left) = &seen.record else { return record };
    let has = |path| seen.domain.as_ref().is_some_and(|domain| domain.saved.refers_to(path));
    let disks = left.disks.iter().map(|disk| Disk {
        attached: has(&disk.path),
        ..disk.clone()
    });
    let disks = disks.filter(|disk| disk.attached || disk.is_managed()).collect();
    match &seen.domain {
        Some(_) => Record {
            origin,
            uuid: record.uuid,
            created: cx.now,
            disks,
            ..left.clone()
        },
        None => Record { disks, ..record },
    }
}

fn adopted(cx: &Context, seen: &ObservedWorkspace, domain: &Domain) -> Result<Record, Problem> {
    if !domain.persistent {
        return Err(Problem::wrong_state(format!(
            "`{}` is a transient domain; define it first",
            seen.name
        )));
    }
    let mut record = new_record(cx, seen, Origin::Adopted, &domain.saved.uuid);
    record.spec.machine = Some(domain.saved.machine);
    record.spec.firmware = Some(domain.saved.firmware);
    record.spec.secure_boot = Some(domain.saved.secure_boot);
    Ok(record)
}

impl<'a> Draft<'a> {
    /// A draft for a workspace whose domain exists. `adopt` takes on a domain that no pattern matches.
    pub fn open(
        cx: &'a Context<'a>,
        seen: &'a ObservedWorkspace,
        report: &'a mut Report,
        adopt: bool,
    ) -> Result<Self, Problem> {
        let name = &seen.name;
        let (mut record, domain) = match (seen.current_record(), &seen.domain) {
            (Some(record), Some(domain)) => (record.clone(), domain),
            (None, Some(domain)) if adopt || cx.site.adopts(name) => (adopted(cx, seen, domain)?, domain),
            (None, _) => return Err(not_found(seen, &cx.world.known_names)),
            (Some(record), None) if record.origin == Origin::Managed => {
                return Err(Problem::wrong_state(format!(
                    "libvirt has lost the domain; `hostler start {name}` defines it again"
                )));
            }
            (Some(_), None) => {
                return Err(Problem::wrong_state(format!(
                    "the adopted domain is gone; `hostler delete {name}` forgets it"
                )));
            }
        };
        if record.origin == Origin::Managed && record.uuid != domain.saved.uuid {
            return Err(Problem::wrong_state(format!(
                "the domain `{name}` is not the one that Hostler made; undefine it, or run `hostler release {name}`"
            )));
        }
        if domain.autostart {
            report.warn(format!(
                "libvirt starts `{name}` at boot, with no storage check; run `virsh autostart --disable {name}` and set `autostart` in the spec"
            ));
        }
        record.uuid.clone_from(&domain.saved.uuid);
        Ok(Self::new(cx, seen, report, record, domain.saved.clone()))
    }

    /// A draft for a workspace that libvirt has no domain for.
    pub fn without_domain(
        cx: &'a Context<'a>,
        seen: &'a ObservedWorkspace,
        report: &'a mut Report,
        record: Record,
    ) -> Result<Self, Problem> {
        Ok(Self::new(cx, seen, report, record, Definition::parse("<domain/>")?))
    }

    /// A draft for a domain that is to be defined: a new workspace's, or one that libvirt has lost.
    pub fn create_domain(
        cx: &'a Context<'a>,
        seen: &'a ObservedWorkspace,
        report: &'a mut Report,
        spec: Option<&Spec>,
    ) -> Result<Self, Problem> {
        let record = match (seen.current_record(), spec) {
            (Some(record), _) => record.clone(),
            (None, None) => return Err(not_found(seen, &cx.world.known_names)),
            (None, Some(Spec { image: None, .. })) => {
                return Err(Problem::invalid(format!(
                    "there is no workspace `{}`, and creating it needs `image` in the spec",
                    seen.name
                )));
            }
            (None, Some(spec)) => {
                let defaults = spec.clone().with_defaults(cx.site.kvm, cx.world.default_nic.clone());
                let spec = Spec {
                    storage: None,
                    labels: None,
                    disks: None,
                    ..defaults
                };
                Record {
                    spec,
                    ..new_record(cx, seen, Origin::Managed, cx.nonce)
                }
            }
        };
        let mut draft = Self::without_domain(cx, seen, report, record)?;
        draft.declare(spec)?;
        draft.saved = Definition::parse(&render::skeleton(&draft.record, cx.site.kvm))?;
        Ok(draft)
    }

    /// Lays `given` over the recorded spec. Its disks are left to [`Draft::declare_disks`].
    pub fn declare(&mut self, given: Option<&Spec>) -> Result<(), Problem> {
        let Some(given) = given else { return Ok(()) };
        let old = self.record.spec.clone();
        let mut spec = Spec {
            disks: None,
            ..given.clone()
        }
        .over(&old);
        if given.image.is_some() {
            spec.image_sha256.clone_from(&given.image_sha256);
        }
        macro_rules! fixed {
            ($($key:ident),*) => {$(
                if let Some((had, asked)) = old.$key.zip(spec.$key).filter(|(had, asked)| had != asked) {
                    spec.$key = Some(had);
                    self.pending(Difference::fixed(stringify!($key), asked, had));
                }
            )*};
        }
        fixed!(guest_os, machine, firmware, secure_boot, disk_bus, cdrom_bus);
        if spec.storage != old.storage && !self.place_folder()? {
            spec.storage = old.storage.clone();
        }
        if let Some(labels) = &given.labels {
            self.record
                .labels
                .retain(|key, _| old.labels.as_ref().is_none_or(|earlier| !earlier.contains_key(key)));
            self.record.labels.extend(labels.clone());
            limits::count("labels", self.record.labels.len(), limits::LABELS)?;
        }
        self.record.spec = spec;
        self.assign_macs(&old)
    }

    /// Moves the workspace's folder to where the spec says, unless it has files already.
    fn place_folder(&mut self) -> Result<bool, Problem> {
        let Some(parent) = wanted::storage_parent(self.cx.request, self.seen) else {
            return match self
                .cx
                .request
                .task()
                .and_then(|task| task.spec()?.storage.as_ref()?.pool.as_ref())
            {
                Some(pool) => Err(Problem::wrong_state(format!(
                    "libvirt has no active pool `{pool}` that is backed by a folder"
                ))),
                None => Ok(false),
            };
        };
        let folder = wanted::folder_under(parent, self.seen);
        let real = self.seen.file(&folder).link.resolved;
        if self
            .seen
            .current_record()
            .is_some_and(|record| record.origin == Origin::Managed || record.disposable_files().next().is_some())
        {
            if real.as_ref() != Some(&self.record.folder) {
                self.pending(Difference::fixed("storage", &folder, &self.record.folder));
            }
            return Ok(false);
        }
        let (inventory, place) = (&self.cx.world.inventory, self.seen.file(parent));
        rules::check_client_path(self.cx.site, inventory, &place)?;
        let expected = place
            .link
            .resolved
            .as_ref()
            .map(|parent| wanted::folder_under(parent, self.seen));
        let Some(real) = real.filter(|real| place.is_kind("folder") && Some(real) == expected.as_ref()) else {
            return Err(Problem::wrong_state(format!(
                "{parent} is not a folder, or {folder} is a link; Hostler never makes the storage folder"
            )));
        };
        rules::check_not_shared(inventory, &real)?;
        self.record.folder = real;
        Ok(true)
    }

    /// A NIC with no address keeps the one that its place in the list had, or gets one that no domain has.
    fn assign_macs(&mut self, old: &Spec) -> Result<(), Problem> {
        let Some(mut nics) = self.record.spec.networks.clone() else {
            return Ok(());
        };
        let name = &*self.seen.name;
        let owner = |mac: &str| {
            self.cx
                .world
                .inventory
                .macs()
                .find(|(theirs, owner)| theirs == mac && **owner != *name)
        };
        let mut taken: BTreeSet<Mac> = nics.iter().filter_map(|nic| nic.mac.clone()).collect();
        let has = |mac: &Mac| self.saved.interfaces.iter().any(|interface| interface.mac == **mac);
        if let Some((mac, other)) = taken.iter().filter(|mac| !has(mac)).find_map(|mac| owner(mac)) {
            return Err(Problem::wrong_state(format!(
                "the domain `{other}` has the MAC address {mac}; choose another, or leave `mac` out"
            )));
        }
        for (index, nic) in nics.iter_mut().enumerate().filter(|(_, nic)| nic.mac.is_none()) {
            let recorded = old.networks.as_ref().and_then(|nics| nics.get(index)?.mac.clone());
            let defined = self
                .saved
                .interfaces
                .get(index)
                .and_then(|interface| interface.mac.parse().ok());
            let derived = (0..).map(|attempt| Mac::derived(&format!("{}/{index}/{attempt}", self.record.uuid)));
            let mut candidates = recorded
                .into_iter()
                .chain(defined)
                .chain(derived.filter(|mac| owner(mac).is_none()));
            nic.mac = candidates.find(|mac| !taken.contains(mac));
            taken.extend(nic.mac.clone());
        }
        self.record.spec.networks = Some(nics);
        Ok(())
    }

    /// Edits each setting of the saved definition that is not as declared.
    pub fn apply_settings(&mut self) -> Result<(), Problem> {
        for (setting, now) in self.saved.settings()? {
            let edits = setting.edits(&self.record.spec, &self.saved)?;
            if edits.is_empty() {
                continue;
            }
            let wanted = setting.summary_after(&edits)?;
            if wanted != now {
                self.edit(format!("{setting} {wanted}"), edits)?;
            }
        }
        self.check_spec_paths()
    }

    /// The host rules for the shares and boot files that the spec declares.
    pub fn check_spec_paths(&self) -> Result<(), Problem> {
        let (site, inventory, spec) = (self.cx.site, &self.cx.world.inventory, &self.record.spec);
        for share in spec.shares.iter().flatten().map(|share| self.seen.file(&share.path)) {
            rules::check_share(site, inventory, &self.record.folder, &share)?;
            if !share.is_kind("folder") {
                return Err(Problem::wrong_state(format!(
                    "the share {} is not a folder on the host",
                    share.link.path
                )));
            }
        }
        for file in spec
            .boot
            .iter()
            .flat_map(|boot| boot.kernel.iter().chain(&boot.initrd))
            .map(|path| self.seen.file(path))
        {
            rules::check_client_path(site, inventory, &file)?;
            if !file.is_kind("file") {
                return Err(Problem::wrong_state(format!(
                    "the boot file {} is not a file on the host",
                    file.link.path
                )));
            }
        }
        Ok(())
    }

    /// A boot on a network that is missing or down would fail, so it is refused before anything stops.
    pub fn check_networks(&self) -> Result<(), Problem> {
        let Some(networks) = &self.cx.world.networks else {
            return Ok(());
        };
        let mut needed = self
            .saved
            .interfaces
            .iter()
            .filter(|nic| nic.on_network)
            .map(|nic| &nic.source);
        match needed.find(|name| networks.get(*name) != Some(&true)) {
            Some(name) if networks.contains_key(name) => Err(Problem::wrong_state(format!(
                "the network `{name}` is not active; run `virsh net-start {name}`"
            ))),
            Some(name) => Err(Problem::wrong_state(format!(
                "libvirt has no network `{name}`; see `virsh net-list --all`"
            ))),
            None => Ok(()),
        }
    }

    /// Whether the running guest's settings differ from the saved ones.
    pub fn settings_await_boot(&self) -> Result<bool, Problem> {
        let Some(live) = &self.live else { return Ok(false) };
        let saved = self.saved.settings()?;
        Ok(live.live_settings(&saved)? != saved)
    }
}
