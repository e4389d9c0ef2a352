//! Builds error responses in the formats of the GitLab REST API.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::support::fake_forge::response::ApiResponse;

const RATE_LIMIT_RESET_DELAY_SECONDS: i64 = 3600;

pub fn build_error_response(status: u16, message: &str) -> ApiResponse {
    ApiResponse::from_json(status, json!({"message": message}))
}

pub fn build_not_found_response() -> ApiResponse {
    build_error_response(404, "404 Not found")
}

pub fn build_project_not_found_response() -> ApiResponse {
    build_error_response(404, "404 Project Not Found")
}

/// Returns the response for a path that matches no endpoint. It has the field `error` instead of `message`.
pub fn build_unknown_route_response() -> ApiResponse {
    ApiResponse::from_json(404, json!({"error": "404 Not Found"}))
}

/// Returns a 400 response that reports `message` for `field` of the resource that is created or updated.
pub fn build_invalid_field_response(field: &str, message: &str) -> ApiResponse {
    ApiResponse::from_json(400, json!({"message": {field: [message]}}))
}

/// Returns a 400 response for a request parameter that is missing or has an unknown value.
pub fn build_invalid_parameter_response(message: &str) -> ApiResponse {
    ApiResponse::from_json(400, json!({"error": message}))
}

pub fn build_insufficient_scope_response(accepted_scopes: &[&str]) -> ApiResponse {
    let body = json!({
        "error": "insufficient_scope",
        "error_description": "The request requires higher privileges than provided by the access token.",
        "scope": accepted_scopes.join(" "),
    });
    ApiResponse::from_json(403, body)
}

pub fn build_rate_limit_response() -> ApiResponse {
    ApiResponse::new(429, "text/plain", "Retry later\n")
        .with_header("retry-after", RATE_LIMIT_RESET_DELAY_SECONDS)
        .with_header("ratelimit-remaining", 0)
        .with_header("ratelimit-reset", Timestamp::now().as_second() + RATE_LIMIT_RESET_DELAY_SECONDS)
}
