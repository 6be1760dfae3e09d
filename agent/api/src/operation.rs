//! Turns the core's operations into messages.

use hostler_core::difference::Difference;
use hostler_core::domain::State;
use hostler_core::effect::Effect;
use hostler_core::operation::{Operation, Outcome, Status, StepRecord, StepStatus, Target};
use hostler_core::policy::{Answer, Decision, Vote};
use hostler_core::request::Disruption;
use pbjson_types::{Duration, Timestamp};

use crate::{record_json, v1};

/// Converts between two enums whose variants have the same names.
macro_rules! same_variants {
    ($($from:ident => $to:ident { $($variant:ident),* })*) => {$(
        impl From<$from> for v1::$to {
            fn from(value: $from) -> Self {
                match value { $($from::$variant => Self::$variant),* }
            }
        }
    )*};
}

same_variants! {
    Disruption => Disruption { None, Live, Shutdown, Reimage, Destroy }
    State => WorkspaceState { Absent, Off, Saved, Running, Paused, Suspended, Crashed, ShuttingDown }
    Status => OperationState { Queued, Running, Undoing, Succeeded, Refused, Failed, Undone, UndoFailed, Cancelled }
    StepStatus => StepState { Planned, Running, Done, Failed, Undoing, Undone, UndoFailed }
    Outcome => Outcome { Unchanged, Changed, Deferred, Refused, Failed, Undone }
}

/// An enum's field, which is 0 when there is no value.
fn number<Message: Into<i32>>(value: Option<impl Into<Message>>) -> i32 {
    value.map_or(0, |value| value.into().into())
}

pub fn timestamp(millis: i64) -> Timestamp {
    Timestamp {
        seconds: millis.div_euclid(1000),
        nanos: millis.rem_euclid(1000) as i32 * 1_000_000,
    }
}

impl v1::Operation {
    pub fn new(operation: &Operation, include_snapshots: bool) -> Self {
        // A step has failed, and the operation is still finding out what state that leaves.
        let winding_up = operation.status == Status::Failed && operation.ended.is_none();
        let status = if winding_up { Status::Running } else { operation.status };
        let problem = operation.problem.as_ref().filter(|_| operation.ended.is_some());
        let error = problem.map(v1::Error::from);
        Self {
            id: operation.id.clone(),
            request_id: operation.request_id.clone().unwrap_or_default(),
            verb: operation.verb.to_string(),
            subject: operation.subject.as_deref().unwrap_or_default().to_owned(),
            caller: operation.caller.clone(),
            state: number::<v1::OperationState>(Some(status)),
            dry_run: operation.dry_run,
            disruption: number::<v1::Disruption>(operation.disruption),
            max_disruption: number::<v1::Disruption>(operation.ceiling),
            create_time: Some(timestamp(operation.created)),
            end_time: operation.ended.map(timestamp),
            targets: operation.targets.iter().map(target).collect(),
            steps: operation.steps.iter().map(step).collect(),
            decisions: operation
                .decisions
                .iter()
                .map(|it| decision(it, include_snapshots))
                .collect(),
            warnings: operation.warnings.clone(),
            summary: error
                .as_ref()
                .map_or_else(|| operation.summary(), |error| error.message.clone()),
            error,
            recovered: operation.recovered,
            effects: operation.effects.iter().map(effect).collect(),
            plan_digest: operation.plan_digest.as_deref().unwrap_or_default().to_owned(),
        }
    }
}

fn effect(effect: &Effect) -> v1::Effect {
    v1::Effect {
        workspace: effect.workspace.as_deref().unwrap_or_default().to_owned(),
        kind: effect.kind.to_string(),
        subject: effect.subject.clone(),
        before: effect.before.clone(),
        after: effect.after.clone(),
        when: effect.when.to_string(),
        disruption: number::<v1::Disruption>(Some(effect.disruption)),
        loses_data: effect.loses_data,
    }
}

fn target(target: &Target) -> v1::Target {
    v1::Target {
        name: target.name.to_string(),
        outcome: number::<v1::Outcome>(target.outcome),
        disruption: number::<v1::Disruption>(Some(target.disruption)),
        state_before: number::<v1::WorkspaceState>(target.state_before),
        state: number::<v1::WorkspaceState>(target.state),
        shutdown_method: target.shutdown_method.clone().unwrap_or_default(),
        unverified: target.unverified,
        device_path: target.device_path.clone().unwrap_or_default(),
        addresses: target.addresses.clone(),
        pending: target.pending.iter().map(Into::into).collect(),
        notes: target.notes.clone(),
    }
}

impl From<&Difference> for v1::Difference {
    fn from(difference: &Difference) -> Self {
        let Difference {
            key,
            declared,
            saved,
            live,
            remedy,
        } = difference.clone();
        Self {
            key,
            declared,
            saved,
            live: live.unwrap_or_default(),
            remedy,
        }
    }
}

fn step(step: &StepRecord) -> v1::Step {
    v1::Step {
        workspace: step.workspace.as_deref().unwrap_or_default().to_owned(),
        kind: step.kind.to_string(),
        summary: step.summary.clone(),
        disruption: number::<v1::Disruption>(Some(step.disruption)),
        state: number::<v1::StepState>(Some(step.status)),
        detail: step.detail.clone(),
        duration: step
            .millis
            .map(|millis| Duration::from(std::time::Duration::from_millis(millis))),
        done_bytes: step.progress.0,
        total_bytes: step.progress.1,
        undo: step.undo.map(|kind| kind.to_string()).unwrap_or_default(),
        condition: step.condition.map(|trigger| trigger.to_string()).unwrap_or_default(),
    }
}

fn decision(decision: &Decision, include_snapshot: bool) -> v1::Decision {
    v1::Decision {
        hook: decision.hook.to_string(),
        workspace: decision.workspace().unwrap_or_default().to_owned(),
        subject: (decision.snapshot.disk.as_ref().and_then(|disk| disk.serial.clone()))
            .or_else(|| decision.snapshot.iso.as_ref()?.name.clone())
            .unwrap_or_default(),
        verdict: decision.verdict.name().to_owned(),
        plugin: decision.plugin.clone().unwrap_or_default(),
        reason: decision.reason.clone(),
        preview: decision.preview,
        votes: decision.votes.iter().map(vote).collect(),
        record_json: match include_snapshot {
            true => record_json::encode(decision),
            false => String::new(),
        },
    }
}

fn vote(vote: &Vote) -> v1::Vote {
    v1::Vote {
        plugin: vote.plugin.clone(),
        sha256: vote.sha256.clone(),
        answer: vote.answer.name().to_owned(),
        reason: vote.reason.clone(),
        bundled: vote.bundled,
        monitor: vote.monitor,
        failed: vote.failed,
        findings: match &vote.answer {
            Answer::Fail { findings } => findings.iter().map(Into::into).collect(),
            _ => Vec::new(),
        },
        logs: vote.logs.clone(),
        warnings: vote.warnings.clone(),
        overridable: vote.overridable,
        override_reason: vote.overridden.clone().unwrap_or_default(),
    }
}
