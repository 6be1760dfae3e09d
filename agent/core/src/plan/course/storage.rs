//! The checks that every disk passes before a guest gets it: the host rules, and then the `storage` hook.

use std::collections::BTreeSet;

use crate::capabilities::{SecurityDriver, apparmor};
use crate::domain::{Definition, Drive, State};
use crate::facts::{self, Facts};
use crate::names::HostPath;
use crate::observed::{Access, File, FileKind, Link, ObservedWorkspace};
use crate::plan::context::{Context, Inputs};
use crate::plan::desired::{Base, Desired, NewFile, Rewrite};
use crate::plan::facts::FactsBuilder;
use crate::plan::policy_log::PolicyLog;
use crate::plan::rules;
use crate::policy::{Answer, Decision, Hook};
use crate::problem::{Problem, SubjectKind};
use crate::record::{Disk, Record};
use crate::remedy::{Choice, CommandLine, RequestField};
use crate::request::{Disruption, Verb};
use crate::spec::Format;

/// Brings facts from the time of planning up to date.
type Amendment<'a> = &'a dyn Fn(&mut Facts);

/// Checks the disks again, for a boot by an undo or by recovery. `amend` says which of the two it is.
pub fn check_before_boot(
    context: &Context,
    ceiling: Disruption,
    workspace: &ObservedWorkspace,
    record: Record,
    amend: Amendment,
) -> (Vec<Decision>, Result<(), Problem>) {
    let Some(domain) = &workspace.domain else {
        return (Vec::new(), Err(Problem::wrong_state("libvirt has lost the domain")));
    };
    let inputs = Inputs {
        context,
        ceiling,
        workspace,
    };
    let restored = domain.live.iter().filter(|_| domain.state == State::Saved);
    let mut drives = Vec::new();
    for definition in [&domain.persistent].into_iter().chain(restored) {
        drives.extend(definition.disks().map(|drive| (definition, drive)));
    }
    let desired = Desired::new(record, Rewrite::new(Base::Existing, domain.persistent.clone()));
    let mut policy = PolicyLog::new(context.policy);
    let result = check(inputs, desired, &drives, domain.live.as_ref(), amend, &mut policy);
    (policy.into_decisions(), result.map(drop))
}

/// Checks each disk once. The record learns the identity of each external one. `live` is the guest that goes on.
pub fn check(
    inputs: Inputs,
    mut desired: Desired,
    drives: &[(&Definition, &Drive)],
    live: Option<&Definition>,
    amend: Amendment,
    policy: &mut PolicyLog,
) -> Result<Desired, Problem> {
    let mut checked = BTreeSet::new();
    for &(definition, drive) in drives {
        let Some(path) = &drive.path else {
            check_is_elsewhere(drive)?;
            continue;
        };
        if !checked.insert((path, drive.read_only)) {
            continue;
        }
        let subject = Subject {
            inputs,
            desired: &desired,
            definition,
            drive,
            path,
        };
        let file = subject.file();
        let name = drive.serial.as_ref().unwrap_or(&drive.target);
        let verdict = subject
            .check_rules(&file, live)
            .and_then(|()| subject.ask(&file, amend, policy));
        verdict.map_err(|problem| problem.about(SubjectKind::Disk, name))?;
        let warnings = subject.doubts();
        desired.remarks.warnings.extend(warnings);
        let mut external = desired.record.disks.iter_mut().filter(|disk| !disk.is_managed());
        if let Some(disk) = external.find(|disk| drive.serial.as_deref() == Some(&*disk.serial)) {
            learn_identity(disk, &file);
        }
    }
    Ok(desired)
}

/// A drive with no path is empty or on the network, unless its file cannot be told.
fn check_is_elsewhere(drive: &Drive) -> Result<(), Problem> {
    let Some(why) = drive.why_unknown() else {
        return Ok(());
    };
    let problem = Problem::wrong_state(why);
    Err(match &drive.volume {
        Some((pool, _)) => problem.advise(CommandLine::virsh(&["pool-start", pool]), |start| {
            format!("if not, run {start}")
        }),
        None => problem,
    })
}

/// One disk that is being checked.
struct Subject<'a> {
    inputs: Inputs<'a>,
    desired: &'a Desired,
    definition: &'a Definition,
    drive: &'a Drive,
    path: &'a HostPath,
}

