//! The GitLab endpoints that read a commit or a file from the repository.

use percent_encoding::percent_decode_str;
use serde_json::json;

use super::{errors::build_not_found_response, parameters::require_parameter};
use crate::support::fake_forge::{
    request::ApiRequest,
    response::{ApiResponse, ApiResult},
    state::ForgeState,
};

pub fn get_commit(state: &ForgeState, commit: &str) -> ApiResult {
    let commit = state.upstream.resolve_revision(commit).ok_or_else(build_not_found_response)?;
    let parents = state.upstream.run_git(&["show", "--no-patch", "--format=%P", &commit]);

    Ok(ApiResponse::from_json(200, json!({"id": commit, "parent_ids": parents.split(' ').collect::<Vec<_>>()})))
}

pub fn get_raw_file(state: &ForgeState, request: &ApiRequest, encoded_path: &str) -> ApiResult {
    let revision =
        format!("{}:{}", require_parameter(request, "ref")?, percent_decode_str(encoded_path).decode_utf8_lossy());
    let blob = state.upstream.resolve_revision(&revision).ok_or_else(build_not_found_response)?;

    Ok(ApiResponse::new(200, "text/plain", state.upstream.run_git(&["cat-file", "blob", &blob])))
}
