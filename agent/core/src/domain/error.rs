//! Why a definition cannot be read or edited.

/// Domain XML that is not well-formed.
#[derive(Debug, thiserror::Error)]
#[error("the domain's XML cannot be read: {0}")]
pub struct XmlError(pub(super) String);

impl From<roxmltree::Error> for XmlError {
    fn from(error: roxmltree::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<XmlError> for crate::problem::Problem {
    fn from(error: XmlError) -> Self {
        Self::new(crate::problem::Reason::Internal, error.to_string())
    }
}
