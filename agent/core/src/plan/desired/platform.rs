//! What a new definition takes from its host: the accelerator, the firmware, the log's place and the defaults.

use super::rewrite::{Base, Rewrite};
use super::state::Desired;
use crate::capabilities::{Accelerator, Capabilities, Feature, FirmwareChoice, Kvm, SecurityDriver, Version, selinux};
use crate::domain::Definition;
use crate::domain::render::{self, Platform};
use crate::names::HostPath;
use crate::plan::context::Inputs;
use crate::problem::Problem;
use crate::record::Record;
use crate::spec::{CpuMode, Firmware, Format, Machine, Spec};

/// An earlier libvirt that chooses the firmware itself may ignore the features, or the path of the NVRAM.
const FIRST_TRUSTED_TO_CHOOSE_FIRMWARE: Version = Version::new(9, 0);
/// An earlier libvirt knows only raw firmware.
const FIRST_WITH_FIRMWARE_FORMATS: Version = Version::new(9, 2);

/// Fills in the keys that `spec` omits, for the workspace's domain or for the one that it would get now.
pub fn with_defaults(inputs: Inputs, mut spec: Spec) -> Result<Spec, Problem> {
    let capabilities = inputs.capabilities()?;
    let kvm = match &inputs.workspace.domain {
        Some(domain) => domain.persistent.uses_kvm(),
        None => capabilities.uses_kvm(inputs.host().accelerator),
    };
    if !kvm && capabilities.lack_of(Feature::MaximumCpu).is_some() {
        spec.cpu_mode.get_or_insert(CpuMode::Baseline);
    }
    Ok(spec.with_defaults(kvm, inputs.world().default_nic.clone()))
}

/// Gives the workspace a new definition, which has none of its settings and drives yet.
pub fn define(inputs: Inputs, desired: Desired) -> Result<Desired, Problem> {
    let variables = inputs.file(&desired.record.nvram()).format_as_nvram();
    define_for(inputs, desired, variables)
}

/// As [`define`], with a firmware that can read UEFI variables in that format.
pub fn define_for(inputs: Inputs, mut desired: Desired, variables: Option<Format>) -> Result<Desired, Problem> {
    let capabilities = inputs.capabilities()?;
    let accelerator = inputs.host().accelerator;
    if capabilities.qemu.is_none() {
        return Err(Problem::wrong_state(
            "libvirt has no QEMU for x86-64; see `hostlerd check`",
        ));
    }
    match (accelerator, capabilities.lack_of(Feature::Kvm)) {
        (Accelerator::Kvm, Some(cause)) if capabilities.kvm == Kvm::Absent => {
            return Err(Problem::wrong_state(format!(
                "libvirt.accelerator asks for KVM, and {cause}; see `hostlerd check`"
            )));
        }
        (Accelerator::Auto, Some(cause)) => {
            let name = inputs.name();
            desired = desired.with_warning(format!("`{name}` will be emulated, which is slow, since {cause}"));
        }
        _ => {}
    }
    let platform = Platform {
        kvm: capabilities.uses_kvm(accelerator),
        firmware: firmware(capabilities, &desired.record, variables)?,
        console_log: console_log(capabilities, &desired.record),
        reports_free_pages: capabilities.lack_of(Feature::FreePageReporting).is_none(),
    };
    let skeleton = Definition::parse(&render::skeleton(&desired.record, &platform))?;
    Ok(Desired {
        definition: Rewrite::new(Base::New, skeleton),
        ..desired
    })
}

fn console_log(capabilities: &Capabilities, record: &Record) -> HostPath {
    let is_confined = capabilities.security_driver == SecurityDriver::Selinux && capabilities.system.is_some();
    let among_libvirts = selinux::console_log(&record.uuid).filter(|_| is_confined);
    among_libvirts.unwrap_or_else(|| record.console_log())
}

fn firmware(capabilities: &Capabilities, record: &Record, format: Option<Format>) -> Result<FirmwareChoice, Problem> {
    if record.spec.firmware != Some(Firmware::Uefi) {
        return Ok(FirmwareChoice::Automatic);
    }

    let by_libvirt = match format {
        Some(format) if capabilities.libvirt >= FIRST_WITH_FIRMWARE_FORMATS => FirmwareChoice::OfFormat(format),
        _ => FirmwareChoice::Automatic,
    };
    let Some(builds) = &capabilities.firmware else {
        return Ok(by_libvirt);
    };
    let machine = record.spec.machine.unwrap_or(Machine::Q35);
    let secure_boot = record.spec.secure_boot == Some(true);
    let mut suitable: Vec<_> = builds
        .iter()
        .filter(|build| build.suits(machine, secure_boot))
        .collect();
    suitable.retain(|build| build.format == Format::Raw || capabilities.libvirt >= FIRST_WITH_FIRMWARE_FORMATS);
    if suitable.is_empty() {
        return Err(no_firmware(machine, secure_boot));
    }
    if let Some(format) = format
        && suitable.iter().all(|build| build.format != format)
    {
        return Err(Problem::wrong_state(format!(
            "the UEFI variables in {} are in the format {format}, which no suitable firmware of this host reads; \
             install one that does, or move the file away to begin with new variables",
            record.nvram()
        )));
    }
    if capabilities.libvirt < FIRST_TRUSTED_TO_CHOOSE_FIRMWARE {
        return Ok(FirmwareChoice::Named(suitable[0].clone()));
    }
    Ok(by_libvirt)
}

fn no_firmware(machine: Machine, secure_boot: bool) -> Problem {
    if secure_boot {
        return Problem::wrong_state(
            "this host has no UEFI firmware with enrolled Secure Boot keys; \
             install one, or set `secure_boot = false` in the spec",
        );
    }
    Problem::wrong_state(format!(
        "this host has no UEFI firmware without Secure Boot for the machine `{machine}`; see `hostlerd check`"
    ))
}
