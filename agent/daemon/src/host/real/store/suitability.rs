//! Tells whether a file that is about to be stored as an image is one. This is the one time that a format is detected.

use std::fs::File;
use std::io;
use std::path::Path;

use hostler_core::spec::Format;

use crate::host::real::header::{self, Content, Qcow2};
use crate::host::real::tool::{COPY_LIMIT, Tool};
use crate::sync::blocking;

/// How the texts begin that a failed download leaves in place of an image, in lower case, and what each of them is.
const STAND_INS: [(&str, &str); 6] = [
    ("<!doctype html", "an HTML page"),
    ("<html", "an HTML page"),
    ("<head", "an HTML page"),
    ("<?xml", "an XML document"),
    ("{\"", "a JSON document"),
    ("version https://git-lfs.github.com/spec/", "a Git LFS pointer"),
];
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The exit codes of `qemu-img check` for an image that has no error, and for one that only wastes some room.
const SOUND: i32 = 0;
const ONLY_LEAKS: i32 = 3;

/// The format of the image at `path`. With `declared`, it is that one or an error.
pub async fn format_of(path: &Path, declared: Option<Format>) -> io::Result<Format> {
    let own_path = path.to_owned();
    let start = blocking(move || header::first_bytes(File::open(own_path)?)).await?;
    if start.is_empty() {
        return Err(io::Error::other("it is empty"));
    }
    let format = match declared {
        Some(format) => format,
        None => detect(&start)?,
    };
    if format == Format::Qcow2 {
        // The header comes first, since `qemu-img` would open any file that it names.
        check_stands_alone(&Qcow2::parse(&start)?)?;
        check_tables(path).await?;
    }
    Ok(format)
}

fn detect(start: &[u8]) -> io::Result<Format> {
    if let Some(what) = stand_in(start) {
        return Err(io::Error::other(format!(
            "it is {what}, not a disk; fetch the image itself, or insist by giving `hostler image put` the format raw"
        )));
    }
    let content = Content::of(start);
    content.disk_format().ok_or_else(|| {
        let name = content.name();
        io::Error::other(format!(
            "it is {name}, not a raw or qcow2 disk; unpack it, or use `qemu-img convert`"
        ))
    })
}

fn stand_in(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start);
    let text = text.trim_ascii_start().to_ascii_lowercase();
    let found = STAND_INS
        .iter()
        .find(|(opening, _)| text.starts_with(opening.as_bytes()));
    found.map(|(_, what)| *what)
}

fn check_stands_alone(header: &Qcow2) -> io::Result<()> {
    if header.names_another_file() {
        return Err(io::Error::other(
            "it depends on another file; flatten it with `qemu-img convert`",
        ));
    }
    Ok(())
}

/// Reads the tables of a qcow2 file, and none of its data.
async fn check_tables(path: &Path) -> io::Result<()> {
    let check = Tool::new("qemu-img").args(["check", "-q", "-U", "-f", "qcow2"]);
    let output = check.arg(path).output(COPY_LIMIT).await.map_err(io::Error::other)?;
    if matches!(output.code, Some(SOUND | ONLY_LEAKS)) {
        return Ok(());
    }
    let complaint = output.into_error();
    Err(io::Error::other(format!(
        "it is a qcow2 file that is cut short or corrupt ({complaint}); fetch it again"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_known_whatever_its_case_and_a_disk_that_holds_one_is_no_page() {
        assert_eq!(
            stand_in(b"\xef\xbb\xbf\r\n <!DOCTYPE HTML PUBLIC"),
            Some("an HTML page")
        );
        assert_eq!(stand_in(b"\0\0\0\0<html>"), None);
    }
}
