use std::sync::Arc;

use hostler_core::difference::Difference;
use hostler_core::operation::{Operation, Status, StepRecord, Target};
use hostler_core::plan::{Approved, Plan};
use hostler_core::problem::Problem;
use hostler_core::record::Change;
use hostler_core::request::{Request, Task};

use super::requests::{DISRUPTIONS, requests};
use super::words::{even, nth, some, value};
use super::{facts, plans, records};
use crate::journal::Write;

pub const CREATED: i64 = 1_790_000_000_000;
const VERBS: &str = "start stop rebuild rollback attach-disk detach-disk resize-disk delete label adopt release \
                     iso-put iso-rm iso-insert iso-eject image-put image-prune";
const REASONS: &str = "invalid-input not-found policy-refused plugin-failed storage-check-failed host-rule \
                       above-ceiling wrong-state not-authorized busy limit-exceeded host-unavailable step-failed \
                       timed-out cancelled undo-failed internal";
const STATES: &str = "absent off saved running paused suspended crashed shutting-down";

/// An operation that has not ended.
pub struct Pending {
    pub operation: Operation,
    pub request: Request,
    pub plan: Option<Plan>,
}

/// The writes that make the golden data, if the history keeps all operations but one.
pub fn writes() -> Vec<Write> {
    let saves = records::records().into_iter().map(Box::new).map(Change::Save);
    let listings = records::entries().into_iter().map(Change::List);
    let mut writes = vec![Write {
        changes: saves.chain(listings).collect(),
        ..Write::default()
    }];
    let (operation, request) = dropped();
    writes.push(write(operation, &request, None));
    for pending in pending() {
        let Pending {
            operation,
            request,
            plan,
        } = pending;
        writes.push(write(when_queued(&operation), &request, None));
        writes.push(write(operation, &request, plan));
    }
    for (number, operation) in ended().into_iter().enumerate() {
        let request = plain_request();
        // The others are written only once, as one that is refused is.
        if !even(number) {
            writes.push(write(when_queued(&operation), &request, None));
        }
        writes.push(write(operation, &request, None));
    }
    writes
}

pub fn write(operation: Operation, request: &Request, plan: Option<Plan>) -> Write {
    Write {
        operation: Some(operation),
        request: Some(Arc::new(request.clone())),
        plan: plan.map(Approved::restore).map(Arc::new),
        ..Write::default()
    }
}

fn plain_request() -> Request {
    Request::plain(value("dev"), Task::Rollback)
}

pub fn submitted(id: &str, request: &Request) -> Operation {
    let request_id = Some(format!("request-{id}"));
    Operation::new(id.to_owned(), request_id, request, value("unix:ada"), false, CREATED)
}

pub fn when_queued(operation: &Operation) -> Operation {
    let targets = operation.targets.iter();
    Operation {
        status: Status::Queued,
        disruption: None,
        ended: None,
        targets: targets.map(|it| Target::new(it.name.clone(), None)).collect(),
        effects: Vec::new(),
        plan_digest: None,
        steps: Vec::new(),
        decisions: Vec::new(),
        warnings: Vec::new(),
        problem: None,
        recovered: false,
        ..operation.clone()
    }
}

/// The oldest operation, which has left the history. Its request id still has its remains.
pub fn dropped() -> (Operation, Request) {
    let request = plain_request();
    let operation = Operation {
        status: Status::Succeeded,
        ended: Some(CREATED + 5),
        steps: vec![step(2)],
        decisions: facts::decisions().split_off(13),
        ..submitted("dropped", &request)
    };
    (operation, request)
}

/// One for each request. The first is being undone, the second runs, and the others are queued.
pub fn pending() -> Vec<Pending> {
    let mut all = Vec::new();
    for (number, request) in requests().into_iter().enumerate() {
        all.push(Pending {
            operation: submitted(&format!("pending-{number}"), &request),
            request,
            plan: None,
        });
    }
    let plans = [
        (Status::Undoing, plans::every_action()),
        (Status::Running, plans::with_a_long_path()),
    ];
    for (pending, (status, plan)) in all.iter_mut().zip(plans) {
        pending.operation.status = status;
        pending.operation.steps = (0..plan.steps.len()).map(step).collect();
        pending.plan = Some(plan);
    }
    all
}

/// One for each verb and each reason, and then one with every decision. The oldest first.
pub fn ended() -> Vec<Operation> {
    let mut all: Vec<Operation> = (0..17).map(with_problem).collect();
    all.push(Operation {
        status: Status::Succeeded,
        ended: Some(CREATED + 9),
        decisions: facts::decisions(),
        ..submitted("decided", &plain_request())
    });
    all
}

fn with_problem(number: usize) -> Operation {
    let mut problem = Problem::new(nth(REASONS, number), "what went wrong");
    if number == 4 {
        problem.findings = facts::findings();
    }
    let is_full = number % 4 < 2;
    Operation {
        id: format!("ended-{number}"),
        request_id: is_full.then(|| format!("request-ended-{number}")),
        verb: nth(VERBS, number),
        subject: is_full.then(|| value("dev")),
        caller: value("tls:coder"),
        status: nth("refused failed undone undo-failed cancelled", number),
        dry_run: number == 2,
        disruption: is_full.then(|| nth(DISRUPTIONS, number)),
        ceiling: is_full.then(|| nth(DISRUPTIONS, number + 1)),
        created: CREATED,
        ended: Some(CREATED + 1),
        targets: vec![target(number)],
        effects: Vec::new(),
        plan_digest: None,
        steps: vec![step(number)],
        decisions: Vec::new(),
        warnings: is_full.then(|| value("a warning")).into_iter().collect(),
        problem: Some(problem),
        recovered: is_full,
    }
}

fn target(number: usize) -> Target {
    let difference = Difference {
        key: value("cpus"),
        declared: value("4"),
        saved: value("3"),
        live: even(number).then(|| value("2")),
        remedy: value("applies at the next cold boot"),
    };
    Target {
        name: nth("dev adopted", number),
        outcome: Some(nth("unchanged changed deferred refused failed undone", number)),
        disruption: nth(DISRUPTIONS, number),
        state_before: Some(nth(STATES, number)),
        state: Some(nth(STATES, number + 1)),
        shutdown_method: some("acpi"),
        unverified: even(number),
        deferred: !even(number),
        device_path: some("/dev/disk/by-id/virtio-home"),
        addresses: vec![value("192.0.2.7")],
        pending: vec![difference],
        notes: vec![value("a note")],
    }
}

pub fn step(number: usize) -> StepRecord {
    StepRecord {
        workspace: even(number).then(|| value("dev")),
        kind: value("boot"),
        summary: format!("step {number}"),
        disruption: nth(DISRUPTIONS, number),
        undo: None,
        condition: None,
        condition_held: None,
        failure: None,
        status: nth("planned running done failed undoing undone undo-failed", number),
        detail: value("a detail"),
        millis: even(number).then_some(12),
        progress: (0, 0),
    }
}
