//! `hostler.v1.WorkspaceService`: parses requests, checks the caller, and maps problems to statuses.

mod bulk;
mod caller;
pub mod listen;
mod streams;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use hostler_api::v1::workspace_service_server::WorkspaceService;
use hostler_api::{Submission, status, v1};
use hostler_core::names::Name;
use hostler_core::operation::Operation;
use hostler_core::problem::{Invalid, Problem};
use hostler_core::record::Shelf;
use tonic::{Request, Response, Status, Streaming};

use crate::access::Caller;
use crate::operations::{Agent, Found};

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub struct Service {
    agent: Arc<Agent>,
    /// Fires when the agent is told to end.
    ending: tokio_util::sync::CancellationToken,
}

fn error(problem: impl Into<Problem>) -> Status {
    status::of(&problem.into(), None)
}

fn parse_name(text: &str) -> Result<Name, Status> {
    text.parse().map_err(|invalid: Invalid| error(invalid.at("name")))
}

fn optional_name(text: &str) -> Result<Option<Name>, Status> {
    (!text.is_empty()).then(|| parse_name(text)).transpose()
}

/// An operation as this caller may see it: its snapshots list no workspace that is hidden from them.
fn shown(mut operation: Operation, caller: &Caller, include_snapshots: bool) -> v1::Operation {
    let peers = operation
        .decisions
        .iter_mut()
        .filter_map(|decision| decision.snapshot.host.as_mut()?.workspaces.as_mut());
    for peers in peers.filter(|_| include_snapshots) {
        let visible = peers
            .iter()
            .filter(|peer| peer.name.as_deref().is_some_and(|name| caller.sees(name)));
        *peers = visible.cloned().collect();
    }
    v1::Operation::new(&operation, include_snapshots)
}

/// A caller may follow an operation if it could have asked for it, or may `other` all of its workspaces.
fn check_operation(operation: &Operation, caller: &Caller, other: &str) -> Result<(), Problem> {
    let check = |verb: &str| match &operation.targets[..] {
        [] => caller.check(verb, None),
        targets => targets
            .iter()
            .try_for_each(|target| caller.check(verb, Some(&target.name))),
    };
    check(operation.verb.as_str())
        .ok()
        .filter(|()| other != "cancel" || operation.caller == caller.to_string())
        .map_or_else(|| check(other), Ok)
}

impl Service {
    /// The caller, if it may use `verb`.
    fn allow<T>(&self, request: &Request<T>, verb: &str, workspace: Option<&Name>) -> Result<Caller, Status> {
        let caller = self.caller(request)?;
        caller.check(verb, workspace.map(|name| &**name)).map_err(error)?;
        Ok(caller)
    }

    async fn mutate<T>(&self, request: Request<T>) -> Result<v1::Operation, Status>
    where
        for<'a> Submission: TryFrom<&'a T, Error = Invalid>,
    {
        let caller = self.caller(&request)?;
        let submission = Submission::try_from(request.get_ref()).map_err(error)?;
        drop(request);
        let no_wait = submission.no_wait && !submission.dry_run;
        let handle = self.agent.submit(submission, caller).await.map_err(error)?;
        let reply = async {
            handle.accepted.cancelled().await;
            if no_wait {
                handle.snapshot()
            } else {
                handle.ended().await
            }
        };
        let operation = self.until_ending(reply).await?;
        let message = v1::Operation::new(&operation, false);
        match operation.problem.filter(|_| operation.ended.is_some()) {
            Some(problem) => Err(status::of(&problem, Some(message))),
            None => Ok(message),
        }
    }

    /// The status has no `ErrorInfo`: like a lost connection, it says nothing of the operation, which recovery takes up.
    async fn until_ending<T>(&self, wait: impl Future<Output = T>) -> Result<T, Status> {
        self.ending
            .run_until_cancelled(wait)
            .await
            .ok_or_else(|| Status::unavailable("the agent is shutting down"))
    }

    async fn operation<T>(&self, request: &Request<T>, id: &str, verb: &str) -> Result<(Found, Caller), Status> {
        let caller = self.caller(request)?;
        let found = self.agent.find(id).await.map_err(error)?;
        check_operation(&found.snapshot(), &caller, verb).map_err(error)?;
        Ok((found, caller))
    }

