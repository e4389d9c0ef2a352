//! A repository's name and settings.

use serde::Deserialize;

/// The fields of a repository on any forge kind. An optional field is `None` if the forge does not report it.
#[derive(Debug, Deserialize)]
pub struct RepositorySummary {
    #[serde(rename = "full_name", alias = "path_with_namespace")]
    pub path: String,
    #[serde(default)]
    pub archived: bool,
    #[serde(alias = "issues_enabled")]
    pub(super) has_issues: Option<bool>,
    #[serde(alias = "merge_requests_enabled")]
    pub(super) has_pull_requests: Option<bool>,
    /// Only on Gitea, from version 1.25.
    has_code: Option<bool>,
    /// Only on Gitea, where `permissions` describes the access to the code. On GitHub, it can be false for an App.
    empty: Option<bool>,
    /// Only on GitLab, as is `ci_config_path`.
    repository_access_level: Option<String>,
    pub(super) ci_config_path: Option<String>,
    pub(super) permissions: Option<CredentialPermissions>,
}

/// The access of the credential's own account to a repository.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct CredentialPermissions {
    pub push: bool,
    pull: bool,
}

impl RepositorySummary {
    /// Returns false if the repository's code is disabled or hidden from the credential, as in an issue tracker.
    pub fn has_readable_code(&self) -> bool {
        let is_disabled = self.has_code == Some(false) || self.repository_access_level.as_deref() == Some("disabled");
        let is_hidden = self.empty.is_some() && self.permissions.is_some_and(|permissions| !permissions.pull);

        !is_disabled && !is_hidden
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn code_is_readable_unless_disabled_or_hidden() {
        for (mut repository, expected) in [
            (json!({"has_code": true, "permissions": {"pull": true}}), true),
            (json!({"has_code": false, "permissions": {"pull": true}}), false),
            (json!({"empty": false, "permissions": {"pull": false}}), false),
            (json!({"repository_access_level": "private", "permissions": {"group_access": null}}), true),
            (json!({"repository_access_level": "disabled"}), false),
            // GitHub reports no permission for an App.
            (json!({"permissions": {"pull": false}}), true),
        ] {
            repository["full_name"] = json!("acme/app");
            let summary: RepositorySummary = from_value(repository.clone()).unwrap();

            assert_eq!(summary.has_readable_code(), expected, "{repository}");
        }
    }
}
