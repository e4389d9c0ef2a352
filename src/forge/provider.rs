//! The traits that each forge kind implements. No method has a default, so the compiler lists everything that a new
//! kind must define.

use super::{
    client::RepositoryClient,
    endpoint::{ApiEndpoint, RepoUrlParts},
    model::{
        CheckListResult, LogLocation, NewPullRequest, PullRequestUpdate, RawCheck, RawComment, RawIssue,
        RawPullRequest, ThreadPosition, User, WriteAccess,
    },
    repositories::RepositoryCollector,
};
use crate::{
    git::Commit,
    protocol::PullRequest,
    remote::{ApiPermission, PasswordScheme, RestError},
};

/// The conventions of one forge kind.
pub trait ForgeProvider {
    /// Returns the default API URL for `repo_url`, and the repository's path in that API. `configured_api_url` is the
    /// value of `forge.apiURL`, which the caller uses instead of the default.
    fn build_default_endpoint(&self, repo_url: &RepoUrlParts, configured_api_url: Option<&str>) -> ApiEndpoint;

    /// Returns the route of the repository at `repository_path`, such as `repos/acme/app`.
    fn build_repository_route(&self, repository_path: &str) -> String;

    /// Returns the query parameter that requests the largest page size, such as `per_page=100`.
    fn get_page_size_parameter(&self) -> &'static str;

    fn get_password_scheme(&self) -> PasswordScheme;

    /// Returns the permission that is required to read a repository's name.
    fn get_metadata_permission(&self) -> ApiPermission;

    /// Returns the git ref at which the forge serves the head of pull request `number`.
    fn format_head_ref(&self, number: u64) -> String;

    /// Adds all repositories of `owner`, which is an organization, a group or a user, to `collector`.
    fn collect_repositories(&self, owner: &str, collector: &mut RepositoryCollector) -> Result<(), RestError>;

    fn create_repository_api<'a>(&self, client: &'a RepositoryClient) -> Box<dyn RepositoryApi + 'a>;
}

/// Selects the comments of a pull request to list.
#[derive(Clone, Copy, PartialEq)]
pub enum CommentScope {
    /// At least the top-level comments.
    TopLevel,
    /// Top-level comments, reviews and review threads.
    All,
}

/// Receives one comment. An error stops the listing.
pub type CommentCallback<'a> = &'a mut dyn FnMut(RawComment) -> Result<(), RestError>;

/// The API calls for one repository.
pub trait RepositoryApi {
    fn get_write_access(&self, user: &User) -> Result<WriteAccess, RestError>;

    fn get_issue(&self, number: u64) -> Result<RawIssue, RestError>;

    fn for_each_issue_comment(&self, number: u64, on_comment: CommentCallback) -> Result<(), RestError>;

    fn get_pull_request(&self, number: u64) -> Result<RawPullRequest, RestError>;

    /// Returns the open pull requests from the repository's own branch `head`, one for each base branch. Ignores pull
    /// requests from forks.
    fn list_open_pull_requests(&self, head: &str) -> Result<Vec<RawPullRequest>, RestError>;

    fn create_pull_request(&self, new_pull_request: &NewPullRequest) -> Result<RawPullRequest, RestError>;

    /// Returns true if `error`, from creating a pull request, says that the head branch does not exist.
    fn is_missing_head_error(&self, error: &RestError) -> bool;

    /// Applies `update` to `current`, without changing whether it is a draft.
    fn update_pull_request(
        &self,
        current: &RawPullRequest,
        update: &PullRequestUpdate,
    ) -> Result<RawPullRequest, RestError>;

    fn for_each_pull_request_comment(
        &self,
        pull_request: &PullRequest,
        scope: CommentScope,
        on_comment: CommentCallback,
    ) -> Result<(), RestError>;

    /// Replies in `thread`, or adds a top-level comment if `thread` is `None`.
    fn create_comment(&self, number: u64, body: &str, thread: Option<&ThreadPosition>) -> Result<(), RestError>;

    /// Lists each kind of check for `commit`, which is the head of `pull_request`.
    fn list_checks(&self, pull_request: &RawPullRequest, commit: Commit) -> Vec<CheckListResult>;

    /// Returns `None` if the forge has no log for `check`.
    fn find_log(&self, commit: Commit, check: RawCheck) -> Result<Option<LogLocation>, RestError>;

    /// Returns the path of the CI configuration file, if the repository's settings select one.
    fn get_ci_config_path(&self) -> Result<Option<String>, RestError>;
}
