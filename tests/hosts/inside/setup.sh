# shellcheck shell=bash
# Prepares the whole host's disks.

# What takes minutes only once is done here: AppArmor compiles its profiles, and libvirt probes QEMU.
first_boot() {
    systemctl is-system-running --wait || systemctl --failed
    expect_in "libvirt's security driver" "$(virsh capabilities | grep '<model>apparmor')" apparmor
    virsh version --daemon
    systemctl --version | sed -n 1p
    uname --kernel-release
}

install_hostler() {
    local image
    systemctl is-system-running --wait || systemctl --failed
    dpkg --install /share/hostler.deb
    await_agent
    hostlerd check
    truncate --size 1M /share/deaf.raw
    for image in small deaf; do
        hostler image put "$image" "/share/$image.raw"
    done
}
