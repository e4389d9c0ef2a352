//! Prepares the text of an issue or a pull request for an agent's context window. It withholds confidential text and
//! the text of untrusted authors, sanitizes the remaining text, and omits the oldest comments that exceed a size limit.

use std::collections::{BTreeMap, HashSet};

use super::{
    author_trust::{AuthorTrust, WithholdingCause},
    model::{CommentLocation, EditedField, RawComment, ThreadPosition, User, Verdict},
};
use crate::{
    protocol::{Comment, HiddenCommentCounts, IssueSummary, Review, ReviewThread},
    remote::RestError,
    util::{markdown, text},
};

const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_COMMENT_BYTES: usize = 8 << 10;
const MAX_TOTAL_COMMENT_BYTES: usize = 48 << 10;
/// The size that each comment adds to the total, in addition to its body and its thread's code.
const COMMENT_OVERHEAD_BYTES: usize = 120;
const MAX_PATH_BYTES: usize = 300;
const MAX_IDENTIFIER_CHARS: usize = 64;

/// Removes the forge's credential from a text.
pub type SecretRedactor<'a> = &'a dyn Fn(&str) -> String;

pub struct CommentFilter<'a> {
    trust: AuthorTrust<'a>,
    redact_secrets: SecretRedactor<'a>,
    /// Its title and body are sanitized last, and only if they are shown.
    summary: IssueSummary,
    /// The fields of `summary` that an untrusted user was the last to edit.
    untrusted_fields: HashSet<EditedField>,
    comments: BTreeMap<SortKey, LocatedComment>,
    total_bytes: usize,
    next_sequence_number: u64,
    omitted_count: u64,
    withheld_count: u64,
    withholding_causes: Vec<WithholdingCause>,
}

/// Orders comments from oldest to newest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortKey {
    /// A comment without a timestamp is a reviewer's current verdict. It sorts last, so that it is omitted last.
    lacks_timestamp: bool,
    created_at: String,
    sequence_number: u64,
}

struct LocatedComment {
    comment: Comment,
    location: CommentLocation,
}

pub struct FilteredConversation {
    /// Its title and body are `None` if they are withheld.
    pub summary: IssueSummary,
    pub reviews: Vec<Review>,
    pub threads: Vec<ReviewThread>,
    /// The top-level comments.
    pub comments: Vec<Comment>,
    pub hidden_counts: HiddenCommentCounts,
}

impl<'a> CommentFilter<'a> {
    /// Creates a filter for the issue or pull request `summary`, which `author` opened.
    pub fn new(
        trust: AuthorTrust<'a>,
        redact_secrets: SecretRedactor<'a>,
        summary: IssueSummary,
        author: &User,
    ) -> Result<Self, RestError> {
        let summary = IssueSummary {
            url: markdown::sanitize_incoming_line(&summary.url),
            author: sanitize_identifier(&summary.author),
            title: Some(summary.title.unwrap_or_default()),
            ..summary
        };
        let mut filter = Self {
            trust,
            redact_secrets,
            summary,
            untrusted_fields: HashSet::new(),
            comments: BTreeMap::new(),
            total_bytes: 0,
            next_sequence_number: 0,
            omitted_count: 0,
            withheld_count: 0,
            withholding_causes: Vec::new(),
        };

        if let Some(cause) = filter.trust.check_author(author)? {
            filter.withhold_summary(cause);
        }
        Ok(filter)
    }

    pub fn withhold_summary(&mut self, cause: WithholdingCause) {
        self.summary.body = None;
        if self.summary.title.take().is_some() {
            self.withheld_count += 1;
        }
        self.record_cause(cause);
    }

    /// Adds `raw_comment` unless it is withheld, and then omits the oldest comments that exceed the size limit.
    pub fn add_comment(&mut self, raw_comment: RawComment) -> Result<(), RestError> {
        let cause = if raw_comment.is_confidential {
            Some(WithholdingCause::Confidential)
        } else {
            self.trust.check_author(&raw_comment.author)?
        };

        match (&raw_comment.location, cause) {
            (CommentLocation::Edit(field), Some(_)) => _ = self.untrusted_fields.insert(*field),
            (CommentLocation::Edit(field), None) => _ = self.untrusted_fields.remove(field),
            (_, Some(cause)) => {
                self.withheld_count += 1;
                self.record_cause(cause);
            }
            (_, None) => self.insert_comment(raw_comment),
        }
        Ok(())
    }

