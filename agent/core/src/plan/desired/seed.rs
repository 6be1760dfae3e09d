//! The cloud-init seed: a CD with the caller's text, the instance id, and the SSH keys that the root was made with.

use super::media;
use super::state::{Desired, NewFile, OwnMedium};
use crate::description;
use crate::domain::Drive;
use crate::names::{DriveName, HostPath};
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::record::{Medium, Record};
use crate::spec::{self, CloudInit, SshKey};

fn instance_id(record: &Record) -> Option<&str> {
    record.root.as_ref()?.instance_id.as_deref()
}

/// cloud-init installs keys once for each instance, so a seed has those of its root, and not the spec's latest.
fn ssh_keys(record: &Record) -> &[SshKey] {
    record.root.as_ref().map_or(&[], |root| &root.ssh_keys)
}

/// Whether the root has keys that no Ignition config gives it.
fn takes_keys_from_seed(record: &Record) -> bool {
    let root = record.root.as_ref();
    root.is_some_and(|root| !root.ssh_keys.is_empty() && root.ignition.is_none())
}

fn has_same_root(inputs: Inputs, record: &Record) -> bool {
    let old = inputs.old_record();
    old.is_some_and(|old| instance_id(old) == instance_id(record))
}

/// Gives the workspace the seed that its spec or its root calls for.
pub fn align(inputs: Inputs, desired: Desired) -> Result<Desired, Problem> {
    let record = &desired.record;
    if record.spec.cloud_init.is_some() {
        return insert(inputs, desired);
    }
    if description::has_lost_cloud_init(record) {
        check_lost_seed_still_serves(inputs, &desired)?;
        return Ok(desired);
    }
    if !takes_keys_from_seed(record) {
        return media::without_seed(inputs, desired);
    }
    let drives = &desired.persistent().drives;
    let has_foreign_seed = drives
        .iter()
        .any(|drive| holds_a_seed(inputs, drive) && !media::may_use(inputs, &desired, &drive.target));
    if has_foreign_seed && makes_root(&desired) {
        return Err(Problem::wrong_state(
            "the domain has a cloud-init seed of its own, which one for `ssh_keys` would replace; \
             give that seed's text as `cloud_init` in the spec, or leave `ssh_keys` out",
        ));
    }
    let has_had_its_keys = record.seed.is_none() && has_same_root(inputs, record);
    if has_foreign_seed || has_had_its_keys {
        return Ok(desired);
    }
    insert(inputs, desired)
}

fn makes_root(desired: &Desired) -> bool {
    let mut files = desired.new_files.iter();
    files.any(|file| matches!(file, NewFile::Root { .. }))
}

/// A seed whose text is lost cannot be written again, so a new root gets the keys that it has.
fn check_lost_seed_still_serves(inputs: Inputs, desired: &Desired) -> Result<(), Problem> {
    let on_the_seed = inputs.old_record().map_or(&[][..], ssh_keys);
    if !makes_root(desired) || SshKey::are_same_keys(on_the_seed, ssh_keys(&desired.record)) {
        return Ok(());
    }
    let name = inputs.name();
    Err(Problem::wrong_state(format!(
        "other `ssh_keys` need a new seed, and the cloud-init text of `{name}` was lost with the database; \
         give `cloud_init` in the spec again"
    )))
}

/// Lets go of the seed that has the caller's text. If the root has keys, [`align`] puts a new one in the same drive.
pub fn without_text(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    if !takes_keys_from_seed(&desired.record) {
        return media::without_seed(inputs, desired);
    }
    if let Some(seed) = &mut desired.record.seed {
        seed.path.take_if(|path| !description::is_seed_without_text(path));
    }
    Ok(desired)
}

