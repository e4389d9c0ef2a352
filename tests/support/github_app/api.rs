//! The GitHub REST endpoints that authenticate with an App's JWT: get the App, get its installation, and create an
//! installation token.

use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{
    app::{GitHubApp, PermissionLevels},
    jwt::is_valid_jwt,
};

struct ApiError {
    status: StatusCode,
    message: &'static str,
}

impl ApiError {
    fn new(status: StatusCode, message: &'static str) -> Self {
        Self { status, message }
    }
}

/// The body of a request to create an installation token.
#[derive(Default)]
struct TokenRequest {
    repositories: Option<Vec<String>>,
    permissions: Option<PermissionLevels>,
}

impl TokenRequest {
    fn parse(body: &[u8]) -> serde_json::Result<Self> {
        if body.is_empty() {
            return Ok(Self::default());
        }

        let fields: Value = serde_json::from_slice(body)?;
        Ok(Self {
            repositories: serde_json::from_value(fields["repositories"].clone())?,
            permissions: serde_json::from_value(fields["permissions"].clone())?,
        })
    }
}

/// Returns true if the request's endpoint authenticates with the App's JWT instead of an installation token.
pub fn is_app_request(parts: &Parts) -> bool {
    let path = parts.uri.path();
    path == "/api/v3/app" || path.starts_with("/api/v3/app/") || path.ends_with("/installation")
}

pub fn handle_request(app: &GitHubApp, parts: &Parts, authorization: Option<&str>, body: &[u8]) -> Response {
    let result = authenticate_request(app, parts, authorization).and_then(|()| route_request(app, parts, body));
    match result {
        Ok(resource) if parts.method == Method::GET => build_json_response(StatusCode::OK, resource),
        Ok(token) => build_json_response(StatusCode::CREATED, token),
        Err(ApiError { status, message }) => build_json_response(status, json!({"message": message})),
    }
}

fn authenticate_request(app: &GitHubApp, parts: &Parts, authorization: Option<&str>) -> Result<(), ApiError> {
    if !parts.headers.contains_key(header::USER_AGENT) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "a User-Agent header is required"));
    }

    // GitHub would choose its default version, which can change.
    if parts.headers.get("x-github-api-version").is_none_or(|version| version != "2022-11-28") {
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "X-GitHub-Api-Version must be 2022-11-28"));
    }

    match authorization.and_then(|value| value.strip_prefix("Bearer ")) {
        Some(jwt) if is_valid_jwt(app, jwt) => Ok(()),
        _ => Err(ApiError::new(StatusCode::UNAUTHORIZED, "the JSON web token is not valid")),
    }
}

fn route_request(app: &GitHubApp, parts: &Parts, body: &[u8]) -> Result<Value, ApiError> {
    let access_tokens_path = format!("/api/v3/app/installations/{}/access_tokens", GitHubApp::INSTALLATION_ID);
    match (parts.method.as_str(), parts.uri.path()) {
        ("GET", "/api/v3/app") => Ok(render_app(app)),
        ("GET", path) if is_installation_path(path) => Ok(render_installation(app)),
        ("POST", path) if path == access_tokens_path => create_token(app, body),
        _ => Err(ApiError::new(StatusCode::NOT_FOUND, "Not Found")),
    }
}

/// Returns true if `path` looks up the installation by repository, by organization or by ID.
fn is_installation_path(path: &str) -> bool {
    let owner = GitHubApp::OWNER;
    let path_below_owner = path.strip_prefix(&format!("/api/v3/repos/{owner}/"));

    path_below_owner.is_some_and(|subpath| subpath.ends_with("/installation"))
        || path == format!("/api/v3/orgs/{owner}/installation")
        || path == format!("/api/v3/app/installations/{}", GitHubApp::INSTALLATION_ID)
}

fn render_app(app: &GitHubApp) -> Value {
    let id: u64 = GitHubApp::ID.parse().unwrap();
    json!({"id": id, "slug": GitHubApp::SLUG, "permissions": app.get_granted_permissions()})
}

fn render_installation(app: &GitHubApp) -> Value {
    let id: u64 = GitHubApp::INSTALLATION_ID.parse().unwrap();
    json!({"id": id, "app_slug": GitHubApp::SLUG, "permissions": app.get_granted_permissions()})
}

fn create_token(app: &GitHubApp, body: &[u8]) -> Result<Value, ApiError> {
    let Ok(request) = TokenRequest::parse(body) else {
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "the body is not valid"));
    };

    // A request that lists no permissions gets all permissions of the installation.
    let granted_permissions = app.get_granted_permissions();
    let permissions = match request.permissions {
        Some(permissions) if !permissions.is_empty() => permissions,
        _ => granted_permissions.clone(),
    };

    // Repository names must not include the owner.
    let has_invalid_repo_name = request.repositories.iter().flatten().any(|name| name.contains('/'));
    if has_invalid_repo_name || !are_permissions_granted(&permissions, &granted_permissions) {
        return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "the installation does not have that access"));
    }

    let token = app.issue_token(request.repositories, permissions);
    Ok(json!({"token": token.secret, "expires_at": token.expires_at, "permissions": token.permissions}))
}

/// Returns true if `granted` includes each permission of `requested`. Any granted level includes `read`.
fn are_permissions_granted(requested: &PermissionLevels, granted: &PermissionLevels) -> bool {
    requested.iter().all(|(name, requested_level)| {
        granted.get(name).is_some_and(|granted_level| granted_level == requested_level || requested_level == "read")
    })
}

fn build_json_response(status: StatusCode, body: Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
