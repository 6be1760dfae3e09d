//! All that planning depends on.

use crate::capabilities::Capabilities;
use crate::domain::{Definition, Pause, State};
use crate::names::{HostPath, Name};
use crate::observed::{File, HostConfig, ObservedWorkspace, World};
use crate::policy::Policy;
use crate::problem::{Problem, Reason};
use crate::record::Record;
use crate::request::{Disruption, Request, Verb};
use crate::spec::DigestKey;

pub struct Context<'a> {
    pub host: &'a HostConfig,
    pub world: &'a World,
    pub request: &'a Request,
    pub policy: &'a dyn Policy,
    pub caller: &'a str,
    /// Whether the caller's rules allow a verb on a workspace.
    pub may_use: &'a dyn Fn(Verb, &Name) -> bool,
    pub digest_key: &'a DigestKey,
    /// Seconds since the Unix epoch.
    pub now: i64,
    /// A random UUID: a new domain's own, and the source of names for new files.
    pub nonce: &'a str,
    pub dry_run: bool,
}

/// What every stage of one workspace's plan reads.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub context: &'a Context<'a>,
    /// The highest disruption that the caller accepts.
    pub ceiling: Disruption,
    pub workspace: &'a ObservedWorkspace,
}

impl<'a> Inputs<'a> {
    pub fn host(self) -> &'a HostConfig {
        self.context.host
    }

    pub fn world(self) -> &'a World {
        self.context.world
    }

    pub fn capabilities(self) -> Result<&'a Capabilities, Problem> {
        let observed = self.world().capabilities.as_deref();
        observed.ok_or_else(|| Problem::new(Reason::Internal, "the host's capabilities were not observed"))
    }

    pub fn request(self) -> &'a Request {
        self.context.request
    }

    pub fn name(self) -> &'a Name {
        &self.workspace.name
    }

    pub fn state(self) -> State {
        self.workspace.state()
    }

    pub fn live(self) -> Option<&'a Definition> {
        self.workspace.live()
    }

    pub fn has_domain(self) -> bool {
        self.workspace.domain.is_some()
    }

    /// The record from before the plan, unless the workspace was deleted or released.
    pub fn old_record(self) -> Option<&'a Record> {
        self.workspace.current_record()
    }

    pub fn file(self, path: &HostPath) -> File {
        self.workspace.file(path)
    }

    /// Whether it is a workspace: it has a record, or a pattern adopts its domain on first use.
    pub fn is_known(self) -> bool {
        self.old_record().is_some() || (self.has_domain() && self.host().adopts(self.name()))
    }

    /// Makes the name of a new file unique.
    pub fn suffix(self) -> &'a str {
        let nonce = self.context.nonce;
        nonce.get(..8).unwrap_or(nonce)
    }

    /// As [`Inputs::suffix`], for the files of a capture. The same plan may make a root too.
    pub fn layer_suffix(self) -> &'a str {
        let nonce = self.context.nonce;
        &nonce[nonce.len().saturating_sub(8)..]
    }

    fn is_in_job(self) -> bool {
        let pause = self.workspace.domain.as_ref().and_then(|domain| domain.pause);
        pause == Some(Pause::Job)
    }

    /// A guest that libvirt paused for a job of its own must not be resumed or changed under it.
    pub fn check_not_in_job(self) -> Result<(), Problem> {
        if !self.is_in_job() {
            return Ok(());
        }
        let name = self.name();
        let message = format!("libvirt is saving, snapshotting or migrating `{name}`; try again when it has finished");
        Err(Problem::new(Reason::Busy, message))
    }

    /// Whether devices can be changed right now: there is no guest, or one that QEMU can change.
    pub fn can_change_devices(self) -> bool {
        let state_allows = matches!(
            self.state(),
            State::Absent | State::Off | State::Running | State::Paused
        );
        state_allows && !self.is_in_job()
    }
}
