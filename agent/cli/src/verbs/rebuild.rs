//! `hostler rebuild`.

use std::path::PathBuf;

use clap::Args;
use hostler_api::v1;
use hostler_core::names::{Digest, Name};
use hostler_core::problem::Invalid;
use hostler_core::spec::ImageSource;

use super::contract::{VerbArgs, text};
use crate::args::{ChangeFlags, ShutdownFlags, examples};
use crate::input::spec;

/// Replace the root disk and keep everything else
///
/// The new root is prepared while the guest still runs. If it does not become ready, the old root and power state
/// are put back. A stopped workspace stays stopped. Only --request-id makes a repeat safe.
#[derive(Args)]
#[command(after_help = examples(&["hostler rebuild dev", "hostler rebuild dev --image debian-13 --dry-run"]))]
pub struct Rebuild {
    /// The workspace
    pub name: Name,
    /// A spec in TOML, YAML or JSON, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["image", "image_sha256"])]
    pub spec: Option<PathBuf>,
    /// A path on the host, a name in the image store or an http(s) URL [default: the recorded image]
    #[arg(long)]
    pub image: Option<ImageSource>,
    /// The image's digest; required with a URL
    #[arg(long, value_name = "HEX", requires = "image")]
    pub image_sha256: Option<Digest>,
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
        let spec = match (&self.spec, &self.image) {
            (Some(path), _) => Some(spec::load(path)?),
            (_, Some(ImageSource::Url(_))) if self.image_sha256.is_none() => {
                return Err(Invalid::new("a URL needs --image-sha256"));
            }
            (_, Some(_)) => Some(v1::Spec {
                image: text(&self.image),
                image_sha256: text(&self.image_sha256),
                ..Default::default()
            }),
            (None, None) => None,
        };
        Ok(v1::RebuildRequest {
            name: self.name.to_string(),
            spec,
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
