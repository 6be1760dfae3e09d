//! Asks cloud-init for its status, through the guest agent.

use super::guest_agent::{AgentError, Ended, GuestAgent};
use crate::host::cloud_init::{Failures, NoAnswer, Phase, Status};

/// The script prints cloud-init's result if there is one, and its exit code gives the phase. The codes are not those
/// with which a shell fails by itself.
///
/// cloud-init writes its result before it asks for a reboot, from a child that outlives it. So it has finished when
/// no such process is left and no shutdown is under way, and a result that is new must stay so for a moment.
///
/// To a guest agent that SELinux confines, the files seem not to exist. So only `status.json` proves that it still runs.
const SCRIPT: &str = r#"
run=/run/cloud-init
if ! head -c 1048576 $run/result.json; then
  head -c 1 $run/status.json >/dev/null && exit 11
  [ -e $run/disabled ] && exit 10
  exit 1
fi
settled() {
  ! grep -qsa 'bin/cloud-ini[t]' /proc/[0-9]*/cmdline &&
    [ ! -e /run/systemd/shutdown/scheduled ] && [ "$(systemctl is-system-running 2>/dev/null)" != stopping ]
}
settled && { [ -z "$(find $run/result.json -mmin -1)" ] || { sleep 2 && settled; }; } || exit 12
grep -qsE '"(DEPRECATED|WARNING|ERROR|CRITICAL)":' $run/status.json && exit 14
exit 13
"#;

const DISABLED: i64 = 10;
const RUNNING: i64 = 11;
const ENDING: i64 = 12;
const FINISHED: i64 = 13;
const DEGRADED: i64 = 14;

pub async fn ask(agent: &GuestAgent, name: &str) -> Result<Status, NoAnswer> {
    // A guest agent that is connected and mute is found out sooner by a ping than by a command.
    if let Err(AgentError::Other(_)) = agent.ping(name).await {
        return Err(NoAnswer::NoAgent);
    }
    match agent.output_of(name, "/bin/sh", &["-c", SCRIPT]).await {
        Ok(ended) => status_of(&ended),
        Err(AgentError::Disabled(command)) => Err(NoAnswer::Disabled(command)),
        Err(AgentError::Other(_)) => Err(NoAnswer::CannotSee),
    }
}

fn status_of(ended: &Ended) -> Result<Status, NoAnswer> {
    let (phase, failures) = match ended.code {
        DISABLED => (Phase::Disabled, Failures::default()),
        RUNNING => (Phase::Running, Failures::default()),
        // Some versions record it as an error of the stage that a reboot has ended them.
        ENDING => (Phase::Ending, Failures::of_result(&ended.output).only_of_modules()),
        FINISHED | DEGRADED => (Phase::Finished, Failures::of_result(&ended.output)),
        _ => return Err(NoAnswer::CannotSee),
    };
    Ok(Status {
        phase,
        failures,
        is_degraded: ended.code == DEGRADED,
    })
}
