//! Gitea's reviews and their inline comments. Before version 29, its API has no threads, and does not say which
//! comments are outdated.

use std::collections::HashMap;

use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::permissions::{READ_REPOSITORY, WRITE_REPOSITORY};
use crate::{
    forge::{
        client::{RepositoryClient, encode_url_component, ignore_statuses},
        code_excerpt::{self, FileReader},
        model::{CommentLocation, ThreadPosition},
        provider::CommentCallback,
        providers::{
            github_compat::{AccountJson, ReviewJson},
            inline_comment::InlineCommentJson,
        },
    },
    git::Commit,
    protocol::PullRequest,
    remote::RestError,
};

/// An inline comment of a review.
#[derive(Deserialize)]
struct ReviewCommentJson {
    #[serde(flatten)]
    shared: InlineCommentJson,
    /// 0 if the comment is on the old side of the diff.
    #[serde(rename = "position")]
    new_line: u64,
    /// 0 if the comment is on the new side of the diff.
    #[serde(rename = "original_position")]
    old_line: u64,
    /// On the new side, the commit that had last changed the line.
    #[serde(default)]
    commit_id: String,
    #[serde(default)]
    html_url: String,
    /// The user who resolved the thread.
    resolver: Option<AccountJson>,
}

/// A thread consists of all comments on one version of one line, from any review.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ThreadKey {
    path: Option<String>,
    new_line: u64,
    old_line: u64,
    line_commit: String,
}

impl ReviewCommentJson {
    fn is_on_old_side(&self) -> bool {
        self.new_line == 0
    }

    fn to_thread_key(&self) -> ThreadKey {
        let line_commit = if self.is_on_old_side() { String::new() } else { self.commit_id.clone() };
        ThreadKey { path: self.shared.path.clone(), new_line: self.new_line, old_line: self.old_line, line_commit }
    }
}

pub fn for_each_review_and_inline_comment(
    client: &RepositoryClient,
    pull_request: &PullRequest,
    on_comment: CommentCallback,
) -> Result<(), RestError> {
    let reviews_route = format!("pulls/{}/reviews", pull_request.summary.number);
    let mut files = FileReader::new(client, READ_REPOSITORY);
    let mut threads = HashMap::new();

    client.for_each_item(&reviews_route, READ_REPOSITORY, |review: ReviewJson| {
        let reviewed_commit = review.get_commit();
        let mut inline_comments: Vec<ReviewCommentJson> = Vec::new();
        if review.comments_count > 0 && review.state != "PENDING" {
            inline_comments =
                client.get(&format!("{reviews_route}/{}/comments", review.comment.id), READ_REPOSITORY)?;
            inline_comments.sort_by_key(|inline_comment| inline_comment.shared.comment.id);
        }

        if let Some(comment) = review.into_raw_comment(pull_request.commit) {
            on_comment(comment)?;
        }
        for inline_comment in inline_comments {
            let position = if inline_comment.shared.side.is_some() {
                ThreadPosition {
                    is_resolved: Some(inline_comment.resolver.is_some()),
                    ..inline_comment.shared.to_position()
                }
            } else {
                let infer_position =
                    || build_position(&inline_comment, reviewed_commit, pull_request.commit, &mut files);
                threads.entry(inline_comment.to_thread_key()).or_insert_with(infer_position).clone()
            };
            on_comment(inline_comment.shared.comment.into_raw_comment(CommentLocation::Thread(position)))?;
        }
        Ok(())
    })
}

