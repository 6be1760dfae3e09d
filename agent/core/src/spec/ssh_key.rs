//! A public key in OpenSSH's form. No error quotes its text, since people mistake a private key for a public one.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use crate::limits;
use crate::problem::Invalid;
use crate::units::serde_as_text;

/// One line of a `.pub` file: the type, the key in base64, and perhaps a comment, with single spaces between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshKey {
    line: String,
    blob: Vec<u8>,
}

impl SshKey {
    /// Reads a `.pub` file, or an `authorized_keys` file. Blank lines, comments and repeats are left out.
    pub fn all_in(text: &str) -> Result<Vec<Self>, Invalid> {
        check_is_no_other_format(text)?;
        let text = text.replace("\r\n", "\n");
        let mut keys: Vec<Self> = Vec::new();
        for (index, line) in text.split(['\n', '\r']).enumerate() {
            let line = trimmed(line);
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let key: Self = line
                .parse()
                .map_err(|invalid: Invalid| invalid.at(&format!("line {}", index + 1)))?;
            if !keys.iter().any(|earlier| earlier.is_same_key(&key)) {
                keys.push(key);
            }
            limits::count("keys", keys.len(), limits::SSH_KEYS)?;
        }
        if keys.is_empty() {
            return Err(Invalid::new("it holds no key"));
        }
        Ok(keys)
    }

    /// As `ssh-keygen -l` shows it.
    pub fn fingerprint(&self) -> String {
        format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(&self.blob)))
    }

    /// The fingerprints as a list, or `None` for no keys.
    pub fn fingerprints(keys: &[Self]) -> Option<String> {
        let fingerprints: Vec<String> = keys.iter().map(Self::fingerprint).collect();
        (!keys.is_empty()).then(|| fingerprints.join(", "))
    }

    /// Whether the two lists let the same people in, whatever their order and their comments.
    pub fn are_same_keys(one: &[Self], other: &[Self]) -> bool {
        let is_among = |key: &Self, keys: &[Self]| keys.iter().any(|listed| listed.is_same_key(key));
        one.iter().all(|key| is_among(key, other)) && other.iter().all(|key| is_among(key, one))
    }

    fn is_same_key(&self, other: &Self) -> bool {
        self.blob == other.blob
    }
}

impl FromStr for SshKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        check_is_no_other_format(text)?;
        let text = trimmed(text);
        limits::size("the key", text.len() as u64, limits::SSH_KEY)?;
        if text.contains(['\n', '\r']) {
            return Err(Invalid::new(
                "it has several lines; give each key as one line of its own",
            ));
        }
        let words: Vec<&str> = text.split_whitespace().collect();
        let blob = match words[..] {
            [kind, encoded, ..] if is_key_type(kind) => decode(kind, encoded)?,
            _ => return Err(why_it_is_no_key(&words)),
        };
        // sshd would take a second key for a part of the comment.
        let mut in_comment = words[2..].windows(2);
        if in_comment.any(|pair| is_key_type(pair[0]) && pair[1].starts_with("AAAA")) {
            return Err(Invalid::new(
                "it has several keys; give each key as one line of its own",
            ));
        }
        let line = words.join(" ");
        if line.contains(char::is_control) {
            return Err(Invalid::new("its comment has a control character"));
        }
        Ok(Self { line, blob })
    }
}

impl fmt::Display for SshKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

serde_as_text!(SshKey);

/// Terraform's `file()` keeps a file's byte-order mark and its last line break, and so does `cat`.
fn trimmed(text: &str) -> &str {
    text.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}')
}

fn is_key_type(word: &str) -> bool {
    let families = ["ssh-", "ecdsa-sha2-", "sk-ssh-", "sk-ecdsa-sha2-"];
    families.iter().any(|family| word.starts_with(family))
}

/// Knows the other files that SSH programs write by their headings.
fn check_is_no_other_format(text: &str) -> Result<(), Invalid> {
    let formats = [
        (
            "PuTTY-User-Key-File-",
            "this is a PuTTY private key; `puttygen FILE -L` prints its public key in OpenSSH's form",
        ),
        (
            "PRIVATE KEY--",
            "this is a private key, which must stay secret; give the public one, which is in the file that ends in `.pub`",
        ),
        (
            "PRIVATE KEY --",
            "this is a private key, which must stay secret; give the public one, in OpenSSH's form",
        ),
        (
            "BEGIN SSH2 PUBLIC KEY",
            "this is a public key in the form of RFC 4716, as PuTTY saves it; \
             `ssh-keygen -i -f FILE` prints it in OpenSSH's form",
        ),
        (
            "BEGIN PUBLIC KEY",
            "this is a public key in PEM form; `ssh-keygen -i -m PKCS8 -f FILE` prints it in OpenSSH's form",
        ),
        (
            "BEGIN RSA PUBLIC KEY",
            "this is a public key in PEM form; `ssh-keygen -i -m PEM -f FILE` prints it in OpenSSH's form",
        ),
    ];
    match formats.into_iter().find(|(heading, _)| text.contains(heading)) {
        Some((_, cause)) => Err(Invalid::new(cause)),
        None => Ok(()),
    }
}

