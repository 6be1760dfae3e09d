//! Tests that the agent's command line and settings are still what its releases promised.

use clap::CommandFactory;

use crate::program::Arguments;
use crate::settings::Settings;

#[test]
fn every_released_command_and_flag_is_still_there() {
    hostler_gates::command_line(Arguments::command()).assert_keeps_released("hostlerd.txt");
}

#[test]
fn every_released_setting_is_still_accepted() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hostlerd.toml");
    for sample in hostler_gates::released_samples("settings.txt") {
        std::fs::write(&file, &sample).unwrap();
        if let Err(error) = Settings::load(Some(&file)) {
            panic!("released settings are refused: {error}\n{sample}");
        }
    }
}
