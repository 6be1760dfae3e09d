//! Reads the files that `--ssh-key` names.

use std::path::Path;

use hostler_core::problem::Invalid;
use hostler_core::spec::SshKey;
use hostler_core::text::{self, printable};
use hostler_core::units::Size;

use super::limited;

const LARGEST_FILE: Size = Size::mib(1);

/// The public keys in a `.pub` or an `authorized_keys` file, each as a line for the spec's `ssh_keys`.
pub fn read(path: &Path) -> Result<Vec<String>, Invalid> {
    let name = path.to_string_lossy();
    // `--ssh-key "$(cat FILE)"` is a common slip, and the messages below would show what the file holds.
    if name.contains('\n') || name.contains("PRIVATE KEY") || name.parse::<SshKey>().is_ok() {
        return Err(Invalid::new(
            "--ssh-key takes the path of a public key's file, such as ~/.ssh/id_ed25519.pub, and not the key itself",
        ));
    }
    let keys = keys_in(path).map_err(|invalid| invalid.at(&format!("--ssh-key {}", printable(&name))))?;
    Ok(keys.iter().map(ToString::to_string).collect())
}

fn keys_in(path: &Path) -> Result<Vec<SshKey>, Invalid> {
    let bytes =
        limited::read_file(path, LARGEST_FILE).map_err(|error| Invalid::new(format!("cannot read it: {error}")))?;
    SshKey::all_in(&text::decode(&bytes)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGMNhvKVoHg3MQv4F+WKyRh2v7RXmfz2QLD36fjjCI4j renée@laptop";

    fn read_bytes(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, Invalid> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path())
    }

    #[test]
    fn a_file_is_read_as_notepad_and_powershell_save_it() {
        let windows = format!("\u{feff}# my key\r\n{KEY}\r\n");
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [KEY.as_bytes(), windows.as_bytes(), &utf16] {
            assert_eq!(read_bytes(bytes).unwrap(), [KEY]);
        }
    }

    #[test]
    fn a_private_key_is_refused_and_never_shown_whether_in_the_file_or_in_place_of_its_path() {
        let private = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----\n";
        let in_file = read_bytes(private).unwrap_err().to_string();
        assert!(
            in_file.contains("a private key") && !in_file.contains("hunter2"),
            "{in_file}"
        );
        for slip in [private, KEY] {
            let message = read(Path::new(slip)).unwrap_err().to_string();
            assert!(message.ends_with("not the key itself"), "{message}");
        }
    }

    #[test]
    fn a_missing_file_and_an_endless_one_are_named() {
        for (path, cause) in [("/nonexistent/id.pub", "No such file"), ("/dev/zero", "over the limit")] {
            let message = read(Path::new(path)).unwrap_err().to_string();
            assert!(message.contains(path) && message.contains(cause), "{message}");
        }
    }
}
