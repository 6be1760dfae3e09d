//! The lock that keeps a second agent out of the state folder.

use std::fs::{File, TryLockError};
use std::io;

use hostler_core::names::HostPath;

use super::report::Report;

/// Whether an agent is using the state folder now.
#[derive(Clone, Copy, PartialEq)]
pub enum AgentIs {
    Running,
    Stopped,
}

pub fn check(report: &mut Report, state_dir: &HostPath) -> AgentIs {
    let path = state_dir.join("lock");
    // It is opened as the agent opens it, but never made.
    let file = match File::options().append(true).open(&path) {
        Ok(file) => file,
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return AgentIs::Stopped;
        }
        Err(error) => {
            let remedy = "run as its owner, or set state_dir";
            report.error("lock", format_args!("cannot open {path}: {error}"), remedy);
            return AgentIs::Stopped;
        }
    };
    match file.try_lock_shared() {
        Ok(()) => AgentIs::Stopped,
        Err(TryLockError::WouldBlock) => {
            report.ok("lock", format_args!("an agent is running on {state_dir}"));
            AgentIs::Running
        }
        Err(TryLockError::Error(error)) => {
            let remedy = "set state_dir to a filesystem that has locks";
            report.error("lock", format_args!("cannot lock {path}: {error}"), remedy);
            AgentIs::Stopped
        }
    }
}
