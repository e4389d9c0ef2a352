//! Receives a Run's checkpoints and final upload. Each upload is admitted, stored in Secrets with new names, and
//! recorded in the Run's status. The status writer then deletes the Secrets of the previous upload.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Secret;
use kube::runtime::events::EventType;

use super::{auth::AuthorizedPod, eviction, status_batcher::StatusBatcher};
use crate::{
    api::{ConditionStatus, MAX_BUNDLE_BYTES, MAX_PATCH_BYTES, Run, RunStatus, StoredWork, UnpushedWork},
    error::{Failure, Reason},
    k8s::{StoredWorkContent, get_namespace, read_stored_work, to_unavailable_failure},
    operator::{
        client,
        context::{Operator, get_current_time},
        controllers::run::{RunEvent, WorkReport},
        storage::{
            StoredKind,
            budget::{ContentClass, SMALL_UNTRACKED_BYTES},
            secrets::{self, CreateError},
        },
    },
    protocol::{UploadRefusal, WorkUploadHeader},
    util::hash::compute_sha256,
};

/// Caps the delay of a deferred checkpoint, because the estimated delay shrinks when other namespaces become idle.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

pub struct WorkUpload {
    operator: Arc<Operator>,
    status_batcher: Arc<StatusBatcher>,
    caller: AuthorizedPod,
    header: WorkUploadHeader,
    /// True if the upload exceeds the storage budget and the sidecar is too old to repack it.
    is_over_budget: bool,
}

impl WorkUpload {
    pub fn new(
        operator: Arc<Operator>,
        status_batcher: Arc<StatusBatcher>,
        caller: AuthorizedPod,
        header: WorkUploadHeader,
    ) -> Result<Self, Failure> {
        let WorkUploadHeader { bundle_bytes, patch_bytes, .. } = header;
        if bundle_bytes > MAX_BUNDLE_BYTES || patch_bytes > MAX_PATCH_BYTES {
            return Err(Reason::LimitExceeded.with_message(format!(
                "bundle size {bundle_bytes} or patch size {patch_bytes} exceeds its limit of {MAX_BUNDLE_BYTES} or \
                 {MAX_PATCH_BYTES} bytes"
            )));
        }

        Ok(Self { operator, status_batcher, caller, header, is_over_budget: false })
    }

    pub fn get_size_bytes(&self) -> usize {
        self.header.bundle_bytes + self.header.patch_bytes
    }

    /// Applies the storage budget and the rate limit. Returns `None` if the sidecar may send the content.
    pub async fn admit(&mut self) -> Result<Option<UploadRefusal>, Failure> {
        if let Err(total_bytes) = self.reserve_storage().await {
            let can_repack = self.header.untracked_limit.is_some();
            if can_repack {
                let untracked_bytes = total_bytes.min(SMALL_UNTRACKED_BYTES);
                return Ok(Some(UploadRefusal::Reduce { total_bytes, untracked_bytes }));
            }
            self.is_over_budget = true;
        }
        self.apply_rate_limit().await
    }

    /// If the upload exceeds the budget, the error is the size limit for the sidecar's next attempt.
    async fn reserve_storage(&self) -> Result<(), u64> {
        let size_bytes = self.get_size_bytes() as u64;
        if size_bytes == 0 {
            return Ok(());
        }

        let run = &self.caller.run;
        let class = classify_content(&self.header);
        let reserve_bytes = || self.operator.storage_usage.reserve(run, StoredKind::Work, class, size_bytes);
        let Err(available_bytes) = reserve_bytes() else { return Ok(()) };

        match class {
            // The sidecar first drops only the large untracked content, whether or not the rest fits the budget.
            ContentClass::Output => Err(size_bytes),
            ContentClass::Source if self.header.summary.has_tracked_work() => {
                eviction::evict_output(&self.operator, get_namespace(run), size_bytes - available_bytes).await;
                reserve_bytes()
            }
            ContentClass::Source => Err(available_bytes),
        }
    }

