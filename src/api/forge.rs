//! The settings of a forge: a git host's API for issues, pull requests and checks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::NameRef;
use crate::error::{Failure, Reason};

pub fn build_no_forge_failure(repo: &str) -> Failure {
    Reason::NoForge.with_message(format!("Repo {repo} has no spec.forge; set it to use issues and pull requests"))
}

/// Returns the REST API URL of the GitHub instance on `host`, whose web pages start with `web_url`.
pub fn build_github_api_url(host: &str, web_url: &str) -> String {
    if ForgeKind::from_well_known_host(host).is_some() {
        format!("https://api.{host}")
    } else {
        format!("{web_url}/api/v3")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForgeSpec {
    /// Type of the forge's API: GitHub, GitLab or Gitea. Use Gitea for Forgejo.
    pub kind: ForgeKind,
    /// Base URL of the forge's REST API. By default it is derived from the repository's URL.
    #[serde(rename = "apiURL", default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), regex(pattern = r"^https?://[^/@?#\s]+(/[^@?#\s]*)?$"))]
    pub api_url: Option<String>,
    /// Secret that holds a token for the forge's API. Needed only if the git credential cannot authenticate to the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
    /// If true, Runs open their pull requests as drafts. Defaults to true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<bool>,
    /// Authors whose issues, pull request descriptions and comments are shown to a Run: Members (users with write
    /// access) or Anyone. Defaults to Members.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Authors")]
    pub authors: Option<Authors>,
    /// Logins of further accounts whose text is shown to a Run, such as a review bot's. Letter case is ignored. The
    /// lists of a Repo and its GitHost are combined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(min = 1, max = 255), regex(pattern = r"^[^@*\s]+$")))]
    pub trusted_authors: Vec<String>,
}

impl ForgeSpec {
    pub fn new(kind: ForgeKind) -> Self {
        Self { kind, api_url: None, secret_ref: None, draft: None, authors: None, trusted_authors: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ForgeKind {
    GitHub,
    GitLab,
    Gitea,
}

impl ForgeKind {
    /// Every variant. A unit test compares this list with the schema.
    pub const ALL: [Self; 3] = [Self::GitHub, Self::GitLab, Self::Gitea];

    /// Returns the kind of the public hosting service at `host`, or `None` for a self-hosted server.
    pub fn from_well_known_host(host: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.has_well_known_host(host))
    }

    fn has_well_known_host(self, host: &str) -> bool {
        match self {
            Self::GitHub => host == "github.com" || host.ends_with(".ghe.com"),
            Self::GitLab => host == "gitlab.com",
            Self::Gitea => host == "codeberg.org" || host == "gitea.com",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Authors {
    #[default]
    Members,
    Anyone,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_lists_every_forge_kind() {
        let schema = schemars::schema_for!(ForgeKind);

        assert_eq!(schema.get("enum"), Some(&serde_json::json!(ForgeKind::ALL)));
    }

    #[test]
    fn from_well_known_host_rejects_similar_host_names() {
        for host in ["github.com.example.com", "notgithub.com", "notghe.com"] {
            assert_eq!(ForgeKind::from_well_known_host(host), None, "{host}");
        }
    }

    #[test]
    fn github_api_url_of_hosted_service_uses_api_subdomain() {
        assert_eq!(build_github_api_url("github.com", "https://github.com"), "https://api.github.com");
        assert_eq!(build_github_api_url("acme.ghe.com", "https://acme.ghe.com"), "https://api.acme.ghe.com");
    }

    #[test]
    fn github_api_url_of_self_hosted_server_uses_api_path() {
        assert_eq!(build_github_api_url("example.com", "https://example.com:8443"), "https://example.com:8443/api/v3");
    }
}
