//! Authenticates and authorizes the git requests of a `GitServer`.

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{
    config::{Auth, GitServerConfig},
    state::RecordedRequest,
};
use crate::support::github_app::{GitOperation, WorkflowPermission};

#[derive(Default)]
struct BasicCredentials {
    user: String,
    password: String,
}

impl BasicCredentials {
    /// Parses the value of an `Authorization` header that uses the `Basic` scheme.
    fn parse(authorization: &str) -> Option<Self> {
        let encoded = authorization.strip_prefix("Basic ")?;
        let decoded = BASE64_STANDARD.decode(encoded).ok()?;
        let text = String::from_utf8_lossy(&decoded);

        let (user, password) = text.split_once(':')?;
        Some(Self { user: user.into(), password: password.into() })
    }
}

/// Returns whether the client may change GitHub workflow files, or the HTTP status with which to reject `request`.
pub fn authorize_request(
    config: &GitServerConfig,
    request: &RecordedRequest,
) -> Result<WorkflowPermission, StatusCode> {
    let authorization = request.authorization.as_deref().unwrap_or_default();
    let credentials = BasicCredentials::parse(authorization).unwrap_or_default();
    let operation = if request.uri.ends_with("git-receive-pack") { GitOperation::Push } else { GitOperation::Fetch };
    let has_forge_token = config.forge.as_ref().is_some_and(|forge| forge.has_token(&credentials.password));

    let is_authenticated = match &config.auth {
        _ if has_forge_token => true,
        Auth::Anonymous => true,
        Auth::Basic { user, password } => *user == credentials.user && *password == credentials.password,
        Auth::Bearer(token) => authorization.strip_prefix("Bearer ") == Some(token.as_str()),
        Auth::GitHub(app) => return app.authorize_git_request(&credentials.password, &request.repo, operation),
    };
    if !is_authenticated {
        return Err(StatusCode::UNAUTHORIZED);
    }
    if operation == GitOperation::Push && config.is_read_only {
        return Err(StatusCode::FORBIDDEN);
    }
    Ok(WorkflowPermission::Granted)
}
