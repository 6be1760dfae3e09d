//! The calls that lead into a running guest. Each ends when its caller's rules no longer allow it.

use std::num::NonZeroU16;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use hostler_api::v1;
use hostler_core::names::{Line, Name};
use hostler_core::problem::{Invalid, Problem};
use hostler_core::request::Verb;
use hostler_core::session::{Access, GuestCommand, guest_path};
use tonic::{Extensions, Request, Status, Streaming};

use super::callers::Callers;
use super::ending::Ending;
use super::reply::{Stream, error, parse_name, screened_error};
use super::{console, relay};
use crate::access::{Permission, Permit};
use crate::host::inside::NewGuestFile;
use crate::operations::{Agent, Session};

/// For a client that gives no permissions.
const DEFAULT_MODE: u32 = 0o644;

#[derive(Clone)]
pub struct GuestCalls {
    agent: Arc<Agent>,
    callers: Callers,
    ending: Ending,
}

impl GuestCalls {
    pub fn new(agent: Arc<Agent>, callers: Callers, ending: Ending) -> Self {
        Self { agent, callers, ending }
    }

    pub async fn console(
        &self,
        request: Request<Streaming<v1::ConsoleRequest>>,
    ) -> Result<Stream<v1::ConsoleResponse>, Status> {
        let (_, connection, mut keys) = request.into_parts();
        let first = self.first_message(&connection, Verb::Console, &mut keys).await?;
        let (session, permit) = self.enter(&connection, &first.name, &Access::Console).await?;
        let port = self.within(&permit, session.open_serial_port(first.take_over)).await?;
        tracing::info!(workspace = %first.name, caller = %permit.caller(), "joined the serial console");
        let output = console::join(port, session, permit.clone(), first.data, keys);
        Ok(self.ending.interrupt_stream(permit, output))
    }

    pub async fn forward(
        &self,
        request: Request<Streaming<v1::ForwardRequest>>,
    ) -> Result<Stream<v1::ForwardResponse>, Status> {
        let (_, connection, mut incoming) = request.into_parts();
        let first = self.first_message(&connection, Verb::Forward, &mut incoming).await?;
        let port = u16::try_from(first.port).ok().and_then(NonZeroU16::new);
        let port = port.ok_or_else(|| error(Invalid::new("port: it is from 1 to 65535")))?;
        let (session, permit) = self.enter(&connection, &first.name, &Access::Port(port)).await?;
        let guest = self.within(&permit, session.connect(port)).await?;
        let outgoing = relay::start(guest, session, permit.clone(), first.data, incoming);
        Ok(self.ending.interrupt_stream(permit, outgoing))
    }

    pub async fn login(&self, request: Request<v1::GetLoginRequest>) -> Result<v1::GetLoginResponse, Status> {
        let name = parse_name(&request.get_ref().name)?;
        let permit = self.permit(request.extensions(), Verb::Forward, Some(&name)).await?;
        let user = self.agent.doorman().default_user(name, permit.caller());
        let user = self.within(&permit, user).await?;
        Ok(v1::GetLoginResponse {
            user: user.map(|user| user.to_string()).unwrap_or_default(),
        })
    }

    pub async fn exec(&self, request: Request<v1::ExecRequest>) -> Result<v1::ExecResponse, Status> {
        let (_, connection, request) = request.into_parts();
        let command = GuestCommand::new(request.command, request.stdin).map_err(error)?;
        let access = Access::Run(command.program.clone());
        let (session, permit) = self.enter(&connection, &request.name, &access).await?;
        let finished = self.within(&permit, session.run(command)).await?;
        Ok(v1::ExecResponse {
            exit_code: finished.code,
            stdout: finished.stdout.bytes,
            stdout_cut: finished.stdout.is_cut,
            stderr: finished.stderr.bytes,
            stderr_cut: finished.stderr.is_cut,
        })
    }

    pub async fn write_file(
        &self,
        request: Request<Streaming<v1::WriteFileRequest>>,
    ) -> Result<v1::WriteFileResponse, Status> {
        let (_, connection, mut incoming) = request.into_parts();
        let first = self.first_message(&connection, Verb::Cp, &mut incoming).await?;
        let file = new_file(&first).map_err(error)?;
        let access = Access::Write(file.path.clone());
        let (session, permit) = self.enter(&connection, &first.name, &access).await?;
        let size_bytes = first.size_bytes;
        let path = self.within(&permit, receive(&session, &file, first, incoming)).await?;
        Ok(v1::WriteFileResponse { path, size_bytes })
    }

