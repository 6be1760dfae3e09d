//! Text that is checked once, at the edge, so that it is safe in XML, file names and argument lists.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::invalid::Invalid;
use super::keywords::serde_as_text;

/// Declares a string type with a rule, and optionally a function that brings text into its one spelling first.
/// Clones share the text, since an inventory names thousands of files.
macro_rules! checked {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:literal, $check:expr $(, $tidy:expr)?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(given: &str) -> Result<Self, Invalid> {
                let text = given.to_owned();
                $(let text = $tidy(text.as_str());)?
                if $check(text.as_str()) {
                    return Ok(Self(text.into()));
                }
                let shown: String = given.chars().take(140).collect();
                Err(Invalid::new(format!("{shown:?} is not {}: use {}", $what, $rule)))
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        serde_as_text!($name);
    };
}

fn is_word(text: &str, longest: usize, extra: &str) -> bool {
    text.len() <= longest
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

fn is_line(text: &str, longest: usize) -> bool {
    text.len() <= longest
        && !text
            .chars()
            .any(|c| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'))
}

/// libvirt refuses a slash and a line feed, and XML cannot hold the other characters that are left out here.
fn may_be_in_domain_name(character: char) -> bool {
    let is_in_xml = matches!(character, '\t' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    is_in_xml && character != '/'
}

fn is_host_path(text: &str, longest: usize) -> bool {
    text.starts_with('/') && is_line(text, longest) && !text.split('/').any(|part| part == "..")
}

checked!(
    /// A workspace's name, which is its domain's. It is whatever libvirt accepts, so it is not safe as the name of a
    /// file or in a command. Only a [`PlainName`] is given to a new workspace.
    Name,
    "a name",
    "at most 120 letters, digits, `.`, `_` and `-`, or the name that a domain has",
    |text: &str| (1..=Name::LONGEST).contains(&text.len()) && text.chars().all(may_be_in_domain_name)
);

checked!(
    /// The name of an ISO, an image, a share or a new workspace.
    PlainName,
    "a name",
    "at most 120 letters, digits, `.`, `_` and `-`, starting with a letter or digit",
    |text| is_word(text, 120, "._-")
);

checked!(
    /// A disk's serial. virtio cuts a longer one short in silence, so two could collide.
    Serial,
    "a serial",
    "at most 20 letters, digits, `.`, `_` and `-`, starting with a letter or digit",
    |text| is_word(text, 20, "._-")
);

checked!(
    /// A drive's name in the domain's definition. It only hints at the name that the guest gives it.
    DriveName,
    "a target",
    "a name such as `vdc` or `sdb`",
    |text: &str| ["vd", "sd", "hd"].iter().filter_map(|prefix| text.strip_prefix(prefix)).any(|letters| {
        (1..=2).contains(&letters.len()) && letters.bytes().all(|byte| byte.is_ascii_lowercase())
    }),
    |text: &str| text.trim().to_ascii_lowercase()
);

checked!(
    HostPath,
    "a path on the host",
    "an absolute path with no `..` and no control characters",
    |text| is_host_path(text, 4000),
    |text: &str| Path::new(text)
        .components()
        .collect::<std::path::PathBuf>()
        .to_string_lossy()
        .into_owned()
);

checked!(
    Digest,
    "a SHA-256 digest",
    "64 hexadecimal digits",
    |text: &str| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()),
    |text: &str| text
        .trim()
        .to_ascii_lowercase()
        .trim_start_matches("sha256:")
        .to_owned()
);

checked!(
    Sha512,
    "a SHA-512 digest",
    "128 hexadecimal digits",
    |text: &str| text.len() == 128 && text.bytes().all(|byte| byte.is_ascii_hexdigit()),
    |text: &str| text
        .trim()
        .to_ascii_lowercase()
        .trim_start_matches("sha512:")
        .to_owned()
);

checked!(
    /// An account in a guest. It cannot pass for a flag or a host, and needs no quotes in a command or in SSH's settings.
    LoginName,
    "a login name",
    "at most 32 letters, digits, `.`, `_` and `-`, starting with a letter or digit",
    |text| is_word(text, 32, "._-")
);

checked!(
    Mac,
    "a unicast MAC address",
    "six pairs of hexadecimal digits, the first of them even, such as 52:54:00:12:34:56",
    |text: &str| {
        let octets: Vec<_> = text
            .split(':')
            .map(|pair| hex::decode(pair).ok().filter(|one| one.len() == 1))
            .collect();
        octets.len() == 6 && octets.iter().all(Option::is_some) && octets[0].as_ref().is_some_and(|o| o[0] & 1 == 0)
    },
    |text: &str| text.trim().to_ascii_lowercase().replace('-', ":")
);

checked!(
    LabelKey,
    "a label key",
    "at most 120 letters, digits, `.`, `_`, `/` and `-`, starting with a letter or digit",
    |text| is_word(text, 120, "._/-")
);

checked!(
    /// The name of a secret, which becomes a file name and often a variable in the guest.
    SecretName,
    "a secret's name",
    "at most 60 letters, digits and `_`, starting with a letter",
    |text: &str| is_word(text, 60, "_") && !text.starts_with(|c: char| c.is_ascii_digit())
);

checked!(
    /// Any text of one line.
    Line,
    "a line of text",
    "at most 4096 bytes with no control characters",
    |text| is_line(text, 4096)
);

impl Name {
    /// In bytes. libvirt names files after a domain.
    pub const LONGEST: usize = 255;

    /// The name itself if it is plain. Otherwise its letters and digits, and a digest that tells it from similar names.
    pub fn to_plain(&self) -> PlainName {
        self.parse().unwrap_or_else(|_| {
            let words = self.split(|character: char| !character.is_ascii_alphanumeric());
            let mut parts: Vec<&str> = words.filter(|word| (1..=20).contains(&word.len())).take(2).collect();
            let digest = Digest::of(&**self);
            parts.push(digest.short());
            PlainName(parts.join("-").into())
        })
    }
}

impl From<PlainName> for Name {
    fn from(name: PlainName) -> Self {
        Self(name.0)
    }
}

impl From<Name> for Arc<str> {
    fn from(name: Name) -> Self {
        name.0
    }
}

impl HostPath {
    /// A path that the agent stored. It may be longer than any that a caller can give, since [`HostPath::join`] made it.
    pub fn restore(text: &str) -> Option<Self> {
        is_host_path(text, usize::MAX).then(|| Self(text.into()))
    }

    /// `file` in this folder. `file` is a name that Hostler chose.
    pub fn join(&self, file: &str) -> Self {
        Self(format!("{}/{file}", self.0.trim_end_matches('/')).into())
    }

    pub fn parent(&self) -> Option<Self> {
        self.as_path()
            .parent()
            .map(|parent| Self(parent.to_string_lossy().into()))
    }

    /// The last part of the path.
    pub fn file_name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// `file` in the folder that holds this path. `file` is a name that Hostler chose.
    pub fn sibling(&self, file: &str) -> Self {
        self.parent().unwrap_or_else(|| self.clone()).join(file)
    }

    pub fn as_path(&self) -> &Path {
        Path::new(&*self.0)
    }

    /// Whether this is `folder` or lies below it, going by the text alone.
    pub fn is_under(&self, folder: &Self) -> bool {
        // Each has one spelling, in which only the root ends with a slash.
        let rest = self.strip_prefix(&**folder);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || folder.ends_with('/'))
    }
}

impl AsRef<Path> for HostPath {
    fn as_ref(&self) -> &Path {
        self.as_path()
    }
}

impl TryFrom<&Path> for HostPath {
    type Error = Invalid;

    fn try_from(path: &Path) -> Result<Self, Invalid> {
        path.to_str()
            .ok_or_else(|| Invalid::new(format!("the path {path:?} is not UTF-8")))?
            .parse()
    }
}

impl Digest {
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        Self(hex::encode(bytes).into())
    }

    pub fn of(data: impl AsRef<[u8]>) -> Self {
        Self::from_bytes(&<sha2::Sha256 as sha2::Digest>::digest(data).into())
    }

    /// That of an empty file, which the store never holds. A root that is made from it is blank.
    pub fn of_blank() -> Self {
        Self::of([])
    }

    pub fn short(&self) -> &str {
        &self.0[..12]
    }
}

