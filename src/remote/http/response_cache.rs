//! Caches the responses of forge APIs for conditional requests, whose 304 responses are outside GitHub's primary rate
//! limit. A cached response is used only after the forge has confirmed it, so it is never stale.

use std::{hash::RandomState, num::NonZeroUsize, sync::Arc};

use clru::{CLruCache, WeightScale};
use parking_lot::Mutex;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use serde::de::IgnoredAny;
use url::Url;

use crate::{
    remote::{permission::ApiPermission, repo::Remote},
    util::hash::{Fingerprint, compute_fingerprint},
};

const MAX_TOTAL_BYTES: NonZeroUsize = NonZeroUsize::new(16 << 20).unwrap();
const MAX_BODY_BYTES: usize = 2 << 20;
/// An estimate of the memory that an entry uses in addition to its body and its header values.
const ENTRY_OVERHEAD_BYTES: usize = 1 << 10;
/// The headers that describe the other pages of a list. A 304 response may omit them.
const PAGINATION_HEADERS: [&str; 5] = ["link", "x-next-page", "x-total", "x-total-count", "x-total-pages"];
/// The page size of a request without `per_page`. This is GitLab's default, and GitHub's is larger.
const MIN_DEFAULT_PAGE_SIZE: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ResponseKey(Fingerprint);

impl ResponseKey {
    /// The key includes the namespace, because several namespaces can share a credential. It includes `permission`,
    /// because a GitHub App has a separate token for each.
    pub fn new(remote: &Remote, permission: ApiPermission, url: &Url) -> Self {
        Self(compute_fingerprint([
            remote.tenant.as_bytes(),
            &remote.login_fingerprint,
            permission.to_string().as_bytes(),
            url.as_str().as_bytes(),
        ]))
    }
}

pub struct CachedResponse {
    pub etag: HeaderValue,
    pub body: Vec<u8>,
    pagination_headers: HeaderMap,
}

impl CachedResponse {
    /// Returns `None` if the response from `url` must not be cached.
    pub fn from_response(url: &Url, headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let etag = copy_header_value(headers.get(header::ETAG)?);
        if body.len() > MAX_BODY_BYTES
            || contains_text(headers, header::CACHE_CONTROL, "no-store")
            || is_full_last_page(url, headers, body)
        {
            return None;
        }

        let pagination_headers = headers
            .iter()
            .filter(|(name, _)| PAGINATION_HEADERS.contains(&name.as_str()))
            .map(|(name, value)| (name.clone(), copy_header_value(value)));

        Some(Self { etag, body: body.to_vec(), pagination_headers: pagination_headers.collect() })
    }

    /// Returns the cached headers, updated with the headers of a 304 response.
    pub fn merge_headers(&self, not_modified_headers: &HeaderMap) -> HeaderMap {
        let mut headers = self.pagination_headers.clone();
        headers.extend(not_modified_headers.clone());
        headers
    }
}

/// A clone of `value` would share, and so retain, the whole read buffer of the connection.
fn copy_header_value(value: &HeaderValue) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone())
}

fn contains_text(headers: &HeaderMap, name: HeaderName, text: &str) -> bool {
    headers.get_all(name).iter().any(|value| value.to_str().is_ok_and(|value| value.contains(text)))
}

/// Returns true if a new item would start another page. An ETag covers only the body, so the forge would still respond
/// with 304, and the cached headers would hide that page.
fn is_full_last_page(url: &Url, headers: &HeaderMap, body: &[u8]) -> bool {
    if contains_text(headers, header::LINK, "rel=\"next\"") {
        return false;
    }

    let requested_size = url.query_pairs().find(|(name, _)| name == "per_page").and_then(|(_, size)| size.parse().ok());
    let page_size = requested_size.unwrap_or(MIN_DEFAULT_PAGE_SIZE);

    serde_json::from_slice::<Vec<IgnoredAny>>(body).is_ok_and(|items| items.len() >= page_size)
}

struct MemoryScale;

impl WeightScale<ResponseKey, Arc<CachedResponse>> for MemoryScale {
    fn weight(&self, _: &ResponseKey, response: &Arc<CachedResponse>) -> usize {
        let header_bytes: usize = response.pagination_headers.values().map(HeaderValue::len).sum();
        ENTRY_OVERHEAD_BYTES + response.etag.len() + header_bytes + response.body.len()
    }
}

