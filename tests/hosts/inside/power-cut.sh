# shellcheck shell=bash
# After a power cut, an operation ends in the old state or the new one, and what a guest has flushed is whole.
#
# In each round the guest `dev` writes one more block to its data disk, an operation runs until the agent is frozen in
# one of its steps, and the power is cut.

BLOCK_BYTES=32768
WORKSPACES=/var/lib/hostler/workspaces
# Nobody flushes this file, so its loss shows that the cut was a real one. Each round has a new one, since ext4 flushes
# a file that is overwritten.
UNFLUSHED=/root/unflushed

start_guest() {
    local marker
    await_agent
    install_freezer
    for marker in a b; do
        hostler image put "$marker" "/share/$marker.raw"
    done
    create dev a "machine = 'pc'" "ready = { console = 'guest ready' }" '[[disks]]' "serial = 'data'" "size = '1MiB'"
    expect_kvm_and_apparmor dev
}

# From now on, in every boot, the agent logs its steps to the freezer.
install_freezer() {
    install /share/freezer /usr/local/sbin
    cat >/etc/systemd/system/freezer.service <<END
[Service]
ExecStartPre=mkfifo /run/agent-log
ExecStart=/usr/local/sbin/freezer
CPUSchedulingPolicy=fifo
CPUSchedulingPriority=50
END
    set_for_agent StandardError=file:/run/agent-log Environment=HOSTLERD_LOG=info,hostlerd::operations::executor=debug \
        '[Unit]' Requires=freezer.service After=freezer.service
}

has_printed() {
    [[ $(hostler logs dev) == *"$1"* ]]
}

# Each of the two images has its name as its marker.
running_image() {
    hostler logs dev | grep --text --only-matching 'marker: .' | tail -n 1 | cut -d ' ' -f 2
}

# write_in_guest ROUND
write_in_guest() {
    virsh --quiet send-key dev "KEY_$1"
    eventually has_printed "flushed $1"
}

# write_without_flush ROUND: it comes last before the cut, since the kernel may write anything back by the way.
write_without_flush() {
    echo "round $1" >"$UNFLUSHED-$1"
}

# check_that_the_cut_was_real ROUND
check_that_the_cut_was_real() {
    [[ $(cat "$UNFLUSHED-$1" 2>/dev/null) != "round $1" ]] || fail "the cut lost nothing, so it proves nothing"
}

# hibernate_and_wake ROUND
hibernate_and_wake() {
    hostler stop dev --hibernate
    sync
    hostler start dev
    write_in_guest "$1"
    write_without_flush "$1"
}

# check_after_waking ROUND: memory that came back would be older than the guest's disks.
check_after_waking() {
    await_agent
    check_that_the_cut_was_real "$1"
    expect "the files of saved memory" "$(ls /var/lib/libvirt/qemu/save)" ""
    hostler start dev
    check_data "$1"
}

# run_into_step ROUND OPERATION STEP
run_into_step() {
    local round=$1
    workspace dev .root.path >/share/old-root
    running_image >/share/old-image
    sync
    write_in_guest "$round"

    echo "$(systemctl show --value --property MainPID hostlerd.service) $3" >/run/freeze
    "submit_$2" "$round" --request-id "cut-$round" --no-wait &
    eventually test -s /run/frozen
    echo "the agent is frozen at: $(</run/frozen)"
    write_without_flush "$round"
}

submit_create() {
    write_spec "new-$1" small "ready = { console = 'guest ready' }"
    hostler start "new-$1" --spec "/run/new-$1.toml" "${@:2}"
}

submit_rebuild() {
    hostler rebuild dev --image "$(other_image)" "${@:2}"
}

submit_attach() {
    hostler attach-disk dev --serial "extra-$1" --size 8MiB "${@:2}"
}

other_image() {
    case $(</share/old-image) in
    a) echo b ;;
    b) echo a ;;
    esac
}

# check_after_cut ROUND OPERATION
check_after_cut() {
    local round=$1 operation state
    await_agent
    check_that_the_cut_was_real "$round"

    # The exit code is that of the operation, which may well have been taken back.
    operation=$(timeout 600 hostler wait "cut-$round" --json) || true
    expect "the operation was recovered" "$(jq .operation.recovered <<<"$operation")" true
    case $(jq --raw-output .operation.state <<<"$operation") in
    OPERATION_STATE_SUCCEEDED) state=new ;;
    OPERATION_STATE_UNDONE) state=old ;;
    *) fail "the operation ended in neither state: $operation" ;;
    esac
    echo "the operation says that it has left the $state state"

    expect "differences from the record" "$(workspace dev '.differences // [] | tojson')" "[]"
    hostler start dev
    "check_$2" "$round" "$state"
    check_data "$round"
}

# check_data ROUNDS
check_data() {
    local round disk
    disk=$(virsh domblklist dev | awk '$1 == "vdb" { print $2 }')
    qemu-img check --force-share --quiet "$disk"
    qemu-img convert --force-share -O raw "$disk" /run/found
    head -c "$BLOCK_BYTES" /dev/zero >/run/expected
    for round in $(seq "$1"); do
        head -c "$BLOCK_BYTES" /dev/zero | tr '\0' "$round" >>/run/expected
    done
    truncate --size 1M /run/expected
    cmp /run/expected /run/found
    echo "ok: the guest's data disk holds its $1 flushed blocks, and nothing else"
}

# presence COMMAND...: `new` if the command finds what the operation was to make, and `old` if not.
presence() {
    if "$@" &>/dev/null; then echo new; else echo old; fi
}

# check_create ROUND STATE
check_create() {
    local name=new-$1
    expect "the record" "$(presence hostler get "$name")" "$2"
    expect "the domain" "$(presence virsh dominfo "$name")" "$2"
    expect "the folder" "$(presence test -e "$WORKSPACES/$name")" "$2"
    # In either state, the same request now leads to a running guest.
    submit_create "$1"
}

# check_rebuild ROUND STATE
check_rebuild() {
    local root image
    root=$(workspace dev .root.path)
    expect "the record" "$(presence test "$root" != "$(</share/old-root)")" "$2"
    expect "the definition's root" "$(virsh domblklist dev --inactive | awk '$1 == "vda" { print $2 }')" "$root"
    case $2 in
    old) image=$(</share/old-image) ;;
    new) image=$(other_image) ;;
    esac
    expect "the image that the guest runs" "$(running_image)" "$image"
}

# check_attach ROUND STATE
check_attach() {
    local serial=extra-$1 recorded defined live
    recorded=$(workspace dev '.disks[].serial')
    defined=$(virsh dumpxml dev --inactive)
    live=$(virsh dumpxml dev)
    expect "the record" "$(presence grep "$serial" <<<"$recorded")" "$2"
    expect "the definition" "$(presence grep "<serial>$serial<" <<<"$defined")" "$2"
    expect "the file" "$(presence compgen -G "$WORKSPACES/dev/disk-$serial.*")" "$2"
    expect "the running guest" "$(presence grep "<serial>$serial<" <<<"$live")" "$2"
}
