//! The five custom resources, and the names that Vitrine's components share in a pod.
//!
//! A doc comment on a field becomes its description in the CRD. `kubectl explain` sorts the fields, so each description
//! must stand alone. A doc comment on an enum variant would change the schema, so the field describes the values.

mod audit;
mod condition;
pub mod condition_reason;
pub mod condition_type;
mod crds;
mod forge;
mod git_host;
mod name_ref;
mod pod_layout;
mod push;
mod repo;
mod repo_import;
mod run;
mod run_status;
mod run_template;
mod snapshot_paths;
mod unpushed;

pub use audit::{AuditEvent, CREATED_BY_ANNOTATION, PullRequestRef, PushRecord, RefusedPush};
pub use condition::{Condition, ConditionStatus, Conditions};
pub use crds::build_crds;
pub use forge::{Authors, ForgeKind, ForgeSpec, build_github_api_url, build_no_forge_failure};
pub use git_host::{AccessRule, GitHost, GitHostSpec, GitHostStatus, PushLimit};
pub use name_ref::NameRef;
pub use pod_layout::{
    CHECKPOINT_INTERVAL_VARIABLE, CSI_DRIVER, DEFAULT_STATE_DIR, INIT_CONTAINER, SCRATCH_DIR, SIDECAR_CONTAINER,
    SUB_PATH_PROBE_DIR, TOKEN_AUDIENCE, WORKLOAD_BINARY, WRITES_VOLUME, is_node_cache_volume,
};
pub use push::{PushPolicy, RunPush};
pub use repo::{ProbeKey, REPO_FINALIZER, REQUESTED_AT_ANNOTATION, Repo, RepoSpec, RepoStatus};
pub use repo_import::{RepoImport, RepoImportSpec, RepoImportStatus, build_history_not_granted_failure};
pub use run::{RUN_LABEL, Run, RunSpec, TEMPLATE_LABEL, TRIGGER_LABEL, VolumeSpec, WorkSpec};
pub use run_status::{
    Attempt, ImportStatus, MAX_LOG_BYTES, Phase, RunStatus, StoredLog, Termination, TerminationKind, WorkPullRequest,
    WorkStatus,
};
pub use run_template::{
    ImporterStatus, ObservedRevision, PendingTrigger, RunTemplate, RunTemplateSpec, RunTemplateStatus, TriggeredRun,
};
pub use snapshot_paths::{PathFilter, SnapshotSpec, describe_missing_paths};
pub use unpushed::{MAX_BUNDLE_BYTES, MAX_PATCH_BYTES, StoredWork, UnpushedWork};
