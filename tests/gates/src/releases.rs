//! The folder tests/released, which has one folder of frozen files for each release.

use std::fs;
use std::path::{Path, PathBuf};

pub fn repository() -> PathBuf {
    let this_crate = Path::new(env!("CARGO_MANIFEST_DIR"));
    this_crate.ancestors().nth(2).unwrap().to_owned()
}

/// A frozen file of one release.
pub(crate) struct Frozen {
    pub(crate) path: PathBuf,
    /// Without blank lines and comments.
    pub(crate) lines: Vec<String>,
}

/// The file called `name` of every release that has one. At least one must.
#[track_caller]
pub(crate) fn frozen(name: &str) -> Vec<Frozen> {
    let mut files = Vec::new();
    for release in repository().join("tests/released").read_dir().unwrap() {
        let path = release.unwrap().path().join(name);
        if !path.exists() {
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let lines: Vec<String> = text
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(str::to_owned)
            .collect();
        assert!(!lines.is_empty(), "{} is empty", path.display());
        files.push(Frozen { path, lines });
    }
    assert!(!files.is_empty(), "no folder in tests/released has {name}");
    files
}

/// The small TOML documents in the file called `name`, over all releases. Each is one line, with `; ` for its breaks.
#[track_caller]
pub fn released_samples(name: &str) -> Vec<String> {
    let lines = frozen(name).into_iter().flat_map(|file| file.lines);
    lines.map(|line| line.replace("; ", "\n")).collect()
}

/// Writes `name` for the release that `HOSTLER_FREEZE` names, if it names one. A frozen file is never replaced.
#[track_caller]
pub(crate) fn freeze_if_asked(name: &str, text: &str) {
    let Some(version) = std::env::var_os("HOSTLER_FREEZE") else {
        return;
    };
    let folder = repository().join("tests/released").join(version);
    let path = folder.join(name);
    assert!(!path.exists(), "{} is frozen already", path.display());
    fs::create_dir_all(folder).unwrap();
    fs::write(path, text).unwrap();
}
