# shellcheck shell=bash
# Storage that libvirt or QEMU could not use is refused in the plan, and what the refusal advises works.

NFS=/var/lib/libvirt/images/nfs

# refusal COMMAND...: what the command prints as it is refused.
refusal() {
    local status=0
    "$@" 2>&1 || status=$?
    ((status == 3)) || fail "\`$*\` has ended with $status, and was not refused"
}

check_overlays_under_apparmor() {
    local message
    await_agent
    mkdir /data
    sed -i '/^\[storage\]/a allowed_paths = ["/var/lib/libvirt/images", "/data"]' /etc/hostler/hostlerd.toml
    systemctl restart hostlerd.service
    create_small dev
    qemu-img create -q -f raw /data/base 8M
    qemu-img create -q -f qcow2 -F raw -b /data/base /data/db

    message=$(refusal hostler attach-disk dev --serial db --path /data/db --format qcow2)
    expect_in "an overlay with no extension" "$message" "from reading /data/db as"

    mv /data/db /data/db.qcow2
    message=$(refusal hostler attach-disk dev --serial db --path /data/db.qcow2 --format qcow2)
    expect_in "a backing file with no extension" "$message" "from reading /data/base as"

    mv /data/base /data/base.raw
    qemu-img rebase -u -F raw -b /data/base.raw /data/db.qcow2
    hostler attach-disk dev --serial db --path /data/db.qcow2 --format qcow2
    hostler stop dev
    hostler start dev
    expect_kvm_and_apparmor dev
}

# The host is its own NFS server.
check_nfs() {
    local message
    mkdir --mode 777 /srv/export
    systemctl start nfs-server.service
    exportfs -o rw,root_squash,no_subtree_check 127.0.0.1:/srv/export
    mount --mkdir -t nfs 127.0.0.1:/srv/export "$NFS"

    message=$(refusal create_small on-nfs "storage = { dir = '$NFS' }")
    expect_in "an export that squashes root" "$message" no_root_squash
    expect "what the refusal has left" "$(ls -A /srv/export)" ""

    exportfs -o rw,no_root_squash,no_subtree_check 127.0.0.1:/srv/export
    exportfs -f
    create_small on-nfs "storage = { dir = '$NFS' }"
    expect_kvm_and_apparmor on-nfs
}
