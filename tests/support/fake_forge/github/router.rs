//! Validates a GitHub API request, and routes it to the handler of its endpoint.

use percent_encoding::percent_decode_str;
use serde_json::json;

use super::{
    auth::{Caller, authenticate_request},
    checks::{get_combined_status, list_check_runs, route_actions_request},
    errors::{build_error_response, build_not_found_response},
    graphql::{GRAPHQL_PATH, handle_graphql_query},
    issues::route_issue_request,
    pagination::{paginate_array, paginate_with_total_count},
    pull_requests::route_pulls_request,
    rate_limit::{REMAINING_REQUEST_COUNT, add_rate_limit_headers, build_rate_limit_response},
    render::{merge_objects, render_repository, render_user},
};
use crate::support::{
    fake_forge::{
        forge::ForgeUser,
        records::{OTHER_REPO_ID, REPO_FULL_NAME, REPO_ID, RepoKind},
        request::ApiRequest,
        response::{ApiResponse, ApiResult},
        state::ForgeState,
    },
    github_app::GitHubApp,
};

pub fn handle_request(state: &mut ForgeState, app: Option<&GitHubApp>, request: &ApiRequest) -> ApiResult {
    if request.get_header("user-agent").is_none() {
        return Err(ApiResponse::new(403, "text/html", "Request forbidden: it needs a User-Agent header."));
    }

    let caller = authenticate_request(state, app, request)?;
    if let Some(limit) = state.faults.rate_limit {
        return Err(build_rate_limit_response(limit, request));
    }
    if request.method() != "GET" && !request.body.is_object() {
        return Err(build_error_response(400, "Problems parsing JSON"));
    }

    let response = route_request(state, &caller, request).unwrap_or_else(|error_response| error_response);

    // Error responses have the rate limit headers too, so their presence does not show that a 403 is a rate limit.
    Ok(add_rate_limit_headers(response, REMAINING_REQUEST_COUNT))
}

fn route_request(state: &mut ForgeState, caller: &Caller, request: &ApiRequest) -> ApiResult {
    if request.method() == "POST" && request.path() == GRAPHQL_PATH {
        return Ok(handle_graphql_query(state, caller, request));
    }

    match request.split_path_after("/api/v3/").as_slice() {
        ["user"] => get_authenticated_user(caller),
        // An installation token gets only the public repositories of an organization.
        ["orgs", "acme", "repos"] if caller.user == ForgeUser::App => Ok(paginate_array(state, request, Vec::new())),
        ["installation", "repositories"] if caller.user == ForgeUser::App => {
            let repositories = vec![render_repository(RepoKind::Original)];
            Ok(paginate_with_total_count(state, request, "repositories", repositories, json!({})))
        }
        ["repositories", repo_id, "issues", number] if repo_id.parse::<u64>() == Ok(OTHER_REPO_ID) => {
            route_issue_request(state, caller, request, number, &[])
        }
        ["orgs", "acme", "repos"] => Ok(paginate_array(state, request, vec![render_repository(RepoKind::Original)])),
        ["repos", owner, name, subpath @ ..] if format!("{owner}/{name}") == REPO_FULL_NAME => {
            route_repo_request(state, caller, request, subpath)
        }
        ["repositories", repo_id, subpath @ ..] if repo_id.parse::<u64>() == Ok(REPO_ID) => {
            route_repo_request(state, caller, request, subpath)
        }
        _ => Err(build_not_found_response()),
    }
}

fn route_repo_request(state: &mut ForgeState, caller: &Caller, request: &ApiRequest, path: &[&str]) -> ApiResult {
    match (request.method(), path) {
        ("GET", []) => {
            let is_enabled = state.has_issues_and_pull_requests;
            let settings = json!({"has_issues": is_enabled, "has_pull_requests": is_enabled});
            Ok(ApiResponse::from_json(200, merge_objects(render_repository(RepoKind::Original), settings)))
        }
        ("GET", ["collaborators", login, "permission"]) => get_collaborator_permission(login),
        (_, ["issues", number, subpath @ ..]) => route_issue_request(state, caller, request, number, subpath),
        (_, ["pulls", subpath @ ..]) => route_pulls_request(state, caller, request, subpath),
        ("GET", ["commits", commit, "check-runs"]) => {
            caller.require_permission("checks=read")?;
            Ok(list_check_runs(state, request, commit))
        }
        ("GET", ["commits", commit, "status"]) => {
            caller.require_permission("statuses=read")?;
            Ok(get_combined_status(state, request, commit))
        }
        ("GET", ["actions", subpath @ ..]) => {
            caller.require_permission("actions=read")?;
            route_actions_request(state, request, subpath)
        }
        _ => Err(build_not_found_response()),
    }
}

/// Returns the caller's user. An installation token cannot access this endpoint.
fn get_authenticated_user(caller: &Caller) -> ApiResult {
    if caller.user == ForgeUser::App {
        return Err(build_error_response(403, caller.get_forbidden_message()));
    }
    Ok(ApiResponse::from_json(200, render_user(caller.user)))
}

fn get_collaborator_permission(encoded_login: &str) -> ApiResult {
    let login = percent_decode_str(encoded_login).decode_utf8_lossy();
    let Some(user) = ForgeUser::ALL.into_iter().find(|user| user.login() == login) else {
        return Err(build_error_response(404, &format!("{login} is not a user")));
    };

    let mut body = match user {
        ForgeUser::Bot => json!({"permission": "write", "role_name": "write"}),
        ForgeUser::Member => json!({"permission": "write", "role_name": "maintain"}),
        ForgeUser::ReadOnlyUser => json!({"permission": "read", "role_name": "triage"}),
        ForgeUser::App => json!({"permission": "none", "role_name": ""}),
    };
    body["user"] = render_user(user);
    Ok(ApiResponse::from_json(200, body))
}
