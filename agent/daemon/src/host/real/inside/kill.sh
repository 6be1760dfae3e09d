# shellcheck shell=sh
# Usage: kill.sh PID
# Ends a process and all that it has started. They share their process group with the guest agent.
family() {
    echo "$1"
    # shellcheck disable=SC2013 # Each word is a process id.
    for child in $(cat /proc/"$1"/task/*/children); do
        family "$child"
    done
}
# shellcheck disable=SC2046 # Each word is a process id.
kill $(family "$1")
