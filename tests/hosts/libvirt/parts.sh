# shellcheck shell=bash
# The parts of scripts/test-hosts that run a lab with another release's libvirt and QEMU, on this host's kernel.

# shellcheck source=tests/hosts/roots.sh
source "$(dirname "${BASH_SOURCE[0]}")/../roots.sh"
# shellcheck source=scripts/lib/suite.sh
source "$HOSTLER_ROOT/scripts/lib/suite.sh"

# Debian 11's C library is too old for programs that are built here, so only libvirtd and what it starts are Debian 11's.
part_libvirt_7() {
    provide_debian_11
    tests/hosts/libvirt/with-release daemon "$HOSTS/debian-11" \
        "$TARGET/debug/hostler-lab" --system --guest ONE=boot-sector:one --guest TWO=boot-sector:two \
        bash "$HOSTLER_ROOT/tests/hosts/libvirt/verbs.sh" 7
}

part_libvirt_11() {
    provide_debian_13
    provide rust-plugins
    build_tests build --tests --bins --examples
    # The Linux guests are made from this host's packages, so they must exist before those are out of sight.
    require_matches "${GUEST_BUILDING_TESTS[@]}"
    run_tests builds_a_guest
    require_no_failure "while building the guests on this host"

    TEST_WRAPPER=("$HOSTLER_ROOT/tests/hosts/libvirt/with-release" everything "$HOSTS/debian-13")
    "${TEST_WRAPPER[@]}" libvirtd --version | grep -F ' 11.' || die "Debian 13's libvirt is not version 11"
    run_tests runs_on_another_release
    require_no_failure "against libvirt 11"
}

# runs_on_another_release TEST: the other toolchains, and the makings of the Debian guest, are out of sight there.
runs_on_another_release() {
    local further_needs
    further_needs=$(needs_of_tests <<<"$1" | sed '/^lab$/d; /^rust-plugins$/d')
    # The guide's test compiles a plugin.
    needs_lab "$1" && [[ -z $further_needs ]] && ! matches "$1" 'e2e::policy::the_guide_leads_*'
}