    async fn artifacts<T>(&self, request: Request<T>, shelf: Shelf) -> Result<Vec<v1::Artifact>, Status> {
        let (caller, agent) = (self.allow(&request, &format!("{shelf}-ls"), None)?, self.agent.clone());
        Ok(agent.artifacts(shelf, &caller).await)
    }

    fn plugins(&self) -> Vec<v1::Plugin> {
        let describe = |plugin: hostler_policy::PluginInfo| v1::Plugin {
            name: plugin.name,
            path: plugin.path.map(|path| path.display().to_string()).unwrap_or_default(),
            sha256: plugin.sha256,
            hooks: plugin.hooks.iter().map(ToString::to_string).collect(),
            bundled: plugin.bundled,
            monitor: plugin.monitor,
            workspaces: plugin.workspaces,
            labels: plugin.labels,
            calls: plugin.calls,
            refusals: plugin.refusals,
            errors: plugin.errors,
        };
        self.agent
            .plugins
            .current()
            .plugins()
            .into_iter()
            .map(describe)
            .collect()
    }
}

/// Implements the service: the mutating calls, which are all alike, and then the rest as written.
macro_rules! service {
    ({ $($method:ident($request:ident) -> $response:ident;)* } $($rest:tt)*) => {
        #[tonic::async_trait]
        impl WorkspaceService for Service {
            $(async fn $method(&self, request: Request<v1::$request>) -> Reply<v1::$response> {
                Ok(Response::new(v1::$response { operation: Some(self.mutate(request).await?) }))
            })*

            $($rest)*
        }
    };
}

