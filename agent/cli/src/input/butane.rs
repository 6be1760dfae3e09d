//! Converts Butane to Ignition with the `butane` program, within a time and an output limit.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use hostler_core::limits;
use hostler_core::problem::Invalid;
use hostler_core::units::Span;

use super::limited;
use crate::output;

pub struct Butane {
    program: PathBuf,
    time_limit: Duration,
}

impl Default for Butane {
    fn default() -> Self {
        Self {
            program: "butane".into(),
            time_limit: Duration::from_secs(60),
        }
    }
}

impl Butane {
    /// `files` is the folder that the config's `local` paths are relative to.
    pub fn convert(&self, text: &[u8], files: &Path) -> Result<String, Invalid> {
        let mut command = Command::new(&self.program);
        command
            .arg("--files-dir")
            .arg(files)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Invalid::new(
                "converting Butane needs the `butane` program, which is not on the PATH; \
                 install it, or convert the file elsewhere and give the result as `config_file`",
            ),
            _ => Invalid::new(format!("cannot run butane: {error}")),
        })?;
        let result = self.talk_to(&mut child, text.to_vec());
        // Both fail only if it has ended already.
        let _ = (child.kill(), child.wait());
        result.map_err(|error| Invalid::new(format!("butane failed: {error}")))
    }

    fn talk_to(&self, child: &mut Child, text: Vec<u8>) -> io::Result<String> {
        let deadline = Instant::now() + self.time_limit;
        let late = || io::Error::other(format!("it took longer than {}", Span(self.time_limit)));
        let collect = |reader: Receiver<io::Result<Vec<u8>>>| {
            reader
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .map_err(|_| late())?
        };
        let mut stdin = child.stdin.take().expect("it is piped");
        thread::spawn(move || stdin.write_all(&text));
        let stdout = read_in_background(child.stdout.take().expect("it is piped"));
        let stderr = read_in_background(child.stderr.take().expect("it is piped"));
        let (config, complaints) = (collect(stdout)?, without_quotes(&collect(stderr)?));
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if Instant::now() > deadline => return Err(late()),
                None => thread::sleep(Duration::from_millis(2)),
            }
        };
        if !status.success() {
            return Err(io::Error::other(if complaints.is_empty() {
                status.to_string()
            } else {
                complaints
            }));
        }
        if !complaints.is_empty() {
            output::warning(&format!("butane: {complaints}"));
        }
        String::from_utf8(config).map_err(|_| io::Error::other("its output is not UTF-8"))
    }
}

fn read_in_background(pipe: impl Read + Send + 'static) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(limited::read_all(pipe, limits::GUEST_TEXT)));
    receiver
}

/// Butane's first complaints on one line, without the pieces of the config that its YAML reader quotes in backticks.
fn without_quotes(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr)
        .split('`')
        .step_by(2)
        .collect::<Vec<_>>()
        .join("...");
    text.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .take(10)
        .collect::<Vec<_>>()
        .join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert_with(script: &str, time_limit: Duration) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("butane");
        // A file that this process wrote could still be open in another test's child, and so refuse to run.
        let mut write = Command::new("sh");
        write
            .args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#])
            .arg(&program)
            .arg(script);
        assert!(write.status().unwrap().success());
        Butane { program, time_limit }
            .convert(b"variant: flatcar", Path::new("/a b"))
            .map_err(|error| error.to_string())
    }

    const AMPLE: Duration = Duration::from_secs(60);

    #[test]
    fn it_gets_the_text_and_the_folder_as_one_argument() {
        assert_eq!(
            convert_with(r#"printf '%s|' "$@"; cat"#, AMPLE).unwrap(),
            "--files-dir|/a b|variant: flatcar"
        );
    }

    #[test]
    fn its_complaint_is_passed_on_without_the_configs_text() {
        let message =
            convert_with("echo 'line 3: cannot unmarshal `hunter2` into int' >&2; exit 1", AMPLE).unwrap_err();
        assert_eq!(message, "butane failed: line 3: cannot unmarshal ... into int");
    }

    #[test]
    fn one_that_hangs_or_floods_is_stopped() {
        assert!(
            convert_with("exec sleep 600", Duration::from_millis(50))
                .unwrap_err()
                .contains("longer than 50ms")
        );
        assert!(convert_with("exec yes", AMPLE).unwrap_err().contains("over the limit"));
    }

    #[test]
    fn a_missing_program_is_named_with_the_way_out() {
        let butane = Butane {
            program: "/nonexistent/butane".into(),
            ..Butane::default()
        };
        assert!(
            butane
                .convert(b"", Path::new("."))
                .unwrap_err()
                .to_string()
                .contains("install it")
        );
    }
}
