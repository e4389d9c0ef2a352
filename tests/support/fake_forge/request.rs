//! A parsed request to the API of a fake forge.

use std::collections::BTreeMap;

use axum::http::request::Parts;
use serde_json::Value;
use url::form_urlencoded;

pub struct ApiRequest<'a> {
    parts: &'a Parts,
    /// `Value::Null` if the body is not valid JSON.
    pub body: Value,
    pub query_parameters: BTreeMap<String, String>,
}

impl<'a> ApiRequest<'a> {
    pub fn new(parts: &'a Parts, body: &[u8]) -> Self {
        let query = parts.uri.query().unwrap_or_default();
        let query_parameters = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        Self { parts, body: serde_json::from_slice(body).unwrap_or_default(), query_parameters }
    }

    pub fn method(&self) -> &str {
        self.parts.method.as_str()
    }

    pub fn path(&self) -> &str {
        self.parts.uri.path()
    }

    /// Returns the path segments after `prefix`. If the path has another prefix, returns one empty segment.
    pub fn split_path_after(&self, prefix: &str) -> Vec<&str> {
        self.path().strip_prefix(prefix).unwrap_or_default().split('/').collect()
    }

    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.parts.headers.get(name)?.to_str().ok()
    }

    pub fn get_bearer_token(&self) -> Option<&str> {
        self.get_header("authorization")?.strip_prefix("Bearer ")
    }

    pub fn get_query_parameter(&self, name: &str) -> Option<&str> {
        self.query_parameters.get(name).map(String::as_str)
    }

    /// Returns true if the query parameter `parameter_name` is absent or equals `value`.
    pub fn matches_filter(&self, parameter_name: &str, value: &str) -> bool {
        self.get_query_parameter(parameter_name).is_none_or(|expected| expected == value)
    }
}
