# shellcheck shell=sh
# Turns fresh mount and network namespaces into a libvirt host of their own, then stays to keep them alive.
#
# $1 is the lab's folder. Nothing here changes the real host: even the users exist only in a copy of /etc/passwd.

set -eu
umask 022
cd "$1"

add_user() {
    getent group "$1" >/dev/null || echo "$1:x:$2:" >>group
    getent passwd "$1" >/dev/null || echo "$1:x:$2:$2::/nonexistent:/usr/sbin/nologin" >>passwd
}
cp /etc/passwd /etc/group .
add_user libvirt-qemu 64055
add_user dnsmasq 64056
mount --bind passwd /etc/passwd
mount --bind group /etc/group

# Covering all of /run also hides the host's D-Bus, and so its systemd, polkit and firewalld.
mkdir -p run/lock var/lib/libvirt/images var/lib/misc var/log
# Where swtpm keeps the CA for a new TPM. libvirt runs it as the user tss if there is one.
install -d -o "$(id -u tss 2>/dev/null || echo 0)" var/lib/swtpm-localca
mount --bind run /run
mount --bind cfg/libvirt /etc/libvirt
mount --bind cache /var/cache
mount --bind var/lib /var/lib
mount --bind var/log /var/log

# A new /sys shows this namespace's network devices, and none of the host's cgroups.
if mountpoint -q /sys/fs/cgroup; then
    umount --lazy /sys/fs/cgroup
fi
mount -t sysfs sysfs /sys
ip link set lo up

# Where root can open /dev/kvm and QEMU's user cannot, libvirt distrusts what it probed and probes again at every
# look-up, which makes defining a domain take a minute. Labs only emulate, so nobody here gets the device.
if [ -e /dev/kvm ]; then
    install -m 600 /dev/null no-kvm
    mount --bind no-kvm /dev/kvm
fi

# Each QEMU gets a mount namespace below this one, and has to see what tests mount later.
mount --make-rshared /

touch namespaces-ready
exec sleep infinity
