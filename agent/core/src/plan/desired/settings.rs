//! The keys of the spec that are settings of the domain, such as its memory and its shares.

use super::sharing;
use super::state::Desired;
use crate::observed::FileKind;
use crate::plan::context::Inputs;
use crate::plan::rules;
use crate::problem::{Problem, SubjectKind};
use crate::record::{Origin, Record};

/// Edits each setting of the persistent definition that is not as declared.
pub fn apply(inputs: Inputs, mut desired: Desired) -> Result<Desired, Problem> {
    end_omitted_isolation(inputs, &mut desired.record);
    for (setting, now) in desired.persistent().settings()? {
        let edits = setting.edits(&desired.record.spec, desired.persistent())?;
        if edits.is_empty() {
            continue;
        }
        let wanted = setting.summary_after(&edits)?;
        if wanted != now {
            desired.definition = desired.definition.with_setting(setting, &wanted, edits)?;
        }
    }
    check_paths(inputs, &desired.record)?;
    sharing::check(inputs, desired)
}

/// A NIC with no `isolated` keeps what its definition says, since another tool may have isolated it. If an earlier spec
/// gave the key, leaving it out means `false`, and the record says so.
fn end_omitted_isolation(inputs: Inputs, record: &mut Record) {
    let Some(old) = inputs.old_record().filter(|_| record.origin == Origin::Managed) else {
        return;
    };
    for nic in record.spec.networks.iter_mut().flatten() {
        let earlier = old
            .spec
            .networks
            .iter()
            .flatten()
            .find(|earlier| earlier.mac == nic.mac);
        if earlier.is_some_and(|earlier| earlier.isolated.is_some()) {
            nic.isolated.get_or_insert(false);
        }
    }
}

/// The host rules for the shares and boot files that the spec declares.
pub fn check_paths(inputs: Inputs, record: &Record) -> Result<(), Problem> {
    let (host, inventory) = (inputs.host(), &inputs.world().inventory);
    for path in record.spec.shares.iter().flatten().map(|share| &share.path) {
        let share = inputs.file(path);
        rules::check_share(host, inventory, record, &share)?;
        if !share.is_kind(FileKind::Folder) {
            let problem = Problem::wrong_state(format!("the share {path} is not a folder on the host"));
            return Err(problem.about(SubjectKind::Path, path));
        }
    }
    for path in record
        .spec
        .boot
        .iter()
        .flat_map(|boot| boot.kernel.iter().chain(&boot.initrd))
    {
        let file = inputs.file(path);
        rules::check_source_file(host, inventory, &record.name, &file)?;
        if !file.is_kind(FileKind::File) {
            let problem = Problem::wrong_state(format!("the boot file {path} is not a file on the host"));
            return Err(problem.about(SubjectKind::Path, path));
        }
    }
    Ok(())
}
