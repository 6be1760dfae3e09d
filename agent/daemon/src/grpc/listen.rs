//! The listeners: a Unix socket, and TCP only with mutual TLS. Each has health and reflection beside the service.

use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::{Stream, TryStreamExt};
use hostler_api::v1::workspace_service_server::WorkspaceServiceServer;
use hostler_core::limits;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio_stream::wrappers::{TcpListenerStream, UnixListenerStream};
use tonic::transport::server::Connected;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use super::connection::counted;
use super::ending::Ending;
use super::request_limits::RequestLimits;
use super::service::Service;
use crate::accounts;
use crate::host::real::make_folders;
use crate::settings::{Settings, Tls};

/// Calls at once on one connection.
const MOST_CALLS: u32 = 256;

/// Blocks.
pub fn bind_unix(settings: &Settings) -> anyhow::Result<UnixListener> {
    let path = settings.socket();
    let path = path.as_path();
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        make_folders(folder, 0o755).with_context(|| format!("cannot make {}", folder.display()))?;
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
        std::os::unix::fs::chown(path, None, Some(accounts::group_id(group)?))
            .with_context(|| format!("cannot give the socket to the group {group}"))?;
    }
    std::fs::set_permissions(
        path,
        std::fs::Permissions::from_mode(settings.unix_mode().unwrap_or(0o600)),
    )?;
    Ok(listener)
}

/// A server that admits only clients with a certificate from the CA. Blocks.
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

/// `limit` is the number of connections at once.
pub async fn serve_unix(listener: UnixListener, service: Service, limit: usize, ending: Ending) -> anyhow::Result<()> {
    let incoming = UnixListenerStream::new(listener);
    serve(Server::builder(), counted(incoming, limit), service, ending).await
}

pub async fn serve_tcp(
    server: Server,
    listener: TcpListener,
    service: Service,
    limit: usize,
    ending: Ending,
) -> anyhow::Result<()> {
    let incoming = TcpListenerStream::new(listener).inspect_ok(|stream| {
        // A connection that keeps the delay is slower, and still works.
        let _ = stream.set_nodelay(true);
    });
    serve(server, counted(incoming, limit), service, ending).await
}

async fn serve<T>(
    server: Server,
    incoming: impl Stream<Item = io::Result<T>>,
    service: Service,
    ending: Ending,
) -> anyhow::Result<()>
where
    T: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<WorkspaceServiceServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(hostler_api::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let service = WorkspaceServiceServer::new(service).max_decoding_message_size(limits::MESSAGE.0 as usize);
    server
        .max_concurrent_streams(MOST_CALLS)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(RequestLimits(service))
        .serve_with_incoming_shutdown(incoming, ending.begun())
        .await?;
    Ok(())
}
