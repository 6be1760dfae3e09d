# shellcheck shell=bash
# Makes the whole host's disks, in three layers that are each kept: Debian, Debian after its first boot, and Hostler.

# shellcheck source=tests/hosts/machine/control.sh
source "$(dirname "${BASH_SOURCE[0]}")/control.sh"

# Units that only cost time on a host that lives for minutes and has no network.
IDLE_UNITS=(
    {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim,logrotate,xfs_scrub_all}.timer
    {e2scrub_reap,getty-static,getty@tty1,serial-getty@ttyS0}.service
)

provide_booted_debian() {
    local recipe
    provide_debian_13
    recipe=$(find tests/hosts/machine/{disks.sh,init,root} -type f -print0 | sort -z | xargs -0 cat | sha256sum)
    cached machine-base "$recipe $(stat --format %Y "$HOSTS/debian-13.inputs")" build_base
    cached machine-booted "$(stat --format %Y "$HOSTS/machine-base.inputs")" build_booted
}

# provide_installed PACKAGE
provide_installed() {
    provide_booted_debian
    cached machine-installed "$(sha256sum <"$1") $(stat --format %Y "$HOSTS/machine-booted.inputs")" build_installed "$1"
}

# make_filesystem FILE SIZE LABEL [FOLDER]: an ext4 image, which holds what the folder does.
make_filesystem() {
    mke2fs -q -F -t ext4 -L "$3" ${4:+-d "$4"} "$1" "$2" >/dev/null
}

build_base() {
    local root=$1/root
    cp -a "$HOSTS/debian-13" "$root"
    cp -r tests/hosts/machine/root/. "$root"
    mkdir "$root/share"
    echo host >"$root/etc/hostname"
    tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
    : >"$root/etc/resolv.conf"
    systemctl --root "$root" --quiet enable jobs.service
    # The one part that needs NFS starts it.
    systemctl --root "$root" --quiet disable nfs-{blkmap,server}.service nfs-client.target rpcbind.{service,socket}
    systemctl --root "$root" --quiet mask "${IDLE_UNITS[@]}"
    # Under emulation, compiling the profiles of programs that are not installed takes minutes, and so does probing QEMU
    # for another architecture.
    find "$root/etc/apparmor.d" -maxdepth 1 -type f ! -name '*virt*' -delete
    rm "$root/usr/bin/qemu-system-i386"

    cp "$root"/boot/vmlinuz-* "$1/kernel"
    build_initramfs "$root" "$1"
    make_filesystem "$1/root.raw" 4G root "$root"
    make_filesystem "$1/state.raw" 2G state
    qemu-img create -q -f qcow2 -F raw -b "$1/root.raw" "$1/root.qcow2"
    qemu-img create -q -f qcow2 -F raw -b "$1/state.raw" "$1/state.qcow2"
    rm -rf --one-file-system "$root"
}

# build_initramfs ROOT FOLDER: Debian's own takes longer to unpack than this one takes to finish.
build_initramfs() {
    local root=$1 tree=$2/tree version module number=10
    version=$(basename "$root"/usr/lib/modules/*)
    mkdir -p "$tree"/{dev,mnt,modules}
    cp "$root/usr/bin/busybox" tests/hosts/machine/init "$tree"
    chroot "$root" modprobe --set-version "$version" --show-depends --all virtio_pci virtio_blk crc32c_generic ext4 |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
        xz --decompress <"$root$module" >"$tree/modules/$number.ko"
        number=$((number + 1))
    done
    (cd "$tree" && find . | cpio --quiet --create --format newc) >"$2/initramfs"
    rm -r "$tree"
}

build_booted() {
    new_machine "$HOSTS/machine-base" "$1"
    boot
    inside setup first_boot
    shut_down poweroff
}

# build_installed PACKAGE FOLDER
build_installed() {
    new_machine "$HOSTS/machine-booted" "$2"
    cp "$1" "$SHARE/hostler.deb"
    # shellcheck disable=SC2016 # The lab sets the variable.
    "$TARGET/debug/hostler-lab" --guest IMAGE=boot-sector:small sh -c 'cat "$IMAGE"' >"$SHARE/small.raw" </dev/null
    boot
    inside setup install_hostler
    shut_down poweroff
}
