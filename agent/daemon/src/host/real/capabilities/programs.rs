//! Asks QEMU and virtiofsd for what libvirt does not report. Each answer holds until its program is replaced.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::time::Duration;

use hostler_core::names::HostPath;
use serde_json::Value;

use crate::host::real::stamp::Stamp;
use crate::host::real::tool::Tool;
use crate::sync::{blocking, lock};

const LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Programs {
    answers: Mutex<HashMap<HostPath, (Stamp, String)>>,
}

impl Programs {
    /// libvirt lists 9p for every QEMU, also for one that was built without it. `None` if QEMU does not say.
    pub async fn qemu_has_9p(&self, qemu: &HostPath) -> Option<bool> {
        let tool = Tool::at("QEMU", qemu.as_path()).args(["-device", "help"]);
        let devices = self.output(qemu, tool).await?;
        devices.contains("virtio-blk").then(|| devices.contains("virtio-9p"))
    }

    /// `None` if it does not say.
    pub async fn virtiofsd_migrates(&self, virtiofsd: &HostPath) -> Option<bool> {
        let tool = Tool::at("virtiofsd", virtiofsd.as_path()).arg("--print-capabilities");
        let answer: Value = serde_json::from_str(&self.output(virtiofsd, tool).await?).ok()?;
        let mut features = answer["features"].as_array().into_iter().flatten();
        Some(features.any(|feature| feature == "migrate-precopy"))
    }

    async fn output(&self, program: &HostPath, tool: Tool) -> Option<String> {
        let path = program.clone();
        let metadata = blocking(move || path.as_path().metadata()).await.ok()?;
        // Another user's libvirt could name any program.
        if metadata.uid() != 0 && metadata.uid() != rustix::process::geteuid().as_raw() {
            return None;
        }
        let stamp = Stamp::of(&metadata);
        let earlier = lock(&self.answers).get(program).cloned();
        if let Some((_, output)) = earlier.filter(|(then, _)| *then == stamp) {
            return Some(output);
        }
        let output = tool.run(LIMIT).await.ok()?;
        lock(&self.answers).insert(program.clone(), (stamp, output.clone()));
        Some(output)
    }
}
