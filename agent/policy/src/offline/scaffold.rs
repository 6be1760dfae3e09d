//! Writes a new plugin project. It gets its own copy of the SDK and the WIT, so it needs nothing from this repository.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use hostler_core::problem::Invalid;
use hostler_core::text::printable;
use serde::Serialize;

use crate::runtime::BUNDLED;

macro_rules! sdk {
    ($($path:literal),*) => {
        [$((concat!("sdk/", $path), include_str!(concat!("../../../../plugins/sdk/", $path)))),*]
    };
}

const SDK: [(&str, &str); 6] = sdk!(
    "Cargo.toml",
    "src/lib.rs",
    "src/bindings.rs",
    "src/command.rs",
    "src/glue.rs",
    "src/units.rs"
);

const FILES: [(&str, &str); 9] = [
    ("sdk/wit/facts.wit", include_str!("../../../../wit/facts.wit")),
    ("sdk/wit/hooks.wit", include_str!("../../../../wit/hooks.wit")),
    ("sdk/wit/plugin.wit", include_str!("../../../../wit/plugin.wit")),
    (".cargo/config.toml", include_str!("../../template/config.toml")),
    (".gitignore", "/target\n"),
    ("Cargo.toml", include_str!("../../template/manifest.toml")),
    ("README.md", include_str!("../../template/README.md")),
    ("cases.yaml", include_str!("../../template/cases.yaml")),
    ("src/lib.rs", include_str!("../../template/lib.rs")),
];

#[derive(Debug, Serialize)]
pub struct Project {
    pub name: String,
    pub folder: PathBuf,
    /// Where `cargo build --release` puts the plugin, relative to `folder`.
    pub plugin: String,
}

/// Fills `folder`, which must be empty or absent. The project is named after it.
pub fn new_project(folder: &Path) -> Result<Project, Invalid> {
    let failed = |error: io::Error| Invalid::new(printable(&format!("cannot use {}: {error}", folder.display())));
    match fs::read_dir(folder).map(|mut entries| entries.next()) {
        Ok(Some(_)) => return Err(failed(io::Error::other("it is not empty; name a new folder"))),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(failed(error)),
        _ => fs::create_dir_all(folder).map_err(failed)?,
    }
    let name = package_name(
        &folder
            .canonicalize()
            .map_err(failed)?
            .file_name()
            .unwrap_or_default()
            .to_string_lossy(),
    );
    let plugin = format!("target/wasm32-unknown-unknown/release/{}.wasm", name.replace('-', "_"));
    for (path, text) in SDK.into_iter().chain(FILES) {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder)).map_err(failed)?;
        fs::write(path, text.replace("@NAME@", &name).replace("@PLUGIN@", &plugin)).map_err(failed)?;
    }
    Ok(Project {
        name,
        folder: folder.to_owned(),
        plugin,
    })
}

/// The nearest name that both Cargo and the agent accept.
fn package_name(folder: &str) -> String {
    let words = folder
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    name.truncate(48);
    let taken = name == "hostler-sdk" || BUNDLED.iter().any(|(bundled, _)| *bundled == name);
    if taken || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name.insert_str(0, "policy-");
    }
    name.trim_end_matches('-').to_owned()
}
