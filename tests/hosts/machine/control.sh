# shellcheck shell=bash
# Boots the whole host, runs jobs in it, and ends it. It has no network: jobs and their output pass through a folder
# that it shares with this host, so that the output outlasts a power cut.

# shellcheck source=tests/hosts/roots.sh
source "$(dirname "${BASH_SOURCE[0]}")/../roots.sh"

# The longest that a job or a shutdown may take, in seconds.
PATIENCE=900

# The folder of the machine in use, with its disks and console.log.
MACHINE=
SHARE=
QEMU_PID=

# new_machine LAYER FOLDER: makes the machine in use one whose disks begin as those of LAYER.
new_machine() {
    local disk
    MACHINE=$2
    SHARE=$MACHINE/share
    rm -rf --one-file-system "$MACHINE"
    mkdir -p "$SHARE"
    cp tests/hosts/inside/* "$SHARE"
    for disk in root state; do
        qemu-img create -q -f qcow2 -F qcow2 -b "$1/$disk.qcow2" "$MACHINE/$disk.qcow2"
    done
}

boot() {
    boot_with ""
}

# boot_with KERNEL_ARGUMENTS: each file in the machine's folder whose name ends in .disk is a further disk.
boot_with() {
    local disk drives=()
    local arguments="console=ttyS0 quiet systemd.show_status=1 no_timer_check cryptomgr.notests mitigations=off nokaslr"
    for disk in root state; do
        drives+=(-drive "if=virtio,format=qcow2,file=$MACHINE/$disk.qcow2")
    done
    for disk in "$MACHINE"/*.disk; do
        [[ ! -e $disk ]] || drives+=(-drive "if=virtio,format=raw,file=$disk")
    done
    stage "Booting the host"
    # The emulated SVM gives the host a /dev/kvm. With a second CPU, its kernel panics when it starts a guest.
    qemu-system-x86_64 -nodefaults -no-reboot -display none -nic none -machine q35 -accel tcg,tb-size=1024 -m 3072 \
        -smp 1 -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+svm,+npt -device virtio-rng-pci \
        -kernel "$HOSTS/machine-base/kernel" -initrd "$HOSTS/machine-base/initramfs" \
        -append "$arguments norandmaps init_on_alloc=0 panic=-1 $1" \
        -chardev "file,id=console,append=on,path=$MACHINE/console.log" -serial chardev:console \
        -virtfs "local,mount_tag=share,security_model=none,path=$SHARE" "${drives[@]}" </dev/null &
    QEMU_PID=$!
    trap cut_power EXIT
}

is_on() {
    kill -0 "$QEMU_PID" 2>/dev/null
}

# What the host has not written to its disks is lost.
cut_power() {
    trap - EXIT
    ! is_on || kill -KILL "$QEMU_PID"
    wait "$QEMU_PID" 2>/dev/null || true
}

post_job() {
    rm -f "$SHARE/status"
    : >"$SHARE/output"
    echo "$1" >"$SHARE/draft"
    mv "$SHARE/draft" "$SHARE/job"
}

# inside FILE FUNCTION ARGUMENT...: runs a function of tests/hosts/inside/FILE.sh on the host, and fails if that does.
inside() {
    local file=$1 deadline=$((SECONDS + PATIENCE))
    shift
    stage "On the host: $*"
    post_job "source /share/lib.sh; source /share/$file.sh; ${*@Q}"
    while [[ ! -s $SHARE/status ]] && is_on && ((SECONDS < deadline)); do
        sleep 0.1
    done
    cat "$SHARE/output"
    [[ -s $SHARE/status ]] || die "the host did not finish \`$*\`; see $MACHINE/console.log"
    [[ $(<"$SHARE/status") == 0 ]] || die "\`$*\` has failed on the host; its log is $SHARE/journal.log"
}

# shut_down poweroff|reboot: QEMU ends after either.
shut_down() {
    local deadline=$((SECONDS + PATIENCE))
    stage "On the host: systemctl $1"
    post_job "systemctl $1"
    while is_on; do
        ((SECONDS < deadline)) || die "the host did not shut down; see $MACHINE/console.log"
        sleep 0.2
    done
    trap - EXIT
    wait "$QEMU_PID"
}
