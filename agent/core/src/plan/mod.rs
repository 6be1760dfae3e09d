//! The planner: from a request and what was observed to the effects and the steps that fulfil it.
//!
//! ```text
//! verbs ─> desired ─> diff ─> course ─┬─> order ───> steps ───┬─> approve
//!                                     └─> effects ─> digest ──┘
//! ```
//!
//! | Stage | Gives |
//! |---|---|
//! | `verbs` | For one verb: what to observe, its ceiling, and what it wants |
//! | `desired` | The record and the persistent definition as they should be, and the files that they need |
//! | `diff` | Where two views of a domain disagree. Drift and pending changes are the same comparison |
//! | `course` | How each difference reaches the guest. This is the stage that asks policy |
//! | `host_support` | A refusal, if the course needs something that the host lacks |
//! | `order`, `effects` | The course as steps for the executor, and as data for policy and callers |
//!
//! Each stage is a function from values to values, and planning changes nothing. `workspace` calls them in turn.

mod approve;
mod authority;
mod context;
mod course;
mod desired;
mod diff;
mod effects;
mod fact_words;
mod facts;
mod host_support;
mod intent;
pub mod needs;
mod order;
mod pipeline;
mod policy_log;
mod remedies;
mod report;
pub mod rules;
mod section;
mod spec_facts;
mod step;
mod stores;
mod verbs;
mod workspace;

pub use self::approve::{Approved, Refused, approve};
pub use self::context::Context;
pub use self::course::storage::check_before_boot;
pub use self::desired::open::not_found;
pub use self::diff::drift::{awaiting_rebuild, drift};
pub use self::fact_words::fact_words;
pub use self::facts::{for_admit_of_session, recorded_facts};
pub use self::pipeline::plan;
pub use self::report::{Outcome, Plan, Report, Target};
pub use self::step::{
    Action, Backing, Condition, DomainAction, FileAction, Guard, Interruption, Loads, Side, Source, StateSource, Step,
    StepKind, Tray,
};
pub use self::verbs::domain_was_renamed;
