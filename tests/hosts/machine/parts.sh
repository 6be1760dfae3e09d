# shellcheck shell=bash
# The parts of scripts/test-hosts that boot a whole host. This is what happens to it from outside, and tests/hosts/inside
# has what is done and checked in it.

# shellcheck source=tests/hosts/machine/disks.sh
source "$(dirname "${BASH_SOURCE[0]}")/disks.sh"

# Each is an operation, and the kind of the step in which the power is cut. There can be at most eight, since a round's
# number is one digit, and one more round follows them.
POWER_CUTS=(
    create:create-root
    create:define
    rebuild:redefine
    rebuild:boot
    rebuild:record
    attach:create-disk
    attach:plug-disk
    attach:record
)

# fresh_host NAME: a host with Hostler and no workspaces, which is off.
fresh_host() {
    if [[ -z ${HOSTLER_PACKAGE:-} ]]; then
        scripts/package
        HOSTLER_PACKAGE=$(echo "$TARGET"/dist/*.deb)
    fi
    provide_installed "$HOSTLER_PACKAGE"
    new_machine "$HOSTS/machine-installed" "$HOSTS/runs/$1"
}

# plug_in_disk LABEL: a new disk for the host. Its one file, data.raw, is a guest's disk with a new filesystem.
plug_in_disk() {
    local files=$MACHINE/files
    mkdir "$files"
    make_filesystem "$files/data.raw" 8M data
    make_filesystem "$MACHINE/$1.disk" 32M "$1" "$files"
    rm -r "$files"
}

part_reboot() {
    fresh_host reboot
    plug_in_disk late
    plug_in_disk swapped
    boot
    inside reboot start_guests
    shut_down reboot
    plug_in_disk swapped
    boot
    inside reboot check_after_boot
    cut_power
}

part_stuck_guest() {
    fresh_host stuck-guest
    # Without libvirt-guests, only Hostler's own unit keeps systemd from ending the guest at once.
    boot_with systemd.mask=libvirt-guests.service
    inside stuck-guest start_guest
    shut_down reboot
    boot
    inside stuck-guest check_after_boot
    cut_power
}

part_upgrade() {
    fresh_host upgrade
    cp "$HOSTLER_PACKAGE" "$SHARE/hostler.deb"
    boot
    inside upgrade check_that_nothing_drains
    inside upgrade check_that_an_upgrade_does_not_resume
    inside upgrade check_that_the_drain_outlasts_a_failed_resume
    cut_power
}

# share_writer MARKER: assembles the guest of writer.s into the image MARKER.raw.
share_writer() {
    as --32 --defsym "MARKER=$(printf %d "'$1")" -o "$MACHINE/writer.o" tests/hosts/machine/writer.s
    ld -m elf_i386 -Ttext 0x7c00 --oformat binary -o "$SHARE/$1.raw" "$MACHINE/writer.o"
    truncate --size 1M "$SHARE/$1.raw"
}

part_power_cut() {
    local cut round=0
    fresh_host power-cut
    share_writer a
    share_writer b
    boot
    inside power-cut start_guest
    for cut in "${POWER_CUTS[@]}"; do
        round=$((round + 1))
        inside power-cut run_into_step "$round" "${cut%:*}" "${cut#*:}"
        cut_power
        boot
        inside power-cut check_after_cut "$round" "${cut%:*}"
    done
    inside power-cut hibernate_and_wake $((round + 1))
    cut_power
    boot
    inside power-cut check_after_waking $((round + 1))
    cut_power
}

part_storage() {
    fresh_host storage
    boot
    inside storage check_overlays_under_apparmor
    inside storage check_nfs
    cut_power
}
