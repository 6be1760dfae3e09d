//! A real `hostlerd` in a lab, and the `hostler` client pointed at it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Instant;

use rustix::process::Signal;

use crate::process::{Outcome, Running, read_lossy, signal, spawn, tail};
use crate::wait::wait_until;
use crate::{Lab, cache, settings};

/// Dropping it kills the agent and, in a failing test, prints the end of its log. It keeps its lab alive.
pub struct Agent {
    lab: Lab,
    /// Holds the settings, socket, log and state. Each agent has its own, and keeps it across restarts.
    dir: PathBuf,
    environment: Vec<(String, String)>,
    process: Option<Process>,
}

struct Process {
    child: Child,
    started: Instant,
    /// Where this run's part of the log begins.
    log_offset: usize,
}

impl Agent {
    #[track_caller]
    pub fn start(lab: &Lab) -> Self {
        Self::start_with(lab, "")
    }

    /// Starts an agent with `extra` TOML laid over the lab's settings.
    #[track_caller]
    pub fn start_with(lab: &Lab, extra: &str) -> Self {
        let mut agent = Self::new(lab, extra);
        agent.launch();
        agent
    }

    /// As `start_with`, but an agent that refuses to start gives its exit code and, as `stderr`, all that it printed.
    #[track_caller]
    pub fn try_start(lab: &Lab, extra: &str) -> Result<Self, Outcome> {
        let mut agent = Self::new(lab, extra);
        agent.try_launch().map(|()| agent)
    }

    /// An agent that is configured but not yet launched.
    #[track_caller]
    pub fn new(lab: &Lab, extra: &str) -> Self {
        let dir = lab.mkdir(lab.dir().join(format!("agent-{}", lab.next_number())));
        let agent = Self {
            lab: lab.clone(),
            dir,
            environment: Vec::new(),
            process: None,
        };
        agent.configure(extra);
        // Compiling the plugins is most of a debug build's start. The agent checks what it is handed.
        let compiled = lab.mkdir(agent.state_dir().join("cache"));
        for (folder, mode) in [(agent.state_dir(), 0o711), (compiled.clone(), 0o700)] {
            fs::set_permissions(folder, Permissions::from_mode(mode)).expect("set the mode of the state folder");
        }
        for (name, contents) in cache::small_files(&cache::dir("compiled")) {
            lab.write(compiled.join(name), contents);
        }
        agent
    }

    /// Rewrites the settings file with other `extra` TOML. A running agent is not told.
    #[track_caller]
    pub fn configure(&self, extra: &str) {
        let [state, socket, files] =
            [self.state_dir(), self.socket(), self.lab.files()].map(|p| p.display().to_string());
        let uri = self.lab.uri();
        // Left to itself, an agent on a session would give its guests a way out of the lab.
        let network = if uri.contains("/session") { "none" } else { "auto" };
        let defaults = toml::toml! {
            state_dir = state

            [libvirt]
            uri = uri
            accelerator = "tcg"
            default_network = network

            [listen]
            unix = socket

            [storage]
            allowed_paths = [files]

            // No test may reach a publisher. One that pulls has a mirror.
            [images]
            disabled = ["*"]
        };
        self.lab.write(self.config_path(), settings::merged(defaults, extra));
    }

    /// Sets a variable for every later launch.
    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Starts the process, for the first time or again, and waits until its socket accepts connections.
    #[track_caller]
    pub fn launch(&mut self) {
        if let Err(outcome) = self.try_launch() {
            panic!("hostlerd did not start\n{outcome:?}");
        }
    }

    #[track_caller]
    pub fn try_launch(&mut self) -> Result<(), Outcome> {
        assert!(self.process.is_none(), "the agent is already running");
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log_path())
            .expect("open the agent's log");
        let log_offset = self.log().len();
        let mut command = self.daemon_command();
        let child = command
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .expect("start hostlerd");
        self.process = Some(Process {
            child,
            started: Instant::now(),
            log_offset,
        });

        let socket = self.socket();
        wait_until("hostlerd listens or ends", || {
            !self.is_running() || UnixStream::connect(&socket).is_ok()
        });
        cache::share(&self.state_dir().join("cache"), &cache::dir("compiled"));
        if self.is_running() { Ok(()) } else { Err(self.wait()) }
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> Outcome {
        self.end(Signal::TERM)
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.end(Signal::KILL);
    }

    /// Terminates the agent if it runs, then launches it with the same state.
    #[track_caller]
    pub fn restart(&mut self) {
        if self.process.is_some() {
            self.terminate();
        }
        self.launch();
    }

    /// Waits until the process ends. The outcome's `stderr` is this run's log.
    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        wait_until("hostlerd ends", || !self.is_running());
        let mut process = self.process.take().expect("the agent was not launched");
        let status = process.child.wait().expect("reap hostlerd");
        let log = self.log().get(process.log_offset..).unwrap_or_default().to_owned();
        Outcome::new("hostlerd", status, String::new(), log, process.started.elapsed())
    }

    pub fn is_running(&mut self) -> bool {
        self.process
            .as_mut()
            .is_some_and(|process| process.child.try_wait().expect("poll hostlerd").is_none())
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the agent is not running").child.id()
    }

    /// Runs the client to its end.
    #[track_caller]
    pub fn hostler(&self, arguments: &[&str]) -> Outcome {
        self.spawn(arguments).wait()
    }

    /// As `hostler`, with the arguments split at white space. No path of the lab holds any.
    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        spawn(&mut self.command(line.split_whitespace())).wait()
    }

    /// Starts the client in the background.
    #[track_caller]
    pub fn spawn(&self, arguments: &[&str]) -> Running {
        spawn(&mut self.command(arguments))
    }

    /// The client's command, for a test that sets its input or environment and passes it to `run` or `spawn`.
    #[track_caller]
    pub fn command(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = self.lab.command(self.lab.install("hostler"));
        command.args(arguments).env("HOSTLER_ENDPOINT", self.endpoint());
        command
    }

    /// `hostlerd --config FILE`, for a test that adds a subcommand such as `check`.
    #[track_caller]
    pub fn daemon_command(&self) -> Command {
        let mut command = self.lab.command(self.lab.install("hostlerd"));
        command
            .arg("--config")
            .arg(self.config_path())
            .envs(self.environment.iter().cloned());
        command
    }

    pub fn endpoint(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("hostler.sock")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.join("state")
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir.join("hostlerd.toml")
    }

    /// All that the agent has printed, over all its runs.
    pub fn log(&self) -> String {
        read_lossy(&self.log_path())
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the agent logs {text:?}"), || self.log().contains(text));
    }

    fn log_path(&self) -> PathBuf {
        self.dir.join("hostlerd.log")
    }

    #[track_caller]
    fn end(&mut self, how: Signal) -> Outcome {
        if self.is_running() {
            signal(self.pid(), how);
        }
        self.wait()
    }
}

impl std::fmt::Debug for Agent {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "an agent at {}", self.endpoint())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(Process { child, .. }) = &mut self.process {
            let _ = child.kill();
            let _ = child.wait();
        }
        if std::thread::panicking() {
            eprintln!("{}", tail(&self.log_path()));
        }
    }
}
