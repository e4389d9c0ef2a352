//! Reads and validates the body fields and query parameters of a GitHub API request.

use k8s_openapi::jiff::Timestamp;

use super::errors::{build_custom_validation_error, build_error_response};
use crate::support::fake_forge::{records::Note, request::ApiRequest, response::ApiResponse};

const MAX_BODY_CHARS: usize = 65_536;

/// Returns true if `note` was created in or after the second of the `since` parameter. A missing or invalid parameter
/// matches every note.
pub fn matches_since_filter(request: &ApiRequest, note: &Note) -> bool {
    let since = request.get_query_parameter("since").and_then(|value| value.parse::<Timestamp>().ok());
    since.is_none_or(|since| note.created_at.as_second() >= since.as_second())
}

/// Returns the string `field` of the JSON body, or a 422 response if the field is missing.
pub fn require_field<'a>(request: &'a ApiRequest, field: &str) -> Result<&'a str, ApiResponse> {
    let value = request.body[field].as_str();
    value.ok_or_else(|| build_error_response(422, &format!("Invalid request.\n\n\"{field}\" wasn't supplied.")))
}

/// Returns the field `body`, or a 422 response if it is missing or too long. `resource` is the type in the error.
pub fn require_body_field<'a>(request: &'a ApiRequest, resource: &str) -> Result<&'a str, ApiResponse> {
    let body = require_field(request, "body")?;
    if body.chars().count() > MAX_BODY_CHARS {
        let message = format!("body is too long (maximum is {MAX_BODY_CHARS} characters)");
        return Err(build_custom_validation_error(resource, &message));
    }
    Ok(body)
}
