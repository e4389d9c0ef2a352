//! `vitrine operator`: the flags and the async runtime of the operator.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::ResourceRequirements;

use super::logging::init_logging;
use crate::{
    api::DEFAULT_STATE_DIR,
    cli::{mirror_args::MirrorArgs, value_parsers::parse_size},
    operator::{self, InjectedContainerConfig, StorageBudget},
    remote::host_filter::HostFilter,
    util::parallel::get_writer_thread_count,
};

/// A queued fetch occupies a blocking thread, so the pool must be large enough that many cannot starve other tasks.
const MAX_BLOCKING_THREADS: usize = 4096;

#[derive(Debug, clap::Args)]
pub struct OperatorArgs {
    /// Namespace in which the operator runs
    #[arg(long)]
    namespace: String,
    /// Holder identity of this replica in the leader election Lease
    #[arg(long)]
    identity: String,
    /// Base name of the Lease and of the CA's Secret
    #[arg(long, default_value = "vitrine")]
    name: String,
    /// Host and port at which pods reach the operator
    #[arg(long)]
    address: String,
    /// Image of the injected init container and sidecar
    #[arg(long)]
    image: String,
    /// Image pull policy of the injected containers
    #[arg(long, default_value = "IfNotPresent")]
    image_pull_policy: String,
    /// Image pull Secret for the injected containers; repeatable
    #[arg(long = "image-pull-secret")]
    image_pull_secrets: Vec<String>,
    /// Resource requests and limits of the injected containers, as JSON
    #[arg(long, default_value = "{}", value_parser = parse_resource_requirements)]
    step_resources: ResourceRequirements,
    /// CPU limit of the injected containers in a namespace whose ResourceQuota requires a limit
    #[arg(long, default_value = "500m")]
    step_cpu_limit_under_quota: String,
    /// Minimum TTL of a finished Run that has unpushed work
    #[arg(long, value_name = "SECONDS", default_value_t = 7 * 86400)]
    keep_unpushed: u32,
    /// Maximum size of the kept work and logs that are stored in Secrets, per namespace
    #[arg(long, value_name = "SIZE", default_value = "64Mi", value_parser = parse_size)]
    max_kept_bytes_per_namespace: u64,
    /// Maximum size of the kept work and logs that are stored in Secrets, across all namespaces
    #[arg(long, value_name = "SIZE", default_value = "512Mi", value_parser = parse_size)]
    max_kept_bytes: u64,
    /// Maximum average rate at which this replica writes checkpoints
    #[arg(long, value_name = "SIZE", default_value = "256Ki", value_parser = parse_size)]
    max_checkpoint_bytes_per_second: u64,
    /// fsGroup for a Run with a PersistentVolumeClaim, unless the pod template sets fsGroup
    #[arg(long)]
    fs_group: Option<i64>,
    /// Mount the run directory through the node cache for Runs without a PersistentVolumeClaim
    #[arg(long)]
    node_cache: bool,
    /// Parent directory of the run directory inside a Run's pod
    #[arg(long, default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
    /// Directory for the git mirrors
    #[arg(long)]
    cache_dir: PathBuf,
    /// Listen address for requests from pods and from the node cache
    #[arg(long, default_value = "[::]:8443")]
    listen: SocketAddr,
    /// Listen address for metrics and health probes
    #[arg(long, default_value = "[::]:8080")]
    metrics_listen: SocketAddr,
    /// Watch only this namespace; repeatable [default: all namespaces]
    #[arg(long = "watch-namespace")]
    watch_namespaces: Vec<String>,
    /// Connect only to this git host; repeatable
    #[arg(long = "allowed-host")]
    allowed_hosts: Vec<String>,
    /// Lifetime of the operator's TLS server certificate
    #[arg(long, value_name = "SECONDS", default_value_t = 86400)]
    certificate_lifetime: u32,
    /// Log level: error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    log_level: tracing::Level,
    #[command(flatten)]
    mirrors: MirrorArgs,
}

fn parse_resource_requirements(json: &str) -> serde_json::Result<ResourceRequirements> {
    serde_json::from_str(json)
}

impl OperatorArgs {
    pub fn run(self) -> Result<()> {
        init_logging(self.log_level);
        let config = self.into_config();

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(get_writer_thread_count())
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .enable_all()
            .build()?;
        let result = runtime.block_on(operator::run(config));

        // Dropping the runtime would wait for the fetches in progress, which need not finish.
        runtime.shutdown_background();
        result
    }

    fn into_config(self) -> operator::Config {
        let container_config = InjectedContainerConfig {
            image: self.image,
            image_pull_policy: self.image_pull_policy,
            image_pull_secrets: self.image_pull_secrets,
            resources: self.step_resources,
            cpu_limit_under_quota: self.step_cpu_limit_under_quota,
            fs_group: self.fs_group,
            has_node_cache: self.node_cache,
            operator_address: self.address,
        };

        let mut mirror_settings = self.mirrors.into_settings(self.cache_dir);
        mirror_settings.remotes.host_filter = Some(HostFilter { allowed_hosts: self.allowed_hosts });

        operator::Config {
            namespace: self.namespace,
            identity: self.identity,
            resource_name: self.name,
            listen_address: self.listen,
            metrics_listen_address: self.metrics_listen,
            watch_namespaces: self.watch_namespaces,
            certificate_lifetime: Duration::from_secs(self.certificate_lifetime.into()),
            state_dir: self.state_dir,
            min_unpushed_ttl: Duration::from_secs(self.keep_unpushed.into()),
            storage_budget: StorageBudget {
                namespace_bytes: self.max_kept_bytes_per_namespace,
                total_bytes: self.max_kept_bytes,
            },
            checkpoint_bytes_per_second: self.max_checkpoint_bytes_per_second,
            container_config,
            mirror_settings,
        }
    }
}
