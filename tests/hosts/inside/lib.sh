# shellcheck shell=bash
# What the jobs inside the whole host share. They run as root, with the folder of these scripts at /share.
set -Eeuo pipefail
shopt -s inherit_errexit
trap 'echo "failed at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
trap '(($? == 0)) || journalctl --output short-monotonic >/share/journal.log' EXIT
export LANG=C.UTF-8

fail() {
    echo "$*" >&2
    return 1
}

# expect WHAT FOUND EXPECTED
expect() {
    [[ $2 == "$3" ]] || fail "$1: expected \`$3\`, found \`$2\`"
    echo "ok: $1: $2"
}

# expect_in WHAT FOUND PART
expect_in() {
    [[ $2 == *"$3"* ]] || fail "$1: expected \`$3\` in \`$2\`"
    echo "ok: $1: $2"
}

# eventually COMMAND...
eventually() {
    local deadline=$((SECONDS + 300))
    until "$@"; do
        ((SECONDS < deadline)) || fail "this never held: $*"
        sleep 2
    done
}

# Waits until the agent and libvirt answer.
await_agent() {
    eventually systemctl --quiet is-active hostler-guests.service
    virsh list >/dev/null
}

# create NAME IMAGE [SPEC_LINE]...: starts a new workspace with one CPU and no network.
create() {
    write_spec "$@"
    hostler start "$1" --spec "/run/$1.toml"
}

# write_spec NAME IMAGE [SPEC_LINE]...
write_spec() {
    printf '%s\n' "image = '$2'" "memory = '48MiB'" "cpus = 1" "networks = []" "${@:3}" >"/run/$1.toml"
}

# create_small NAME [SPEC_LINE]...: a guest that obeys the power button.
create_small() {
    create "$1" small "ready = { console = 'guest ready' }" "${@:2}"
}

# create_deaf NAME: a guest that ignores the power button, and whose power policy will not cut.
create_deaf() {
    create "$1" deaf "labels = { protected = 'true' }" "stop = { timeout = '10s' }"
}

# workspace NAME FILTER: what jq's filter gives for the workspace.
workspace() {
    hostler get "$1" --json | jq --raw-output ".workspace | $2"
}

# history_of NAME FILTER: what jq's filter gives for the list of the workspace's operations, the oldest first.
history_of() {
    hostler history "$1" --limit 1000 --json | jq --raw-output ".operations | reverse | $2"
}

# outcomes NAME VERB: how each such operation ended, and how the guest went down if it did, as in `succeeded by acpi`.
outcomes() {
    history_of "$1" 'map(select(.verb == "'"$2"'")
        | [(.state | ltrimstr("OPERATION_STATE_") | ascii_downcase), (.targets[0].shutdownMethod | select(length > 0))]
        | join(" by ")) | join(", ")'
}

is_running() {
    [[ $(virsh domstate "$1") == running ]]
}

qemu_pid() {
    cat "/run/libvirt/qemu/$1.pid"
}

expect_kvm_and_apparmor() {
    expect_in "$1 runs under KVM" "$(virsh qemu-monitor-command "$1" '{"execute": "query-kvm"}')" '"enabled":true'
    expect_in "$1 is confined" "$(cat "/proc/$(qemu_pid "$1")/attr/current")" '(enforce)'
}

# set_for_agent LINE...: gives the agent's unit these lines, and restarts it.
set_for_agent() {
    mkdir -p /etc/systemd/system/hostlerd.service.d
    printf '%s\n' '[Service]' "$@" >/etc/systemd/system/hostlerd.service.d/test.conf
    systemctl daemon-reload
    systemctl restart hostlerd.service
}

# logged_at UNIT PATTERN: when systemd first said that of the unit in the last boot, in milliseconds since it began.
logged_at() {
    journalctl --boot -1 --output json "UNIT=$1" |
        jq --slurp --exit-status --arg pattern "$2" \
            'map(select(.MESSAGE | test($pattern)))[0].__MONOTONIC_TIMESTAMP | tonumber / 1000 | floor'
}
