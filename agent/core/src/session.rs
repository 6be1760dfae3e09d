//! Sessions: the ways into a running guest. A session changes nothing on the host, so it has no steps. It is put to
//! `admit` and entered in the history all the same.

use std::fmt;
use std::num::NonZeroU16;

use crate::domain::{Definition, State};
use crate::effect::{Effect, EffectKind};
use crate::limits;
use crate::names::{Digest, Line, LoginName, Name};
use crate::observed::ObservedWorkspace;
use crate::problem::{Invalid, Problem, SubjectKind};
use crate::record::{Origin, Record};
use crate::remedy::CommandLine;
use crate::request::Verb;

/// What a caller wants of a guest.
#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    Console,
    Port(NonZeroU16),
    /// The program alone. Its arguments may hold secrets, so neither policy nor the history learns them.
    Run(Line),
    Read(Line),
    Write(Line),
}

impl Access {
    pub fn verb(&self) -> Verb {
        match self {
            Self::Console => Verb::Console,
            Self::Port(_) => Verb::Forward,
            Self::Run(_) => Verb::Exec,
            Self::Read(_) | Self::Write(_) => Verb::Cp,
        }
    }

    pub fn effect(&self, workspace: &Name) -> Effect {
        let (subject, after) = match self {
            Self::Console => ("console", None),
            Self::Port(port) => ("port", Some(port.to_string())),
            Self::Run(program) => ("run", Some(program.to_string())),
            Self::Read(path) => ("read", Some(path.to_string())),
            Self::Write(path) => ("write", Some(path.to_string())),
        };
        Effect {
            workspace: Some(workspace.clone()),
            after,
            ..Effect::new(EffectKind::Access, subject)
        }
    }
}

/// It completes "the caller may ...".
impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Console => f.write_str("join the serial console"),
            Self::Port(port) => write!(f, "connect to port {port}"),
            Self::Run(program) => write!(f, "run {program}"),
            Self::Read(path) => write!(f, "read {path}"),
            Self::Write(path) => write!(f, "write {path}"),
        }
    }
}

/// A program to run in a guest. It has no `Debug`, since its arguments and its input may hold secrets.
pub struct GuestCommand {
    pub program: Line,
    pub arguments: Vec<String>,
    pub input: Vec<u8>,
}

impl GuestCommand {
    /// `words` are the program and then its arguments.
    pub fn new(words: Vec<String>, input: Vec<u8>) -> Result<Self, Invalid> {
        limits::count("command", words.len(), limits::EXEC_WORDS)?;
        let bytes: usize = words.iter().map(String::len).sum();
        limits::size("command", bytes as u64, limits::EXEC_COMMAND)?;
        limits::size("stdin", input.len() as u64, limits::EXEC_INPUT)?;
        if words.iter().any(|word| word.contains('\0')) {
            return Err(Invalid::new("command: no program can be given a NUL character"));
        }
        let mut words = words.into_iter();
        let program = words.next().unwrap_or_default();
        if program.is_empty() || program.starts_with('-') {
            return Err(Invalid::new("command: it must begin with the name of a program"));
        }
        Ok(Self {
            program: program.parse().map_err(|invalid: Invalid| invalid.at("command"))?,
            arguments: words.collect(),
            input,
        })
    }
}

/// The guest agent has no folder that a caller could know of, so a path in a guest is absolute.
pub fn guest_path(text: &str) -> Result<Line, Invalid> {
    if !text.starts_with('/') {
        return Err(Invalid::new(format!("{text:?} is not an absolute path in the guest")));
    }
    text.parse()
}

/// The definition of the guest, if it is the workspace's own and its state lets the caller in.
pub fn live_guest<'a>(
    access: &Access,
    record: &Record,
    observed: &'a ObservedWorkspace,
) -> Result<&'a Definition, Problem> {
    let (name, state) = (&record.name, observed.state());
    let lets_in = match access {
        Access::Console => state.is_active(),
        _ => state == State::Running,
    };
    let Some(live) = observed.live().filter(|_| lets_in) else {
        return Err(is_down(access, name, state).about(SubjectKind::Workspace, name));
    };
    if record.origin == Origin::Managed && record.uuid != live.uuid {
        let why = format!("the domain `{name}` is not the one that Hostler made");
        return Err(Problem::wrong_state(why).about(SubjectKind::Workspace, name));
    }
    // A pattern that adopts the new name must not open the guest of the workspace that had the old one.
    if observed.former_record().is_some() {
        let problem = Problem::wrong_state(format!("the domain `{name}` is a workspace that has been renamed"));
        return Err(problem.advise(CommandLine::hostler("adopt", name, &[]), |adopt| {
            format!("{adopt} moves it to this name")
        }));
    }
    Ok(live)
}

fn is_down(access: &Access, name: &Name, state: State) -> Problem {
    if *access == Access::Console {
        let logs = CommandLine::hostler("logs", name, &[]);
        return Problem::wrong_state(format!("`{name}` is {state}; start it first, or see {logs}"));
    }
    let start = CommandLine::hostler("start", name, &[]);
    Problem::wrong_state(format!("`{name}` is {state}")).advise(start, |start| format!("run {start} first"))
}

/// Tells one installed system from another. It stays the same for as long as the guest's SSH host keys should.
pub fn root_id(record: &Record) -> Digest {
    let instance = record.root.as_ref().and_then(|root| root.instance_id.as_deref());
    Digest::of(format!("{} {}", record.uuid, instance.unwrap_or_default()))
}

/// As whom to log in to the guest, if that is known.
pub fn default_user(record: &Record) -> Option<LoginName> {
    let root = record.root.as_ref()?;
    // Flatcar and Fedora CoreOS have this one.
    let of_ignition = root.ignition.as_ref().and_then(|_| "core".parse().ok());
    record.user().cloned().or(of_ignition)
}

/// One caller's wish to enter one guest.
pub struct Visit<'a> {
    pub access: &'a Access,
    pub record: &'a Record,
    pub live: &'a Definition,
    pub state: State,
    pub caller: &'a str,
    /// Milliseconds since the Unix epoch.
    pub time: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(words: &[&str], input: usize) -> String {
        let words = words.iter().map(ToString::to_string).collect();
        GuestCommand::new(words, vec![0; input]).err().unwrap().to_string()
    }

    #[test]
    fn a_command_that_no_guest_could_run_is_refused_without_quoting_its_arguments() {
        assert!(refusal(&[], 0).contains("name of a program"));
        assert!(refusal(&["-a", "sh"], 0).contains("name of a program"));
        assert!(refusal(&["cat"], limits::EXEC_INPUT.0 as usize + 1).contains("over the limit"));
        assert!(refusal(&["echo", &"x".repeat(limits::EXEC_COMMAND.0 as usize)], 0).contains("over the limit"));
        let with_nul = refusal(&["echo", "hunter2\0"], 0);
        assert!(with_nul.contains("NUL") && !with_nul.contains("hunter2"));
    }
}
