//! The GitLab endpoints for the notes and discussions of an issue or merge request. A discussion is a root note and its
//! replies.

use serde_json::{Value, json};

use super::{
    errors::{build_error_response, build_unknown_route_response},
    pagination::paginate_with_hidden_item,
    parameters::require_parameter,
    quick_actions::extract_quick_actions,
    render::{format_timestamp, is_system_note, render_user},
};
use crate::support::fake_forge::{
    forge::ForgeUser,
    records::{IssueKind, IssueRecord, Note, NoteKind},
    request::ApiRequest,
    response::{ApiResponse, ApiResult},
    state::ForgeState,
};

/// Routes a request for `path` below the issue or merge request at `issue_index`.
pub fn route_notes_request(
    state: &mut ForgeState,
    request: &ApiRequest,
    issue_index: usize,
    path: &[&str],
) -> ApiResult {
    let issue = &state.issues[issue_index];
    match (request.method(), path) {
        ("GET", ["notes"]) => Ok(list_notes(state, request, issue)),
        ("GET", ["discussions"]) => Ok(list_discussions(state, request, issue)),
        ("GET", ["discussions", discussion_id]) => {
            let root_note = find_discussion_root(issue, discussion_id)?;
            Ok(ApiResponse::from_json(200, render_discussion(issue, root_note)))
        }
        ("POST", ["notes"]) => create_note(state, request, issue_index, NoteKind::Comment),
        ("POST", ["discussions", discussion_id, "notes"]) => {
            let root_id = find_discussion_root(issue, discussion_id)?.id;
            create_note(state, request, issue_index, NoteKind::Reply { root_id })
        }
        _ => Err(build_unknown_route_response()),
    }
}

/// Lists the notes of `issue`, by default newest first.
fn list_notes(state: &ForgeState, request: &ApiRequest, issue: &IssueRecord) -> ApiResponse {
    let mut notes: Vec<Value> = issue.notes.iter().map(|note| render_note(issue, note)).collect();
    if request.get_query_parameter("sort") != Some("asc") {
        notes.reverse();
    }
    paginate_with_hidden_item(state, request, notes)
}

fn list_discussions(state: &ForgeState, request: &ApiRequest, issue: &IssueRecord) -> ApiResponse {
    let discussions = iter_root_notes(issue).map(|root_note| render_discussion(issue, root_note)).collect();
    paginate_with_hidden_item(state, request, discussions)
}

fn create_note(state: &mut ForgeState, request: &ApiRequest, issue_index: usize, kind: NoteKind) -> ApiResult {
    let body = extract_quick_actions(state, require_parameter(request, "body")?);

    // GitLab creates no note for a body that has only quick actions.
    if body.is_empty() {
        return Ok(ApiResponse::from_json(202, json!({"commands_changes": {}, "summary": []})));
    }

    let note = state.add_note(issue_index, ForgeUser::Bot, &body, kind);
    Ok(ApiResponse::from_json(201, render_note(&state.issues[issue_index], &note)))
}

fn iter_root_notes(issue: &IssueRecord) -> impl Iterator<Item = &Note> {
    issue.notes.iter().filter(|note| !note.is_reply())
}

fn find_discussion_root<'a>(issue: &'a IssueRecord, discussion_id: &str) -> Result<&'a Note, ApiResponse> {
    let root_note = iter_root_notes(issue).find(|note| get_discussion_id(note) == discussion_id);
    root_note.ok_or_else(|| build_error_response(404, "404 Discussion Not Found"))
}

/// Returns the ID of `root_note` in hexadecimal, padded with `d` to the 40 digits of a GitLab discussion ID.
fn get_discussion_id(root_note: &Note) -> String {
    format!("{:d>40x}", root_note.id)
}

fn render_discussion(issue: &IssueRecord, root_note: &Note) -> Value {
    let notes: Vec<Value> =
        issue.list_thread_notes(root_note.id).into_iter().map(|note| render_note(issue, note)).collect();
    let is_individual_note = notes.len() == 1 && !root_note.starts_review_thread();
    json!({"id": get_discussion_id(root_note), "individual_note": is_individual_note, "notes": notes})
}

fn render_note(issue: &IssueRecord, note: &Note) -> Value {
    let body = match note.kind {
        NoteKind::Approval => "approved this merge request",
        NoteKind::ChangeRequest => "requested changes",
        _ => &note.body,
    };
    let noteable_type = match issue.kind() {
        IssueKind::Issue => "Issue",
        IssueKind::PullRequest => "MergeRequest",
    };

    let mut fields = json!({
        "id": note.id,
        "type": note.is_reply().then_some("DiscussionNote"),
        "body": body,
        "author": render_user(note.author),
        "created_at": format_timestamp(note.created_at),
        "updated_at": format_timestamp(note.created_at),
        "system": is_system_note(note),
        "internal": note.kind == NoteKind::InternalComment,
        "resolvable": false,
        "noteable_iid": issue.number,
        "noteable_type": noteable_type,
    });

    if let NoteKind::ReviewThread(thread) = &issue.get_thread_root(note).kind {
        fields["type"] = json!("DiffNote");
        fields["resolvable"] = json!(true);
        fields["resolved"] = json!(thread.is_resolved);
        fields["position"] = json!({
            "position_type": "text",
            "old_path": thread.path,
            "new_path": thread.path,
            "old_line": null,
            "new_line": 1,
            "head_sha": thread.commit,
        });
    }
    fields
}
