//! The calls of `hostler.v1.WorkspaceService`.

use std::sync::Arc;

use hostler_api::v1::workspace_service_server::WorkspaceService;
use hostler_api::{HostSubmission, Submission, status, v1};
use hostler_core::operation::Operation;
use hostler_core::problem::{Invalid, Problem};
use hostler_core::record::Shelf;
use hostler_core::request::Verb;
use hostler_core::units::Size;
use tonic::{Extensions, Request, Response, Status, Streaming};

use super::callers::Callers;
use super::ending::Ending;
use super::guest::GuestCalls;
use super::reply::{Reply, Stream, error, parse_name, parse_optional_name, screened_error};
use super::{backup, console, host_message, messages, overview, upload, watch};
use crate::access::{Caller, Permission, Permit};
use crate::host::Host;
use crate::operations::backups::BackupContents;
use crate::operations::{Agent, Found};
use crate::policy::Plugins;
use crate::reload::Reloader;

const DEFAULT_PAGE_SIZE: u32 = 20;
const LARGEST_PAGE_SIZE: u32 = 500;

#[derive(Clone)]
pub struct Service {
    agent: Arc<Agent>,
    /// For the streams that are no operations: uploads and logs.
    host: Arc<dyn Host>,
    guest: GuestCalls,
    plugins: Arc<Plugins>,
    reloader: Reloader,
    callers: Callers,
    largest_file: Size,
    ending: Ending,
}

impl Service {
    pub fn new(
        agent: Arc<Agent>,
        host: Arc<dyn Host>,
        plugins: Arc<Plugins>,
        reloader: Reloader,
        callers: Callers,
        largest_file: Size,
        ending: Ending,
    ) -> Self {
        Self {
            guest: GuestCalls::new(agent.clone(), callers.clone(), ending.clone()),
            agent,
            host,
            plugins,
            reloader,
            callers,
            largest_file,
            ending,
        }
    }

    /// Submits the request as an operation, and waits for as much of it as the caller wants.
    async fn change<T>(&self, request: Request<T>) -> Result<v1::Operation, Status>
    where
        for<'a> Submission: TryFrom<&'a T, Error = Invalid>,
    {
        let caller = self.callers.identify(request.extensions()).await?;
        let submission = Submission::try_from(request.get_ref()).map_err(error)?;
        // The message may be large, and the operation may take long.
        drop(request);
        let waits = submission.dry_run || !submission.no_wait;
        let permission = Permission::Change(submission.request.verb());
        let permit = Permit::to(permission, submission.request.workspace(), caller.clone()).map_err(error)?;
        let handle = self.agent.intake().submit(submission, caller).await.map_err(error)?;
        let mut operation = if waits {
            self.ending.interrupt_change(&permit, handle.ended()).await?
        } else {
            self.ending.interrupt_change(&permit, handle.accepted()).await?;
            handle.current()
        };
        self.agent.screen(permit.caller()).operation(&mut operation);
        let message = v1::Operation::new(&operation, false);
        match operation.problem {
            Some(problem) if operation.ended.is_some() => Err(status::of(&problem, Some(message))),
            _ => Ok(message),
        }
    }

    /// As [`Service::change`], for the whole host. It gives the operations, and the workspaces for which they failed.
    async fn change_host<T>(&self, request: Request<T>) -> Result<(Vec<v1::Operation>, Vec<String>), Status>
    where
        for<'a> HostSubmission: TryFrom<&'a T, Error = Invalid>,
    {
        let caller = self.callers.identify(request.extensions()).await?;
        let submission = HostSubmission::try_from(request.get_ref()).map_err(error)?;
        let waits = submission.dry_run || !submission.no_wait;
        let permit = Permit::to(Permission::Change(submission.task.verb()), None, caller.clone()).map_err(error)?;
        let submitted = self.agent.drainer().submit(submission, caller.clone()).await;
        let change = self.screened(&caller, submitted)?;
        let mut report = if waits {
            self.ending.interrupt_change(&permit, change.ended()).await?
        } else {
            self.ending.interrupt_change(&permit, change.accepted()).await?
        };
        // The caller's rules may have narrowed meanwhile.
        report.operations.retain(|operation| caller.knows_of(operation));
        report.failed.retain(|name| caller.sees(name));
        let screen = self.agent.screen(&caller);
        let message = |operation| messages::operation(operation, &screen, false);
        let operations = report.operations.into_iter().map(message).collect();
        Ok((operations, report.failed.iter().map(ToString::to_string).collect()))
    }

