# shellcheck shell=bash
# After a power cut, an operation ends in the old state or the new one, and what a guest has flushed is whole.
#
# In each round the guest `dev` writes one more block to its data disk, an operation runs until the agent is frozen in
# one of its steps, and the power is cut.

BLOCK_BYTES=65536
WORKSPACES=/var/lib/hostler/workspaces
# Nobody flushes this file, so its loss shows that the cut was a real one.
UNFLUSHED=/var/lib/hostler/unflushed

start_guest() {
    await_agent
    create dev one "ready = { agent = true }" '[[disks]]' "serial = 'data'" "size = '16MiB'"
    expect_kvm_and_apparmor dev
}

# in_guest SCRIPT: runs it in `dev`, prints its output, and fails if it does.
in_guest() {
    local request pid answer=
    request=$(jq --null-input --arg script "$1" \
        '{execute: "guest-exec", arguments: {path: "/bin/sh", arg: ["-ec", $script], "capture-output": true}}')
    pid=$(virsh qemu-agent-command dev --timeout 120 "$request" | tr -dc 0-9)
    request='{"execute": "guest-exec-status", "arguments": {"pid": '$pid'}}'
    until [[ $answer == *'"exited":true'* ]]; do
        sleep 1
        answer=$(virsh qemu-agent-command dev --timeout 120 "$request")
    done
    [[ $answer == *'"exitcode":0'* ]] || fail "\`$1\` has failed in the guest: $answer"
    jq --join-output '.return["out-data"] // "" | @base64d' <<<"$answer"
}

# block_command ROUND: a command that prints the block of that round.
block_command() {
    echo "seq ${1}000000 ${1}009999 | head -c $BLOCK_BYTES"
}

# run_into_step ROUND OPERATION STEP
run_into_step() {
    local round=$1 agent line
    workspace dev .root.path >/share/old-root
    in_guest 'cat /etc/marker' >/share/old-marker

    mkfifo /run/agent-log
    exec 3<>/run/agent-log
    set_for_agent /run StandardError=file:/run/agent-log Environment=HOSTLERD_LOG=hostlerd::operations::executor=debug
    agent=$(systemctl show --value --property MainPID hostlerd.service)
    sync

    in_guest "$(block_command "$round") >/tmp/block
        dd if=/tmp/block of=\$(find-disk data) bs=$BLOCK_BYTES seek=$round conv=fsync"
    echo "round $round" >"$UNFLUSHED"

    # The host has one CPU, so at this priority the agent gets no further than the line that it has just logged. The
    # step has then had its effect, and the database still says that it is running, unless it is the record itself.
    chrt --fifo --reset-on-fork --pid 50 $$
    "submit_$2" "$round" --request-id "cut-$round" --no-wait &
    while read -r -t 600 -u 3 line; do
        if [[ $line == *"step=\"$3\" status=done"* ]]; then
            kill -STOP "$agent"
            echo "the agent is frozen at: $line"
            return
        fi
    done
    fail "the operation had no step $3"
}

submit_create() {
    write_spec "new-$1" small "ready = { console = 'guest ready' }"
    hostler start "new-$1" --spec "/run/new-$1.toml" "${@:2}"
}

submit_rebuild() {
    hostler rebuild dev --image "$(other_marker)" "${@:2}"
}

submit_attach() {
    hostler attach-disk dev --serial "extra-$1" --size 8MiB "${@:2}"
}

# Each of the two Linux images has its name as its marker.
other_marker() {
    case $(</share/old-marker) in
    one) echo two ;;
    two) echo one ;;
    esac
}

# check_after_cut ROUND OPERATION
check_after_cut() {
    local round=$1 operation state
    await_agent
    [[ $(cat "$UNFLUSHED" 2>/dev/null) != "round $round" ]] || fail "the cut lost nothing, so it proves nothing"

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
    local round expected found
    expected=$(for round in $(seq "$1"); do sh -c "$(block_command "$round")"; done | sha256sum)
    found=$(in_guest "dd if=\$(find-disk data) bs=$BLOCK_BYTES skip=1 count=$1 | sha256sum")
    expect "the guest's $1 blocks" "$found" "$expected"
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
    hostler delete "$name"
}

# check_rebuild ROUND STATE
check_rebuild() {
    local root marker
    root=$(workspace dev .root.path)
    expect "the record" "$(presence test "$root" != "$(</share/old-root)")" "$2"
    expect "the definition's root" "$(virsh domblklist dev --inactive | awk '$1 == "vda" { print $2 }')" "$root"
    case $2 in
    old) marker=$(</share/old-marker) ;;
    new) marker=$(other_marker) ;;
    esac
    expect "the image that the guest runs" "$(in_guest 'cat /etc/marker')" "$marker"
}

# check_attach ROUND STATE
check_attach() {
    local serial=extra-$1 recorded defined seen
    recorded=$(workspace dev '.disks[].serial')
    defined=$(virsh dumpxml dev --inactive)
    seen=$(in_guest 'ls /dev/disk/by-id')
    expect "the record" "$(presence grep "$serial" <<<"$recorded")" "$2"
    expect "the definition" "$(presence grep "<serial>$serial<" <<<"$defined")" "$2"
    expect "the file" "$(presence compgen -G "$WORKSPACES/dev/disk-$serial.*")" "$2"
    expect "the guest" "$(presence grep "$serial" <<<"$seen")" "$2"
}
