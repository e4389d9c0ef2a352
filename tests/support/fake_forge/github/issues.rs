//! The GitHub endpoints for issues and their comments. They also serve the top-level comments of pull requests.

use serde_json::{Value, json};

use super::{
    auth::{Caller, get_required_level},
    errors::{build_error_response, build_not_found_response},
    pagination::paginate_array,
    parameters::{matches_since_filter, require_body_field},
    render::{build_web_url, format_timestamp, merge_objects, render_common_issue_fields, render_note_fields},
};
use crate::support::fake_forge::{
    records::{IssueKind, IssueRecord, Note, NoteKind, OTHER_REPO_ID},
    request::ApiRequest,
    response::{ApiResponse, ApiResult},
    state::ForgeState,
};

/// Routes a request for `/issues/{number}/{path}`. If `number` is a pull request, the caller needs the `pull_requests`
/// permission instead of `issues`.
pub fn route_issue_request(
    state: &mut ForgeState,
    caller: &Caller,
    request: &ApiRequest,
    number: &str,
    path: &[&str],
) -> ApiResult {
    let pull_request_index = state.find_issue_index(IssueKind::PullRequest, number);
    let permission_name = if pull_request_index.is_some() { "pull_requests" } else { "issues" };
    let level = get_required_level(request);
    if !caller.has_permission(&format!("{permission_name}={level}")) {
        return Err(match path {
            [] => caller.build_forbidden_response("issues=read"),
            _ => caller.build_forbidden_response(&format!("issues={level}; pull_requests={level}")),
        });
    }

    let Some(index) = pull_request_index.or_else(|| state.find_issue_index(IssueKind::Issue, number)) else {
        return Err(build_not_found_response());
    };
    if !state.has_issues_and_pull_requests {
        return Err(build_error_response(410, "Issues are disabled for this repo"));
    }

    let new_route = format!("/api/v3/repositories/{OTHER_REPO_ID}/issues/{number}");
    match (request.method(), path) {
        ("GET", []) if state.issues[index].is_transferred && request.path() != new_route => {
            Ok(build_error_response(301, "Moved Permanently")
                .with_header("location", format!("{}{new_route}", state.origin)))
        }
        ("GET", []) => Ok(ApiResponse::from_json(200, render_issue(state, &state.issues[index]))),
        ("GET", ["comments"]) => Ok(list_comments(state, request, &state.issues[index])),
        ("POST", ["comments"]) => create_comment(state, caller, request, index),
        _ => Err(build_not_found_response()),
    }
}

/// Counts the top-level comments of `issue`, which exclude review comments.
pub fn count_comments(issue: &IssueRecord) -> usize {
    issue.notes.iter().filter(|note| note.kind == NoteKind::Comment).count()
}

fn list_comments(state: &ForgeState, request: &ApiRequest, issue: &IssueRecord) -> ApiResponse {
    let notes = issue.notes.iter().filter(|note| note.kind == NoteKind::Comment && matches_since_filter(request, note));
    let comments = notes.map(|note| render_comment(state, issue, note)).collect();
    paginate_array(state, request, comments)
}

fn create_comment(state: &mut ForgeState, caller: &Caller, request: &ApiRequest, issue_index: usize) -> ApiResult {
    let body = require_body_field(request, "IssueComment")?;
    let note = state.add_note(issue_index, caller.user, body, NoteKind::Comment);
    Ok(ApiResponse::from_json(201, render_comment(state, &state.issues[issue_index], &note)))
}

fn render_issue(state: &ForgeState, issue: &IssueRecord) -> Value {
    let mut fields = render_common_issue_fields(state, issue);
    fields["comments"] = json!(count_comments(issue));
    if let Some(pull_request) = &issue.pull_request {
        fields["pull_request"] = json!({
            "html_url": build_web_url(state, issue),
            "merged_at": pull_request.merged_at.map(format_timestamp),
        });
    }
    fields
}

fn render_comment(state: &ForgeState, issue: &IssueRecord, note: &Note) -> Value {
    let url = format!("{}#issuecomment-{}", build_web_url(state, issue), note.id);
    merge_objects(render_note_fields(note), json!({"html_url": url}))
}