/// Describes the thread that starts with `first_comment`. It is outdated if the head commit has other code on its line.
fn build_position(
    first_comment: &ReviewCommentJson,
    reviewed_commit: Option<Commit>,
    head_commit: Option<Commit>,
    files: &mut FileReader,
) -> ThreadPosition {
    let line = first_comment.new_line.max(first_comment.old_line);
    let lines = line..=line;
    let path = first_comment.shared.path.as_deref().unwrap_or_default();
    let is_on_old_side = first_comment.is_on_old_side();

    // Returns `None` if the file cannot be read, and an empty excerpt if the file does not have the line.
    let mut read_excerpt = |commit: Option<Commit>| {
        let encoded_path: Vec<_> = path.split('/').map(encode_url_component).collect();
        let has_dot_segment = path.split('/').any(|segment| matches!(segment, "." | ".."));
        if is_on_old_side || has_dot_segment {
            return None;
        }

        let content = files.read_file(&format!("raw/{}?ref={}", encoded_path.join("/"), commit?))?;
        Some(code_excerpt::extract_from_file(content, &lines).unwrap_or_default())
    };

    // A comment on a line outside the diff has no hunk.
    let code = code_excerpt::extract_from_hunk(&first_comment.shared.diff_hunk, &lines)
        .or_else(|| read_excerpt(reviewed_commit).filter(|excerpt| !excerpt.is_empty()));
    let current_code = if reviewed_commit == head_commit { None } else { read_excerpt(head_commit) };
    let is_outdated = match (&code, &current_code) {
        (Some(code), Some(current_code)) => get_last_line(code) != get_last_line(current_code),
        _ => false,
    };

    ThreadPosition {
        id: first_comment.shared.comment.id.to_string(),
        path: Some(path.into()),
        lines: Some(lines),
        is_on_old_side,
        is_outdated,
        is_resolved: Some(first_comment.resolver.is_some()),
        code,
        commit: reviewed_commit,
        url: first_comment.html_url.clone(),
    }
}

/// Returns the last line of `excerpt`, without the diff's prefix.
fn get_last_line(excerpt: &str) -> Option<&str> {
    excerpt.lines().last()?.get(1..)
}

pub fn create_reply(
    client: &RepositoryClient,
    number: u64,
    thread: &ThreadPosition,
    body: &str,
) -> Result<(), RestError> {
    // Only Gitea 1.27 and later have this route.
    let replies_route = format!("pulls/{number}/comments/{}/replies", thread.id);
    let result = client.send::<IgnoredAny>(Method::POST, &replies_route, WRITE_REPOSITORY, json!({"body": body}));

    if ignore_statuses(result, &[404, 405])?.is_none() {
        let route = format!("pulls/{number}/reviews");
        client.send::<IgnoredAny>(Method::POST, &route, WRITE_REPOSITORY, build_reply_review(thread, body))?;
    }
    Ok(())
}

/// Returns a review with one inline comment on the line of `thread`, which Gitea displays as a reply. Gitea displays
/// the line's current code with the reply, so a reply in an outdated thread links to the thread.
fn build_reply_review(thread: &ThreadPosition, body: &str) -> Value {
    let line_field = if thread.is_on_old_side { "old_position" } else { "new_position" };
    let line = thread.lines.as_ref().map(|lines| *lines.end());
    let body = if thread.is_outdated { format!("In reply to <{}>:\n\n{body}", thread.url) } else { body.into() };

    json!({"event": "COMMENT", "commit_id": thread.commit, "comments": [{"path": thread.path, "body": body, line_field: line}]})
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn build_key(new_line: u64, old_line: u64, commit_id: &str) -> ThreadKey {
        let comment = json!({
            "id": 1, "path": "main.rs", "position": new_line, "original_position": old_line, "commit_id": commit_id,
        });
        from_value::<ReviewCommentJson>(comment).unwrap().to_thread_key()
    }

    #[test]
    fn comments_on_other_side_or_version_of_line_are_in_other_thread() {
        assert_ne!(build_key(5, 0, "a"), build_key(0, 5, "a"));
        assert_ne!(build_key(5, 0, "a"), build_key(5, 0, "b"));
    }

    #[test]
    fn comments_on_removed_line_share_thread_across_commits() {
        assert_eq!(build_key(0, 5, "a"), build_key(0, 5, "b"));
    }

    #[test]
    fn reply_to_removed_line_uses_old_position() {
        let thread = ThreadPosition {
            path: Some("main.rs".into()),
            lines: Some(5..=5),
            is_on_old_side: true,
            ..Default::default()
        };
        let expected = json!([{"path": "main.rs", "body": "Done", "old_position": 5}]);

        assert_eq!(build_reply_review(&thread, "Done")["comments"], expected);
    }
}
