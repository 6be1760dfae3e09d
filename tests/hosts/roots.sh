# shellcheck shell=bash
# Builds the root filesystems of other Debian releases, and keeps them and all that is made from them in target/hosts.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"

TARGET=${CARGO_TARGET_DIR:-$HOSTLER_ROOT/target}
HOSTS=$TARGET/hosts

DEBIAN_11_PACKAGES=(libvirt-daemon libvirt-daemon-driver-qemu qemu-system-x86 qemu-utils ovmf dnsmasq-base iptables iproute2)
DEBIAN_13_PACKAGES=(
    # For a whole host.
    linux-image-amd64 systemd-sysv udev dbus apparmor libvirt-daemon-system busybox-static jq nfs-kernel-server
    # For Hostler.
    libvirt-clients qemu-system-x86 qemu-utils xorriso dnsmasq-base ovmf swtpm swtpm-tools virtiofsd
    # For a lab.
    tini procps iproute2 iptables binutils e2fsprogs xfsprogs fdisk bzip2 xz-utils zstd curl qemu-system-modules-spice
)

# cached NAME INPUTS COMMAND...: has COMMAND fill the folder target/hosts/NAME, unless it has done so from these inputs.
# The folder is COMMAND's last argument.
cached() {
    local folder=$HOSTS/$1 inputs=$2
    shift 2
    [[ $(cat "$folder.inputs" 2>/dev/null) != "$inputs" ]] || return 0
    stage "Building ${folder#"$HOSTLER_ROOT"/}"
    rm -rf --one-file-system "$folder" "$folder.inputs"
    mkdir -p "$folder"
    "$@" "$folder"
    echo "$inputs" >"$folder.inputs"
}

provide_debian_11() {
    cached debian-11 "${DEBIAN_11_PACKAGES[*]}" bootstrap bullseye "${DEBIAN_11_PACKAGES[*]}"
}

provide_debian_13() {
    cached debian-13 "${DEBIAN_13_PACKAGES[*]}" bootstrap trixie "${DEBIAN_13_PACKAGES[*]}"
}

# bootstrap SUITE PACKAGES FOLDER
bootstrap() {
    local mirror folder
    # shellcheck disable=SC2016 # apt fills this in.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort --unique | head -n 1)
    [[ $mirror ]] || die "apt has no lists from a mirror of Debian; run apt-get update"
    # With these links, /usr holds all programs and libraries in Debian 11 too, as it does in later releases.
    for folder in bin lib lib64 sbin; do
        mkdir -p "$3/usr/$folder"
        ln -s "usr/$folder" "$3/$folder"
    done
    # The whole host gets an initramfs of its own, so Debian's is not made.
    INITRD=No mmdebstrap --quiet --mode=root --variant=apt --include="$2" \
        --skip=check/empty --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        "$1" "$3" "$mirror"
}
