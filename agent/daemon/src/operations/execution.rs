//! An approved plan while it is carried out, with all that its steps may use.

use std::sync::Arc;

use hostler_core::operation::StepStatus;
use hostler_core::plan::Approved;
use hostler_core::problem::Problem;
use hostler_policy::PluginSet;

use super::collector::Collector;
use super::handle::Handle;
use super::planner::Planner;
use crate::host::Host;
use crate::journal::{Journal, Write};

/// The parts of the agent that steps work with.
#[derive(Clone)]
pub struct StepTools {
    pub host: Arc<dyn Host>,
    pub journal: Journal,
    pub planner: Planner,
    pub collector: Collector,
}

pub struct Execution<'a> {
    pub tools: &'a StepTools,
    pub handle: &'a Arc<Handle>,
    pub plan: &'a Arc<Approved>,
    /// The set that planned it, whatever has been loaded since.
    pub plugins: &'a Arc<PluginSet>,
}

impl Execution<'_> {
    /// Records the operation as it stands. The request and the plan go with it until its second step begins.
    pub async fn record(&self) -> Result<(), Problem> {
        let operation = self.handle.current();
        let mut later_steps = operation.steps.iter().skip(1);
        let is_at_first_step = later_steps.all(|step| step.status == StepStatus::Planned);
        let write = Write {
            operation: Some(operation),
            request: is_at_first_step.then(|| self.handle.request().clone()),
            plan: is_at_first_step.then(|| self.plan.clone()),
            ..Write::default()
        };
        let result = self.tools.journal.write(write).await;
        self.handle.mark_accepted();
        Ok(result?)
    }

    /// As [`Execution::record`], for when going on matters more than the record.
    pub async fn record_or_warn(&self, what: &str) {
        if let Err(problem) = self.record().await {
            self.handle.warn(format!("{what} could not be recorded: {problem}"));
        }
    }

    /// Whether step `index` comes after the commit of a plan that could be undone up to there.
    pub fn is_past_commit(&self, index: usize) -> bool {
        self.plan.undoable > 0 && index >= self.plan.undoable
    }
}
