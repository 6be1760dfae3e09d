//! Reads the values that `--secret` names.
//!
//! No error shows anything to the right of the key: `TOKEN=value` and `TOKEN=env:$TOKEN` are common slips. Nor does it
//! show the key of a malformed argument, which may be the front of a base64 value.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use hostler_core::limits;
use hostler_core::names::SecretName;
use hostler_core::problem::Invalid;

use super::limited;

pub enum Source<'a> {
    Variable(&'a str),
    File(&'a Path),
}

impl<'a> Source<'a> {
    pub fn parse(argument: &'a str) -> Result<(SecretName, Self), Invalid> {
        let (key, source) = argument.split_once('=').unwrap_or_default();
        let source = match source.split_once(':') {
            Some(("env", variable)) => Self::Variable(variable),
            Some(("file", path)) => Self::File(Path::new(path)),
            _ => {
                return Err(Invalid::new(
                    "--secret takes KEY=env:VARIABLE or KEY=file:PATH, and never the value itself, \
                     since every user can read a command line",
                ));
            }
        };
        Ok((key.parse().map_err(|invalid: Invalid| invalid.at("--secret"))?, source))
    }

    fn read(&self, variable: &impl Fn(&str) -> Option<OsString>) -> Result<String, String> {
        let bytes = match self {
            Self::Variable(name) => variable(name)
                .ok_or("the variable is not set; export it, and write its name after `env:` without a `$`")?
                .into_vec(),
            Self::File(path) => {
                limited::read_file(path, limits::SECRETS).map_err(|error| format!("cannot read the file: {error}"))?
            }
        };
        String::from_utf8(bytes).map_err(|_| "the value is not UTF-8 text; encode it, for example as base64".into())
    }
}

/// The secrets by key, each exactly as its source holds it.
pub fn read(
    arguments: &[String],
    variable: impl Fn(&str) -> Option<OsString>,
) -> Result<BTreeMap<String, String>, Invalid> {
    limits::count("secrets", arguments.len(), limits::SECRET_COUNT)?;
    let mut secrets = BTreeMap::new();
    for argument in arguments {
        let (key, source) = Source::parse(argument)?;
        let bad = |why: String| Invalid::new(format!("--secret {key}: {why}"));
        if secrets
            .insert(key.to_string(), source.read(&variable).map_err(bad)?)
            .is_some()
        {
            return Err(bad("it is given twice".into()));
        }
    }
    limits::size(
        "the secrets",
        secrets.values().map(|value| value.len() as u64).sum(),
        limits::SECRETS,
    )?;
    Ok(secrets)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_one_by_one(arguments: &[&str]) -> Result<BTreeMap<String, String>, Invalid> {
        let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
        read(&arguments, |name| (name == "SET").then(|| " a=b\n".into()))
    }

    #[test]
    fn values_arrive_byte_for_byte() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "line\r\n").unwrap();
        let secrets = read_one_by_one(&["A=env:SET", &format!("B=file:{}", file.path().display())]).unwrap();
        assert_eq!(
            secrets,
            [("A".into(), " a=b\n".into()), ("B".into(), "line\r\n".into())].into()
        );
    }

    #[test]
    fn no_slip_is_echoed() {
        for slip in [
            "K=hunter2",
            "hunter2",
            "hunter2==",
            "K=env:hunter2",
            "K=file:hunter2",
            "K=hunter2:x",
            "=hunter2",
        ] {
            let message = read_one_by_one(&[slip]).unwrap_err().to_string();
            assert!(
                message.contains("--secret") && !message.contains("hunter2"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_repeated_key_and_an_endless_file_are_refused() {
        assert!(
            read_one_by_one(&["A=env:SET", "A=env:SET"])
                .unwrap_err()
                .to_string()
                .contains("twice")
        );
        assert!(
            read_one_by_one(&["A=file:/dev/zero"])
                .unwrap_err()
                .to_string()
                .contains("limit")
        );
    }
}
