//! What images by name, SHA-512s, checksum lists and moved disks add to format 2.

use hostler_core::download::{ImageOrigin, Proof};
use hostler_core::names::Sha512;
use hostler_core::plan::{Action, FileAction, Plan, Source};
use hostler_core::record::{Change, Entry, Record, Shelf};
use hostler_core::request::{Command, Request, Task};
use hostler_core::spec::Spec;

use super::operations::{Pending, submitted};
use super::words::{digest, some, value};
use super::{plans, records};

const URL: &str = "https://example.org/base.qcow2";
const LIST: &str = "https://example.org/SHA512SUMS";

pub fn pending() -> Vec<Pending> {
    let pending = |(number, (request, plan))| Pending {
        operation: submitted(&format!("images-{number}"), &request),
        request,
        plan,
    };
    requests().into_iter().enumerate().map(pending).collect()
}

/// They have all that is optional both set and unset. The first also has a plan.
fn requests() -> Vec<(Request, Option<Plan>)> {
    let pull = |proof: Option<Proof>| Command::PullImage {
        name: value("base"),
        format: proof.as_ref().and(some("qcow2")),
        user: proof.as_ref().and(some("admin")),
        origin: proof.map(|proof| ImageOrigin { url: value(URL), proof }),
    };
    let put = Command::PutImage {
        name: value("base"),
        digest: digest("base"),
        url: None,
        format: None,
        user: some("admin"),
    };
    let move_disk = |next_boot| {
        let task = Task::MoveDisk {
            source: value("old"),
            disk: serde_json::from_str(r#"{"serial": "home"}"#).unwrap(),
            next_boot,
        };
        Request::plain(value("dev"), task)
    };
    vec![
        (Request::new(pull(None)), Some(plan())),
        (Request::new(pull(Some(Proof::Sha512(Sha512::of("base"))))), None),
        (Request::new(pull(Some(Proof::List(value(LIST))))), None),
        (Request::new(put), None),
        (move_disk(true), None),
        (move_disk(false), None),
    ]
}

fn plan() -> Plan {
    let store = |source| FileAction::Store {
        shelf: Shelf::Images,
        digest: digest("base"),
        source,
        format: None,
    };
    let download = store(Source::UrlWithSha512(value(URL), Sha512::of("base")));
    let entry = Entry {
        sha512: Some(Sha512::of("base")),
        user: some("admin"),
        ..records::entries().remove(1)
    };
    let commit = Action::Commit(vec![Change::List(entry), Change::Save(Box::new(record()))]);
    plans::plan(
        vec![
            plans::step(0, download.into(), Some(store(Source::BaseOfBackup).into())),
            plans::step(1, commit, None),
        ],
        2,
    )
}

fn record() -> Record {
    let mut record = records::records().remove(1);
    record.spec = Spec {
        image_sha512: Some(Sha512::of("base")),
        image_checksums: some(LIST),
        ..Spec::default()
    };
    for image in record.root.iter_mut().flat_map(|root| &mut root.image) {
        image.sha512 = Some(Sha512::of("base"));
        image.user = some("admin");
    }
    record
}
