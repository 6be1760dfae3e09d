//! Prometheus metrics, and the HTTP endpoint that offers them on loopback.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::serve::Listener;
use hostler_core::domain::State as GuestState;
use hostler_core::operation::{Operation, Status};
use hostler_core::power::Sighting;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use tokio::net::TcpListener;

use crate::journal::Journal;

const LONGEST_SCRAPE: Duration = Duration::from_secs(2);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// No label holds a workspace's name, so their number stays small.
type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    operations: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    forced_stops: Counter,
    refusals: Family<Labels, Counter>,
    plugin_errors: Family<Labels, Counter>,
    unasked_changes: Family<Labels, Counter>,
    workspaces: Family<Labels, Gauge>,
    workspaces_down: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let operations = Family::<Labels, Counter>::default();
        let new_histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.005, 4.0, 10));
        let durations = Family::new_with_constructor(new_histogram);
        let forced_stops = Counter::default();
        let refusals = Family::<Labels, Counter>::default();
        let plugin_errors = Family::<Labels, Counter>::default();
        let unasked_changes = Family::<Labels, Counter>::default();
        let workspaces = Family::<Labels, Gauge>::default();
        let workspaces_down = Gauge::default();
        let mut registry = Registry::with_prefix("hostler");
        registry.register("operations", "Operations that have ended", operations.clone());
        registry.register_with_unit(
            "operation_duration",
            "From the request to the end",
            Unit::Seconds,
            durations.clone(),
        );
        registry.register("forced_stops", "Guests whose power was cut", forced_stops.clone());
        registry.register(
            "refusals",
            "Operations rejected before their first change",
            refusals.clone(),
        );
        registry.register(
            "plugin_errors",
            "Plugin calls that trapped, ran out of a resource or answered nonsense",
            plugin_errors.clone(),
        );
        registry.register(
            "unasked_changes",
            "Changes of a workspace's state that no operation made",
            unasked_changes.clone(),
        );
        registry.register("workspaces", "Workspaces in each state", workspaces.clone());
        registry.register(
            "workspaces_down",
            "Workspaces that should run and do not",
            workspaces_down.clone(),
        );
        Self {
            registry,
            operations,
            durations,
            forced_stops,
            refusals,
            plugin_errors,
            unasked_changes,
            workspaces,
            workspaces_down,
        }
    }
}

impl Metrics {
    pub fn count_unasked_change(&self, sighting: Sighting) {
        let labels = vec![
            ("state", sighting.state.to_string()),
            ("reason", sighting.cause.to_string()),
        ];
        self.unasked_changes.get_or_create(&labels).inc();
    }

    /// The gauges come from the power records, so a scrape never waits for libvirt.
    pub fn encode(&self, journal: &Journal) -> Result<String, std::fmt::Error> {
        let mut records = journal.records();
        records.retain(|record| record.is_current());
        let powers: Vec<_> = records.iter().filter_map(|it| journal.power(&it.name)).collect();
        for state in GuestState::ALL {
            let count = powers.iter().filter(|power| power.state == *state).count();
            let labels = vec![("state", state.to_string())];
            self.workspaces.get_or_create(&labels).set(count as i64);
        }
        let down = powers.iter().filter(|power| power.why_down().is_some()).count();
        self.workspaces_down.set(down as i64);

        let mut text = String::new();
        encode(&mut text, &self.registry)?;
        Ok(text)
    }

    pub fn count(&self, operation: &Operation) {
        let verb = ("verb", operation.verb.to_string());
        self.operations
            .get_or_create(&vec![verb.clone(), ("state", operation.status.to_string())])
            .inc();
        let millis = operation.ended.unwrap_or(operation.created) - operation.created;
        self.durations
            .get_or_create(&vec![verb])
            .observe(millis as f64 / 1000.0);
        self.forced_stops.inc_by(
            operation
                .targets
                .iter()
                .filter(|it| it.shutdown_method.as_deref() == Some("force"))
                .count() as u64,
        );
        if let Some(problem) = operation
            .problem
            .as_ref()
            .filter(|_| operation.status == Status::Refused)
        {
            self.refusals
                .get_or_create(&vec![("reason", problem.reason.to_string())])
                .inc();
        }
        for decision in &operation.decisions {
            for vote in decision.votes.iter().filter(|vote| vote.failed) {
                self.plugin_errors
                    .get_or_create(&vec![
                        ("plugin", vote.plugin.clone()),
                        ("hook", decision.hook.to_string()),
                    ])
                    .inc();
            }
        }
    }
}

/// Answers scrapes for as long as it is polled. Anybody on the host can connect, so it takes one connection at a time,
/// for one request: idle ones must not use up the agent's descriptors.
pub async fn serve(mut listener: TcpListener, metrics: Arc<Metrics>, journal: Journal) {
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .with_state((metrics, journal));
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        // A scraper that fails or stalls finds that out for itself.
        let _ = tokio::time::timeout(LONGEST_SCRAPE, connection).await;
    }
}

async fn scrape(State((metrics, journal)): State<(Arc<Metrics>, Journal)>) -> Result<impl IntoResponse, StatusCode> {
    let text = metrics
        .encode(&journal)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}

#[cfg(test)]
mod tests {
    use hostler_core::request::{Request, Task};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    #[test]
    fn a_cut_of_the_power_is_counted_however_its_operation_ends() {
        let metrics = Metrics::default();
        let request = Request::plain("dev".parse().unwrap(), Task::Rebuild { spec: None });
        let mut operation = Operation::new("id".into(), None, &request, "agent".into(), false, 0);
        operation.targets[0].shutdown_method = Some("acpi".into());
        metrics.count(&operation);
        assert_eq!(metrics.forced_stops.get(), 0);

        operation.targets[0].shutdown_method = Some("force".into());
        for status in [Status::Succeeded, Status::Undone, Status::UndoFailed, Status::Cancelled] {
            operation.status = status;
            metrics.count(&operation);
        }
        assert_eq!(metrics.forced_stops.get(), 4);
    }

    #[tokio::test]
    async fn a_connection_ends_after_one_scrape_or_if_it_stays_silent() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(folder.path(), crate::settings::Settings::default().retention()).unwrap();
        tokio::spawn(serve(listener, Arc::default(), journal));
        let exchange = async |request: &str| {
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.write_all(request.as_bytes()).await.unwrap();
            let mut reply = String::new();
            let ended = tokio::time::timeout(Duration::from_secs(60), stream.read_to_string(&mut reply)).await;
            ended.expect("the agent closes the connection").unwrap();
            reply
        };
        assert_eq!(exchange("").await, "");
        let reply = exchange("GET /metrics HTTP/1.1\r\n\r\n").await;
        assert!(reply.contains("connection: close"), "{reply}");
        assert!(reply.ends_with("# EOF\n"), "{reply}");
    }
}
