//! cloud-init's progress in one boot, and what went wrong in it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

const MOST_FAILURES: usize = 8;
const LONGEST_MODULE_NAME: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub phase: Phase,
    pub failures: Failures,
    /// It has logged warnings, for which `cloud-init status` exits with 2.
    pub is_degraded: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// There is no sign of it.
    #[default]
    Silent,
    /// It found no seed at this boot, or was turned off.
    Disabled,
    Running,
    /// Its process has not exited yet, or the guest is going down.
    Ending,
    Finished,
}

/// Why the guest agent does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoAnswer {
    #[error("no guest agent answers")]
    NoAgent,
    #[error("the guest agent has {0} disabled")]
    Disabled(&'static str),
    /// cloud-init has not begun, the guest has no shell, or SELinux confines the guest agent.
    #[error("the guest agent sees no status of cloud-init")]
    CannotSee,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Failure {
    Module(String),
    NoDatasource,
    UserData,
    /// A whole stage failed, or an error names no module.
    Other,
    UnreadableResult,
}

impl Failure {
    /// The failure of the module with this name. Text that is no module's name is dropped.
    pub fn of_module(name: &str) -> Self {
        let is_of_a_name = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
        if (1..=LONGEST_MODULE_NAME).contains(&name.len()) && name.bytes().all(is_of_a_name) {
            Self::Module(name.to_owned())
        } else {
            Self::Other
        }
    }

    /// The errors that belong to no module. cloud-init words them alike on the console and in its result.
    pub(super) fn of_message(message: &str) -> Option<Self> {
        if message.contains("No instance datasource found") || message.contains(", no datasource found!") {
            Some(Self::NoDatasource)
        } else if message.contains("Consuming user data failed!") {
            Some(Self::UserData)
        } else {
            None
        }
    }

    /// Reads one error of the result. That of a module is a Python tuple, such as `('bootcmd', OSError(...))`.
    fn of_result_entry(entry: &str) -> Self {
        match entry.strip_prefix("('").and_then(|rest| rest.split_once("', ")) {
            Some((name, _)) => Self::of_module(name),
            None => Self::of_message(entry).unwrap_or(Self::Other),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Module(name) => write!(f, "the module {name} failed"),
            Self::NoDatasource => f.write_str("it found no datasource"),
            Self::UserData => f.write_str("it could not use the user-data"),
            Self::Other => f.write_str("a stage failed"),
            Self::UnreadableResult => f.write_str("its result cannot be read"),
        }
    }
}

/// The first few distinct failures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failures(BTreeSet<Failure>);

#[derive(Deserialize)]
struct ResultFile {
    v1: ResultV1,
}

#[derive(Deserialize)]
struct ResultV1 {
    #[serde(default)]
    errors: Vec<String>,
}

impl Failures {
    /// Reads `/run/cloud-init/result.json`.
    pub fn of_result(json: &[u8]) -> Self {
        let mut failures = Self::default();
        match serde_json::from_slice::<ResultFile>(json) {
            Ok(result) => failures.add(result.v1.errors.iter().map(|entry| Failure::of_result_entry(entry))),
            Err(_) => failures.add([Failure::UnreadableResult]),
        }
        failures
    }

    pub fn add(&mut self, failures: impl IntoIterator<Item = Failure>) {
        for failure in failures {
            if self.0.len() < MOST_FAILURES {
                self.0.insert(failure);
            }
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        self.add(other.0.iter().cloned());
    }

    #[must_use]
    pub fn only_of_modules(mut self) -> Self {
        self.0.retain(|failure| matches!(failure, Failure::Module(_)));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each: Vec<String> = self.0.iter().map(Failure::to_string).collect();
        f.write_str(&each.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn summary(errors: &[&str]) -> String {
        let result = json!({ "v1": { "datasource": "DataSourceNoCloud", "errors": errors } });
        Failures::of_result(result.to_string().as_bytes()).to_string()
    }

    #[test]
    fn a_result_gives_the_names_of_modules_and_none_of_what_they_quote() {
        assert_eq!(summary(&[]), "");
        let errors = [
            "('scripts_user', RuntimeError('Runparts: 1 failures (runcmd) in 1 attempted commands'))",
            "('bootcmd', ProcessExecutionError(\"Command: ['login', 'hunter2']\"))",
            "('bootcmd', OSError('hunter2'))",
            "No instance datasource found.",
            "Consuming user data failed!",
            "could not parse hunter2",
        ];
        assert_eq!(
            summary(&errors),
            "the module bootcmd failed, the module scripts_user failed, it found no datasource, \
             it could not use the user-data, a stage failed"
        );
    }

    #[test]
    fn what_a_guest_says_is_bounded_and_printable() {
        for name in ["", "\x1b[2J", "two words", "Hunter2", &"a".repeat(41)] {
            assert_eq!(summary(&[&format!("('{name}', Error())")]), "a stage failed");
        }
        let many: Vec<String> = (0..1000).map(|number| format!("('m{number}', Error())")).collect();
        let many: Vec<&str> = many.iter().map(String::as_str).collect();
        assert_eq!(summary(&many).matches("failed").count(), MOST_FAILURES);
    }

    #[test]
    fn a_result_that_cannot_be_read_is_not_a_clean_one() {
        for json in ["", r#"{"v1": {"errors": ["cut sh"#, "[]"] {
            let failures = Failures::of_result(json.as_bytes());
            assert_eq!(failures.to_string(), "its result cannot be read");
        }
    }
}
