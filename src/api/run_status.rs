//! The status of a Run: its phase, its resolved commits and its outcome.

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{
    Deserialize, Serialize,
    de::value::{self, StrDeserializer},
};

use super::{Conditions, PathFilter, PullRequestRef, PushRecord, RefusedPush, StoredWork, UnpushedWork};
use crate::{
    error::{Failure, Reason},
    git::Commit,
    util::Name,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Blocked,
    Starting,
    Running,
    Suspended,
    Succeeded,
    Failed,
    Refused,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Blocked => "Blocked",
            Self::Starting => "Starting",
            Self::Running => "Running",
            Self::Suspended => "Suspended",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Refused => "Refused",
        }
    }

    /// Parses the serialized name of a phase.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<value::Error>::new(name)).ok()
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Refused)
    }

    /// Returns true if the Run is finished or parked.
    pub fn has_stopped(self) -> bool {
        self.is_finished() || self == Self::Suspended
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Observed state of the Run, written by the operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RunStatus {
    /// The metadata.generation that this status describes. It is -1 until the operator first reconciles the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Lifecycle phase of the Run. Pending: the operator is resolving commits. Blocked: the Repo or an import is
    /// unavailable, and the launch is retried. Starting: the pod is being created. Running: the workload has started.
    /// Suspended: the Run is parked. Succeeded: all containers exited with 0. Failed: the workload failed, or its pod
    /// was lost. Refused: the workload never started, because the spec is invalid or the start timeout expired.
    pub phase: Phase,
    /// Conditions of the Run: Started, Finished, Ready, Stalled, UnpushedWork and GrantsChanged.
    pub conditions: Conditions,
    /// State of each Repo that the Run imports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub imports: Vec<ImportStatus>,
    /// Initial state of work/, the Run's clone of its own Repo. Absent before the launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<WorkStatus>,
    /// The Run's current failure, or the failure that ended the Run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Exit code of the first workload container that failed, or 0 if all succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Time at which the operator recorded the commits of the Repo and its imports.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub launch_time: Option<Timestamp>,
    /// Time at which the workload first started.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub start_time: Option<Timestamp>,
    /// Time at which the Run entered the phase Succeeded, Failed or Refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub finish_time: Option<Timestamp>,
    /// Name of the Run's current pod. Set once the pod has begun its setup, or is unable to start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_name: Option<String>,
    /// Estimated disk usage of the run directory after setup, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_bytes: Option<i64>,
    /// Work that the workload had not pushed at the last checkpoint, or when the workload last ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpushed_work: Option<UnpushedWork>,
    /// Location of the tail of the workload's log, which is stored when the Run fails or is parked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<StoredLog>,
    /// User who created the Run, copied from the original value of the annotation vitrine.dev/created-by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_by: Option<String>,
    /// The last 100 branch updates that the Run pushed and the remote accepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pushes: Vec<PushRecord>,
    /// The last 20 ref updates that the Run pushed and that Vitrine or the remote refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused_pushes: Vec<RefusedPush>,
    /// Pull request that the Run last opened or updated, or else the pull request in spec.work.pullRequest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequestRef>,
    /// Number of the Run's writes to the forge's API, including those in progress or with an unknown outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forge_writes: Option<i32>,
    /// The operator's internal state for the current attempt. Each start or resumption of the Run is one attempt.
    pub attempt: Attempt,
}

impl RunStatus {
    /// Returns true if the Run is launched and not finished. An active Run keeps its Repos and commits from being
    /// deleted.
    pub fn is_active(&self) -> bool {
        self.work.is_some() && !self.phase.is_finished()
    }

    /// Returns false for the default status that the API server gives a new Run.
    pub fn is_observed(&self) -> bool {
        self.observed_generation.is_some_and(|generation| generation > 0)
    }

    /// Returns true if the workload has run before, and has not yet started in the new pod.
    pub fn is_resuming(&self) -> bool {
        self.start_time.is_some() && self.phase == Phase::Starting
    }

    pub fn get_kept_work(&self) -> Option<&StoredWork> {
        self.unpushed_work.as_ref()?.kept.as_ref()
    }

    /// Returns the names of the Secrets that hold the kept work and the stored log.
    pub fn get_secret_names(&self) -> Vec<String> {
        let work_secrets = self.get_kept_work().into_iter().flat_map(|work| &work.secrets);
        let log_secret = self.log.iter().map(|log| &log.secret);

        work_secrets.chain(log_secret).cloned().collect()
    }

    /// Finds the import of the Repo `name`. The Run's own Repo is not an import.
    pub fn find_import(&self, name: &str) -> Option<&ImportStatus> {
        self.imports.iter().find(|import| &*import.name == name)
    }
}

/// The maximum size of the stored tail of a workload's log.
pub const MAX_LOG_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StoredLog {
    /// Name of the Secret that holds the log.
    pub secret: String,
    /// Name of the container that wrote the log.
    pub container: String,
    /// Size of the stored log in bytes, at most 256 KiB.
    pub bytes: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Attempt {
    /// Time at which the Run was resumed. The start timeout counts from this time, or else from the Run's creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub resume_time: Option<Timestamp>,
    /// UID of the Job of the current attempt.
    #[serde(rename = "jobUID", skip_serializing_if = "Option::is_none")]
    pub job_uid: Option<String>,
    /// UID of the only pod that is authorized to start the workload.
    #[serde(rename = "podUID", skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    /// True while the pod is being stopped in order to park the Run. The pod's termination then does not finish the
    /// Run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub parking: bool,
    /// True while status.unpushedWork is a checkpoint, and the sidecar's final upload is outstanding.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub packing: bool,
    /// Sequence number of the last recorded upload of unpushed work. An upload with a lower number is ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload_sequence: Option<i64>,
    /// Number of Jobs that were replaced because their pod was lost before the workload started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_jobs: Option<i32>,
    /// Seconds that the replaced Jobs waited for a queue or a node. They do not count against the start timeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excluded_seconds: Option<i64>,
    /// True if the node cache was unavailable on the first pod's node, so that the next pod writes its own files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_node_cache: bool,
    /// How the workload terminated. Present while the operator waits for the pod's remaining containers to stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Termination>,
}

/// How an attempt ended. It is recorded immediately, because stopping the pod obscures the cause, and the pod may be
/// deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Termination {
    /// Type of termination. Exited: the workload itself ended. Lost: the pod or Job was evicted, deleted or lost with
    /// its node. Unstarted: the workload could not start.
    pub kind: TerminationKind,
    /// Time at which the operator observed the termination.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// Exit code of the first workload container that failed, or 0 if all succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Cause of the termination. Absent if the workload succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TerminationKind {
    Exited,
    Lost,
    Unstarted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImportStatus {
    /// Name of the imported Repo.
    pub name: Name,
    /// Path of the snapshot's directory in the workload's containers.
    pub path: String,
    /// UID of the imported Repo at the launch.
    #[serde(rename = "repoUID", default, skip_serializing_if = "Option::is_none")]
    pub repo_uid: Option<String>,
    /// Default branch of the imported Repo, from which the snapshot was taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// Commit id of the current snapshot, updated by each refresh. Absent before the launch, and if the remote is
    /// empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// Commit id of the snapshot at the launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch_commit: Option<Commit>,
    /// The last 20 commit ids that the snapshot was refreshed to, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refresh_commits: Vec<Commit>,
    /// Commit id that the operator sent for a refresh, and that the sidecar has not yet confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offered_commit: Option<Commit>,
    /// URL of the imported Repo at the launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// True if the Run may fetch the imported Repo with git.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub history: bool,
    /// True if the snapshot contains the content of Git LFS files instead of pointer files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lfs: bool,
    /// Paths that the snapshot is restricted to, from the imported Repo's spec.snapshot.paths at the launch.
    #[serde(default, skip_serializing_if = "PathFilter::is_unrestricted")]
    pub paths: PathFilter,
    /// Entries of the imported Repo's spec.snapshot.paths that do not exist in the snapshot's commit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_paths: Vec<String>,
    /// Name of the GitHost that authorized access to the repository at the launch. If set, a GitHost must also
    /// authorize each later access.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git_host: Option<String>,
    /// Machine-readable reason why the import blocks the Run, or why its last refresh failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub reason: Option<Reason>,
    /// Human-readable description of why the import blocks the Run, or why its last refresh failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkStatus {
    /// Path of the clone in the workload's containers.
    pub path: String,
    /// UID of the Run's Repo at the launch.
    #[serde(rename = "repoUID")]
    pub repo_uid: String,
    /// Branch that was checked out at the launch. Absent if the clone started with a detached HEAD.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// Commit id that was checked out at the launch. Absent if the remote was empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// Branch that `vitrine pull-base` merges into the clone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// Commit id of the base branch at the launch. A push may contain the versions of protected files that the base
    /// branch has had since this commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_commit: Option<Commit>,
    /// True if the clone started with the content of Git LFS files instead of pointer files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lfs: bool,
    /// The pull request in spec.work.pullRequest, as resolved at the launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<WorkPullRequest>,
    /// Name of the GitHost that authorized access to the repository at the launch. If set, a GitHost must also
    /// authorize each later access.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git_host: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkPullRequest {
    /// Number of the pull request on the forge.
    pub number: i64,
    /// URL of the pull request's web page.
    pub url: String,
    /// Ref on the remote that points to the pull request's head commit.
    #[serde(rename = "ref")]
    pub reference: String,
    /// True if the pull request comes from a fork, in which case the Run cannot push.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fork: bool,
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn phase_names_match_schema() {
        let schema = schemars::schema_for!(Phase);

        for name in schema.as_value()["enum"].as_array().unwrap() {
            let name = name.as_str().unwrap();
            assert_eq!(Phase::from_name(name).map(Phase::as_str), Some(name));
        }
    }

    #[test]
    fn default_status_from_api_server_is_not_observed() {
        assert!(!RunStatus { observed_generation: Some(-1), ..RunStatus::default() }.is_observed());
        assert!(RunStatus { observed_generation: Some(1), ..RunStatus::default() }.is_observed());
    }

    #[test]
    fn run_is_active_from_launch_until_finish() {
        let launched = RunStatus { work: Some(WorkStatus::default()), ..RunStatus::default() };

        assert!(!RunStatus::default().is_active());
        assert!(RunStatus { phase: Phase::Suspended, ..launched.clone() }.is_active());
        assert!(!RunStatus { phase: Phase::Failed, ..launched }.is_active());
    }

    #[test]
    fn secret_names_include_kept_work_and_log() {
        let status = json!({
            "unpushedWork": {"kept": {"secrets": ["work-0", "work-1"]}},
            "log": {"secret": "log", "container": "main", "bytes": 1},
        });

        assert_eq!(from_value::<RunStatus>(status).unwrap().get_secret_names(), ["work-0", "work-1", "log"]);
    }
}
