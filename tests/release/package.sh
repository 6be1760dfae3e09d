# shellcheck shell=bash
# Installs the package $1 as root, uses it, upgrades, purges and installs it again. $2 is dpkg's database as a tar file.
# It runs in a mount namespace of its own, where overlays take whatever is written to /usr and /etc.
# shellcheck source=tests/release/lib.sh
source "$(dirname "$0")/lib.sh"

mkdir layers
mount -t tmpfs tmpfs layers
# The lab's own users are in files mounted below /etc, which an overlay leaves out.
cp /etc/passwd /etc/group layers
for folder in usr etc; do
    mkdir "layers/$folder" "layers/$folder.work"
    mount -t overlay overlay -o "lowerdir=/$folder,upperdir=$PWD/layers/$folder,workdir=$PWD/layers/$folder.work" "/$folder"
done
cp layers/passwd layers/group /etc
# Container images tell dpkg to leave man pages out.
rm -f /etc/dpkg/dpkg.cfg.d/*
tar -C /var/lib -xf "$2"
PATH=/usr/sbin:/usr/bin:/sbin:/bin
unset HOSTLER_ENDPOINT XDG_RUNTIME_DIR

unit=/lib/systemd/system/hostlerd.service
setting() {
    sed -n "s/^$1=//p" "$unit"
}

# No systemd runs in a lab, so this applies the unit's command and its limits on privileges.
start_service() {
    local command capabilities
    read -ra command < <(setting ExecStart)
    capabilities=$(setting CapabilityBoundingSet | sed 's/ *CAP_/,+/g' | tr '[:upper:]' '[:lower:]')
    start_agent setpriv --no-new-privs --bounding-set "-all$capabilities" "${command[@]}"
}

dpkg --install --no-triggers "$1"
[[ -L /etc/systemd/system/multi-user.target.wants/hostlerd.service ]]
# It exits with 0 after a key that it does not know.
complaints=$(systemd-analyze verify "$unit" 2>&1) || true
[[ -z $complaints ]] || { echo "$complaints" && exit 1; }
man --where hostler hostler-start hostlerd hostlerd-check
bash -n /usr/share/bash-completion/completions/hostlerd
hostlerd check

start_service
start_attach_rebuild /var/lib/libvirt/images
setting ExecReload | sh -e
setpriv --reuid nobody --regid nogroup --groups hostler hostler get dev
if setpriv --reuid nobody --regid nogroup --clear-groups hostler get dev; then
    echo "a user outside the group reached the agent" >&2
    exit 1
fi

footprint() {
    cat /run/libvirt/qemu/dev.pid
    virsh domstate dev
    stat --format '%i %n' /var/lib/hostler/{hostler.db,images/*,workspaces/dev/{disk,root}-*}
}
before=$(footprint)

echo '# edited' >>/etc/hostler/hostlerd.toml
dpkg --install --no-triggers "$1"
grep '# edited' /etc/hostler/hostlerd.toml
stop_agent
start_service
[[ $(footprint) == "$before" ]]

stop_agent
dpkg --purge --no-triggers hostler
[[ ! -e /usr/bin/hostlerd && ! -L /etc/systemd/system/multi-user.target.wants/hostlerd.service ]] || exit 1
[[ $(footprint) == "$before" ]]

dpkg --install --no-triggers "$1"
start_service
stop_cleanly
stop_agent
