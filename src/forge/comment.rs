//! Posts each intended comment once.
//!
//! No forge supports an idempotency key, so each comment ends with an HTML comment that has two hashes. A retry finds
//! its comment by the hash of its idempotency key. A repeated command finds its comment by the hash of the content.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{
    model::{CommentLocation, RawComment, ThreadPosition},
    provider::CommentScope,
    session::{ForgeSession, RepositoryFeature, is_outcome_unknown},
};
use crate::{
    error::{Failure, Reason},
    protocol::{CommentAttempt, CommentResponse, PullRequest},
    util::{
        hash::{compute_fingerprint, encode_hex},
        markdown, text,
    },
};

/// After this time, the same text is a new comment even if nothing has happened on the pull request.
const REPEAT_WINDOW: SignedDuration = SignedDuration::from_mins(10);
const MAX_ERROR_BYTES: usize = 300;

pub struct NewComment {
    pub pull_request: PullRequest,
    pub run_id: String,
    pub body: String,
    /// The id of a thread, or of a comment in a thread.
    pub reply_to: Option<String>,
    pub attempt: Option<CommentAttempt>,
}

struct Marker {
    /// Covers the head commit too, so the same text after a push is a new comment.
    content_hash: String,
    key_hash: String,
}

/// What the search for a marker keeps of each comment.
struct ListedComment {
    id: String,
    created_at: Option<Timestamp>,
    thread: Option<ThreadPosition>,
    is_top_level: bool,
    has_same_content: bool,
    has_same_key: bool,
}

impl Marker {
    fn new(comment: &NewComment) -> Self {
        let compute_hash =
            |parts: &[&str]| encode_hex(&compute_fingerprint(parts.iter().map(|part| part.as_bytes()))[..12]);
        let NewComment { pull_request, run_id, body, reply_to, attempt } = comment;
        let reply_to = reply_to.as_deref().unwrap_or_default();
        let commit = pull_request.commit.map_or_default(|commit| commit.to_string());
        let pushed_commit = attempt.as_ref().and_then(|attempt| attempt.last_pushed_commit);
        let pushed_commit = pushed_commit.map_or_default(|commit| commit.to_string());
        let idempotency_key = attempt.as_ref().map_or("", |attempt| &attempt.idempotency_key);

        Self {
            content_hash: compute_hash(&["content", run_id, reply_to, body, &commit, &pushed_commit]),
            key_hash: compute_hash(&["key", run_id, reply_to, body, idempotency_key]),
        }
    }

    fn match_comment(&self, comment: RawComment) -> ListedComment {
        ListedComment {
            created_at: comment.created_at.parse().ok(),
            is_top_level: matches!(comment.location, CommentLocation::TopLevel),
            has_same_content: comment.body.contains(&self.content_hash),
            has_same_key: comment.body.contains(&self.key_hash),
            thread: if let CommentLocation::Thread(thread) = comment.location { Some(thread) } else { None },
            id: comment.id,
        }
    }
}

