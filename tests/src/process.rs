//! Runs a command under a time limit, and makes assertions about how it ended.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait::{PATIENCE, holds_within};

/// Covers the slowest honest command, which waits for cloud-init under emulation.
const TIME_LIMIT: Duration = Duration::from_secs(900);

/// Runs `command` to its end, capturing its output.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    spawn(command).wait()
}

/// Starts `command` in the background, capturing its output.
#[track_caller]
pub fn spawn(command: &mut Command) -> Running {
    // Files, not pipes: they never fill up, and a daemon that inherits one cannot keep us waiting.
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("create a file for a command's output"));
    command
        .stdout(stdout.try_clone().unwrap())
        .stderr(stderr.try_clone().unwrap());
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    match command.spawn() {
        Ok(child) => Running {
            child,
            line,
            stdout,
            stderr,
            started: Instant::now(),
        },
        Err(error) => panic!("cannot run `{line}`: {error}. scripts/test installs what the tests need"),
    }
}

/// A command in the background. Dropping it kills the command.
pub struct Running {
    child: Child,
    line: String,
    stdout: File,
    stderr: File,
    started: Instant,
}

impl Running {
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("poll a child").is_none()
    }

    /// Standard output so far, then standard error.
    pub fn output(&self) -> String {
        contents(&self.stdout) + &contents(&self.stderr)
    }

    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        holds_within(PATIENCE, || !self.is_running() || self.output().contains(text));
        if !self.output().contains(text) {
            self.end().says(text);
        }
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let in_time = holds_within(TIME_LIMIT, || !self.is_running());
        self.end()
            .check(in_time, format_args!("it to end within {TIME_LIMIT:?}"))
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for the end.
    #[track_caller]
    pub fn interrupt(mut self) -> Outcome {
        if self.is_running() {
            signal(self.child.id(), Signal::INT);
        }
        self.wait()
    }

    pub fn kill(mut self) -> Outcome {
        self.end()
    }

    fn end(&mut self) -> Outcome {
        self.child.kill().expect("kill a child");
        let status = self.child.wait().expect("reap a child");
        let (stdout, stderr) = (contents(&self.stdout), contents(&self.stderr));
        Outcome::new(&self.line, status, stdout, stderr, self.started.elapsed())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// How a command ended. The assertions chain, and a failed one prints all that is known.
pub struct Outcome {
    /// The exit code, or 128 plus the signal that ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
    line: String,
}

impl Outcome {
    pub(crate) fn new(line: &str, status: ExitStatus, stdout: String, stderr: String, elapsed: Duration) -> Self {
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        Self {
            code,
            stdout,
            stderr,
            elapsed,
            line: line.to_owned(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let holds = self.code == code;
        self.check(holds, format_args!("exit code {code}"))
    }

    /// Asserts that `text` is in standard output or standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let holds = self.mentions(text);
        self.check(holds, format_args!("the output to contain {text:?}"))
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        let holds = !self.mentions(text);
        self.check(holds, format_args!("the output not to contain {text:?}"))
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON on standard output ({error})\n{self:?}"),
        }
    }

    /// Standard output without the white space around it.
    pub fn text(&self) -> String {
        self.stdout.trim().to_owned()
    }

    fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    fn check(self, holds: bool, expected: fmt::Arguments) -> Self {
        assert!(holds, "expected {expected}\n{self:?}");
        self
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "$ {}\nexit code {} after {:.1?}", self.line, self.code, self.elapsed)?;
        writeln!(
            f,
            "--- stdout\n{}\n--- stderr\n{}",
            self.stdout.trim_end(),
            self.stderr.trim_end()
        )
    }
}

/// The last lines of a log, under a heading.
pub(crate) fn tail(log: &Path) -> String {
    tail_of(log, 40)
}

/// As `tail`, with this many lines.
pub(crate) fn tail_of(log: &Path, count: usize) -> String {
    let text = read_lossy(log);
    // libvirtd logs this at each poll while a guest boots, which would push everything else out.
    let lines: Vec<_> = text
        .lines()
        .filter(|line| !line.ends_with("QEMU guest agent is not connected"))
        .collect();
    format!(
        "--- end of {}\n{}",
        log.display(),
        lines[lines.len().saturating_sub(count)..].join("\n")
    )
}

/// A log's text so far, which is empty until the file exists.
pub(crate) fn read_lossy(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid as i32).expect("a process id is positive");
    kill_process(pid, signal).expect("signal a process of the lab");
}

/// Reads by position, since the writer shares this file's offset.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().expect("measure captured output").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("read captured output");
    String::from_utf8_lossy(&bytes).into_owned()
}
