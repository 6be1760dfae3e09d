# shellcheck shell=sh
# Gives fresh mount and network namespaces the lab's users and a loopback, then stays to keep them alive.
#
# $1 is the lab's folder.

set -eu
cd "$1"
mount --bind passwd /etc/passwd
ip link set lo up

touch namespaces-ready
exec sleep infinity
