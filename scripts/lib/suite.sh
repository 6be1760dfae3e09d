# shellcheck shell=bash
# Builds the workspace's test programs, lists their tests, and runs a choice of them.
#
# Every cargo command here covers the whole workspace and a target with dev-dependencies. Any other form unifies
# features differently, and so builds many dependencies a second time.
#
# A CHOICE is a command that is given TARGET::NAME as its last argument, and succeeds for the tests to choose.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=scripts/lib/tiers.sh
source "$(dirname "${BASH_SOURCE[0]}")/tiers.sh"

# One row for each test program that was built: its target, its file and its package's folder, with tabs between.
TEST_PROGRAMS=()
# A failed test does not stop the run, so that one run shows every failure.
FAILED_PROGRAMS=()
# All that the test programs of this run have printed.
TEST_OUTPUT=${CARGO_TARGET_DIR:-$HOSTLER_ROOT/target}/test-output.log
install -D -m 644 /dev/null "$TEST_OUTPUT"
# A command that each test program is handed to, if it is to run somewhere else than on this host.
TEST_WRAPPER=()

# build_tests CARGO_COMMAND ARGUMENT...: fills TEST_PROGRAMS.
build_tests() {
    local rows filter='select(.executable and .profile.test)
        | [.target.name, .executable, (.manifest_path | rtrimstr("/Cargo.toml"))] | @tsv'
    rows=$(cargo "$@" --locked --workspace --message-format json-render-diagnostics | jq --raw-output "$filter" | sort)
    mapfile -t TEST_PROGRAMS <<<"$rows"
}

# likely_targets TEXT: cargo's flags for the targets whose sources could have a test with TEXT in its name.
likely_targets() {
    local filter='.packages[].targets[] | select(.test) | [.kind[0], .name, .src_path] | @tsv' kind target root
    cargo metadata --locked --no-deps --format-version 1 | jq --raw-output "$filter" |
        while IFS=$'\t' read -r kind target root; do
            declares_every_part "$(dirname "$root")" "$1" || continue
            case $kind in
            lib) echo --lib ;;
            *) echo "--$kind=$target" ;;
            esac
        done | sort --unique
}

# declares_every_part FOLDER TEXT: whether each part of a path such as `rebuild::a_new` is in a module's or a
# function's name.
declares_every_part() {
    local names part
    names=$(grep --recursive --include '*.rs' --no-filename --only-matching --extended-regexp '\b(fn|mod) \w+' "$1")
    for part in ${2//:/ }; do
        [[ $names == *"$part"* ]] || return 1
    done
}

# chosen_in TARGET PROGRAM CHOICE...: prints the chosen tests of one program.
chosen_in() {
    local target=$1 listing line test
    listing=$("$2" --list --format terse) || die "cannot list the tests of $2"
    shift 2
    while read -r line; do
        test=$target::${line%: test}
        if [[ $line == *': test' ]] && "$@" "$test"; then
            echo "$test"
        fi
    done <<<"$listing"
}

# list_tests CHOICE...
list_tests() {
    local row target program
    for row in "${TEST_PROGRAMS[@]}"; do
        IFS=$'\t' read -r target program _ <<<"$row"
        chosen_in "$target" "$program" "$@"
    done
}

# require_matches PATTERN...: a renamed test would otherwise leave its tier unnoticed.
require_matches() {
    local pattern tests test
    tests=$(list_tests true)
    for pattern; do
        for test in $tests; do
            matches "$test" "$pattern" && continue 2
        done
        die "scripts/lib/tiers.sh names $pattern, and there is no such test"
    done
}

# run_tests CHOICE...
run_tests() {
    local row target program package chosen tests
    for row in "${TEST_PROGRAMS[@]}"; do
        IFS=$'\t' read -r target program package <<<"$row"
        chosen=$(chosen_in "$target" "$program" "$@")
        [[ $chosen ]] || continue
        mapfile -t tests <<<"$chosen"
        say "Running $target (${program#"$HOSTLER_ROOT"/})"
        # Unlike a pipe, this does not wait for a process that a test has left behind.
        run_program "$program" "$package" "${tests[@]}" > >(tee --append "$TEST_OUTPUT") || FAILED_PROGRAMS+=("$target")
    done
}

# require_no_failure WHEN: a failed test prints long logs, so this repeats its message where a reader looks first.
require_no_failure() {
    ((${#FAILED_PROGRAMS[@]} > 0)) || return 0
    say "What the failed tests said"
    awk '/^thread .* panicked at / { is_message = 1 }
        /^(stack backtrace:|note: run with|--- end of |---- |failures:)/ { is_message = 0 }
        is_message' "$TEST_OUTPUT" >&2
    die "$1, tests have failed in: ${FAILED_PROGRAMS[*]}"
}

# run_program PROGRAM PACKAGE_FOLDER TEST...: in the folder, and with the variable, that cargo would give it.
run_program() (
    local program=$1 runner=() test
    export CARGO_MANIFEST_DIR=$2
    cd "$2" || exit
    shift 2
    for test; do
        needs_lab "$test" || continue
        # A test in a lab spends much of its time waiting for a guest, so one thread for each core leaves them idle.
        export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 2))}
        ((EUID == 0)) || runner=("$HOSTLER_ROOT/scripts/lib/sudo-runner")
        break
    done
    "${runner[@]}" "${TEST_WRAPPER[@]}" "$program" --exact "${@#*::}"
)

run_doc_tests() {
    cargo test --locked --workspace --no-fail-fast --doc || FAILED_PROGRAMS+=(doc-tests)
}
