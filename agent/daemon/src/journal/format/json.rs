//! Stored documents as JSON text.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use super::convert::Stored;

/// Why a stored document cannot be read.
///
/// It does not keep the parser's error as its source, because that quotes the text, which may be a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Damage {
    #[error("it is not whole JSON (line {line}, column {column})")]
    Syntax { line: usize, column: usize },
    #[error("a key or a value does not fit the stored format (line {line}, column {column})")]
    Shape { line: usize, column: usize },
    #[error("one of its updates does not follow from those before it")]
    Gap,
    #[error("it is not a SHA-256 digest")]
    Digest,
}

impl From<serde_json::Error> for Damage {
    fn from(error: serde_json::Error) -> Self {
        let (line, column) = (error.line(), error.column());
        match error.classify() {
            Category::Data => Self::Shape { line, column },
            Category::Syntax | Category::Eof | Category::Io => Self::Syntax { line, column },
        }
    }
}

pub fn to_json(document: &impl Serialize) -> String {
    serde_json::to_string(document).expect("a stored document is plain data")
}

/// Takes bytes, since damage may leave text that is not UTF-8.
pub fn parse<S: DeserializeOwned>(json: &[u8]) -> Result<S, Damage> {
    Ok(serde_json::from_slice(json)?)
}

/// The JSON of a core value, in the stored form `S`.
pub fn encode<S: Stored + Serialize>(value: &S::Core) -> String {
    to_json(&S::store(value))
}

/// The core value of JSON that has the stored form `S`.
pub fn decode<S: Stored + DeserializeOwned>(json: &[u8]) -> Result<S::Core, Damage> {
    parse::<S>(json).map(S::load)
}
