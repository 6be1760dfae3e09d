//! Makes chosen steps fail, repeat, hang, panic or end the agent.

use std::sync::Mutex;

use async_trait::async_trait;
use hostler_core::problem::{Problem, Reason};
use hostlerd::operations::{PendingStep, StepInterceptor};
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    FailBefore,
    FailAfter,
    Repeat,
    Hang,
    DieBefore,
    DieAfter,
    PanicAfter,
}

/// Where a fault happens.
#[derive(Clone, Copy, Debug)]
pub enum At {
    Step(usize),
    UndoOfStep(usize),
    /// A step of this kind.
    Kind(&'static str),
    /// An undo that is an action of this kind.
    UndoBy(&'static str),
}

impl At {
    fn is(self, step: &PendingStep<'_>) -> bool {
        match self {
            Self::Step(index) => !step.is_undo() && step.index() == index,
            Self::UndoOfStep(index) => step.is_undo() && step.index() == index,
            Self::Kind(kind) => !step.is_undo() && step.action().kind().as_str() == kind,
            Self::UndoBy(kind) => step.is_undo() && step.action().kind().as_str() == kind,
        }
    }
}

type Hook = Box<dyn FnMut(&PendingStep<'_>) + Send>;

/// Each fault happens once, and those at one place in their order.
#[derive(Default)]
pub struct Faults {
    waiting: Mutex<Vec<(At, Fault)>>,
    hook: Mutex<Option<Hook>>,
    death: Notify,
    hang: Notify,
}

impl Faults {
    /// Replaces the faults that are still to happen.
    pub fn set(&self, faults: impl IntoIterator<Item = (At, Fault)>) {
        *self.waiting.lock().unwrap() = faults.into_iter().collect();
    }

    /// From now on, `hook` runs before each step and each undo.
    pub fn before_each_step(&self, hook: impl FnMut(&PendingStep<'_>) + Send + 'static) {
        *self.hook.lock().unwrap() = Some(Box::new(hook));
    }

    /// Does something once, just before a step, as another tool might.
    pub fn before(&self, at: At, act: impl FnOnce() + Send + 'static) {
        let mut act = Some(act);
        self.before_each_step(move |step| {
            if let Some(act) = act.take_if(|_| at.is(step)) {
                act();
            }
        });
    }

    pub fn have_all_happened(&self) -> bool {
        self.waiting.lock().unwrap().is_empty()
    }

    /// Returns when a step stands still, waiting for the agent to be killed.
    pub async fn death(&self) {
        self.death.notified().await;
    }

    /// Returns when a step has begun to hang.
    pub async fn hang(&self) {
        self.hang.notified().await;
    }

    fn take(&self, step: &PendingStep<'_>) -> Option<Fault> {
        let mut waiting = self.waiting.lock().unwrap();
        let index = waiting.iter().position(|(at, _)| at.is(step))?;
        Some(waiting.remove(index).1)
    }
}

async fn stand_still(told: &Notify) -> Result<(), Problem> {
    told.notify_one();
    std::future::pending().await
}

#[async_trait]
impl StepInterceptor for Faults {
    async fn intercept(&self, step: PendingStep<'_>) -> Result<(), Problem> {
        if let Some(hook) = &mut *self.hook.lock().unwrap() {
            hook(&step);
        }
        let Some(fault) = self.take(&step) else {
            return step.run().await;
        };
        if matches!(
            fault,
            Fault::FailAfter | Fault::Repeat | Fault::DieAfter | Fault::PanicAfter
        ) {
            step.run().await?;
        }
        match fault {
            Fault::FailBefore | Fault::FailAfter => Err(Problem::new(Reason::StepFailed, "an injected fault")),
            Fault::Repeat => step.run().await,
            Fault::Hang => stand_still(&self.hang).await,
            Fault::DieBefore | Fault::DieAfter => stand_still(&self.death).await,
            Fault::PanicAfter => panic!("an injected panic"),
        }
    }
}
