//! One end of a copy: a file of this machine, or one in a guest.

use std::path::PathBuf;
use std::str::FromStr;

use hostler_core::names::{Line, Name};
use hostler_core::problem::Invalid;
use hostler_core::session::guest_path;

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Local(PathBuf),
    Guest(Name, Line),
}

impl FromStr for Location {
    type Err = Invalid;

    /// As with scp, a colon that comes before every slash ends the name of a workspace.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text == "-" {
            return Err(Invalid::new(
                "`cp` copies files, and no streams; write ./- for a file of that name",
            ));
        }
        let before_slash = text.split('/').next().unwrap_or_default();
        // The name of an adopted domain may have a colon too.
        let Some(colon) = before_slash.rfind(':') else {
            return Ok(Self::Local(text.into()));
        };
        let (name, path) = (&text[..colon], &text[colon + 1..]);
        let path = guest_path(path).map_err(|invalid| {
            Invalid::new(format!(
                "{invalid}; write NAME:/PATH, or put ./ before a local name that has a colon"
            ))
        })?;
        Ok(Self::Guest(name.parse()?, path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_before_the_first_slash_names_a_workspace() {
        let guest = |name: &str, path: &str| Location::Guest(name.parse().unwrap(), path.parse().unwrap());
        assert_eq!("dev:/a b/c:d".parse(), Ok(guest("dev", "/a b/c:d")));
        assert_eq!("Home: two:/é".parse(), Ok(guest("Home: two", "/é")));
        for local in ["notes", "./10:30.log", "/tmp/dev:/x"] {
            assert_eq!(local.parse(), Ok(Location::Local(local.into())));
        }
        for unclear in ["-", "dev:", "dev:notes", "dev:~/notes", ":/notes", "10:30.log"] {
            assert!(unclear.parse::<Location>().is_err(), "{unclear}");
        }
    }
}
