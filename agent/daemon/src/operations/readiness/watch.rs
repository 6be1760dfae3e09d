//! All of a workspace's readiness checks, over one look at its guest or many.

use hostler_core::domain::Definition;
use hostler_core::names::Name;
use hostler_core::readiness::obstacle;
use hostler_core::remedy::CommandLine;
use hostler_core::spec::{CloudInitErrors, Ready, Spec, UserDataHints};

use super::cloud_init::{CloudInitWatch, Progress};
use crate::host::{Host, HostError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ready,
    /// It says which check does not hold yet.
    Waiting(String),
    /// It says why no wait would help.
    Failed(String),
}

/// When the first look is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Beginning {
    JustAfterColdBoot,
    AnyTime,
}

pub struct ReadinessWatch<'a> {
    workspace: &'a Name,
    checks: &'a Ready,
    /// `None` unless cloud-init is one of the checks.
    cloud_init: Option<CloudInitWatch>,
}

impl<'a> ReadinessWatch<'a> {
    /// `spec` is the one whose user-data the guest has.
    pub fn new(workspace: &'a Name, checks: &'a Ready, spec: Option<&Spec>, beginning: Beginning) -> Self {
        let cloud_init = (checks.cloud_init == Some(true)).then(|| {
            let hints = spec.map(UserDataHints::of).unwrap_or_default();
            CloudInitWatch::new(hints, beginning == Beginning::JustAfterColdBoot)
        });
        Self {
            workspace,
            checks,
            cloud_init,
        }
    }

    pub async fn look(&mut self, host: &dyn Host, domain: &str, live: &Definition) -> Result<Verdict, HostError> {
        if let Some(obstacle) = obstacle(self.checks, live) {
            return Ok(Verdict::Failed(obstacle.to_string()));
        }
        // cloud-init comes first, since its errors are often why another check never holds.
        let progress = match &mut self.cloud_init {
            Some(watch) => watch.look(host, domain, live).await,
            None => Progress::Done,
        };
        if self.checks.cloud_init_errors == Some(CloudInitErrors::Fail)
            && let Some(errors) = self.errors()
        {
            return Ok(Verdict::Failed(errors));
        }
        if let Progress::Waiting(reason) = progress {
            return Ok(Verdict::Waiting(reason.to_string()));
        }
        let unmet = host.not_ready(domain, live, self.checks).await?;
        Ok(unmet.map_or(Verdict::Ready, Verdict::Waiting))
    }

    /// What cloud-init has complained of in all looks so far.
    pub fn warning(&self) -> Option<String> {
        let is_degraded = self.cloud_init.as_ref()?.is_degraded();
        let complaint = match self.errors() {
            Some(errors) => errors,
            None if is_degraded => "cloud-init has logged warnings".to_owned(),
            None => return None,
        };
        let workspace = self.workspace;
        let logs = CommandLine::hostler("logs", workspace, &[]);
        Some(format!(
            "in the workspace `{workspace}`, {complaint}; see {logs}, or /var/log/cloud-init.log in the guest"
        ))
    }

    fn errors(&self) -> Option<String> {
        let failures = self.cloud_init.as_ref()?.failures();
        (!failures.is_empty()).then(|| format!("cloud-init has reported errors: {failures}"))
    }
}
