//! The man pages and shell completions that a package ships, generated from the command line's definition.

use std::path::Path;

use clap::Command;
use clap_complete::Shell;

pub fn write(command: Command, man: &Path, completions: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(man)?;
    std::fs::create_dir_all(completions)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut command.clone(), "hostlerd", completions)?;
    }
    clap_mangen::generate_to(command, man)
}