    pub fn into_conversation(mut self) -> FilteredConversation {
        if !self.untrusted_fields.is_empty() {
            self.withhold_summary(WithholdingCause::UntrustedEditor);
        }

        if let Some(title) = &self.summary.title {
            let body = (self.redact_secrets)(self.summary.body.as_deref().unwrap_or_default());
            self.summary.title = Some(markdown::sanitize_incoming_line(&(self.redact_secrets)(title)));
            self.summary.body = Some(markdown::sanitize_incoming(&body, MAX_BODY_BYTES));
        }

        let hidden_counts = HiddenCommentCounts {
            withheld: self.withheld_count,
            withheld_reasons: self.withholding_causes.iter().map(|cause| self.describe_cause(*cause)).collect(),
            omitted: self.omitted_count,
        };
        let mut reviews = Vec::new();
        let mut threads = Vec::new();
        let mut comments = Vec::new();

        for LocatedComment { comment, location } in self.comments.into_values() {
            match location {
                CommentLocation::TopLevel => comments.push(comment),
                CommentLocation::Review { verdict, is_stale } => {
                    let review =
                        Review { comment, verdict: verdict.as_str().into(), superseded: false, stale: is_stale };
                    add_review(&mut reviews, verdict, review);
                }
                CommentLocation::Thread(position) => add_to_thread(&mut threads, position, comment),
                CommentLocation::Edit(_) => {}
            }
        }

        let reviews = reviews.into_iter().map(|(_, review)| review).collect();
        FilteredConversation { summary: self.summary, reviews, threads, comments, hidden_counts }
    }

    fn insert_comment(&mut self, raw_comment: RawComment) {
        let RawComment { id, author, created_at, body, mut location, .. } = raw_comment;
        if let CommentLocation::Thread(ThreadPosition { code: Some(code), .. }) = &mut location {
            *code = markdown::strip_invisible_chars(&(self.redact_secrets)(code));
        }

        let comment = Comment {
            id: sanitize_identifier(&id),
            author: sanitize_identifier(&author.login),
            created_at: sanitize_identifier(&created_at),
            body: markdown::sanitize_incoming(&(self.redact_secrets)(&body), MAX_COMMENT_BYTES),
        };
        let sort_key = SortKey {
            lacks_timestamp: comment.created_at.is_empty(),
            created_at: comment.created_at.clone(),
            sequence_number: self.next_sequence_number,
        };
        self.next_sequence_number += 1;

        let located_comment = LocatedComment { comment, location };
        self.total_bytes += located_comment.get_size();
        self.comments.insert(sort_key, located_comment);

        while self.total_bytes > MAX_TOTAL_COMMENT_BYTES
            && let Some((_, oldest)) = self.comments.pop_first()
        {
            self.total_bytes -= oldest.get_size();
            self.omitted_count += 1;
        }
    }

    fn record_cause(&mut self, cause: WithholdingCause) {
        if !self.withholding_causes.contains(&cause) {
            self.withholding_causes.push(cause);
        }
    }

    fn describe_cause(&self, cause: WithholdingCause) -> String {
        cause.describe(self.trust.list_unverified_logins().map(sanitize_identifier))
    }
}

impl LocatedComment {
    fn get_size(&self) -> usize {
        let code_bytes = match &self.location {
            CommentLocation::Thread(position) => position.code.as_ref().map_or(0, String::len),
            _ => 0,
        };
        self.comment.body.len() + code_bytes + COMMENT_OVERHEAD_BYTES
    }
}

/// Appends `review`. Unless it only comments, it supersedes its author's earlier approvals and requests for changes.
fn add_review(reviews: &mut Vec<(Verdict, Review)>, verdict: Verdict, review: Review) {
    if verdict != Verdict::Commented {
        for (earlier_verdict, earlier_review) in reviews.iter_mut() {
            let is_binding = matches!(earlier_verdict, Verdict::Approved | Verdict::ChangesRequested);
            earlier_review.superseded |= is_binding && earlier_review.comment.author == review.comment.author;
        }
    }
    reviews.push((verdict, review));
}

/// Appends `comment` to the thread at `position`, and creates that thread if `threads` lacks it.
fn add_to_thread(threads: &mut Vec<ReviewThread>, position: ThreadPosition, comment: Comment) {
    let thread_id = sanitize_identifier(&position.id);

    match threads.iter_mut().find(|thread| thread.id == thread_id) {
        Some(thread) => thread.comments.push(comment),
        None => threads.push(ReviewThread {
            id: thread_id,
            path: position.path.map(|path| text::truncate(text::escape(path), MAX_PATH_BYTES)),
            line: position.lines.as_ref().map(|lines| *lines.end()),
            start_line: position.lines.filter(|lines| lines.start() < lines.end()).map(|lines| *lines.start()),
            on_old_side: position.is_on_old_side,
            outdated: position.is_outdated,
            code: position.code,
            resolved: position.is_resolved,
            comments: vec![comment],
        }),
    }
}

