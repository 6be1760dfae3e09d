//! Starts the agent, and ends it on a signal. Guests go on running, and so will operations, at the next start.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

use crate::grpc::{Callers, Ending, Service, listen};
use crate::host::Host;
use crate::host::real::RealHost;
use crate::journal::Journal;
use crate::metrics::{self, Metrics};
use crate::operations::{Agent, AgentParts, StepInterceptor};
use crate::policy::Plugins;
use crate::reload::Reloader;
use crate::settings::Settings;
use crate::sync::blocking;
use crate::{agent_user, state_folder};

/// How long open calls have to end once the agent is told to.
const GRACE: Duration = Duration::from_secs(2);

pub async fn serve(
    settings: Settings,
    settings_file: Option<PathBuf>,
    interceptor: Arc<dyn StepInterceptor>,
) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let settings = Arc::new(settings);
    let own_settings = settings.clone();
    let parts = blocking(move || open(own_settings, interceptor)).await?;
    // Everything that can fail comes before recovery changes anything.
    agent_user::check(&*parts.host, settings.uri()).await?;
    let listeners = Listeners::bind(&settings).await?;

    let (journal, plugins, metrics) = (parts.journal.clone(), parts.plugins.clone(), parts.metrics.clone());
    let host = parts.host.clone();
    let agent = Arc::new(Agent::start(parts).await?);

    let rules = agent.rules().clone();
    let reloader = Reloader::new(settings_file, rules.clone(), plugins.clone());
    let ending = Ending::default();
    let service = Service::new(
        agent.clone(),
        host.clone(),
        plugins,
        reloader.clone(),
        Callers::new(rules, settings.limits.connections),
        settings.limits.file_size,
        ending.clone(),
    );
    let mut servers = listeners.serve(service, metrics, &journal, settings.limits.connections, &ending)?;
    let (socket, state) = (settings.socket(), settings.state_dir());
    tracing::info!(%socket, %state, version = env!("CARGO_PKG_VERSION"), "listening");
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);

    let result = signals.wait_for_end(&mut servers, &reloader).await;
    tracing::info!("stopping; guests keep running");
    let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
    let _ = tokio::fs::remove_file(&socket).await;
    ending.begin();
    let _ = tokio::time::timeout(GRACE, servers.join_all()).await;
    agent.halt().await;
    agent.thaw_guests().await;
    journal.retry_owed().await;
    result
}

/// Opens the state folder and loads the plugins. Blocks.
fn open(settings: Arc<Settings>, interceptor: Arc<dyn StepInterceptor>) -> anyhow::Result<AgentParts> {
    let state_dir = settings.state_dir();
    // A call to the host may outlive the agent's tasks, so the lock goes only with the process.
    std::mem::forget(state_folder::claim(&state_dir)?);
    let journal = Journal::open(state_dir.as_path(), settings.retention())
        .with_context(|| format!("cannot open the database in {state_dir}"))?;
    if journal.was_created() && state_folder::has_data(&state_dir) {
        tracing::error!(
            "the database is new, but {state_dir} already holds workspaces, images or ISOs; nothing is deleted; \
             stop the agent and put a backup of hostler.db back, or take each workspace back with `hostler adopt`"
        );
    }
    let plugins = Plugins::load(&settings, Some(state_dir.as_path().join("cache")))?;
    let host: Arc<dyn Host> = Arc::new(RealHost::new(settings.host_options()));
    Ok(AgentParts {
        settings,
        host,
        journal,
        plugins: Arc::new(plugins),
        metrics: Arc::default(),
        interceptor,
    })
}

type Servers = JoinSet<anyhow::Result<()>>;

/// Sockets that are bound and not served yet.
struct Listeners {
    remote: Option<(tonic::transport::Server, TcpListener)>,
    metrics: Option<TcpListener>,
    local: tokio::net::UnixListener,
}

impl Listeners {
    /// The socket that clients wait for comes last.
    async fn bind(settings: &Arc<Settings>) -> anyhow::Result<Self> {
        let mut remote = None;
        if let (Some(address), Some(tls)) = (settings.listen.tcp, settings.tls.clone()) {
            let server = blocking(move || listen::tls_server(&tls)).await?;
            remote = Some((server, bind_tcp(address).await?));
        }
        let mut metrics = None;
        if let Some(address) = settings.listen.metrics {
            metrics = Some(bind_tcp(address).await?);
        }
        let settings = settings.clone();
        let local = blocking(move || listen::bind_unix(&settings)).await?;
        Ok(Self { remote, metrics, local })
    }

    fn serve(
        self,
        service: Service,
        metrics: Arc<Metrics>,
        journal: &Journal,
        limit: usize,
        ending: &Ending,
    ) -> anyhow::Result<Servers> {
        let mut servers = Servers::new();
        servers.spawn(listen::serve_unix(self.local, service.clone(), limit, ending.clone()));
        if let Some((server, listener)) = self.remote {
            tracing::info!(address = %listener.local_addr()?, "listening with mutual TLS");
            servers.spawn(listen::serve_tcp(server, listener, service, limit, ending.clone()));
        }
        if let Some(listener) = self.metrics {
            tracing::info!(address = %listener.local_addr()?, "serving metrics");
            tokio::spawn(metrics::serve(listener, metrics, journal.clone()));
        }
        Ok(servers)
    }
}

async fn bind_tcp(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.with_context(|| format!("cannot listen on {address}"))
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Reloads at each SIGHUP, until the agent is told to end or a server fails.
    async fn wait_for_end(&mut self, servers: &mut Servers, reloader: &Reloader) -> anyhow::Result<()> {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return Ok(()),
                _ = self.interrupt.recv() => return Ok(()),
                Some(ended) = servers.join_next() => {
                    ended??;
                    bail!("a listener has closed");
                }
                _ = self.hangup.recv() => {
                    let reloader = reloader.clone();
                    tokio::spawn(async move { reloader.reload().await });
                }
            }
        }
    }
}