/// Evicts the least recently used responses above `MAX_TOTAL_BYTES`.
pub struct ResponseCache {
    responses: Mutex<CLruCache<ResponseKey, Arc<CachedResponse>, RandomState, MemoryScale>>,
}

impl Default for ResponseCache {
    fn default() -> Self {
        Self { responses: Mutex::new(CLruCache::with_scale(MAX_TOTAL_BYTES, MemoryScale)) }
    }
}

impl ResponseCache {
    pub(super) fn get(&self, key: ResponseKey) -> Option<Arc<CachedResponse>> {
        self.responses.lock().get(&key).cloned()
    }

    pub(super) fn insert(&self, key: ResponseKey, response: CachedResponse) {
        // This fails only for a response that is larger than the whole cache.
        let _ = self.responses.lock().put_with_weight(key, Arc::new(response));
    }

    pub(super) fn remove(&self, key: ResponseKey) {
        self.responses.lock().pop(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::{create_headers, create_repo, create_secret};

    const API_URL: &str = "https://git.example.com/api";
    const ETAG: (&str, &str) = ("etag", "\"1\"");

    fn build_url(route: &str) -> Url {
        format!("{API_URL}/{route}").parse().unwrap()
    }

    fn create_key(namespace: &str, token: &str, route: &str) -> ResponseKey {
        let remote = Remote::new(&create_repo(namespace, API_URL), Some(&create_secret(&[("password", token)])));
        ResponseKey::new(&remote.unwrap(), ApiPermission::Scope("api"), &build_url(route))
    }

    fn create_response(headers: &[(&str, &str)], body: &[u8]) -> Option<CachedResponse> {
        CachedResponse::from_response(&build_url("items?per_page=2"), &create_headers(headers), body)
    }

    #[test]
    fn get_returns_response_only_for_same_namespace_credential_and_url() {
        let cache = ResponseCache::default();
        cache.insert(create_key("a", "token", "items"), create_response(&[ETAG], b"[]").unwrap());

        for (namespace, token, route, expected) in [
            ("a", "token", "items", true),
            ("b", "token", "items", false),
            ("a", "other", "items", false),
            ("a", "token", "items?page=2", false),
        ] {
            let is_cached = cache.get(create_key(namespace, token, route)).is_some();
            assert_eq!(is_cached, expected, "{namespace} {token} {route}");
        }
    }

    #[test]
    fn insert_above_total_limit_evicts_oldest_response() {
        let cache = ResponseCache::default();
        let keys: Vec<_> =
            (0..MAX_TOTAL_BYTES.get() / MAX_BODY_BYTES).map(|id| create_key("a", "token", &id.to_string())).collect();
        for key in &keys {
            cache.insert(*key, create_response(&[ETAG], &vec![0; MAX_BODY_BYTES]).unwrap());
        }

        assert!(cache.get(keys[0]).is_none());
        assert!(cache.get(keys[1]).is_some());
    }

    #[test]
    fn response_without_etag_is_not_cached() {
        assert!(create_response(&[], b"[]").is_none());
    }

    #[test]
    fn response_with_no_store_is_not_cached() {
        assert!(create_response(&[ETAG, ("cache-control", "private, no-store")], b"[]").is_none());
    }

    #[test]
    fn response_above_body_limit_is_not_cached() {
        assert!(create_response(&[ETAG], &vec![0; MAX_BODY_BYTES + 1]).is_none());
    }

    #[test]
    fn full_page_is_cached_only_if_next_page_exists() {
        assert!(create_response(&[ETAG], b"[1, 2]").is_none());
        assert!(create_response(&[ETAG, ("link", "<?page=2>; rel=\"next\"")], b"[1, 2]").is_some());
    }

    #[test]
    fn merge_headers_prefers_not_modified_response() {
        let response = create_response(&[ETAG, ("x-next-page", "2"), ("x-total", "3")], b"[]").unwrap();

        let headers = response.merge_headers(&create_headers(&[("x-total", "4")]));

        assert_eq!(headers, create_headers(&[("x-next-page", "2"), ("x-total", "4")]));
    }
}