impl Subject<'_> {
    fn recorded(&self) -> Option<&Disk> {
        self.desired.record.disk(self.drive.serial.as_deref()?)
    }

    fn external(&self) -> Option<&Disk> {
        self.recorded().filter(|disk| !disk.is_managed())
    }

    /// The same disk in the record from before the plan.
    fn recorded_before(&self) -> Option<&Disk> {
        self.inputs
            .workspace
            .record
            .as_ref()?
            .disk(self.drive.serial.as_deref()?)
    }

    fn is_to_be_created(&self) -> bool {
        match self.desired.new_file_at(self.path) {
            Some(NewFile::Overlay { layer, .. }) => self.desired.new_file_at(&layer.base).is_some(),
            new_file => new_file.is_some(),
        }
    }

    /// A file that the plan makes is described by its folder.
    fn file(&self) -> File {
        let Some(new_file) = self.desired.new_file_at(self.path) else {
            return self.inputs.file(self.path);
        };
        // An overlay on a layer that exists is that disk under a new name, which nobody else has.
        if let NewFile::Overlay { layer, .. } = new_file
            && self.desired.new_file_at(&layer.base).is_none()
        {
            let mut file = self.inputs.file(&layer.base);
            file.chain.insert(0, file.link);
            file.link = Link {
                resolved: Some(self.path.clone()),
                ..Link::unknown(self.path.clone())
            };
            file.access = Access::FULL;
            return file;
        }
        let facts = facts::Disk {
            exists: Some(false),
            kind: Some(FileKind::File.to_string()),
            size: new_file.size().map(|size| size.0),
            allocated: Some(0),
            ..self.inputs.file(&self.desired.record.folder).facts
        };
        File {
            facts,
            ..File::unknown(self.path.clone(), "")
        }
    }

    fn check_rules(&self, file: &File, live: Option<&Definition>) -> Result<(), Problem> {
        let inventory = &self.inputs.world().inventory;
        if let Some(disk) = self.external() {
            // A path that leads nowhere known is left to the hook, which fails it and can say more.
            if file.link.resolved.is_some() {
                rules::check_client_path(self.inputs.host(), inventory, &self.inputs.file(&disk.path))?;
            }
            if self.recorded_before().is_none() {
                check_format(self.inputs, disk, file)?;
                check_chain_is_seen(self.inputs, file)?;
            }
        }
        if self.drive.shareable {
            return Ok(());
        }
        rules::check_one_user(inventory, self.inputs.name(), file, !self.drive.read_only)?;
        let mut own_disks = live.into_iter().chain([self.definition]).flat_map(Definition::disks);
        match own_disks.find(|other| self.conflicts_with(other, file)) {
            Some(twin) => Err(Problem::host_rule(format!(
                "{} is already the disk {} of this workspace",
                self.path, twin.target
            ))),
            None => Ok(()),
        }
    }

    /// Whether another drive of the same domain has the file, and one of the two may write to it.
    fn conflicts_with(&self, other: &Drive, file: &File) -> bool {
        let drive = self.drive;
        let is_same_drive = other.serial == drive.serial && (drive.serial.is_some() || other.target == drive.target);
        let has_file = other
            .path
            .as_ref()
            .is_some_and(|path| self.inputs.file(path).link.is_same(&file.link));
        has_file && !is_same_drive && !(other.read_only && drive.read_only)
    }

    /// Warnings about the other domains' disks that could not be compared with this one by their identity.
    fn doubts(&self) -> Vec<String> {
        if self.drive.shareable || self.path.is_under(&self.desired.record.folder) {
            return Vec::new();
        }
        let claims = self.inputs.world().inventory.claims();
        let unknown = claims.filter(|claim| claim.link.resolved.is_none() && *claim.owner != **self.inputs.name());
        let warnings = unknown.map(|claim| {
            let (path, owner) = (&claim.link.path, &claim.owner);
            format!("{path} of the domain `{owner}` could not be inspected, and was compared by its path")
        });
        warnings.collect()
    }

    fn ask(&self, file: &File, amend: Amendment, policy: &mut PolicyLog) -> Result<(), Problem> {
        let builder = FactsBuilder::new(self.inputs, self.desired);
        let mut facts = builder.for_storage(self.definition, self.drive, self.facts(file));
        amend(&mut facts);
        let decision = policy.ask(Hook::Storage, facts);
        if decision.verdict != Answer::Pass {
            return Err(decision.refusal());
        }
        if file.link.resolved.is_none() && !self.is_to_be_created() {
            let path = self.path;
            return Err(Problem::host_rule(format!(
                "nothing is known about {path}, and unknown fails a storage check"
            )));
        }
        Ok(())
    }

    fn facts(&self, file: &File) -> facts::Disk {
        let inventory = &self.inputs.world().inventory;
        let others = rules::other_users(inventory, self.inputs.name(), &file.link);
        let others = others.into_iter().map(|(name, _)| name.to_owned());
        let is_fresh = |disk: &Disk| self.recorded_before().is_none_or(|old| old.expect != disk.expect);
        let external = self.external();
        let expect = external.map(|disk| disk.expect.clone()).unwrap_or_default();
        let mut facts = facts::Disk {
            to_be_created: Some(self.is_to_be_created()),
            first_attach: Some(self.recorded().is_some_and(is_fresh)),
            expected_fs_type: expect.fs_type.map(|kind| kind.to_string()),
            expected_fs_uuid: expect.fs_uuid.map(|uuid| uuid.to_string()),
            expected_size: expect.size.map(|size| size.0),
            expected_mount: expect.mount.map(|mount| mount.to_string()),
            known_fs_uuid: external.and_then(|disk| disk.known_fs_uuid.clone()),
            known_mount: external.and_then(|disk| disk.known_mount.clone()),
            other_users: inventory.was_taken().then(|| others.collect()),
            ..file.facts.clone()
        };
        if facts.reachable == Some(true) && !self.qemu_can_open(file) {
            facts.reachable = Some(false);
            facts.blocked_by = Some(self.path.to_string());
        }
        facts
    }

    /// libvirt hands a file to QEMU's user, unless the drive says that it keeps its owner.
    fn qemu_can_open(&self, file: &File) -> bool {
        let access = file.access;
        let has_access = if self.drive.read_only {
            access.readable
        } else {
            access.writable
        };
        has_access || (access.can_be_handed_over && !self.drive.keep_owner)
    }
}