service! {
    {
        start(StartRequest) -> StartResponse;
        stop(StopRequest) -> StopResponse;
        rebuild(RebuildRequest) -> RebuildResponse;
        attach_disk(AttachDiskRequest) -> AttachDiskResponse;
        detach_disk(DetachDiskRequest) -> DetachDiskResponse;
        resize_disk(ResizeDiskRequest) -> ResizeDiskResponse;
        rollback(RollbackRequest) -> RollbackResponse;
        delete(DeleteRequest) -> DeleteResponse;
        label(LabelRequest) -> LabelResponse;
        adopt(AdoptRequest) -> AdoptResponse;
        release(ReleaseRequest) -> ReleaseResponse;
        put_iso(PutIsoRequest) -> PutIsoResponse;
        remove_iso(RemoveIsoRequest) -> RemoveIsoResponse;
        insert_iso(InsertIsoRequest) -> InsertIsoResponse;
        eject_iso(EjectIsoRequest) -> EjectIsoResponse;
        put_image(PutImageRequest) -> PutImageResponse;
        prune_images(PruneImagesRequest) -> PruneImagesResponse;
    }

    type ConsoleStream = Stream<v1::ConsoleResponse>;
    type ReadLogsStream = Stream<v1::ReadLogsResponse>;
    type WatchOperationStream = Stream<v1::WatchOperationResponse>;
    type WatchEventsStream = Stream<v1::WatchEventsResponse>;

    async fn upload(&self, request: Request<Streaming<v1::UploadRequest>>) -> Reply<v1::UploadResponse> {
        self.allow(&request, "iso-put", None).or_else(|_| self.allow(&request, "image-put", None))?;
        self.receive(request.into_inner()).await.map(Response::new)
    }

    async fn get_workspace(&self, request: Request<v1::GetWorkspaceRequest>) -> Reply<v1::GetWorkspaceResponse> {
        let name = parse_name(&request.get_ref().name)?;
        let caller = self.allow(&request, "get", Some(&name))?;
        let workspace = self.agent.describe(name, &caller).await.map_err(error)?;
        Ok(Response::new(v1::GetWorkspaceResponse { workspace: Some(workspace) }))
    }

    async fn list_workspaces(&self, request: Request<v1::ListWorkspacesRequest>) -> Reply<v1::ListWorkspacesResponse> {
        let (caller, wanted) = (self.allow(&request, "list", None)?, &request.get_ref().labels);
        let mut workspaces = self.agent.list().await.map_err(error)?;
        workspaces.retain(|workspace| {
            let has = |(key, value): (&String, &String)| {
                workspace.labels.get(key).is_some_and(|held| value.is_empty() || held == value)
            };
            caller.may("list", Some(&workspace.name)) && wanted.iter().all(has)
        });
        Ok(Response::new(v1::ListWorkspacesResponse { workspaces }))
    }

    async fn list_isos(&self, request: Request<v1::ListIsosRequest>) -> Reply<v1::ListIsosResponse> {
        Ok(Response::new(v1::ListIsosResponse { isos: self.artifacts(request, Shelf::Isos).await? }))
    }

    async fn list_images(&self, request: Request<v1::ListImagesRequest>) -> Reply<v1::ListImagesResponse> {
        Ok(Response::new(v1::ListImagesResponse { images: self.artifacts(request, Shelf::Images).await? }))
    }

    async fn read_logs(&self, request: Request<v1::ReadLogsRequest>) -> Reply<Self::ReadLogsStream> {
        let name = parse_name(&request.get_ref().name)?;
        let caller = self.allow(&request, "logs", Some(&name))?;
        self.logs(name, caller, request.get_ref()).await.map(Response::new)
    }

    async fn console(&self, request: Request<Streaming<v1::ConsoleRequest>>) -> Reply<Self::ConsoleStream> {
        let caller = self.allow(&request, "console", None)?;
        self.join_console(caller, request.into_inner()).await.map(Response::new)
    }

    async fn get_operation(&self, request: Request<v1::GetOperationRequest>) -> Reply<v1::GetOperationResponse> {
        let (found, caller) = self.operation(&request, &request.get_ref().id, "history").await?;
        let operation = shown(found.snapshot(), &caller, request.get_ref().include_snapshots);
        Ok(Response::new(v1::GetOperationResponse { operation: Some(operation) }))
    }

    async fn list_operations(&self, request: Request<v1::ListOperationsRequest>) -> Reply<v1::ListOperationsResponse> {
        let v1::ListOperationsRequest { name, page_size, page_token, include_snapshots } = request.get_ref();
        let name = optional_name(name)?;
        let caller = self.allow(&request, "history", name.as_ref())?;
        let before = if page_token.is_empty() { Ok(i64::MAX) } else { page_token.parse() };
        let before = before.map_err(|_| error(Invalid::new("page_token: it is not one that the agent gave")))?;
        let count = if *page_size == 0 { 20 } else { (*page_size).min(500) };
        let (page, next) = self.agent.journal.page(name, before, count).await.map_err(error)?;
        let visible = page.into_iter().filter(|operation| check_operation(operation, &caller, "history").is_ok());
        Ok(Response::new(v1::ListOperationsResponse {
            operations: visible.map(|operation| shown(operation, &caller, *include_snapshots)).collect(),
            next_page_token: next.map(|next| next.to_string()).unwrap_or_default(),
        }))
    }

    async fn watch_operation(&self, request: Request<v1::WatchOperationRequest>) -> Reply<Self::WatchOperationStream> {
        let (found, _) = self.operation(&request, &request.get_ref().id, "history").await?;
        Ok(Response::new(self.watch(found)))
    }

    async fn cancel_operation(&self, request: Request<v1::CancelOperationRequest>) -> Reply<v1::CancelOperationResponse> {
        let operation = match self.operation(&request, &request.get_ref().id, "cancel").await?.0 {
            Found::Past(operation) => *operation,
            Found::Live(handle) => {
                handle.cancelled.cancel();
                self.until_ending(handle.ended()).await?
            }
        };
        Ok(Response::new(v1::CancelOperationResponse { operation: Some(v1::Operation::new(&operation, false)) }))
    }

    async fn watch_events(&self, request: Request<v1::WatchEventsRequest>) -> Reply<Self::WatchEventsStream> {
        let name = optional_name(&request.get_ref().name)?;
        let caller = self.allow(&request, "events", name.as_ref())?;
        Ok(Response::new(self.events(name, caller)))
    }

    async fn list_plugins(&self, request: Request<v1::ListPluginsRequest>) -> Reply<v1::ListPluginsResponse> {
        self.allow(&request, "policy-list", None)?;
        Ok(Response::new(v1::ListPluginsResponse { plugins: self.plugins() }))
    }

    async fn reload_plugins(&self, request: Request<v1::ReloadPluginsRequest>) -> Reply<v1::ReloadPluginsResponse> {
        self.allow(&request, "policy-reload", None)?;
        self.agent.reload().await.map_err(error)?;
        Ok(Response::new(v1::ReloadPluginsResponse { plugins: self.plugins() }))
    }
}
