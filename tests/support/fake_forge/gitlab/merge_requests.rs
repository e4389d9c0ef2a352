//! The GitLab endpoints that list, create, get and update merge requests, and list their verdicts.

use serde_json::{Value, json};

use super::{
    errors::{build_invalid_field_response, build_invalid_parameter_response, build_not_found_response},
    notes::route_notes_request,
    pagination::paginate_array,
    parameters::{get_parameter, require_parameter},
    pipelines::render_head_pipeline,
    quick_actions::extract_quick_actions,
    render::{format_timestamp, render_common_issue_fields, render_user},
};
use crate::support::fake_forge::{
    forge::ForgeUser,
    records::{IssueKind, IssueRecord, NoteKind, PullRequestRecord, REPO_ID},
    request::ApiRequest,
    response::{ApiResponse, ApiResult},
    state::ForgeState,
};

const MAX_TITLE_CHARS: usize = 255;
/// The title prefixes that mark a merge request as a draft. They are case-insensitive.
const DRAFT_PREFIXES: [&str; 3] = ["Draft:", "[Draft]", "(Draft)"];
const STATE_FILTER_VALUES: [&str; 5] = ["all", "opened", "closed", "locked", "merged"];

/// Lists merge requests, by default in all states. The `source_branch` filter also matches the branches of a fork.
pub fn list_merge_requests(state: &ForgeState, request: &ApiRequest) -> ApiResponse {
    let state_filter = request.get_query_parameter("state").unwrap_or("all");
    if !STATE_FILTER_VALUES.contains(&state_filter) {
        return build_invalid_parameter_response("state does not have a valid value");
    }

    let mut summaries: Vec<Value> =
        state.iter_pull_requests().rev().map(|issue| render_merge_request_summary(state, issue)).collect();
    for field in ["source_branch", "target_branch"] {
        summaries.retain(|summary| request.matches_filter(field, summary[field].as_str().unwrap()));
    }
    summaries.retain(|summary| state_filter == "all" || summary["state"] == state_filter);

    if request.get_query_parameter("sort") == Some("asc") {
        summaries.reverse();
    }
    paginate_array(state, request, summaries)
}

/// Creates a merge request. Unlike GitHub, GitLab accepts a source branch that has no new commits.
pub fn create_merge_request(state: &mut ForgeState, request: &ApiRequest) -> ApiResult {
    let source_branch = require_parameter(request, "source_branch")?;
    let target_branch = require_parameter(request, "target_branch")?;
    let title = require_parameter(request, "title")?;
    validate_title(title)?;
    if state.faults.take_missing_branch() {
        return Err(build_invalid_field_response("source_branch", "does not exist"));
    }
    let head_commit = validate_branches(state, source_branch, target_branch)?;

    let description = extract_quick_actions(state, get_parameter(request, "description").unwrap_or_default());
    let pull_request = PullRequestRecord::new(source_branch, target_branch, head_commit);
    let index = state.create_pull_request(ForgeUser::Bot, title, &description, pull_request);
    Ok(ApiResponse::from_json(201, render_merge_request_details(state, &state.issues[index])))
}

/// Routes a request for `/merge_requests/{number}/{path}`.
pub fn route_merge_request(state: &mut ForgeState, request: &ApiRequest, number: &str, path: &[&str]) -> ApiResult {
    let index = state.find_issue_index(IssueKind::PullRequest, number).ok_or_else(build_not_found_response)?;
    match (request.method(), path) {
        ("GET", []) => Ok(ApiResponse::from_json(200, render_merge_request_details(state, &state.issues[index]))),
        ("PUT", []) => update_merge_request(state, request, index),
        ("GET", ["approvals"]) => Ok(ApiResponse::from_json(200, render_approvals(&state.issues[index]))),
        ("GET", ["reviewers"]) => Ok(ApiResponse::from_json(200, render_reviewers(&state.issues[index]))),
        _ => route_notes_request(state, request, index, path),
    }
}

