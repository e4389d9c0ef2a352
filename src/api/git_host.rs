//! The `GitHost` resource: a shared git credential in the operator's namespace, with access rules for other namespaces.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, ForgeSpec, NameRef, PushPolicy};
use crate::git::build_no_password_rule;

/// The git host's URL, its credential, and the rules for which namespaces may use the credential.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "vitrine.dev",
    version = "v1alpha1",
    kind = "GitHost",
    namespaced,
    status = "GitHostStatus",
    category = "vitrine",
    doc = "A GitHost lets Repos in other namespaces use a git credential without access to its Secret. It takes effect only in the operator's namespace.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Repos","type":"integer","jsonPath":".status.repos"}"#,
    printcolumn = r#"{"name":"URL","type":"string","jsonPath":".spec.url"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
// The rules are on `spec`, not on `url`, because the API server quotes a rejected string, which may contain a token.
#[x_kube(
    validation = build_no_password_rule(),
    validation = Rule::new(r"self.url.matches('^((https?|ssh)://[^-/][^/]*(/.*)?|[^-/:][^/:]*:(([^-:/]|/[^/]).*|/)?)$') && !self.url.matches('[[:space:][:cntrl:]?#]|^(?i:https?|ssh):/?([^/]|$)')")
        .message("the URL must be https://host, http://host, ssh://user@host or user@host:, with or without a path")
)]
#[serde(rename_all = "camelCase")]
pub struct GitHostSpec {
    /// URL prefix of the repositories that this GitHost serves, such as https://git.example.com/acme or
    /// git@git.example.com:acme. A Repo uses this GitHost if its URL has this prefix and it has no secretRef.
    #[schemars(length(min = 1, max = 1024))]
    pub url: String,
    /// Secret in the GitHost's namespace that holds the git credential. It has the same keys as a Repo's Secret.
    pub secret_ref: NameRef,
    /// If true, the credential may be sent over unencrypted HTTP.
    #[serde(rename = "insecureHTTP", default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure_http: bool,
    /// Settings of the host's API for issues and pull requests. They apply to the Repos that use this GitHost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forge: Option<ForgeSpec>,
    /// Access rules. A namespace has the union of the permissions of all rules that match it, and no other access.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub access: Vec<AccessRule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AccessRule {
    /// Patterns of the namespaces that this rule applies to. `*` matches any text.
    #[schemars(length(min = 1, max = 1024), inner(length(min = 1, max = 63)))]
    pub namespaces: Vec<String>,
    /// Patterns of the repositories that the namespaces may read, as paths relative to spec.url. `*` matches within one
    /// path segment, and `**` matches across segments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), inner(length(min = 1, max = 255)))]
    pub read: Vec<String>,
    /// Upper limit on what the namespaces may push. A push must satisfy both this limit and the Repo's spec.push.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push: Option<PushLimit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PushLimit {
    /// Patterns of the repositories that the namespaces may push to and read, as paths relative to spec.url. `*`
    /// matches within one path segment, and `**` matches across segments.
    #[schemars(length(max = 1024), inner(length(min = 1, max = 255)))]
    pub repositories: Vec<String>,
    #[serde(flatten)]
    pub policy: PushPolicy,
}

/// Observed state of the GitHost, written by the operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GitHostStatus {
    /// The metadata.generation that this status describes. It is -1 until the operator first reconciles the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Conditions of the GitHost. Ready is False if its Secret is unusable, or if the host accepts the credential for
    /// none of the Repos that use it.
    pub conditions: Conditions,
    /// Number of Repos that use this GitHost.
    pub repos: i32,
    /// Number of Repos that use this GitHost and are Ready.
    pub ready_repos: i32,
    /// Up to 50 Repos that are not Ready because no access rule allows them, each as namespace/name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
}
