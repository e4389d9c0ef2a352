//! Reads the parameters of a GitLab API request, which may be in the JSON body or in the query string.

use super::errors::build_invalid_parameter_response;
use crate::support::fake_forge::{request::ApiRequest, response::ApiResponse};

/// Returns the parameter `name` from the body, or else from the query string. The body is ignored unless its
/// `Content-Type` is JSON.
pub fn get_parameter<'a>(request: &'a ApiRequest, name: &str) -> Option<&'a str> {
    let content_type = request.get_header("content-type").unwrap_or_default();
    if content_type.starts_with("application/json")
        && let Some(value) = request.body[name].as_str()
    {
        return Some(value);
    }
    request.get_query_parameter(name)
}

/// Like `get_parameter`, but returns a 400 response if the parameter is missing.
pub fn require_parameter<'a>(request: &'a ApiRequest, name: &str) -> Result<&'a str, ApiResponse> {
    get_parameter(request, name).ok_or_else(|| build_invalid_parameter_response(&format!("{name} is missing")))
}
