//! Runs a host tool: an argument list and never a shell, with a limit on its time and its output.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hostler_core::text::printable;
use hostler_core::units::Span;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::io_context::IoContext;
use crate::host::error::HostError;
use crate::sync::blocking;

/// The limit for work whose time grows with the size of an image.
pub const COPY_LIMIT: Duration = Duration::from_secs(12 * 3600);
const OUTPUT_BYTES: u64 = 1 << 20;
/// How much of a tool's complaint an error quotes, from its last lines.
const QUOTED_LINES: usize = 3;
const QUOTED_BYTES: usize = 600;

/// Looks in `PATH`, and in the folders that an ordinary user's lacks. Blocks.
pub fn find_tool(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin", "/sbin", "/usr/bin"].map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// One command line.
pub struct Tool {
    name: &'static str,
    /// With none, it is looked for by its name.
    program: Option<PathBuf>,
    arguments: Vec<OsString>,
}

impl Tool {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            program: None,
            arguments: Vec::new(),
        }
    }

    /// A tool whose place is known.
    pub fn at(name: &'static str, program: &Path) -> Self {
        Self {
            program: Some(program.to_owned()),
            ..Self::new(name)
        }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().to_owned());
        self
    }

    pub fn args<const N: usize>(mut self, arguments: [&str; N]) -> Self {
        self.arguments.extend(arguments.map(OsString::from));
        self
    }

    /// Runs the tool, which must succeed, and gives its standard output.
    pub async fn run(self, limit: Duration) -> Result<String, HostError> {
        let output = self.output(limit).await?;
        if output.code != Some(0) {
            return Err(output.into_error());
        }
        Ok(output.stdout)
    }

    /// Runs the tool to its end, whatever its exit code. Dropping the future kills it.
    pub async fn output(self, limit: Duration) -> Result<Output, HostError> {
        let tool = self.name;
        let mut child = blocking(move || self.spawn()).await?;
        let stdout = read_text(child.stdout.take());
        let stderr = read_text(child.stderr.take());
        let ended = async { tokio::join!(stdout, stderr, child.wait()) };
        let Ok((stdout, stderr, status)) = tokio::time::timeout(limit, ended).await else {
            return Err(HostError::timed_out(format!(
                "{tool} did not finish within {}",
                Span(limit)
            )));
        };
        let status = status.cannot(format_args!("wait for {tool}"))?;
        Ok(Output {
            tool,
            code: status.code(),
            stdout,
            stderr,
        })
    }

    /// Blocks.
    fn spawn(self) -> Result<Child, HostError> {
        let tool = self.name;
        let Some(program) = self.program.or_else(|| find_tool(tool)) else {
            return Err(HostError::failed(format!(
                "`{tool}` is not installed; see `hostlerd check`"
            )));
        };
        Command::new(program)
            .args(self.arguments)
            .env_clear()
            .env("LC_ALL", "C.UTF-8")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .cannot(format_args!("run {tool}"))
    }
}

async fn read_text(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // Dropping the pipe ends a tool that writes more.
        let _ = pipe.take(OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

pub struct Output {
    tool: &'static str,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn into_error(self) -> HostError {
        let lines = self.stderr.lines().map(str::trim);
        let lines: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
        let last_lines = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("; ");
        let quoted = &last_lines[..last_lines.floor_char_boundary(QUOTED_BYTES)];
        HostError::failed(format!("{} failed: {}", self.tool, printable(quoted)))
    }
}
