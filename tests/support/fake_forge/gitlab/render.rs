//! Renders the JSON objects and fields that several GitLab endpoints share.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::fake_forge::{
    forge::ForgeUser,
    records::{IssueKind, IssueRecord, Note, NoteKind, REPO_FULL_NAME, REPO_ID},
    state::ForgeState,
};

pub fn render_user(user: ForgeUser) -> Value {
    json!({"id": user.id(), "username": user.login(), "name": format!("The {}", user.login()), "state": "active"})
}

pub fn build_web_url(state: &ForgeState, issue: &IssueRecord) -> String {
    let path_segment = match issue.kind() {
        IssueKind::Issue => "issues",
        IssueKind::PullRequest => "merge_requests",
    };
    format!("{}/{REPO_FULL_NAME}/-/{path_segment}/{}", state.origin, issue.number)
}

/// Renders the fields that issues and merge requests have in common. An empty description is `null`.
pub fn render_common_issue_fields(state: &ForgeState, issue: &IssueRecord) -> Value {
    let Note { id, author, body, created_at, .. } = &issue.description;
    let user_note_count = issue.notes.iter().filter(|note| !is_system_note(note)).count();

    json!({
        "id": id,
        "iid": issue.number,
        "project_id": REPO_ID,
        "title": issue.title,
        "state": "opened",
        "description": (!body.is_empty()).then_some(body),
        "author": render_user(*author),
        "confidential": issue.is_confidential,
        "labels": [],
        "created_at": format_timestamp(*created_at),
        "updated_at": format_timestamp(*created_at),
        "web_url": build_web_url(state, issue),
        "user_notes_count": user_note_count,
    })
}

/// Returns true if GitLab generates `note` for an event. A verdict is such an event.
pub fn is_system_note(note: &Note) -> bool {
    matches!(note.kind, NoteKind::System | NoteKind::Approval | NoteKind::ChangeRequest)
}

/// Formats `timestamp` as RFC 3339, with milliseconds.
pub fn format_timestamp(timestamp: Timestamp) -> String {
    format!("{timestamp:.3}")
}
