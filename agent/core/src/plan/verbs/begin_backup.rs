//! BeginBackup: captures the workspace in a snapshot that holds the backup's files until its client has read them.

use super::contract::{Needs, VerbPlanner};
use crate::capabilities::Version;
use crate::domain::Drive;
use crate::domain::jobs::DiskCopy;
use crate::names::{PlainName, Serial};
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::coverage::{self, Coverage, Outside};
use crate::plan::desired::{Desired, capture, open};
use crate::plan::intent::{Intent, Power, Scope};
use crate::portable;
use crate::problem::{Problem, SubjectKind};
use crate::remedy::{Choice, RequestField};
use crate::request::Disruption;
use crate::snapshot::{Occasion, Snapshot, SnapshotDisk};
use crate::spec::DiskSpec;
use crate::units::Size;

/// An earlier libvirt copies a running guest's disks only if it is told to try a feature that is not finished.
const FIRST_TO_COPY_RUNNING_DISKS: Version = Version::new(7, 6);
/// What stays free beside the copies, for the guests that write to the same filesystem.
const SPARE_ROOM: Size = Size::mib(256);

pub struct BeginBackup<'a> {
    pub id: &'a PlainName,
    pub external: bool,
}

impl VerbPlanner for BeginBackup<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, _: Option<&ObservedWorkspace>) -> Needs {
        Needs::CAPTURE
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let desired = open::existing(inputs)?;
        capture::check_state(inputs)?;
        let name = Snapshot::name_for_backup(self.id);
        if desired.record.snapshot(&name).is_some() {
            return Err(Problem::wrong_state(format!(
                "the backup `{}` has begun already",
                self.id
            )));
        }
        let coverage = Coverage::of(inputs, &desired);
        let (mut desired, mut sealed) = capture::seal(inputs, desired, coverage)?;
        let is_copied = |disk: &mut Outside| self.external && disk.drive.as_ref().is_some_and(can_be_copied);
        let copied: Vec<Outside> = sealed.outside.extract_if(.., is_copied).collect();
        self.check_has_root(inputs, &sealed, &copied)?;
        desired.remarks.warnings.extend(sealed.words_on_outside());

        let mut snapshot = capture::snapshot_of(inputs, &desired, &sealed, name, Occasion::Backup);
        for disk in copied {
            desired = add_copy(inputs, desired, &mut snapshot, disk)?;
        }
        check_can_copy(inputs, &desired)?;
        let desired = desired.exporting(snapshot.covered(), "a backup");
        let desired = capture::keep(inputs, desired, snapshot)?;
        Ok(Intent::change(desired, Power::Keep, Scope::Nothing))
    }
}

impl BeginBackup<'_> {
    /// Without its root, a backup could not be restored.
    fn check_has_root(&self, inputs: Inputs, sealed: &Coverage, copied: &[Outside]) -> Result<(), Problem> {
        if sealed.root.is_some() || copied.iter().any(|disk| disk.name == Serial::ROOT) {
            return Ok(());
        }
        let name = inputs.name();
        if self.external {
            let message = format!("`{name}` does not boot from a raw or qcow2 disk of this host");
            return Err(Problem::wrong_state(message));
        }
        let problem = Problem::wrong_state(format!("the root of `{name}` is the domain's own, and must be copied"));
        Err(problem.retry_with([Choice::new(RequestField::External, true)]))
    }
}

fn can_be_copied(drive: &Drive) -> bool {
    drive.path.is_some() && drive.known_format().is_some()
}

fn add_copy(inputs: Inputs, mut desired: Desired, snapshot: &mut Snapshot, disk: Outside) -> Result<Desired, Problem> {
    let Some(drive) = disk.drive else {
        return Ok(desired);
    };
    let (Some(from), Some(format)) = (drive.path.clone(), drive.known_format()) else {
        return Ok(desired);
    };
    coverage::check_is_readable(inputs, &from).map_err(|problem| problem.about(SubjectKind::Disk, &disk.name))?;
    // Another tool's serial may be one that Hostler does not allow, or may be there twice.
    let own_serial = disk
        .name
        .parse()
        .ok()
        .filter(|_| !snapshot.covered().contains(&disk.name));
    let serial: Serial = own_serial.map_or_else(|| drive.target.parse(), Ok)?;
    let path = desired
        .record
        .folder
        .join(&format!("copy-{serial}-{}.qcow2", inputs.layer_suffix()));
    let spec = DiskSpec {
        serial,
        size: inputs.file(&from).size(),
        path: None,
        format: None,
        target: None,
        bus: Some(portable::nearest_bus(&drive.bus)),
        read_only: Some(drive.read_only),
        cache: None,
        discard: None,
        keep_owner: None,
        expect: None,
    };
    snapshot.disks.push(SnapshotDisk {
        spec,
        layer: path.clone(),
        attached: true,
        copy_of: Some(from.clone()),
    });
    let copy = DiskCopy { from, format, path };
    desired.capture.get_or_insert_default().disk_copies.push(copy);
    Ok(desired)
}

/// A guest gets write errors if the copy of its disk runs out of room.
fn check_can_copy(inputs: Inputs, desired: &Desired) -> Result<(), Problem> {
    let copies = desired.capture.as_ref().map_or(&[][..], |capture| &capture.disk_copies);
    if copies.is_empty() {
        return Ok(());
    }
    if inputs.state().is_active() && inputs.capabilities()?.libvirt < FIRST_TO_COPY_RUNNING_DISKS {
        return Err(Problem::wrong_state(format!(
            "copying the disks of a running guest needs libvirt {FIRST_TO_COPY_RUNNING_DISKS}; stop the guest first"
        )));
    }
    let bytes_of = |copy: &DiskCopy| {
        let file = inputs.file(&copy.from);
        let own_bytes = file.facts.allocated.filter(|_| file.chain.is_empty());
        own_bytes.or(file.facts.size).unwrap_or(0)
    };
    let needed = Size(copies.iter().map(bytes_of).sum::<u64>() + SPARE_ROOM.0);
    let folder = &desired.record.folder;
    let free = Size(inputs.file(folder).facts.free.unwrap_or(0));
    if free >= needed {
        return Ok(());
    }
    let (needed, free) = (needed.approximate(), free.approximate());
    let message = format!("the copies need {needed} in {folder} until the backup ends, and {free} is free there");
    Err(Problem::wrong_state(message).about(SubjectKind::Path, folder))
}
