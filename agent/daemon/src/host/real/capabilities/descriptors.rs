//! The JSON files through which libvirt finds firmware and virtiofsd. All of this blocks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hostler_core::capabilities::Uefi;
use hostler_core::names::HostPath;
use hostler_core::spec::Machine;
use serde_json::Value;

pub struct Descriptors {
    /// A file in a later folder takes the place of one with the same name in an earlier folder.
    folders: Vec<PathBuf>,
}

impl Descriptors {
    pub fn of_the_system() -> Self {
        Self {
            folders: vec!["/usr/share/qemu".into(), "/etc/qemu".into()],
        }
    }

    pub fn of_a_session() -> Self {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let own = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        let mut descriptors = Self::of_the_system();
        descriptors.folders.extend(own.map(|folder| folder.join("qemu")));
        descriptors
    }

    pub fn firmware(&self) -> Vec<Uefi> {
        self.read("firmware").iter().filter_map(uefi).collect()
    }

    pub fn virtiofsd(&self) -> Option<HostPath> {
        let backends = self.read("vhost-user");
        let backend = backends.iter().find(|backend| backend["type"] == "fs")?;
        backend["binary"].as_str()?.parse().ok()
    }

    /// In the order of the names. An empty file only hides another.
    fn read(&self, kind: &str) -> Vec<Value> {
        let mut by_name = BTreeMap::new();
        for folder in &self.folders {
            for entry in folder.join(kind).read_dir().into_iter().flatten().flatten() {
                by_name.insert(entry.file_name(), entry.path());
            }
        }
        let texts = by_name.into_values().filter_map(|path| std::fs::read(path).ok());
        texts.filter_map(|text| serde_json::from_slice(&text).ok()).collect()
    }
}

fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// `None` unless it is a UEFI for x86-64 that keeps its variables in a file of their own.
fn uefi(descriptor: &Value) -> Option<Uefi> {
    words(&descriptor["interface-types"]).find(|interface| *interface == "uefi")?;
    let targets = descriptor["targets"].as_array()?;
    let target = targets.iter().find(|target| target["architecture"] == "x86_64")?;
    let fits = |machine: &Machine| {
        let prefix = match machine {
            Machine::Q35 => "pc-q35-",
            Machine::Pc => "pc-i440fx-",
        };
        words(&target["machines"]).any(|pattern| pattern.starts_with(prefix) || matches!(pattern, "*" | "pc-*"))
    };
    let has_feature = |name| words(&descriptor["features"]).any(|feature| feature == name);
    let mapping = &descriptor["mapping"];
    Some(Uefi {
        code: mapping["executable"]["filename"].as_str()?.parse().ok()?,
        template: mapping["nvram-template"]["filename"].as_str()?.parse().ok()?,
        format: mapping["executable"]["format"].as_str()?.parse().ok()?,
        machines: Machine::ALL.iter().copied().filter(fits).collect(),
        has_secure_boot: has_feature("secure-boot"),
        has_enrolled_keys: has_feature("enrolled-keys"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn descriptor(code: &str, features: &[&str]) -> String {
        let file = |name| json!({"filename": name, "format": "raw"});
        let descriptor = json!({
            "interface-types": ["uefi"],
            "mapping": {"device": "flash", "executable": file(code), "nvram-template": file("/vars")},
            "targets": [{"architecture": "x86_64", "machines": ["pc-q35-*"]}],
            "features": features,
        });
        descriptor.to_string()
    }

    #[test]
    fn builds_come_in_the_order_of_their_names_and_an_empty_file_hides_one() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("usr", "60-plain.json", descriptor("/plain", &[])),
            (
                "usr",
                "40-keys.json",
                descriptor("/keys", &["secure-boot", "enrolled-keys"]),
            ),
            ("etc", "50-secure.json", descriptor("/secure", &["secure-boot"])),
            ("etc", "40-keys.json", String::new()),
        ];
        for (folder, name, text) in files {
            let folder = root.path().join(folder).join("firmware");
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join(name), text).unwrap();
        }
        let folders = vec![root.path().join("usr"), root.path().join("etc")];
        let builds = Descriptors { folders }.firmware();
        let codes: Vec<&str> = builds.iter().map(|build| &*build.code).collect();
        assert_eq!(codes, ["/secure", "/plain"]);
        assert!(!builds.iter().any(|build| build.suits(Machine::Q35, true)));
        assert!(builds[1].suits(Machine::Q35, false) && !builds[1].suits(Machine::Pc, false));
    }
}
