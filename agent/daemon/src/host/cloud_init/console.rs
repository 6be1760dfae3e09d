//! Follows cloud-init through what a guest has printed on its serial console.
//!
//! ```text
//! Silent ──> Running ──> Finished
//!             ^   └───────> │
//!             │             v
//!             └───────── Ending     One log holds every boot of a QEMU process, and the last one counts.
//! ```

use serde::{Deserialize, Serialize};

use super::final_message::FinalMessage;
use super::status::{Failure, Failures, Phase, Status};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsoleStatus {
    /// That of the last boot.
    pub status: Status,
    /// The last boot has made SSH host keys or shown them, which cloud-init does once for each instance.
    pub is_first_boot: bool,
    /// How often cloud-init has begun in this log.
    pub boots: usize,
    pub failures_of_earlier_boots: Failures,
}

/// What one line means.
enum Sign {
    Began(Stage),
    Failed(Failure),
    /// The last stage has failed as a whole, and prints no final message.
    GaveUp(Failure),
    Warned,
    HostKeys,
    Finished,
    /// systemd has reached cloud-init's target, which it also does if cloud-init has not run.
    TargetReached,
    GoingDown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Local,
    Network,
    Config,
    Final,
}

const STAGES: [(&str, Stage); 4] = [
    (" running 'init-local' at ", Stage::Local),
    (" running 'init' at ", Stage::Network),
    (" running 'modules:config' at ", Stage::Config),
    (" running 'modules:final' at ", Stage::Final),
];

/// These come from the kernel, from systemd, and from cloud-init as it reboots for new packages or is terminated.
const GOING_DOWN: [&str; 6] = [
    "reboot: Restarting system",
    "reboot: Power down",
    "reboot: System halted",
    "systemd-shutdown[",
    "Rebooting after upgrade or install",
    " resulting in exit. Cause:",
];

impl ConsoleStatus {
    /// `final_message` is the template that the user-data gives, if it gives one.
    pub fn read(log: &[u8], final_message: Option<&str>) -> Self {
        let final_message = final_message.and_then(FinalMessage::of_template);
        let mut console = Self::default();
        let mut stage = None;
        for line in String::from_utf8_lossy(log).lines() {
            let is_in_final_stage = stage == Some(Stage::Final) && console.status.phase == Phase::Running;
            if is_in_final_stage && final_message.as_ref().is_some_and(|message| message.is(line)) {
                console.follow(Sign::Finished);
            } else if let Some(sign) = Sign::of(line) {
                if let Sign::Began(began) = sign {
                    stage = Some(began);
                }
                console.follow(sign);
            }
        }
        console
    }

    fn follow(&mut self, sign: Sign) {
        let phase = self.status.phase;
        match sign {
            Sign::Began(Stage::Local) => self.begin_boot(),
            Sign::Began(Stage::Network) if phase != Phase::Running => self.begin_boot(),
            Sign::Began(_) if phase == Phase::Silent => self.begin_boot(),
            Sign::Began(_) => {}
            // What fails while the guest goes down fails for that reason, and only the next boot can finish.
            _ if phase == Phase::Ending => {}
            Sign::Failed(failure) => self.status.failures.add([failure]),
            Sign::GaveUp(failure) => {
                self.status.failures.add([failure]);
                self.status.phase = Phase::Finished;
            }
            Sign::Warned => self.status.is_degraded = true,
            Sign::HostKeys => self.is_first_boot = true,
            Sign::Finished => self.status.phase = Phase::Finished,
            Sign::TargetReached | Sign::GoingDown if phase == Phase::Silent => {}
            Sign::TargetReached => self.status.phase = Phase::Finished,
            Sign::GoingDown => self.status.phase = Phase::Ending,
        }
    }

    fn begin_boot(&mut self) {
        self.failures_of_earlier_boots.add_all(&self.status.failures);
        self.boots += 1;
        self.is_first_boot = false;
        self.status = Status {
            phase: Phase::Running,
            ..Status::default()
        };
    }
}