    /// The operation with that id or request id, if `check` lets the caller at it.
    async fn find(
        &self,
        connection: &Extensions,
        id: &str,
        check: fn(&Caller, &Operation) -> Result<(), Problem>,
    ) -> Result<(Found, Permit), Status> {
        let caller = self.callers.identify(connection).await?;
        let found = self.agent.intake().find(id, &caller).await.map_err(error)?;
        let checked = found.clone();
        let permit = Permit::new(caller, move |caller| checked.read(|operation| check(caller, operation)));
        Ok((found, permit.map_err(error)?))
    }

    /// What the host has answered, or its problem as the caller may see it.
    fn screened<T>(&self, caller: &Caller, answer: Result<T, Problem>) -> Result<T, Status> {
        answer.map_err(|problem| screened_error(&self.agent.screen(caller), problem))
    }

    async fn artifacts(&self, connection: &Extensions, shelf: Shelf) -> Result<Vec<v1::Artifact>, Status> {
        let permission = match shelf {
            Shelf::Isos => Permission::ListIsos,
            Shelf::Images => Permission::ListImages,
        };
        let caller = self.callers.allow(connection, permission, None).await?;
        let artifacts = self.agent.views().artifacts(shelf, &caller).await.map_err(error)?;
        Ok(artifacts.into_iter().map(messages::artifact).collect())
    }

    async fn backup(&self, connection: &Extensions, name: &str, id: &str) -> Result<(BackupContents, Permit), Status> {
        let name = parse_name(name)?;
        let id = id.parse().map_err(|invalid: Invalid| error(invalid.at("id")))?;
        let permission = Permission::Change(Verb::BackupCreate);
        let permit = self.callers.permit(connection, permission, Some(&name)).await?;
        let contents = self.agent.views().backup(name, &id, permit.caller()).await;
        Ok((self.screened(permit.caller(), contents)?, permit))
    }

    fn plugins(&self, caller: &Caller) -> Vec<v1::Plugin> {
        let screen = self.agent.screen(caller);
        let plugins = self.plugins.current().plugins().into_iter();
        plugins.map(|plugin| messages::plugin(plugin, &screen)).collect()
    }
}

fn check_may_upload(caller: &Caller) -> Result<(), Problem> {
    let may = |verb| caller.may(Permission::Change(verb), None);
    if may(Verb::IsoPut) || may(Verb::BackupRestore) {
        return Ok(());
    }
    caller.check(Permission::Change(Verb::ImagePut), None)
}

#[tonic::async_trait]
impl WorkspaceService for Service {
    type ConsoleStream = Stream<v1::ConsoleResponse>;
    type ForwardStream = Stream<v1::ForwardResponse>;
    type ReadFileStream = Stream<v1::ReadFileResponse>;
    type ReadBackupStream = Stream<v1::ReadBackupResponse>;
    type ReadLogsStream = Stream<v1::ReadLogsResponse>;
    type WatchOperationStream = Stream<v1::WatchOperationResponse>;
    type WatchEventsStream = Stream<v1::WatchEventsResponse>;

