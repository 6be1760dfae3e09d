//! `hostler host drain` and `hostler host resume`, each of which is one operation for each workspace.

use std::time::{Duration, Instant};

use hostler_api::v1;
use tonic::{Response, Status};

use crate::advice;
use crate::args::{Drain, Globals, HostChangeFlags, Resume};
use crate::connect::{Client, connect, reconnect_patience};
use crate::failure::{self, Exit, Failure};
use crate::output::{self, Page, Tone, operation as describe};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub async fn drain(args: Drain, globals: &Globals) -> Result<(), Failure> {
    let (force, never_force, timeout) = args.shutdown.fields();
    let request = v1::DrainHostRequest {
        dry_run: args.change.dry_run,
        max_disruption: ceiling(&args.change),
        request_id: args.change.request_id.clone().unwrap_or_default(),
        no_wait: args.change.no_wait,
        force,
        never_force,
        timeout,
        hibernate: args.hibernate,
        for_shutdown: args.for_shutdown,
    };
    let reply = reply_to(globals, async |client| client.drain_host(request.clone()).await).await?;
    let printed = if globals.json {
        output::json(&reply)
    } else {
        print(&reply.operations, "no workspace is running", globals)
    };
    let aftermath = args
        .for_shutdown
        .then_some("those that ran are remembered for `hostler host resume`");
    outcome(&reply.operations, &reply.failed, "drained", aftermath).and(printed)
}

pub async fn resume(args: Resume, globals: &Globals) -> Result<(), Failure> {
    let request = v1::ResumeHostRequest {
        dry_run: args.change.dry_run,
        max_disruption: ceiling(&args.change),
        request_id: args.change.request_id.clone().unwrap_or_default(),
        no_wait: args.change.no_wait,
        keep_trying: args.keep_trying,
    };
    let reply = reply_to(globals, async |client| client.resume_host(request.clone()).await).await?;
    let printed = if globals.json {
        output::json(&reply)
    } else {
        print(&reply.operations, "no workspace is drained", globals)
    };
    let aftermath = args
        .keep_trying
        .then_some("the agent keeps trying to start those that are down");
    outcome(&reply.operations, &reply.failed, "resumed", aftermath).and(printed)
}

fn ceiling(flags: &HostChangeFlags) -> i32 {
    let ceiling = flags.max_disruption.map_or(v1::Disruption::Unspecified, Into::into);
    ceiling.into()
}

/// The operations go on without this command.
async fn reply_to<T>(
    globals: &Globals,
    call: impl AsyncFn(&mut Client) -> Result<Response<T>, Status>,
) -> Result<T, Failure> {
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Err(unknown("interrupted, and the operations go on")),
        reply = repeat_until_answered(globals, call) => reply,
    }
}

/// Both calls are safe to repeat after a lost connection, and a repeat waits for the operations that are under way.
async fn repeat_until_answered<T>(
    globals: &Globals,
    call: impl AsyncFn(&mut Client) -> Result<Response<T>, Status>,
) -> Result<T, Failure> {
    let patience = reconnect_patience()?;
    let mut client = connect(globals).await?;
    let mut first_loss = None;
    loop {
        let status = match call(&mut client).await {
            Ok(reply) => return Ok(reply.into_inner()),
            Err(status) if failure::is_lost_connection(&status) || failure::is_withdrawal(&status) => status,
            Err(status) => return Err(status.into()),
        };
        let lost_for = first_loss.get_or_insert_with(Instant::now).elapsed();
        if failure::is_withdrawal(&status) || lost_for >= patience.0 {
            return Err(unknown(&format!("outcome unknown: {}", failure::cause(&status))));
        }
        // The client's channel connects again by itself at the next call.
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn unknown(what: &str) -> Failure {
    let message = format!("{what}; run the command again to see how it ends");
    Failure::new(Exit::Unknown, message)
}

/// `if_none` says why there was nothing to do.
fn print(operations: &[v1::Operation], if_none: &str, globals: &Globals) -> Result<(), Failure> {
    let mut page = Page::default();
    if operations.is_empty() {
        page.line(0, Tone::Strong, &format!("nothing to do: {if_none}"), "");
    }
    for operation in operations {
        let name = format!("{}:", operation.subject);
        if operation.dry_run {
            describe::plan(&mut page, operation, globals.verbose);
        }
        if operation.error.is_some() {
            page.line(0, Tone::Bad, &name, &advice::summary(operation));
        } else if operation.end_time.is_none() {
            page.line(0, Tone::Plain, &name, &operation.id);
        } else {
            page.line(0, Tone::Strong, &operation.summary, "");
        }
        for warning in &operation.warnings {
            page.line(1, Tone::Caution, "warning:", warning);
        }
    }
    output::print(&page.text)
}

/// The exit code of a refusal promises that nothing has changed, so it is given only if no workspace has. `aftermath` is
/// what the agent does even for a workspace whose operation it has refused.
fn outcome(
    operations: &[v1::Operation],
    failed: &[String],
    deed: &str,
    aftermath: Option<&str>,
) -> Result<(), Failure> {
    if failed.is_empty() {
        return Ok(());
    }
    let message = format!("not {deed}: {}", failed.join(", "));
    let is_dry_run = operations.iter().all(|operation| operation.dry_run);
    if let Some(aftermath) = aftermath.filter(|_| !is_dry_run) {
        return Err(Failure::new(Exit::Failed, format!("{message}; {aftermath}")));
    }
    let all_were_refused = operations.iter().all(|it| it.state() == v1::OperationState::Refused);
    let exit = match operations.iter().find_map(Failure::of_operation) {
        Some(first) if is_dry_run || all_were_refused => first.exit,
        _ => Exit::Failed,
    };
    Err(Failure::new(exit, message))
}
