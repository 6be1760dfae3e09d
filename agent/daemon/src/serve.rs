//! Starts the agent, and ends it on a signal. Guests go on running, and so will operations, at the next start.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use hostler_core::names::HostPath;
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::grpc::listen;
use crate::host::real::{self, RealHost};
use crate::journal::{Journal, Retention};
use crate::metrics;
use crate::operations::{Agent, Effects};
use crate::policy::Plugins;
use crate::settings::Settings;

/// Makes `path` and the folders above it that are missing.
pub fn make_folders(path: &Path, mode: u32) -> anyhow::Result<()> {
    real::make_folders(path, mode).with_context(|| format!("cannot make {}", path.display()))
}

/// Makes the state folder, and takes the lock that keeps a second agent out of it.
fn claim_state(state: &HostPath) -> anyhow::Result<File> {
    // QEMU's user passes through the first three. Nobody else lists any.
    for (folder, mode) in [
        ("workspaces", 0o711),
        ("images", 0o711),
        ("isos", 0o711),
        ("tmp", 0o700),
        ("cache", 0o700),
    ] {
        make_folders(state.as_path(), 0o711)?;
        make_folders(state.join(folder).as_path(), mode)?;
    }
    let path = state.join("lock");
    let lock = File::options()
        .create(true)
        .append(true)
        .open(&path)
        .with_context(|| format!("cannot open {path}"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(anyhow!(
            "another hostlerd is using {state}; stop it, or set another state_dir"
        )),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {path}")),
    }
}

pub async fn serve(
    settings: Settings,
    settings_file: Option<PathBuf>,
    effects: Box<dyn Effects>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let state = settings.state_dir();
    let _lock = claim_state(&state)?;
    let database = state.join("hostler.db");
    let retention = Retention {
        operations: settings.history.operations,
        size: settings.history.size,
        request_ids: settings.history.request_id_lifetime,
    };
    let journal = Journal::open(state.as_path(), retention).with_context(|| format!("cannot open {database}"))?;
    let plugins =
        tokio::task::block_in_place(|| Plugins::load(&settings, Some(state.join("cache").as_path().to_owned())))?;
    let host = Arc::new(RealHost::new(settings.host_options()));

    // Everything that can fail comes before recovery changes anything, and the socket that clients wait for comes last.
    let tcp = match settings.listen.tcp.zip(settings.tls.as_ref()) {
        Some((address, tls)) => Some((
            listen::tls_server(tls)?,
            TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?,
        )),
        None => None,
    };
    let scrapes = match settings.listen.metrics {
        Some(address) => Some(
            TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?,
        ),
        None => None,
    };
    let (unix, socket) = (listen::bind_unix(&settings)?, settings.socket());
    let agent = Agent::new(settings, settings_file, host, journal, plugins, effects);
    agent.wake_up().await?;

    let (ending, mut servers) = (CancellationToken::new(), JoinSet::new());
    servers.spawn(listen::serve_unix(unix, agent.clone(), ending.clone()));
    if let Some((server, listener)) = tcp {
        tracing::info!(address = %listener.local_addr()?, "listening with mutual TLS");
        servers.spawn(listen::serve_tcp(server, listener, agent.clone(), ending.clone()));
    }
    if let Some(listener) = scrapes {
        tracing::info!(address = %listener.local_addr()?, "serving metrics");
        tokio::spawn(metrics::serve(listener, agent.clone()));
    }
    tracing::info!(%socket, %state, kvm = agent.host.config().kvm, version = env!("CARGO_PKG_VERSION"), "listening");
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);

    let result = loop {
        tokio::select! {
            _ = terminate.recv() => break Ok(()),
            _ = interrupt.recv() => break Ok(()),
            Some(ended) = servers.join_next() => break ended?.and(Err(anyhow!("a listener has closed"))),
            _ = hangup.recv() => {
                let agent = agent.clone();
                tokio::spawn(async move { agent.reload().await });
            }
        }
    };
    tracing::info!("stopping; guests keep running");
    let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
    let _ = std::fs::remove_file(&socket);
    ending.cancel();
    let _ = tokio::time::timeout(Duration::from_secs(2), servers.join_all()).await;
    agent.journal.settle().await;
    // Operations run until the runtime stops, so the lock goes only with the process.
    std::mem::forget(_lock);
    result
}
