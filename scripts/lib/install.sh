# shellcheck shell=bash
# shellcheck disable=SC2034  # The scripts that source this file use its variables.
# Installs what the demo and the tests need on Debian 12, given Rust. It names each thing first, and skips what is there.
# No package here starts a service or configures the host's libvirt.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

BUILD_PACKAGES=(
    build-essential pkg-config libvirt-dev
    # The programs that the agent runs. Some tests without a guest run them too.
    qemu-utils xorriso
)
DEMO_PACKAGES=(
    "${BUILD_PACKAGES[@]}"
    # To run a session lab.
    libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86 tini procps
    # To build the small guests.
    cpio e2fsprogs fdisk kmod mtools syslinux syslinux-common
)
DOWNLOAD_PACKAGES=(ca-certificates curl)
# jq reads from cargo where the test programs are.
SUITE_PACKAGES=("${DOWNLOAD_PACKAGES[@]}" git jq)
LAB_PACKAGES=(
    "${DEMO_PACKAGES[@]}"
    # For compressed images.
    bzip2 xz-utils zstd
    # To look into a saved Terraform plan.
    unzip
    # For a system lab.
    dnsmasq-base iproute2 iptables
    # For UEFI, TPMs and XFS disks.
    ovmf swtpm swtpm-tools xfsprogs
)
# To build it, and to log in to it.
DEBIAN_GUEST_PACKAGES=(mmdebstrap openssh-client)
# Prometheus's own parser, for the metrics.
PROMETHEUS_PACKAGES=(python3-prometheus-client)

BUF_VERSION=1.66.0
GRPCURL_VERSION=1.9.3
TOFU_VERSION=1.11.5

install_for_demo() {
    install_for_guests "${DEMO_PACKAGES[@]}"
}

install_for_build() {
    install_packages "${SUITE_PACKAGES[@]}" "${BUILD_PACKAGES[@]}"
}

install_for_lab() {
    install_for_guests "${SUITE_PACKAGES[@]}" "${LAB_PACKAGES[@]}"
}

# install_for_guests PACKAGE...: as install_packages, and leaves apt's lists fit to build a guest from.
install_for_guests() {
    local guests=${CARGO_TARGET_DIR:-$HOSTLER_ROOT/target}/lab/guests
    if [[ $(missing_packages "$@") ]]; then
        install_packages "$@"
    elif ! compgen -G "$guests/tiny-linux-*/disk" >/dev/null; then
        say "Updating apt's lists, since the guests are built from Debian's current packages"
        update_package_lists
    fi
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
    ((${#missing[@]})) || return 0
    say "Installing with apt: ${missing[*]}"
    update_package_lists
    apt_install "${missing[@]}"
    # Installing QEMU removes a qemu-utils of another version, which was not missing a moment ago.
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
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

# install_tool NAME: puts a program that Debian lacks into target/tools/bin.
install_tool() {
    mkdir -p "$HOSTLER_TOOLS/bin"
    case $1 in
    buf) install_tool_from "buf=$BUF_VERSION" bufbuild/buf buf-Linux-x86_64.tar.gz buf/bin/buf ;;
    grpcurl)
        install_tool_from "grpcurl=$GRPCURL_VERSION" fullstorydev/grpcurl \
            "grpcurl_${GRPCURL_VERSION}_linux_x86_64.tar.gz" grpcurl
        ;;
    tofu) install_tool_from "opentofu=$TOFU_VERSION" opentofu/opentofu "tofu_${TOFU_VERSION}_linux_amd64.tar.gz" tofu ;;
    *) die "there is no tool $1" ;;
    esac
}

# install_tool_from CONDA_PACKAGE=VERSION REPOSITORY ARCHIVE MEMBER: from conda-forge, or else from its makers.
install_tool_from() {
    local package=$1 repository=$2 archive=$3 member=$4
    local tool=${member##*/} version=${package#*=}
    if have micromamba; then
        conda_install "$tool" "$package"
        ln -sf "../$tool/bin/$tool" "$HOSTLER_TOOLS/bin/$tool"
    else
        install_release "$repository" "$version" "$archive" "$member"
    fi
}

# unpack_release NAME URL: a tool's own release, for a machine without micromamba.
unpack_release() {
    local folder=$HOSTLER_TOOLS/$1
    [[ -d $folder ]] && return
    say "Installing into $folder: $2"
    mkdir -p "$folder.partial"
    curl --fail --silent --show-error --location "$2" | tar -xzC "$folder.partial" ||
        die "cannot download $1. With micromamba installed, it comes from conda-forge instead"
    mv "$folder.partial" "$folder"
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
