//! The requests that change something, behind one type, since they all share some fields and one kind of reply.

use hostler_api::v1;
use hostler_core::limits;
use prost::Message;
use tonic::Status;

use crate::args::ChangeFlags;
use crate::connect::Client;
use crate::failure::Failure;

macro_rules! requests {
    ($($variant:ident($message:ident) => $call:ident,)*) => {
        pub enum Request {
            $($variant(Box<v1::$message>),)*
        }

        $(impl From<v1::$message> for Request {
            fn from(message: v1::$message) -> Self {
                Self::$variant(Box::new(message))
            }
        })*

        impl Request {
            /// Fills in the shared fields. The agent is never asked to wait, since watching shows the steps.
            pub(super) fn stamp(&mut self, flags: &ChangeFlags, request_id: &str) {
                let ceiling = flags.max_disruption.map_or(v1::Disruption::Unspecified, Into::into);
                match self {
                    $(Self::$variant(message) => {
                        message.dry_run = flags.dry_run;
                        message.max_disruption = ceiling.into();
                        message.request_id = request_id.to_owned();
                        message.expect_plan = flags.expect_plan.as_deref().unwrap_or_default().to_owned();
                        message.overrides.clone_from(&flags.overrides);
                        message.override_reason = flags.reason.clone().unwrap_or_default();
                        message.no_wait = true;
                    })*
                }
            }

            pub(super) fn encoded_len(&self) -> usize {
                match self {
                    $(Self::$variant(message) => message.encoded_len(),)*
                }
            }

            pub(super) async fn send(&self, client: &mut Client) -> Result<Option<v1::Operation>, Status> {
                match self {
                    $(Self::$variant(message) => Ok(client.$call(*message.clone()).await?.into_inner().operation),)*
                }
            }
        }
    };
}

requests! {
    Start(StartRequest) => start,
    Update(UpdateRequest) => update,
    Restart(RestartRequest) => restart,
    Stop(StopRequest) => stop,
    Rebuild(RebuildRequest) => rebuild,
    Rollback(RollbackRequest) => rollback,
    Delete(DeleteRequest) => delete,
    AttachDisk(AttachDiskRequest) => attach_disk,
    DetachDisk(DetachDiskRequest) => detach_disk,
    ResizeDisk(ResizeDiskRequest) => resize_disk,
    Label(LabelRequest) => label,
    Adopt(AdoptRequest) => adopt,
    Release(ReleaseRequest) => release,
    PutIso(PutIsoRequest) => put_iso,
    RemoveIso(RemoveIsoRequest) => remove_iso,
    InsertIso(InsertIsoRequest) => insert_iso,
    EjectIso(EjectIsoRequest) => eject_iso,
    PutImage(PutImageRequest) => put_image,
    RemoveImage(RemoveImageRequest) => remove_image,
    PruneImages(PruneImagesRequest) => prune_images,
    CreateSnapshot(CreateSnapshotRequest) => create_snapshot,
    RemoveSnapshot(RemoveSnapshotRequest) => remove_snapshot,
    RestoreSnapshot(RestoreSnapshotRequest) => restore_snapshot,
    Clone(CloneWorkspaceRequest) => clone_workspace,
    PublishImage(PublishImageRequest) => publish_image,
    BeginBackup(BeginBackupRequest) => begin_backup,
    FinishBackup(FinishBackupRequest) => finish_backup,
    RestoreBackup(RestoreBackupRequest) => restore_backup,
}

impl Request {
    /// Adds the flags and the id, and fails if the agent would not take so large a request.
    pub fn prepare(&mut self, flags: &ChangeFlags, request_id: &str) -> Result<(), Failure> {
        self.stamp(flags, request_id);
        let length = self.encoded_len() as u64;
        Ok(limits::size("the request", length, limits::MESSAGE)?)
    }
}
