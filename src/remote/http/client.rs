//! Sends single HTTP requests for one remote, applying the host filter and recording rate limits. The only credential
//! that this client adds is the TLS client certificate.

use std::{ffi::OsStr, sync::Arc, time::Duration};

use bytes::Bytes;
use k8s_openapi::jiff::Timestamp;
use reqwest::{RequestBuilder, Response, StatusCode, header};
use url::{Host, Url};

use super::{
    rate_limit::{RateLimitResponse, detect_rate_limit},
    tls,
};
use crate::{
    error::{Failure, Reason},
    remote::{
        error_chain::{format_root_cause, iter_error_chain},
        host_filter,
        monitor::TransferMonitor,
        repo::Remote,
        task::TaskContext,
    },
};

/// The maximum time to wait for the body of an error response.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(2);
/// An error response is read only until it has this size.
const MAX_ERROR_BODY_BYTES: usize = 16 << 10;
/// The maximum time to resolve a host that is reached through a proxy.
const PROXIED_HOST_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// The start of an error response's body, which is stored in the response's extensions once it has been read.
#[derive(Clone)]
struct ErrorBody(String);

#[derive(Clone)]
pub struct HttpClient {
    pub remote: Arc<Remote>,
    pub monitor: Arc<TransferMonitor>,
    /// The URL of the repository or of the API. The remote's credentials are sent only to this URL's origin.
    pub base_url: Url,
}

impl HttpClient {
    /// Returns a client with a new monitor.
    pub fn new(task: &TaskContext, remote: &Arc<Remote>, base_url: &Url) -> Self {
        Self { remote: remote.clone(), monitor: Arc::new(TransferMonitor::new(task)), base_url: base_url.clone() }
    }

    /// Returns true if `url` has the scheme, host and port of `base_url`, or upgrades it from HTTP to HTTPS on the
    /// default ports.
    pub fn is_same_origin(&self, url: &Url) -> bool {
        if url.origin() == self.base_url.origin() {
            return true;
        }

        let has_default_ports = url.port().is_none() && self.base_url.port().is_none();
        url.scheme() == "https" && url.host() == self.base_url.host() && has_default_ports
    }

    /// Sends the request that `build_request` returns, which must be for `url`. Does not follow redirects. A rate limit
    /// response is recorded in the login throttle and returned as an error.
    pub async fn send(
        &self,
        url: &Url,
        build_request: impl FnOnce(reqwest::Client) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let context = &self.monitor.task.remote_context;
        let host = url.host().ok_or_else(|| Reason::InvalidUrl.with_message("the URL has no host"))?.to_owned();
        if let Some(host_filter) = &context.settings.host_filter {
            host_filter.check_host(&host)?;
            check_proxied_host(&host).await?;
        }

        // The client certificate is a credential, so other origins must not receive it.
        let credentials = &self.remote.credentials;
        let client_certificate = if self.is_same_origin(url) { credentials.client_certificate.as_ref() } else { None };
        let client = context.client_cache.get_or_create(&context.settings, credentials, client_certificate)?;

        let result = self.monitor.await_with_timeouts(build_request(client).send()).await?;
        let response = result.map_err(|error| self.classify_error(&host, &error))?;

        self.check_rate_limit(&host, response).await
    }

    /// Returns `response` unless it is a rate limit.
    async fn check_rate_limit(&self, host: &Host, mut response: Response) -> Result<Response, Failure> {
        let status = response.status();
        let body = if status == StatusCode::FORBIDDEN { read_error_body(&mut response).await } else { String::new() };

        let now = Timestamp::now();
        let Some(RateLimitResponse { retry_delay }) = detect_rate_limit(status, response.headers(), &body, now) else {
            return Ok(response);
        };

        let response_text = self.describe_response(response).await;
        let build_failure = |delay: Duration| {
            let retry_time = now + delay;
            Reason::RateLimited
                .with_message(format!("{host} is rate limiting requests until {retry_time:.0} ({response_text})"))
        };

        let auth_throttle = &self.monitor.task.remote_context.auth_throttle;
        Err(auth_throttle.record_rate_limit(&self.remote, retry_delay, build_failure))
    }

    /// Returns the next chunk of the body of `response`, or `None` at the end of the body.
    pub async fn read_chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Failure> {
        self.monitor.await_with_timeouts(response.chunk()).await?.map_err(|error| {
            let cause = self.monitor.sanitize_message(&format_root_cause(&error));
            Reason::RemoteError.with_message(format!("the transfer was interrupted: {cause}"))
        })
    }

