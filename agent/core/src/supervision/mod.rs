//! How a workspace's [power record](crate::power::PowerRecord) follows what happens to it.
//!
//! ```text
//!                 start, or a boot by another tool
//!        ┌─────────────────────────────────────────────┐
//!        │                                             v
//!       off <───────────────── stop ──────────────── running ── crash, with `restart` ──> duty: restart
//!        ^                                            │   ^ └── host boot, with `autostart` ──> duty: boot
//!        └──── stop ──── drained <────── drain ───────┘   │
//!                           └───────── resume, start ─────┘
//! ```
//!
//! `asked` has what an operation does to the record, and `unasked` has what everything else does.

mod asked;
mod unasked;

pub use self::asked::{OperationEnd, after_operation};
pub use self::unasked::{CrashRule, Noticed, history_entry, notice};
