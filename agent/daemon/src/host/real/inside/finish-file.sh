# shellcheck shell=sh
# Usage: finish-file.sh TEMPORARY TARGET MODE SIZE
# Moves a whole file into its place. It takes over the owner and the permissions of a file that it replaces. A new one
# gets MODE, and the owner of its folder.
set -e
if [ "$(stat -c %s "$1")" != "$4" ]; then
    echo "not all of the file was written" >&2
    exit 1
fi
if [ -f "$2" ]; then
    owner=$(stat -c %u:%g "$2")
    mode=$(stat -c %a "$2")
else
    owner=$(stat -L -c %u:%g "${2%/*}/")
    mode=$3
fi
# A filesystem such as FAT has neither owners nor permissions.
chown "$owner" "$1" 2>/dev/null || true
chmod "$mode" "$1" 2>/dev/null || true
sync "$1" 2>/dev/null || sync
exec mv -f "$1" "$2"