    /// Reads the whole body of `response`. Fails if it exceeds `max_bytes`.
    pub async fn read_body(&self, mut response: Response, max_bytes: usize) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();

        while let Some(chunk) = self.read_chunk(&mut response).await? {
            body.extend_from_slice(&chunk);
            if body.len() > max_bytes {
                let message = format!("the remote's response exceeds the limit of {max_bytes} bytes");
                return Err(Reason::LimitExceeded.with_message(message));
            }
        }

        Ok(body)
    }

    /// Formats `response` for an error message: its status, and the sanitized start of a plain text or JSON body.
    pub async fn describe_response(&self, mut response: Response) -> String {
        let status = format!("HTTP {}", response.status());
        let is_text = get_content_type(&response)
            .is_some_and(|content_type| content_type == "text/plain" || content_type.ends_with("json"));

        let body = if is_text { read_error_body(&mut response).await } else { String::new() };
        if body.is_empty() { status } else { format!("{status}: {}", self.monitor.sanitize_message(&body)) }
    }

    fn classify_error(&self, host: &Host, error: &reqwest::Error) -> Failure {
        // The host filter's DNS resolver fails with a `Failure`.
        if let Some(failure) = iter_error_chain(error).find_map(|source| source.downcast_ref::<Failure>()) {
            return failure.clone();
        }

        let cause = self.monitor.sanitize_message(&format_root_cause(error));
        if let Some(tls_error) = iter_error_chain(error).find_map(|source| source.downcast_ref::<rustls::Error>()) {
            let description = tls::describe_error(tls_error, &cause);
            Reason::TlsFailed.with_message(format!("TLS with {host} failed: {description}"))
        } else if error.is_connect() {
            Reason::RemoteUnreachable.with_message(format!("could not connect to {host}: {cause}"))
        } else {
            Reason::RemoteError.with_message(format!("the connection to {host} was interrupted: {cause}"))
        }
    }
}

/// Returns as much of the body of `response` as arrives within the limits. A later call returns the same text.
async fn read_error_body(response: &mut Response) -> String {
    if let Some(ErrorBody(text)) = response.extensions().get() {
        return text.clone();
    }

    let mut body = Vec::new();
    let read_chunks = async {
        while body.len() < MAX_ERROR_BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    let _ = tokio::time::timeout(ERROR_BODY_TIMEOUT, read_chunks).await;

    let text = String::from_utf8_lossy_owned(body);
    response.extensions_mut().insert(ErrorBody(text.clone()));
    text
}

/// Returns the media type of `response`, without parameters such as `charset`.
pub fn get_content_type(response: &Response) -> Option<&str> {
    response.headers().get(header::CONTENT_TYPE)?.to_str().ok()?.split(';').next()
}

/// Checks the addresses of `host` if a proxy is configured, because reqwest then resolves only the proxy's name. A host
/// that does not resolve locally passes, since the proxy may be able to resolve it.
async fn check_proxied_host(host: &Host) -> Result<(), Failure> {
    let Host::Domain(name) = host else { return Ok(()) };
    if !std::env::vars_os().any(|(variable, _)| is_proxy_variable(&variable)) {
        return Ok(());
    }

    match tokio::time::timeout(PROXIED_HOST_LOOKUP_TIMEOUT, host_filter::resolve_and_check_host(name)).await {
        Ok(Err(failure)) if failure.reason == Reason::RemoteNotAllowed => Err(failure),
        _ => Ok(()),
    }
}

fn is_proxy_variable(variable: &OsStr) -> bool {
    ["https_proxy", "http_proxy", "all_proxy"].iter().any(|name| variable.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::{create_remote, create_task};

    #[tokio::test]
    async fn is_same_origin_accepts_only_same_origin_or_https_upgrade() {
        for (base_url, url, expected) in [
            ("https://example.com/a", "https://example.com:443/b", true),
            ("http://example.com/a", "https://example.com/a", true),
            ("https://example.com/a", "http://example.com/a", false),
            ("https://example.com/a", "https://example.com:8443/a", false),
            ("http://example.com:8080/a", "https://example.com/a", false),
            ("https://example.com/a", "https://git.example.com/a", false),
        ] {
            let remote = Arc::new(create_remote(base_url));
            let client = HttpClient::new(&create_task(), &remote, &base_url.parse().unwrap());

            assert_eq!(client.is_same_origin(&url.parse().unwrap()), expected, "{base_url} and {url}");
        }
    }
}