impl ForgeSession<'_> {
    /// Returns true if an attempt with the idempotency key of `comment` has posted it.
    pub fn is_comment_posted(&self, comment: &NewComment) -> Result<bool, Failure> {
        let comments = self.list_comments(comment, get_comment_scope(comment))?;
        Ok(comments.iter().any(|listed| listed.has_same_key))
    }

    /// Posts `comment`, unless an earlier attempt has posted it, or it only repeats the latest comment.
    pub fn create_comment(&self, comment: &NewComment) -> Result<CommentResponse, Failure> {
        let number = comment.pull_request.summary.number;
        let body = markdown::sanitize_outgoing(&comment.body);
        let build_response = |created| CommentResponse { number, created, truncated: body.is_truncated };

        let comments = self.list_comments(comment, get_comment_scope(comment))?;
        let thread = comment.reply_to.as_deref().map(|id| find_thread(&comments, id, number)).transpose()?;
        if comments.iter().any(|listed| listed.has_same_key) || self.is_repeat(comment, &comments, thread)? {
            return Ok(build_response(false));
        }

        let Marker { content_hash, key_hash } = Marker::new(comment);
        let marked_body = format!("{}\n\n<!-- vitrine:{content_hash} {key_hash} -->", body.text);
        match self.api.create_comment(number, &marked_body, thread) {
            Ok(()) => Ok(build_response(true)),
            Err(error) if !is_outcome_unknown(&error) => {
                Err(self.classify_feature_error(error, "a comment", RepositoryFeature::PullRequestWrites))
            }
            Err(_) if self.is_comment_posted(comment) == Ok(true) => Ok(build_response(true)),
            Err(error) => {
                let mut failure = self.classify_error(error, "a comment");
                failure
                    .message
                    .push_str("; the forge may still post the comment, and the same command posts it at most once");
                Err(failure)
            }
        }
    }

    /// Returns true if the latest comment in `thread`, or at the top level, is a recent copy of `comment`.
    fn is_repeat(
        &self,
        comment: &NewComment,
        comments: &[ListedComment],
        thread: Option<&ThreadPosition>,
    ) -> Result<bool, Failure> {
        let Some(posted_at) = find_recent_copy(comments, thread, Timestamp::now()) else { return Ok(false) };
        if thread.is_some() {
            return Ok(true);
        }

        // A top-level comment can also be the response to a later review.
        let all_comments = self.list_comments(comment, CommentScope::All)?;
        Ok(all_comments.iter().all(|listed| listed.created_at <= Some(posted_at)))
    }

    fn list_comments(&self, comment: &NewComment, scope: CommentScope) -> Result<Vec<ListedComment>, Failure> {
        let marker = Marker::new(comment);
        let mut comments = Vec::new();

        let result = self.api.for_each_pull_request_comment(&comment.pull_request, scope, &mut |raw_comment| {
            comments.push(marker.match_comment(raw_comment));
            Ok(())
        });
        result.map_err(|error| self.classify_error(error, "the list of comments"))?;

        Ok(comments)
    }
}

fn get_comment_scope(comment: &NewComment) -> CommentScope {
    if comment.reply_to.is_some() { CommentScope::All } else { CommentScope::TopLevel }
}

/// Returns the thread that has the id `id`, or that contains the comment with that id.
fn find_thread<'a>(comments: &'a [ListedComment], id: &str, number: u64) -> Result<&'a ThreadPosition, Failure> {
    let thread =
        comments.iter().find_map(|listed| listed.thread.as_ref().filter(|thread| thread.id == id || listed.id == id));

    thread.ok_or_else(|| {
        let message =
            format!("pull request {number} has no thread `{}`; `vitrine pr view` lists the ids", text::escape(id));
        Reason::NotOnForge.with_message(text::truncate(message, MAX_ERROR_BYTES))
    })
}

/// Returns the time of the latest comment in `thread`, or at the top level, if it has the same content and is recent.
fn find_recent_copy(comments: &[ListedComment], thread: Option<&ThreadPosition>, now: Timestamp) -> Option<Timestamp> {
    let is_in_conversation = |listed: &&ListedComment| match thread {
        Some(thread) => listed.thread.as_ref().is_some_and(|listed_thread| listed_thread.id == thread.id),
        None => listed.is_top_level,
    };
    let latest = comments.iter().filter(is_in_conversation).max_by_key(|listed| listed.created_at)?;

    let posted_at = latest.created_at.unwrap_or(now);
    (latest.has_same_content && now.duration_since(posted_at) < REPEAT_WINDOW).then_some(posted_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_comment(minute: i64, has_same_content: bool) -> ListedComment {
        let created_at = Timestamp::from_second(minute * 60).ok();
        ListedComment {
            id: "1".into(),
            created_at,
            thread: None,
            is_top_level: true,
            has_same_content,
            has_same_key: false,
        }
    }

    fn has_recent_copy(comments: &[ListedComment], minute: i64) -> bool {
        find_recent_copy(comments, None, Timestamp::from_second(minute * 60).unwrap()).is_some()
    }

    #[test]
    fn copy_counts_only_within_repeat_window() {
        assert!(has_recent_copy(&[create_comment(0, true)], 9));
        assert!(!has_recent_copy(&[create_comment(0, true)], 10));
    }

    #[test]
    fn copy_counts_only_if_it_is_latest_comment() {
        assert!(has_recent_copy(&[create_comment(0, false), create_comment(0, true)], 1));
        assert!(!has_recent_copy(&[create_comment(0, true), create_comment(0, false)], 1));
    }
}
