//! Handles the GitHub GraphQL query for the review threads of a pull request. Only the arguments of the query are
//! parsed, so the response may have fields that the query did not select.

use regex::Regex;
use serde_json::{Value, json};

use super::auth::Caller;
use crate::support::fake_forge::{
    records::{IssueKind, IssueRecord, Note, NoteKind},
    request::ApiRequest,
    response::ApiResponse,
    state::ForgeState,
};

pub const GRAPHQL_PATH: &str = "/api/graphql";
const MAX_PAGE_SIZE: u64 = 100;

pub fn handle_graphql_query(state: &ForgeState, caller: &Caller, request: &ApiRequest) -> ApiResponse {
    if !caller.has_permission("pull_requests=read") {
        return build_graphql_error("FORBIDDEN", caller.get_forbidden_message());
    }

    let number = get_argument(request, "pullRequest", "number").to_string();
    let Some(index) = state.find_issue_index(IssueKind::PullRequest, &number) else {
        return build_graphql_error("NOT_FOUND", "Could not resolve to a PullRequest with that number.");
    };
    let issue = &state.issues[index];

    let max_comment_count = get_argument(request, "comments", "first").as_u64().unwrap_or(MAX_PAGE_SIZE) as usize;
    let threads: Vec<Value> =
        issue.notes.iter().filter_map(|note| render_review_thread(issue, note, max_comment_count)).collect();
    let Some(connection) = paginate_review_threads(request, &threads) else {
        let message = format!("`reviewThreads` needs `first` or `last`, from 1 to {MAX_PAGE_SIZE}.");
        return build_graphql_error("MISSING_PAGINATION_BOUNDARIES", &message);
    };

    ApiResponse::from_json(200, json!({"data": {"repository": {"pullRequest": {"reviewThreads": connection}}}}))
}

/// Returns the page of `threads` that the arguments `first`, `last` and `after` select, as a GraphQL connection.
/// Returns `None` if the page size is missing or out of range.
fn paginate_review_threads(request: &ApiRequest, threads: &[Value]) -> Option<Value> {
    let first_argument = get_argument(request, "reviewThreads", "first");
    let last_argument = get_argument(request, "reviewThreads", "last");
    let requested_size = first_argument.as_u64().or(last_argument.as_u64())?;
    if !(1..=MAX_PAGE_SIZE).contains(&requested_size) {
        return None;
    }
    let page_size = requested_size as usize;

    let start_index = if first_argument.is_null() {
        threads.len().saturating_sub(page_size)
    } else {
        let cursor = get_argument(request, "reviewThreads", "after");
        let cursor_index = threads.iter().position(|thread| thread["id"] == cursor);
        cursor_index.map_or(0, |index| index + 1)
    };
    let end_index = threads.len().min(start_index + page_size);
    let nodes = &threads[start_index..end_index];

    let page_info = json!({
        "hasNextPage": end_index < threads.len(),
        "endCursor": nodes.last().map(|thread| &thread["id"]),
    });
    Some(json!({"totalCount": threads.len(), "nodes": nodes, "pageInfo": page_info}))
}

/// Returns the value of `argument` in `field(argument: value)`, which is a literal or a variable. Returns `Value::Null`
/// if the query does not have the argument.
fn get_argument(request: &ApiRequest, field: &str, argument: &str) -> Value {
    let query = request.body["query"].as_str().unwrap_or_default();
    let pattern = Regex::new(&format!(r"\b{field}\s*\([^)]*?\b{argument}\s*:\s*([^\s,)]+)")).unwrap();
    let Some(captures) = pattern.captures(query) else { return Value::Null };

    let expression = &captures[1];
    match expression.strip_prefix('$') {
        Some(variable_name) => request.body["variables"][variable_name].clone(),
        None => serde_json::from_str(expression).unwrap_or_default(),
    }
}

/// Renders the review thread that starts with `root_note`. Returns `None` if the note does not start a review thread.
fn render_review_thread(issue: &IssueRecord, root_note: &Note, max_comment_count: usize) -> Option<Value> {
    let NoteKind::ReviewThread(thread) = &root_note.kind else { return None };

    let notes = issue.list_thread_notes(root_note.id).into_iter().take(max_comment_count);
    let comments: Vec<Value> = notes.map(|note| json!({"fullDatabaseId": note.id.to_string()})).collect();

    Some(json!({
        "id": format!("PRRT_{}", root_note.id),
        "isResolved": thread.is_resolved,
        "isOutdated": thread.commit != issue.expect_pull_request().head_commit,
        "path": thread.path,
        "line": 1,
        "comments": {"nodes": comments},
    }))
}

/// Returns a GraphQL error, which GitHub sends with HTTP status 200.
fn build_graphql_error(error_type: &str, message: &str) -> ApiResponse {
    let body = json!({
        "data": {"repository": {"pullRequest": null}},
        "errors": [{"type": error_type, "message": message}],
    });
    ApiResponse::from_json(200, body)
}
