//! How a workspace's [power record](crate::power::PowerRecord) follows what happens to it.
//!
//! | What happens | Wanted | Duty of the supervisor |
//! |---|---|---|
//! | A start, a resume, or a boot by another tool | running | None |
//! | A stop | off | None |
//! | A drain of one that ran, or that the supervisor was to start | drained | None |
//! | A crash of one that is wanted running and has `restart` | As before | Restart |
//! | The host's boot, with `autostart` | running, unless it is drained | Boot |
//! | A resume that fails, and is to be tried again | drained | Boot |
//!
//! `asked` has what an operation does to the record, and `unasked` has what everything else does.

mod asked;
mod unasked;

pub use self::asked::{OperationEnd, after_operation};
pub use self::unasked::{CrashRule, Noticed, history_entry, notice};
