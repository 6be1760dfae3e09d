//! `hostler update`.

use clap::Args;
use hostler_api::{Submission, v1};
use hostler_core::names::Name;
use hostler_core::problem::Invalid;

use super::contract::VerbArgs;
use crate::args::{ChangeFlags, ShutdownFlags, SpecFlags, examples};

/// Apply a spec, and never boot a guest that is off
///
/// A workspace that is absent is created, and left off. A key that the spec omits keeps its recorded value. What a
/// running guest cannot take within the ceiling is reported as pending.
#[derive(Args)]
#[command(after_help = examples(&[
    "hostler update dev --spec dev.toml --dry-run",
    "hostler update dev --memory 8GiB",
    "hostler update dev --unset memory --unset ready",
]))]
pub struct Update {
    /// The workspace
    pub name: Name,
    #[command(flatten)]
    pub spec: SpecFlags,
    /// Return a top-level key of the spec to its default; may be repeated
    #[arg(long, value_name = "KEY")]
    pub unset: Vec<String>,
    #[command(flatten)]
    pub shutdown: ShutdownFlags,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for Update {
    type Message = v1::UpdateRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let (force, never_force, timeout) = self.shutdown.fields();
        let request = v1::UpdateRequest {
            name: self.name.to_string(),
            spec: self.spec.field()?,
            unset: self.unset.clone(),
            force,
            never_force,
            timeout,
            ..Default::default()
        };
        Submission::try_from(&request)?;
        Ok(request)
    }
}
