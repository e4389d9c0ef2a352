//! Builds the `Authorization` header from a remote's credential, and registers the credential for redaction.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};

use super::client::HttpClient;
use crate::{
    error::{Failure, Reason},
    git::GitService,
    remote::{
        credentials::HttpAuth,
        github_app::{TokenLookup, TokenScope, mint},
        permission::ApiPermission,
    },
};

/// The authentication scheme in which a forge's API receives the `password` key of a Secret.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PasswordScheme {
    /// The forge accepts a username with either a password or a token.
    Basic,
    /// The password must be a token.
    Bearer,
}

#[derive(Clone)]
pub struct Authorization {
    pub header: HeaderValue,
    /// The token in `header`, if the credential is a GitHub App.
    pub app_token: Option<TokenLookup>,
}

impl Authorization {
    /// Marks the App token as not cached, so that it is not replaced when it is rejected.
    pub fn into_irreplaceable(self) -> Self {
        Self { app_token: self.app_token.map(|lookup| TokenLookup { is_cached: false, ..lookup }), ..self }
    }
}

impl HttpClient {
    /// Returns the authorization for git and LFS requests, or `None` if the remote has no HTTP credential.
    pub async fn build_git_authorization(&self, service: GitService) -> Result<Option<Authorization>, Failure> {
        let Some(http_auth) = self.get_http_auth()? else { return Ok(None) };

        let mut app_token = None;
        let header = match http_auth {
            HttpAuth::Basic { username, password } => self.build_basic_header(username, password)?,
            HttpAuth::Bearer(token) => self.build_header("Bearer", token)?,
            HttpAuth::GitHubApp(app) => {
                let token_cache = &self.monitor.task.remote_context.app_tokens;
                let mint_token = mint::create_git_token(self, app, service);
                let lookup = token_cache.get_or_create(&self.remote, TokenScope::Git(service), mint_token).await?;

                self.build_basic_header("x-access-token", &app_token.insert(lookup).token.secret)?
            }
        };

        Ok(Some(Authorization { header, app_token }))
    }

    /// Returns the authorization for a forge API request, or `None` if the remote has no HTTP credential. A GitHub
    /// App's token is restricted to `repository_path` and `permission`. `owner/` means all of the owner's repositories.
    pub async fn build_api_authorization(
        &self,
        repository_path: &str,
        permission: ApiPermission,
        password_scheme: PasswordScheme,
    ) -> Result<Option<Authorization>, Failure> {
        let Some(http_auth) = self.get_http_auth()? else { return Ok(None) };

        let mut app_token = None;
        let header = match http_auth {
            HttpAuth::Basic { username, password } => match password_scheme {
                PasswordScheme::Basic => self.build_basic_header(username, password)?,
                PasswordScheme::Bearer => self.build_header("Bearer", password)?,
            },
            HttpAuth::Bearer(token) => self.build_header("Bearer", token)?,
            HttpAuth::GitHubApp(app) => {
                let token_cache = &self.monitor.task.remote_context.app_tokens;
                let mint_token = mint::create_api_token(self, app, repository_path, permission);
                let scope = if repository_path.ends_with('/') {
                    TokenScope::OwnerApi(permission)
                } else {
                    TokenScope::Api(permission)
                };
                let lookup = token_cache.get_or_create(&self.remote, scope, mint_token).await?;

                self.build_header("Bearer", &app_token.insert(lookup).token.secret)?
            }
        };

        Ok(Some(Authorization { header, app_token }))
    }

    /// Returns the remote's HTTP credential. Fails if it would be sent unencrypted without `insecureHTTP`.
    fn get_http_auth(&self) -> Result<Option<&HttpAuth>, Failure> {
        let Some(http_auth) = &self.remote.credentials.http_auth else { return Ok(None) };
        self.remote.check_encrypted(&self.base_url)?;

        Ok(Some(http_auth))
    }

    fn build_basic_header(&self, username: &str, password: &SecretString) -> Result<HeaderValue, Failure> {
        self.monitor.register_secret(password);

        let encoded_credential = BASE64_STANDARD.encode(format!("{username}:{}", password.expose_secret()));
        self.build_header("Basic", &encoded_credential.into())
    }

    fn build_header(&self, scheme: &str, credential: &SecretString) -> Result<HeaderValue, Failure> {
        self.monitor.register_secret(credential);

        let mut header = HeaderValue::try_from(format!("{scheme} {}", credential.expose_secret())).map_err(|_| {
            let secret_name = self.remote.secret_name();
            Reason::InvalidSecret.with_message(format!("Secret {secret_name} has a token that contains line breaks"))
        })?;
        header.set_sensitive(true);

        Ok(header)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::remote::test_fixtures::{create_remote, create_task};

    /// The Base64 encoding of `x-access-token:token`.
    const ENCODED_CREDENTIAL: &str = "eC1hY2Nlc3MtdG9rZW46dG9rZW4=";

    fn create_client(url: &str) -> HttpClient {
        HttpClient::new(&create_task(), &Arc::new(create_remote(url)), &url.parse().unwrap())
    }

    #[tokio::test]
    async fn api_authorization_sends_password_in_requested_scheme() {
        let client = create_client("https://git.example.com/api");

        for (scheme, expected) in [
            (PasswordScheme::Basic, format!("Basic {ENCODED_CREDENTIAL}")),
            (PasswordScheme::Bearer, "Bearer token".to_owned()),
        ] {
            let result = client.build_api_authorization("acme/app", ApiPermission::Scope("api"), scheme).await;
            assert_eq!(result.unwrap().unwrap().header, expected);
        }
    }

    #[tokio::test]
    async fn git_authorization_registers_plain_and_encoded_password_for_redaction() {
        let client = create_client("https://git.example.com/app");
        client.build_git_authorization(GitService::Fetch).await.unwrap();

        assert_eq!(client.monitor.sanitize_message(&format!("token {ENCODED_CREDENTIAL}")), "(hidden) (hidden)");
    }

    #[tokio::test]
    async fn git_authorization_fails_for_plain_http() {
        let result = create_client("http://git.example.com/app").build_git_authorization(GitService::Fetch).await;
        assert_eq!(result.err().unwrap().reason, Reason::InsecureCredential);
    }
}