    pub async fn read_file(
        &self,
        request: Request<v1::ReadFileRequest>,
    ) -> Result<Stream<v1::ReadFileResponse>, Status> {
        let v1::ReadFileRequest { name, path } = request.get_ref();
        let path = guest_path(path).map_err(|invalid| error(invalid.at("path")))?;
        let access = Access::Read(path.clone());
        let (session, permit) = self.enter(request.extensions(), name, &access).await?;
        let file = self.within(&permit, session.open_file(&path)).await?;
        let first = v1::ReadFileResponse {
            mode: file.mode,
            size_bytes: file.size,
            data: Vec::new(),
        };
        let reading = (file.content, session, access);
        let pieces = stream::try_unfold(reading, |(mut content, session, access)| async move {
            let piece = content.read().await;
            let piece = piece.map_err(|failure| error(session.failed_to(&access.to_string(), failure)))?;
            let message = piece.map(|data| v1::ReadFileResponse {
                data,
                ..Default::default()
            });
            Ok(message.map(|message| (message, (content, session, access))))
        });
        let messages = stream::iter([Ok(first)]).chain(pieces).boxed();
        Ok(self.ending.interrupt_stream(permit, messages))
    }

    async fn permit(&self, connection: &Extensions, verb: Verb, name: Option<&Name>) -> Result<Permit, Status> {
        self.callers.permit(connection, Permission::Change(verb), name).await
    }

    /// The message that names the workspace. A caller that lacks the verb altogether is not waited for.
    async fn first_message<T: Default>(
        &self,
        connection: &Extensions,
        verb: Verb,
        incoming: &mut Streaming<T>,
    ) -> Result<T, Status> {
        let permit = self.permit(connection, verb, None).await?;
        let first = self.ending.interrupt(&permit, incoming.message()).await??;
        Ok(first.unwrap_or_default())
    }

    async fn enter(&self, connection: &Extensions, name: &str, access: &Access) -> Result<(Session, Permit), Status> {
        let name = parse_name(name)?;
        let permit = self.permit(connection, access.verb(), Some(&name)).await?;
        let admission = self.agent.doorman().admit(name, access, permit.caller());
        let session = self.within(&permit, admission).await?;
        Ok((session, permit))
    }

    /// Waits for `work` while the permit holds, and gives its problem as the caller may see it.
    async fn within<T>(&self, permit: &Permit, work: impl Future<Output = Result<T, Problem>>) -> Result<T, Status> {
        let result = self.ending.interrupt(permit, work).await?;
        result.map_err(|problem| screened_error(&self.agent.screen(permit.caller()), problem))
    }
}

fn new_file(first: &v1::WriteFileRequest) -> Result<NewGuestFile, Invalid> {
    let path = guest_path(&first.path).map_err(|invalid| invalid.at("path"))?;
    if first.file_name.contains('/') {
        return Err(Invalid::new("file_name: it may not have a slash"));
    }
    let name: Result<Line, Invalid> = first.file_name.parse();
    Ok(NewGuestFile {
        path,
        name: name.map_err(|invalid| invalid.at("file_name"))?,
        mode: match first.mode & 0o777 {
            0 => DEFAULT_MODE,
            mode => mode,
        },
    })
}

/// Writes the file, and gives its path. A caller that hangs up looks like one that has finished, so only the size that
/// it announced shows that the file is whole.
async fn receive(
    session: &Session,
    file: &NewGuestFile,
    first: v1::WriteFileRequest,
    mut incoming: Streaming<v1::WriteFileRequest>,
) -> Result<String, Problem> {
    let failed = |failure| session.failed_to(&format!("write {}", file.path), failure);
    let announced = first.size_bytes;
    let mut writer = session.create_file(file).await?;
    let mut received = 0;
    let mut next = Some(first);
    while let Some(message) = next {
        received += message.data.len() as u64;
        if received > announced {
            break;
        }
        writer.write(&message.data).await.map_err(failed)?;
        next = incoming.message().await.unwrap_or_default();
    }
    if received != announced {
        let message = format!("{announced} bytes were announced, and {received} arrived; nothing was written");
        return Err(Problem::invalid(message));
    }
    writer.finish().await.map_err(failed)
}
