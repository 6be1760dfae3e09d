//! Operations: the one path that every change takes.
//!
//! ```text
//! submit ──> queue ─────> observe ──> plan, approve ──> journal, execute ──> finish
//! intake     scheduler    observer    planner           executor, steps/     finisher
//!            └──────────────────────────── runner ──────────────────────────────────┘
//! ```
//!
//! An operation is a task of its own, so a caller that hangs up changes nothing. It holds the turn of each of its
//! workspaces from before it observes until it has ended. [`Agent`] puts the parts together.
//!
//! `witness` records what happens to guests outside of operations. `supervisor`, `timetable` and `drain`
//! submit operations. `sessions` lets callers into running guests.

mod agent;
mod autostart;
pub mod backups;
mod collector;
mod descriptions;
mod downloads;
mod drain;
mod events;
mod execution;
mod executor;
mod finisher;
mod handle;
pub mod host_report;
mod identity;
mod intake;
mod integrity;
mod interceptor;
mod observer;
mod pins;
mod planner;
mod readiness;
mod recovery;
mod registry;
mod revival;
mod runner;
mod scheduler;
mod sessions;
mod states;
mod statistics;
mod steps;
mod supervisor;
mod tasks;
mod timetable;
mod transfer;
mod turnstile;
mod validation;
pub mod views;
mod witness;

pub use self::agent::{Agent, AgentParts};
pub use self::drain::{DrainReport, Drainer, HostChange};
pub use self::events::{Event, EventKind, Events, Subscription};
pub use self::handle::Handle;
pub use self::intake::{Found, Intake};
pub use self::interceptor::{Direct, PendingStep, StepInterceptor};
pub use self::sessions::{Doorman, Session};
