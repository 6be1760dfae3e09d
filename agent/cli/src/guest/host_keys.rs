//! The file in which ssh remembers a workspace's host keys.
//!
//! Each workspace has its own, whose first line names the root that the keys belong to. ssh takes the first key that it
//! sees, which has come through the agent, and from then on refuses any other. Only a new root empties the file.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hostler_core::names::Digest;

use crate::failure::{Exit, Failure};

/// Where the file for this host name is.
pub fn file_of(host_name: &str) -> Result<PathBuf, Failure> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = state.filter(|folder| folder.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let state = state.ok_or_else(|| Failure::usage("there is no folder for the guests' host keys; set HOME"))?;
    Ok(state.join("hostler-ssh").join(host_name))
}

/// Forgets the keys in `file`, unless they belong to this root.
pub fn keep_only_those_of(root_id: &str, file: &Path) -> Result<(), Failure> {
    let root_id: Digest = root_id.parse()?;
    let heading = format!("# The host keys of the root {root_id}\n");
    let result = match fs::read(file) {
        Ok(known) if known.starts_with(heading.as_bytes()) => Ok(()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        Ok(_) | Err(_) => replace(file, &heading),
    };
    result.map_err(|error| {
        let message = format!("cannot keep the guest's host keys in {}: {error}", file.display());
        Failure::new(Exit::Failed, message)
    })
}

fn replace(file: &Path, text: &str) -> io::Result<()> {
    let folder = file.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    temporary.write_all(text.as_bytes())?;
    temporary.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_kept_until_the_root_is_another() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("new/dev");
        let [old, new] = ["old", "new"].map(|root| Digest::of(root).to_string());
        keep_only_those_of(&old, &file).unwrap();
        let with_key = fs::read_to_string(&file).unwrap() + "dev ssh-ed25519 AAAA\n";
        fs::write(&file, &with_key).unwrap();

        keep_only_those_of(&old, &file).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), with_key);
        keep_only_those_of(&new, &file).unwrap();
        assert!(!fs::read_to_string(&file).unwrap().contains("ssh-ed25519"));
    }
}
