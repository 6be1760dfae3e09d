//! Requests to one guest's agent on a caller's behalf, and the shell scripts that make up for what that agent lacks.

use std::error::Error;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_core::limits;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::host::error::{HostError, HostErrorKind};
use crate::host::inside::{Captured, Finished, GuestError};
use crate::host::real::guest_agent::{AgentError, GuestAgent};

/// A request must fit into a socket's buffer, which is 208 KiB by default. If it does not, libvirt 9.0 sends its
/// beginning again and again, and the guest agent is of no use for a while.
const LONGEST_REQUEST: usize = 160 << 10;
/// For the guest agent to answer one request. An answer may have megabytes.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// A snapshot freezes the guest's filesystems for a moment, and the guest agent then takes no command.
const THAW_PATIENCE: Duration = Duration::from_secs(30);
/// A guest that is not frozen may have been until just now, so one refusal does not show that a command is disabled.
const REFUSALS_OF_A_DISABLED_COMMAND: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Exit codes of the scripts.
const MISSING: i32 = 64;
const NOT_A_FILE: i32 = 65;

#[derive(Clone)]
pub struct Channel {
    agent: GuestAgent,
    domain: String,
}

impl Channel {
    pub fn new(agent: GuestAgent, domain: &str) -> Self {
        let domain = domain.to_owned();
        Self { agent, domain }
    }

    /// It waits for a guest that is frozen.
    pub(super) async fn send(&self, command: &'static str, arguments: Value) -> Result<Value, GuestError> {
        if arguments.to_string().len() > LONGEST_REQUEST {
            return Err(GuestError::Failed("it is too long for libvirt to pass on".to_owned()));
        }
        let deadline = Instant::now() + THAW_PATIENCE;
        let mut unexplained_refusals = 0;
        while unexplained_refusals < REFUSALS_OF_A_DISABLED_COMMAND {
            let reply = self.agent.send(&self.domain, command, arguments.clone(), ANSWER_LIMIT);
            match reply.await {
                Ok(reply) => return Ok(reply),
                Err(AgentError::Other(error)) => return Err(in_the_guests_words(error)),
                Err(AgentError::Disabled(_)) => unexplained_refusals += 1,
            }
            while self.agent.is_frozen(&self.domain).await {
                if Instant::now() >= deadline {
                    return Err(GuestError::Failed("the guest's filesystems stay frozen".to_owned()));
                }
                unexplained_refusals = 0;
                sleep(LONGEST_PAUSE).await;
            }
        }
        Err(GuestError::Disabled(command))
    }

    /// Starts a program, and gives its process id.
    pub(super) async fn start(&self, request: Value) -> Result<i64, GuestError> {
        let started = self.send("guest-exec", request).await?;
        started["pid"].as_i64().ok_or_else(unreadable_answer)
    }

    /// `None` while the program runs. The guest agent forgets one whose end it has told.
    pub(super) async fn status(&self, pid: i64) -> Result<Option<Finished>, GuestError> {
        let status = self.send("guest-exec-status", json!({ "pid": pid })).await?;
        (status["exited"] == true).then(|| finished(&status)).transpose()
    }

    pub(super) async fn wait(&self, pid: i64) -> Result<Finished, GuestError> {
        let began = Instant::now();
        loop {
            sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            if let Some(finished) = self.status(pid).await? {
                return Ok(finished);
            }
        }
    }

    /// Runs one of Hostler's own scripts, and gives the little that it prints.
    pub(super) async fn script(&self, script: &str, arguments: &[&str]) -> Result<String, GuestError> {
        let pid = self.start(shell_request(script, arguments)).await?;
        let finished = self.wait(pid).await?;
        match finished.code {
            0 => String::from_utf8(finished.stdout.bytes).map_err(|_| unreadable_answer()),
            MISSING => Err(GuestError::Missing),
            NOT_A_FILE => Err(GuestError::NotAFile),
            _ => {
                let complaint = String::from_utf8_lossy(&finished.stderr.bytes);
                Err(GuestError::Failed(complaint.trim().to_owned()))
            }
        }
    }
}

pub fn shell_request(script: &str, arguments: &[&str]) -> Value {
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
pub fn decoded(encoded: &Value) -> Result<Vec<u8>, GuestError> {
    let text = encoded.as_str().unwrap_or_default();
    BASE64_STANDARD.decode(text).map_err(|_| unreadable_answer())
}

pub fn unreadable_answer() -> GuestError {
    GuestError::Failed("the guest agent's answer makes no sense".to_owned())
}

/// libvirt has passed on what the guest agent said, so it is not libvirt that has failed.
fn in_the_guests_words(error: HostError) -> GuestError {
    match (error.kind(), error.source()) {
        (HostErrorKind::Failed, Some(cause)) => GuestError::Failed(cause.to_string()),
        _ => GuestError::Host(error),
    }
}
