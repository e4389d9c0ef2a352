//! A blocking client for a forge's JSON API. Each request names the permission that it requires, so that a GitHub App's
//! token has no other permission, and so that an error can name the missing permission.

use std::{io::Write, sync::Arc};

use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{self, HeaderMap, HeaderValue},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{
    authorization::PasswordScheme,
    client::HttpClient,
    github_headers::add_github_headers,
    login::{LoginOutcome, RateLimitRetry},
    redirect::{RedirectableRequest, RequestKind},
    response_cache::{CachedResponse, ResponseKey},
    rest_error::RestError,
};
use crate::{
    error::{Failure, Reason},
    git::{GitService, RemoteUrl},
    remote::{credentials::HttpAuth, github_app::mint, permission::ApiPermission, repo::Remote, task::TaskContext},
};

const MAX_RESPONSE_BYTES: usize = 32 << 20;

pub struct RestClient {
    http_client: HttpClient,
    /// The `owner/name` to which a GitHub App's token is restricted. `owner/` means all of the owner's repositories.
    repository_path: String,
    password_scheme: PasswordScheme,
}

pub struct RestResponse<T> {
    pub value: T,
    pub headers: HeaderMap,
}

#[derive(Clone, Copy)]
struct RestRequest<'a> {
    method: &'a Method,
    url: &'a Url,
    permission: ApiPermission,
    body: Option<&'a Value>,
    /// The ETag of the cached response, for a conditional request.
    etag: Option<&'a HeaderValue>,
}

impl RestClient {
    /// `api_remote` must come from [`Remote::from_forge_api`].
    pub fn new(
        task: &TaskContext,
        api_remote: &Arc<Remote>,
        repository_path: &str,
        password_scheme: PasswordScheme,
    ) -> Result<Self, Failure> {
        let RemoteUrl::Http { url, .. } = &api_remote.url else {
            return Err(Reason::InvalidUrl.with_message("forge.apiURL must be an https:// or http:// URL"));
        };
        let http_client = HttpClient::new(task, api_remote, url);

        Ok(Self { http_client, repository_path: repository_path.into(), password_scheme })
    }

