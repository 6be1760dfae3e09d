//! The one way in which the client changes something: stamp the request, follow its operation, report the end.

mod batch;
mod follow;
mod progress;
mod request;
mod state;
mod step_lines;

use hostler_api::v1::{self, OperationState};
use tonic::Status;

pub use self::batch::Batch;
use self::follow::Follower;
pub use self::request::Request;
use self::state::{has_ended, is_blank};
use crate::advice;
use crate::args::{ChangeFlags, Globals};
use crate::connect::{self, Agent};
use crate::failure::{self, Exit, Failure};
use crate::output::{self, Page, Tone, operation as describe, words};

/// Sends the request and follows its operation, and leaves the report to the caller.
pub async fn perform(mut request: Request, flags: &ChangeFlags, globals: &Globals) -> Result<v1::Operation, Failure> {
    let chosen = flags.chosen_request_id();
    let fresh = chosen.is_none();
    let request_id = chosen.map_or_else(|| crate::random::uuid().to_string(), str::to_owned);
    request.prepare(flags, &request_id)?;

    let agent = Agent::find(globals)?;
    Follower::sending(agent, request, &request_id, fresh, flags.returns_early())?
        .run()
        .await
}

pub async fn submit(request: Request, flags: &ChangeFlags, globals: &Globals) -> Result<(), Failure> {
    let operation = perform(request, flags, globals).await?;
    if flags.returns_early() && operation.error.is_none() {
        if globals.json {
            return print_json(&operation);
        }
        if !has_ended(&operation) {
            output::hint(&format!("follow it with `hostler wait {}`", operation.id));
        }
        return output::print(&Page::default().line(0, Tone::Plain, &operation.id, "").text);
    }
    report(&operation, globals)
}

pub async fn wait(id: &str, globals: &Globals) -> Result<(), Failure> {
    report(&Follower::watching(Agent::find(globals)?, id)?.run().await?, globals)
}

pub async fn cancel(id: &str, globals: &Globals) -> Result<(), Failure> {
    let mut client = connect::connect(globals).await?;
    let reply = client
        .cancel_operation(v1::CancelOperationRequest { id: id.to_owned() })
        .await;
    let is_cut_off = |status: &Status| failure::is_lost_connection(status) || failure::is_withdrawal(status);
    let reply = reply.map_err(|status| match is_cut_off(&status) {
        true => {
            let advice = format!("see `hostler wait {}`", words::shell_quoted(id));
            Failure::new(
                Exit::Unknown,
                format!("outcome unknown: lost the agent while cancelling {id}; {advice}"),
            )
        }
        false => status.into(),
    })?;
    let operation = reply.into_inner().operation.unwrap_or_default();
    let printed = if globals.json {
        print_json(&operation)
    } else {
        let (tone, state) = words::operation_state(operation.state());
        let too_late = if operation.state() == OperationState::Succeeded {
            "too late, it "
        } else {
            ""
        };
        let summary = advice::summary(&operation);
        let mut page = Page::default();
        if summary == state {
            page.line(0, tone, &summary, "");
        } else {
            page.line(0, tone, &format!("{too_late}{state}:"), &summary);
        }
        output::print(&page.text)
    };
    match Failure::of_operation(&operation) {
        Some(failure) if operation.state() == OperationState::UndoFailed => Err(failure),
        _ => printed,
    }
}

/// Every mutating RPC's response has this shape.
fn print_json(operation: &v1::Operation) -> Result<(), Failure> {
    output::json(&v1::GetOperationResponse {
        operation: Some(operation.clone()),
    })
}

/// Prints an operation that has ended, and gives its exit code. The reason for a failure is left to be printed last.
pub fn report(operation: &v1::Operation, globals: &Globals) -> Result<(), Failure> {
    let failure = Failure::of_operation(operation);
    operation.warnings.iter().for_each(|warning| output::warning(warning));
    let has_plan = operation.dry_run && !is_blank(operation);
    let printed = if globals.json {
        print_json(operation)
    } else {
        let mut page = Page::default();
        if has_plan || (operation.dry_run && failure.is_none()) {
            describe::plan(&mut page, operation, globals.verbose);
        }
        if failure.is_none() {
            page.line(0, Tone::Strong, &operation.summary, "");
            if !operation.dry_run {
                describe::targets(&mut page, operation);
            }
        }
        output::print(&page.text)
    };
    // The operation's outcome counts for more than a reader that has gone.
    let Some(failure) = failure else { return printed };
    let mut page = Page::for_stderr();
    if !operation.dry_run && operation.state() != OperationState::Refused {
        describe::targets(&mut page, operation);
    }
    if let Some(error) = operation.error.as_ref().filter(|_| globals.json || !has_plan) {
        describe::findings(&mut page, 1, &error.findings);
    }
    output::eprint(&page.text);
    if let Some(hint) = advice::of_overrides(operation) {
        output::hint(&hint);
    }
    Err(failure)
}