/// Writes a new seed if its text or the instance id is new, and keeps it in the one seed drive.
fn insert(inputs: Inputs, desired: Desired) -> Result<Desired, Problem> {
    let old = inputs.old_record();
    let has_same_text = old.is_some_and(|old| old.spec.cloud_init == desired.record.spec.cloud_init);
    let (desired, path) = match media::present_file(inputs, desired.record.seed.as_ref()) {
        Some(path) if has_same_text && has_same_root(inputs, &desired.record) => (desired, path),
        _ => write(inputs, desired, has_same_text)?,
    };
    let target = drive_for_seed(inputs, &desired)?;
    let mut desired = media::load(inputs, desired, &target, Some(&path), "the cloud-init seed")?;
    let path = Some(path);
    desired.record.seed = Some(Medium { target, path });
    Ok(desired)
}

fn write(inputs: Inputs, mut desired: Desired, has_same_text: bool) -> Result<(Desired, HostPath), Problem> {
    let name = inputs.name();
    let record = &desired.record;
    let (cloud_init, stem) = match record.spec.cloud_init.clone() {
        Some(cloud_init) => (cloud_init, OwnMedium::Seed.as_str()),
        None => (CloudInit::default(), description::SEED_WITHOUT_TEXT),
    };
    let user_data = cloud_init.user_data_bytes()?;
    let meta_data = cloud_init.meta_data_for(&name.to_plain(), instance_id(record), ssh_keys(record))?;
    // cloudbase-init, which reads the seed on Windows, has headings of its own.
    let doubt = spec::doubt_about(&user_data, !ssh_keys(record).is_empty()).filter(|_| !record.spec.is_windows());
    desired.remarks.warnings.extend(doubt);
    if !meta_data.lines().any(|line| line.starts_with("instance-id:")) {
        // Only the root of an adopted domain has an id that Hostler does not know.
        desired = desired.with_warning(format!(
            "cloud-init will take `{name}` for a new instance and run its first-boot steps again, \
             unless `meta_data` has the `instance-id` that it knows"
        ));
    } else if !has_same_text && inputs.has_domain() && !desired.replaces_root() {
        desired = desired.with_note("the cloud-init text is new; its first-boot steps run again only after a rebuild");
    }
    let mut files = vec![
        ("user-data".to_owned(), user_data),
        ("meta-data".to_owned(), meta_data.into()),
    ];
    if let Some(config) = &cloud_init.network_config {
        files.push(("network-config".to_owned(), config.reveal().into()));
    }
    if let Some(machine_id) = desired.record.root.as_ref().and_then(|root| root.machine_id.as_ref()) {
        files.push(("vendor-data".to_owned(), machine_id_script(machine_id).into()));
    }
    media::write(inputs, desired, OwnMedium::Seed, stem, files)
}

/// cloud-init gives a new instance new host keys, and leaves its machine id. DHCP clients derive their identity from
/// that id, so they ask again. As vendor-data, this leaves the caller's user-data as it is.
fn machine_id_script(machine_id: &str) -> String {
    include_str!("new-machine-id.boothook").replace("MACHINE_ID", machine_id)
}

fn holds_a_seed(inputs: Inputs, drive: &Drive) -> bool {
    let filesystems = drive.path.as_ref().and_then(|path| inputs.file(path).facts.filesystems);
    let mut labels = filesystems.into_iter().flatten().filter_map(|found| found.label);
    drive.is_cdrom && labels.any(|label| label.eq_ignore_ascii_case(media::SEED_LABEL))
}

/// A guest must find one seed, so Hostler takes over the drive of an adopted domain's own.
fn drive_for_seed(inputs: Inputs, desired: &Desired) -> Result<DriveName, Problem> {
    let persistent = desired.persistent();
    let theirs = persistent.drives.iter().find(|drive| holds_a_seed(inputs, drive));
    let theirs = theirs.and_then(|drive| drive.target.parse().ok());
    // A tool that redefines an adopted domain puts its own seed back in the drive that Hostler took over.
    let recorded = desired.record.seed.as_ref().map(|seed| seed.target.clone());
    let recorded = recorded.filter(|target| persistent.drive(target).is_none_or(|drive| drive.is_cdrom));
    theirs
        .or(recorded)
        .map_or_else(|| media::free_drive(inputs, desired), Ok)
}