impl Sign {
    fn of(line: &str) -> Option<Self> {
        let has_any = |texts: &[&str]| texts.iter().any(|text| line.contains(text));
        if let Some((_, rest)) = line.split_once("Cloud-init v. ") {
            let stage = STAGES.iter().find(|(text, _)| rest.contains(text));
            let began = stage.map(|(_, stage)| Self::Began(*stage));
            return began.or(rest.contains(" finished at ").then_some(Self::Finished));
        }
        // systemd names a unit by its description, its name or both, and puts colours around that.
        let names_target = has_any(&["Cloud-init target", "cloud-init.target"]);
        // Any service may say this of itself.
        let is_terminated = line.contains("Cloud-init ") && line.contains(" received SIGTERM, exiting");
        if has_any(&GOING_DOWN) || is_terminated || (names_target && line.contains("Stopped target ")) {
            return Some(Self::GoingDown);
        }
        if names_target && line.contains("Reached target ") {
            return Some(Self::TargetReached);
        }
        // From 24.3 on, cloud-init's last service prints this whatever the final message is.
        if line.contains("Completed socket interaction for boot stage final") {
            return Some(Self::Finished);
        }
        if has_any(&["-----BEGIN SSH HOST KEY ", "Generating public/private "]) {
            return Some(Self::HostKeys);
        }
        let levels = [".py[WARNING]: ", ".py[ERROR]: ", ".py[CRITICAL]: ", ".py[DEPRECATED]: "];
        let (_, message) = levels.iter().find_map(|level| line.split_once(level))?;
        Some(Self::of_logged(message))
    }

