//! What another tool does to the domains. The names are those of virsh's commands.

use std::collections::BTreeMap;

use hostler_core::capabilities::Network;
use hostler_core::domain::{Domain, Edit, Pause, State};
use hostler_core::layers::Layer;
use hostlerd::host::{HostError, TpmState};

use crate::machine::{Machine, devices};
use crate::machine::{chains, layers};
use crate::shared::Shared;

pub struct Virsh<'a> {
    shared: &'a Shared,
}

impl<'a> Virsh<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Self {
        Self { shared }
    }

    pub fn state(&self, name: &str) -> State {
        self.shared.with(|machine| machine.domains.state(name).0)
    }

    /// The domain with its persistent and its live definition.
    pub fn domain(&self, name: &str) -> Option<Domain> {
        self.shared
            .with(|machine| machine.domains.get(name).map(|domain| domain.report()))
    }

    /// Every domain, by name.
    pub fn domains(&self) -> BTreeMap<String, Domain> {
        self.shared.with(|machine| {
            let all = machine.domains.all();
            all.map(|(name, domain)| (name.to_string(), domain.report())).collect()
        })
    }

    /// A TPM has state from its guest's first boot until an undefine deletes it.
    pub fn has_tpm_state(&self, uuid: &str) -> bool {
        self.shared.with(|machine| machine.domains.has_tpm_state(uuid))
    }

    /// [`foreign_domain`](crate::foreign_domain) gives XML for it.
    #[track_caller]
    pub fn define(&self, xml: &str) {
        self.must(|machine| machine.domains.define(xml));
    }

    /// Edits the persistent definition.
    #[track_caller]
    pub fn edit(&self, name: &str, edits: &[Edit]) {
        self.must(|machine| machine.domains.redefine(name, edits));
    }

    /// Gives a drive to the running guest and to the persistent definition, as `attach-device --live --config` does.
    #[track_caller]
    pub fn attach(&self, name: &str, element: &str) {
        self.must(|machine| devices::attach_to_both(&mut machine.domains, &machine.files, name, element));
    }

    /// Changes a running guest's limits alone, as `blkdeviotune --live` does.
    #[track_caller]
    pub fn tune(&self, name: &str, tuning: &hostler_core::domain::Tuning) {
        self.must(|machine| devices::tune(&mut machine.domains, name, tuning));
    }

    /// A domain whose guest is active becomes transient, and vanishes when that guest ends.
    #[track_caller]
    pub fn undefine(&self, name: &str) {
        self.must(|machine| machine.domains.undefine(name, TpmState::Delete));
    }

    /// The domain must be shut off.
    #[track_caller]
    pub fn domrename(&self, name: &str, new_name: &str) {
        self.must(|machine| machine.domains.rename(name, new_name));
    }

    /// Boots the guest, or restores it.
    #[track_caller]
    pub fn start(&self, name: &str) {
        self.must(|machine| machine.domains.start(&mut machine.files, name));
    }

    /// As [`Virsh::start`], for a domain that may be unable to start.
    pub fn try_start(&self, name: &str) -> Result<(), HostError> {
        self.shared
            .with(|machine| machine.domains.start(&mut machine.files, name))
    }

    /// Cuts the power, or discards the saved memory. With no guest, it does nothing.
    pub fn destroy(&self, name: &str) {
        self.shared.with(|machine| machine.domains.cut_power(name));
    }

    /// Pauses the guest.
    #[track_caller]
    pub fn suspend(&self, name: &str) {
        self.must(|machine| machine.domains.enter(name, State::Paused, Some(Pause::User)));
    }

    #[track_caller]
    pub fn resume(&self, name: &str) {
        self.must(|machine| machine.domains.enter(name, State::Running, None));
    }

    #[track_caller]
    pub fn managed_save(&self, name: &str) {
        self.must(|machine| machine.domains.save(name));
    }

    /// Has libvirt start the domain when the host boots.
    #[track_caller]
    pub fn autostart(&self, name: &str) {
        self.must(|machine| {
            machine.domains.existing(name)?.autostart = true;
            Ok(())
        });
    }

    /// Adds libvirt's record of a snapshot. No file changes.
    #[track_caller]
    pub fn snapshot_create(&self, name: &str) {
        self.must(|machine| {
            machine.domains.existing(name)?.snapshots += 1;
            Ok(())
        });
    }

    /// Moves the disk at `top` to a new overlay at `path`, as `snapshot-create-as --disk-only --no-metadata` does.
    #[track_caller]
    pub fn overlay(&self, name: &str, top: &str, path: &str) {
        let [base, path] = [top, path].map(|path| path.parse().expect("an absolute path"));
        let overlay = Layer { path, base };
        self.must(|machine| {
            layers::create_overlay(&mut machine.files, &overlay)?;
            chains::seal(machine, name, std::slice::from_ref(&overlay))
        });
    }

    /// Defines a network if there is none of that name, and starts or stops it.
    pub fn set_network(&self, network: &str, is_active: bool) {
        self.shared
            .with(|machine| machine.domains.set_network(network, is_active));
    }

    /// As on a host with modular daemons whose virtnetworkd does not run.
    pub fn stop_network_daemon(&self) {
        self.shared.with(|machine| machine.domains.stop_network_daemon());
    }

    /// Makes an active network that is no NAT.
    pub fn net_create(&self, name: &str, network: Network) {
        self.shared
            .with(|machine| machine.domains.add_vlan_network(name, network));
    }

    /// Makes an active pool, with its folder.
    #[track_caller]
    pub fn pool_create(&self, pool: &str, folder: &str) {
        let folder = folder.parse().expect("an absolute path");
        self.shared.with(|machine| {
            machine.files.make_folders(&folder);
            machine.domains.add_pool(pool, folder);
        });
    }

    #[track_caller]
    fn must(&self, work: impl FnOnce(&mut Machine) -> Result<(), HostError>) {
        if let Err(error) = self.shared.with(work) {
            panic!("virsh failed: {error:?}");
        }
    }
}
