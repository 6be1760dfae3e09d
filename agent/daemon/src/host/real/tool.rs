//! Runs a host tool: an argument list and never a shell, with a limit on its time and its output.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use hostler_core::text::printable;
use hostler_core::units::Span;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Doing, HostError};

const OUTPUT_BYTES: u64 = 1 << 20;

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Looks in `PATH`, and in the folders that an ordinary user's lacks.
pub fn find(tool: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin", "/sbin", "/usr/bin"].map(PathBuf::from));
    folders.map(|folder| folder.join(tool)).find(|file| file.is_file())
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // Dropping the pipe ends a tool that writes more.
        let _ = pipe.take(OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Runs `tool` to its end, whatever its exit code. Dropping the future kills it.
pub async fn output(tool: &str, arguments: &[&dyn AsRefOsStr], limit: Duration) -> Result<Output, HostError> {
    let program =
        find(tool).ok_or_else(|| HostError::Failed(format!("`{tool}` is not installed; see `hostlerd check`")))?;
    let mut child = tokio::process::Command::new(program)
        .args(arguments.iter().map(|argument| argument.as_ref()))
        .env_clear()
        .env("LC_ALL", "C.UTF-8")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .doing(format_args!("run {tool}"))?;
    let run = async { tokio::join!(read(child.stdout.take()), read(child.stderr.take()), child.wait()) };
    let (stdout, stderr, status) = (tokio::time::timeout(limit, run).await)
        .map_err(|_| HostError::TimedOut(format!("{tool} did not finish within {}", Span(limit))))?;
    Ok(Output {
        code: status.doing(format_args!("wait for {tool}"))?.code(),
        stdout,
        stderr,
    })
}

/// Runs `tool`, which must succeed, and gives its standard output.
pub async fn run(tool: &str, arguments: &[&dyn AsRefOsStr], limit: Duration) -> Result<String, HostError> {
    let output = output(tool, arguments, limit).await?;
    if output.code == Some(0) {
        Ok(output.stdout)
    } else {
        Err(output.into_error(tool))
    }
}

impl Output {
    pub fn into_error(self, tool: &str) -> HostError {
        let said: Vec<&str> = self
            .stderr
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect();
        let last = said[said.len().saturating_sub(3)..].join("; ");
        HostError::Failed(format!(
            "{tool} failed: {}",
            printable(&last[..last.floor_char_boundary(600)])
        ))
    }
}

/// An argument that can be held across an `await`.
pub trait AsRefOsStr: AsRef<OsStr> + Sync {}

impl<T: AsRef<OsStr> + Sync> AsRefOsStr for T {}
