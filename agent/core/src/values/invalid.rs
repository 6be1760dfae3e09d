//! The error of every parser of users' input.

/// Input that cannot be used. The message names the value and the fix.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Says which key or flag held the value.
    pub fn at(self, key: &str) -> Self {
        Self(format!("{key}: {}", self.0))
    }
}