    async fn apply_rate_limit(&self) -> Result<Option<UploadRefusal>, Failure> {
        let identity = &self.caller.identity;
        let rate_limiter = &self.operator.checkpoint_rate_limiter;
        if !self.header.is_deferrable {
            rate_limiter.lock().charge(&identity.namespace, self.get_size_bytes() as u64, Instant::now());
            return Ok(None);
        }

        // The status write stores another revision of the whole Run in etcd, including the pod template.
        let run_bytes = self.measure_run_bytes().await?;
        let total_bytes = (self.get_size_bytes() + run_bytes) as u64;

        let admission = rate_limiter.lock().admit(&identity.namespace, &identity.pod_uid, total_bytes, Instant::now());
        match admission {
            Ok(()) => Ok(None),
            Err(delay) => Ok(Some(UploadRefusal::Defer { seconds: delay.min(MAX_RETRY_DELAY).as_secs() })),
        }
    }

    /// Returns the size of the whole Run as JSON, or 0 if the Run has been deleted.
    async fn measure_run_bytes(&self) -> Result<usize, Failure> {
        let full_run =
            client::get_full(&self.operator.client, &self.caller.run).await.map_err(to_unavailable_failure)?;
        let json = full_run.and_then(|full_run| serde_json::to_vec(&full_run.object).ok());
        Ok(json.map_or(0, |json| json.len()))
    }

    /// Stores `content`, which is the bundle followed by the patch, and records the upload in the Run's status.
    pub async fn store(self, content: &[u8]) -> Result<(), Failure> {
        let work = self.store_content(content).await?;
        let secret_names = work.kept.as_ref().map(|stored_work| stored_work.secrets.clone()).unwrap_or_default();

        let report = WorkReport { work, is_checkpoint: self.header.is_checkpoint, sequence: self.header.sequence };
        let status =
            self.status_batcher.submit_event(&self.operator, &self.caller, RunEvent::WorkReported(report)).await?;

        // The status ignores an upload if it already has one with a higher sequence number.
        let is_recorded = status.get_kept_work().is_some_and(|stored_work| stored_work.secrets == secret_names);
        if !is_recorded {
            secrets::delete_secrets(&self.operator.get_namespaced_api(&self.caller.run), &secret_names).await;
        }
        Ok(())
    }

    /// Returns the upload's summary, with either the Secrets that store `content` or the reason that none do.
    async fn store_content(&self, content: &[u8]) -> Result<UnpushedWork, Failure> {
        let work = self.header.summary.clone().sanitize_pod_report();
        if self.is_over_budget {
            return Ok(work.into_unstored("the storage budget for kept work is exhausted"));
        }
        if self.header.bundle_bytes == 0 {
            return Ok(work);
        }

        match self.write_secrets(content).await {
            Ok(stored_work) => Ok(UnpushedWork { kept: Some(stored_work), ..work }),
            Err(CreateError::Refused(message)) => {
                Ok(work.into_unstored(&format!("the cluster refused its Secret: {message}")).into_sanitized())
            }
            Err(CreateError::Unavailable(error)) => Err(to_unavailable_failure(error)),
        }
    }

    async fn write_secrets(&self, content: &[u8]) -> Result<StoredWork, CreateError> {
        let AuthorizedPod { run, identity } = &self.caller;
        let api = self.operator.get_namespaced_api::<Secret>(run);
        let mut stored_work = StoredWork {
            secrets: Vec::new(),
            bundle_bytes: self.header.bundle_bytes as i64,
            patch_bytes: self.header.patch_bytes as i64,
            sha256: compute_sha256(content),
            base: self.header.base,
            time: Some(get_current_time()),
        };

        // If the content is unchanged and the previous Secrets are intact, they are reused.
        if let Some(previous_work) = run.status.as_ref().and_then(RunStatus::get_kept_work)
            && previous_work.sha256 == stored_work.sha256
            && let StoredWorkContent::Intact { .. } =
                read_stored_work(&api, previous_work).await.map_err(CreateError::Unavailable)?
        {
            stored_work.secrets = previous_work.secrets.clone();
            return Ok(stored_work);
        }

        let version = format!("{} {}", identity.pod_uid, self.header.sequence);
        stored_work.secrets = secrets::create_secrets(&api, run, "work", &version, content).await?;
        self.operator.metrics.work_bytes_written.inc_by(content.len() as u64);
        Ok(stored_work)
    }
}

