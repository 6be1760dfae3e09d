//! Prometheus metrics, and the small HTTP server that offers them on loopback.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::operation::{Operation, Status};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::operations::Agent;

/// No label holds a workspace's name, so their number stays small.
type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    operations: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    forced_stops: Counter,
    refusals: Family<Labels, Counter>,
    plugin_errors: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (operations, forced_stops, refusals, plugin_errors): (Family<_, _>, Counter, Family<_, _>, Family<_, _>) =
            Default::default();
        let durations =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.005, 4.0, 10))) as fn() -> Histogram);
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
        Self {
            registry,
            operations,
            durations,
            forced_stops,
            refusals,
            plugin_errors,
        }
    }
}

impl Metrics {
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

/// Answers one scrape at a time, which is all that a scraper asks for.
pub async fn serve(listener: TcpListener, agent: Arc<Agent>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::time::timeout(Duration::from_secs(2), answer(stream, &agent.metrics)).await),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

async fn answer(mut stream: TcpStream, metrics: &Metrics) -> std::io::Result<()> {
    let mut request = Vec::with_capacity(8192);
    while !request.ends_with(b"\r\n\r\n") && request.len() < 8192 && stream.read_buf(&mut request).await? > 0 {}
    let mut body = String::new();
    let found = request
        .strip_prefix(b"GET /metrics")
        .is_some_and(|rest| matches!(rest.first(), Some(b' ' | b'?')));
    if found {
        prometheus_client::encoding::text::encode(&mut body, &metrics.registry).map_err(std::io::Error::other)?;
    }
    let status = if found { "200 OK" } else { "404 Not Found" };
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + &body).as_bytes()).await
}
