# shellcheck shell=bash
# Only the host's shutdown drains it, and nothing that happens before keeps that from working.

check_that_nothing_drains() {
    local pid command
    await_agent
    create_small dev
    pid=$(qemu_pid dev)
    for command in \
        'systemctl restart hostlerd.service' \
        'systemctl restart libvirtd.service' \
        'dpkg --install /share/hostler.deb' \
        'dpkg --purge hostler' \
        'dpkg --install /share/hostler.deb'; do
        $command
        expect "the guest's process after \`$command\`" "$(qemu_pid dev)" "$pid"
    done
    expect "the history" "$(history_of dev 'map(.verb) | join(" ")')" start

    systemctl stop hostler-guests.service
    expect "the drain of the new installation" "$(outcomes dev drain)" "succeeded by acpi"
}

check_that_an_upgrade_does_not_resume() {
    systemctl start hostler-guests.service
    eventually is_running dev
    hostler host drain
    dpkg --install /share/hostler.deb
    expect "the drained guest after an upgrade" "$(workspace dev .wanted)" drained
    systemctl stop hostler-guests.service
}

check_that_the_drain_outlasts_a_failed_resume() {
    systemctl stop hostlerd.service
    systemctl start hostler-guests.service
    eventually resume_has_failed
    systemctl start hostlerd.service
    hostler start dev
    systemctl stop hostler-guests.service
    expect "the drains" "$(outcomes dev drain)" "succeeded by acpi, succeeded by acpi, succeeded by acpi"
}

resume_has_failed() {
    [[ $(systemctl show --value --property ExecStart hostler-guests.service) == *'code=exited ; status='[1-9]* ]]
}