/// Returns `Source` if the upload cannot contain more than `SMALL_UNTRACKED_BYTES` of untracked content.
fn classify_content(header: &WorkUploadHeader) -> ContentClass {
    let size_bytes = (header.bundle_bytes + header.patch_bytes) as u64;
    let has_only_source = header.summary.untracked_files == 0
        || header.untracked_limit.is_some_and(|limit| limit <= SMALL_UNTRACKED_BYTES)
        || size_bytes <= SMALL_UNTRACKED_BYTES;

    if has_only_source { ContentClass::Source } else { ContentClass::Output }
}

/// Converts the final scan result of a 0.2.0 sidecar into a report. If the scan found work, an upload follows.
pub fn build_scan_report(work: UnpushedWork) -> WorkReport {
    let work = work.sanitize_pod_report();
    if work.get_condition_status() == ConditionStatus::True {
        return WorkReport { work: work.into_undelivered(), is_checkpoint: true, sequence: 0 };
    }
    WorkReport { work, is_checkpoint: false, sequence: 0 }
}

/// Returns the bundle of the Run's last checkpoint, or `None` if there is no checkpoint or its Secrets are
/// missing or modified.
pub async fn read_checkpoint(operator: &Operator, run: &Run) -> Result<Option<Vec<u8>>, Failure> {
    let Some(stored_work) = run.status.as_ref().and_then(RunStatus::get_kept_work) else { return Ok(None) };
    match read_stored_work(&operator.get_namespaced_api(run), stored_work).await.map_err(to_unavailable_failure)? {
        StoredWorkContent::Intact { bundle, .. } => Ok(Some(bundle)),
        StoredWorkContent::MissingSecret | StoredWorkContent::ChecksumMismatch => Ok(None),
    }
}

/// Publishes the `VolumeLost` event. `restored_work` is the checkpoint from which `work/` is restored, if there is one.
pub fn publish_volume_lost(operator: &Operator, run: &Run, restored_work: Option<&StoredWork>) {
    const VOLUME_LOST_MESSAGE: &str = "the volume was empty when the Run resumed, so the run directory is set up again";
    let message = match restored_work {
        Some(stored_work) => {
            format!("{VOLUME_LOST_MESSAGE}, and work/ is restored from {}", stored_work.describe_checkpoint())
        }
        None => format!("{VOLUME_LOST_MESSAGE}; there is no checkpoint to restore"),
    };
    operator.publish_event(run, EventType::Warning, "VolumeLost", &message);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn classify_upload(untracked_files: u32, bundle_bytes: u64, untracked_limit: u64) -> ContentClass {
        let header = json!({
            "summary": {"untrackedFiles": untracked_files},
            "bundleBytes": bundle_bytes,
            "patchBytes": 0,
            "base": null,
            "untrackedLimit": untracked_limit,
        });
        classify_content(&serde_json::from_value(header).unwrap())
    }

    #[test]
    fn large_upload_with_untracked_files_is_output() {
        assert_eq!(classify_upload(1, SMALL_UNTRACKED_BYTES + 1, SMALL_UNTRACKED_BYTES + 1), ContentClass::Output);
    }

    #[test]
    fn large_upload_without_untracked_files_is_source() {
        assert_eq!(classify_upload(0, 1 << 20, 1 << 20), ContentClass::Source);
    }

    #[test]
    fn large_upload_with_small_untracked_limit_is_source() {
        assert_eq!(classify_upload(1, 1 << 20, SMALL_UNTRACKED_BYTES), ContentClass::Source);
    }

    #[test]
    fn small_upload_with_untracked_files_is_source() {
        assert_eq!(classify_upload(1, SMALL_UNTRACKED_BYTES, 1 << 20), ContentClass::Source);
    }
}
