//! The definitions of all domains, without fetching those that have not changed.
//!
//! Events cannot tell that: they arrive late, and libvirt sends none for a snapshot that moves a disk. But it writes
//! each definition to a file before the call that changed it returns, so a file's identity and times tell exactly.
//! The files are never the source. A domain whose files are not where they are looked for is simply fetched each time.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hostler_core::domain::Definition;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

use super::connection::Failure;
use super::{Libvirt, READ, read};
use crate::host::HostError;
use crate::lock;

/// A domain's saved definition, and its live one if it has one.
pub struct Surveyed {
    pub name: String,
    pub definitions: Vec<Definition>,
}

/// The inode, size and change time of each of a domain's files.
type Version = Vec<(u64, u64, i64, i64)>;

pub struct Survey {
    /// Where libvirt keeps the saved definitions, and the live ones.
    folders: Option<[PathBuf; 2]>,
    known: Mutex<HashMap<String, (Version, Arc<Surveyed>)>>,
}

impl Survey {
    pub fn new(uri: &str) -> Arc<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let session = || {
            let config = variable("XDG_CONFIG_HOME").or(variable("HOME").map(|home| home.join(".config")))?;
            let runtime = variable("XDG_RUNTIME_DIR").or(variable("HOME").map(|home| home.join(".cache")))?;
            Some([config.join("libvirt/qemu"), runtime.join("libvirt/qemu/run")])
        };
        let folders = match uri.split('?').next() {
            Some("qemu:///system" | "qemu+unix:///system") => {
                Some(["/etc/libvirt/qemu", "/run/libvirt/qemu"].map(PathBuf::from))
            }
            Some("qemu:///session" | "qemu+unix:///session") => session(),
            _ => None,
        };
        Arc::new(Self { folders, known: Mutex::default() })
    }

    fn files(&self, name: &str, active: bool) -> Vec<PathBuf> {
        self.folders
            .iter()
            .flatten()
            .take(1 + usize::from(active))
            .map(|folder| folder.join(format!("{name}.xml")))
            .collect()
    }

    fn take(&self, connection: &Connect) -> Result<Vec<Arc<Surveyed>>, Failure> {
        // What a save image holds is in no such file.
        let saved = connection.list_all_domains(sys::VIR_CONNECT_LIST_DOMAINS_MANAGEDSAVE)?;
        let saved: HashSet<String> = saved.iter().filter_map(|domain| domain.get_name().ok()).collect();
        let mut all = Vec::new();
        for domain in connection.list_all_domains(0)? {
            let name = domain.get_name()?;
            let files = self.files(&name, domain.get_id().is_some());
            // Taken before the fetch, so that a change in between shows the next time.
            let version = version_of(&files).filter(|_| !saved.contains(&name));
            let known = lock(&self.known)
                .get(&name)
                .filter(|(known, _)| Some(known) == version.as_ref())
                .map(|(_, it)| it.clone());
            if let Some(known) = known {
                all.push(known);
            } else if let Some(definitions) = fetch(connection, &domain)? {
                let surveyed = Arc::new(Surveyed { name: name.clone(), definitions });
                if let Some(version) = version.filter(|_| is_told_by(&surveyed, &files)) {
                    lock(&self.known).insert(name, (version, surveyed.clone()));
                }
                all.push(surveyed);
            }
        }
        let mut known = lock(&self.known);
        if known.len() > all.len() {
            let names: HashSet<&str> = all.iter().map(|domain| &*domain.name).collect();
            known.retain(|name, _| names.contains(&**name));
        }
        Ok(all)
    }
}

fn version_of(files: &[PathBuf]) -> Option<Version> {
    let version = |file: &PathBuf| file.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    files.iter().map(version).collect::<Option<Version>>().filter(|version| !version.is_empty())
}

fn fetch(connection: &Connect, domain: &Handle) -> Result<Option<Vec<Definition>>, Failure> {
    let both = || {
        let live = read::live_definition(connection, domain, read::state_of(domain)?.0)?;
        Ok([read::saved_definition(connection, domain)?].into_iter().chain(live).collect())
    };
    read::unless_gone(both())
}

/// Whether these are the domain's files, and nothing else decides its paths, as the pool of a volume does.
fn is_told_by(domain: &Surveyed, files: &[PathBuf]) -> bool {
    let names_it = |file: &Path, definition: &Definition| {
        std::fs::read_to_string(file).is_ok_and(|text| text.contains(&definition.uuid))
    };
    let complete = |definition: &Definition| definition.drives.iter().all(|drive| drive.volume.is_none());
    files.len() == domain.definitions.len()
        && files
            .iter()
            .zip(&domain.definitions)
            .all(|(file, definition)| names_it(file, definition) && complete(definition))
}

impl Libvirt {
    pub async fn all_definitions(&self) -> Result<Vec<Arc<Surveyed>>, HostError> {
        let survey = self.survey.clone();
        self.pool.call("describe the domains", READ * 4, move |connection| survey.take(connection)).await
    }
}