    async fn start(&self, request: Request<v1::StartRequest>) -> Reply<v1::StartResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::StartResponse { operation }))
    }

    async fn update(&self, request: Request<v1::UpdateRequest>) -> Reply<v1::UpdateResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::UpdateResponse { operation }))
    }

    async fn apply(&self, request: Request<v1::ApplyRequest>) -> Reply<v1::ApplyResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::ApplyResponse { operation }))
    }

    async fn restart(&self, request: Request<v1::RestartRequest>) -> Reply<v1::RestartResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::RestartResponse { operation }))
    }

    async fn stop(&self, request: Request<v1::StopRequest>) -> Reply<v1::StopResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::StopResponse { operation }))
    }

    async fn rebuild(&self, request: Request<v1::RebuildRequest>) -> Reply<v1::RebuildResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::RebuildResponse { operation }))
    }

    async fn attach_disk(&self, request: Request<v1::AttachDiskRequest>) -> Reply<v1::AttachDiskResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::AttachDiskResponse { operation }))
    }

    async fn detach_disk(&self, request: Request<v1::DetachDiskRequest>) -> Reply<v1::DetachDiskResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::DetachDiskResponse { operation }))
    }

    async fn resize_disk(&self, request: Request<v1::ResizeDiskRequest>) -> Reply<v1::ResizeDiskResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::ResizeDiskResponse { operation }))
    }

    async fn rollback(&self, request: Request<v1::RollbackRequest>) -> Reply<v1::RollbackResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::RollbackResponse { operation }))
    }

    async fn delete(&self, request: Request<v1::DeleteRequest>) -> Reply<v1::DeleteResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::DeleteResponse { operation }))
    }

    async fn label(&self, request: Request<v1::LabelRequest>) -> Reply<v1::LabelResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::LabelResponse { operation }))
    }

    async fn adopt(&self, request: Request<v1::AdoptRequest>) -> Reply<v1::AdoptResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::AdoptResponse { operation }))
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Reply<v1::ReleaseResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::ReleaseResponse { operation }))
    }

    async fn create_snapshot(&self, request: Request<v1::CreateSnapshotRequest>) -> Reply<v1::CreateSnapshotResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::CreateSnapshotResponse { operation }))
    }

    async fn remove_snapshot(&self, request: Request<v1::RemoveSnapshotRequest>) -> Reply<v1::RemoveSnapshotResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::RemoveSnapshotResponse { operation }))
    }

    async fn restore_snapshot(
        &self,
        request: Request<v1::RestoreSnapshotRequest>,
    ) -> Reply<v1::RestoreSnapshotResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::RestoreSnapshotResponse { operation }))
    }

    async fn clone_workspace(&self, request: Request<v1::CloneWorkspaceRequest>) -> Reply<v1::CloneWorkspaceResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::CloneWorkspaceResponse { operation }))
    }

    async fn publish_image(&self, request: Request<v1::PublishImageRequest>) -> Reply<v1::PublishImageResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::PublishImageResponse { operation }))
    }

    async fn begin_backup(&self, request: Request<v1::BeginBackupRequest>) -> Reply<v1::BeginBackupResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::BeginBackupResponse { operation }))
    }

    async fn finish_backup(&self, request: Request<v1::FinishBackupRequest>) -> Reply<v1::FinishBackupResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::FinishBackupResponse { operation }))
    }

    async fn restore_backup(&self, request: Request<v1::RestoreBackupRequest>) -> Reply<v1::RestoreBackupResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::RestoreBackupResponse { operation }))
    }

    async fn put_iso(&self, request: Request<v1::PutIsoRequest>) -> Reply<v1::PutIsoResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::PutIsoResponse { operation }))
    }

    async fn remove_iso(&self, request: Request<v1::RemoveIsoRequest>) -> Reply<v1::RemoveIsoResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::RemoveIsoResponse { operation }))
    }

    async fn insert_iso(&self, request: Request<v1::InsertIsoRequest>) -> Reply<v1::InsertIsoResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::InsertIsoResponse { operation }))
    }

    async fn eject_iso(&self, request: Request<v1::EjectIsoRequest>) -> Reply<v1::EjectIsoResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::EjectIsoResponse { operation }))
    }

    async fn put_image(&self, request: Request<v1::PutImageRequest>) -> Reply<v1::PutImageResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::PutImageResponse { operation }))
    }

    async fn remove_image(&self, request: Request<v1::RemoveImageRequest>) -> Reply<v1::RemoveImageResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::RemoveImageResponse { operation }))
    }

    async fn prune_images(&self, request: Request<v1::PruneImagesRequest>) -> Reply<v1::PruneImagesResponse> {
        let operation = Some(self.change(request).await?);
        Ok(Response::new(v1::PruneImagesResponse { operation }))
    }

    async fn drain_host(&self, request: Request<v1::DrainHostRequest>) -> Reply<v1::DrainHostResponse> {
        let (operations, failed) = self.change_host(request).await?;
        Ok(Response::new(v1::DrainHostResponse { operations, failed }))
    }

    async fn resume_host(&self, request: Request<v1::ResumeHostRequest>) -> Reply<v1::ResumeHostResponse> {
        let (operations, failed) = self.change_host(request).await?;
        Ok(Response::new(v1::ResumeHostResponse { operations, failed }))
    }

    async fn upload(&self, request: Request<Streaming<v1::UploadRequest>>) -> Reply<v1::UploadResponse> {
        let (_, connection, messages) = request.into_parts();
        let caller = self.callers.identify(&connection).await?;
        let permit = Permit::new(caller, check_may_upload).map_err(error)?;
        self.agent.views().check_state_folder().await.map_err(error)?;
        let receive = upload::receive(&*self.host, messages, self.largest_file);
        let response = self.ending.interrupt(&permit, receive).await??;
        Ok(Response::new(response))
    }

    async fn get_workspace(&self, request: Request<v1::GetWorkspaceRequest>) -> Reply<v1::GetWorkspaceResponse> {
        let name = parse_name(&request.get_ref().name)?;
        let caller = self
            .callers
            .allow(request.extensions(), Permission::Get, Some(&name))
            .await?;
        let details = self.screened(&caller, self.agent.views().details(name, &caller).await)?;
        let workspace = Some(messages::details(&details, &self.agent.screen(&caller)));
        Ok(Response::new(v1::GetWorkspaceResponse { workspace }))
    }

    async fn list_workspaces(&self, request: Request<v1::ListWorkspacesRequest>) -> Reply<v1::ListWorkspacesResponse> {
        let caller = self.callers.allow(request.extensions(), Permission::List, None).await?;
        let screen = self.agent.screen(&caller);
        let listing = overview::list_workspaces(self.agent.views(), request.get_ref(), &caller, &screen).await;
        Ok(Response::new(self.screened(&caller, listing)?))
    }

    async fn list_disks(&self, request: Request<v1::ListDisksRequest>) -> Reply<v1::ListDisksResponse> {
        let name = parse_optional_name(&request.get_ref().name)?;
        let caller = self
            .callers
            .allow(request.extensions(), Permission::ListDisks, name.as_ref())
            .await?;
        let disks = self.screened(&caller, self.agent.views().disks(name, &caller).await)?;
        let screen = self.agent.screen(&caller);
        let disks = disks.into_iter().map(|disk| overview::disk(disk, &screen)).collect();
        Ok(Response::new(v1::ListDisksResponse { disks }))
    }

    async fn measure_load(&self, request: Request<v1::MeasureLoadRequest>) -> Reply<v1::MeasureLoadResponse> {
        let permit = self.callers.permit(request.extensions(), Permission::Top, None).await?;
        let interval = overview::interval(request.get_ref()).map_err(error)?;
        let measure = self.agent.views().loads(interval, permit.caller());
        let loads = self.screened(permit.caller(), self.ending.interrupt(&permit, measure).await?)?;
        let workspaces = loads.into_iter().map(overview::load).collect();
        Ok(Response::new(v1::MeasureLoadResponse { workspaces }))
    }

    async fn list_snapshots(&self, request: Request<v1::ListSnapshotsRequest>) -> Reply<v1::ListSnapshotsResponse> {
        let name = parse_name(&request.get_ref().name)?;
        let caller = self
            .callers
            .allow(request.extensions(), Permission::ListSnapshots, Some(&name))
            .await?;
        let snapshots = self.screened(&caller, self.agent.views().snapshots(name, &caller).await)?;
        let snapshots = snapshots.into_iter().map(messages::snapshot).collect();
        Ok(Response::new(v1::ListSnapshotsResponse { snapshots }))
    }

    async fn get_backup_source(
        &self,
        request: Request<v1::GetBackupSourceRequest>,
    ) -> Reply<v1::GetBackupSourceResponse> {
        let name = parse_name(&request.get_ref().name)?;
        let permission = Permission::Change(Verb::BackupCreate);
        let permit = self
            .callers
            .permit(request.extensions(), permission, Some(&name))
            .await?;
        let workspace = self.agent.views().workspace(name, permit.caller()).await;
        let (record, _) = self.screened(permit.caller(), workspace)?;
        Ok(Response::new(v1::GetBackupSourceResponse { uuid: record.uuid }))
    }

    async fn get_backup(&self, request: Request<v1::GetBackupRequest>) -> Reply<v1::GetBackupResponse> {
        let v1::GetBackupRequest { name, id } = request.get_ref();
        let (contents, _) = self.backup(request.extensions(), name, id).await?;
        let manifest_json = contents.manifest.to_json();
        Ok(Response::new(v1::GetBackupResponse { manifest_json }))
    }

    async fn read_backup(&self, request: Request<v1::ReadBackupRequest>) -> Reply<Self::ReadBackupStream> {
        let v1::ReadBackupRequest { name, id, offsets } = request.get_ref();
        let (contents, permit) = self.backup(request.extensions(), name, id).await?;
        let mut base = contents.manifest.root.base.iter();
        if base.any(|base| offsets.contains_key(&*base.file.key)) {
            self.agent
                .views()
                .check_base_of(&contents.manifest)
                .await
                .map_err(error)?;
        }
        let files = backup::read(contents, offsets).map_err(error)?;
        Ok(Response::new(self.ending.interrupt_stream(permit, files)))
    }

    async fn list_isos(&self, request: Request<v1::ListIsosRequest>) -> Reply<v1::ListIsosResponse> {
        let isos = self.artifacts(request.extensions(), Shelf::Isos).await?;
        Ok(Response::new(v1::ListIsosResponse { isos }))
    }

    async fn list_images(&self, request: Request<v1::ListImagesRequest>) -> Reply<v1::ListImagesResponse> {
        let images = self.artifacts(request.extensions(), Shelf::Images).await?;
        let mut known = Vec::new();
        if request.get_ref().include_known {
            known.extend(self.agent.known_images().iter().map(messages::known_image));
        }
        Ok(Response::new(v1::ListImagesResponse { images, known }))
    }

    async fn get_host(&self, request: Request<v1::GetHostRequest>) -> Reply<v1::GetHostResponse> {
        let caller = self
            .callers
            .allow(request.extensions(), Permission::HostInfo, None)
            .await?;
        let report = self.screened(&caller, self.agent.views().host(&caller).await)?;
        let host = Some(host_message::of(report));
        Ok(Response::new(v1::GetHostResponse { host }))
    }

    async fn read_logs(&self, request: Request<v1::ReadLogsRequest>) -> Reply<Self::ReadLogsStream> {
        let name = parse_name(&request.get_ref().name)?;
        let permit = self
            .callers
            .permit(request.extensions(), Permission::Logs, Some(&name))
            .await?;
        let (host, caller) = (self.host.clone(), permit.caller());
        let log = console::read_log(host, self.agent.views(), name, caller, request.get_ref()).await;
        let log = self.screened(caller, log)?;
        Ok(Response::new(self.ending.interrupt_stream(permit, log)))
    }

    async fn console(&self, request: Request<Streaming<v1::ConsoleRequest>>) -> Reply<Self::ConsoleStream> {
        self.guest.console(request).await.map(Response::new)
    }

    async fn forward(&self, request: Request<Streaming<v1::ForwardRequest>>) -> Reply<Self::ForwardStream> {
        self.guest.forward(request).await.map(Response::new)
    }

    async fn exec(&self, request: Request<v1::ExecRequest>) -> Reply<v1::ExecResponse> {
        self.guest.exec(request).await.map(Response::new)
    }

    async fn write_file(&self, request: Request<Streaming<v1::WriteFileRequest>>) -> Reply<v1::WriteFileResponse> {
        self.guest.write_file(request).await.map(Response::new)
    }

    async fn read_file(&self, request: Request<v1::ReadFileRequest>) -> Reply<Self::ReadFileStream> {
        self.guest.read_file(request).await.map(Response::new)
    }

    async fn get_login(&self, request: Request<v1::GetLoginRequest>) -> Reply<v1::GetLoginResponse> {
        self.guest.login(request).await.map(Response::new)
    }

    async fn get_operation(&self, request: Request<v1::GetOperationRequest>) -> Reply<v1::GetOperationResponse> {
        let v1::GetOperationRequest { id, include_snapshots } = request.get_ref();
        let (found, permit) = self.find(request.extensions(), id, Caller::check_may_follow).await?;
        let screen = self.agent.screen(permit.caller());
        let operation = Some(messages::operation(found.current(), &screen, *include_snapshots));
        Ok(Response::new(v1::GetOperationResponse { operation }))
    }

    async fn list_operations(&self, request: Request<v1::ListOperationsRequest>) -> Reply<v1::ListOperationsResponse> {
        let v1::ListOperationsRequest {
            name,
            page_size,
            page_token,
            include_snapshots,
        } = request.get_ref();
        let name = parse_optional_name(name)?;
        let caller = self
            .callers
            .allow(request.extensions(), Permission::History, name.as_ref())
            .await?;
        let before = if page_token.is_empty() {
            Ok(i64::MAX)
        } else {
            page_token.parse()
        };
        let before = before.map_err(|_| error(Invalid::new("page_token: it is not one that the agent gave")))?;
        let count = if *page_size == 0 {
            DEFAULT_PAGE_SIZE
        } else {
            LARGEST_PAGE_SIZE.min(*page_size)
        };
        let (mut page, next) = self.agent.views().history(name, before, count).await.map_err(error)?;
        page.retain(|operation| caller.check_may_follow(operation).is_ok());
        let screen = self.agent.screen(&caller);
        let operations = page
            .into_iter()
            .map(|operation| messages::operation(operation, &screen, *include_snapshots));
        Ok(Response::new(v1::ListOperationsResponse {
            operations: operations.collect(),
            next_page_token: next.map(|next| next.to_string()).unwrap_or_default(),
        }))
    }

    async fn watch_operation(&self, request: Request<v1::WatchOperationRequest>) -> Reply<Self::WatchOperationStream> {
        let id = &request.get_ref().id;
        let (found, permit) = self.find(request.extensions(), id, Caller::check_may_follow).await?;
        let caller = permit.caller();
        let changes = watch::operation(found, caller.clone(), self.agent.screen(caller));
        Ok(Response::new(self.ending.interrupt_stream(permit, changes)))
    }

    async fn cancel_operation(
        &self,
        request: Request<v1::CancelOperationRequest>,
    ) -> Reply<v1::CancelOperationResponse> {
        let id = &request.get_ref().id;
        let (found, permit) = self.find(request.extensions(), id, Caller::check_may_cancel).await?;
        let ended = match found {
            Found::Past(operation) => *operation,
            Found::Live(handle) => {
                handle.cancel();
                self.ending.interrupt_change(&permit, handle.ended()).await?
            }
        };
        let operation = Some(messages::operation(ended, &self.agent.screen(permit.caller()), false));
        Ok(Response::new(v1::CancelOperationResponse { operation }))
    }

    async fn watch_events(&self, request: Request<v1::WatchEventsRequest>) -> Reply<Self::WatchEventsStream> {
        let name = parse_optional_name(&request.get_ref().name)?;
        let permit = self
            .callers
            .permit(request.extensions(), Permission::Events, name.as_ref())
            .await?;
        let subscription = self.agent.events().subscribe(request.get_ref().after_sequence);
        let caller = permit.caller();
        let events = watch::events(subscription, name, caller.clone(), self.agent.screen(caller));
        Ok(Response::new(self.ending.interrupt_stream(permit, events)))
    }

    async fn list_plugins(&self, request: Request<v1::ListPluginsRequest>) -> Reply<v1::ListPluginsResponse> {
        let caller = self
            .callers
            .allow(request.extensions(), Permission::ListPlugins, None)
            .await?;
        Ok(Response::new(v1::ListPluginsResponse {
            plugins: self.plugins(&caller),
        }))
    }

    async fn reload_plugins(&self, request: Request<v1::ReloadPluginsRequest>) -> Reply<v1::ReloadPluginsResponse> {
        let caller = self
            .callers
            .allow(request.extensions(), Permission::ReloadPlugins, None)
            .await?;
        self.screened(&caller, self.reloader.reload().await)?;
        Ok(Response::new(v1::ReloadPluginsResponse {
            plugins: self.plugins(&caller),
        }))
    }
}