    /// cloud-init logs most of its errors at the level of a warning, so only their words tell them apart.
    fn of_logged(message: &str) -> Self {
        if let Some((name, _)) = message
            .strip_prefix("Running module ")
            .and_then(|rest| rest.split_once(" ("))
        {
            return Self::Failed(Failure::of_module(name));
        }
        if message.starts_with("Can not apply stage final") {
            return Self::GaveUp(Failure::NoDatasource);
        }
        match message.strip_prefix("failed stage ").map(str::trim) {
            Some("modules-final") => Self::GaveUp(Failure::Other),
            Some(_) => Self::Failed(Failure::Other),
            None => Failure::of_message(message).map_or(Self::Warned, Self::Failed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: &str = "Cloud-init v. 22.4.2 running 'init-local' at Mon, 04 Jan 2027 10:00:00 +0000. Up 3.1 seconds.";
    const NETWORK: &str = "Cloud-init v. 22.4.2 running 'init' at Mon, 04 Jan 2027 10:00:01 +0000. Up 4.0 seconds.";
    const FINAL: &str =
        "Cloud-init v. 22.4.2 running 'modules:final' at Mon, 04 Jan 2027 10:00:05 +0000. Up 8 seconds.";
    const FINISHED: &str = "Cloud-init v. 24.4-4.el9 finished at Mon, 04 Jan 2027 10:00:06 +0000. Up 9.2 seconds";
    const SCRIPT_FAILED: &str = "10:00:05,9 - util.py[WARNING]: Running module scripts-user (<module 'x'>) failed";
    const TARGET: &str = "[\x1b[0;32m  OK  \x1b[0m] Reached target \x1b[0;1;39mCloud-init target\x1b[0m.";
    const RESTART: &str = "reboot: Restarting system";

    fn read_with(final_message: Option<&str>, lines: &[&str]) -> ConsoleStatus {
        let mut log = b"\xff\x1b[2Jfirmware\r\n".to_vec();
        for line in lines {
            log.extend(format!("[    3.14] cloud-init[512]: {line}\r\n").bytes());
        }
        ConsoleStatus::read(&log, final_message)
    }

    fn read(lines: &[&str]) -> Status {
        read_with(None, lines).status
    }

    #[test]
    fn only_the_last_boot_in_a_log_counts() {
        let cases: [(&[&str], Phase); 9] = [
            (&[], Phase::Silent),
            (&[TARGET, RESTART], Phase::Silent),
            (&[LOCAL, NETWORK, FINAL], Phase::Running),
            (&[LOCAL, NETWORK, FINAL, FINISHED], Phase::Finished),
            (&[FINISHED], Phase::Finished),
            (&[LOCAL, FINISHED, RESTART], Phase::Ending),
            (&[LOCAL, FINISHED, LOCAL], Phase::Running),
            (&[LOCAL, FINISHED, RESTART, NETWORK], Phase::Running),
            (&[LOCAL, FINISHED, RESTART, LOCAL, FINISHED], Phase::Finished),
        ];
        for (lines, expected) in cases {
            assert_eq!(read(lines).phase, expected, "{lines:#?}");
        }
    }

    #[test]
    fn only_cloud_inits_own_termination_ends_the_boot() {
        let phase_after = |line| read(&[LOCAL, FINAL, line, FINISHED]).phase;
        assert_eq!(
            phase_after("Cloud-init 22.4.2 received SIGTERM, exiting..."),
            Phase::Ending
        );
        assert_eq!(phase_after("proxy: received SIGTERM, exiting"), Phase::Finished);
    }

    #[test]
    fn a_custom_final_message_is_known_from_the_user_data_or_by_what_follows_it() {
        let phase = |lines: &[&str]| read_with(Some("up after $uptime"), lines).status.phase;
        assert_eq!(phase(&[LOCAL, FINAL, "up after 9.2"]), Phase::Finished);
        assert_eq!(phase(&[LOCAL, "up after 9.2", FINAL]), Phase::Running);

        assert_eq!(read(&[LOCAL, FINAL, "up after 9.2"]).phase, Phase::Running);
        for last in [TARGET, "Completed socket interaction for boot stage final"] {
            assert_eq!(read(&[LOCAL, FINAL, "up after 9.2", last]).phase, Phase::Finished);
        }
    }

    #[test]
    fn errors_are_told_from_warnings_and_stay_with_their_boot() {
        let degraded = read(&[LOCAL, "schema.py[WARNING]: Invalid cloud-config provided", FINISHED]);
        assert!(degraded.is_degraded && degraded.failures.is_empty());

        let failed = [LOCAL, "-----BEGIN SSH HOST KEY KEYS-----", SCRIPT_FAILED, FINISHED];
        let first = read_with(None, &failed);
        assert_eq!(first.status.failures.to_string(), "the module scripts-user failed");
        assert!(first.is_first_boot);

        let second = read_with(None, &[&failed[..], &[RESTART, LOCAL, NETWORK, FINISHED]].concat());
        assert!(second.status.failures.is_empty() && !second.is_first_boot);
        assert_eq!(second.failures_of_earlier_boots, first.status.failures);
        assert_eq!(second.boots, 2);
    }

    #[test]
    fn a_last_stage_that_gives_up_has_finished_with_an_error() {
        let no_datasource = "util.py[WARNING]: Can not apply stage final, no datasource found! Likely bad things";
        let cases = [
            (no_datasource, "it found no datasource"),
            ("main.py[ERROR]: failed stage modules-final", "a stage failed"),
        ];
        for (line, expected) in cases {
            let status = read(&[LOCAL, line]);
            assert_eq!(status.phase, Phase::Finished);
            assert_eq!(status.failures.to_string(), expected);
        }
    }

    #[test]
    fn a_reboot_for_new_packages_is_neither_an_end_nor_an_error() {
        let rebooting = "cc_package_update_upgrade_install.py[WARNING]: Rebooting after upgrade or install per /run/x";
        let status = read(&[
            LOCAL,
            FINAL,
            rebooting,
            "main.py[ERROR]: failed stage modules-final",
            FINISHED,
        ]);
        assert_eq!(status.phase, Phase::Ending);
        assert!(status.failures.is_empty());
    }
}
