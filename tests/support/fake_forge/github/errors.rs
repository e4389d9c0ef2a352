//! Builds error responses in the format of the GitHub REST API.

use serde_json::{Value, json};

use crate::support::fake_forge::response::ApiResponse;

pub fn build_error_response(status: u16, message: &str) -> ApiResponse {
    let body = json!({
        "message": message,
        "documentation_url": "https://docs.github.com/rest",
        "status": status.to_string(),
    });
    ApiResponse::from_json(status, body)
}

pub fn build_not_found_response() -> ApiResponse {
    build_error_response(404, "Not Found")
}

/// Returns a validation error with the code `invalid` for `field` of the resource type `resource`.
pub fn build_invalid_field_error(resource: &str, field: &str) -> ApiResponse {
    build_validation_error(json!({"resource": resource, "field": field, "code": "invalid"}))
}

/// Returns a validation error with the code `custom` for the resource type `resource`.
pub fn build_custom_validation_error(resource: &str, message: &str) -> ApiResponse {
    build_validation_error(json!({"resource": resource, "code": "custom", "message": message}))
}

fn build_validation_error(error: Value) -> ApiResponse {
    ApiResponse::from_json(422, json!({"message": "Validation Failed", "errors": [error], "status": "422"}))
}
