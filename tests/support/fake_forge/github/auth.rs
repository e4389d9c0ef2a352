//! Authenticates the token of a GitHub API request, and checks its permissions.

use super::errors::{build_error_response, build_not_found_response};
use crate::support::{
    fake_forge::{forge::ForgeUser, records::REPO_NAME, request::ApiRequest, response::ApiResponse, state::ForgeState},
    github_app::GitHubApp,
};

/// The authenticated sender of a request.
pub struct Caller {
    pub user: ForgeUser,
    /// Each permission has the form `issues=read`.
    permissions: Vec<String>,
}

impl Caller {
    /// Returns true if the caller has `permission`. The level `write` includes `read`.
    pub fn has_permission(&self, permission: &str) -> bool {
        let write_permission = permission.replace("=read", "=write");
        self.permissions.iter().any(|granted| granted == permission || *granted == write_permission)
    }

    pub fn require_permission(&self, permission: &str) -> Result<(), ApiResponse> {
        if !self.has_permission(permission) {
            return Err(self.build_forbidden_response(permission));
        }
        Ok(())
    }

    /// Returns a 403 response whose header lists the `accepted_permissions` of the endpoint.
    pub fn build_forbidden_response(&self, accepted_permissions: &str) -> ApiResponse {
        build_error_response(403, self.get_forbidden_message())
            .with_header("x-accepted-github-permissions", accepted_permissions)
    }

    pub fn get_forbidden_message(&self) -> &'static str {
        match self.user {
            ForgeUser::App => "Resource not accessible by integration",
            _ => "Resource not accessible by personal access token",
        }
    }
}

pub fn authenticate_request(
    state: &ForgeState,
    app: Option<&GitHubApp>,
    request: &ApiRequest,
) -> Result<Caller, ApiResponse> {
    // GitHub responds with 404 to an anonymous request for a private repository.
    let secret = request.get_bearer_token().ok_or_else(build_not_found_response)?;
    if let Some(permissions) = state.tokens.get(secret) {
        return Ok(Caller { user: ForgeUser::Bot, permissions: permissions.clone() });
    }

    let Some(installation_token) = app.and_then(|app| app.find_valid_token(secret)) else {
        return Err(build_error_response(401, "Bad credentials"));
    };
    if let Some(status) = app.and_then(|app| app.find_propagation_error(&installation_token)) {
        return Err(build_error_response(status, "Resource not accessible by integration"));
    }
    if !installation_token.can_access_repo(REPO_NAME) {
        return Err(build_not_found_response());
    }

    let permissions = installation_token.permissions.iter().map(|(name, level)| format!("{name}={level}")).collect();
    Ok(Caller { user: ForgeUser::App, permissions })
}

/// Returns the permission level that the method of `request` requires.
pub fn get_required_level(request: &ApiRequest) -> &'static str {
    if request.method() == "GET" { "read" } else { "write" }
}
