//! The manifest of a backup. docs/backups.md describes the format, which falls under the promise on stored data.
//!
//! A manifest comes from a client, so it names its files by digest and has no place for a path of the host.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::limits;
use crate::names::{Digest, Line, LoginName, Name, PlainName, Serial, Sha512};
use crate::problem::Invalid;
use crate::snapshot::Consistency;
use crate::spec::{DiskSpec, Format, ImageSource, Spec, read};
use crate::text::printable;

pub const FORMAT: u32 = 1;
const CHECKSUM: &str = "checksum";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format: u32,
    pub id: PlainName,
    pub workspace: Name,
    /// The instant that it holds, in seconds since the Unix epoch.
    pub created: i64,
    pub consistency: Consistency,
    pub uuid: String,
    /// Without `disks`.
    pub spec: Spec,
    pub root: BackupRoot,
    pub disks: Vec<BackupDisk>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvram: Option<TypedFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpm: Option<BackupFile>,
    /// The serials of the disks that it lacks.
    pub not_covered: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackupRoot {
    /// What the root was made from. An adopted domain's own root has neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSource>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_sha256: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_sha512: Option<Sha512>,
    /// The image's default user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<LoginName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<Line>,
    /// The stored image that the first layer is built on, if it is built on one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<TypedFile>,
    /// qcow2 files, each built on the one before it.
    pub layers: Vec<BackupFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackupDisk {
    pub spec: DiskSpec,
    pub attached: bool,
    pub layers: Vec<BackupFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TypedFile {
    pub format: Format,
    pub file: BackupFile,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackupFile {
    /// The agent's name for this version of the file. By it a client knows what it has, before anything is read.
    pub key: PlainName,
    pub bytes: u64,
    /// Unknown until the file has been sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
}

impl BackupFile {
    pub fn digest(&self) -> Result<&Digest, Invalid> {
        let missing = || Invalid::new(format!("the file `{}` has no `sha256`", self.key));
        self.sha256.as_ref().ok_or_else(missing)
    }
}

impl Manifest {
    /// Reads a manifest as an agent or a client sends it.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let (value, _) = without_checksum(text)?;
        Self::from_value(value)
    }

    /// Reads a manifest from a backup's folder. It must be as it was written, white space aside.
    pub fn parse_stored(text: &str) -> Result<Self, Invalid> {
        let (value, stated) = without_checksum(text)?;
        let is_whole = stated.as_ref().and_then(Value::as_str) == Some(&*checksum(&value));
        let manifest = Self::from_value(value)?;
        if !is_whole {
            return Err(Invalid::new("it is damaged or was edited: its checksum does not match"));
        }
        manifest.files().try_for_each(|file| file.digest().map(drop))?;
        Ok(manifest)
    }

    fn from_value(value: Value) -> Result<Self, Invalid> {
        match value["format"].as_u64() {
            Some(format) if format > FORMAT.into() => {
                return Err(Invalid::new(format!(
                    "it has format {format}, and this version reads up to {FORMAT}; upgrade Hostler"
                )));
            }
            Some(1..) => {}
            Some(0) | None => return Err(Invalid::new("it is not the manifest of a backup")),
        }
        let manifest: Self = read::typed(value)?;
        manifest.check()?;
        Ok(manifest)
    }

    fn check(&self) -> Result<(), Invalid> {
        if !is_uuid(&self.uuid) {
            return Err(Invalid::new("it is not a UUID").at("uuid"));
        }
        if self.spec.disks.is_some() {
            return Err(Invalid::new("a backup cannot name disks of the host").at("spec.disks"));
        }
        self.spec.check().map_err(|error| error.at("spec"))?;
        limits::count("disks", self.disks.len(), limits::DISKS)?;
        check_layers(Serial::ROOT, &self.root.layers)?;
        let mut serials = BTreeSet::new();
        for BackupDisk { spec, layers, .. } in &self.disks {
            let place = format!("disks.{}", spec.serial);
            if spec.path.is_some() {
                return Err(Invalid::new("a backup cannot name a file of the host").at(&place));
            }
            if spec.format == Some(Format::Raw) || !serials.insert(&spec.serial) {
                return Err(Invalid::new("each disk is in qcow2, and has a serial of its own").at(&place));
            }
            spec.check().map_err(|error| error.at(&place))?;
            check_layers(&place, layers)?;
        }
        Ok(())
    }

    /// The text for a backup's folder, with its checksum.
    pub fn to_stored(&self) -> String {
        let mut value = serde_json::to_value(self).expect("a manifest is plain data");
        value[CHECKSUM] = checksum(&value).to_string().into();
        format!("{value:#}\n")
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a manifest is plain data")
    }

    /// Each file once for each of its uses.
    pub fn files(&self) -> impl Iterator<Item = &BackupFile> {
        let typed = self.root.base.iter().chain(&self.nvram).map(|typed| &typed.file);
        let layers = self.disks.iter().flat_map(|disk| &disk.layers);
        typed.chain(&self.tpm).chain(&self.root.layers).chain(layers)
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut BackupFile> {
        let typed = self.root.base.iter_mut().chain(&mut self.nvram);
        let layers = self.disks.iter_mut().flat_map(|disk| &mut disk.layers);
        let files = typed.map(|typed| &mut typed.file).chain(&mut self.tpm);
        files.chain(&mut self.root.layers).chain(layers)
    }
}

fn check_layers(place: &str, layers: &[BackupFile]) -> Result<(), Invalid> {
    if layers.is_empty() {
        return Err(Invalid::new("it has no layers").at(place));
    }
    limits::count(
        &format!("the layers of {place}"),
        layers.len(),
        limits::LAYERS_IN_BACKUP,
    )
}

fn is_uuid(text: &str) -> bool {
    let lengths: Vec<usize> = text.split('-').map(str::len).collect();
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-');
    lengths == [8, 4, 4, 4, 12] && text.bytes().all(is_digit)
}

fn without_checksum(text: &str) -> Result<(Value, Option<Value>), Invalid> {
    let not_json =
        |error: serde_json::Error| Invalid::new(format!("it is not JSON: {}", printable(&error.to_string())));
    let mut value: Value = serde_json::from_str(text).map_err(not_json)?;
    let stated = value.as_object_mut().and_then(|table| table.remove(CHECKSUM));
    Ok((value, stated))
}

/// Of the JSON with its keys in order and with no white space.
fn checksum(value: &Value) -> Digest {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    Digest::of(sorted.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const GOLDEN: &str = include_str!("../../../tests/fixtures/manifest-1.json");

    #[test]
    fn the_golden_manifest_is_read_whole_and_written_as_it_is() {
        let manifest = Manifest::parse_stored(GOLDEN).unwrap();
        assert_eq!(manifest.files().count(), 7);
        let as_value = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(as_value(&manifest.to_stored()), as_value(GOLDEN));
    }

    #[test]
    fn other_white_space_does_no_harm_and_any_other_change_shows() {
        assert!(Manifest::parse_stored(&GOLDEN.replace('\n', "\r\n")).is_ok());
        let refusal = |text: &str| Manifest::parse_stored(text).unwrap_err().to_string();
        assert!(refusal(&GOLDEN.replace("4GiB", "5GiB")).contains("checksum does not match"));
        assert!(refusal(&GOLDEN[..GOLDEN.len() / 2]).contains("not JSON"));
        assert!(refusal("[]").contains("not the manifest of a backup"));
        assert!(refusal(r#"{"format": 2, "new": 1}"#).contains("upgrade Hostler"));
    }

    #[test]
    fn a_manifest_has_no_place_for_a_file_of_the_host() {
        let external = json!({ "serial": "db", "path": "/etc/shadow", "format": "raw" });
        for (place, value) in [
            ("/disks/0/spec", external.clone()),
            ("/spec", json!({ "disks": [external] })),
            ("/root/layers/0/sha256", json!("../../etc/shadow")),
            ("/root/layers/0/key", json!("../key")),
            ("/root/layers", json!([])),
            ("/uuid", json!("../../../etc")),
            ("/id", json!("../id")),
        ] {
            let mut manifest: Value = serde_json::from_str(GOLDEN).unwrap();
            *manifest.pointer_mut(place).unwrap() = value;
            assert!(Manifest::parse(&manifest.to_string()).is_err(), "{place}");
        }
    }
}
