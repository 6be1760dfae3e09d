//! The whole command line. Its help texts are also the man pages and docs/cli.md.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use hostler_core::names::Name;
use hostler_core::text::printable;

use crate::args::{
    Backup, Certs, Console, Disk, Globals, History, Host, Image, Iso, List, Logs, Snapshot, Top, examples, overview,
    policy,
};
use crate::failure::{Exit, Failure};
use crate::guest;
use crate::input::secrets;
use crate::verbs::Verb;

/// Runs virtual-machine workspaces on a libvirt host, through its agent hostlerd
#[derive(Parser)]
#[command(name = "hostler", version, max_term_width = 120, after_help = overview())]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub globals: Globals,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Verb(Verb),
    #[command(flatten)]
    Guest(guest::Command),
    /// Capture a workspace at one instant, and return to it
    #[command(subcommand, after_help = examples(&["hostler snapshot create dev before-upgrade", "hostler snapshot ls dev"]))]
    Snapshot(Snapshot),

    /// Keep copies of workspaces in a folder on this machine, and restore them on any host
    #[command(subcommand, after_help = examples(&["hostler backup create dev /backups", "hostler backup ls /backups"]))]
    Backup(Backup),

    /// Manage the ISO catalogue and the workspaces' CD drives
    #[command(subcommand, after_help = examples(&["hostler iso put installer ./debian.iso", "hostler iso ls"]))]
    Iso(Iso),
    /// Manage the store of root images
    #[command(subcommand, after_help = examples(&["hostler image put debian ./debian.qcow2", "hostler image ls"]))]
    Image(Image),
    /// Show a workspace: its state, addresses, display, disks, snapshots, drift and pending changes
    #[command(after_help = examples(&["hostler get dev", "hostler get dev --json | jq -r .workspace.state"]))]
    Get {
        /// The workspace
        name: Name,
    },
    #[command(visible_alias = "ls")]
    List(List),
    Top(Top),
    /// See what uses the host's storage
    #[command(subcommand, after_help = examples(&["hostler disk ls"]))]
    Disk(Disk),
    History(History),
    /// Print what happens on the host as it happens, until interrupted
    #[command(after_help = examples(&["hostler events", "hostler events dev --json", "hostler events --after 0"]))]
    Events {
        /// Only this workspace's events
        name: Option<Name>,
        /// Begin after the event with this sequence number, which --json shows, and go on across lost connections. With
        /// 0, begin with the oldest event that the agent has
        #[arg(long, value_name = "SEQUENCE")]
        after: Option<u64>,
    },
    Logs(Logs),
    Console(Console),
    /// Follow an operation to its end, and exit as its own command would have
    #[command(after_help = examples(&["hostler wait build-42"]))]
    Wait {
        /// The operation's id, or its request id
        id: String,
    },
    /// Stop an operation and take back what can be taken back
    ///
    /// Returns when the operation has ended. Exits with 1 if it left the workspace in need of repair.
    #[command(after_help = examples(&["hostler cancel build-42"]))]
    Cancel {
        /// The operation's id, or its request id
        id: String,
    },
    /// Look at the host, and take all its workspaces down or bring them back
    #[command(subcommand, after_help = examples(&["hostler host info", "hostler host drain", "hostler host resume"]))]
    Host(Host),
    /// Write, test and roll out rules and plugins
    #[command(subcommand, after_help = examples(&["hostler policy list", "hostler policy reload"]))]
    Policy(policy::Command),
    Certs(Certs),
    /// Print a shell's completion script
    ///
    /// In bash, zsh and fish it also completes the names of workspaces.
    #[command(after_help = examples(&["hostler completions bash > ~/.local/share/bash-completion/completions/hostler"]))]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
        /// For the script itself: print the names that could end this command line
        #[arg(long, hide = true, value_name = "LINE")]
        names_for: Option<String>,
    },
    /// Write the man pages and the Markdown reference
    #[command(hide = true, arg_required_else_help = true)]
    #[command(after_help = examples(&["hostler manual --man target/man --markdown docs/cli.md"]))]
    Manual {
        /// The folder for the man pages
        #[arg(long, value_name = "DIR")]
        man: Option<PathBuf>,
        /// The file for the reference
        #[arg(long, value_name = "FILE")]
        markdown: Option<PathBuf>,
    },
}

/// Parses the command line, or exits with help or a usage error.
pub fn parse(words: Vec<OsString>) -> Result<Cli, Failure> {
    let error = match Cli::try_parse_from(&words) {
        Ok(cli) => return Ok(cli),
        Err(error) => error,
    };
    // Help and the version also come as errors, which are meant for standard output.
    if !error.use_stderr() {
        error.exit();
    }
    let exit = exit_for_misuse(&words);
    keep_quiet_about_secrets(&words).map_err(|failure| failure.with_exit(exit))?;
    if let Some(message) = escaped_message(&error, &words) {
        return Err(Failure::new(exit, message));
    }
    // With nobody there to read it, the exit code still counts.
    let _ = error.print();
    std::process::exit(exit as i32)
}

fn exit_for_misuse(words: &[OsString]) -> Exit {
    let understood = Cli::command().ignore_errors(true).try_get_matches_from(words);
    let command = understood.as_ref().ok().and_then(|matches| matches.subcommand_name());
    command.and_then(guest::exit_for_own_failures).unwrap_or(Exit::Usage)
}