/// Returns `title` without its draft prefix, or `None` if it has no such prefix.
pub fn strip_draft_prefix(title: &str) -> Option<&str> {
    DRAFT_PREFIXES.into_iter().find_map(|prefix| {
        let (title_start, remainder) = title.split_at_checked(prefix.len())?;
        title_start.eq_ignore_ascii_case(prefix).then_some(remainder.trim_start())
    })
}

/// Updates the title and the description. A new title with no draft prefix marks the merge request as ready.
fn update_merge_request(state: &mut ForgeState, request: &ApiRequest, issue_index: usize) -> ApiResult {
    if let Some(title) = get_parameter(request, "title") {
        validate_title(title)?;
        state.issues[issue_index].title = title.into();
    }
    if let Some(description) = get_parameter(request, "description") {
        let description = extract_quick_actions(state, description);
        state.issues[issue_index].description.body = description;
    }

    Ok(ApiResponse::from_json(200, render_merge_request_details(state, &state.issues[issue_index])))
}

fn validate_title(title: &str) -> Result<(), ApiResponse> {
    if title.chars().count() > MAX_TITLE_CHARS {
        let message = format!("is too long (maximum is {MAX_TITLE_CHARS} characters)");
        return Err(build_invalid_field_response("title", &message));
    }
    Ok(())
}

/// Checks that a merge request can be opened from `source_branch` to `target_branch`, and returns the head commit.
fn validate_branches(state: &ForgeState, source_branch: &str, target_branch: &str) -> Result<String, ApiResponse> {
    let Some(head_commit) = state.get_branch_tip(source_branch) else {
        return Err(build_invalid_field_response("source_branch", "does not exist"));
    };
    if state.get_branch_tip(target_branch).is_none() {
        return Err(build_invalid_field_response("target_branch", "does not exist"));
    }

    if let Some(duplicate) = state.find_open_pull_request(source_branch, target_branch) {
        let number = duplicate.number;
        let message = format!("Another open merge request already exists for this source branch: !{number}");
        return Err(ApiResponse::from_json(409, json!({"message": [message]})));
    }
    Ok(head_commit)
}

/// Renders a merge request as an item of a list, which has no `head_pipeline`.
fn render_merge_request_summary(state: &ForgeState, issue: &IssueRecord) -> Value {
    let pull_request = issue.expect_pull_request();
    let is_draft = strip_draft_prefix(&issue.title).is_some();

    let mut fields = render_common_issue_fields(state, issue);
    fields["state"] = json!(if pull_request.is_merged() { "merged" } else { "opened" });
    fields["merged_at"] = json!(pull_request.merged_at.map(format_timestamp));
    fields["source_branch"] = json!(pull_request.head_branch);
    fields["target_branch"] = json!(pull_request.base_branch);
    fields["source_project_id"] = json!(pull_request.head_repo.id());
    fields["target_project_id"] = json!(REPO_ID);
    fields["sha"] = json!(pull_request.head_commit);
    fields["draft"] = json!(is_draft);
    fields["work_in_progress"] = json!(is_draft);
    fields
}

fn render_merge_request_details(state: &ForgeState, issue: &IssueRecord) -> Value {
    let mut fields = render_merge_request_summary(state, issue);
    fields["head_pipeline"] = json!(render_head_pipeline(state, issue.expect_pull_request()));
    fields
}

/// Only the member submits verdicts, and only the latest one counts.
fn render_reviewers(issue: &IssueRecord) -> Value {
    let reviewer_state = issue.notes.iter().rev().find_map(|note| match note.kind {
        NoteKind::Approval => Some("approved"),
        NoteKind::ChangeRequest => Some("requested_changes"),
        _ => None,
    });
    json!([{"user": render_user(ForgeUser::Member), "state": reviewer_state.unwrap_or("unreviewed")}])
}

fn render_approvals(issue: &IssueRecord) -> Value {
    let approvals = issue.notes.iter().filter(|note| note.kind == NoteKind::Approval);
    let approvers: Vec<Value> = approvals.map(|note| json!({"user": render_user(note.author)})).collect();
    json!({"approved": !approvers.is_empty(), "approved_by": approvers})
}
