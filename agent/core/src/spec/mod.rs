//! The spec: what a workspace should be. An omitted key keeps its recorded value, or gets its default at creation.

mod check;
mod image;
mod key;
pub mod read;
mod secret_text;
mod tables;
mod user_data;

pub use self::image::{ImageSource, Url};
pub use self::key::{Application, SpecKey};
pub use self::secret_text::DigestKey;
pub use self::tables::*;
pub use self::user_data::{Reboot, UserDataHints};
