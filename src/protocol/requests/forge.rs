//! The typed requests to the forge of a Run's Repo. [`ForgeRequest`] describes the effect of each.

use super::request::Request;
use crate::protocol::forge::{
    Checks, CommentAttempt, CommentResponse, ForgeRequest, Issue, PullRequestDetails, PullRequestSelector,
    UpsertPullRequestResponse,
};

/// Reads an issue with its comments.
pub struct GetIssue {
    pub number: u64,
}

impl Request for GetIssue {
    type Message = ForgeRequest;
    type Response = Issue;

    fn into_message(self) -> ForgeRequest {
        ForgeRequest::Issue(self.number)
    }
}

/// Opens or updates the pull request for the branch `head`.
pub struct ProposePullRequest {
    pub head: String,
    pub title: String,
    pub keep_title: bool,
    pub body: Option<String>,
    pub keep_body: bool,
    pub expected_body: Option<String>,
}

impl Request for ProposePullRequest {
    type Message = ForgeRequest;
    type Response = UpsertPullRequestResponse;

    fn into_message(self) -> ForgeRequest {
        let Self { head, title, keep_title, body, keep_body, expected_body } = self;
        ForgeRequest::Propose { head, title, keep_title, body, keep_body, expected_body }
    }
}

/// Reads a pull request with its reviews and comments.
pub struct GetPullRequest(pub PullRequestSelector);

impl Request for GetPullRequest {
    type Message = ForgeRequest;
    type Response = PullRequestDetails;

    fn into_message(self) -> ForgeRequest {
        ForgeRequest::View(self.0)
    }
}

/// Lists the checks of a pull request's head commit.
pub struct ListChecks(pub PullRequestSelector);

impl Request for ListChecks {
    type Message = ForgeRequest;
    type Response = Checks;

    fn into_message(self) -> ForgeRequest {
        ForgeRequest::Checks(self.0)
    }
}

/// The response is the log's size in bytes, and the log follows it.
pub struct DownloadCheckLog {
    pub pull_request: PullRequestSelector,
    pub check_name: String,
}

impl Request for DownloadCheckLog {
    type Message = ForgeRequest;
    type Response = u64;

    fn into_message(self) -> ForgeRequest {
        ForgeRequest::Log { pull_request: self.pull_request, check: self.check_name }
    }
}

/// Posts a comment, in the thread `reply_to` if that is set.
pub struct CreateComment {
    pub pull_request: PullRequestSelector,
    pub body: String,
    pub reply_to: Option<String>,
    pub attempt: CommentAttempt,
}

impl Request for CreateComment {
    type Message = ForgeRequest;
    type Response = CommentResponse;

    fn into_message(self) -> ForgeRequest {
        let Self { pull_request, body, reply_to, attempt } = self;
        ForgeRequest::Comment { pull_request, body, reply_to, attempt: Some(attempt) }
    }
}
