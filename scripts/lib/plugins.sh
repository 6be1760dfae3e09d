# shellcheck shell=bash
# shellcheck disable=SC2034  # The scripts that source this file use its variables.
# What building and checking the plugins share.

# shellcheck source=scripts/lib/wasm.sh
source "$(dirname "${BASH_SOURCE[0]}")/wasm.sh"

RUST_PLUGIN_WORKSPACES=(plugins tests/plugins examples/plugins/backup-gate)
WASM_TARGET_DIR=$HOSTLER_ROOT/target/wasm
PLUGINS_OUT=$HOSTLER_ROOT/target/plugins

# plugin_cargo WORKSPACE COMMAND ARGS...: a release build whose output is the same on every machine.
plugin_cargo() (
    cd "$HOSTLER_ROOT/$1" || exit
    local command=$2 rustc sources flags=("--remap-path-prefix=$HOSTLER_ROOT=/hostler")
    shift 2
    pinned_wasm_cargo fetch --quiet --locked --target "$WASM_TARGET"

    # Panic messages hold source paths. The last matching prefix wins.
    for sources in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do
        flags+=("--remap-path-prefix=$sources=/crates")
    done
    # With rust-src installed, rustc names that copy of the standard library instead of the one it was built from.
    rustc=$(pinned_rust_bin)/rustc
    sources=$("$rustc" --print sysroot)/lib/rustlib/src/rust
    flags+=("--remap-path-prefix=$sources=/rustc/$("$rustc" -vV | sed -n 's/^commit-hash: //p')")

    unset "${!CARGO_PROFILE_@}" CARGO_INCREMENTAL
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
    CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_LINKER=wasm-component-ld \
        pinned_wasm_cargo "$command" --locked --release --workspace \
        --target "$WASM_TARGET" --target-dir "$WASM_TARGET_DIR" "$@"
)

# update_file FROM TO: leaves an unchanged file alone, so that nothing that embeds it is rebuilt, and never shows a
# reader half of one.
update_file() {
    cmp --silent "$1" "$2" && return
    install -D -m 644 "$1" "$2.new"
    mv "$2.new" "$2"
}

# Builds the bundled policies, the tests' plugins and the Rust example into $PLUGINS_OUT.
build_rust_plugins() {
    local workspace built name
    for workspace in "${RUST_PLUGIN_WORKSPACES[@]}"; do
        say "Building $workspace"
        plugin_cargo "$workspace" build
    done
    for built in "$WASM_TARGET_DIR/$WASM_TARGET"/release/*.wasm; do
        name=$(basename "$built")
        update_file "$built" "$PLUGINS_OUT/${name//_/-}"
    done
}

# This build and the next differ every time, and a new digest means compiling the plugin again, so they run only when
# their sources have changed.
build_python_plugin() (
    say "Building examples/plugins/maintenance-window"
    enter_python_example
    unless_unchanged .built window.py requirements.txt wit/* -- \
        componentize-py --quiet --wit-path wit --world admit-policy componentize window --output maintenance-window.wasm
    update_file maintenance-window.wasm "$PLUGINS_OUT/maintenance-window.wasm"
)

build_js_plugin() (
    say "Building examples/plugins/quota"
    enter_js_example
    unless_unchanged .built quota.js package*.json wit/* -- npm run --silent build
    update_file quota.wasm "$PLUGINS_OUT/quota.wasm"
)

# The built client, which keeps the plugins that it compiles where the end-to-end tests look for them.
caching_hostler() {
    XDG_CACHE_HOME=$PLUGINS_OUT/cache "${CARGO_TARGET_DIR:-$HOSTLER_ROOT/target}/debug/hostler" "$@"
}

# The Python and JavaScript examples are built and checked in copies, which keeps their tools and litter in target/.
PYTHON_EXAMPLE=$HOSTLER_TOOLS/maintenance-window
JS_EXAMPLE=$HOSTLER_TOOLS/quota

copy_example() {
    mkdir -p "$1"
    cp --recursive --dereference "$HOSTLER_ROOT/examples/plugins/$(basename "$1")"/* "$1"
}

# unless_unchanged STAMP INPUT... -- COMMAND...: runs the command unless it has succeeded on the same inputs.
unless_unchanged() {
    local stamp=$1 inputs=() digest
    shift
    while [[ $1 != -- ]]; do
        inputs+=("$1")
        shift
    done
    shift
    digest=$(cat "${inputs[@]}" | sha256sum)
    [[ $(cat "$stamp" 2>/dev/null) == "$digest" ]] && return
    "$@"
    echo "$digest" >"$stamp"
}

# Enters the copy of the Python example, with its tools on PATH.
enter_python_example() {
    copy_example "$PYTHON_EXAMPLE"
    cd "$PYTHON_EXAMPLE" || exit
    unless_unchanged .installed requirements.txt -- install_python_tools
    PATH=$PWD/.venv/bin:$PATH
}

install_python_tools() {
    local python=python3
    if ! python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        have micromamba || die "the Python example needs Python 3.11 with venv (Debian's python3-venv), or micromamba"
        conda_install python python=3.13
        python=$HOSTLER_TOOLS/python/bin/python3
    fi
    say "Installing from PyPI into $PWD/.venv: $(xargs <requirements.txt)"
    "$python" -m venv --clear .venv
    .venv/bin/pip install --quiet --requirement requirements.txt
}

# Enters the copy of the JavaScript example, with its tools installed.
enter_js_example() {
    copy_example "$JS_EXAMPLE"
    cd "$JS_EXAMPLE" || exit
    if ! have npm || ! node -e 'const [a, b] = process.versions.node.split("."); process.exit(a * 100 + +b < 2019 ? 1 : 0)'; then
        have micromamba || die "the JavaScript example needs Node.js 20.19 or later with npm, or micromamba"
        conda_install node nodejs=22
        PATH=$HOSTLER_TOOLS/node/bin:$PATH
    fi
    unless_unchanged .installed package-lock.json -- install_js_tools
}

install_js_tools() {
    say "Installing from npm into $PWD/node_modules: jco and typescript"
    npm ci --ignore-scripts --no-audit --no-fund --loglevel error
}
