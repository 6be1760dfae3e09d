//! Where an image comes from.

use std::fmt;
use std::str::FromStr;

use url::Position;

use crate::names::{HostPath, Line, PlainName};
use crate::problem::Invalid;
use crate::units::serde_as_text;

const SCHEMES: [&str; 2] = ["http://", "https://"];

/// An http or https URL. Its `Display` is whole; what is shown to people is [`Url::public`].
///
/// It is kept as it was typed. A parser would change its spelling, and would refuse some that records already hold.
#[derive(Clone, PartialEq)]
pub struct Url(Line);

impl Url {
    /// The URL of [`Url::public`]. A malformed one has no part that is sure to be public, and gets a stand-in.
    fn without_credentials(&self) -> Self {
        let public = self.public().parse().or_else(|_| "https://malformed.invalid/".parse());
        public.expect("the stand-in is a URL")
    }

    /// The last part of its path, by which a checksum list knows the file.
    pub fn file_name(&self) -> String {
        let path = self.0.split(['?', '#']).next().unwrap_or_default();
        let encoded = path.rsplit('/').next().unwrap_or_default();
        // In a path these three stand for themselves, and in a form they do not.
        let as_in_a_form = encoded.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
        let decoded = url::form_urlencoded::parse(as_in_a_form.as_bytes()).next();
        decoded.map(|(name, _)| name.into_owned()).unwrap_or_default()
    }

    /// Without the user, password, query and fragment, which often are credentials.
    pub fn public(&self) -> String {
        let may_hold_credentials = self.0.contains(['@', '?', '#']);
        if !may_hold_credentials {
            return self.to_string();
        }
        // The parser takes a backslash for a slash, which would make `DOMAIN\user:password` a host and a path.
        let Ok(whole) = url::Url::parse(&self.0.replace('\\', "%5C")) else {
            return "(a malformed URL, which may hold credentials)".to_owned();
        };
        let host = &whole[Position::BeforeHost..Position::AfterPort];
        let public = format!("{}://{host}{}", whole.scheme(), whole.path());
        if public == whole.as_str() {
            self.to_string()
        } else {
            public
        }
    }
}

impl FromStr for Url {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::new("a URL starts with http:// or https:// and has no spaces");
        let lowercase = text.to_ascii_lowercase();
        let after_scheme = SCHEMES.iter().find_map(|scheme| lowercase.strip_prefix(scheme));
        if after_scheme.is_none_or(str::is_empty) || text.contains(' ') {
            return Err(invalid());
        }
        let line = text.parse().map_err(|_| invalid())?;
        Ok(Self(line))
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
    Stored(PlainName),
    Url(Url),
}

impl ImageSource {
    /// The name that stands for an empty root, unless the store has an image of that name.
    pub const BLANK: &str = "blank";

    /// The same source as it may be shown or kept outside the database.
    #[must_use]
    pub fn without_credentials(&self) -> Self {
        match self {
            Self::Url(url) => Self::Url(url.without_credentials()),
            Self::Path(_) | Self::Stored(_) => self.clone(),
        }
    }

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

    #[test]
    fn credentials_stay_hidden_however_they_are_spelt() {
        for text in [
            "https://hunter2@example.org/disk.img",
            "https://me:hunter2@x@example.org:8443/disk.img",
            "https://me:hunter2/x@example.org/disk.img",
            "https://me:hunter2#x@example.org/disk.img",
            r"https://DOMAIN\me:hunter2@example.org/disk.img",
            "https://me:hunter2@example.org:99999/disk.img",
            "https://example.org?hunter2",
            "https://example.org/disk.img#hunter2",
        ] {
            let url: Url = text.parse().unwrap();
            let shown = format!("{} {url:?}", url.public());
            assert!(!shown.contains("hunter2"), "{text} is shown as {shown}");
            assert_eq!(url.to_string(), text);
        }
    }

    #[test]
    fn a_stored_url_loads_and_is_shown_as_it_was_typed_even_if_it_is_malformed() {
        for text in [
            "HTTPS://Example.ORG:443/a/../é.img",
            "https://Example.org/disk@2.img",
            "http://example.org",
            "http://example.org:99999/disk.img",
            "http://[::1/disk.img",
        ] {
            let url: Url = serde_json::from_value(text.into()).unwrap();
            assert_eq!(url.to_string(), text);
            assert_eq!(url.public(), text);
        }
    }

    #[test]
    fn a_file_name_is_decoded_and_has_no_query() {
        let url: Url = "https://example.org/a/os%2013+1.img?next=/b".parse().unwrap();
        assert_eq!(url.file_name(), "os 13+1.img");
    }

    #[test]
    fn only_http_and_https_without_spaces_are_urls() {
        for text in [
            "ftp://example.org/a",
            "https://",
            "https://example.org/a b",
            "https://a\n",
        ] {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }
}
