# shellcheck shell=bash
# Installs what the demo and the tests need on Debian 12, given Rust. It names each thing first, and skips what is there.
# No package here starts a service or configures the host's libvirt.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

DEMO_PACKAGES=(
    # To build Hostler.
    build-essential pkg-config libvirt-dev
    # To run a session lab.
    libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86 qemu-utils xorriso tini procps
    # To build the small guests.
    cpio e2fsprogs fdisk kmod mtools syslinux syslinux-common
)
TEST_PACKAGES=(
    # For compressed images.
    bzip2 xz-utils zstd
    # For a system lab.
    dnsmasq-base iproute2 iptables
    # For UEFI, TPMs, XFS disks and the Debian guest.
    ovmf swtpm swtpm-tools xfsprogs mmdebstrap
    # Prometheus's own parser, for the metrics.
    python3-prometheus-client
    ca-certificates curl git shellcheck
)

BUF_VERSION=1.66.0
GRPCURL_VERSION=1.9.3
TOFU_VERSION=1.11.5

install_for_demo() {
    install_packages "${DEMO_PACKAGES[@]}"
}

install_for_tests() {
    install_packages "${DEMO_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
    install_rust_components
    install_tools
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this needs root, and there is no sudo: $*"
    fi
}

install_packages() {
    have cargo || die "Rust is not installed"
    have apt-get || die "this script installs Debian 12 packages, and there is no apt-get. It needs: $*"
    local missing
    mapfile -t missing < <(missing_packages "$@")
    if ((${#missing[@]})); then
        say "Installing with apt: ${missing[*]}"
        update_package_lists
        apt_install "${missing[@]}"
        # Installing QEMU removes a qemu-utils of another version, which was not missing a moment ago.
        mapfile -t missing < <(missing_packages "$@")
        ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
    elif ! compgen -G "${CARGO_TARGET_DIR:-$HOSTLER_ROOT/target}/lab/guests/tiny-linux-*/disk" >/dev/null; then
        say "Updating apt's lists, since the guests are built from Debian's current packages"
        update_package_lists
    fi
}

missing_packages() {
    local package
    for package; do
        [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            echo "$package"
    done
}

update_package_lists() {
    # One broken third-party source fails the update, though Debian's own lists arrived.
    as_root apt-get update -qq >&2 || say "apt-get update failed; going on with the lists that there are"
}

apt_install() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >&2
}

install_rust_components() {
    cargo fmt --version &>/dev/null && cargo clippy --version &>/dev/null && return
    have rustup || die "rustfmt and clippy are not both installed, and there is no rustup to add them"
    say "Installing with rustup: rustfmt and clippy"
    rustup component add rustfmt clippy
}

# Puts buf, grpcurl and tofu, which Debian lacks, into target/tools/bin.
install_tools() {
    local bin=$HOSTLER_TOOLS/bin tool
    mkdir -p "$bin"
    if have micromamba; then
        conda_install conda "buf=$BUF_VERSION" "grpcurl=$GRPCURL_VERSION" "opentofu=$TOFU_VERSION"
        for tool in buf grpcurl tofu; do
            ln -sf "../conda/bin/$tool" "$bin/$tool"
        done
    else
        install_release bufbuild/buf $BUF_VERSION buf-Linux-x86_64.tar.gz buf/bin/buf
        install_release fullstorydev/grpcurl $GRPCURL_VERSION "grpcurl_${GRPCURL_VERSION}_linux_x86_64.tar.gz" grpcurl
        install_release opentofu/opentofu $TOFU_VERSION "tofu_${TOFU_VERSION}_linux_amd64.tar.gz" tofu
    fi
}

# install_release REPOSITORY VERSION ARCHIVE MEMBER: one program from its makers' own release.
install_release() {
    local tool=${4##*/} url=https://github.com/$1/releases/download/v$2/$3
    local file=$HOSTLER_TOOLS/$tool-$2
    if [[ ! -x $file ]]; then
        say "Installing into $HOSTLER_TOOLS: $url"
        curl --fail --silent --show-error --location "$url" | tar -xzO "$4" >"$file.partial" ||
            die "cannot download $tool. With micromamba installed, it comes from conda-forge instead"
        chmod 755 "$file.partial"
        mv "$file.partial" "$file"
    fi
    ln -sf "../$tool-$2" "$HOSTLER_TOOLS/bin/$tool"
}
