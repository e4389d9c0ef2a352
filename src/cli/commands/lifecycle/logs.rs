//! `vitrine logs`: prints a Run's log from its pod or, once the pod is gone, from the stored copy.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::{
    api::{Phase, Run},
    cli::{
        k8s::{Cluster, Container, logs},
        output::format_failure_suffix,
        run_locator::get_first_container_name,
    },
    util::Name,
};

/// Print a Run's log
///
/// If the Run has failed or is parked, and its pod is gone, prints the stored last 256 KiB of the log.
#[derive(clap::Args)]
pub struct LogsArgs {
    /// Name of the Run
    run: Name,
    /// Wait for the Run to start, and stream the log until the container exits
    #[arg(short, long)]
    follow: bool,
    /// Name of the container [default: the first container of the pod template]
    #[arg(short, long)]
    container: Option<String>,
}

impl LogsArgs {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let mut run: Run = cluster.get(&self.run).await?;
        if self.follow && is_waiting_to_start(&run) {
            run = wait_for_start(cluster, &run).await?.with_context(|| format!("Run {} was deleted", self.run))?;
        }
        let status = run.status.take().unwrap_or_default();

        if let Some(stored_log) = logs::stored::find_fallback_log(cluster, &status).await?
            && self.container.as_ref().is_none_or(|requested| *requested == stored_log.container)
        {
            return logs::stored::print_stored_log(cluster, stored_log).await;
        }

        let pod_name = match status.pod_name {
            Some(pod_name) if status.phase != Phase::Suspended => pod_name,
            _ => {
                let cause = format_failure_suffix(status.failure.as_ref());
                bail!("Run {} is {} and has no pod{cause}", self.run, status.phase);
            }
        };
        let name = self.container.unwrap_or_else(|| get_first_container_name(&run).into());
        let container = Container { cluster, pod_name, name };

        if !self.follow {
            logs::print_current_logs(&container).await
        } else if logs::wait_for_start(&container).await? {
            logs::follow_logs(&container).await
        } else {
            logs::print_failed_init_logs(&container).await
        }
    }
}

fn is_waiting_to_start(run: &Run) -> bool {
    matches!(run.get_phase(), Phase::Pending | Phase::Blocked | Phase::Starting)
}

/// Waits without a timeout until `run` has started or finished. Returns `None` if `run` is deleted first.
async fn wait_for_start(cluster: &Cluster, run: &Run) -> Result<Option<Run>> {
    let result = cluster.wait_until(run, Duration::MAX, |observed| match observed {
        Some(run) if is_waiting_to_start(&run) => None,
        observed => Some(observed),
    });
    Ok(result.await?.flatten())
}
