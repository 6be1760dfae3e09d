//! Everything that reaches the user. Results go to standard output, and progress and errors to standard error.
//!
//! Text from the agent may come from a guest or a plugin, so it goes through `printable` before it is styled:
//! [`Page`], [`table::Table`], [`warning`] and [`error`] do that themselves. Nothing here panics on a closed pipe.

pub mod console_log;
pub mod meter;
pub mod operation;
mod page;
mod stream;
pub mod table;
mod tone;
pub mod words;
pub mod workspace;
pub mod workspace_list;

pub use self::page::{Page, error, hint, warning};
pub use self::stream::{eprint, json, json_line, print};
pub use self::tone::Tone;
