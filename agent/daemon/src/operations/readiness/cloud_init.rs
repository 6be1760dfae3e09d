//! Decides from the guest agent and the console, look after look, when cloud-init is done.
//!
//! The guest agent can see a reboot that cloud-init has asked for. The console shows it only once the guest is down, so
//! an end that is seen there must last for a while. The user-data tells for how long.

use std::time::Duration;

use hostler_core::domain::Definition;
use hostler_core::spec::{Reboot, UserDataHints};
use tokio::time::Instant;

use crate::host::Host;
use crate::host::cloud_init::{ConsoleStatus, Failures, NoAnswer, Phase, Status};

/// How long an end on the console must last if nothing speaks of a reboot.
const MOMENT: Duration = Duration::from_secs(2);
/// How long it must last if a reboot may follow.
const USUAL_SHUTDOWN: Duration = Duration::from_secs(20);
/// How long it must last if a reboot is expected.
const SLOW_SHUTDOWN: Duration = Duration::from_secs(120);

pub enum Progress {
    Done,
    Waiting(Reason),
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Reason {
    #[error("cloud-init has not finished")]
    Running,
    #[error("cloud-init is disabled in this boot: it found no seed, or the guest has turned it off")]
    Disabled,
    #[error("cloud-init is ending, or the guest is about to reboot")]
    Ending,
    #[error("cloud-init has finished, and a reboot may follow")]
    Settling,
    #[error("{0}, and the serial console has no log that can be read, so nothing tells of cloud-init")]
    NoSource(NoAnswer),
    #[error("{0}, and cloud-init has printed nothing on the serial console, which may not be the guest's console")]
    SilentConsole(NoAnswer),
    #[error("{0}, and the serial console has not shown cloud-init's final message")]
    RunningOnConsole(NoAnswer),
}

/// What the console's log held at the first look.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LogAtFirst {
    /// All that cloud-init prints in it belongs to this wait.
    Silent,
    /// This many boots, all of them before the present QEMU process.
    Stale(usize),
    Current,
}

pub struct CloudInitWatch {
    hints: UserDataHints,
    follows_cold_boot: bool,
    log_at_first: Option<LogAtFirst>,
    /// An earlier look has found it not done, so an end is a new one.
    has_waited: bool,
    agent_has_answered: bool,
    /// Since when the console has shown the end, and of which boot in its log.
    finished: Option<(Instant, usize)>,
    failures: Failures,
    is_degraded: bool,
}

impl CloudInitWatch {
    pub fn new(hints: UserDataHints, follows_cold_boot: bool) -> Self {
        Self {
            hints,
            follows_cold_boot,
            log_at_first: None,
            has_waited: false,
            agent_has_answered: false,
            finished: None,
            failures: Failures::default(),
            is_degraded: false,
        }
    }

    pub fn failures(&self) -> &Failures {
        &self.failures
    }

    pub fn is_degraded(&self) -> bool {
        self.is_degraded
    }

    pub async fn look(&mut self, host: &dyn Host, domain: &str, live: &Definition) -> Progress {
        let evidence = host.cloud_init(domain, live, self.hints.final_message.as_deref()).await;
        let console = evidence.console.map(|console| self.without_stale_boots(console, live));
        // A result covers one boot. What failed before a reboot is not tried again, and only the console still shows it.
        if let (Some(console), Some(LogAtFirst::Silent)) = (&console, self.log_at_first) {
            self.failures.add_all(&console.failures_of_earlier_boots);
        }
        let progress = match (evidence.agent, console) {
            (Ok(status), _) => self.by_agent(&status),
            (Err(why), Some(console)) => self.by_console(&console, why),
            (Err(why), None) => Progress::Waiting(Reason::NoSource(why)),
        };
        self.has_waited |= matches!(progress, Progress::Waiting(_));
        progress
    }

    /// The log of an adopted domain may be one that libvirt appends to, and does not empty when QEMU starts.
    fn without_stale_boots(&mut self, console: ConsoleStatus, live: &Definition) -> ConsoleStatus {
        let now = match console.status.phase {
            Phase::Silent => LogAtFirst::Silent,
            _ if self.follows_cold_boot && live.console_log_appends => LogAtFirst::Stale(console.boots),
            _ => LogAtFirst::Current,
        };
        let at_first = *self.log_at_first.get_or_insert(now);
        if at_first == LogAtFirst::Stale(console.boots) {
            return ConsoleStatus::default();
        }
        console
    }

    fn by_agent(&mut self, status: &Status) -> Progress {
        self.agent_has_answered = true;
        self.finished = None;
        self.note_complaints(status);
        match status.phase {
            Phase::Silent | Phase::Running => Progress::Waiting(Reason::Running),
            Phase::Disabled => Progress::Waiting(Reason::Disabled),
            Phase::Ending => Progress::Waiting(Reason::Ending),
            Phase::Finished => Progress::Done,
        }
    }

    fn by_console(&mut self, console: &ConsoleStatus, why: NoAnswer) -> Progress {
        self.note_complaints(&console.status);
        match console.status.phase {
            Phase::Silent | Phase::Disabled => Progress::Waiting(Reason::SilentConsole(why)),
            Phase::Running => Progress::Waiting(Reason::RunningOnConsole(why)),
            Phase::Ending => Progress::Waiting(Reason::Ending),
            Phase::Finished if self.has_stayed_finished(console) => Progress::Done,
            Phase::Finished => Progress::Waiting(Reason::Settling),
        }
    }

    /// Errors count once cloud-init has ended, so that a failed check never shuts a guest down in the middle of its work.
    fn note_complaints(&mut self, status: &Status) {
        if matches!(status.phase, Phase::Ending | Phase::Finished) {
            self.failures.add_all(&status.failures);
            self.is_degraded |= status.is_degraded;
        }
    }

    fn has_stayed_finished(&mut self, console: &ConsoleStatus) -> bool {
        if !self.has_waited {
            return true;
        }
        let of_this_boot = self.finished.filter(|(_, boot)| *boot == console.boots);
        let since = of_this_boot.map_or_else(Instant::now, |(since, _)| since);
        self.finished = Some((since, console.boots));
        since.elapsed() >= self.time_to_last(console)
    }

    fn time_to_last(&self, console: &ConsoleStatus) -> Duration {
        match self.hints.reboot {
            Reboot::After(delay) if console.is_first_boot => delay + SLOW_SHUTDOWN,
            // A guest agent that stops answering is the first sign of a shutdown.
            _ if self.agent_has_answered => SLOW_SHUTDOWN,
            Reboot::Possible if console.is_first_boot => USUAL_SHUTDOWN,
            Reboot::After(_) | Reboot::Possible | Reboot::No => MOMENT,
        }
    }
}