/// Only at the first attach. Later on the content proves nothing: a guest can write any header into a raw disk.
fn check_format(inputs: Inputs, disk: &Disk, file: &File) -> Result<(), Problem> {
    let Disk { path, format, .. } = disk;
    let Some(seen) = file.looks_like.as_deref().filter(|seen| seen.parse() != Ok(*format)) else {
        return Ok(());
    };
    let cause = format!("{path} is declared as {format}, and its content looks like {seen}");
    Err(match seen.parse::<Format>() {
        Ok(seen) if inputs.request().verb() == Verb::AttachDisk => {
            Problem::host_rule(cause).retry_with([Choice::new(RequestField::DiskFormat, seen)])
        }
        Ok(seen) => Problem::host_rule(format!("{cause}; give it `format = \"{seen}\"` in the spec")),
        Err(_) => Problem::host_rule(format!("{cause}; convert it to raw or qcow2")),
    })
}

/// Under AppArmor a guest boots only with the backing files that libvirt's helper finds, and for that it must read every
/// file of the chain. A hot-plug does not depend on the helper, so such a disk would work until the next boot.
fn check_chain_is_seen(inputs: Inputs, file: &File) -> Result<(), Problem> {
    let capabilities = inputs.world().capabilities.as_ref();
    if file.chain.is_empty() || capabilities.is_none_or(|it| it.security_driver != SecurityDriver::AppArmor) {
        return Ok(());
    }
    let links = [&file.link].into_iter().chain(&file.chain);
    let mut places = links.filter_map(|link| link.resolved.as_ref());
    let Some(unread) = places.find(|real| !apparmor::helper_can_read(real)) else {
        return Ok(());
    };
    Err(Problem::wrong_state(format!(
        "AppArmor keeps libvirt from reading {unread} as it follows the disk's backing files, so the guest could not \
         boot with it; give it a name that ends in `.qcow2` or `.raw`, outside the hidden folders of a home, or move \
         it below /srv or /mnt"
    )))
}

/// Remembers the first filesystem and mount that an external disk is seen with.
fn learn_identity(disk: &mut Disk, file: &File) {
    // Swap gets a new UUID whenever it is set up.
    let filesystems = file.facts.filesystems.iter().flatten();
    let mut lasting = filesystems.filter(|found| found.fs_type.as_deref() != Some("swap"));
    if disk.known_fs_uuid.is_none() {
        let expected = disk.expect.fs_uuid.as_ref().map(ToString::to_string);
        disk.known_fs_uuid = expected.or_else(|| lasting.find_map(|found| found.uuid.clone()));
    }
    if disk.known_mount.is_none() {
        disk.known_mount.clone_from(&file.facts.mount);
    }
}
