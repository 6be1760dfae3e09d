//! A small agent on the fake host: it observes, plans and executes, and keeps its records in memory.

mod events;
mod execute;
mod observe;
mod policy;
mod state;

pub use self::events::{Event, define_foreign, suffer};
pub use self::execute::{Fault, run};
pub use self::observe::plan;
pub use self::policy::{Answers, graceful};
pub use self::state::Simulation;