fn why_it_is_no_key(words: &[&str]) -> Invalid {
    let starts_like_a_path = |word: &&str| word.starts_with(['/', '~', '.', '$', '%']) || word.contains(":\\");
    let is_path =
        words.first().is_some_and(starts_like_a_path) || words.last().is_some_and(|word| word.ends_with(".pub"));
    let cause = if words.iter().skip(1).any(|word| is_key_type(word)) {
        "there is text before the key's type, such as options or a host's name; give the key alone"
    } else if is_path {
        "this is a file's path; give the line that the file holds, or name the file with `--ssh-key`"
    } else {
        "this is not an OpenSSH public key, which is one line such as `ssh-ed25519 AAAA... me@laptop`"
    };
    Invalid::new(cause)
}

fn decode(kind: &str, encoded: &str) -> Result<Vec<u8>, Invalid> {
    if kind.contains("-cert-") {
        return Err(Invalid::new(
            "this is a certificate; give the key that it certifies, from the file without `-cert` in its name",
        ));
    }
    let damaged = || Invalid::new("the key is cut short or damaged; copy its line again, whole and with no line break");
    let blob = BASE64_STANDARD.decode(encoded).map_err(|_| damaged())?;
    match fields_of(&blob).as_deref() {
        Some([inner_kind, _, ..]) if *inner_kind == kind.as_bytes() => Ok(blob),
        Some([_, _, ..]) => Err(Invalid::new("the key is of another type than its line says")),
        _ => Err(damaged()),
    }
}

/// Every type of key is a series of fields, each after its length, and the first names the type. `None` if the last
/// field is not whole.
fn fields_of(mut blob: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !blob.is_empty() {
        let (length, rest) = blob.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field);
        blob = rest;
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ED25519: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGMNhvKVoHg3MQv4F+WKyRh2v7RXmfz2QLD36fjjCI4j";
    const ECDSA: &str = "ecdsa-sha2-nistp256 AAAAE2VjZHNhLXNoYTItbmlzdHAyNTYAAAAIbmlzdHAyNTYAAABBBOyc8S3ra+AXZdD6uzg4GKOf3OkvoVQk8HjIbhFXYSIX+1/M5ct+3Ld0bHAn5gCygowPLqPnJzSTFMu87Mg+yGs=";

    fn refusal(text: &str) -> String {
        text.parse::<SshKey>().unwrap_err().to_string()
    }

    #[test]
    fn a_key_has_one_spelling_and_the_fingerprint_that_ssh_keygen_shows() {
        let pasted = format!("\u{feff} {}\tRenée's  laptop\r\n", ED25519.replace(' ', "\u{a0}"));
        let key: SshKey = pasted.parse().unwrap();
        assert_eq!(key.to_string(), format!("{ED25519} Renée's laptop"));
        assert_eq!(key.fingerprint(), "SHA256:j8dCShoPD5le1uB4kb4CeD1eDbD8jiNqu7wFFbzIuXc");
    }

    #[test]
    fn a_file_may_have_comments_blank_lines_repeats_and_any_line_ends() {
        let file = format!("# mine\r\n{ED25519} a\r\n\r\n{ECDSA}\r{ED25519} b\n");
        let keys = SshKey::all_in(&file).unwrap();
        let lines: Vec<String> = keys.iter().map(ToString::to_string).collect();
        assert_eq!(lines, [format!("{ED25519} a"), ECDSA.to_owned()]);
        assert_eq!(SshKey::all_in("# none\n").unwrap_err().to_string(), "it holds no key");
        let wrapped = format!("\n{}\n{}", &ECDSA[..72], &ECDSA[72..]);
        let message = SshKey::all_in(&wrapped).unwrap_err().to_string();
        assert!(message.starts_with("line 2: the key is cut short"), "{message}");
    }

    #[test]
    fn what_is_not_a_public_key_is_refused_with_its_cause_and_never_quoted() {
        let cases = [
            ("-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n", "a private key"),
            ("-----BEGIN RSA PRIVATE KEY----- hunter2", "a private key"),
            ("---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----\nhunter2", "a private key"),
            ("PuTTY-User-Key-File-3: ssh-ed25519\nhunter2", "puttygen"),
            ("---- BEGIN SSH2 PUBLIC KEY ----\nhunter2", "ssh-keygen -i -f"),
            ("-----BEGIN PUBLIC KEY-----\nhunter2", "-m PKCS8"),
            ("~/.ssh/hunter2", "a file's path"),
            ("C:\\Users\\hunter2\\id", "a file's path"),
            ("hunter2.pub", "a file's path"),
            ("hunter2", "not an OpenSSH public key"),
            ("", "not an OpenSSH public key"),
            ("ssh-ed25519-cert-v01@openssh.com hunter2", "a certificate"),
            (&format!("hunter2.example.org {ED25519}"), "text before"),
            (&format!("{ED25519}\n{ECDSA}"), "several lines"),
            (&format!("{ED25519} hunter2 {ECDSA}"), "several keys"),
            (&format!("{ED25519} hunter2\x1b"), "control character"),
            (&format!("{ED25519} {}", "hunter2".repeat(3000)), "over the limit"),
            (&ED25519.replace("ssh-ed25519", "ssh-rsa"), "another type"),
        ];
        for (text, cause) in cases {
            let message = refusal(text);
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn a_key_that_is_cut_short_anywhere_is_refused() {
        for key in [ED25519, ECDSA] {
            for length in 0..key.len() {
                assert!(key[..length].parse::<SshKey>().is_err(), "{}", &key[..length]);
            }
        }
    }
}
