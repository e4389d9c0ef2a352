//! Authorizes git requests that use an installation token, and enforces GitHub's `workflows` permission on pushes.

use axum::http::StatusCode;
use gix::bstr::ByteSlice;

use super::app::GitHubApp;
use crate::support::upstream::Upstream;

#[derive(Clone, Copy, PartialEq)]
pub enum GitOperation {
    Fetch,
    Push,
}

/// Whether a client may push files in `.github/workflows`.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkflowPermission {
    Granted,
    Denied,
}

impl WorkflowPermission {
    /// Returns the value for `MAY_CHANGE_WORKFLOWS`, which the `pre-receive` hook runs as a shell command.
    pub fn as_env_value(self) -> &'static str {
        match self {
            Self::Granted => "true",
            Self::Denied => "false",
        }
    }
}

impl GitHubApp {
    /// Installs a hook that rejects a pushed commit that has `.github/workflows`, unless the client's token has the
    /// `workflows` permission.
    pub fn install_workflow_permission_hook(upstream: &Upstream) {
        let script = "read old new ref; $MAY_CHANGE_WORKFLOWS || [ -z \"$(git ls-tree $new .github/workflows)\" ]";
        upstream.install_hook("pre-receive", script);
    }

    /// Returns whether the token `secret` may change workflow files, or the HTTP status with which to reject
    /// `operation` on `repo_path`.
    pub(in crate::support) fn authorize_git_request(
        &self,
        secret: &str,
        repo_path: &str,
        operation: GitOperation,
    ) -> Result<WorkflowPermission, StatusCode> {
        let token = self.find_valid_token(secret).ok_or(StatusCode::UNAUTHORIZED)?;

        if let Some(status) = self.find_propagation_error(&token) {
            return Err(StatusCode::from_u16(status).unwrap());
        }

        let repo_name = repo_path.rsplit('/').next().unwrap();
        if !token.can_access_repo(repo_name) {
            return Err(StatusCode::NOT_FOUND);
        }

        let is_allowed = match operation {
            GitOperation::Fetch => token.permissions.contains_key("contents"),
            GitOperation::Push => token.can_write_contents,
        };
        if !is_allowed {
            return Err(StatusCode::FORBIDDEN);
        }

        Ok(if token.has_workflows_permission { WorkflowPermission::Granted } else { WorkflowPermission::Denied })
    }
}

/// Replaces git's generic rejection reason in the status report of a push. GitHub names the missing permission there,
/// which a hook cannot do. The two strings must have the same length, because the report is framed as pkt-lines.
pub fn rewrite_rejection_reason(status_report: &[u8]) -> Vec<u8> {
    status_report.replace("pre-receive hook declined", "no `workflows` permission")
}
