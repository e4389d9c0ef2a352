//! The links that a Git LFS server returns. A link may point to any host, and its headers and query may be credentials.

use std::collections::HashMap;

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};
use url::Url;

use crate::{
    error::{Failure, Reason},
    remote::monitor::TransferMonitor,
};

/// A URL and the headers to send to it. It does not implement `Debug`, which would print the URL's query.
#[derive(Clone, Deserialize)]
pub struct ActionLink {
    href: String,
    #[serde(rename = "header", default, deserialize_with = "deserialize_headers")]
    headers: Vec<(String, SecretString)>,
    /// If true, the link must not receive the Repo's credential. An object store rejects a request that has two.
    #[serde(skip)]
    pub is_authenticated: bool,
}

impl ActionLink {
    pub fn new(href: String) -> Self {
        Self { href, headers: Vec::new(), is_authenticated: false }
    }

    /// Returns a link to `path` below this link, with the same headers.
    pub fn join(&self, path: &str) -> Self {
        Self { href: format!("{}/{path}", self.href.trim_end_matches('/')), ..self.clone() }
    }

    /// Fails unless the link is an HTTP or HTTPS URL. The error omits the link, because its query may be a credential.
    pub fn parse_url(&self) -> Result<Url, Failure> {
        match Url::parse(&self.href) {
            Ok(url) if matches!(url.scheme(), "https" | "http") => Ok(url),
            _ => Err(Reason::RemoteError.with_message("the LFS server returned a link that is not an HTTP(S) URL")),
        }
    }

    /// Returns the link's valid headers, and registers the credential in its `Authorization` header with `monitor`.
    pub fn build_headers(&self, monitor: &TransferMonitor) -> HeaderMap {
        let mut headers = HeaderMap::new();

        for (name, value) in &self.headers {
            let value = value.expose_secret();
            if name.eq_ignore_ascii_case("authorization") {
                let credential = value.rsplit(' ').next().unwrap_or_default();
                if credential.is_empty() {
                    continue;
                }
                monitor.register_secret(&credential.into());
            }

            if let Ok(name) = name.parse::<HeaderName>()
                && let Ok(value) = value.parse::<HeaderValue>()
            {
                headers.append(name, value);
            }
        }

        // The server must not control how the request is framed or routed.
        for name in [header::TRANSFER_ENCODING, header::CONTENT_LENGTH, header::HOST] {
            headers.remove(name);
        }

        headers
    }
}

/// Reads a JSON object of header names and values, or `null`.
fn deserialize_headers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, SecretString)>, D::Error> {
    let headers = Option::<HashMap<String, String>>::deserialize(deserializer)?;
    Ok(headers.into_iter().flatten().map(|(name, value)| (name, value.into())).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::remote::test_fixtures::create_task;

    fn create_link(headers: Value) -> ActionLink {
        from_value(json!({"href": "https://storage.example.com/object", "header": headers})).unwrap()
    }

    #[test]
    fn link_accepts_null_headers() {
        assert!(create_link(Value::Null).headers.is_empty());
    }

    #[test]
    fn parse_url_rejects_non_http_scheme() {
        let failure = ActionLink::new("file:///object".into()).parse_url().unwrap_err();
        assert_eq!(failure.reason, Reason::RemoteError);
    }

    #[tokio::test]
    async fn build_headers_omits_framing_and_host_headers() {
        let link =
            create_link(json!({"Host": "a", "Content-Length": "1", "Transfer-Encoding": "chunked", "X-Id": "7"}));
        let headers = link.build_headers(&TransferMonitor::new(&create_task()));

        assert_eq!(headers.keys().map(HeaderName::as_str).collect::<Vec<_>>(), ["x-id"]);
    }

    #[tokio::test]
    async fn build_headers_registers_credential_for_redaction() {
        let monitor = TransferMonitor::new(&create_task());
        create_link(json!({"Authorization": "Bearer hunter2"})).build_headers(&monitor);

        assert_eq!(monitor.sanitize_message("invalid hunter2"), "invalid (hidden)");
    }
}