    /// Sends a request and parses its JSON response. `route` is a path and query, relative to the API's URL. A GET
    /// request is conditional if an earlier response is cached.
    pub fn request_json<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        permission: ApiPermission,
        body: Option<&Value>,
    ) -> Result<RestResponse<T>, RestError> {
        let request = RestRequest { method: &method, url: &self.build_url(route)?, permission, body, etag: None };
        let task = &self.http_client.monitor.task;

        let RestResponse { value: response_body, headers } = if method == Method::GET {
            task.block_on(self.get_with_cache(request))??
        } else {
            let response = task.block_on(self.send_request(request))??;
            task.block_on(self.read_response(response))??
        };

        let value = serde_json::from_slice(&response_body).map_err(|_| {
            Reason::RemoteError
                .with_message("the forge's response is not the expected JSON; check forge.kind and forge.apiURL")
        })?;

        Ok(RestResponse { value, headers })
    }

    /// Copies the response body of `route` to `output`. The size limit of a fetch applies.
    pub fn download(&self, route: &str, permission: ApiPermission, output: &mut dyn Write) -> Result<(), RestError> {
        let monitor = &self.http_client.monitor;
        monitor.start_content_transfer();

        let request =
            RestRequest { method: &Method::GET, url: &self.build_url(route)?, permission, body: None, etag: None };
        let mut response = monitor.task.block_on(self.send_request(request))??;

        while let Some(chunk) = monitor.task.block_on(self.http_client.read_chunk(&mut response))?? {
            monitor.record_received_bytes(chunk.len()).map_err(Failure::from)?;
            output.write_all(&chunk).map_err(Failure::from)?;
        }

        Ok(())
    }

    /// Returns the login of the GitHub App's bot user, or `None` if the credential is not a GitHub App.
    pub fn fetch_app_login(&self) -> Result<Option<String>, Failure> {
        let Some(HttpAuth::GitHubApp(app)) = &self.http_client.remote.credentials.http_auth else { return Ok(None) };
        let fetch_login = async || Ok((mint::fetch_app_login(&self.http_client, app).await?, LoginOutcome::Accepted));
        let pending_login =
            self.http_client.send_with_login_permit(GitService::Fetch, RateLimitRetry::Once, fetch_login);

        self.http_client.monitor.task.block_on(pending_login)?.map(Some)
    }

    pub fn has_credential(&self) -> bool {
        self.http_client.remote.has_credential()
    }

    /// Removes the credential from `text`, which came from the forge.
    pub fn redact_secrets(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.http_client.monitor.redact_secrets(text.as_bytes())).into()
    }

    /// Converts `error` into a failure. `resource` describes what was requested, such as "issue 7".
    pub fn classify_error(&self, error: RestError, resource: &str) -> Failure {
        error.into_failure(&self.http_client.remote, resource)
    }

    /// Returns the cached response if the forge confirms it, and otherwise caches and returns the new response.
    async fn get_with_cache(&self, request: RestRequest<'_>) -> Result<RestResponse<Vec<u8>>, RestError> {
        let HttpClient { remote, monitor, .. } = &self.http_client;
        let cache = &monitor.task.remote_context.api_responses;
        let key = ResponseKey::new(remote, request.permission, request.url);

        let cached_response = cache.get(key);
        let etag = cached_response.as_ref().map(|cached_response| &cached_response.etag);
        let mut response = self.send_request(RestRequest { etag, ..request }).await?;

        if let Some(cached_response) = cached_response
            && response.status() == StatusCode::NOT_MODIFIED
        {
            if response.url() == request.url {
                let headers = cached_response.merge_headers(response.headers());
                return Ok(RestResponse { value: cached_response.body.clone(), headers });
            }

            // An ETag is valid for one URL, so the target of a redirect cannot confirm the cached response.
            response = self.send_request(request).await?;
        }

        let is_cacheable = response.status() == StatusCode::OK && response.url() == request.url;
        let response = self.read_response(response).await?;

        cache.remove(key);
        if is_cacheable
            && let Some(entry) = CachedResponse::from_response(request.url, &response.headers, &response.value)
        {
            cache.insert(key, entry);
        }

        Ok(response)
    }

    async fn read_response(&self, response: Response) -> Result<RestResponse<Vec<u8>>, Failure> {
        let headers = response.headers().clone();
        let body = self.http_client.read_body(response, MAX_RESPONSE_BYTES).await?;

        Ok(RestResponse { value: body, headers })
    }

    /// Sends `request` under a login permit, and returns the response if it is successful.
    async fn send_request(&self, request: RestRequest<'_>) -> Result<Response, RestError> {
        let http_client = &self.http_client;
        let build_authorization = async || {
            http_client.build_api_authorization(&self.repository_path, request.permission, self.password_scheme).await
        };
        let send_with_authorization =
            async |authorization: Option<&HeaderValue>| self.send_with_redirects(request, authorization).await;

        let send_and_check = async || {
            let response = http_client.send_with_token_retries(&build_authorization, &send_with_authorization).await?;
            let result = self.check_response(request, response).await;
            let outcome = self.get_login_outcome(&result);
            Ok((result, outcome))
        };

        // A proxy can respond with 503 and `Retry-After` to a write that the forge has applied.
        let retry = if request.method == Method::GET { RateLimitRetry::Once } else { RateLimitRetry::Never };
        http_client.send_with_login_permit(GitService::Fetch, retry, send_and_check).await?
    }

    /// Returns `response` if it is successful, or confirms the cached response.
    async fn check_response(&self, request: RestRequest<'_>, response: Response) -> Result<Response, RestError> {
        let status = response.status();
        if status.is_success() || (status == StatusCode::NOT_MODIFIED && request.etag.is_some()) {
            return Ok(response);
        }

        let is_same_origin = self.http_client.is_same_origin(response.url());
        let was_redirected = response.url() != request.url;
        let response_text = self.http_client.describe_response(response).await;

        // In these two cases the request had no credential, so the status says nothing about the credential.
        if !is_same_origin {
            let message = format!("the forge redirects to a host that responded with {response_text}");
            return Err(Reason::RemoteError.with_message(message).into());
        }
        if was_redirected && self.http_client.remote.host_authorization.is_some() {
            let message = "the forge redirects, and a GitHost's credential does not follow an API redirect; if the \
                repository has been renamed, change the Repo's URL";
            return Err(Reason::NotPermitted.with_message(message).into());
        }

        Err(RestError::Status { status_code: status.as_u16(), response_text, permission: request.permission })
    }

    fn get_login_outcome(&self, result: &Result<Response, RestError>) -> LoginOutcome {
        match result {
            Ok(_) => LoginOutcome::Accepted,
            Err(RestError::Status { status_code: 401, response_text, .. }) => {
                LoginOutcome::Rejected(self.http_client.remote.build_rejection_error(response_text))
            }
            Err(_) => LoginOutcome::Unknown,
        }
    }

    async fn send_with_redirects(
        &self,
        request: RestRequest<'_>,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response, Failure> {
        let redirectable_request = RedirectableRequest {
            kind: if request.body.is_some() { RequestKind::ForgeApiWithBody } else { RequestKind::ForgeApi },
            method: request.method.clone(),
            url: request.url,
            authorization,
            link_headers: None,
        };

        self.http_client
            .send_with_redirects(redirectable_request, |builder| request.add_headers_and_body(builder))
            .await
    }

    fn build_url(&self, route: &str) -> Result<Url, Failure> {
        let url = format!("{}/{route}", self.http_client.base_url.as_str().trim_end_matches('/'));
        url.parse().map_err(|_| Reason::InvalidUrl.with_message("the forge's API URL is not valid"))
    }
}

impl RestRequest<'_> {
    fn add_headers_and_body(&self, mut builder: RequestBuilder) -> RequestBuilder {
        if let ApiPermission::GitHub(_) = self.permission {
            builder = add_github_headers(builder);
        }
        if let Some(etag) = self.etag {
            builder = builder.header(header::IF_NONE_MATCH, etag);
        }

        match self.body {
            Some(body) => builder.header(header::CONTENT_TYPE, "application/json").body(body.to_string()),
            None => builder,
        }
    }
}
