# shellcheck shell=bash
# A reboot drains each guest by policy, and afterwards just those that ran are back.

IMAGES=/var/lib/libvirt/images
LATE_MOUNT=var-lib-libvirt-images-late.mount

start_guests() {
    local name
    await_agent
    add_mounts
    create_small stopped
    hostler stop stopped
    create_small prompt
    create_small paused
    virsh suspend paused
    create_deaf deaf
    for name in late swapped; do
        create_small "$name" '[[disks]]' "serial = 'data'" "path = '$IMAGES/$name/data.raw'" "format = 'raw'" \
            "expect = { mount = '$IMAGES/$name' }"
    done
}

# From the next boot on, one of the two mounts comes 30 seconds after the agent is up.
add_mounts() {
    cat >/etc/systemd/system/slow-disk.service <<END
[Service]
Type=oneshot
ExecStart=sh -c 'until [ -S /run/hostler/hostler.sock ]; do sleep 1; done; sleep 30'
END
    cat >>/etc/fstab <<END
LABEL=late $IMAGES/late ext4 nofail,x-systemd.requires=slow-disk.service 0 0
LABEL=swapped $IMAGES/swapped ext4 nofail 0 0
END
    systemctl daemon-reload
    mount --mkdir "$IMAGES/late"
    mount --mkdir "$IMAGES/swapped"
}

check_after_boot() {
    await_agent
    eventually is_running late
    check_drain
    check_order_of_shutdown
    check_resume
    check_late_mount
    check_swapped_disk
    hostler list
    hostler history --limit 100
}

check_drain() {
    local name
    for name in prompt paused late swapped; do
        expect "the drain of $name" "$(outcomes "$name" drain)" "succeeded by acpi"
    done
    expect "the drain of deaf" "$(outcomes deaf drain)" "failed, succeeded by hibernate"
    expect "the drain of stopped" "$(outcomes stopped drain)" ""
}

check_order_of_shutdown() {
    local drained unit stopping
    drained=$(logged_at hostler-guests.service '^Stopped')
    for unit in hostlerd.service libvirtd.service libvirt-guests.service virt-guest-shutdown.target "$LATE_MOUNT"; do
        stopping=$(logged_at "$unit" '^(Stopp|Unmounting)')
        ((stopping >= drained)) || fail "$unit began to stop $((drained - stopping)) ms before the drain had ended"
        echo "ok: $unit began to stop $((stopping - drained)) ms after the drain"
    done
}

check_resume() {
    local name
    for name in prompt paused deaf late; do
        eventually is_running "$name"
        expect_kvm_and_apparmor "$name"
    done
    expect "deaf has its memory back" "$(virsh domstate deaf --reason)" "running (restored)"
    expect "the guests that run" "$(virsh list --name | sort | xargs)" "deaf late paused prompt"
}

check_late_mount() {
    expect "the resume of late" "$(outcomes late resume)" refused
    eventually agent_has_started late
}

agent_has_started() {
    [[ $(history_of "$1" '.[-1] | "\(.verb) \(.caller) \(.state)"') == "start agent OPERATION_STATE_SUCCEEDED" ]]
}

check_swapped_disk() {
    expect "swapped" "$(virsh domstate swapped)" "shut off"
    expect_in "why swapped is down" "$(workspace swapped .whyDown)" "$IMAGES/swapped/data.raw"
    expect "what the check found" "$(history_of swapped '.[-1].error.findings[].code')" fs-identity-changed
}
