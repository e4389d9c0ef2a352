//! [`ForgeSession`]: the blocking client for one repository, which lives for one forge call. `read`, `checks`,
//! `pull_request` and `comment` implement its operations.

use super::{client::RepositoryClient, provider::RepositoryApi};
use crate::{
    api::ForgeSpec,
    error::{Failure, Reason},
    remote::{RestError, TaskContext},
};

pub struct ForgeSession<'a> {
    pub api: &'a dyn RepositoryApi,
    pub client: &'a RepositoryClient,
    pub spec: &'a ForgeSpec,
    pub task: &'a TaskContext,
}

/// What a request needs the repository's settings to allow.
#[derive(Clone, Copy)]
pub enum RepositoryFeature {
    Issues,
    PullRequests,
    PullRequestWrites,
}

impl ForgeSession<'_> {
    /// Converts `error` into a failure. `resource` describes what was requested, such as "issue 7".
    pub fn classify_error(&self, error: RestError, resource: &str) -> Failure {
        self.client.rest_client.classify_error(error, resource)
    }

    /// Like [`Self::classify_error`], but first checks whether the repository has disabled `feature`. A forge reports
    /// that with the same statuses as a missing permission.
    pub fn classify_feature_error(&self, error: RestError, resource: &str, feature: RepositoryFeature) -> Failure {
        if matches!(error.status_code(), Some(403 | 404 | 410 | 423))
            && let Some(cause) = self.describe_disabled_feature(feature)
        {
            return Reason::ForgeRefused.with_message(format!("{cause}; change its settings on the forge"));
        }

        self.classify_error(error, resource)
    }

    fn describe_disabled_feature(&self, feature: RepositoryFeature) -> Option<&'static str> {
        use RepositoryFeature::{Issues, PullRequestWrites, PullRequests};

        let repository = self.client.get_repository().ok()?;
        match feature {
            Issues if repository.has_issues == Some(false) => Some("the repository has issues disabled"),
            PullRequests | PullRequestWrites if repository.has_pull_requests == Some(false) => {
                Some("the repository has pull requests disabled")
            }
            PullRequestWrites if repository.archived => Some("the repository is archived"),
            _ => None,
        }
    }

    pub fn redact_secrets(&self, text: &str) -> String {
        self.client.rest_client.redact_secrets(text)
    }
}

/// Returns true if the forge may have applied a write despite `error`.
pub fn is_outcome_unknown(error: &RestError) -> bool {
    match error {
        RestError::Status { status_code, .. } => *status_code >= 500,
        RestError::Other(failure) => matches!(failure.reason, Reason::RemoteError | Reason::RemoteTimeout),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::ApiPermission;

    #[test]
    fn outcome_is_unknown_after_server_error_but_not_client_error() {
        for (status_code, expected) in [(502, true), (422, false)] {
            let permission = ApiPermission::Scope("api");
            let error = RestError::Status { status_code, response_text: String::new(), permission };

            assert_eq!(is_outcome_unknown(&error), expected, "{status_code}");
        }
    }

    #[test]
    fn outcome_is_unknown_after_timeout_but_not_connect_failure() {
        for (reason, expected) in [(Reason::RemoteTimeout, true), (Reason::RemoteUnreachable, false)] {
            assert_eq!(is_outcome_unknown(&reason.with_message("failed").into()), expected, "{reason}");
        }
    }
}
