//! The stored record of a workspace's power.

use hostler_core::power;

use super::convert::{stored_enum, stored_struct};
use super::operation::State;

stored_enum! { Wanted for power::Wanted { Running = "running", Off = "off", Drained = "drained" } }
stored_enum! { Duty for power::Duty { Restart = "restart", Boot = "boot" } }

stored_struct! {
    PowerRecord for power::PowerRecord {
        wanted: Wanted,
        state: State,
        boot: String,
        since: i64,
        restarts: u32,
    } if_set {
        run: u32,
        trouble: String,
        duty: Duty,
    }
}
