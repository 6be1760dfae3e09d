//! The seam at which a test can fail, repeat or cut off any step.

use async_trait::async_trait;
use hostler_core::plan::Action;
use hostler_core::problem::Problem;

use super::steps::{self, StepContext};

/// Every step and every undo passes through here.
#[async_trait]
pub trait StepInterceptor: Send + Sync {
    async fn intercept(&self, step: PendingStep<'_>) -> Result<(), Problem>;
}

/// Does what the plan says.
pub struct Direct;

#[async_trait]
impl StepInterceptor for Direct {
    async fn intercept(&self, step: PendingStep<'_>) -> Result<(), Problem> {
        step.run().await
    }
}

/// One action that is about to be performed.
pub struct PendingStep<'a> {
    context: &'a StepContext<'a>,
}

impl<'a> PendingStep<'a> {
    pub(super) fn new(context: &'a StepContext<'a>) -> Self {
        Self { context }
    }

    /// The step's place in the plan.
    pub fn index(&self) -> usize {
        self.context.index()
    }

    pub fn action(&self) -> &Action {
        self.context.action()
    }

    /// Whether the action is the step's undo.
    pub fn is_undo(&self) -> bool {
        self.context.is_undo()
    }

    pub async fn run(&self) -> Result<(), Problem> {
        steps::perform(self.context).await
    }
}
