//! A response from the API of a fake forge.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::body::Bytes;
use axum::response::Response;
use serde_json::Value;

use super::request::ApiRequest;

pub struct ApiResponse {
    pub status: u16,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
}

/// Both variants are sent to the client. `Err` lets a handler return an error response with `?`.
pub type ApiResult = Result<ApiResponse, ApiResponse>;

impl ApiResponse {
    pub fn new(status: u16, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { status, headers: vec![("content-type", content_type.into())], body: body.into() }
    }

    pub fn from_json(status: u16, body: Value) -> Self {
        Self::new(status, "application/json", body.to_string())
    }

    pub fn with_header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Adds an `ETag` to a successful JSON response. Returns status 304 instead, if `request` has the same tag.
    pub fn with_entity_tag(mut self, request: &ApiRequest) -> Self {
        if self.status != 200 || request.method() != "GET" || !self.is_json() {
            return self;
        }

        let mut hasher = DefaultHasher::new();
        self.body.hash(&mut hasher);
        let entity_tag = format!("W/\"{:x}\"", hasher.finish());
        if request.get_header("if-none-match") == Some(&entity_tag) {
            self = Self { status: 304, headers: Vec::new(), body: Bytes::new() };
        }
        self.with_header("etag", entity_tag)
    }

    pub fn get_json_text(&self) -> Option<String> {
        self.is_json().then(|| String::from_utf8_lossy(&self.body).into())
    }

    fn is_json(&self) -> bool {
        self.headers.contains(&("content-type", "application/json".into()))
    }

    pub fn into_response(self) -> Response {
        let mut builder = Response::builder().status(self.status);
        for (name, value) in self.headers {
            builder = builder.header(name, value);
        }
        builder.body(self.body.into()).unwrap()
    }
}
