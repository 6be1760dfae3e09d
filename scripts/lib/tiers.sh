# shellcheck shell=bash
# Says which tier each test is in, and what it needs.
#
# A test is known here as TARGET::NAME, where TARGET is cargo's name for the program that holds it. Every test is in
# exactly one tier, and one that no list here names is fast or full:
#
#   fast       it needs no lab, and LONG_TESTS does not name it
#   standard   it is in the conformance suite on the real host, or STANDARD_TESTS names it
#   full       it is any other test
#   slow       SLOW_TESTS names it

REAL_CONFORMANCE_TESTS='conformance::real::*'
LAB_TESTS=('e2e::*' "$REAL_CONFORMANCE_TESTS")

# The exceptions: end-to-end tests that only read the checkout.
FAST_TESTS=(
    'e2e::guarantees::*'
    'e2e::secrets::the_cloud_config_holds_*'
)

# These play enough random histories to reach every kind of plan. The fast tier plays the first few.
LONG_TESTS=(
    'planner::properties::every_promise_holds_through_random_histories'
    'in_process::whole_truth::every_change_*'
    'in_process::own_bytes::every_disk_*'
)

# Between them, these run every verb on real guests. They may need nothing but a lab and the Rust plugins.
STANDARD_TESTS=(
    # start, stop, rebuild, rollback, attach-disk, label, delete, get, list, history and logs.
    'e2e::lifecycle::*'
    'e2e::rebuild::*'
    'e2e::power::a_deaf_guest_is_forced_*'
    'e2e::power::a_hibernated_guest_keeps_*'
    # top and disk ls.
    'e2e::seeing::list_get_top_*'
    # update and restart.
    'e2e::plans::update_creates_*'
    'e2e::plans::restart_boots_*'
    # host info, drain and resume.
    'e2e::capabilities::host_info_*'
    'e2e::supervisor::a_drain_*'
    # detach-disk and resize-disk.
    'e2e::disks::a_managed_disk_that_was_detached_*'
    'e2e::disks::managed_disks_and_the_root_grow_*'
    # snapshot create, ls, rm and restore, clone and image publish.
    'e2e::snapshots::a_snapshot_is_restored_*'
    # backup create, ls, verify, prune and restore.
    'e2e::backups::a_backup_sends_only_*'
    # adopt and release.
    'e2e::adopt::a_domain_is_touched_only_once_*'
    'e2e::adopt::after_all_four_verbs_*'
    # iso put, insert, eject, ls and rm.
    'e2e::isos::an_iso_is_not_deleted_while_*'
    'e2e::isos::the_bundled_policy_swaps_live_*'
    # image put, ls and prune.
    'e2e::images::prune_spares_*'
    'e2e::store::a_damaged_image_*'
    # console, events, wait and cancel.
    'e2e::console::*'
    'e2e::cli::ctrl_c_leaves_*'
    'e2e::cli::lists_filter_by_label_*'
    'e2e::clients::*'
    # forward, exec and cp.
    'e2e::inside::forward::a_guest_behind_*'
    'e2e::inside::exec::a_program_*'
    'e2e::inside::copy::a_file_keeps_*'
    # policy list and reload, and a plugin at each hook.
    'e2e::policy::monitor_mode_*'
    # policy report, and a rule.
    'e2e::rules::the_guide_*'
    'e2e::hooks::a_plugin_decides_*'
    'e2e::hooks::a_plugin_fails_a_disk_*'
    'e2e::hooks::a_plugin_refuses_to_admit_*'
    # The state that each release has left, and the exit codes and JSON fields that it has promised.
    'e2e::fixture::*'
    # hostlerd backup.
    'e2e::lost_state::a_backup_*'
    'e2e::released::*'
    # A system libvirtd, where QEMU is another user.
    'e2e::secrecy::*'
)

# Each takes many minutes under emulation, and with them CI would take more than an hour. The full tier has a shorter
# test of the same feature.
SLOW_TESTS=(
    'e2e::debian::debian_with_the_snippet_*'
    'e2e::debian::debian_clones_*'
    'e2e::inside::copy::a_file_of_100_mib_*'
)

# Between them, these build each small guest that is made from this host's packages: the tiny Linux with either kernel,
# and the CD with Ignition. scripts/test-hosts runs them before it hides those packages behind another release's.
GUEST_BUILDING_TESTS=(
    'e2e::lab::the_generic_kernel_boots_*'
    'e2e::guests::debians_real_ignition_*'
)

# Each row is a need that `provide` knows, then the tests that have it. Only `scripts/test NAME` reads this: a tier
# provides all that its tests need.
NEEDS=(
    'rust-plugins plugin_host::* e2e::hooks::* e2e::host_rules::* e2e::isos::* e2e::limits::* e2e::policy::*'
    'rust-plugins e2e::released::* e2e::remote::* e2e::secrecy::* e2e::service::* e2e::provider::* e2e::examples::*'
    'rust-plugins e2e::inside::forward::a_remote_*'
    'buf gates::released::the_proto_files_*'
    'python-plugin e2e::policy::the_python_example_*'
    'js-plugin e2e::policy::the_javascript_example_*'
    'debian-guest e2e::debian::* e2e::getting_started::* e2e::examples::the_linux_template_*'
    'prometheus e2e::service::prometheus_*'
    'grpcurl e2e::grpc::* e2e::examples::the_grpcurl_*'
    'tofu e2e::module::* e2e::provider::* e2e::examples::* e2e::remote::one_apply_*'
    'provider e2e::provider::* e2e::examples::*'
    'coder-provider e2e::examples::*_template_*'
    'python-client e2e::examples::the_python_client_*'
    'go-client e2e::examples::the_go_client_*'
)

# matches TEST PATTERN...
matches() {
    local test=$1 pattern
    shift
    for pattern; do
        # shellcheck disable=SC2053 # It is a pattern.
        [[ $test == $pattern ]] && return
    done
    return 1
}

needs_lab() {
    matches "$1" "${LAB_TESTS[@]}" && ! matches "$1" "${FAST_TESTS[@]}"
}

builds_a_guest() {
    matches "$1" "${GUEST_BUILDING_TESTS[@]}"
}

# in_tier TIER TEST
in_tier() {
    local tier=full
    if ! needs_lab "$2" && ! matches "$2" "${LONG_TESTS[@]}"; then
        tier=fast
    elif matches "$2" "$REAL_CONFORMANCE_TESTS" "${STANDARD_TESTS[@]}"; then
        tier=standard
    elif matches "$2" "${SLOW_TESTS[@]}"; then
        tier=slow
    fi
    [[ $tier == "$1" ]]
}

# is_named TEXT TEST: as with `cargo test TEXT`, the target is no part of the name. TEXT may leave out a unit test's
# `tests::`, as docs/development/proofs.md does.
is_named() {
    local name=${2#*::}
    [[ $name == *"$1"* || ${name/::tests::/::} == *"$1"* ]]
}

# Reads tests, one on a line, and prints what they need. The lab comes first, since it builds the programs.
needs_of_tests() {
    local test row words
    while read -r test; do
        if needs_lab "$test"; then
            echo lab
        fi
        for row in "${NEEDS[@]}"; do
            read -ra words <<<"$row"
            if matches "$test" "${words[@]:1}"; then
                echo "${words[0]}"
            fi
        done
    done | awk '!seen[$0]++'
}
