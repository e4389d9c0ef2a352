//! GitLab's notes, discussions, approvals and requests for changes.

use serde::Deserialize;

use super::{
    account::{AccountJson, to_user},
    permissions::API_SCOPE,
};
use crate::{
    forge::{
        client::{RepositoryClient, encode_url_component},
        code_excerpt::{self, FileReader},
        model::{CommentLocation, EditedField, RawComment, ThreadPosition, User, Verdict},
        provider::{CommentCallback, CommentScope},
    },
    git::Commit,
    protocol::PullRequest,
    remote::RestError,
};

#[derive(Deserialize)]
struct DiscussionJson {
    id: String,
    /// True for a top-level comment, and false for a thread.
    individual_note: bool,
    notes: Vec<NoteJson>,
}

#[derive(Deserialize)]
struct NoteJson {
    id: u64,
    body: String,
    author: Option<AccountJson>,
    created_at: String,
    /// True for a note that GitLab generated, such as "added 1 commit".
    #[serde(rename = "system", default)]
    is_system: bool,
    internal: Option<bool>,
    /// The earlier name of `internal`.
    confidential: Option<bool>,
    #[serde(default)]
    imported: bool,
    resolved: Option<bool>,
    position: Option<PositionJson>,
}

impl NoteJson {
    /// Returns `None` for a system note, unless it records an edit. The Reporter role can edit other users' issues.
    fn into_raw_comment(self, location: CommentLocation) -> Option<RawComment> {
        let location = if self.is_system { CommentLocation::Edit(parse_edited_field(&self.body)?) } else { location };

        Some(RawComment {
            id: self.id.to_string(),
            author: if self.imported { User::default() } else { to_user(self.author) },
            created_at: self.created_at,
            body: self.body,
            location,
            is_confidential: self.internal == Some(true) || self.confidential == Some(true),
        })
    }
}

/// The REST API reveals the kind of a system note only in its text, which is always English.
fn parse_edited_field(system_note: &str) -> Option<EditedField> {
    let text = system_note.trim_prefix("<p>").trim_prefix("<div>");
    if text.starts_with("changed title from") {
        Some(EditedField::Title)
    } else if text.starts_with("changed the description") {
        Some(EditedField::Body)
    } else {
        None
    }
}

/// GitLab moves a position to each new head commit, unless that commit has changed the line.
#[derive(Deserialize)]
struct PositionJson {
    head_sha: Option<String>,
    base_sha: Option<String>,
    new_path: Option<String>,
    old_path: Option<String>,
    #[serde(flatten)]
    end: DiffLineJson,
    line_range: Option<LineRangeJson>,
}

#[derive(Deserialize)]
struct LineRangeJson {
    start: DiffLineJson,
    end: DiffLineJson,
}

#[derive(Deserialize)]
struct DiffLineJson {
    /// `null` for a removed line.
    new_line: Option<u64>,
    old_line: Option<u64>,
}

impl PositionJson {
    fn to_position(&self, head_commit: Option<Commit>) -> ThreadPosition {
        let is_on_old_side = self.end.new_line.is_none() && self.end.old_line.is_some();
        let get_line = |line: &DiffLineJson| if is_on_old_side { line.old_line } else { line.new_line };
        let (path, sha) =
            if is_on_old_side { (&self.old_path, &self.base_sha) } else { (&self.new_path, &self.head_sha) };

        // Only the length of `line_range` is used, because its numbers may be those of an earlier commit.
        let range_length =
            self.line_range.as_ref().and_then(|range| get_line(&range.end)?.checked_sub(get_line(&range.start)?));
        let reviewed_commit: Option<Commit> = self.head_sha.as_ref().and_then(|sha| sha.parse().ok());

        ThreadPosition {
            path: path.clone(),
            lines: get_line(&self.end).map(|line| line.saturating_sub(range_length.unwrap_or(0))..=line),
            is_on_old_side,
            is_outdated: reviewed_commit.is_some() && reviewed_commit != head_commit,
            commit: sha.as_ref().and_then(|sha| sha.parse().ok()),
            ..ThreadPosition::default()
        }
    }
}

pub fn for_each_issue_note(
    client: &RepositoryClient,
    number: u64,
    on_comment: CommentCallback,
) -> Result<(), RestError> {
    client.for_each_item(&format!("issues/{number}/notes?sort=asc"), API_SCOPE, |note: NoteJson| {
        note.into_raw_comment(CommentLocation::TopLevel).map_or(Ok(()), &mut *on_comment)
    })
}

