//! The `RepoImport` resource, which gives the Runs of one Repo read-only access to another Repo.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, NameRef};
use crate::error::{Failure, Reason};

/// The importing Repo and the imported Repo. Immutable, except for history.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "vitrine.dev",
    version = "v1alpha1",
    kind = "RepoImport",
    namespaced,
    status = "RepoImportStatus",
    category = "vitrine",
    selectable = ".spec.repoRef.name",
    selectable = ".spec.targetRef.name",
    doc = "A RepoImport gives every Run of one Repo a read-only snapshot of the default branch of another Repo.",
    printcolumn = r#"{"name":"Repo","type":"string","jsonPath":".spec.repoRef.name"}"#,
    printcolumn = r#"{"name":"Target","type":"string","jsonPath":".spec.targetRef.name"}"#,
    printcolumn = r#"{"name":"History","type":"boolean","jsonPath":".spec.history","priority":1}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[x_kube(
    validation = Rule::new("self.repoRef.name != self.targetRef.name").message("a Repo cannot import itself"),
    validation = Rule::new("self.repoRef == oldSelf.repoRef && self.targetRef == oldSelf.targetRef")
        .message("a RepoImport's spec is immutable, except for history; delete the RepoImport and create a new one")
)]
#[serde(rename_all = "camelCase")]
pub struct RepoImportSpec {
    /// The importing Repo, whose Runs receive the snapshot.
    pub repo_ref: NameRef,
    /// The imported Repo, whose default branch is copied into the snapshot.
    pub target_ref: NameRef,
    /// If true, Runs may also fetch the imported Repo with git, which submodules and git dependencies require. They can
    /// never push to it. A change applies only to Runs that launch afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub history: bool,
}

/// Observed state of the RepoImport, written by the operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RepoImportStatus {
    /// The metadata.generation that this status describes. It is -1 until the operator first reconciles the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Conditions of the RepoImport. Ready is True if both Repos exist and the imported Repo's settings allow the
    /// import.
    pub conditions: Conditions,
}

/// Builds the failure for a fetch of `target` by a Run of `repo`, when the RepoImport does not set `history`.
pub fn build_history_not_granted_failure(repo: &str, target: &str) -> Failure {
    Reason::AccessDenied.with_message(format!(
        "this Run has a snapshot of {target}, but may not fetch it; `vitrine import add {repo} {target} --history` \
         lets later Runs do so"
    ))
}
