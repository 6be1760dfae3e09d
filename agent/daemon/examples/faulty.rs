//! A `hostlerd` for tests, which fails, repeats, hangs or dies at the steps that a file names.
//!
//! The file is `faults` in the working folder, with one fault on each line: `do` or `undo`, then the step's index or
//! the action's kind, then what happens. The first line that fits is struck out before it takes effect, so each fault
//! happens once, across restarts too.
//!
//! ```text
//! do 3 fail-after
//! undo redefine die-before
//! ```

use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use hostler_core::problem::{Problem, Reason};
use hostlerd::operations::{PendingStep, StepInterceptor};
use rustix::process::{Signal, getpid, kill_process};

const FILE: &str = "faults";

/// The lock keeps two operations from taking the same line.
struct Faulty(Mutex<()>);

impl Faulty {
    fn take(&self, step: &PendingStep<'_>) -> Option<String> {
        let _turn = self.0.lock().unwrap();
        let text = std::fs::read_to_string(FILE).ok()?;
        let direction = if step.is_undo() { "undo" } else { "do" };
        let starts = [
            format!("{direction} {} ", step.index()),
            format!("{direction} {} ", step.action().kind()),
        ];
        let mut lines: Vec<&str> = text.lines().collect();
        let line = lines.remove(
            lines
                .iter()
                .position(|line| starts.iter().any(|start| line.starts_with(start)))?,
        );
        std::fs::write(FILE, lines.join("\n")).expect("strike out a fault");
        line.rsplit(' ').next().map(str::to_owned)
    }
}

fn die() -> ! {
    kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
    unreachable!("SIGKILL cannot be caught")
}

#[async_trait]
impl StepInterceptor for Faulty {
    async fn intercept(&self, step: PendingStep<'_>) -> Result<(), Problem> {
        let injected = Err(Problem::new(Reason::StepFailed, "an injected fault"));
        match self.take(&step).as_deref() {
            None => step.run().await,
            Some("fail-before") => injected,
            Some("fail-after") => step.run().await.and(injected),
            Some("repeat") => {
                step.run().await?;
                step.run().await
            }
            Some("hang") => std::future::pending().await,
            Some("die-before") => die(),
            Some("die-after") => step.run().await.map(|()| die()),
            Some(other) => panic!("{other:?} is not a fault"),
        }
    }
}

fn main() -> ExitCode {
    hostlerd::main(Arc::new(Faulty(Mutex::default())))
}
