# shellcheck shell=sh
# Usage: inspect-file.sh PATH
# Prints a regular file's permissions and size. The exit codes 64 and 65 are read in files.rs.
[ -e "$1" ] || exit 64
[ -f "$1" ] || exit 65
exec stat -L -c '%a %s' "$1"
