//! What every domain and every record holds. Each inventory is a fresh look.

use std::sync::Arc;

use hostler_core::domain::Definition;
use hostler_core::names::HostPath;
use hostler_core::observed::{Claim, Holdings, Inventory};
use hostler_core::record::Record;
use hostler_core::roles::root_among;
use hostler_core::spec::Format;

use super::domains::Domains;
use super::filesystem::FileSystem;

/// One way in which an owner has a file.
struct Use<'a> {
    path: &'a HostPath,
    is_qcow2: bool,
    writable: bool,
    private: bool,
}

pub fn take(domains: &Domains, files: &FileSystem, records: &[Arc<Record>]) -> Inventory {
    let mut holdings = Holdings::default();
    for (name, domain) in domains.all() {
        let mut own_records = records.iter().filter(|record| *record.name == **name);
        let record = own_records.find(|record| record.is_current());
        for definition in domain.definitions() {
            let uses = uses_of_definition(definition, record.map(Arc::as_ref));
            add_claims(&mut holdings.claims, files, name, &uses);
            let macs = definition.interfaces.iter().map(|nic| (nic.mac.clone(), name.clone()));
            holdings.macs.extend(macs);
        }
    }
    for record in records {
        let name = &record.name;
        add_claims(
            &mut holdings.claims,
            files,
            &name.clone().into(),
            &uses_of_record(record),
        );
        holdings.folders.push((name.clone(), record.folder.clone()));
        for share in record.spec.shares.iter().flatten() {
            holdings.shares.push((name.clone(), share.path.clone()));
        }
    }
    holdings.claims.sort_by(|one, other| one.owner.cmp(&other.owner));
    Inventory::new([Arc::new(holdings)])
}

fn uses_of_definition<'a>(definition: &'a Definition, record: Option<&Record>) -> Vec<Use<'a>> {
    let root = record.and_then(|record| root_among(record, &definition.drives));
    let mut uses = Vec::new();
    for drive in &definition.drives {
        uses.extend(drive.path.as_ref().map(|path| Use {
            path,
            is_qcow2: drive.known_format() == Some(Format::Qcow2),
            writable: !drive.read_only,
            private: root == Some(drive),
        }));
    }
    uses.extend(definition.other_files.iter().map(|path| Use {
        path,
        is_qcow2: false,
        writable: false,
        private: false,
    }));
    uses
}

/// A record holds its disks even while its domain has lost them.
fn uses_of_record(record: &Record) -> Vec<Use<'_>> {
    let mut uses = Vec::new();
    let roots = record
        .roots()
        .filter(|root| record.is_current() || root.image.is_some());
    uses.extend(roots.map(|root| Use {
        path: &root.path,
        is_qcow2: root.format == Format::Qcow2,
        writable: true,
        private: true,
    }));
    uses.extend(record.disks.iter().map(|disk| Use {
        path: &disk.path,
        is_qcow2: disk.format == Format::Qcow2,
        writable: !disk.read_only,
        private: disk.is_managed(),
    }));
    let media = record.seed.iter().chain(&record.secrets_medium);
    let media = media.filter_map(|medium| medium.path.as_ref());
    uses.extend(media.chain(record.sealed_layers()).map(|path| Use {
        path,
        is_qcow2: false,
        writable: false,
        private: true,
    }));
    uses
}

fn add_claims(claims: &mut Vec<Claim>, files: &FileSystem, owner: &Arc<str>, uses: &[Use]) {
    for held in uses {
        claims.push(Claim {
            owner: owner.clone(),
            link: files.link(held.path),
            writable: held.writable,
            private: held.private,
        });
        if held.is_qcow2 {
            // The files below a disk are only read.
            claims.extend(files.chain(held.path).into_iter().map(|backing| Claim {
                owner: owner.clone(),
                link: files.link(backing),
                writable: false,
                private: false,
            }));
        }
    }
}
