//! Renders the JSON objects and fields that several GitHub endpoints share.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::fake_forge::{
    forge::ForgeUser,
    records::{
        IssueKind, IssueRecord, Note, OTHER_REPO_FULL_NAME, PullRequestRecord, REPO_FULL_NAME, REPO_NAME, RepoKind,
    },
    state::ForgeState,
};

pub fn render_user(user: ForgeUser) -> Value {
    let account_type = if user == ForgeUser::App { "Bot" } else { "User" };
    json!({"login": user.login(), "id": user.id(), "type": account_type})
}

pub fn render_repository(repo: RepoKind) -> Value {
    json!({
        "id": repo.id(),
        "name": REPO_NAME,
        "full_name": format!("{}/{REPO_NAME}", repo.owner()),
        "owner": {"login": repo.owner()},
        "private": true,
        "fork": repo == RepoKind::Fork,
        "default_branch": "main",
    })
}

pub fn build_web_url(state: &ForgeState, issue: &IssueRecord) -> String {
    let path_segment = match issue.kind() {
        IssueKind::Issue => "issues",
        IssueKind::PullRequest => "pull",
    };
    let repo_full_name = if issue.is_transferred { OTHER_REPO_FULL_NAME } else { REPO_FULL_NAME };
    format!("{}/{repo_full_name}/{path_segment}/{}", state.origin, issue.number)
}

/// Returns the `author_association` of `user`. It does not indicate write access, because a read-only user is a
/// `COLLABORATOR` too.
pub fn get_author_association(user: ForgeUser) -> &'static str {
    match user {
        ForgeUser::Member => "MEMBER",
        ForgeUser::Bot | ForgeUser::ReadOnlyUser => "COLLABORATOR",
        ForgeUser::App => "NONE",
    }
}

/// Renders the fields that issues, pull requests and comments have in common.
pub fn render_note_fields(note: &Note) -> Value {
    json!({
        "id": note.id,
        "user": render_user(note.author),
        "author_association": get_author_association(note.author),
        "body": note.body,
        "created_at": format_timestamp(note.created_at),
        "updated_at": format_timestamp(note.created_at),
    })
}

/// Renders the fields that issues and pull requests have in common. An empty description is `null`.
pub fn render_common_issue_fields(state: &ForgeState, issue: &IssueRecord) -> Value {
    let is_closed = issue.pull_request.as_ref().is_some_and(PullRequestRecord::is_merged);
    let body = &issue.description.body;

    let fields = json!({
        "number": issue.number,
        "title": issue.title,
        "html_url": build_web_url(state, issue),
        "state": if is_closed { "closed" } else { "open" },
        "locked": false,
        "labels": [],
        "body": (!body.is_empty()).then_some(body),
    });
    merge_objects(render_note_fields(&issue.description), fields)
}

/// Formats `timestamp` as RFC 3339, in whole seconds.
pub fn format_timestamp(timestamp: Timestamp) -> String {
    format!("{timestamp:.0}")
}

/// Adds the fields of `overrides` to `object`, replacing fields that have the same name.
pub fn merge_objects(mut object: Value, overrides: Value) -> Value {
    object.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    object
}
