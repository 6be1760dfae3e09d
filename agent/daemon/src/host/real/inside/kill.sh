# shellcheck shell=sh
# Usage: kill.sh PID MARK
# Ends a process and all that it has started. They share their process group with the guest agent, so they are found as
# its descendants or, if their parents have gone, by the mark that run.sh has put in their environment.
family() {
    echo "$1"
    # shellcheck disable=SC2013 # Each word is a process id.
    for child in $(cat /proc/"$1"/task/*/children); do
        family "$child"
    done
}
marked() {
    grep -l "HOSTLER_EXEC=$1" /proc/[0-9]*/environ | cut -d / -f 3
}
# shellcheck disable=SC2046 # Each word is a process id.
kill $(family "$1") $(marked "$2") || true
