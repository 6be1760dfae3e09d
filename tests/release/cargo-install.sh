# shellcheck shell=bash
# Uses the programs from `cargo install` as an unprivileged user with no settings.
# shellcheck source=tests/release/lib.sh
source "$(dirname "$0")/lib.sh"

((EUID != 0))
unset HOSTLER_ENDPOINT
hostlerd check
start_agent hostlerd
start_attach_rebuild "$HOME"
stop_cleanly
stop_agent
