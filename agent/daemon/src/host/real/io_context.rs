//! Turns an I/O error into a [`HostError`] that names the action and its subject.

use std::fmt::Display;
use std::io;

use crate::host::error::HostError;

pub trait IoContext<T> {
    /// The error reads "cannot {action}", and has the I/O error as its source.
    fn cannot(self, action: impl Display) -> Result<T, HostError>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, action: impl Display) -> Result<T, HostError> {
        self.map_err(|error| HostError::failed(format!("cannot {action}")).caused_by(error))
    }
}
