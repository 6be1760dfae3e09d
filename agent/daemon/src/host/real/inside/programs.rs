//! Runs a caller's program in a guest, through the guest agent.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_core::limits;
use hostler_core::session::GuestCommand;
use hostler_core::spec::GuestOs;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::channel::{Channel, shell_request};
use super::files;
use crate::host::error::HostError;
use crate::host::inside::{Finished, GuestError};

/// So much input fits into the request that starts a program. More is put into a file first.
const LONGEST_INLINE_INPUT: usize = 32 << 10;
/// It is in memory, so the input reaches no disk.
const INPUT_FOLDER: &str = "/run";
/// How long a program that was told to end is waited for.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// Waits for as long as the program runs. If the caller gives up, a program in a Linux guest is told to end.
pub async fn run(channel: Channel, os: GuestOs, command: GuestCommand) -> Result<Finished, GuestError> {
    let given_up = CancellationToken::new();
    let _give_up_when_dropped = given_up.clone().drop_guard();
    let mut input_file = None;
    if os == GuestOs::Linux && command.input.len() > LONGEST_INLINE_INPUT {
        input_file = Some(files::temporary_with(&channel, INPUT_FOLDER, &command.input).await?);
    }
    let mark = uuid::Uuid::new_v4().to_string();
    let request = request(os, command, &mark, input_file.as_ref().map(files::Temporary::path));
    let running = tokio::spawn(async move {
        let _removed_at_the_end = input_file;
        let pid = channel.start(request).await?;
        if let Some(finished) = given_up.run_until_cancelled(channel.wait(pid)).await {
            return finished;
        }
        if os == GuestOs::Linux {
            kill(&channel, pid, &mark).await?;
        }
        Err(HostError::failed("the caller has given up").into())
    });
    running.await.expect("the task does not panic")
}

/// `input_file` has the command's input, if that is too long for the request.
fn request(os: GuestOs, command: GuestCommand, mark: &str, input_file: Option<&str>) -> Value {
    let mut request = match os {
        GuestOs::Linux => {
            // One byte more than the limit shows that something was left out.
            let bytes = (limits::EXEC_OUTPUT.0 + 1).to_string();
            let mut words = vec![&bytes, input_file.unwrap_or_default(), mark, &command.program];
            words.extend(command.arguments.iter().map(String::as_str));
            shell_request(include_str!("run.sh"), &words)
        }
        GuestOs::Windows => json!({ "path": &*command.program, "arg": command.arguments, "capture-output": true }),
    };
    if input_file.is_none() && !command.input.is_empty() {
        request["input-data"] = BASE64_STANDARD.encode(command.input).into();
    }
    request
}

async fn kill(channel: &Channel, pid: i64, mark: &str) -> Result<(), GuestError> {
    // The id of a process that has ended may be another's by now.
    if channel.status(pid).await?.is_some() {
        return Ok(());
    }
    channel
        .script(include_str!("kill.sh"), &[&pid.to_string(), mark])
        .await?;
    // The guest agent keeps a program's output in memory until it is asked for it.
    let _ = tokio::time::timeout(KILL_PATIENCE, channel.wait(pid)).await;
    Ok(())
}
