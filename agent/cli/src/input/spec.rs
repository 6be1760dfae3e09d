//! Loads a spec, and the files that it names relative to itself.

use std::io;
use std::path::{Path, PathBuf};

use hostler_api::{spec_file_form, v1};
use hostler_core::limits;
use hostler_core::problem::Invalid;
use hostler_core::spec::Spec;
use hostler_core::spec::read::{self, Files, Syntax};
use hostler_core::units::Size;

use super::butane::Butane;
use super::limited;

/// A spec that the agent gave has digests for its long texts, so a larger file is not worth parsing a second time.
const LARGEST_MESSAGE_FORM: Size = Size::mib(1);

/// Reads the spec at `path`, or on standard input if that is `-`.
pub fn load(path: &Path) -> Result<v1::Spec, Invalid> {
    let (bytes, name) = if path == Path::new("-") {
        (
            limited::read_all(io::stdin(), limits::MESSAGE),
            "the spec on standard input".to_owned(),
        )
    } else {
        (limited::read_file(path, limits::MESSAGE), path.display().to_string())
    };
    let bytes = bytes.map_err(|error| Invalid::new(format!("cannot read {name}: {error}")))?;
    let syntax = path
        .extension()
        .and_then(|extension| Syntax::from_extension(extension.to_str()?));
    let spec = read_either_form(&bytes, syntax, &Folder(folder_of(path))).map_err(|invalid| invalid.at(&name))?;
    Ok((&spec).into())
}

/// Reads a spec file, or the JSON of a `Spec` message, as `hostler get --json` prints it.
fn read_either_form(bytes: &[u8], syntax: Option<Syntax>, files: &Folder) -> Result<Spec, Invalid> {
    let as_file = read::from_bytes(bytes, syntax, files);
    if as_file.is_ok() || bytes.len() as u64 > LARGEST_MESSAGE_FORM.0 {
        return as_file;
    }
    let Ok(given) = read::document(bytes, Some(Syntax::Json)) else {
        return as_file;
    };
    let converted = spec_file_form(given.clone());
    if converted == given {
        return as_file;
    }
    read::from_bytes(converted.to_string().as_bytes(), Some(Syntax::Json), files)
}

fn folder_of(file: &Path) -> PathBuf {
    file.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
        .to_owned()
}

struct Folder(PathBuf);

impl Files for Folder {
    fn read(&self, path: &str) -> Result<Vec<u8>, Invalid> {
        // Terraform's `file()` in the wrong key would put user-data into the message below.
        if path.contains('\n') {
            return Err(Invalid::new(
                "this key takes a file's path; the text itself goes in the key without `_file`",
            ));
        }
        let path = self.0.join(path);
        limited::read_file(&path, limits::GUEST_TEXT)
            .map_err(|error| Invalid::new(format!("cannot read {}: {error}", path.display())))
    }

    fn butane(&self, text: &[u8], path: Option<&str>) -> Result<String, Invalid> {
        Butane::default().convert(
            text,
            &path.map_or_else(|| self.0.clone(), |path| folder_of(&self.0.join(path))),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_text(spec: &str) -> Result<v1::Spec, Invalid> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("user-data"), "#cloud-config\n").unwrap();
        std::fs::write(folder.path().join("dev.yml"), spec).unwrap();
        load(&folder.path().join("dev.yml"))
    }

    #[test]
    fn files_are_found_beside_the_spec() {
        let spec = load_text("cloud_init: {user_data_file: user-data}").unwrap();
        assert_eq!(spec.cloud_init.unwrap().user_data.as_deref(), Some("#cloud-config\n"));
    }

    #[test]
    fn the_json_of_a_message_is_read_as_the_spec_that_it_stands_for() {
        let file =
            "{root_size: 1GiB, networks: [], labels: {teamName: data}, boot: {kernel: /k}, cloud_init: {user_data: a}}";
        let spec = load_text(file).unwrap();
        let json = serde_json::to_string_pretty(&spec).unwrap();
        assert_eq!(load_text(&json).unwrap(), spec);

        let misspelt = load_text(&json.replace("rootSize", "rootSise")).unwrap_err();
        assert!(misspelt.to_string().contains("did you mean `root_size`?"), "{misspelt}");
        let misplaced = load_text(r#"{"cloudInit": "password: hunter2"}"#).unwrap_err();
        assert!(!misplaced.to_string().contains("hunter2"), "{misplaced}");
    }

    #[test]
    fn an_error_names_the_spec_and_the_key_and_quotes_no_user_data() {
        let message = load_text("cloud_init: {user_data_file: \"#cloud-config\\npassword: hunter2\"}").unwrap_err();
        let message = message.to_string();
        assert!(
            message.contains("dev.yml: cloud_init.user_data_file") && !message.contains("hunter2"),
            "{message}"
        );
    }
}
