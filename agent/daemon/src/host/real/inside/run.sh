# shellcheck shell=sh
# Usage: run.sh BYTES INPUT MARK PROGRAM ARGUMENT...
# Runs a program, passes on the last BYTES of each of its two streams, and exits as it did. INPUT is a file
# to use as its standard input, or else empty. By MARK in their environment, kill.sh finds what the program has started.
#
# The guest agent would hand over up to 16 MiB of each. libvirt loses a reply of more than 4 MiB, with the exit code in
# it, and after one of 10 MiB it no longer talks to that guest agent.
#
# Descriptor 3 leads to the filter of the output, 4 carries the exit code, and 5 and 6 are the real streams.
bytes=$1
if [ -n "$2" ]; then
    exec <"$2"
fi
export HOSTLER_EXEC="$3"
shift 3
exec 5>&1 6>&2 2>/dev/null
exit "$({
    {
        {
            (exec "$@" 2>&1 >&3 3>&- 4>&- 5>&- 6>&-)
            echo "$?" >&4
        } | tail -c "$bytes" >&6
    } 3>&1 | tail -c "$bytes" >&5
} 4>&1)"