/// Restricts a login, an id or a timestamp to safe characters, because these values are displayed without quoting.
fn sanitize_identifier(identifier: &str) -> String {
    let is_safe = |character: &char| character.is_ascii_alphanumeric() || "-_.:+[]".contains(*character);
    identifier.chars().filter(is_safe).take(MAX_IDENTIFIER_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::{ForgeKind, ForgeSpec},
        forge::model::WriteAccess,
        protocol::IssueState,
    };

    fn create_user(login: &str) -> User {
        User { login: login.into(), id: 1 }
    }

    fn create_comment(login: &str, created_at: &str, body: &str) -> RawComment {
        RawComment {
            id: "1".into(),
            author: create_user(login),
            created_at: created_at.into(),
            body: body.into(),
            location: CommentLocation::TopLevel,
            is_confidential: false,
        }
    }

    fn create_comment_at(login: &str, location: CommentLocation) -> RawComment {
        RawComment { location, ..create_comment(login, "2026", "text") }
    }

    /// Filters an issue by `author`. Each login that starts with `member` has write access, and `hunter2` is a secret.
    fn filter_issue(author: &str, comments: impl IntoIterator<Item = RawComment>) -> FilteredConversation {
        let summary = IssueSummary {
            number: 1,
            url: String::new(),
            state: IssueState::Open,
            author: author.into(),
            title: Some("title".into()),
            body: Some("body".into()),
        };
        let spec = ForgeSpec::new(ForgeKind::GitHub);
        let get_write_access = |user: &User| Ok(WriteAccess::from_is_granted(user.login.starts_with("member")));
        let redact_secrets = |text: &str| text.replace("hunter2", "(hidden)");

        let trust = AuthorTrust::new(&spec, &get_write_access);
        let mut filter = CommentFilter::new(trust, &redact_secrets, summary, &create_user(author)).unwrap();
        for comment in comments {
            filter.add_comment(comment).unwrap();
        }
        filter.into_conversation()
    }

    #[test]
    fn comments_of_non_members_and_deleted_accounts_are_withheld() {
        let issue =
            filter_issue("member", ["member", "outsider", ""].map(|login| create_comment(login, "2026", "text")));

        assert_eq!(issue.comments.iter().map(|comment| comment.author.as_str()).collect::<Vec<_>>(), ["member"]);
        assert_eq!((issue.hidden_counts.withheld, issue.hidden_counts.withheld_reasons.len()), (2, 1));
    }

    #[test]
    fn oldest_comments_are_omitted_above_size_limit() {
        let body = "x".repeat(MAX_COMMENT_BYTES);
        let timestamps = ["", "2025", "2021", "2024", "2020", "2023", "2022"];
        let issue = filter_issue("member", timestamps.map(|created_at| create_comment("member", created_at, &body)));

        let kept_timestamps: Vec<_> = issue.comments.iter().map(|comment| comment.created_at.as_str()).collect();
        assert_eq!(kept_timestamps, ["2022", "2023", "2024", "2025", ""]);
        assert_eq!(issue.hidden_counts.omitted, 2);
    }

    #[test]
    fn comment_body_is_redacted() {
        let issue = filter_issue("member", [create_comment("member", "2026", "use hunter2")]);
        assert_eq!(issue.comments[0].body, "use (hidden)");
    }

    #[test]
    fn thread_comments_are_grouped_by_thread_id() {
        let comments = ["a", "b", "a"].map(|id| {
            create_comment_at("member", CommentLocation::Thread(ThreadPosition { id: id.into(), ..Default::default() }))
        });
        let threads = filter_issue("member", comments).threads;

        let thread_sizes: Vec<_> = threads.iter().map(|thread| (thread.id.as_str(), thread.comments.len())).collect();
        assert_eq!(thread_sizes, [("a", 2), ("b", 1)]);
    }

    #[test]
    fn verdict_is_superseded_only_by_later_verdict_of_same_author() {
        let reviews = [
            ("member1", Verdict::ChangesRequested),
            ("member2", Verdict::ChangesRequested),
            ("member1", Verdict::Approved),
            ("member2", Verdict::Commented),
        ]
        .map(|(login, verdict)| create_comment_at(login, CommentLocation::Review { verdict, is_stale: false }));

        let superseded: Vec<_> =
            filter_issue("member", reviews).reviews.iter().map(|review| review.superseded).collect();
        assert_eq!(superseded, [true, false, false, false]);
    }

    #[test]
    fn summary_of_non_member_has_no_title_or_body() {
        let summary = filter_issue("outsider", []).summary;
        assert_eq!((summary.title, summary.body), (None, None));
    }

    #[test]
    fn summary_is_withheld_if_non_member_edited_it_last() {
        for (editors, expected_body) in [(["member", "outsider"], None), (["outsider", "member"], Some("body"))] {
            let edits = editors.map(|login| create_comment_at(login, CommentLocation::Edit(EditedField::Body)));
            assert_eq!(filter_issue("member", edits).summary.body.as_deref(), expected_body, "{editors:?}");
        }
    }

    #[test]
    fn sanitize_identifier_removes_whitespace_and_markup() {
        assert_eq!(sanitize_identifier("app[bot]\n# `run`"), "app[bot]run");
    }
}
