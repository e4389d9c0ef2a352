//! The requests that a Run may send to its Repo's forge, and their responses.
//!
//! All text in a response was written by third parties, and has been sanitized.

use serde::{Deserialize, Serialize};

use crate::git::Commit;

/// There is deliberately no request that merges, approves, closes or labels.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ForgeRequest {
    /// Reads the issue with this number. The response is an [`Issue`].
    Issue(u64),
    /// Opens or updates the pull request for the branch `head`. If `keep_title` is true, an existing pull request keeps
    /// its title, and likewise for `keep_body`. The response is an [`UpsertPullRequestResponse`].
    Propose {
        head: String,
        title: String,
        keep_title: bool,
        body: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keep_body: bool,
        /// If set, an existing pull request keeps its body unless that is still this text.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        expected_body: Option<String>,
    },
    /// Reads a pull request with its reviews and comments. The response is a [`PullRequestDetails`].
    View(PullRequestSelector),
    /// Lists the checks of a pull request's head commit. The response is a [`Checks`].
    Checks(PullRequestSelector),
    /// Downloads the log of the check named `check`. The response is the log's length, and its bytes follow.
    Log {
        #[serde(rename = "of")]
        pull_request: PullRequestSelector,
        check: String,
    },
    /// Posts a comment, in the thread `reply_to` if that is set. The response is a [`CommentResponse`].
    Comment {
        #[serde(rename = "on")]
        pull_request: PullRequestSelector,
        body: String,
        reply_to: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        attempt: Option<CommentAttempt>,
    },
}

/// Distinguishes the retry of a comment from a new comment with the same text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommentAttempt {
    /// The same for all attempts to post one comment.
    pub idempotency_key: String,
    /// The age of an earlier attempt whose outcome is unknown. `None` for the first attempt.
    pub unconfirmed_age_seconds: Option<u64>,
    /// The commit that the Run pushed last, which the forge's API may not have noticed yet.
    pub last_pushed_commit: Option<Commit>,
}

/// Identifies a pull request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PullRequestSelector {
    Number(u64),
    /// The open pull request whose head is this branch of the Repo.
    From(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comment {
    pub id: String,
    pub author: String,
    #[serde(rename = "at")]
    pub created_at: String,
    pub body: String,
}

/// The number of comments that a response does not include, by cause.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HiddenCommentCounts {
    /// Comments and descriptions that are confidential, or whose authors are not trusted.
    pub withheld: u64,
    /// One sentence for each cause of `withheld`, with its remedy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld_reasons: Vec<String>,
    /// The oldest comments, which exceeded the size limit of the response.
    pub omitted: u64,
}

/// The fields that issues and pull requests have in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssueSummary {
    pub number: u64,
    pub url: String,
    pub state: IssueState,
    pub author: String,
    /// `title` and `body` are `None` if they are withheld.
    pub title: Option<String>,
    pub body: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IssueState {
    Open,
    Closed,
    Merged,
}

impl IssueState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Closed => "closed",
            Self::Merged => "merged",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Issue {
    #[serde(flatten)]
    pub summary: IssueSummary,
    pub comments: Vec<Comment>,
    #[serde(flatten)]
    pub hidden_counts: HiddenCommentCounts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullRequest {
    #[serde(flatten)]
    pub summary: IssueSummary,
    pub draft: bool,
    /// The source branch.
    pub head: String,
    /// The target branch.
    pub base: String,
    /// The tip of `head`.
    pub commit: Option<Commit>,
    /// True if `head` is not a branch of the repository: it is in a fork, or it was pushed to Gitea's `refs/for/`.
    pub fork: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullRequestDetails {
    #[serde(flatten)]
    pub pull_request: PullRequest,
    pub reviews: Vec<Review>,
    pub threads: Vec<ReviewThread>,
    pub comments: Vec<Comment>,
    #[serde(flatten)]
    pub hidden_counts: HiddenCommentCounts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Review {
    #[serde(flatten)]
    pub comment: Comment,
    /// The review's state, such as approved or changes requested.
    pub verdict: String,
    /// True if a later review by the same author has replaced the verdict.
    #[serde(default)]
    pub superseded: bool,
    /// True if the pull request has changed since the review.
    #[serde(default)]
    pub stale: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewThread {
    pub id: String,
    /// The escaped path of the file under discussion. `None` if the thread is not attached to a file.
    pub path: Option<String>,
    /// The last line under discussion. If the thread is outdated, the number refers to an earlier commit.
    pub line: Option<u64>,
    /// The first line under discussion, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_line: Option<u64>,
    /// True if `line` is in the base's version of the file.
    #[serde(default)]
    pub on_old_side: bool,
    /// True if a later commit has changed the code under discussion.
    #[serde(default)]
    pub outdated: bool,
    /// The code under discussion as the reviewer saw it, ending at `line`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// `None` if the thread's resolution state could not be read.
    pub resolved: Option<bool>,
    pub comments: Vec<Comment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checks {
    pub commit: Commit,
    pub checks: Vec<Check>,
    /// The number of checks that exceeded the size limit of the response.
    #[serde(default)]
    pub omitted: usize,
    /// One error message for each kind of check that could not be read, and so is missing from `checks`.
    #[serde(rename = "unreadable")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub state: CheckState,
    /// True if the check stays pending until someone acts, for example by approving it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blocked: bool,
    pub summary: String,
    pub url: String,
}

/// The variants are in display order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CheckState {
    Failed,
    Pending,
    Passed,
    Skipped,
}

impl CheckState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Pending => "pending",
            Self::Passed => "passed",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpsertPullRequestResponse {
    pub number: u64,
    pub url: String,
    pub draft: bool,
    /// False if an existing pull request was updated.
    pub created: bool,
    /// True if the title or the body exceeded its size limit.
    #[serde(default)]
    pub truncated: bool,
    /// True if the body was kept because it differs from the request's `expected_body`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub conflict: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommentResponse {
    /// The number of the pull request.
    pub number: u64,
    /// False if this Run had already posted the same comment.
    pub created: bool,
    /// True if the body exceeded its size limit.
    #[serde(default)]
    pub truncated: bool,
}
