//! The GitHub endpoints that list, create, get and update pull requests.

use serde_json::{Value, json};

use super::{
    auth::{Caller, get_required_level},
    errors::{build_custom_validation_error, build_invalid_field_error, build_not_found_response},
    issues::count_comments,
    pagination::paginate_array,
    parameters::{require_body_field, require_field},
    render::{format_timestamp, merge_objects, render_common_issue_fields, render_repository},
    reviews::{count_review_comments, create_review_reply, list_review_comments, list_reviews},
};
use crate::support::fake_forge::{
    records::{IssueKind, IssueRecord, PullRequestRecord, RepoKind},
    request::ApiRequest,
    response::{ApiResponse, ApiResult},
    state::ForgeState,
};

/// Routes a request for `/pulls/{path}`.
pub fn route_pulls_request(state: &mut ForgeState, caller: &Caller, request: &ApiRequest, path: &[&str]) -> ApiResult {
    caller.require_permission(&format!("pull_requests={}", get_required_level(request)))?;
    if !state.has_issues_and_pull_requests {
        return Err(build_not_found_response());
    }

    match (request.method(), path) {
        ("GET", []) => Ok(list_pull_requests(state, request)),
        ("POST", []) => create_pull_request(state, caller, request),
        (_, [number, subpath @ ..]) => route_numbered_request(state, caller, request, number, subpath),
        _ => Err(build_not_found_response()),
    }
}

/// Routes a request for `/pulls/{number}/{path}`.
fn route_numbered_request(
    state: &mut ForgeState,
    caller: &Caller,
    request: &ApiRequest,
    number: &str,
    path: &[&str],
) -> ApiResult {
    let index = state.find_issue_index(IssueKind::PullRequest, number).ok_or_else(build_not_found_response)?;
    match (request.method(), path) {
        ("GET", []) => Ok(ApiResponse::from_json(200, render_pull_request_details(state, &state.issues[index]))),
        ("PATCH", []) => update_pull_request(state, request, index),
        ("GET", ["reviews"]) => Ok(list_reviews(state, request, &state.issues[index])),
        ("GET", ["comments"]) => Ok(list_review_comments(state, request, &state.issues[index])),
        ("POST", ["comments", comment_id, "replies"]) => create_review_reply(state, caller, request, index, comment_id),
        _ => Err(build_not_found_response()),
    }
}

fn list_pull_requests(state: &ForgeState, request: &ApiRequest) -> ApiResponse {
    let state_filter = request.get_query_parameter("state").unwrap_or("open");
    // GitHub ignores a `head` filter that does not have the form `owner:branch`.
    let head_filter = request.get_query_parameter("head").filter(|head| head.contains(':'));

    let mut summaries: Vec<Value> =
        state.iter_pull_requests().rev().map(|issue| render_pull_request_summary(state, issue)).collect();
    summaries.retain(|summary| state_filter == "all" || summary["state"] == state_filter);
    summaries.retain(|summary| head_filter.is_none_or(|head| summary["head"]["label"] == head));
    summaries.retain(|summary| request.matches_filter("base", summary["base"]["ref"].as_str().unwrap()));

    if request.get_query_parameter("direction") == Some("asc") {
        summaries.reverse();
    }
    paginate_array(state, request, summaries)
}

fn create_pull_request(state: &mut ForgeState, caller: &Caller, request: &ApiRequest) -> ApiResult {
    let title = require_field(request, "title")?;
    let head_branch = require_field(request, "head")?.trim_prefix("acme:");
    let base_branch = require_field(request, "base")?;
    let body = if request.body["body"].is_null() { "" } else { require_body_field(request, "Issue")? };

    if !caller.has_permission("contents=read") {
        return Err(build_custom_validation_error("PullRequest", "not all refs are readable"));
    }
    if state.faults.take_missing_branch() {
        return Err(build_invalid_field_error("PullRequest", "head"));
    }
    let head_commit = validate_branches(state, head_branch, base_branch)?;

    let mut pull_request = PullRequestRecord::new(head_branch, base_branch, head_commit);
    pull_request.is_draft = request.body["draft"] == true;
    let index = state.create_pull_request(caller.user, title, body, pull_request);
    Ok(ApiResponse::from_json(201, render_pull_request_details(state, &state.issues[index])))
}

/// Checks that a pull request can be opened from `head_branch` to `base_branch`, and returns the head commit.
fn validate_branches(state: &ForgeState, head_branch: &str, base_branch: &str) -> Result<String, ApiResponse> {
    let Some(head_commit) = state.get_branch_tip(head_branch) else {
        return Err(build_invalid_field_error("PullRequest", "head"));
    };
    let Some(base_commit) = state.get_branch_tip(base_branch) else {
        return Err(build_invalid_field_error("PullRequest", "base"));
    };

    if state.find_open_pull_request(head_branch, base_branch).is_some() {
        let message = format!("A pull request already exists for acme:{head_branch}.");
        return Err(build_custom_validation_error("PullRequest", &message));
    }

    let newest_unmerged_commit = state.upstream.run_git(&["rev-list", "-1", &format!("{base_commit}..{head_commit}")]);
    if newest_unmerged_commit.is_empty() {
        let message = format!("No commits between {base_branch} and {head_branch}");
        return Err(build_custom_validation_error("PullRequest", &message));
    }
    Ok(head_commit)
}

/// Updates the title and the body. As on GitHub, this endpoint cannot change `draft`.
fn update_pull_request(state: &mut ForgeState, request: &ApiRequest, issue_index: usize) -> ApiResult {
    let issue = &mut state.issues[issue_index];
    if !request.body["body"].is_null() {
        issue.description.body = require_body_field(request, "Issue")?.into();
    }
    if let Some(title) = request.body["title"].as_str() {
        issue.title = title.into();
    }

    Ok(ApiResponse::from_json(200, render_pull_request_details(state, &state.issues[issue_index])))
}

/// Renders a pull request as an item of a list, which has `merged_at` but not `merged`.
fn render_pull_request_summary(state: &ForgeState, issue: &IssueRecord) -> Value {
    let pull_request = issue.expect_pull_request();
    let base_commit = state.get_branch_tip(&pull_request.base_branch);

    let fields = json!({
        "draft": pull_request.is_draft,
        "merged_at": pull_request.merged_at.map(format_timestamp),
        "head": render_branch(pull_request.head_repo, &pull_request.head_branch, Some(&pull_request.head_commit)),
        "base": render_branch(RepoKind::Original, &pull_request.base_branch, base_commit.as_deref()),
    });
    merge_objects(render_common_issue_fields(state, issue), fields)
}

fn render_pull_request_details(state: &ForgeState, issue: &IssueRecord) -> Value {
    let PullRequestRecord { head_commit, .. } = issue.expect_pull_request();
    let fields = json!({
        "merged": issue.expect_pull_request().is_merged(),
        "mergeable": state.conflicting_commits.contains(head_commit).then_some(false),
        "comments": count_comments(issue),
        "review_comments": count_review_comments(issue),
    });
    merge_objects(render_pull_request_summary(state, issue), fields)
}

/// Renders the `head` or `base` field of a pull request.
fn render_branch(repo: RepoKind, branch: &str, commit: Option<&str>) -> Value {
    let repository = render_repository(repo);
    json!({
        "label": format!("{}:{branch}", repo.owner()),
        "ref": branch,
        "sha": commit,
        "user": repository["owner"],
        "repo": repository,
    })
}
