# shellcheck shell=sh
# Usage: begin-file.sh PATH NAME TEMPORARY_NAME
# Makes a private, empty file beside the one that PATH means, and prints the path of the latter. The exit codes 64 and 65
# are read in files.rs.
target=$1
if [ -d "$target" ]; then
    target=${target%/}/$2
fi
if [ -L "$target" ]; then
    target=$(readlink -f "$target") || exit 64
fi
folder=${target%/*}/
[ -d "$folder" ] || exit 64
if [ -e "$target" ] && [ ! -f "$target" ]; then
    exit 65
fi
umask 077
set -C
true >"$folder$3" && printf %s "$target"
