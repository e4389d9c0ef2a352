//! Issues, pull requests, comments and checks in a form that is the same for all forge kinds. Their text is untrusted
//! and unmodified, and must be sanitized before it is returned to a Run.

use std::ops::RangeInclusive;

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use crate::{
    git::Commit,
    protocol::{Check, CheckState, IssueSummary, PullRequest},
    remote::{ApiPermission, RestError},
};

/// The default value stands for a deleted account, or for the unconfirmed author of a migrated text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct User {
    pub login: String,
    pub id: i64,
}

/// Whether a user may push to the repository.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteAccess {
    Granted,
    Denied,
    /// The forge does not tell the credential. `remedy` says what would let the credential find out.
    Unknown {
        remedy: &'static str,
    },
}

impl WriteAccess {
    pub fn from_is_granted(is_granted: bool) -> Self {
        if is_granted { Self::Granted } else { Self::Denied }
    }
}

pub struct RawIssue {
    pub summary: IssueSummary,
    pub author: User,
    /// True if the forge hides the issue from some of the repository's readers.
    pub is_confidential: bool,
}

pub struct RawPullRequest {
    pub pull_request: PullRequest,
    pub author: User,
    /// The time at which Gitea migrated the repository. It attributes earlier reviews to the user who migrated them.
    pub migrated_at: Option<Timestamp>,
    /// True if the forge has found that the head cannot be merged into the base.
    pub has_conflicts: bool,
    /// The pull request's latest pipeline, which may be that of an earlier commit. Only GitLab reports it.
    pub pipeline: Option<Pipeline>,
}

#[derive(Deserialize)]
pub struct Pipeline {
    pub id: u64,
    pub project_id: Option<u64>,
    pub sha: Option<String>,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub status: String,
    pub web_url: Option<String>,
    /// True if the pipeline belongs to another project, whose jobs a Run must not read.
    #[serde(skip)]
    pub is_in_other_project: bool,
}

impl RawPullRequest {
    pub fn number(&self) -> u64 {
        self.pull_request.summary.number
    }

    /// Returns true if the head is `branch` of the repository itself, and not a fork's branch with the same name.
    pub fn is_from_branch(&self, branch: &str) -> bool {
        self.pull_request.head == branch && !self.pull_request.fork
    }
}

pub struct NewPullRequest<'a> {
    pub head: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
    pub is_draft: bool,
}

/// The fields of a pull request to change. A field that is `None` keeps its value.
pub struct PullRequestUpdate<'a> {
    pub title: Option<&'a str>,
    pub body: Option<&'a str>,
}

/// A top-level comment, a review, or a comment in a review thread.
pub struct RawComment {
    pub id: String,
    pub author: User,
    /// An RFC 3339 timestamp, or empty if the forge reports none.
    pub created_at: String,
    pub body: String,
    pub location: CommentLocation,
    /// True if the forge hides the comment from some readers of its issue or pull request.
    pub is_confidential: bool,
}

pub enum CommentLocation {
    TopLevel,
    Review {
        verdict: Verdict,
        /// True if the pull request has changed since the review.
        is_stale: bool,
    },
    Thread(ThreadPosition),
    /// Not a comment, but the record that its author edited the issue or the pull request itself.
    Edit(EditedField),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Approved,
    ChangesRequested,
    Dismissed,
    Commented,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approved => "approved",
            Self::ChangesRequested => "changes requested",
            Self::Dismissed => "dismissed",
            Self::Commented => "commented",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EditedField {
    Title,
    Body,
}

/// Identifies a review thread, and the code that it refers to.
#[derive(Clone, Default)]
pub struct ThreadPosition {
    pub id: String,
    pub path: Option<String>,
    /// `None` if the thread is about a whole file, or about no file.
    pub lines: Option<RangeInclusive<u64>>,
    /// True if `lines` are on the old side of the diff.
    pub is_on_old_side: bool,
    /// True if a later commit has changed `lines`.
    pub is_outdated: bool,
    /// `None` if unknown.
    pub is_resolved: Option<bool>,
    /// The code as the reviewer saw it, up to the last of `lines`.
    pub code: Option<String>,
    /// The head commit that was reviewed. Set only by providers that need it to reply, as is `url`.
    pub commit: Option<Commit>,
    pub url: String,
}

pub struct RawCheck {
    pub check: Check,
    /// The route of the check's log, relative to the repository's route.
    pub log_route: Option<String>,
}

impl RawCheck {
    /// Returns a check that has no log, and is not blocked.
    pub fn new(name: String, state: CheckState, summary: String, url: Option<String>) -> Self {
        let check = Check { name, state, blocked: false, summary, url: url.unwrap_or_default() };
        Self { check, log_route: None }
    }

    /// Returns true if this pipeline or workflow run is failed or pending, although none of its `jobs` is. It must then
    /// be listed as a check of its own.
    pub fn has_state_missing_from(&self, jobs: &[RawCheck]) -> bool {
        let state = self.check.state;
        matches!(state, CheckState::Failed | CheckState::Pending) && jobs.iter().all(|job| job.check.state != state)
    }
}

/// The result of listing one kind of check. Each kind may require a different permission, so each can fail separately.
pub struct CheckListResult {
    /// A plural noun for error messages, such as "commit statuses".
    pub description: &'static str,
    pub result: Result<Vec<RawCheck>, RestError>,
}

/// The location of a check's log, and the permission that is required to download it.
pub struct LogLocation {
    /// Relative to the repository's route.
    pub route: String,
    pub permission: ApiPermission,
}
