# shellcheck shell=bash
# What the checks of the package and the tarball share. Each runs as root in a mount namespace of its own.
# shellcheck source=tests/release/lib.sh
source "$(dirname "$0")/lib.sh"

# The folder that the units were installed in. Each check sets it.
units=

# From here on, overlays take whatever is written to /usr and /etc, and the lab's own programs are out of reach.
cover_system_folders() {
    local folder layer
    mkdir layers
    mount -t tmpfs tmpfs layers
    # The lab's own users are in files mounted below /etc, which an overlay leaves out.
    cp /etc/passwd /etc/group layers
    for folder in usr etc; do
        layer=$PWD/layers/$folder
        mkdir "$layer" "$layer.work"
        mount -t overlay overlay -o "lowerdir=/$folder,upperdir=$layer,workdir=$layer.work" "/$folder"
    done
    cp layers/passwd layers/group /etc
    PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
    unset HOSTLER_ENDPOINT XDG_RUNTIME_DIR
}

# setting UNIT KEY
setting() {
    sed -n "s/^$2=-\?//p" "$units/$1"
}

check_units() {
    local complaints
    [[ -L /etc/systemd/system/multi-user.target.wants/hostlerd.service ]]
    [[ -L /etc/systemd/system/hostlerd.service.wants/hostler-guests.service ]]
    [[ -f $units/mount.d/hostler.conf ]]
    # It exits with 0 after a key that it does not know.
    complaints=$(systemd-analyze verify "$units"/hostler* 2>&1) || true
    [[ -z $complaints ]] || { echo "$complaints" && exit 1; }
    if grep -E '^(Wants|Requires|Requisite|BindsTo|PartOf)=.*\.(service|socket)' "$units"/hostler*; then
        echo "a unit would start, or stop with, another service" >&2
        exit 1
    fi
}

# No systemd runs in a lab, so this applies the unit's command and its limits on privileges.
start_service() {
    local command capabilities
    read -ra command < <(setting hostlerd.service ExecStart)
    capabilities=$(setting hostlerd.service CapabilityBoundingSet | sed 's/ *CAP_/,+/g' | tr '[:upper:]' '[:lower:]')
    start_agent setpriv --no-new-privs --bounding-set "-all$capabilities" "${command[@]}"
}

# Runs the commands of the host's shutdown and boot, with the workspace `dev` running.
drain_and_resume() {
    setting hostler-guests.service ExecStop | sh -e
    [[ $(virsh domstate dev) == "shut off" ]]
    setting hostler-guests.service ExecStart | sh -e
    hostler wait "$(hostler history dev --json | jq --raw-output '.operations[0] | select(.verb == "resume").id')"
    [[ $(virsh domstate dev) == running ]]
}

# What an upgrade or a removal must leave as it is.
footprint() {
    cat /run/libvirt/qemu/dev.pid
    virsh domstate dev
    stat --format '%i %n' /var/lib/hostler/{hostler.db,images/*,workspaces/dev/{disk,root}-*}
}
