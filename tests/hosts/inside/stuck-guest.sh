# shellcheck shell=bash
# A guest that can be neither stopped nor hibernated delays the shutdown for the set time, and is in the history.

GRACE_SECONDS=40

start_guest() {
    await_agent
    set_for_agent "Environment=HOSTLERD_SUPERVISOR__SHUTDOWN_GRACE=${GRACE_SECONDS}s"
    create_deaf stuck
    # There is no room for the guest's memory.
    mount -t tmpfs -o size=4k tmpfs /var/lib/libvirt/qemu/save
    grep -o 'machine-qemu[^/]*' "/proc/$(qemu_pid stuck)/cgroup" >/share/scope
}

check_after_boot() {
    local delay drained ended
    await_agent
    hostler history stuck
    expect "the drain" "$(outcomes stuck drain)" "failed, failed"

    delay=$(history_of stuck 'def seconds: .[:19] + "Z" | fromdate;
        (map(select(.verb == "observe"))[0].createTime | seconds) - (map(select(.verb == "drain"))[-1].endTime | seconds)')
    ((delay >= GRACE_SECONDS && delay < GRACE_SECONDS + 20)) || fail "the drain waited $delay s, not $GRACE_SECONDS s"
    echo "ok: the drain waited $delay s, and then wrote: $(history_of stuck 'map(select(.verb == "observe"))[0].summary')"

    drained=$(logged_at hostler-guests.service '^Stopped')
    ended=$(logged_at "$(</share/scope)" '^Stopping|Killing')
    ((ended >= drained)) || fail "systemd ended the guest $((drained - ended)) ms before the drain had ended"
    echo "ok: systemd ended the guest $((ended - drained)) ms after the drain"
}
