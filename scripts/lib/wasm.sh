# shellcheck shell=bash
# Runs cargo with a Rust that can build for WebAssembly, installing one if need be.
# Callers pass `--target` themselves. Only cargo writes to standard output.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

WASM_TARGET=wasm32-unknown-unknown
# The committed plugins are compared with a fresh build, which only means something under one compiler.
PINNED_RUST=1.96.0

# wasm_cargo ARGS...: cargo from any Rust that has the target, preferring the one in use.
wasm_cargo() {
    if has_wasm_target rustc || add_wasm_target; then
        cargo "$@"
    else
        pinned_wasm_cargo "$@"
    fi
}

# pinned_wasm_cargo ARGS...: cargo from exactly Rust $PINNED_RUST, with clippy and rustfmt.
pinned_wasm_cargo() {
    local bin
    bin=$(pinned_rust_bin) || die "no Rust $PINNED_RUST with $WASM_TARGET: install rustup or micromamba"
    # Cargo looks for subcommands in CARGO_HOME first unless that is on PATH, and rustup's would be another version.
    PATH=$bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin RUSTC=$bin/rustc "$bin/cargo" "$@"
}

# Prints the folder that holds the pinned cargo and rustc.
pinned_rust_bin() {
    local conda=$HOSTLER_TOOLS/rust-$PINNED_RUST rustc
    if [[ ! -e $conda/.installed ]] && have rustup; then
        rustc=$(RUSTUP_AUTO_INSTALL=0 rustup which --toolchain "$PINNED_RUST" rustc 2>/dev/null) || true
        if has_wasm_target "$rustc" || install_pinned_rust; then
            dirname "$(rustup which --toolchain "$PINNED_RUST" rustc)"
            return
        fi
    fi
    [[ -e $conda/.installed ]] || have micromamba || return
    conda_install "rust-$PINNED_RUST" "rust=$PINNED_RUST" "rust-std-$WASM_TARGET=$PINNED_RUST" && echo "$conda/bin"
}

has_wasm_target() {
    [[ -d $("$1" --print target-libdir --target "$WASM_TARGET" 2>/dev/null) ]]
}

add_wasm_target() {
    # The conda-forge Rust is there only where rustup has already failed, so do not wait for it to fail again.
    if [[ -e $HOSTLER_TOOLS/rust-$PINNED_RUST/.installed ]] || ! have rustup; then
        return 1
    fi
    say "Installing with rustup: the target $WASM_TARGET"
    rustup target add "$WASM_TARGET" >&2
}

install_pinned_rust() {
    say "Installing with rustup: Rust $PINNED_RUST with the target $WASM_TARGET"
    rustup toolchain install "$PINNED_RUST" --no-self-update --profile minimal \
        --component clippy,rustfmt --target "$WASM_TARGET" >&2
}
