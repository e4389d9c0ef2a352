//! Builds GitHub's rate limit responses and `x-ratelimit-*` headers.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{errors::build_error_response, graphql::GRAPHQL_PATH};
use crate::support::fake_forge::{faults::RateLimit, request::ApiRequest, response::ApiResponse};

const MAX_REQUEST_COUNT: u32 = 5000;
/// The value of `x-ratelimit-remaining` while the primary rate limit is not exceeded.
pub const REMAINING_REQUEST_COUNT: u32 = 4999;
const RESET_DELAY_SECONDS: i64 = 3600;
const PRIMARY_LIMIT_MESSAGE: &str = "API rate limit exceeded";

pub fn build_rate_limit_response(limit: RateLimit, request: &ApiRequest) -> ApiResponse {
    match limit {
        RateLimit::Primary if request.path() == GRAPHQL_PATH => {
            let body = json!({"errors": [{"type": "RATE_LIMITED", "message": PRIMARY_LIMIT_MESSAGE}]});
            add_rate_limit_headers(ApiResponse::from_json(200, body), 0)
        }
        RateLimit::Primary => add_rate_limit_headers(build_error_response(403, PRIMARY_LIMIT_MESSAGE), 0),
        RateLimit::Secondary => build_rate_limit_response(RateLimit::SecondaryWithoutRetryAfter, request)
            .with_header("retry-after", RESET_DELAY_SECONDS),
        RateLimit::SecondaryWithoutRetryAfter => {
            let response = build_error_response(403, "You have exceeded a secondary rate limit.");
            add_rate_limit_headers(response, REMAINING_REQUEST_COUNT)
        }
    }
}

pub fn add_rate_limit_headers(response: ApiResponse, remaining_request_count: u32) -> ApiResponse {
    response
        .with_header("x-ratelimit-limit", MAX_REQUEST_COUNT)
        .with_header("x-ratelimit-remaining", remaining_request_count)
        .with_header("x-ratelimit-reset", Timestamp::now().as_second() + RESET_DELAY_SECONDS)
}