impl Sha512 {
    pub fn from_bytes(bytes: &[u8; 64]) -> Self {
        Self(hex::encode(bytes).into())
    }

    pub fn of(data: impl AsRef<[u8]>) -> Self {
        Self::from_bytes(&<sha2::Sha512 as sha2::Digest>::digest(data).into())
    }

    /// What takes the place of a file's SHA-256 in a plan until the file has been downloaded. It is half of another
    /// SHA-512, so nobody can choose it or make a file that has it, and the store never seems to hold it.
    pub fn stand_in(&self) -> Digest {
        Digest(Self::of(&*self.0).0[..64].into())
    }
}

/// What a file is verified by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checksum {
    Sha256(Digest),
    Sha512(Sha512),
}

impl Checksum {
    /// The SHA-512 if there is one, since the SHA-256 beside it may be a stand-in.
    pub fn of_file(digest: &Digest, sha512: Option<&Sha512>) -> Self {
        match sha512 {
            Some(sha512) => Self::Sha512(sha512.clone()),
            None => Self::Sha256(digest.clone()),
        }
    }

    /// The SHA-256, or its stand-in.
    pub fn as_digest(&self) -> Digest {
        match self {
            Self::Sha256(digest) => digest.clone(),
            Self::Sha512(sha512) => sha512.stand_in(),
        }
    }

