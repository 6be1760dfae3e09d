//! What a definition says of the state that its firmware keeps: the UEFI variables, and a TPM's.

use super::parse::Definition;
use crate::names::HostPath;

impl Definition {
    /// The file of the UEFI variables. libvirt makes it at the first boot.
    pub fn nvram(&self) -> Option<HostPath> {
        self.tree().first("os/nvram")?.content().parse().ok()
    }

    pub fn has_emulated_tpm(&self) -> bool {
        let backends = self.tree().all("devices/tpm/backend");
        backends.iter().any(|backend| backend.has("type", "emulator"))
    }

    /// The XML with the state of each emulated TPM marked as lasting, or as not. `None` if it is so already.
    pub fn xml_with_lasting_tpm_state(&self, lasts: bool) -> Option<String> {
        let mut domain = self.tree().clone();
        let mut is_changed = false;
        for tpm in domain.all_mut("devices/tpm") {
            if let Some(backend) = tpm.first_mut("backend")
                && backend.has("type", "emulator")
                && backend.has("persistent_state", "yes") != lasts
            {
                backend.set_or_unset("persistent_state", lasts.then_some("yes"));
                is_changed = true;
            }
        }
        is_changed.then(|| domain.to_string())
    }
}
