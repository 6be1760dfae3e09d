//! What the kernel has for holding guests to their limits. libvirt finds that out only as it starts one. All of it blocks.

use std::fs::{self, File};
use std::io;

use flate2::read::GzDecoder;
use procfs::FromBufRead;
use procfs::process::MountInfos;

/// What a cgroup has unless it is given another number: `cpu.shares` in version 1, and `cpu.weight` in version 2.
const DEFAULT_SHARES_V1: u32 = 1024;
const DEFAULT_SHARES_V2: u32 = 100;

/// The parts of traffic control from which libvirt builds a NIC's limits.
const TRAFFIC_OPTIONS: [&str; 6] = [
    "NET_SCH_HTB",
    "NET_SCH_SFQ",
    "NET_SCH_INGRESS",
    "NET_CLS_FW",
    "NET_CLS_U32",
    "NET_ACT_POLICE",
];

/// The CPU shares of a guest that is given none. `None` if no `cpu` controller is mounted.
pub fn default_cpu_shares() -> Option<u32> {
    let table = fs::read("/proc/self/mountinfo").ok()?;
    let mounts = MountInfos::from_buf_read(String::from_utf8_lossy(&table).as_bytes()).ok()?;
    mounts.into_iter().find_map(|mount| match &*mount.fs_type {
        "cgroup" => mount.super_options.contains_key("cpu").then_some(DEFAULT_SHARES_V1),
        "cgroup2" => {
            let controllers = fs::read_to_string(mount.mount_point.join("cgroup.controllers")).ok()?;
            let has_cpu = controllers.split_whitespace().any(|name| name == "cpu");
            has_cpu.then_some(DEFAULT_SHARES_V2)
        }
        _ => None,
    })
}

/// `None` if the kernel's configuration is not to be found.
pub fn can_limit_traffic() -> Option<bool> {
    configuration().ok().map(|text| has_traffic_options(&text))
}

fn configuration() -> io::Result<String> {
    if let Ok(compressed) = File::open("/proc/config.gz") {
        return io::read_to_string(GzDecoder::new(compressed));
    }
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    fs::read_to_string(format!("/boot/config-{}", release.trim()))
}

/// An option that is built in or is a module has a value, and one that is off is a comment.
fn has_traffic_options(configuration: &str) -> bool {
    let is_on = |option: &&str| configuration.contains(&format!("\nCONFIG_{option}="));
    TRAFFIC_OPTIONS.iter().all(is_on)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_limits_traffic_only_with_every_option_built_in_or_as_a_module() {
        let modules = TRAFFIC_OPTIONS.map(|option| format!("\nCONFIG_{option}=m")).concat();
        assert!(has_traffic_options(&modules));
        assert!(has_traffic_options(&modules.replace("=m", "=y")));
        let without = modules.replace("CONFIG_NET_SCH_SFQ=m", "# CONFIG_NET_SCH_SFQ is not set");
        assert!(!has_traffic_options(&without));
    }
}
