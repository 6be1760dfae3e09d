//! What `host info` counts, and for whom.

use hostler_core::units::Size;
use hostler_fake_host::FakeFile;
use hostlerd::access::Caller;
use hostlerd::operations::host_report::{Allotment, HostReport};
use serde_json::json;

use crate::requests::*;
use crate::rig::{HEALTHY, Rig, caller};

const RULES: &str = "clients = [{ name = 'red', verbs = ['host-info'], workspaces = ['red-*'] }]";

fn gib(count: u64) -> Size {
    Size::mib(count << 10)
}

fn allotment(cpus: u32, memory: u64) -> Allotment {
    Allotment {
        cpus,
        memory: gib(memory),
    }
}

fn allotted_storage(report: &HostReport) -> Vec<(&str, Size)> {
    let filesystems = report.storage.iter();
    filesystems.map(|it| (&*it.mount, it.allotted)).collect()
}

/// `red-1` is off, and `blue-1` runs on a filesystem of its own.
async fn rig() -> Rig {
    let rig = Rig::with_settings(RULES).await;
    let red = json!({"cpus": 1, "memory": "1GiB", "root_size": "10GiB", "disks": [{"serial": "a", "size": "5GiB"}]});
    rig.create("red-1", HEALTHY, red).await;
    rig.must(stop("red-1")).await;
    rig.host.files().put("/srv/blue", FakeFile::folder());
    rig.host.files().mount("/srv/blue");
    let blue = json!({"cpus": 4, "memory": "8GiB", "root_size": "20GiB", "storage": {"dir": "/srv/blue"}});
    rig.create("blue-1", HEALTHY, blue).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn what_is_allotted_is_summed_by_state_and_by_filesystem_and_an_unmounted_root_is_unknown() {
    let rig = rig().await;
    let report = rig.agent().views().host(&caller()).await.unwrap();
    assert_eq!(
        (report.allotted, report.allotted_active),
        (allotment(5, 9), allotment(4, 8))
    );
    assert_eq!(allotted_storage(&report), [("/", gib(15)), ("/srv/blue", gib(20))]);
    assert!(report.busy_cpus.is_some() && report.used_memory.is_some() && report.storage[0].free.is_some());
    assert_eq!(report.unknown_paths, []);

    rig.must(stop("blue-1")).await;
    rig.host.files().unmount("/srv/blue");
    let report = rig.agent().views().host(&caller()).await.unwrap();
    assert_eq!(allotted_storage(&report), [("/", gib(15))]);
    assert_eq!(report.unknown_paths, [parsed(&rig.root("blue-1"))]);
}

#[tokio::test(start_paused = true)]
async fn a_limited_client_learns_nothing_of_a_hidden_workspace() {
    let rig = rig().await;
    let red = Caller::Remote {
        name: "red".to_owned(),
        rules: rig.agent().rules().clone(),
    };
    let report = rig.agent().views().host(&red).await.unwrap();
    assert_eq!(
        (report.allotted, report.allotted_active),
        (allotment(1, 1), allotment(0, 0))
    );
    assert_eq!(allotted_storage(&report), [("/", gib(15))]);
    assert_eq!((report.busy_cpus, report.used_memory), (None, None));
    assert_eq!((report.storage[0].used, report.storage[0].free), (None, None));

    rig.must(stop("blue-1")).await;
    rig.host.files().unmount("/srv/blue");
    assert_eq!(rig.agent().views().host(&red).await.unwrap().unknown_paths, []);
}
