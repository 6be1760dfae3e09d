//! A step of a plan: an action, with its undo, its condition and its guards.

mod action;
mod guard;
mod kind;
mod planned;

pub use self::action::{Action, Backing, DomainAction, FileAction, Source, StateSource, Tray};
pub use self::guard::{Guard, Side};
pub use self::kind::{Interruption, StepKind};
pub use self::planned::{Condition, Loads, Step};
