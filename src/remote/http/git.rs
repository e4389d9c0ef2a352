//! Sends the requests of git's smart HTTP protocol, and converts error responses into failures.

use std::io;

use reqwest::{
    Body, Method, Response, StatusCode,
    header::{self, HeaderMap, HeaderValue},
};
use url::Url;

use super::{
    authorization::Authorization,
    client::{HttpClient, get_content_type},
    redirect::{INFO_REFS_PATH, RedirectableRequest, RequestKind},
};
use crate::{
    error::{Failure, Reason},
    git::GitService,
};

#[derive(Clone)]
pub struct GitHttpClient {
    pub http_client: HttpClient,
    pub service: GitService,
    /// The repository's URL after the redirects of ref discovery.
    resolved_url: Url,
    /// Set by [`Self::discover_refs`] if the remote has a credential.
    authorization: Option<Authorization>,
}

impl GitHttpClient {
    pub fn new(http_client: HttpClient, service: GitService) -> Self {
        Self { resolved_url: http_client.base_url.clone(), http_client, service, authorization: None }
    }

    /// Sends the first request of a connection, `GET info/refs`. Later requests use the URL that it was redirected to.
    pub async fn discover_refs(&mut self, url_suffix: &str, headers: &HeaderMap) -> Result<Response, Failure> {
        let url = self.build_url(url_suffix)?;
        let send_get = async |authorization: Option<&HeaderValue>| {
            let kind = RequestKind::Git(self.service);
            let request =
                RedirectableRequest { kind, method: Method::GET, url: &url, authorization, link_headers: None };

            self.http_client.send_with_redirects(request, |builder| builder.headers(headers.clone())).await
        };
        let build_authorization = async || {
            self.authorization = self.http_client.build_git_authorization(self.service).await?;
            Ok(self.authorization.clone())
        };

        let response = self.http_client.send_with_token_retries(build_authorization, send_get).await?;
        let response = self.check_response(response).await?;

        self.resolved_url = response.url().clone();
        self.resolved_url.set_query(None);
        self.resolved_url.set_path(response.url().path().trim_end_matches(INFO_REFS_PATH));

        Ok(response)
    }

    /// Sends a POST request, and calls `build_body` for each attempt. Like git, this function does not follow redirects.
    pub async fn send_post(
        &self,
        url_suffix: &str,
        headers: &HeaderMap,
        build_body: impl Fn() -> io::Result<Body>,
    ) -> Result<Response, Failure> {
        let url = self.build_url(url_suffix)?;
        let send_post = async |authorization: Option<&HeaderValue>| {
            let mut headers = headers.clone();
            if let Some(authorization) = authorization
                && self.http_client.may_send_git_credential(&url, self.service)
            {
                headers.insert(header::AUTHORIZATION, authorization.clone());
            }

            let body = build_body()?;
            self.http_client.send(&url, |client| client.post(url.clone()).headers(headers).body(body)).await
        };

        // The remote has accepted this authorization for ref discovery, so a new App token would not help.
        let get_authorization = async || Ok(self.authorization.clone().map(Authorization::into_irreplaceable));

        let response = self.http_client.send_with_token_retries(get_authorization, send_post).await?;
        self.check_response(response).await
    }

    /// Returns `response` if it is a successful response of git's smart protocol.
    async fn check_response(&self, response: Response) -> Result<Response, Failure> {
        let status = response.status();
        let is_git_response =
            get_content_type(&response).is_some_and(|content_type| content_type.starts_with("application/x-git-"));
        if status.is_success() && is_git_response {
            return Ok(response);
        }

        let url = response.url().clone();
        let response_text = self.http_client.describe_response(response).await;
        Err(self.classify_response(status, &url, &response_text))
    }

    /// Returns the failure for a response that is not git's, and records its effects in the monitor.
    fn classify_response(&self, status: StatusCode, url: &Url, response_text: &str) -> Failure {
        let HttpClient { remote, monitor, .. } = &self.http_client;
        if status.is_client_error() {
            monitor.record_request_rejection();
        }
        if !status.is_success() {
            monitor.record_error_text(response_text);
        }

        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if !self.http_client.is_same_origin(url) => {
                Reason::CredentialRejected.with_message(format!(
                    "the remote redirects to {}, which requires authentication and is not sent the Repo's credential; \
                     change the Repo's URL if the repository has moved",
                    url.origin().ascii_serialization()
                ))
            }
            StatusCode::UNAUTHORIZED => {
                monitor.record_login_failure();
                remote.build_rejection_error(response_text)
            }
            StatusCode::FORBIDDEN => remote.build_rejection_error(response_text),
            // Bitbucket Cloud responds with 410 to a type of credential that it no longer supports.
            StatusCode::GONE if self.authorization.is_some() => remote.build_rejection_error(response_text),
            // Azure DevOps serves its sign-in page with status 203.
            StatusCode::NON_AUTHORITATIVE_INFORMATION => {
                remote.build_rejection_error(&format!("{response_text}, with a sign-in page"))
            }
            StatusCode::NOT_FOUND => remote.build_not_found_error(response_text),
            StatusCode::PAYLOAD_TOO_LARGE => Reason::LimitExceeded.with_message(format!(
                "the request is too large for the remote or for a proxy in front of it ({response_text})"
            )),
            _ if status.is_success() => remote.build_not_found_error("the response is not git's smart HTTP protocol"),
            _ => Reason::RemoteError.with_message(format!("the remote responded with {response_text}")),
        }
    }

    fn build_url(&self, suffix: &str) -> Result<Url, Failure> {
        let url = format!("{}/{}", self.resolved_url.as_str().trim_end_matches('/'), suffix.trim_start_matches('/'));
        url.parse().map_err(|_| Reason::InvalidUrl.with_message("the Repo's URL is not valid"))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::remote::test_fixtures::{create_remote, create_task};

    const REPO_URL: &str = "https://git.example.com/app.git";

    fn create_client() -> GitHttpClient {
        let remote = Arc::new(create_remote(REPO_URL));
        GitHttpClient::new(HttpClient::new(&create_task(), &remote, &REPO_URL.parse().unwrap()), GitService::Fetch)
    }

    fn classify_status(client: &GitHttpClient, status_code: u16, url: &str) -> Reason {
        client.classify_response(StatusCode::from_u16(status_code).unwrap(), &url.parse().unwrap(), "text").reason
    }

    #[tokio::test]
    async fn classify_response_maps_status_to_reason() {
        for (status_code, expected) in [
            (200, Reason::RemoteNotFound),
            (203, Reason::CredentialRejected),
            (401, Reason::CredentialRejected),
            (403, Reason::CredentialRejected),
            (404, Reason::RemoteNotFound),
            (413, Reason::LimitExceeded),
            (502, Reason::RemoteError),
        ] {
            assert_eq!(classify_status(&create_client(), status_code, REPO_URL), expected, "{status_code}");
        }
    }

    #[tokio::test]
    async fn only_401_from_same_origin_counts_as_login_failure() {
        for (status_code, url, expected) in
            [(401, REPO_URL, true), (403, REPO_URL, false), (401, "https://other.example.com/app.git", false)]
        {
            let client = create_client();
            classify_status(&client, status_code, url);

            assert_eq!(client.http_client.monitor.has_login_failed(), expected, "{status_code} from {url}");
        }
    }
}
