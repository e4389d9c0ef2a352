//! Creates GitHub App installation tokens, each restricted to one repository and to the permissions of one operation.

use std::collections::BTreeMap;

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use k8s_openapi::jiff::Timestamp;
use reqwest::{Method, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use url::Url;

use super::token_cache::AppToken;
use crate::{
    error::{Failure, Reason},
    git::GitService,
    remote::{
        credentials::{GitHubAppCredentials, Installation},
        http::{HttpClient, add_github_headers},
        permission::{ApiPermission, GitHubPermission},
    },
};

const DEFAULT_API_URL: &str = "https://api.github.com";
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// The JWT is backdated by this time, to allow for clock drift.
const JWT_BACKDATE_SECONDS: i64 = 60;
/// GitHub rejects a JWT that expires more than ten minutes in the future.
const JWT_LIFETIME_SECONDS: i64 = 480;
/// The status of a token request for a permission that the installation lacks.
const MISSING_PERMISSION_STATUS: StatusCode = StatusCode::UNPROCESSABLE_ENTITY;

const READ_CONTENTS: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_read("contents")]);
const WRITE_CONTENTS: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_write("contents")]);
const WRITE_CONTENTS_AND_WORKFLOWS: ApiPermission =
    ApiPermission::GitHub(&[GitHubPermission::new_write("contents"), GitHubPermission::new_write("workflows")]);

/// Creates a token for fetching from or pushing to the repository at the base URL of `http_client`.
pub async fn create_git_token(
    http_client: &HttpClient,
    app: &GitHubAppCredentials,
    service: GitService,
) -> Result<AppToken, Failure> {
    let target = TokenTarget::from_path(http_client.base_url.path().trim_end_matches('/').trim_suffix(".git"));
    let permission = match service {
        GitService::Fetch => READ_CONTENTS,
        GitService::Push => WRITE_CONTENTS_AND_WORKFLOWS,
    };

    let api = GitHubAppApi::new(http_client, app)?;
    let installation_id = api.resolve_installation_id(&target).await?;
    let mut response = api.request_access_token(installation_id, &target, permission).await?;

    // One missing permission fails the whole request, and most pushes do not need `workflows`.
    let lacks_workflows_permission = service == GitService::Push && response.status() == MISSING_PERMISSION_STATUS;
    if lacks_workflows_permission {
        response = api.request_access_token(installation_id, &target, WRITE_CONTENTS).await?;
    }

    let mut token = api.parse_token_response(response).await?;
    token.lacks_workflows_permission = lacks_workflows_permission;
    Ok(token)
}

/// Creates a token that has only `permission`. `repository_path` is `owner/name`, or `owner/` for all of the owner's
/// repositories.
pub async fn create_api_token(
    http_client: &HttpClient,
    app: &GitHubAppCredentials,
    repository_path: &str,
    permission: ApiPermission,
) -> Result<AppToken, Failure> {
    let target = TokenTarget::from_path(repository_path);
    let api = GitHubAppApi::new(http_client, app)?;
    let installation_id = api.resolve_installation_id(&target).await?;
    let response = api.request_access_token(installation_id, &target, permission).await?;

    if response.status() == MISSING_PERMISSION_STATUS {
        let secret_name = http_client.remote.secret_name();
        let response_text = http_client.describe_response(response).await;
        return Err(Reason::CredentialRejected.with_message(format!(
            "the installation of the App in Secret {secret_name} lacks the permission `{permission}` ({response_text})"
        )));
    }

    api.parse_token_response(response).await
}

/// Returns the login of the App's bot user, which is the author of everything that the App writes.
pub async fn fetch_app_login(http_client: &HttpClient, app: &GitHubAppCredentials) -> Result<String, Failure> {
    #[derive(Deserialize)]
    struct AppResponse {
        slug: String,
    }

    let api = GitHubAppApi::new(http_client, app)?;
    let response = api.send_request(Method::GET, "app", None).await?;
    let AppResponse { slug } = api.parse_response(response).await?;

    Ok(format!("{slug}[bot]"))
}

/// The repository that a token is for.
#[derive(Debug, PartialEq)]
struct TokenTarget<'a> {
    owner: &'a str,
    /// `None` means all of the owner's repositories.
    repository_name: Option<&'a str>,
}

impl<'a> TokenTarget<'a> {
    /// Reads the owner and the repository name from the last two segments of `path`.
    fn from_path(path: &'a str) -> Self {
        let mut segments = path.rsplit('/');
        let repository_name = segments.next().filter(|name| !name.is_empty());
        let owner = segments.next().unwrap_or_default();

        Self { owner, repository_name }
    }
}

/// A client for GitHub's API that authenticates as the App itself, with a JSON Web Token (JWT).
struct GitHubAppApi<'a> {
    http_client: &'a HttpClient,
    app: &'a GitHubAppCredentials,
    jwt: SecretString,
}

impl<'a> GitHubAppApi<'a> {
    fn new(http_client: &'a HttpClient, app: &'a GitHubAppCredentials) -> Result<Self, Failure> {
        let jwt = sign_jwt(app).map_err(|_| {
            build_invalid_secret_error(http_client, "a githubAppPrivateKey that is not a PEM-encoded RSA key")
        })?;
        http_client.monitor.register_secret(&jwt);

        Ok(Self { http_client, app, jwt })
    }

