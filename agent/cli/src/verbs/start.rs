//! `hostler start`.

use clap::Args;
use hostler_api::v1;
use hostler_core::problem::Invalid;

use super::contract::{ManyVerbArgs, VerbArgs};
use crate::args::{ChangeFlags, ClaimFlag, ShutdownFlags, SpecFlags, Targets, examples};
use crate::input::secrets;

/// Create a workspace if it is absent, boot or resume it, and wait until it is ready
///
/// Creating one needs --image, or a spec that has an image.
/// A running guest is never rebooted unasked. What a changed spec asks for is applied as far as the ceiling allows,
/// and the rest is reported as pending.
#[derive(Args)]
#[command(after_help = examples(&[
    "hostler start dev --image debian-13 --ssh-key ~/.ssh/id_ed25519.pub",
    "hostler start dev --image debian-13 --cpus 4 --memory 8GiB",
    "hostler start dev --spec dev.toml",
    "hostler start -l team=data",
    "hostler start dev --secret CODER_AGENT_TOKEN=env:TOKEN",
    "hostler start dev --spec dev.toml --max-disruption shutdown",
]))]
pub struct Start {
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub spec: SpecFlags,
    /// A value for the guest, as KEY=env:VARIABLE or KEY=file:PATH; may be repeated
    // Plain text, because clap would quote a value that a parser rejects.
    #[arg(long = "secret", value_name = "KEY=SOURCE")]
    pub secrets: Vec<String>,
    /// Rebuild once on the way up if this key is not empty and differs from the last one
    #[arg(long, value_name = "KEY")]
    pub rebuild_key: Option<String>,
    #[command(flatten)]
    pub claim: ClaimFlag,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for Start {
    type Message = v1::StartRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let (force, never_force, timeout) = self.shutdown.fields();
        Ok(v1::StartRequest {
            secrets: secrets::read(&self.secrets, |name| std::env::var_os(name))?,
            spec: self.spec.field()?,
            rebuild_key: self.rebuild_key.clone().unwrap_or_default(),
            force,
            never_force,
            timeout,
            claim: self.claim.field(),
            ..Default::default()
        })
    }
}

impl ManyVerbArgs for Start {
    const DEED: &'static str = "started";

    fn targets(&self) -> &Targets {
        &self.targets
    }

    fn for_workspace(request: Self::Message, name: String) -> Self::Message {
        v1::StartRequest { name, ..request }
    }
}
