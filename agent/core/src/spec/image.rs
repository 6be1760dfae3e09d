//! Where an image comes from.

use std::fmt;
use std::str::FromStr;

use crate::names::{HostPath, Line, Name};
use crate::problem::Invalid;
use crate::units::serde_as_text;

/// An http or https URL. Its `Display` is whole; what is shown to people is [`Url::public`].
#[derive(Clone, PartialEq)]
pub struct Url(Line);

impl Url {
    /// Without the user, password and query, which often are credentials.
    pub fn public(&self) -> String {
        let (scheme, rest) = self.0.split_once("://").unwrap_or_default();
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
    }
}

impl FromStr for Url {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let has_scheme = text.split_once("://").is_some_and(|(scheme, rest)| {
            matches!(scheme.to_ascii_lowercase().as_str(), "http" | "https") && !rest.is_empty()
        });
        (text
            .parse()
            .ok()
            .filter(|_| has_scheme && !text.contains(' '))
            .map(Self))
        .ok_or_else(|| Invalid::new("a URL starts with http:// or https:// and has no spaces"))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.public())
    }
}

serde_as_text!(Url);

#[derive(Clone, Debug, PartialEq)]
pub enum ImageSource {
    Path(HostPath),
    Stored(Name),
    Url(Url),
}

impl ImageSource {
    /// As it may be shown.
    pub fn public(&self) -> String {
        match self {
            Self::Url(url) => url.public(),
            other => other.to_string(),
        }
    }
}

impl FromStr for ImageSource {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text {
            _ if text.starts_with('/') => text.parse().map(Self::Path),
            _ if text.contains("://") => text.parse().map(Self::Url),
            _ => text.parse().map(Self::Stored).map_err(|_| {
                Invalid::new(format!(
                    "{text:?} is not an absolute path on the host, a stored image's name or a URL"
                ))
            }),
        }
    }
}

impl fmt::Display for ImageSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.fmt(f),
            Self::Stored(name) => name.fmt(f),
            Self::Url(url) => url.fmt(f),
        }
    }
}

serde_as_text!(ImageSource);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_credentials() {
        let url: Url = "https://me:pw@example.org/a@b/disk.img?signature=x".parse().unwrap();
        assert_eq!(url.public(), "https://example.org/a@b/disk.img");
    }
}
