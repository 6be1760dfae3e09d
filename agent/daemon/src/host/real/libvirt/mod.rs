//! The one module that uses `virt`. Each method of its types is one call, made off the async runtime and within a
//! time limit.

mod cache;
mod changes;
mod connections;
mod counters;
mod events;
mod failure;
mod ffi;
mod folders;
mod jobs;
mod monitor;
mod networks;
mod other_daemons;
mod outline;
mod pool;
mod queries;
mod read;
mod serial;
mod storage;
mod surveyor;
mod tuning;
mod undefine;
mod validator;
mod xml;

pub use self::changes::Changes;
pub use self::connections::Connections;
pub use self::counters::CounterReader;
pub use self::events::LibvirtEvents;
pub use self::folders::tpm_folder;
pub use self::jobs::{CopyProgress, Jobs};
pub use self::monitor::Monitor;
pub use self::outline::SurveyedDomain;
pub use self::queries::Queries;
pub use self::serial::SerialPorts;
pub use self::storage::VolumePaths;
pub use self::surveyor::{Survey, Surveyor};
pub use self::validator::Validator;
