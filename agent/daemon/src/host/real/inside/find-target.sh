# shellcheck shell=sh
# Usage: find-target.sh PATH NAME
# Prints the path of the file to write: PATH, or NAME in that folder, or where a link leads. channel.rs reads the exit
# codes 64 and 65.
target=$1
if [ -d "$target" ]; then
    target=${target%/}/$2
fi
if [ -L "$target" ]; then
    target=$(readlink -f "$target") || exit 64
fi
[ -d "${target%/*}/" ] || exit 64
if [ -e "$target" ] && [ ! -f "$target" ]; then
    exit 65
fi
printf %s "$target"
