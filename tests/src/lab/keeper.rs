//! The process that owns a lab's daemons and its folder.
//!
//! Cleaning up is the job of keeper.sh, not of this process, so that it also happens when a test is killed.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

pub(super) struct Keeper {
    tini: Child,
    answers: BufReader<ChildStdout>,
    /// Processes that join this group end with the lab.
    pub group: u32,
}

impl Keeper {
    /// The daemons get exactly `environment`.
    pub fn start(dir: &Path, environment: &[(&str, String)]) -> Self {
        let mut tini = Command::new("tini")
            .args(["-s", "--", "sh", "-c", include_str!("keeper.sh"), "keeper"])
            .arg(dir)
            .env_clear()
            .envs(environment.iter().cloned())
            .current_dir("/")
            // Out of reach of Ctrl-C, which it must survive in order to clean up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("start tini");
        let mut answers = BufReader::new(tini.stdout.take().unwrap());
        // tini makes its child the leader of a new group.
        let group = read_pid(&mut answers);
        Self { tini, answers, group }
    }

    /// Starts a daemon and returns its process id.
    pub fn launch(&mut self, words: &[String]) -> u32 {
        let quoted: Vec<_> = words
            .iter()
            .map(|word| format!("'{}'", word.replace('\'', r"'\''")))
            .collect();
        writeln!(self.tini.stdin.as_ref().unwrap(), "{}", quoted.join(" ")).expect("write to the lab's keeper");
        read_pid(&mut self.answers)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        drop(self.tini.stdin.take());
        let _ = self.tini.wait();
    }
}

fn read_pid(answers: &mut impl BufRead) -> u32 {
    let mut line = String::new();
    answers.read_line(&mut line).expect("read from the lab's keeper");
    line.trim().parse().expect("the lab's keeper answers with a process id")
}
