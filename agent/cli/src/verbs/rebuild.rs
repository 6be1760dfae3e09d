//! `hostler rebuild`.

use clap::Args;
use hostler_api::v1;
use hostler_core::names::Name;
use hostler_core::problem::Invalid;

use super::contract::VerbArgs;
use crate::args::{ChangeFlags, ShutdownFlags, SpecFlags, examples};

/// Replace the root disk and keep everything else
///
/// Without another image, the recorded one is used.
/// The new root is prepared while the guest still runs. If it does not become ready, the old root and power state
/// are put back. A stopped workspace stays stopped. Only --request-id makes a repeat safe.
#[derive(Args)]
#[command(after_help = examples(&["hostler rebuild dev", "hostler rebuild dev --image debian-13 --dry-run"]))]
pub struct Rebuild {
    /// The workspace
    pub name: Name,
    #[command(flatten)]
    pub spec: SpecFlags,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for Rebuild {
    type Message = v1::RebuildRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let (force, never_force, timeout) = self.shutdown.fields();
        Ok(v1::RebuildRequest {
            name: self.name.to_string(),
            spec: self.spec.field()?,
            force,
            never_force,
            timeout,
            ..Default::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::contract::parsed;

    #[test]
    fn a_new_image_changes_no_other_key() {
        let request = parsed::<Rebuild>("dev --image next --timeout 2m").request().unwrap();
        assert_eq!(
            request.spec,
            Some(v1::Spec {
                image: Some("next".into()),
                ..Default::default()
            })
        );
        assert_eq!(request.timeout.unwrap().seconds, 120);
    }
}
