//! The GitHub endpoints for the reviews and review comments of a pull request.

use serde_json::{Value, json};

use super::{
    auth::Caller,
    errors::build_error_response,
    pagination::paginate_array,
    parameters::{matches_since_filter, require_body_field},
    render::{build_web_url, format_timestamp, get_author_association, merge_objects, render_note_fields, render_user},
};
use crate::support::fake_forge::{
    records::{IssueRecord, Note, NoteKind},
    request::ApiRequest,
    response::{ApiResponse, ApiResult},
    state::ForgeState,
};

/// The ID of a review is the ID of its note plus this offset.
const REVIEW_ID_OFFSET: u64 = 2_000_000;

pub fn list_reviews(state: &ForgeState, request: &ApiRequest, issue: &IssueRecord) -> ApiResponse {
    let reviews = issue.notes.iter().filter_map(|note| render_review(issue, note)).collect();
    paginate_array(state, request, reviews)
}

pub fn list_review_comments(state: &ForgeState, request: &ApiRequest, issue: &IssueRecord) -> ApiResponse {
    let notes = issue.notes.iter().filter(|note| matches_since_filter(request, note));
    let mut comments: Vec<Value> = notes.filter_map(|note| render_review_comment(state, issue, note)).collect();

    // GitHub ignores `direction` unless `sort` is also set.
    if request.get_query_parameter("sort").is_some() && request.get_query_parameter("direction") == Some("desc") {
        comments.reverse();
    }
    paginate_array(state, request, comments)
}

/// Replies to the comment `parent_id`, which must be the first comment of a review thread.
pub fn create_review_reply(
    state: &mut ForgeState,
    caller: &Caller,
    request: &ApiRequest,
    issue_index: usize,
    parent_id: &str,
) -> ApiResult {
    let notes = &state.issues[issue_index].notes;
    let Some(parent) = notes.iter().find(|note| note.starts_review_thread() && note.id.to_string() == parent_id) else {
        return Err(build_error_response(404, "Parent comment not found"));
    };
    let kind = NoteKind::Reply { root_id: parent.id };
    let body = require_body_field(request, "PullRequestReviewComment")?;

    let reply = state.add_note(issue_index, caller.user, body, kind);
    let comment = render_review_comment(state, &state.issues[issue_index], &reply).unwrap();
    Ok(ApiResponse::from_json(201, comment))
}

pub fn count_review_comments(issue: &IssueRecord) -> usize {
    issue.notes.iter().filter(|note| note.starts_review_thread() || note.is_reply()).count()
}

/// Renders the review that `note` belongs to, if any. GitHub creates a review with no body for each review comment.
fn render_review(issue: &IssueRecord, note: &Note) -> Option<Value> {
    let state_and_body = match note.kind {
        NoteKind::Approval => json!({"state": "APPROVED", "body": note.body}),
        NoteKind::ChangeRequest => json!({"state": "CHANGES_REQUESTED", "body": note.body}),
        NoteKind::ReviewThread(_) | NoteKind::Reply { .. } => json!({"state": "COMMENTED", "body": ""}),
        NoteKind::Comment | NoteKind::InternalComment | NoteKind::System => return None,
    };

    let fields = json!({
        "id": get_review_id(note),
        "user": render_user(note.author),
        "author_association": get_author_association(note.author),
        "submitted_at": format_timestamp(note.created_at),
        "commit_id": issue.expect_pull_request().head_commit,
    });
    Some(merge_objects(fields, state_and_body))
}

/// Renders `note` as a review comment. Returns `None` if the note is not in a review thread.
fn render_review_comment(state: &ForgeState, issue: &IssueRecord, note: &Note) -> Option<Value> {
    let root_note = issue.get_thread_root(note);
    let NoteKind::ReviewThread(thread) = &root_note.kind else { return None };
    let is_current = thread.commit == issue.expect_pull_request().head_commit;

    let mut fields = json!({
        "pull_request_review_id": get_review_id(note),
        "path": thread.path,
        "original_line": 1,
        "start_line": null,
        "side": "RIGHT",
        "subject_type": "line",
        "diff_hunk": format!("@@ -0,0 +1 @@\n+{}", thread.code),
        "commit_id": thread.commit,
        "html_url": format!("{}#discussion_r{}", build_web_url(state, issue), note.id),
    });
    fields["line"] = json!(is_current.then_some(1));
    if note.is_reply() {
        fields["in_reply_to_id"] = json!(root_note.id);
    }
    Some(merge_objects(render_note_fields(note), fields))
}

fn get_review_id(note: &Note) -> u64 {
    note.id + REVIEW_ID_OFFSET
}
