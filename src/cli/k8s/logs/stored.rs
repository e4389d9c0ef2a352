//! Prints the end of a workload's log from its Secret, once the pod can no longer serve the log.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, Secret};

use crate::{
    api::{MAX_LOG_BYTES, Phase, RunStatus, StoredLog, StoredWork},
    cli::{
        k8s::Cluster,
        output::{self, print_note},
    },
    util::text,
};

/// Returns the stored log if the Run has stopped and its pod's own log is unavailable.
pub async fn find_fallback_log<'a>(cluster: &Cluster, status: &'a RunStatus) -> Result<Option<&'a StoredLog>> {
    if status.log.is_none() || !status.phase.has_stopped() {
        return Ok(None);
    }

    if status.phase != Phase::Suspended
        && let Some(pod_name) = &status.pod_name
        && let Some(pod) = cluster.build_api::<Pod>().get_opt(pod_name).await?
        && has_log(&pod)
    {
        return Ok(None);
    }
    Ok(status.log.as_ref())
}

/// The kubelet removes the containers, and so the logs, of a deleted or evicted pod.
fn has_log(pod: &Pod) -> bool {
    let is_evicted = pod.status.as_ref().is_some_and(|status| status.reason.as_deref() == Some("Evicted"));
    pod.metadata.deletion_timestamp.is_none() && !is_evicted
}

pub async fn print_stored_log(cluster: &Cluster, log: &StoredLog) -> Result<()> {
    let secret_name = text::escape(&log.secret);
    let secret =
        cluster.build_api::<Secret>().get(&log.secret).await.with_context(|| {
            format!("the pod is gone, and Secret {secret_name}, which holds its log, cannot be read")
        })?;
    let content = secret
        .data
        .and_then(|mut data| data.remove(StoredWork::SECRET_KEY))
        .with_context(|| format!("Secret {secret_name} has no key {}", StoredWork::SECRET_KEY))?;

    if content.0.len() >= MAX_LOG_BYTES {
        print_note(format_args!("the pod is gone; this is the last {} KiB of its log", MAX_LOG_BYTES >> 10));
    }
    output::write_stdout(content.0)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn failed_pod_has_log() {
        assert!(has_log(&from_value(json!({"metadata": {}, "status": {"phase": "Failed"}})).unwrap()));
    }

    #[test]
    fn evicted_pod_has_no_log() {
        assert!(!has_log(&from_value(json!({"metadata": {}, "status": {"reason": "Evicted"}})).unwrap()));
    }

    #[test]
    fn terminating_pod_has_no_log() {
        assert!(!has_log(&from_value(json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})).unwrap()));
    }
}
