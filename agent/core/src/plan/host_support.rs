//! Refuses a plan that needs something which the host lacks, and says what.

use super::context::Inputs;
use super::course::{Course, Means, PowerUp};
use super::desired::{Base, Desired, NewFile};
use crate::capabilities::{Capabilities, Feature, NetworkKind};
use crate::domain::{Attachment, TaggedNic};
use crate::problem::{Problem, SubjectKind};
use crate::remedy::CommandLine;

pub fn check(inputs: Inputs, desired: &Desired, course: &Course) -> Result<(), Problem> {
    let means = course.power_down.as_ref().map(|power_down| &power_down.means);
    if matches!(means, Some(Means::Hibernate)) {
        check_hibernation(inputs)?;
    }
    let Some(capabilities) = &inputs.world().capabilities else {
        return Ok(());
    };
    check_new_files(inputs, capabilities, desired)?;
    check_new_devices(capabilities, desired)?;
    check_tags(inputs, capabilities, desired, course)
}

fn check_hibernation(inputs: Inputs) -> Result<(), Problem> {
    let blocker = inputs.workspace.save_blockers.first();
    let of_qemu = blocker.map(|blocker| format!("QEMU says: {blocker}"));
    let Some(cause) = virtiofs_in_the_way(inputs).or(of_qemu) else {
        return Ok(());
    };
    let name = inputs.name();
    let problem = Problem::wrong_state(format!("`{name}` cannot hibernate: {cause}"));
    // A plugin may choose hibernation again, so this is no remedy for a program to run.
    let stop = CommandLine::hostler("stop", name, &[]);
    let message = format!("{problem}; {stop} shuts it down instead");
    Err(Problem { message, ..problem })
}

fn virtiofs_in_the_way(inputs: Inputs) -> Option<String> {
    let capabilities = inputs.world().capabilities.as_ref()?;
    let has_virtiofs = inputs.live()?.features().contains(&Feature::Virtiofs);
    capabilities
        .lack_of(Feature::VirtiofsHibernation)
        .filter(|_| has_virtiofs)
}

/// QEMU must be able to open the files that the agent makes, and the agent to open them afterwards.
fn check_new_files(inputs: Inputs, capabilities: &Capabilities, desired: &Desired) -> Result<(), Problem> {
    if desired.new_files.iter().filter_map(NewFile::path).next().is_none() {
        return Ok(());
    }
    if let Some(objection) = capabilities.objection_to_agent_user() {
        return Err(Problem::wrong_state(format!("{objection}; see `hostlerd check`")));
    }
    let folder = &desired.record.folder;
    if !inputs.file(folder).access.is_root_squashed {
        return Ok(());
    }
    let problem = Problem::wrong_state(format!(
        "QEMU could not open a file that the agent makes in {folder}, since the server of that filesystem squashes \
         root; export it with `no_root_squash`, or choose another `storage`"
    ));
    Err(problem.about(SubjectKind::Path, folder))
}

/// What the definition had before is not judged again, so that a host's lack holds up no other change.
fn check_new_devices(capabilities: &Capabilities, desired: &Desired) -> Result<(), Problem> {
    if desired.definition.settings().is_empty() {
        return Ok(());
    }
    let definition = desired.persistent();
    let usual_emulator = capabilities.qemu.as_ref().map(|qemu| &*qemu.program);
    if definition.emulator().is_some_and(|own| Some(own) != usual_emulator) {
        // The capabilities say nothing about another build of QEMU.
        return Ok(());
    }
    let before = desired.definition.original().features();
    for feature in definition.features().difference(&before) {
        if let Some(cause) = capabilities.lack_of(*feature) {
            return Err(Problem::wrong_state(format!("{cause}; {}", alternative_to(*feature))));
        }
    }
    Ok(())
}

fn alternative_to(feature: Feature) -> &'static str {
    match feature {
        Feature::MaximumCpu => "set `cpu_mode = \"baseline\"` in the spec",
        Feature::Tpm => "install it, or set `tpm = false` in the spec",
        Feature::Spice => "set `graphics = \"vnc\"` in the spec",
        Feature::NineP => "give the share `driver = \"virtiofs\"` and no `read_only`",
        Feature::Virtiofs => "give the share `driver = \"9p\"`, or see `hostlerd check`",
        Feature::Kvm
        | Feature::Uefi
        | Feature::SecureBoot
        | Feature::VirtiofsHibernation
        | Feature::BridgeVlan
        | Feature::CpuShares
        | Feature::NetworkLimits
        | Feature::IsolatedNics
        | Feature::FreePageReporting => "see `hostlerd check`",
    }
}

/// libvirt takes any tag when a domain is defined, and objects only when the guest boots.
fn check_tags(inputs: Inputs, capabilities: &Capabilities, desired: &Desired, course: &Course) -> Result<(), Problem> {
    let may_boot = matches!(course.power_up, Some(PowerUp::Boot { .. })) || course.fallback.is_some();
    let before = match desired.definition.base() {
        Base::Existing if !may_boot => desired.definition.original().tagged_nics(),
        Base::Existing | Base::New | Base::None => Vec::new(),
    };
    for nic in desired.persistent().tagged_nics() {
        if !before.contains(&nic)
            && let Some(cause) = why_untagged(inputs, capabilities, &nic)
        {
            let tag = nic.tag;
            return Err(Problem::wrong_state(format!(
                "a NIC cannot have `vlan = {tag}`: {cause}; \
                 leave `vlan` out, and put the NIC on a bridge or a network that is in that VLAN"
            )));
        }
    }
    Ok(())
}

fn why_untagged(inputs: Inputs, capabilities: &Capabilities, nic: &TaggedNic) -> Option<String> {
    match &nic.attachment {
        Attachment::User => Some("QEMU's own NAT carries no tags".to_owned()),
        Attachment::Bridge(_) => capabilities.lack_of(Feature::BridgeVlan),
        Attachment::Network(name) => match inputs.world().vlan_networks.get(name)?.kind {
            NetworkKind::Untagged | NetworkKind::Macvtap => {
                Some(format!("the network `{name}` is of a kind that carries no tags"))
            }
            NetworkKind::HostBridge => capabilities.lack_of(Feature::BridgeVlan),
            NetworkKind::Tagging => None,
        },
        Attachment::Other => None,
    }
}
