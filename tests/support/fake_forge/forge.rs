//! The `Forge` trait, with which a test sets up and inspects a repository on any kind of forge.

use serde_json::Value;

/// One private repository on a forge. The methods perform the actions of users other than the Run under test.
pub trait Forge {
    fn kind(&self) -> ForgeKind;

    fn get_repo_url(&self) -> String;

    /// Returns the data of a Secret with a token of `ForgeUser::Bot`, which is valid for git and for the API.
    fn create_secret(&self) -> Value;

    /// Like `create_secret`, but the token lacks `permission`.
    fn create_secret_without_permission(&self, permission: ForgePermission) -> Value;

    /// Commits one file to `branch`, which is created from `main` if it does not exist. Returns the commit ID.
    fn commit_file(&self, branch: &str, path: &str, content: &str) -> String;

    fn get_branch_tip(&self, branch: &str) -> Option<String>;

    /// Returns the number of the new issue.
    fn open_issue(&self, author: ForgeUser, title: &str, body: &str) -> u64;

    fn comment_on_issue(&self, number: u64, author: ForgeUser, body: &str);

    /// Opens a pull request as `ForgeUser::Member`, and returns its number.
    fn open_pull_request(&self, head_branch: &str, base_branch: &str) -> u64;

    fn comment_on_pull_request(&self, number: u64, author: ForgeUser, body: &str);

    /// Starts a review thread on the first line of the file at `path`.
    fn start_review_thread(&self, number: u64, author: ForgeUser, path: &str, body: &str);

    /// Approves the pull request as `ForgeUser::Member`.
    fn approve_pull_request(&self, number: u64);

    /// Requests changes as `ForgeUser::Member`.
    fn request_changes(&self, number: u64);

    fn disable_issues_and_pull_requests(&self);

    /// Merges the pull request without deleting its head branch.
    fn merge_pull_request(&self, number: u64);

    /// Sets a commit status, as an external CI system does.
    fn set_commit_status(&self, commit: &str, name: &str, outcome: CheckOutcome);

    /// Returns all pull requests, oldest first.
    fn list_pull_requests(&self) -> Vec<PullRequestSummary>;

    /// Returns the stored body of each comment that the bot posted on the pull request, including review comments.
    fn list_bot_comments(&self, number: u64) -> Vec<String>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ForgeKind {
    GitHub,
    GitLab,
    Gitea,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ForgeUser {
    /// The user whose token a Run uses. Has write access, and is not an administrator.
    Bot,
    /// A user with write access.
    Member,
    /// A user with read-only access.
    ReadOnlyUser,
    /// The bot account of the GitHub App.
    App,
}

impl ForgeUser {
    pub(super) const ALL: [Self; 4] = [Self::Bot, Self::Member, Self::ReadOnlyUser, Self::App];

    pub fn login(self) -> &'static str {
        match self {
            Self::Bot => "bot",
            Self::Member => "member",
            Self::ReadOnlyUser => "outsider",
            Self::App => "acme-agent[bot]",
        }
    }

    pub(super) fn id(self) -> u64 {
        100 + self as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ForgePermission {
    /// A token that lacks this permission can still push.
    ReadIssues,
    ReadChecks,
    OpenPullRequests,
    Comment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckOutcome {
    Passed,
    Failed,
    Pending,
    /// Waits for a person: a workflow run that needs approval, or a blocking manual job.
    Blocked,
}

impl CheckOutcome {
    /// Returns the `state` of a commit status in the GitHub and Gitea APIs.
    pub(super) fn as_commit_status(self) -> &'static str {
        match self {
            Self::Passed => "success",
            Self::Failed => "failure",
            Self::Pending | Self::Blocked => "pending",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PullRequestSummary {
    pub number: u64,
    pub url: String,
    /// The title without a draft prefix such as `Draft:` or `WIP:`.
    pub title: String,
    pub body: String,
    pub head_branch: String,
    pub base_branch: String,
    pub is_draft: bool,
    pub is_open: bool,
}
