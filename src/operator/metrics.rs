//! Prometheus metrics, and the HTTP endpoints `/metrics`, `/healthz` and `/readyz`. Every label has a fixed set of
//! values, so the number of time series is bounded.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{
    Router,
    http::{StatusCode, header},
    routing::get,
};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use tokio::net::TcpListener;

use crate::mirror::FetchCounters;

const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type SingleLabelFamily<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    registry: Registry,
    pub resolve_seconds: Histogram,
    pub start_seconds: Histogram,
    pub launch_failures: SingleLabelFamily<Counter>,
    pub refused_runs: SingleLabelFamily<Counter>,
    pub finished_runs: SingleLabelFamily<Counter>,
    pub work_bytes_written: Counter,
    pub mirror_bytes: Gauge,
    pub mirror_count: Gauge,
    pub leader_status: Gauge,
    resident_bytes: Gauge,
    open_fds: Gauge,
    thread_count: Gauge,
    fetches: SingleLabelFamily<Counter>,
    /// The mirrors' own counters, which are copied into `fetches` at each scrape.
    fetch_counters: FetchCounters,
}

impl Metrics {
    pub fn new(fetch_counters: &FetchCounters) -> Self {
        let mut registry = Registry::default();

        let launch_seconds = SingleLabelFamily::<Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.025, 2.0, 15))
        });
        let resolve_seconds = launch_seconds.get_or_create(&[("stage", "resolve".into())]).clone();
        let start_seconds = launch_seconds.get_or_create(&[("stage", "start".into())]).clone();
        registry.register(
            "vitrine_launch_seconds",
            "Launch duration by stage: resolving and fetching the commits, then starting the workload",
            launch_seconds,
        );
        registry.register(
            "vitrine_fetched_bytes",
            "Bytes of packs received from remotes",
            fetch_counters.received_bytes.clone(),
        );

        Self {
            resolve_seconds,
            start_seconds,
            launch_failures: register_metric(
                &mut registry,
                "vitrine_launch_failures",
                "Launch attempts that left a Run blocked",
            ),
            refused_runs: register_metric(&mut registry, "vitrine_refusals", "Runs that were refused"),
            finished_runs: register_metric(&mut registry, "vitrine_runs_finished", "Runs that have finished"),
            work_bytes_written: register_metric(
                &mut registry,
                "vitrine_kept_work_written_bytes",
                "Bytes of kept work written to Secrets",
            ),
            fetches: register_metric(&mut registry, "vitrine_fetches", "Requests to remotes, by result"),
            mirror_bytes: register_metric(
                &mut registry,
                "vitrine_mirror_bytes",
                "Size of this replica's mirrors at the last garbage collection",
            ),
            mirror_count: register_metric(
                &mut registry,
                "vitrine_mirrors",
                "Number of this replica's mirrors at the last garbage collection",
            ),
            leader_status: register_metric(&mut registry, "vitrine_leader", "1 if this replica is the leader, else 0"),
            resident_bytes: register_metric(&mut registry, "process_resident_memory_bytes", "Resident memory"),
            open_fds: register_metric(&mut registry, "process_open_fds", "Open file descriptors"),
            thread_count: register_metric(&mut registry, "process_threads", "Threads"),
            fetch_counters: fetch_counters.clone(),
            registry,
        }
    }

    /// Returns the current values in the OpenMetrics text format.
    fn encode_text(&self) -> String {
        self.update_process_metrics();
        self.update_fetch_metrics();

        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    fn update_process_metrics(&self) {
        let proc_status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident_kibibytes = parse_proc_status_field(&proc_status, "VmRSS:").unwrap_or_default();
        self.resident_bytes.set(resident_kibibytes << 10);
        self.thread_count.set(parse_proc_status_field(&proc_status, "Threads:").unwrap_or_default());

        let open_fd_count = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
        self.open_fds.set(open_fd_count as i64);
    }

    fn update_fetch_metrics(&self) {
        let FetchCounters { unchanged_count, fetched_count, failed_count, .. } = &self.fetch_counters;
        let counters = [("unchanged", unchanged_count), ("fetched", fetched_count), ("failed", failed_count)];

        for (result, counter) in counters {
            self.fetches.get_or_create(&[("result", result.into())]).inner().store(counter.get(), Relaxed);
        }
    }
}

fn register_metric<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// Returns the number on the line of `proc_status` that starts with `prefix`.
fn parse_proc_status_field(proc_status: &str, prefix: &str) -> Option<i64> {
    proc_status.lines().find_map(|line| line.strip_prefix(prefix)?.split_whitespace().next()?.parse().ok())
}

pub(super) async fn serve(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    is_ready: Arc<AtomicBool>,
) -> std::io::Result<()> {
    let get_readiness =
        async move || if is_ready.load(Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let get_metrics = async move || ([(header::CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE)], metrics.encode_text());

    let router = Router::new()
        .route("/healthz", get(async || StatusCode::OK))
        .route("/readyz", get(get_readiness))
        .route("/metrics", get(get_metrics));
    axum::serve(listener, router).await
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROC_STATUS: &str = "Name:\tvitrine\nVmRSS:\t    2048 kB\nThreads:\t7\n";

    #[test]
    fn parse_proc_status_field_ignores_padding_and_unit() {
        assert_eq!(parse_proc_status_field(PROC_STATUS, "VmRSS:"), Some(2048));
    }

    #[test]
    fn parse_proc_status_field_returns_none_for_missing_field() {
        assert_eq!(parse_proc_status_field(PROC_STATUS, "VmHWM:"), None);
    }

    #[test]
    fn encode_text_includes_current_fetch_count() {
        let fetch_counters = FetchCounters::default();
        let metrics = Metrics::new(&fetch_counters);
        fetch_counters.failed_count.inc_by(3);

        let text = metrics.encode_text();
        assert!(text.contains("vitrine_fetches_total{result=\"failed\"} 3\n"), "{text}");
    }
}
