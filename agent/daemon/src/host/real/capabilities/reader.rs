//! Puts a host's capabilities together from what libvirt, its files and its programs say.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::capabilities::{Capabilities, Component, Kvm, Qemu, SystemDaemon, Uefi};
use hostler_core::names::HostPath;
use hostler_core::units::{Size, Span};
use procfs::{Current, CurrentSI, KernelStats, Meminfo};

use super::descriptors::Descriptors;
use super::kernel;
use super::programs::Programs;
use super::xml::{DomainSupport, HostSummary};
use crate::host::error::HostError;
use crate::host::real::libvirt::Queries;
use crate::host::real::qemu_user::QemuUser;
use crate::host::real::tool::find_tool;
use crate::sync::blocking;

/// Accounts may come from a directory service that does not answer.
const FILES_LIMIT: Duration = Duration::from_secs(10);
const QEMU_CONF: &str = "/etc/libvirt/qemu.conf";

#[derive(Clone)]
pub struct Reading {
    pub capabilities: Arc<Capabilities>,
    pub qemu_user: QemuUser,
}

pub struct Reader {
    queries: Queries,
    programs: Programs,
}

/// What no call to libvirt tells.
struct FromFiles {
    system: Option<SystemDaemon>,
    qemu_user: QemuUser,
    has_cpu_flag: bool,
    firmware: Vec<Uefi>,
    virtiofsd: Option<HostPath>,
    cpus: Option<u32>,
    memory: Option<Size>,
    default_cpu_shares: Option<u32>,
    has_tc: bool,
    can_limit_traffic: Option<bool>,
}

impl Reader {
    pub fn new(queries: Queries) -> Self {
        Self {
            queries,
            programs: Programs::default(),
        }
    }

    pub async fn read(&self) -> Result<Reading, HostError> {
        let answers = self.queries.capabilities().await?;
        let summary = HostSummary::parse(&answers.host_xml)?;
        let support = DomainSupport::parse(answers.domain_xml.as_deref())?;
        let qemu_ids = summary.qemu_ids;
        let files = tokio::time::timeout(FILES_LIMIT, blocking(move || FromFiles::read(qemu_ids))).await;
        let files = files.map_err(|_| {
            let limit = Span(FILES_LIMIT);
            HostError::timed_out(format!("QEMU's user and its firmware were not found within {limit}"))
        })?;

        let missing = self.missing(&summary, &support, &files).await;
        let kvm = match (summary.offers_kvm, files.has_cpu_flag) {
            (true, true) => Kvm::Usable,
            (true, false) => Kvm::WithoutCpuFlag,
            (false, _) => Kvm::Absent,
        };
        // A libvirt that was built for another prefix looks in other folders.
        let are_descriptors_elsewhere = files.firmware.is_empty() && support.has_uefi != Some(false);
        let capabilities = Capabilities {
            libvirt: answers.libvirt,
            qemu: summary.emulator.map(|program| Qemu {
                program,
                version: answers.qemu,
            }),
            kvm,
            security_driver: summary.security_driver,
            system: files.system,
            agent_uid: rustix::process::geteuid().as_raw(),
            firmware: (!are_descriptors_elsewhere).then_some(files.firmware),
            missing,
            cpus: files.cpus,
            memory: files.memory,
            default_cpu_shares: files.default_cpu_shares,
        };
        Ok(Reading {
            capabilities: Arc::new(capabilities),
            qemu_user: files.qemu_user,
        })
    }