/// clap quotes a word as it is, and a terminal would act on its escapes. If a word has any, this is a safe message.
fn escaped_message(error: &clap::Error, words: &[OsString]) -> Option<String> {
    let unsafe_words: Vec<_> = words
        .iter()
        .map(|word| word.to_string_lossy())
        .filter(|word| printable(word) != *word)
        .collect();
    if unsafe_words.is_empty() {
        return None;
    }
    let mut text = error.to_string();
    // clap quotes the two halves of `--flag=value` apart.
    for part in unsafe_words.iter().flat_map(|word| word.split('=')) {
        text = text.replace(part, &printable(part));
    }
    let first_line = text.lines().next().unwrap_or_default();
    Some(first_line.trim_start_matches("error: ").to_owned())
}

/// clap quotes the word that it rejects, and after `--secret TOKEN value` or `--tls-key "$KEY"` that is a secret.
fn keep_quiet_about_secrets(words: &[OsString]) -> Result<(), Failure> {
    let mut words = words.iter().map(|word| word.to_string_lossy()).peekable();
    while let Some(word) = words.next() {
        let ssh_key = if word == "--ssh-key" {
            words.peek().map(|next| &**next)
        } else {
            word.strip_prefix("--ssh-key=")
        };
        if ssh_key.is_some_and(|value| value.contains("PRIVATE KEY-----")) {
            return Err(Failure::usage(
                "--ssh-key takes the path of a public key's file, such as ~/.ssh/id_ed25519.pub, and never a private key",
            ));
        }
        if word.contains("PRIVATE KEY-----") {
            return Err(Failure::usage(
                "every user can read a command line; put the key itself in HOSTLER_TLS_KEY",
            ));
        }
        let value = if word == "--secret" {
            words.peek().map(|next| &**next)
        } else {
            word.strip_prefix("--secret=")
        };
        value.map(secrets::Source::parse).transpose()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(line: &str) -> bool {
        Cli::try_parse_from(line.split_whitespace()).is_ok()
    }

    fn check_examples(command: &clap::Command) {
        let help = command
            .get_after_help()
            .or(command.get_after_long_help())
            .map(ToString::to_string);
        let help = help.unwrap_or_default();
        let lines: Vec<_> = help
            .lines()
            .filter_map(|line| line.find("hostler ").map(|at| &line[at..]))
            .collect();
        assert!(!lines.is_empty(), "`{}` has no example", command.get_name());
        for line in lines {
            assert!(accepts(line.split(['|', '>', '<', '#']).next().unwrap()), "{line}");
        }
        command.get_subcommands().for_each(check_examples);
    }

    #[test]
    fn a_rejected_word_is_shown_and_not_obeyed() {
        let failure = parse(["hostler", "get", "a\nb"].map(Into::into).to_vec())
            .err()
            .unwrap();
        assert!(
            failure.message.starts_with(r"invalid value 'a\nb'"),
            "{}",
            failure.message
        );
    }

    #[test]
    #[cfg(feature = "policy-tools")]
    fn every_released_command_and_flag_is_still_there() {
        hostler_gates::command_line(Cli::command()).assert_keeps_released("hostler.txt");
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        Cli::command().debug_assert();
        check_examples(&Cli::command());
    }

    #[test]
    fn flags_that_a_verb_does_not_take_or_that_contradict_are_rejected() {
        for line in [
            "get dev --dry-run",
            "label dev a=b --force",
            "attach-disk dev --serial s --size 1G --timeout 5s",
            "attach-disk dev --serial s --path /a",
            "attach-disk dev --serial s --size 1G --expect-fs-type xfs",
            "image put a b --force",
            "stop dev --force --never-force",
            "stop dev --timeout 30",
            "stop dev --expect-plan=",
            "detach-disk dev --serial s --never-force",
            "delete dev --delete-disks --keep-disks",
            "rebuild dev --image-sha256 0000000000000000000000000000000000000000000000000000000000000000",
            "start dev --memory 4",
            "stop",
            "stop --selector=",
            "stop dev -l team=data",
            "stop dev --all",
            "restart --all -l team=data",
        ] {
            assert!(!accepts(&format!("hostler {line}")), "{line}");
        }
    }

    #[test]
    fn a_private_key_after_ssh_key_is_not_taken_for_a_tls_key() {
        let key = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2";
        let words = ["hostler", "start", "dev", "--ssh-key", key].map(OsString::from);
        let message = parse(words.to_vec()).err().unwrap().message;
        assert!(
            message.contains("id_ed25519.pub") && !message.contains("hunter2"),
            "{message}"
        );
    }

    #[test]
    fn a_usage_error_never_quotes_a_secret() {
        for line in [
            vec!["start", "dev", "--secret", "TOKEN", "hunter2"],
            vec!["start", "dev", "--secret=TOKEN=two", "hunter2"],
            vec!["list", "--tls-key", "-----BEGIN PRIVATE KEY-----\nhunter2"],
        ] {
            let words = ["hostler"]
                .into_iter()
                .chain(line)
                .map(OsString::from)
                .collect::<Vec<_>>();
            assert!(
                !keep_quiet_about_secrets(&words)
                    .unwrap_err()
                    .message
                    .contains("hunter2")
            );
        }
    }
}
