//! Why a call to libvirt failed, before it is known what that means to the caller.

use hostler_core::domain::XmlError;
use virt::error::{Error, ErrorDomain, ErrorNumber};

use crate::host::error::HostError;

/// libvirt's error, which prints as its message alone. The `virt` crate would add its level and its codes.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message().trim())]
pub struct LibvirtError(pub Error);

/// Why the work on a blocking thread failed.
pub enum Failure {
    Libvirt(Error),
    Other(HostError),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Libvirt(error)
    }
}

impl From<XmlError> for Failure {
    fn from(error: XmlError) -> Self {
        Self::Other(error.into())
    }
}

pub fn unreachable(error: Error) -> HostError {
    HostError::unreachable(LibvirtError(error))
}

/// Whether the call may never have reached the daemon that it was meant for.
pub fn is_transport_error(error: &Error) -> bool {
    error.domain() == ErrorDomain::Rpc && matches!(error.code(), ErrorNumber::SystemError | ErrorNumber::InternalError)
}

/// `None` if the domain does not exist. It may vanish between any two calls.
pub fn unless_gone<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(Failure::Libvirt(error)) if error.code() == ErrorNumber::NoDomain => Ok(None),
        Err(failure) => Err(failure),
    }
}
