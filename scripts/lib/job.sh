# shellcheck shell=bash
# Runs one command in the background, so that its downloads overlap a build. It must not need the terminal.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# start_job COMMAND...: its output is held back until finish_job, so that it does not mix with the script's own.
start_job() {
    JOB_COMMAND=$*
    JOB_LOG=$(mktemp)
    # Job control gives the job a process group, through which all of it can be ended.
    set -m
    "$@" </dev/null &>"$JOB_LOG" &
    JOB_PID=$!
    set +m
    trap abandon_job EXIT
}

# Waits for the job, shows its output, and ends the script if it has failed.
finish_job() {
    local status=0
    wait "$JOB_PID" || status=$?
    trap - EXIT
    cat "$JOB_LOG" >&2
    rm "$JOB_LOG"
    ((status == 0)) || die "$JOB_COMMAND has failed"
}

abandon_job() {
    # The job may have ended already.
    kill -- "-$JOB_PID" 2>/dev/null || true
    rm "$JOB_LOG"
}
