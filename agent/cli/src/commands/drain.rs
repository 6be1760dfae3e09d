//! `hostler host drain` and `hostler host resume`, each of which is one operation for each workspace.

use hostler_api::v1;
use tonic::{Response, Status};

use crate::advice;
use crate::args::{Drain, Globals, HostChangeFlags, Resume};
use crate::connect::connect;
use crate::failure::{self, Exit, Failure};
use crate::output::{self, Page, Tone, operation as describe};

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
    let mut client = connect(globals).await?;
    let reply = reply_to(client.drain_host(request)).await?;
    let printed = if globals.json {
        output::json(&reply)
    } else {
        print(&reply.operations, "no workspace is running", globals)
    };
    outcome(&reply.operations, &reply.failed, "drained").and(printed)
}

pub async fn resume(args: Resume, globals: &Globals) -> Result<(), Failure> {
    let request = v1::ResumeHostRequest {
        dry_run: args.change.dry_run,
        max_disruption: ceiling(&args.change),
        request_id: args.change.request_id.clone().unwrap_or_default(),
        no_wait: args.change.no_wait,
        keep_trying: args.keep_trying,
    };
    let mut client = connect(globals).await?;
    let reply = reply_to(client.resume_host(request)).await?;
    let printed = if globals.json {
        output::json(&reply)
    } else {
        print(&reply.operations, "no workspace is drained", globals)
    };
    outcome(&reply.operations, &reply.failed, "resumed").and(printed)
}

fn ceiling(flags: &HostChangeFlags) -> i32 {
    let ceiling = flags.max_disruption.map_or(v1::Disruption::Unspecified, Into::into);
    ceiling.into()
}

/// The operations go on without this command. Both commands are safe to repeat, and a repeat waits for them.
async fn reply_to<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Failure> {
    let unknown = |what: &str| {
        Failure::new(
            Exit::Unknown,
            format!("{what}; run the command again to see how it ends"),
        )
    };
    let reply = tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => return Err(unknown("interrupted, and the operations go on")),
        reply = call => reply,
    };
    match reply {
        Ok(reply) => Ok(reply.into_inner()),
        Err(status) if failure::is_lost_connection(&status) || failure::is_withdrawal(&status) => {
            Err(unknown(&format!("outcome unknown: {}", failure::cause(&status))))
        }
        Err(status) => Err(status.into()),
    }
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

/// The exit code of a refusal promises that nothing has changed, so it is given only if no workspace has.
fn outcome(operations: &[v1::Operation], failed: &[String], deed: &str) -> Result<(), Failure> {
    if failed.is_empty() {
        return Ok(());
    }
    let changed_nothing = |it: &v1::Operation| it.dry_run || it.state() == v1::OperationState::Refused;
    let exit = match operations.iter().find_map(Failure::of_operation) {
        Some(first) if operations.iter().all(changed_nothing) => first.exit,
        _ => Exit::Failed,
    };
    Err(Failure::new(exit, format!("not {deed}: {}", failed.join(", "))))
}
