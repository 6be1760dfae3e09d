//! A plugin that reads no fact and abstains: what a call costs before a policy does anything.

use hostler_sdk::{NoSettings, shutdown};

hostler_sdk::plugin! { settings: NoSettings, shutdown: |_, _| shutdown::Answer::Abstain(String::new()) }
