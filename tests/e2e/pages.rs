//! Reads the code blocks of a page in docs/, for the tests that run them.

use std::path::{Path, PathBuf};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

pub const README: &str = "../README.md";

pub fn text_of(page: &str) -> String {
    std::fs::read_to_string(repository().join("docs").join(page)).unwrap()
}

/// The text of each block that is fenced as `language`, in order.
#[track_caller]
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = text_of(page);
    let fenced = text
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'));
    let found: Vec<_> = fenced
        .filter(|(tag, _)| *tag == language)
        .map(|(_, code)| code.to_owned())
        .collect();
    assert!(!found.is_empty(), "{page} has no {language} block");
    found
}
