//! The commands for snapshots.

use hostler_api::v1;

use crate::args::{Globals, Snapshot};
use crate::change::submit;
use crate::connect::connect;
use crate::failure::Failure;
use crate::output::{self, workspace};

pub async fn run(command: Snapshot, globals: &Globals) -> Result<(), Failure> {
    match command {
        Snapshot::Create { name, snapshot, change } => {
            let request = v1::CreateSnapshotRequest {
                name: name.to_string(),
                snapshot: snapshot.to_string(),
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Snapshot::Rm { name, snapshot, change } => {
            let request = v1::RemoveSnapshotRequest {
                name: name.to_string(),
                snapshot: snapshot.to_string(),
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Snapshot::Restore {
            name,
            snapshot,
            shutdown,
            change,
        } => {
            let (force, never_force, timeout) = shutdown.fields();
            let request = v1::RestoreSnapshotRequest {
                name: name.to_string(),
                snapshot: snapshot.to_string(),
                force,
                never_force,
                timeout,
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Snapshot::Ls { name } => {
            let request = v1::ListSnapshotsRequest { name: name.to_string() };
            let reply = connect(globals).await?.list_snapshots(request).await?.into_inner();
            if globals.json {
                output::json(&reply)
            } else {
                output::print(workspace::snapshots(&reply.snapshots).render(0))
            }
        }
    }
}
