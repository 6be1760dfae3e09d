//! The listeners: a Unix socket, and TCP only with mutual TLS. Each has health and reflection beside the service.

use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::{Stream, StreamExt};
use hostler_api::v1::workspace_service_server::WorkspaceServiceServer;
use hostler_core::limits;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, UnixListener};
use tokio_stream::wrappers::{TcpListenerStream, UnixListenerStream};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::Connected;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use super::Service;
use super::bulk::Weighed;
pub use super::caller::account;
use crate::operations::Agent;
use crate::settings::{Settings, Tls};

/// Connections over the limit that are still told so. Any more are closed at once.
const TOLD: usize = 64;

/// What is known of a connection's other end.
#[derive(Clone)]
pub struct Peer<T> {
    pub info: T,
    pub over_limit: bool,
}

/// A connection that counts towards the limit while it is open.
struct Counted<T> {
    stream: T,
    over_limit: bool,
    _count: Arc<()>,
}

impl<T: Connected> Connected for Counted<T> {
    type ConnectInfo = Peer<T::ConnectInfo>;

    fn connect_info(&self) -> Self::ConnectInfo {
        Peer {
            info: self.stream.connect_info(),
            over_limit: self.over_limit,
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Counted<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut TaskContext<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Counted<T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut TaskContext<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut TaskContext<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut TaskContext<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

pub fn bind_unix(settings: &Settings) -> anyhow::Result<UnixListener> {
    let path = settings.socket();
    let path = path.as_path();
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        crate::serve::make_folders(folder, 0o755)?;
    }
    if std::os::unix::net::UnixStream::connect(path).is_ok() {
        bail!(
            "another agent listens on {}; stop it, or set listen.unix",
            path.display()
        );
    }
    if path.symlink_metadata().is_ok_and(|stale| stale.file_type().is_socket()) {
        std::fs::remove_file(path)?;
    }
    // The umask keeps it private until it has its group and its mode.
    let listener = UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    if let Some(group) = &settings.listen.unix_group {
        std::os::unix::fs::chown(path, None, Some(group_id(group)?))
            .with_context(|| format!("cannot give the socket to the group {group}"))?;
    }
    std::fs::set_permissions(
        path,
        std::fs::Permissions::from_mode(settings.unix_mode().unwrap_or(0o600)),
    )?;
    Ok(listener)
}

pub fn group_id(group: &str) -> anyhow::Result<u32> {
    let found = group
        .parse()
        .ok()
        .or_else(|| account("/etc/group", group).map(|(_, id)| id));
    found.with_context(|| format!("listen.unix_group: /etc/group has no {group:?}; add it, or give its number"))
}

/// A server that admits only clients with a certificate from the CA.
pub fn tls_server(tls: &Tls) -> anyhow::Result<Server> {
    let read = |path: &Path| std::fs::read(path).with_context(|| format!("[tls]: cannot read {}", path.display()));
    let config = ServerTlsConfig::new()
        .identity(Identity::from_pem(read(&tls.cert)?, read(&tls.key)?))
        .client_ca_root(Certificate::from_pem(read(&tls.ca)?))
        .timeout(Duration::from_secs(10));
    let server = Server::builder().http2_keepalive_interval(Some(Duration::from_secs(60)));
    server
        .tls_config(config)
        .context("[tls]: the certificates and the key do not go together; `hostler certs` makes a set")
}

pub async fn serve_unix(listener: UnixListener, agent: Arc<Agent>, ending: CancellationToken) -> anyhow::Result<()> {
    serve(Server::builder(), UnixListenerStream::new(listener), agent, ending).await
}

pub async fn serve_tcp(
    server: Server,
    listener: TcpListener,
    agent: Arc<Agent>,
    ending: CancellationToken,
) -> anyhow::Result<()> {
    let incoming =
        TcpListenerStream::new(listener).inspect(|stream| _ = stream.as_ref().map(|stream| stream.set_nodelay(true)));
    serve(server, incoming, agent, ending).await
}

async fn serve<T>(
    server: Server,
    incoming: impl Stream<Item = io::Result<T>>,
    agent: Arc<Agent>,
    ending: CancellationToken,
) -> anyhow::Result<()>
where
    T: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let (count, limit) = (Arc::new(()), agent.settings.limits.connections);
    let incoming = incoming.filter_map(move |accepted| {
        let (open, _count) = (Arc::strong_count(&count) - 1, count.clone());
        async move {
            match accepted {
                Ok(stream) => (open < limit + TOLD).then_some(Ok::<_, io::Error>(Counted {
                    stream,
                    over_limit: open >= limit,
                    _count,
                })),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    None
                }
            }
        }
    });
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<WorkspaceServiceServer<Service>>().await;
    let reflection = || {
        let sets = [
            hostler_api::DESCRIPTORS,
            tonic_health::pb::FILE_DESCRIPTOR_SET,
            tonic_types::pb::FILE_DESCRIPTOR_SET,
        ];
        sets.into_iter()
            .fold(tonic_reflection::server::Builder::configure(), |builder, set| {
                builder.register_encoded_file_descriptor_set(set)
            })
    };
    let service = WorkspaceServiceServer::new(Service {
        agent,
        ending: ending.clone(),
    })
    .max_decoding_message_size(limits::MESSAGE.0 as usize);
    (server.max_concurrent_streams(256))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(Weighed(service))
        .serve_with_incoming_shutdown(incoming, ending.cancelled_owned())
        .await?;
    Ok(())
}
