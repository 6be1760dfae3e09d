# shellcheck shell=bash
# Starts, attaches to, rebuilds, stops and deletes a workspace, in a lab whose libvirtd has the major version $1.
# shellcheck source=tests/release/lib.sh
source "$(dirname "$0")/../../release/lib.sh"

virsh version --daemon | tee version
grep --quiet "Running against daemon: $1\." version

start_agent hostlerd --config "$LAB_CONFIG"
start_attach_rebuild "$LAB_FILES"
folder=$(dirname "$(hostler get dev --json | jq --raw-output .workspace.root.path)")
[[ -d $folder ]]
stop_cleanly
hostler start dev
hostler delete dev --delete-disks
[[ -z $(virsh list --all --name) ]]
[[ ! -e $folder ]]
stop_agent
