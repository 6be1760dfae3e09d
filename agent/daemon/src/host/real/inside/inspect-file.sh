# shellcheck shell=sh
# Usage: inspect-file.sh PATH
# Prints a regular file's permissions and size. channel.rs reads the exit codes 64 and 65.
[ -e "$1" ] || exit 64
[ -f "$1" ] || exit 65
exec stat -L -c '%a %s' "$1"
