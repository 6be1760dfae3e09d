//! Runs a caller's program in a guest, through the guest agent.

use std::error::Error;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_core::limits;
use hostler_core::session::GuestCommand;
use hostler_core::spec::GuestOs;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::host::error::{HostError, HostErrorKind};
use crate::host::inside::{Captured, Finished, GuestError};
use crate::host::real::guest_agent::{AgentError, GuestAgent};

/// For the guest agent to answer one request, which may carry megabytes.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// A snapshot freezes the guest's filesystems for a moment, and the guest agent then takes no command.
const THAW_PATIENCE: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long a program that was told to end is waited for.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct GuestPrograms {
    agent: GuestAgent,
}

impl GuestPrograms {
    pub fn new(agent: GuestAgent) -> Self {
        Self { agent }
    }

    /// Waits for as long as the program runs. If the caller gives up, a program in a Linux guest is told to end.
    pub async fn run(&self, name: &str, os: GuestOs, command: GuestCommand) -> Result<Finished, GuestError> {
        let given_up = CancellationToken::new();
        let _give_up_when_dropped = given_up.clone().drop_guard();
        let (programs, name) = (self.clone(), name.to_owned());
        let running = tokio::spawn(async move {
            let pid = programs.start(&name, caller_request(os, command)).await?;
            if let Some(finished) = given_up.run_until_cancelled(programs.wait(&name, pid)).await {
                return finished;
            }
            if os == GuestOs::Linux {
                programs.kill(&name, pid).await?;
            }
            Err(HostError::failed("the caller has given up").into())
        });
        running.await.expect("the task does not panic")
    }

    /// Runs one of Hostler's own scripts, which write little.
    pub(super) async fn script(&self, name: &str, script: &str, arguments: &[&str]) -> Result<Finished, GuestError> {
        let pid = self.start(name, shell_request(script, arguments)).await?;
        self.wait(name, pid).await
    }

    async fn start(&self, name: &str, request: Value) -> Result<i64, GuestError> {
        let started = self.send(name, "guest-exec", request).await?;
        started["pid"].as_i64().ok_or_else(unreadable_answer)
    }

    async fn wait(&self, name: &str, pid: i64) -> Result<Finished, GuestError> {
        let began = Instant::now();
        loop {
            sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            let status = self.send(name, "guest-exec-status", json!({ "pid": pid })).await?;
            if status["exited"] == true {
                return finished(&status);
            }
        }
    }

    async fn kill(&self, name: &str, pid: i64) -> Result<(), GuestError> {
        // The id of a process that has ended may be another's by now.
        let status = self.send(name, "guest-exec-status", json!({ "pid": pid })).await?;
        if status["exited"] == true {
            return Ok(());
        }
        self.script(name, include_str!("kill.sh"), &[&pid.to_string()]).await?;
        // The guest agent keeps a program's output in memory until it is asked for it.
        let _ = tokio::time::timeout(KILL_PATIENCE, self.wait(name, pid)).await;
        Ok(())
    }

    /// One request to the guest agent. It waits for a guest that is frozen.
    pub(super) async fn send(&self, name: &str, command: &'static str, arguments: Value) -> Result<Value, GuestError> {
        let deadline = Instant::now() + THAW_PATIENCE;
        let mut is_last_try = false;
        loop {
            match self.agent.send(name, command, arguments.clone(), ANSWER_LIMIT).await {
                Ok(reply) => return Ok(reply),
                Err(AgentError::Other(error)) => return Err(in_the_guests_words(error)),
                Err(AgentError::Disabled(_)) if is_last_try => return Err(GuestError::Disabled(command)),
                Err(AgentError::Disabled(_)) => {}
            }
            // One that is not frozen may have been until just now.
            while self.agent.is_frozen(name).await {
                if Instant::now() >= deadline {
                    return Err(GuestError::Failed("the guest's filesystems stay frozen".to_owned()));
                }
                sleep(LONGEST_PAUSE).await;
            }
            is_last_try = true;
        }
    }
}

fn caller_request(os: GuestOs, command: GuestCommand) -> Value {
    let mut request = match os {
        GuestOs::Linux => {
            // One byte more than the limit shows that something was left out.
            let bytes = (limits::EXEC_OUTPUT.0 + 1).to_string();
            let mut words = vec![bytes.as_str(), &command.program];
            words.extend(command.arguments.iter().map(String::as_str));
            shell_request(include_str!("run.sh"), &words)
        }
        GuestOs::Windows => json!({ "path": &*command.program, "arg": command.arguments, "capture-output": true }),
    };
    if !command.input.is_empty() {
        request["input-data"] = BASE64_STANDARD.encode(command.input).into();
    }
    request
}

fn shell_request(script: &str, arguments: &[&str]) -> Value {
    // The shell puts the word after the script before each of its own messages.
    let words = [&["-c", script, "hostler"], arguments].concat();
    json!({ "path": "/bin/sh", "arg": words, "capture-output": true })
}

fn finished(status: &Value) -> Result<Finished, GuestError> {
    let by_signal = status["signal"].as_i64().map(|signal| signal.saturating_add(128));
    let code = status["exitcode"].as_i64().or(by_signal);
    Ok(Finished {
        // Windows has unsigned codes of 32 bits.
        code: code.ok_or_else(unreadable_answer)? as i32,
        stdout: captured(&status["out-data"])?,
        stderr: captured(&status["err-data"])?,
    })
}

fn captured(encoded: &Value) -> Result<Captured, GuestError> {
    let mut bytes = decoded(encoded)?;
    let surplus = bytes.len().saturating_sub(limits::EXEC_OUTPUT.0 as usize);
    bytes.drain(..surplus);
    Ok(Captured {
        bytes,
        is_cut: surplus > 0,
    })
}

/// The guest agent leaves out data that is empty.
pub(super) fn decoded(encoded: &Value) -> Result<Vec<u8>, GuestError> {
    let text = encoded.as_str().unwrap_or_default();
    BASE64_STANDARD.decode(text).map_err(|_| unreadable_answer())
}

pub(super) fn unreadable_answer() -> GuestError {
    GuestError::Failed("the guest agent's answer makes no sense".to_owned())
}

/// libvirt has passed on what the guest agent said, so it is not libvirt that has failed.
fn in_the_guests_words(error: HostError) -> GuestError {
    match (error.kind(), error.source()) {
        (HostErrorKind::Failed, Some(cause)) => GuestError::Failed(cause.to_string()),
        _ => GuestError::Host(error),
    }
}
