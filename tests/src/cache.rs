//! Builds a guest from its recipe in tests/guests, once, and keeps the result under the target folder.
//!
//! A result is named by a hash of the recipe and its arguments, and appears only when it is complete.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sha2::{Digest, Sha256};

use crate::lab::SYSTEM_PATH;
use crate::process::run;

/// The folder that cargo built this program into, such as target/debug.
pub(crate) fn profile_dir() -> PathBuf {
    let program = std::env::current_exe().expect("find this program");
    let dir = program.parent().unwrap();
    if dir.ends_with("deps") {
        dir.parent().unwrap()
    } else {
        dir
    }
    .to_owned()
}

/// A folder that outlives the labs.
pub(crate) fn dir(name: &str) -> PathBuf {
    let dir = profile_dir().with_file_name("lab").join(name);
    fs::create_dir_all(&dir).unwrap_or_else(|error| panic!("cannot create {}: {error}", dir.display()));
    dir
}

/// The names and contents of the files in `dir`, but for large ones and drafts.
pub(crate) fn small_files(dir: &Path) -> impl Iterator<Item = (OsString, Vec<u8>)> + use<> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let wanted = |entry: &fs::DirEntry| {
        !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.metadata().is_ok_and(|it| it.len() < 4 << 20)
    };
    entries
        .filter(wanted)
        .filter_map(|entry| Some((entry.file_name(), fs::read(entry.path()).ok()?)))
}

/// Keeps for later labs the small files of `own` that `shared` does not have as they are.
pub(crate) fn share(own: &Path, shared: &Path) {
    for (name, contents) in small_files(own) {
        if fs::read(shared.join(&name)).is_ok_and(|known| known == contents) {
            continue;
        }
        let draft = tempfile::NamedTempFile::new_in(shared).expect("create a file in the lab's cache");
        fs::write(&draft, contents).expect("write to the lab's cache");
        draft
            .persist(shared.join(name))
            .expect("publish a file in the lab's cache");
    }
}

/// The folder that holds what `tests/guests/RECIPE/build ARGUMENTS...` made.
pub(crate) fn build(recipe: &str, arguments: &[&str]) -> PathBuf {
    let recipes = Path::new(env!("CARGO_MANIFEST_DIR")).join("guests");
    let mut hash = Sha256::new();
    hash.update(arguments.join("\0"));
    hash_tree(&mut hash, &recipes.join("lib.sh"));
    hash_tree(&mut hash, &recipes.join(recipe));
    let result = dir("guests").join(format!("{recipe}-{}", hex::encode(&hash.finalize()[..8])));

    let lock = File::create(result.with_extension("lock")).expect("create a guest's lock");
    lock.lock().expect("lock a guest");
    if !result.exists() {
        let partial = result.with_extension("partial");
        let _ = fs::remove_dir_all(&partial);
        fs::create_dir(&partial).expect("create a folder for a guest");
        let mut build = Command::new(recipes.join(recipe).join("build"));
        run(build
            .args(arguments)
            .current_dir(&partial)
            .env("PATH", SYSTEM_PATH)
            .stdin(Stdio::null()))
        .ok();
        fs::rename(&partial, &result).expect("publish a guest");
    }
    result
}

fn hash_tree(hash: &mut Sha256, path: &Path) {
    hash.update(path.file_name().unwrap().as_encoded_bytes());
    if path.is_dir() {
        let mut entries: Vec<_> = path
            .read_dir()
            .expect("list a recipe")
            .map(|entry| entry.unwrap().path())
            .collect();
        entries.sort();
        entries.iter().for_each(|entry| hash_tree(hash, entry));
    } else {
        hash.update(fs::read(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display())));
    }
}