    async fn resolve_installation_id(&self, target: &TokenTarget<'_>) -> Result<u64, Failure> {
        #[derive(Deserialize)]
        struct InstallationResponse {
            id: u64,
        }

        let owner = match &self.app.installation {
            Installation::Id(id) => return Ok(*id),
            Installation::Owner(owner) => owner,
            Installation::RepositoryOwner => target.owner,
        };

        // The route of a repository works whether its owner is an organization or a user.
        let route = match target.repository_name {
            Some(name) => format!("repos/{owner}/{name}/installation"),
            None => format!("orgs/{owner}/installation"),
        };
        let mut response = self.send_request(Method::GET, &route, None).await?;
        if target.repository_name.is_none() && response.status() == StatusCode::NOT_FOUND {
            response = self.send_request(Method::GET, &format!("users/{owner}/installation"), None).await?;
        }

        let InstallationResponse { id } = self.parse_response(response).await?;
        Ok(id)
    }

    async fn request_access_token(
        &self,
        installation_id: u64,
        target: &TokenTarget<'_>,
        permission: ApiPermission,
    ) -> Result<Response, Failure> {
        let body = build_token_request_body(target, permission).ok_or_else(|| {
            let problem = "a GitHub App's key, which works only with GitHub; check the forge's kind";
            build_invalid_secret_error(self.http_client, problem)
        })?;

        self.send_request(Method::POST, &format!("app/installations/{installation_id}/access_tokens"), Some(body)).await
    }

    async fn parse_token_response(&self, response: Response) -> Result<AppToken, Failure> {
        #[derive(Deserialize)]
        struct AccessTokenResponse {
            token: String,
            expires_at: Timestamp,
        }

        let AccessTokenResponse { token, expires_at } = self.parse_response(response).await?;
        Ok(AppToken::new(token.into(), expires_at))
    }

    async fn send_request(&self, method: Method, route: &str, body: Option<Value>) -> Result<Response, Failure> {
        let base_url = self.app.base_url.as_deref().unwrap_or(DEFAULT_API_URL).trim_end_matches('/');
        let url = Url::parse(&format!("{base_url}/{route}"))
            .map_err(|_| build_invalid_secret_error(self.http_client, "a githubAppBaseURL that is not a URL"))?;
        self.http_client.remote.check_encrypted(&url)?;

        let build_request = |client: reqwest::Client| {
            let builder = add_github_headers(client.request(method, url.clone())).bearer_auth(self.jwt.expose_secret());

            match body {
                Some(body) => builder.header("content-type", "application/json").body(body.to_string()),
                None => builder,
            }
        };

        self.http_client.send(&url, build_request).await
    }

    async fn parse_response<T: DeserializeOwned>(&self, response: Response) -> Result<T, Failure> {
        let status = response.status();
        if status.is_success() {
            let body = self.http_client.read_body(response, MAX_RESPONSE_BYTES).await?;
            return serde_json::from_slice(&body)
                .map_err(|_| Reason::RemoteError.with_message("GitHub's response is not the expected JSON"));
        }

        if status == StatusCode::UNAUTHORIZED {
            self.http_client.monitor.record_login_failure();
        }

        let reason = if status.is_client_error() { Reason::CredentialRejected } else { Reason::RemoteError };
        let secret_name = self.http_client.remote.secret_name();
        let response_text = self.http_client.describe_response(response).await;

        Err(reason.with_message(format!(
            "GitHub gave no token for the App in Secret {secret_name} ({response_text}); check the App's key, and that \
             it is installed on this repository with access to contents"
        )))
    }
}

fn sign_jwt(app: &GitHubAppCredentials) -> jsonwebtoken::errors::Result<SecretString> {
    let now = Timestamp::now().as_second();
    let claims = json!({"iat": now - JWT_BACKDATE_SECONDS, "exp": now + JWT_LIFETIME_SECONDS, "iss": app.id});
    let key = EncodingKey::from_rsa_pem(app.private_key.expose_secret().as_bytes())?;

    jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key).map(SecretString::from)
}

/// Returns `None` unless `permission` has at least one GitHub permission, because GitHub grants all of the
/// installation's permissions to a request that names none.
fn build_token_request_body(target: &TokenTarget, permission: ApiPermission) -> Option<Value> {
    let permissions: BTreeMap<_, _> = match permission {
        ApiPermission::GitHub([]) | ApiPermission::Scope(_) => return None,
        ApiPermission::GitHub(permissions) => {
            permissions.iter().map(|permission| (permission.resource, permission.level)).collect()
        }
    };

    Some(match target.repository_name {
        Some(name) => json!({"repositories": [name], "permissions": permissions}),
        None => json!({"permissions": permissions}),
    })
}

/// `problem` completes the sentence "Secret NAME has ...".
fn build_invalid_secret_error(http_client: &HttpClient, problem: &str) -> Failure {
    Reason::InvalidSecret.with_message(format!("Secret {} has {problem}", http_client.remote.secret_name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_target_uses_last_two_path_segments() {
        let expected = TokenTarget { owner: "acme", repository_name: Some("app") };
        assert_eq!(TokenTarget::from_path("/git/acme/app"), expected);
    }

    #[test]
    fn token_request_names_repository_and_permissions() {
        let body = build_token_request_body(&TokenTarget::from_path("acme/app"), WRITE_CONTENTS_AND_WORKFLOWS);
        let expected = json!({"repositories": ["app"], "permissions": {"contents": "write", "workflows": "write"}});

        assert_eq!(body, Some(expected));
    }

    #[test]
    fn token_request_for_owner_names_no_repository() {
        let body = build_token_request_body(&TokenTarget::from_path("acme/"), READ_CONTENTS);
        assert_eq!(body, Some(json!({"permissions": {"contents": "read"}})));
    }

    #[test]
    fn token_request_without_github_permission_is_not_built() {
        for permission in [ApiPermission::Scope("api"), ApiPermission::GitHub(&[])] {
            assert_eq!(build_token_request_body(&TokenTarget::from_path("acme/app"), permission), None);
        }
    }
}