pub fn for_each_merge_request_note(
    client: &RepositoryClient,
    pull_request: &PullRequest,
    scope: CommentScope,
    on_comment: CommentCallback,
) -> Result<(), RestError> {
    let route = format!("merge_requests/{}/discussions", pull_request.summary.number);
    let mut files = FileReader::new(client, API_SCOPE);

    client.for_each_item(&route, API_SCOPE, |discussion: DiscussionJson| {
        // The first note determines the thread's position and whether it is resolved.
        let Some(first_note) = discussion.notes.first() else { return Ok(()) };
        let mut thread =
            first_note.position.as_ref().map_or_default(|position| position.to_position(pull_request.commit));
        thread.id = discussion.id;
        thread.is_resolved = first_note.resolved;
        if scope == CommentScope::All {
            thread.code = read_code(&mut files, &thread);
        }

        for note in discussion.notes {
            let location = if discussion.individual_note {
                CommentLocation::TopLevel
            } else {
                CommentLocation::Thread(thread.clone())
            };
            note.into_raw_comment(location).map_or(Ok(()), &mut *on_comment)?;
        }
        Ok(())
    })
}

/// A discussion has no diff hunk, so its code is read from the file.
fn read_code(files: &mut FileReader, thread: &ThreadPosition) -> Option<String> {
    let lines = thread.lines.as_ref()?;
    let route = format!("repository/files/{}/raw?ref={}", encode_url_component(thread.path.as_ref()?), thread.commit?);

    code_excerpt::extract_from_file(files.read_file(&route)?, lines)
}

/// Calls `on_comment` for each current approval and request for changes. GitLab keeps no earlier verdicts.
pub fn for_each_verdict(client: &RepositoryClient, number: u64, on_comment: CommentCallback) -> Result<(), RestError> {
    #[derive(Deserialize)]
    struct ApprovalsJson {
        #[serde(default)]
        approved_by: Vec<ReviewerJson>,
    }

    #[derive(Deserialize)]
    struct ReviewerJson {
        user: Option<AccountJson>,
        state: Option<String>,
    }

    let approvals: ApprovalsJson = client.get(&format!("merge_requests/{number}/approvals"), API_SCOPE)?;
    for approver in approvals.approved_by {
        on_comment(build_verdict(approver.user, Verdict::Approved))?;
    }

    let reviewers: Option<Vec<ReviewerJson>> =
        client.get_optional(&format!("merge_requests/{number}/reviewers"), API_SCOPE)?;
    for reviewer in reviewers.into_iter().flatten() {
        if reviewer.state.as_deref() == Some("requested_changes") {
            on_comment(build_verdict(reviewer.user, Verdict::ChangesRequested))?;
        }
    }
    Ok(())
}

fn build_verdict(account: Option<AccountJson>, verdict: Verdict) -> RawComment {
    let author = to_user(account);

    RawComment {
        id: format!("review-{}", author.id),
        author,
        created_at: String::new(),
        body: String::new(),
        location: CommentLocation::Review { verdict, is_stale: false },
        is_confidential: false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn parse_position(position: Value) -> ThreadPosition {
        from_value::<PositionJson>(position).unwrap().to_position(None)
    }

    #[test]
    fn only_system_notes_about_edits_name_field() {
        for (system_note, expected) in [
            ("changed the description", Some(EditedField::Body)),
            ("<p>changed title from <code>a</code> to <code>b</code></p>", Some(EditedField::Title)),
            ("added 1 commit\n\n* changed the description", None),
        ] {
            assert_eq!(parse_edited_field(system_note), expected, "{system_note}");
        }
    }

    #[test]
    fn removed_line_has_old_path_and_number() {
        let position =
            parse_position(json!({"old_path": "old.rs", "new_path": "new.rs", "old_line": 7, "new_line": null}));
        assert_eq!(
            (position.path.as_deref(), position.lines, position.is_on_old_side),
            (Some("old.rs"), Some(7..=7), true)
        );
    }

    #[test]
    fn line_range_ends_at_current_line() {
        let range = json!({"start": {"new_line": 2}, "end": {"new_line": 4}});
        assert_eq!(parse_position(json!({"new_line": 14, "line_range": range})).lines, Some(12..=14));
    }
}
