//! Paths as other tools write them. libvirt takes any text for one, and Hostler's own [`HostPath`] does not.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::names::HostPath;

/// Where odd paths lead. One that the host could not follow is left out, and stays unknown.
pub type FollowedPaths = BTreeMap<OddPath, HostPath>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WrittenPath {
    Plain(HostPath),
    Odd(OddPath),
}

/// A path that is relative, or has `..` or a control character in it. Its text does not tell which file it names,
/// since the folder before a `..` may be a symlink.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OddPath(Arc<str>);

impl WrittenPath {
    /// `None` for the empty text, which names no file.
    pub fn of(text: &str) -> Option<Self> {
        if text.is_empty() {
            return None;
        }
        Some(match text.parse() {
            Ok(path) => Self::Plain(path),
            Err(_) => Self::Odd(OddPath(text.into())),
        })
    }

    /// The path itself, or for an odd one the nearest that its text gives.
    pub fn by_text(&self) -> HostPath {
        match self {
            Self::Plain(path) => path.clone(),
            Self::Odd(odd) => odd.by_text(),
        }
    }
}

impl OddPath {
    /// What QEMU opens. libvirt runs it in the root folder.
    pub fn absolute(&self) -> PathBuf {
        Path::new("/").join(&*self.0)
    }

    /// Where it would lead if there were no symlinks, with control characters spelled out. It serves to name the file
    /// in a message, and as a last resort to compare it.
    pub fn by_text(&self) -> HostPath {
        let mut path = PathBuf::from("/");
        for component in self.absolute().components() {
            match component {
                Component::Normal(name) => path.push(spelled_out(&name.to_string_lossy())),
                Component::ParentDir => {
                    path.pop();
                }
                Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
            }
        }
        HostPath::restore(&path.to_string_lossy()).expect("it is absolute, with no `..` and no control character")
    }
}

impl fmt::Display for OddPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&spelled_out(&self.0))
    }
}

fn spelled_out(text: &str) -> String {
    let mut spelled = String::new();
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') {
            spelled.extend(character.escape_default());
        } else {
            spelled.push(character);
        }
    }
    spelled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_empty_text_names_no_file() {
        for (text, is_odd, by_text) in [
            ("/x//db.raw", false, "/x/db.raw"),
            ("/x/sub/../db.raw", true, "/x/db.raw"),
            ("/../..", true, "/"),
            ("x/db.raw", true, "/x/db.raw"),
            ("/x/a\nb", true, "/x/a\\nb"),
        ] {
            let path = WrittenPath::of(text).unwrap();
            assert_eq!(matches!(path, WrittenPath::Odd(_)), is_odd, "{text}");
            assert_eq!(&*path.by_text(), by_text);
        }
        assert_eq!(WrittenPath::of(""), None);
    }
}
