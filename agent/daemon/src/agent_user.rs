//! Keeps an agent that is not root from starting on a libvirt that would take its files from it.

use std::time::Duration;

use anyhow::bail;

use crate::host::Host;

pub const REMEDY: &str = "run the agent as root, or set libvirt.uri to qemu:///session";
const LIMIT: Duration = Duration::from_secs(10);

/// A libvirt that does not answer holds up no start. The planner then refuses each new file instead.
pub async fn check(host: &dyn Host, uri: &str) -> anyhow::Result<()> {
    if rustix::process::geteuid().is_root() || uri.contains("/session") {
        return Ok(());
    }
    if let Ok(Ok(capabilities)) = tokio::time::timeout(LIMIT, host.capabilities()).await
        && let Some(objection) = capabilities.objection_to_agent_user()
    {
        bail!("{objection}; {REMEDY}");
    }
    Ok(())
}
