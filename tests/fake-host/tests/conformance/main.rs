//! Holds the fake host to the behaviour of the real one. Each case is written once, and runs as `fake::NAME` and as
//! `real::NAME`. Where the two differ, the real one is right.
//!
//! A real case starts a system lab, so it needs root. A lab is costly, so each case covers a whole topic.

mod cases;
mod controls;
mod fake_stage;
mod real_stage;
mod scene;
mod stage;

macro_rules! on_both_hosts {
    ($($topic:ident::$case:ident,)*) => {
        mod fake {
            $(#[test]
            fn $case() {
                crate::fake_stage::run(crate::cases::$topic::$case);
            })*
        }

        mod real {
            $(#[test]
            fn $case() {
                crate::real_stage::run(crate::cases::$topic::$case);
            })*
        }
    };
}

on_both_hosts! {
    power::definitions_and_power_change_as_the_state_allows,
    power::each_state_has_its_cause,
    validation::a_definition_is_judged_as_it_would_be_and_nothing_changes,
    capabilities::the_host_says_what_it_can_do_and_reads_that_again_after_an_outage,
    drives::drives_change_as_the_state_allows,
    drives::a_disk_that_the_guest_keeps_times_out_and_stays,
    guest::a_guest_with_an_agent_answers_locks_its_tray_and_sleeps,
    guest::a_crashed_guest_only_lets_its_power_be_cut,
    inside::a_caller_reaches_the_ports_programs_and_files_of_a_guest,
    mounts::a_guest_agent_tells_which_drives_are_mounted,
    files::files_are_made_once_and_removed_with_care,
    layers::layers_are_sealed_shared_and_merged_with_or_without_a_guest,
    layers::a_running_guest_is_frozen_and_its_disks_are_copied,
    store::the_store_keeps_only_what_has_its_digest,
    observing::looks_and_inventories_tell_what_is_there,
    outage::a_libvirtd_that_is_away_is_unreachable_and_guests_run_on,
}
