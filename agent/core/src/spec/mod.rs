//! The spec: what a workspace should be. An omitted key keeps its recorded value, or gets its default at creation.

mod check;
mod first_boot;
mod image;
mod key;
mod lookalikes;
mod rate;
pub mod read;
mod secret_text;
mod ssh_key;
mod tables;
mod user_data;
mod user_data_doubts;

pub use self::image::{ImageSource, Url};
pub use self::key::{Application, SpecKey};
pub use self::rate::Rate;
pub use self::secret_text::DigestKey;
pub use self::ssh_key::SshKey;
pub use self::tables::*;
pub use self::user_data::{Reboot, UserDataHints};
pub use self::user_data_doubts::doubt_about;
