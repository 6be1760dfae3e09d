//! What a caller can do about a problem, as data that a program can act on.

use std::fmt;

use super::keywords::keywords;

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    /// Run this command, and then repeat the request if it is still needed.
    Run(CommandLine),
    /// Repeat the request with one of these changes.
    Retry(Vec<Choice>),
}

/// A whole command, with the real names in it. It is shown between backticks, quoted for a POSIX shell.
#[derive(Clone, Debug, PartialEq)]
pub struct CommandLine {
    /// The program, and then its arguments.
    pub words: Vec<String>,
}

impl CommandLine {
    pub fn new(program: &str, arguments: &[&str]) -> Self {
        let words = [program].into_iter().chain(arguments.iter().copied());
        Self {
            words: words.map(str::to_owned).collect(),
        }
    }

    /// A command about one workspace. `verb` is one word or two, as in `iso eject`. `rest` has its flags last.
    pub fn hostler(verb: &str, workspace: &str, rest: &[&str]) -> Self {
        let mut arguments: Vec<&str> = verb.split(' ').collect();
        if workspace.starts_with('-') {
            let first_flag = rest.iter().position(|word| word.starts_with("--"));
            let (operands, flags) = rest.split_at(first_flag.unwrap_or(rest.len()));
            arguments.extend(flags);
            arguments.extend(["--", workspace]);
            arguments.extend(operands);
        } else {
            arguments.push(workspace);
            arguments.extend(rest);
        }
        Self::new("hostler", &arguments)
    }

    pub fn virsh(arguments: &[&str]) -> Self {
        Self::new("virsh", arguments)
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoter = shlex::Quoter::new().allow_nul(true);
        let line = quoter.join(self.words.iter().map(String::as_str));
        write!(f, "`{}`", line.map_err(|_| fmt::Error)?)
    }
}

keywords! {
    /// A field of a request that a remedy may change, as the proto spells it.
    RequestField {
        MaxDisruption = "max_disruption",
        Force = "force",
        NextBoot = "next_boot",
        DeleteDisk = "delete_disk",
        DeleteDisks = "delete_disks",
        KeepDisks = "keep_disks",
        Target = "target",
        DiskFormat = "disk.format",
        External = "external",
    }
}

/// One change to a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub field: RequestField,
    /// As the command line writes it: `true`, `false` or a word such as `shutdown`.
    pub value: String,
}

impl Choice {
    pub fn new(field: RequestField, value: impl ToString) -> Self {
        Self {
            field,
            value: value.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_shown_so_that_a_shell_reads_the_same_words() {
        let command = CommandLine::new("mkdir", &["-p", "/srv/my disks/$HOME;x"]);
        let shown = command.to_string();
        assert_eq!(shlex::split(shown.trim_matches('`')), Some(command.words));
    }

    #[test]
    fn a_name_cannot_pass_for_a_flag() {
        let shown = |name| CommandLine::hostler("stop", name, &["--force"]).to_string();
        assert_eq!(shown("dev"), "`hostler stop dev --force`");
        assert_eq!(shown("-old one"), "`hostler stop --force -- '-old one'`");
        let insert = CommandLine::hostler("iso insert", "-n", &["tools", "--target", "sdm"]);
        assert_eq!(insert.to_string(), "`hostler iso insert --target sdm -- -n tools`");
    }
}
