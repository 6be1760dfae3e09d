//! A place where the spec, libvirt's persistent definition and the running guest disagree, as callers are told of it.

use std::fmt::Display;

/// Stands for a thing that one side does not have.
pub const NONE: &str = "none";
/// The key of the difference that says that the guest has not taken its secrets.
pub const SECRETS: &str = "secrets";

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub key: String,
    pub declared: String,
    /// In the persistent definition.
    pub saved: String,
    pub live: Option<String>,
    pub remedy: String,
}

impl Difference {
    pub fn new(key: impl Display, declared: impl Display, saved: impl Display, remedy: impl Display) -> Self {
        Self {
            key: key.to_string(),
            declared: declared.to_string(),
            saved: saved.to_string(),
            live: None,
            remedy: remedy.to_string(),
        }
    }

    /// A key that cannot change once the workspace exists.
    pub fn fixed(key: impl Display, declared: impl Display, saved: impl Display) -> Self {
        let remedy = "fixed at creation; only a new workspace can have it";
        Self::new(key, declared, saved, remedy)
    }

    pub fn is_about_secrets(&self) -> bool {
        self.key == SECRETS
    }
}
