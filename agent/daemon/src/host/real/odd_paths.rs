//! Follows the paths in other tools' definitions that are no `HostPath` as they are written.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use hostler_core::domain::{Definition, FollowedPaths, OddPath};
use hostler_core::names::HostPath;
use hostler_core::observed::Link;

use super::bounded::{BoundedCalls, Subject};
use super::paths;

/// Every look at the domain waits this long for a mount that hangs, a Stop's too. It does so once.
const LIMIT: Duration = Duration::from_secs(2);

/// Gives the definition the paths that its odd ones lead to. Those that cannot be followed stay unknown.
pub async fn follow_all(calls: &BoundedCalls, definition: Definition) -> Definition {
    let mut followed = FollowedPaths::new();
    for odd in definition.odd_paths() {
        let own = odd.clone();
        let found = calls.run(Subject::Path(odd.by_text()), LIMIT, move || link(&own)).await;
        if let Some(link) = found.ok().filter(|link| link.resolved.is_some()) {
            followed.insert(odd.clone(), link.path);
        }
    }
    definition.with_followed_paths(followed)
}

/// What an odd path leads to. If that is not certain or has no `HostPath`, the link is not resolved, and still has as
/// much as is known: the likeliest path, and the identity of the file. Blocks.
pub fn link(odd: &OddPath) -> Link {
    let absolute = odd.absolute();
    let Ok(path) = without_parent_steps(&absolute) else {
        return Link::unknown(odd.by_text());
    };
    let Ok(plain) = HostPath::try_from(path.as_path()) else {
        let id = fs::metadata(&path).ok().as_ref().map(paths::id_of);
        return Link {
            id,
            ..Link::unknown(odd.by_text())
        };
    };
    let mut link = paths::link(plain);
    // A folder that is missing now may come back as a symlink, and `..` would then lead elsewhere.
    if !absolute.parent().is_some_and(Path::is_dir) {
        link.resolved = None;
    }
    link
}

/// Takes each `..` from where the path has really led by then. Symlinks after the last one stay, since QEMU looks for
/// a backing file beside the name that it was given.
fn without_parent_steps(path: &Path) -> io::Result<PathBuf> {
    let mut followed = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            followed = paths::resolve(&followed)?.real;
            followed.pop();
        } else {
            followed.push(component);
        }
    }
    Ok(followed)
}

#[cfg(test)]
mod tests {
    use hostler_core::domain::WrittenPath;

    use super::*;

    #[test]
    fn an_odd_path_leads_to_the_file_that_qemu_would_open() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("far/sub")).unwrap();
        std::os::unix::fs::symlink("far/sub", top.join("link")).unwrap();
        for file in ["db", "far/db", "a\tb"] {
            fs::write(top.join(file), "").unwrap();
        }
        let absolute = top.to_str().unwrap();
        for (text, file, is_resolved) in [
            (format!("{absolute}/far/../db"), "db", true),
            (format!("{absolute}/link/../db"), "far/db", true),
            (format!("{}/db", &absolute[1..]), "db", true),
            (format!("{absolute}/missing/../db"), "db", false),
            (format!("{absolute}/a\tb"), "a\tb", false),
        ] {
            let Some(WrittenPath::Odd(odd)) = WrittenPath::of(&text) else {
                panic!("{text} is not odd");
            };
            let found = link(&odd);
            let id = paths::id_of(&fs::metadata(top.join(file)).unwrap());
            assert_eq!((found.id, found.resolved.is_some()), (Some(id), is_resolved), "{text}");
        }
    }
}
