//! Reads the checksum lists that publishers put beside their images.
//!
//! | Style | Line |
//! |---|---|
//! | GNU | `HEX  name`, or `HEX *name` |
//! | BSD and OpenSSL | `SHA256 (name) = HEX`, or `SHA256(name)= HEX` |
//! | For one file | `HEX` |
//!
//! Every other line is passed over: comments, digests of other kinds, and the armour of a PGP signature.

use crate::names::Checksum;
use crate::problem::Invalid;
use crate::units::Size;
use crate::{limits, text};

/// The largest lists of distributions have some hundred lines.
pub const LARGEST: Size = Size::mib(1);

const SIGNED_TEXT_BEGINS: &str = "-----BEGIN PGP SIGNED MESSAGE-----";
const SIGNATURE_BEGINS: &str = "-----BEGIN PGP SIGNATURE-----";

struct Entry<'a> {
    /// Empty if the line is only a digest.
    name: &'a str,
    checksum: Checksum,
}

/// The checksum that `list` has for the file of this name. Of a SHA-256 and a SHA-512 it takes the first, since stored
/// files go by that.
///
/// An error quotes nothing of the list, which the caller may not be able to read itself.
pub fn find(list: &[u8], file_name: &str) -> Result<Checksum, Invalid> {
    limits::size("its size", list.len() as u64, LARGEST)?;
    let text = text::decode(list).map_err(|_| Invalid::new("it is not text"))?;
    let entries: Vec<Entry> = signed_part(&text).split(['\n', '\r']).filter_map(entry).collect();
    match entries.as_slice() {
        [] => return Err(Invalid::new("it has no line with a SHA-256 or a SHA-512")),
        [only] if only.name.is_empty() => return Ok(only.checksum.clone()),
        _ => {}
    }
    let mut found = checksums_where(&entries, |name| name.trim_start_matches("./") == file_name);
    // Some lists have the path that the file had where it was built.
    if found.is_empty() {
        found = checksums_where(&entries, |name| name.rsplit('/').next() == Some(file_name));
    }
    match found.as_slice() {
        [] => Err(Invalid::new(format!(
            "it has no SHA-256 or SHA-512 for the file {file_name:?}"
        ))),
        [chosen] | [chosen @ Checksum::Sha256(_), Checksum::Sha512(_)] => Ok(chosen.clone()),
        _ => Err(Invalid::new(format!(
            "it has different checksums for the file {file_name:?}"
        ))),
    }
}

/// Each distinct one, the SHA-256s first.
fn checksums_where(entries: &[Entry], is_wanted: impl Fn(&str) -> bool) -> Vec<Checksum> {
    let wanted = entries
        .iter()
        .filter(|entry| !entry.name.is_empty() && is_wanted(entry.name));
    let mut checksums: Vec<Checksum> = wanted.map(|entry| entry.checksum.clone()).collect();
    checksums.sort();
    checksums.dedup();
    checksums
}

/// Somebody who has checked a list's signature has vouched for nothing outside of it.
fn signed_part(text: &str) -> &str {
    let Some((_, rest)) = text.split_once(SIGNED_TEXT_BEGINS) else {
        return text;
    };
    rest.split_once(SIGNATURE_BEGINS).map_or(rest, |(signed, _)| signed)
}

fn entry(line: &str) -> Option<Entry<'_>> {
    let line = line.trim();
    gnu_entry(line).or_else(|| bsd_entry(line))
}

fn gnu_entry(line: &str) -> Option<Entry<'_>> {
    let (digest, name) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    let name = name.trim_start();
    let name = name.strip_prefix('*').unwrap_or(name);
    Some(Entry {
        // This is what `sha256sum` calls its standard input.
        name: if name == "-" { "" } else { name },
        checksum: digest.parse().ok()?,
    })
}

fn bsd_entry(line: &str) -> Option<Entry<'_>> {
    let (algorithm, rest) = line.split_once('(')?;
    let (name, rest) = rest.rsplit_once(')')?;
    let digest = rest.trim_start().strip_prefix('=')?;
    // Other algorithms have digests of the same lengths.
    let checksum = match algorithm.trim().to_ascii_uppercase().as_str() {
        "SHA256" | "SHA2-256" => Checksum::Sha256(digest.parse().ok()?),
        "SHA512" | "SHA2-512" => Checksum::Sha512(digest.parse().ok()?),
        _ => return None,
    };
    Some(Entry { name, checksum })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::{Digest, Sha512};

    fn lookup(list: &str) -> Result<Checksum, String> {
        let list = list
            .replace("<256>", &Digest::of("disk"))
            .replace("<512>", &Sha512::of("disk"))
            .replace("<other>", &Digest::of("other"));
        find(list.as_bytes(), "my disk (1).img").map_err(|invalid| invalid.to_string())
    }

    #[test]
    fn a_list_is_read_in_each_style_that_is_published() {
        for list in [
            "<other>  my disk (1).img.xz\n<256>  my disk (1).img\n",
            "<256> *my disk (1).img\r\n<other> *other.img\r\n",
            "\u{feff}<256>\t./my disk (1).img",
            "<256>  /build/out/my disk (1).img",
            "<other>  old/my disk (1).img\n<256>  my disk (1).img",
            "# my disk (1).img: 5 bytes\nSHA256 (my disk (1).img) = <256>\nSHA3-256 (my disk (1).img) = <other>",
            "SHA2-256(my disk (1).img)= <256>",
            "<512>  my disk (1).img\n<256>  my disk (1).img\n<256>  my disk (1).img",
            "<256>\n",
            "<256>  -\n",
            "<other>  my disk (1).img\n-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n\
             SHA256 (my disk (1).img) = <256>\n-----BEGIN PGP SIGNATURE-----\n\niQIz\n-----END PGP SIGNATURE-----\n\
             <other>  my disk (1).img",
        ] {
            assert_eq!(lookup(list), Ok(Checksum::Sha256(Digest::of("disk"))), "{list}");
        }
        for list in [
            "# MD5 HASH\nd41d8cd98f00b204e9800998ecf8427e  my disk (1).img\n# SHA512 HASH\n<512>  my disk (1).img",
            "SHA512 (my disk (1).img) = <512>",
            "<512>",
        ] {
            assert_eq!(lookup(list), Ok(Checksum::Sha512(Sha512::of("disk"))), "{list}");
        }
    }

    #[test]
    fn a_list_that_does_not_say_one_thing_about_the_file_is_an_error() {
        for (list, expected) in [
            ("", "no line with a SHA-256"),
            ("<html>Not found</html>", "no line with a SHA-256"),
            ("SHA512 (my disk (1).img) = <256>", "no line with a SHA-256"),
            ("<256>  not my disk (1).img", "for the file \"my disk (1).img\""),
            ("<256>\n<other>", "for the file"),
            (
                "<256>  my disk (1).img\n<other>  my disk (1).img",
                "different checksums",
            ),
            (
                "<256>  a/my disk (1).img\n<other>  b/my disk (1).img",
                "different checksums",
            ),
            (&"#\n".repeat(600_000), "over the limit of 1MiB"),
        ] {
            let error = lookup(list).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
