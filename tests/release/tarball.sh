# shellcheck shell=bash
# Installs the tarball $1 as its README says, uses it, upgrades, removes and installs it again.
# shellcheck source=tests/release/installed.sh
source "$(dirname "$0")/installed.sh"

cover_system_folders
units=/usr/local/lib/systemd/system
mkdir unpacked
tar --extract --file "$1" --directory unpacked --strip-components 1

# The manual promises the C library that these programs were found to need.
glibc=$(grep -Eo 'glibc [0-9]+\.[0-9]+ or later' unpacked/README)
grep "$glibc" unpacked/files/share/doc/hostler/supported-platforms.md

unpacked/install
check_units
man --where hostler hostlerd
hostlerd check

start_service
start_attach_rebuild /var/lib/libvirt/images
import_with_tofu
setting hostlerd.service ExecReload | sh -e
setpriv --reuid nobody --regid nogroup --groups hostler hostler get dev
drain_and_resume
before=$(footprint)

echo '# edited' >>/etc/hostler/hostlerd.toml
unpacked/install
grep '# edited' /etc/hostler/hostlerd.toml
stop_agent

unpacked/install --remove
[[ -z $(find /usr/local /etc/systemd -xdev -name '*hostler*' ! -type d) ]]
[[ $(footprint) == "$before" ]]

unpacked/install
start_service
stop_cleanly
stop_agent