    pub fn short(&self) -> String {
        match self {
            Self::Sha256(digest) => digest.short().to_owned(),
            Self::Sha512(sha512) => format!("sha512:{}", &sha512[..12]),
        }
    }
}

impl FromStr for Checksum {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse()
            .map(Self::Sha512)
            .or_else(|_| text.parse().map(Self::Sha256))
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sha256(digest) => digest.fmt(f),
            Self::Sha512(sha512) => write!(f, "sha512:{sha512}"),
        }
    }
}

impl Mac {
    /// An address in QEMU's range that depends only on `seed`.
    pub fn derived(seed: &str) -> Self {
        let digest = Digest::of(seed);
        Self(format!("52:54:00:{}:{}:{}", &digest[0..2], &digest[2..4], &digest[4..6]).into())
    }
}

impl DriveName {
    /// `vda` to `vdz`, then `vdaa` to `vdzz`.
    pub fn series(prefix: &'static str) -> impl Iterator<Item = Self> {
        let pairs = ('a'..='z').flat_map(|first| ('a'..='z').map(move |second| format!("{first}{second}")));
        ('a'..='z')
            .map(String::from)
            .chain(pairs)
            .map(move |letters| Self(format!("{prefix}{letters}").into()))
    }
}

impl Serial {
    /// Stands for the root disk, so no data disk may have it.
    pub const ROOT: &str = "root";
}

/// A secret, user-data or Ignition text. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sensitive(String);

impl Sensitive {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder_or_pass_for_a_flag() {
        for text in ["", "..", "a/b", "-a", "a b", "a\0", "<a>"] {
            assert!(text.parse::<PlainName>().is_err(), "{text}");
        }
    }

    #[test]
    fn every_name_of_a_domain_has_a_plain_form_of_its_own() {
        let long = "é".repeat(120);
        let names = [
            "dev",
            "Home Assistant",
            "Home  Assistant",
            "..",
            "-a",
            "a\tb",
            "仮想",
            &long,
        ];
        let plain = names.map(|text| text.parse::<Name>().unwrap().to_plain());
        assert_eq!(&*plain[0], "dev");
        assert!(plain[1].starts_with("Home-Assistant-"), "{}", plain[1]);
        assert!(plain.iter().all(|name| name.parse::<PlainName>().is_ok()), "{plain:?}");
        assert_eq!(std::collections::BTreeSet::from_iter(&plain).len(), names.len());
        for text in ["", "a/b", "a\nb", "a\0"] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_long_serial_is_refused_not_cut() {
        assert!("a".repeat(20).parse::<Serial>().is_ok());
        assert!("a".repeat(21).parse::<Serial>().is_err());
    }

    #[test]
    fn a_path_has_one_spelling_and_is_compared_by_components() {
        let path = |text: &str| text.parse::<HostPath>();
        assert_eq!(path("/mnt//ssd/./a/"), path("/mnt/ssd/a"));
        let paths = ["/", "/mnt", "/mnt/ssd/", "/mnt/ssd2/a", "/mnt/ssd/a", "/m"].map(|text| path(text).unwrap());
        for (inner, folder) in paths
            .iter()
            .flat_map(|inner| paths.iter().map(move |folder| (inner, folder)))
        {
            assert_eq!(
                inner.is_under(folder),
                inner.as_path().starts_with(folder),
                "{inner} in {folder}"
            );
        }
        for text in ["a", "/mnt/../etc", "/a\nb"] {
            assert!(path(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_mac_is_unicast_and_in_lower_case() {
        assert_eq!(&*"52-54-00-AB-00-01".parse::<Mac>().unwrap(), "52:54:00:ab:00:01");
        assert!("53:54:00:ab:00:01".parse::<Mac>().is_err());
        assert!(Mac::derived("seed").parse::<Mac>().is_ok());
    }
}
