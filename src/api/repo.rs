//! The `Repo` resource: a git remote, its credential and its push policy.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, ForgeSpec, NameRef, PathFilter, PushPolicy, SnapshotSpec};
use crate::{
    git::{Commit, build_no_password_rule},
    util::Name,
};

/// The finalizer that blocks the deletion of a Repo while another Repo imports it or a Run uses it.
pub const REPO_FINALIZER: &str = "vitrine.dev/importers";
/// Changing this annotation on a Repo makes the operator probe the remote immediately.
pub const REQUESTED_AT_ANNOTATION: &str = "vitrine.dev/requested-at";

/// The repository's URL and credential, and what Runs may read and push.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "vitrine.dev",
    version = "v1alpha1",
    kind = "Repo",
    namespaced,
    status = "RepoStatus",
    category = "vitrine",
    doc = "A Repo registers a git repository that Runs work on or import.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Branch","type":"string","jsonPath":".status.defaultBranch"}"#,
    printcolumn = r#"{"name":"URL","type":"string","jsonPath":".spec.url"}"#,
    printcolumn = r#"{"name":"Commit","type":"string","jsonPath":".status.commit","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
// The rules are on `spec`, not on `url`, because the API server quotes a rejected string, which may contain a token.
#[x_kube(
    validation = build_no_password_rule(),
    validation = Rule::new(r"self.url.matches('^((https?|ssh)://[^-/][^/]*(/.*)?|[^-/:][^/:]*:([^-:/]|/[^/]).*)$') && !self.url.matches('[[:space:][:cntrl:]?#]|^(?i:https?|ssh):/?[^/]')")
        .message("the URL must be https://, http://, ssh:// or user@host:path, with no spaces, query or fragment; a local path works only with the host runner")
)]
#[serde(rename_all = "camelCase")]
pub struct RepoSpec {
    /// URL of the git remote: https://, http://, ssh:// or user@host:path. It must not contain a password or token.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// Secret that holds the git credential, SSH host keys or TLS certificates. Only the operator reads the Secret. If
    /// absent, a GitHost that matches the URL may supply the credential.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
    /// If true, the credential may be sent over unencrypted HTTP.
    #[serde(rename = "insecureHTTP", default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure_http: bool,
    /// If true, snapshots and a Run's clone contain the content of Git LFS files instead of pointer files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lfs: bool,
    /// Restricts the files that importers of this Repo receive. If absent, a snapshot contains the whole repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotSpec>,
    /// Push policy for the Runs that work on this Repo. If absent, they cannot push.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push: Option<PushPolicy>,
    /// Settings of the host's API, with which the Runs of this Repo read issues, and open and update pull requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forge: Option<ForgeSpec>,
    /// Names of the service accounts whose pods may mount this Repo's imports without being part of a Run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub service_accounts: Vec<Name>,
}

impl RepoSpec {
    pub fn get_path_filter(&self) -> PathFilter {
        self.snapshot.as_ref().map_or_default(|snapshot| PathFilter::new(&snapshot.paths))
    }

    /// Iterates over the names in `secretRef` and `forge.secretRef`.
    pub fn iter_secret_names(&self) -> impl Iterator<Item = &str> {
        let forge_secret = self.forge.iter().flat_map(|forge| &forge.secret_ref);
        self.secret_ref.iter().chain(forge_secret).map(|secret| &*secret.name)
    }
}

/// The properties of a Repo whose change triggers an immediate probe of its remote.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProbeKey {
    uid: Option<String>,
    generation: Option<i64>,
    requested_at: Option<String>,
}

impl Repo {
    pub fn get_requested_at(&self) -> Option<&String> {
        self.metadata.annotations.as_ref()?.get(REQUESTED_AT_ANNOTATION)
    }

    pub fn get_probe_key(&self) -> ProbeKey {
        ProbeKey {
            uid: self.metadata.uid.clone(),
            generation: self.metadata.generation,
            requested_at: self.get_requested_at().cloned(),
        }
    }
}

/// Observed state of the Repo, written by the operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RepoStatus {
    /// The metadata.generation that this status describes. It is -1 until the operator first reconciles the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Value of the annotation vitrine.dev/requested-at when the operator last probed the remote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_requested_at: Option<String>,
    /// Conditions of the Repo. Ready is True if the last probe of the remote succeeded. Held is present while an
    /// importer or a Run blocks the Repo's deletion.
    pub conditions: Conditions,
    /// Branch that the remote's HEAD pointed to at the last successful probe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_branch: Option<String>,
    /// Commit id of the default branch at the last successful probe. Absent if the remote is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// Repos that this Repo imports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub imports: Vec<NameRef>,
    /// Repos that import this Repo.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub importers: Vec<NameRef>,
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn secret_names_include_forge_secret() {
        let forge = json!({"kind": "Gitea", "secretRef": {"name": "api"}});
        let spec: RepoSpec = from_value(json!({"url": "", "secretRef": {"name": "git"}, "forge": forge})).unwrap();

        assert_eq!(Vec::from_iter(spec.iter_secret_names()), ["git", "api"]);
    }

    #[test]
    fn probe_key_changes_only_with_requested_at_annotation() {
        let mut repo = Repo::new("app", RepoSpec::default());
        let initial_key = repo.get_probe_key();

        repo.annotations_mut().insert("other".into(), "1".into());
        assert_eq!(repo.get_probe_key(), initial_key);

        repo.annotations_mut().insert(REQUESTED_AT_ANNOTATION.into(), "1".into());
        assert_ne!(repo.get_probe_key(), initial_key);
    }
}
