//! Hostler's gRPC contract: the generated types and client, and their conversions to and from the core.

mod error;
mod operation;
pub mod record_json;
mod request;
mod spec;
pub mod status;

pub use self::operation::timestamp;
pub use self::request::{HostSubmission, Submission};
pub use self::spec::spec_file_form;

/// The package `hostler.v1`.
#[allow(clippy::all)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/hostler.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/hostler.v1.serde.rs"));
}

/// The encoded descriptors, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

macro_rules! opaque_debug {
    ($($name:ident),*) => {$(
        impl std::fmt::Debug for v1::$name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(
    StartRequest,
    ApplyRequest,
    ExecRequest,
    GetBackupResponse,
    RestoreBackupRequest,
    CloudInitSpec,
    IgnitionSpec
);
