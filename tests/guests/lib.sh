# shellcheck shell=bash
# Steps shared by the guests' recipes. A recipe leaves its results in the current folder and keeps the rest in $WORK.

set -euo pipefail
umask 022

# shellcheck disable=SC2034 # The recipes use it.
RECIPE=$(dirname "$0")
WORK=$PWD/work
mkdir "$WORK"
trap 'rm -rf --one-file-system "$WORK"' EXIT

# unpack PACKAGE: unpacks a Debian package into $WORK/packages. The host never has it installed.
unpack() {
    (cd "$WORK" && apt-get download --quiet "$1")
    dpkg-deb --extract "$WORK/$1"_*.deb "$WORK/packages"
}

# unpack_kernel METAPACKAGE: unpacks the kernel it stands for, copies that to ./kernel and sets KERNEL_VERSION.
unpack_kernel() {
    local package
    package=$(LC_ALL=C apt-cache depends "$1" | awk '/Depends: linux-image/ && !found++ { print $2 }')
    [[ $package ]] || { echo "apt does not know $1: run apt-get update" >&2 && exit 1; }
    unpack "$package"
    KERNEL_VERSION=${package#linux-image-}
    cp "$WORK/packages/boot/vmlinuz-$KERNEL_VERSION" kernel
    depmod --basedir "$WORK/packages" "$KERNEL_VERSION"
}

# start_initramfs MODULE...: fills $WORK/initramfs with busybox, these kernel modules and those they need.
start_initramfs() {
    local root=$WORK/initramfs applet module
    mkdir -p "$root"/{bin,dev,mnt,proc,run,sys,tmp}
    unpack busybox-static
    cp "$WORK/packages/bin/busybox" "$root/bin/"
    for applet in $("$root/bin/busybox" --list); do
        [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
    done
    modprobe --config /dev/null --dirname "$WORK/packages" --set-version "$KERNEL_VERSION" --show-depends --all "$@" |
        awk '$1 == "insmod" { print $2 }' | sort -u | while read -r module; do
        install -D -m 644 "$module" "$root/${module#"$WORK/packages/"}"
    done
    cp "$WORK/packages/lib/modules/$KERNEL_VERSION"/modules.{order,builtin,builtin.modinfo} \
        "$root/lib/modules/$KERNEL_VERSION/"
    depmod --basedir "$root" "$KERNEL_VERSION"
}

# Packs $WORK/initramfs into ./initramfs, uncompressed: an emulated CPU reads much faster than it inflates.
finish_initramfs() {
    (cd "$WORK/initramfs" && find . | cpio --quiet --create --format newc --owner 0:0) >initramfs
}

# make_disk FILE MEBIBYTES ROOT_FOLDER KERNEL_ARGUMENTS: a raw disk that boots ./kernel and ./initramfs.
#
#   0 to 1 MiB    the BIOS boot code, the partition table, and free space
#   partition 1   FAT: the kernel, syslinux for BIOS, systemd-boot for UEFI
#   partition 2   ext4 with the label "root", holding ROOT_FOLDER
make_disk() {
    local disk=$1 size=$2 root=$3 boot=$WORK/boot boot_size=40
    # The checks left out take seconds under emulation, and the timer check fails at random on a busy host.
    local arguments="console=ttyS0 quiet no_timer_check cryptomgr.notests mitigations=off nokaslr edd=off $4"
    # QEMU reuses translated code best at fixed addresses, and is slow at the features that are turned off here.
    arguments+=" norandmaps no5lvl noxsave clearcpuid=smap,erms,fsrm init_on_alloc=0"

    unpack systemd-boot-efi
    mkdir -p "$boot"/{EFI/BOOT,loader/entries}
    cp kernel initramfs "$boot/"
    cp "$WORK/packages/usr/lib/systemd/boot/efi/systemd-bootx64.efi" "$boot/EFI/BOOT/BOOTX64.EFI"
    printf 'linux /kernel\ninitrd /initramfs\noptions %s\n' "$arguments" >"$boot/loader/entries/linux.conf"
    printf 'default linux\nlabel linux\nlinux /kernel\ninitrd /initramfs\nappend %s\n' "$arguments" >"$boot/syslinux.cfg"

    truncate --size "${size}M" "$disk"
    printf '1MiB,%sMiB,ef,*\n%sMiB,,83\n' $boot_size $((1 + boot_size)) | sfdisk --quiet "$disk"
    dd if=/usr/lib/SYSLINUX/mbr.bin of="$disk" conv=notrunc status=none
    mformat -i "$disk@@1M" -T $((boot_size * 2048)) -h 64 -s 32 -H 2048 -c 32 ::
    mcopy -i "$disk@@1M" -s "$boot"/* ::
    syslinux --install --offset $((1 << 20)) "$disk"
    mke2fs -q -F -t ext4 -L root -d "$root" -E offset=$(((1 + boot_size) << 20)) "$disk" $((size - 1 - boot_size))M
}
