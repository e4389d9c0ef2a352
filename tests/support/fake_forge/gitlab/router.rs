//! Authorizes a GitLab API request, and routes it to the handler of its endpoint.

use serde_json::json;

use super::{
    errors::{
        build_error_response, build_insufficient_scope_response, build_not_found_response,
        build_project_not_found_response, build_rate_limit_response, build_unknown_route_response,
    },
    merge_requests::{create_merge_request, list_merge_requests, route_merge_request},
    notes::route_notes_request,
    pipelines::{get_job_trace, list_commit_statuses, list_pipeline_bridges, list_pipeline_jobs},
    render::{render_common_issue_fields, render_user},
    repository::{get_commit, get_raw_file},
};
use crate::support::fake_forge::{
    forge::ForgeUser,
    records::{IssueKind, REPO_FULL_NAME, REPO_ID},
    request::ApiRequest,
    response::{ApiResponse, ApiResult},
    state::ForgeState,
};

/// The Reporter role, which makes a user a project member with read-only access.
const REPORTER_ACCESS_LEVEL: u32 = 20;
/// The Developer role, which is the lowest role with write access.
const DEVELOPER_ACCESS_LEVEL: u32 = 30;

pub fn handle_request(state: &mut ForgeState, request: &ApiRequest) -> ApiResult {
    if state.faults.rate_limit.is_some() {
        return Err(build_rate_limit_response());
    }
    authorize_request(state, request)?;

    match request.split_path_after("/api/v4/").as_slice() {
        ["user"] => Ok(ApiResponse::from_json(200, render_user(ForgeUser::Bot))),
        ["projects", project_id, subpath @ ..] if matches_project_id(project_id) => {
            route_project_request(state, request, subpath)
        }
        ["projects", ..] => Err(build_project_not_found_response()),
        _ => Err(build_unknown_route_response()),
    }
}

fn authorize_request(state: &ForgeState, request: &ApiRequest) -> Result<(), ApiResponse> {
    let token = request.get_bearer_token().ok_or_else(build_project_not_found_response)?;
    let granted_scopes = state.tokens.get(token).ok_or_else(|| build_error_response(401, "401 Unauthorized"))?;

    let accepted_scopes: &[&str] = if request.method() == "GET" { &["api", "read_api"] } else { &["api"] };
    let has_accepted_scope = granted_scopes.iter().any(|scope| accepted_scopes.contains(&scope.as_str()));
    if !has_accepted_scope {
        return Err(build_insufficient_scope_response(accepted_scopes));
    }
    Ok(())
}

/// Returns true if `project_id` is the project's numeric ID, or its full path with the slash percent-encoded.
fn matches_project_id(project_id: &str) -> bool {
    let encoded_path = REPO_FULL_NAME.replace('/', "%2F");
    project_id.eq_ignore_ascii_case(&encoded_path) || project_id.parse::<u64>() == Ok(REPO_ID)
}

fn route_project_request(state: &mut ForgeState, request: &ApiRequest, path: &[&str]) -> ApiResult {
    match (request.method(), path) {
        ("GET", []) => Ok(get_project(state)),
        ("GET", ["members", "all", user_id]) => get_project_member(user_id),
        (_, ["issues" | "merge_requests", ..]) if !state.has_issues_and_pull_requests => {
            Err(build_error_response(403, "403 Forbidden"))
        }
        (_, ["issues", number, subpath @ ..]) => route_issue_request(state, request, number, subpath),
        ("GET", ["merge_requests"]) => Ok(list_merge_requests(state, request)),
        ("POST", ["merge_requests"]) => create_merge_request(state, request),
        (_, ["merge_requests", number, subpath @ ..]) => route_merge_request(state, request, number, subpath),
        ("GET", ["pipelines", pipeline_id, "jobs"]) => list_pipeline_jobs(state, request, pipeline_id),
        ("GET", ["pipelines", pipeline_id, "bridges"]) => list_pipeline_bridges(state, request, pipeline_id),
        ("GET", ["repository", "commits", commit]) => get_commit(state, commit),
        ("GET", ["repository", "files", path, "raw"]) => get_raw_file(state, request, path),
        ("GET", ["repository", "commits", commit, "statuses"]) => Ok(list_commit_statuses(state, request, commit)),
        ("GET", ["jobs", job_id, "trace"]) => get_job_trace(state, job_id),
        _ => Err(build_unknown_route_response()),
    }
}

/// Routes a request for `/issues/{number}/{path}`.
fn route_issue_request(state: &mut ForgeState, request: &ApiRequest, number: &str, path: &[&str]) -> ApiResult {
    let index = state.find_issue_index(IssueKind::Issue, number).ok_or_else(build_not_found_response)?;
    match (request.method(), path) {
        ("GET", []) => Ok(ApiResponse::from_json(200, render_common_issue_fields(state, &state.issues[index]))),
        _ => route_notes_request(state, request, index, path),
    }
}

fn get_project(state: &ForgeState) -> ApiResponse {
    let project = json!({
        "id": REPO_ID,
        "path_with_namespace": REPO_FULL_NAME,
        "default_branch": "main",
        "issues_enabled": state.has_issues_and_pull_requests,
        "merge_requests_enabled": state.has_issues_and_pull_requests,
        "ci_config_path": state.ci_config_path,
    });
    ApiResponse::from_json(200, project)
}

fn get_project_member(user_id: &str) -> ApiResult {
    let Some(user) = ForgeUser::ALL.into_iter().find(|user| user.id().to_string() == user_id) else {
        return Err(build_not_found_response());
    };
    let access_level = match user {
        ForgeUser::Bot | ForgeUser::Member => DEVELOPER_ACCESS_LEVEL,
        ForgeUser::ReadOnlyUser => REPORTER_ACCESS_LEVEL,
        ForgeUser::App => return Err(build_not_found_response()),
    };

    let mut member = render_user(user);
    member["access_level"] = json!(access_level);
    Ok(ApiResponse::from_json(200, member))
}
