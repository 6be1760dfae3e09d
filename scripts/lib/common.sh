# shellcheck shell=bash
# What every script shares: where the checkout and its tools are, and how to talk to the person running it.

HOSTLER_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
HOSTLER_TOOLS=$HOSTLER_ROOT/target/tools

# Debian keeps libvirtd, mkfs and their kin in folders that are on root's PATH only.
case :$PATH: in
*:"$HOSTLER_TOOLS"/bin:*) ;;
*) export PATH=$HOSTLER_TOOLS/bin:$PATH:/usr/sbin:/sbin ;;
esac

say() {
    printf '==> %s\n' "$*" >&2
}

# The time since the script began.
elapsed() {
    printf '%dm%02ds' $((SECONDS / 60)) $((SECONDS % 60))
}

stage() {
    say "[$(elapsed)] $*"
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Builds hostler, hostlerd and the programs that the tests run beside them. The examples bring in the dev-dependencies,
# without which cargo would pick other features than for the tests, and build many dependencies a second time.
build_programs() {
    cargo build --locked --workspace --bins --examples
}

# conda_install NAME PACKAGE...: installs conda-forge packages into target/tools/NAME, unless they are there.
conda_install() {
    local prefix=$HOSTLER_TOOLS/$1
    shift
    mkdir -p "$HOSTLER_TOOLS"
    (
        flock 9
        # The stamp is written last, so an interrupted installation is redone.
        [[ $(cat "$prefix/.installed" 2>/dev/null) == "$*" ]] && exit
        say "Installing from conda-forge into $prefix: $*"
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 &&
            echo "$*" >"$prefix/.installed"
    ) 9>"$prefix.lock"
}
