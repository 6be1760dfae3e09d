# shellcheck shell=bash
# What building and checking the plugins share.

# shellcheck source=scripts/lib/wasm.sh
source "$(dirname "${BASH_SOURCE[0]}")/wasm.sh"

RUST_PLUGIN_WORKSPACES=(plugins tests/plugins)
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
