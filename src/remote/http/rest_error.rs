//! The errors of forge API requests, and their conversion into failures that name the true cause.

use crate::{
    error::{Failure, Reason},
    remote::{permission::ApiPermission, repo::Remote},
};

/// Phrases with which GitHub, GitLab and Gitea report that the token itself lacks a permission or a scope.
const MISSING_PERMISSION_PATTERNS: [&str; 4] =
    ["not accessible by", "insufficient_scope", "insufficient_granular_scope", "required scope"];
/// The text before the required scopes in the errors of Gitea and of Forgejo.
const REQUIRED_SCOPE_PREFIXES: [&str; 2] = ["required=[", "required scope(s): ["];

#[derive(Debug)]
pub enum RestError {
    /// An error response from the forge. The caller handles the statuses that it expects, and passes the others to
    /// [`super::RestClient::classify_error`].
    Status { status_code: u16, response_text: String, permission: ApiPermission },
    /// Any other failure, such as a timeout or a rate limit.
    Other(Failure),
}

impl From<Failure> for RestError {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

impl RestError {
    pub fn status_code(&self) -> Option<u16> {
        match self {
            Self::Status { status_code, .. } => Some(*status_code),
            Self::Other(_) => None,
        }
    }

    /// `resource` describes what was requested from `remote`, such as "issue 7".
    pub(super) fn into_failure(self, remote: &Remote, resource: &str) -> Failure {
        match self {
            Self::Other(failure) => failure,
            Self::Status { status_code, response_text, permission } => match status_code {
                403 if remote.has_credential() => build_forbidden_error(remote, resource, permission, &response_text),
                401 | 403 => remote.build_rejection_error(&response_text),
                // Forges also respond "not found" to a credential that has no access.
                404 | 410 => Reason::NotOnForge.with_message(format!(
                    "the forge did not find {resource} ({response_text}); if it exists, the credential lacks access \
                     to it or the permission `{permission}`"
                )),
                400..500 => Reason::ForgeRefused.with_message(format!("the forge refused {resource}: {response_text}")),
                _ => Reason::RemoteError.with_message(format!("the forge responded with {response_text}")),
            },
        }
    }
}

fn build_forbidden_error(remote: &Remote, resource: &str, permission: ApiPermission, response_text: &str) -> Failure {
    let credential = format!("the credential in Secret {}", remote.secret_name());

    if MISSING_PERMISSION_PATTERNS.iter().any(|pattern| response_text.contains(pattern)) {
        let permission = find_required_scope(response_text).map_or_else(|| permission.to_string(), String::from);
        return Reason::CredentialRejected.with_message(format!(
            "{credential} lacks the permission `{permission}`, which {resource} requires ({response_text})"
        ));
    }

    let remedy = match permission {
        // GitHub has no fixed phrase for a classic token's scopes or for its owner's role.
        ApiPermission::GitHub(_) => {
            format!("unless that response names another cause, the credential lacks the permission `{permission}`")
        }
        ApiPermission::Scope(_) => {
            "check the role of the credential's account in the repository, and the repository's settings".into()
        }
    };

    Reason::CredentialRejected
        .with_message(format!("the forge denied {resource} to {credential} ({response_text}); {remedy}"))
}

fn find_required_scope(response_text: &str) -> Option<&str> {
    let (_, remainder) = REQUIRED_SCOPE_PREFIXES.iter().find_map(|prefix| response_text.split_once(prefix))?;
    let (scope, _) = remainder.split_once(']')?;
    Some(scope)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::{permission::GitHubPermission, test_fixtures::create_remote};

    const SCOPE: ApiPermission = ApiPermission::Scope("read:issue");
    const GITHUB_PERMISSION: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_read("issues")]);

    fn classify_response(status_code: u16, permission: ApiPermission, response_text: &str) -> Failure {
        let error = RestError::Status { status_code, response_text: response_text.into(), permission };
        error.into_failure(&create_remote("https://git.example.com/api/v1"), "issue 7")
    }

    #[test]
    fn into_failure_maps_status_to_reason() {
        for (status_code, expected) in [
            (401, Reason::CredentialRejected),
            (403, Reason::CredentialRejected),
            (404, Reason::NotOnForge),
            (410, Reason::NotOnForge),
            (422, Reason::ForgeRefused),
            (500, Reason::RemoteError),
        ] {
            assert_eq!(classify_response(status_code, SCOPE, "text").reason, expected, "{status_code}");
        }
    }

    #[test]
    fn not_found_error_names_required_permission() {
        let failure = classify_response(404, SCOPE, "text");
        assert!(failure.message.contains("`read:issue`"), "{failure}");
    }

    #[test]
    fn forbidden_error_for_missing_permission_names_it() {
        for (permission, response_text, expected) in [
            (GITHUB_PERMISSION, "Resource not accessible by integration", "issues: read"),
            (ApiPermission::Scope("api"), r#"{"error":"insufficient_scope"}"#, "api"),
            (SCOPE, "one of required scope(s), required=[read:user], token scope=read:issue", "read:user"),
            (SCOPE, "one of required scope(s): [read:user]", "read:user"),
        ] {
            let failure = classify_response(403, permission, response_text);
            assert!(failure.message.contains(&format!("app-git lacks the permission `{expected}`")), "{failure}");
        }
    }

    #[test]
    fn forbidden_error_without_scope_in_response_names_role() {
        let failure = classify_response(403, SCOPE, r#"{"message":"403 Forbidden"}"#);

        assert!(failure.message.contains("role"), "{failure}");
        assert!(!failure.message.contains("read:issue"), "{failure}");
    }

    #[test]
    fn forbidden_error_with_other_github_message_names_permission_conditionally() {
        let failure = classify_response(403, GITHUB_PERMISSION, "Repository was archived so is read-only.");
        assert!(failure.message.contains("another cause, the credential lacks the permission"), "{failure}");
    }
}