    async fn missing(&self, summary: &HostSummary, support: &DomainSupport, files: &FromFiles) -> BTreeSet<Component> {
        let has_9p = match &summary.emulator {
            Some(emulator) => self.programs.qemu_has_9p(emulator).await,
            None => None,
        };
        // A libvirt that is installed elsewhere has its descriptors elsewhere too.
        let (has_virtiofsd, migrates) = match &files.virtiofsd {
            Some(program) => (Some(true), self.programs.virtiofsd_migrates(program).await),
            None if summary.is_installed_in_usr() => (Some(false), Some(false)),
            None => (None, None),
        };
        let findings = [
            (Component::Spice, support.has_spice),
            (Component::Swtpm, support.has_swtpm),
            (Component::NineP, has_9p),
            (Component::Virtiofsd, has_virtiofsd),
            (Component::VirtiofsdMigration, migrates),
            (Component::Tc, Some(files.has_tc)),
            (Component::TrafficControl, files.can_limit_traffic),
        ];
        let absent = findings.into_iter().filter(|(_, is_there)| *is_there == Some(false));
        absent.map(|(component, _)| component).collect()
    }
}

impl FromFiles {
    /// Blocks.
    fn read(qemu_ids: Option<(u32, u32)>) -> Self {
        let qemu_conf = std::fs::read_to_string(QEMU_CONF).unwrap_or_default();
        let system = qemu_ids.map(|(qemu_uid, qemu_gid)| SystemDaemon {
            qemu_uid,
            qemu_gid,
            has_dynamic_ownership: has_dynamic_ownership(&qemu_conf),
        });
        // Only root can act as another user to see what that one may open.
        let qemu_user = match system {
            Some(system) if rustix::process::geteuid().is_root() => QemuUser::of(system),
            _ => QemuUser::Same,
        };
        let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let descriptors = match system {
            Some(_) => Descriptors::of_the_system(),
            None => Descriptors::of_a_session(),
        };
        Self {
            system,
            qemu_user,
            has_cpu_flag: cpus.split_whitespace().any(|word| matches!(word, "vmx" | "svm")),
            firmware: descriptors.firmware(),
            virtiofsd: descriptors.virtiofsd(),
            cpus: KernelStats::current().ok().map(|stats| stats.cpu_time.len() as u32),
            memory: Meminfo::current().ok().map(|memory| Size(memory.mem_total)),
            default_cpu_shares: kernel::default_cpu_shares()
                .filter(|_| system.is_some() && uses_cpu_controller(&qemu_conf)),
            has_tc: find_tool("tc").is_some(),
            can_limit_traffic: kernel::can_limit_traffic(),
        }
    }
}

/// It is on unless qemu.conf turns it off.
fn has_dynamic_ownership(qemu_conf: &str) -> bool {
    let mut settings = qemu_conf
        .lines()
        .filter_map(|line| line.split('#').next()?.split_once('='));
    let setting = settings.find(|(key, _)| key.trim() == "dynamic_ownership");
    setting.is_none_or(|(_, value)| value.trim() != "0")
}

/// libvirt uses every controller, unless qemu.conf lists some. The list may run over several lines.
fn uses_cpu_controller(qemu_conf: &str) -> bool {
    let settings: String = qemu_conf.lines().filter_map(|line| line.split('#').next()).collect();
    let list = settings
        .split_once("cgroup_controllers")
        .and_then(|(_, rest)| rest.split_once(']'));
    list.is_none_or(|(list, _)| list.split(['"', '\'']).any(|name| name == "cpu"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_controller_is_used_unless_a_list_leaves_it_out() {
        assert!(uses_cpu_controller("#cgroup_controllers = []"));
        assert!(uses_cpu_controller("cgroup_controllers = [\n \"devices\",\n \"cpu\" ]"));
        assert!(!uses_cpu_controller(
            "cgroup_controllers = [ \"cpuset\" ]\nuser = \"cpu\""
        ));
    }

    #[test]
    fn dynamic_ownership_is_off_only_by_a_line_that_is_no_comment() {
        assert!(has_dynamic_ownership(""));
        assert!(has_dynamic_ownership("#dynamic_ownership = 0\ndynamic_ownership = 1"));
        assert!(!has_dynamic_ownership(
            "user = \"qemu\"\n dynamic_ownership=0 # for NFS"
        ));
    }
}
