//! Keeps one open pull request for each pair of head branch and base branch.
//!
//! A forge refuses a second pull request for the same pair, so a creation can be repeated safely.

use std::time::{Duration, Instant};

use super::{
    model::{NewPullRequest, PullRequestUpdate, RawPullRequest},
    session::{ForgeSession, RepositoryFeature, is_outcome_unknown},
};
use crate::{
    error::Failure,
    protocol::UpsertPullRequestResponse,
    remote::RestError,
    util::{backoff::Backoff, markdown},
};

/// GitLab's API can take over half a minute to notice a pushed branch.
const BRANCH_LAG_TIMEOUT: Duration = Duration::from_secs(60);
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

pub struct UpsertPullRequest {
    pub head: String,
    pub base: String,
    pub title: String,
    /// If true, a pull request that is already open keeps its title.
    pub keep_title: bool,
    /// If `None`, a pull request that is already open keeps its body.
    pub body: Option<String>,
    /// If true, a pull request that is already open keeps its body.
    pub keep_body: bool,
    /// If set, a pull request that is already open keeps its body unless that is still this text.
    pub expected_body: Option<String>,
}

enum UpsertOutcome {
    Created(RawPullRequest),
    /// The pull request was already open, and may have been updated.
    Existing(RawPullRequest),
}

impl ForgeSession<'_> {
    pub fn upsert_pull_request(&self, request: &UpsertPullRequest) -> Result<UpsertPullRequestResponse, Failure> {
        let title = markdown::sanitize_outgoing_title(&request.title);
        let body = markdown::sanitize_outgoing(request.body.as_deref().unwrap_or_default());
        let new_pull_request = NewPullRequest {
            head: &request.head,
            base: &request.base,
            title: &title.text,
            body: &body.text,
            is_draft: self.spec.draft.unwrap_or(true),
        };
        let mut update = PullRequestUpdate {
            title: (!request.keep_title).then_some(&*title.text),
            body: (request.body.is_some() && !request.keep_body).then_some(&*body.text),
        };

        let classify_error =
            |error| self.classify_feature_error(error, "a pull request", RepositoryFeature::PullRequestWrites);
        let mut outcome = self.find_or_create_pull_request(&new_pull_request).map_err(classify_error)?;
        let mut conflict = false;

        if let UpsertOutcome::Existing(existing) = &mut outcome {
            conflict = request.expected_body.as_ref().is_some_and(|expected_body| !has_body(existing, expected_body));
            if conflict {
                update.body = None;
            }
            if update.title.is_some() || update.body.is_some() {
                *existing = self.api.update_pull_request(existing, &update).map_err(classify_error)?;
            }
        }

        let created = matches!(outcome, UpsertOutcome::Created(_));
        let (UpsertOutcome::Created(raw_pull_request) | UpsertOutcome::Existing(raw_pull_request)) = outcome;
        let pull_request = raw_pull_request.pull_request;
        let is_title_truncated = title.is_truncated && (created || update.title.is_some());
        let is_body_truncated = body.is_truncated && (created || update.body.is_some());

        Ok(UpsertPullRequestResponse {
            number: pull_request.summary.number,
            url: markdown::sanitize_incoming_line(&pull_request.summary.url),
            draft: pull_request.draft,
            created,
            truncated: is_title_truncated || is_body_truncated,
            conflict,
        })
    }

    fn find_or_create_pull_request(&self, new_pull_request: &NewPullRequest) -> Result<UpsertOutcome, RestError> {
        match self.find_open_pull_request(new_pull_request)? {
            Some(existing) => Ok(UpsertOutcome::Existing(existing)),
            None => self.create_pull_request(new_pull_request),
        }
    }

    fn find_open_pull_request(&self, branches: &NewPullRequest) -> Result<Option<RawPullRequest>, RestError> {
        let candidates = self.api.list_open_pull_requests(branches.head)?;
        Ok(candidates.into_iter().find(|candidate| candidate.pull_request.base == branches.base))
    }

    fn create_pull_request(&self, new_pull_request: &NewPullRequest) -> Result<UpsertOutcome, RestError> {
        let error = match self.create_after_branch_lag(new_pull_request) {
            Ok(pull_request) => return Ok(UpsertOutcome::Created(pull_request)),
            Err(error) => error,
        };

        // A conflict can mean that another client has just opened the pull request.
        let is_conflict = matches!(error.status_code(), Some(409 | 422));
        if !is_conflict && !is_outcome_unknown(&error) {
            return Err(error);
        }

        match self.find_open_pull_request(new_pull_request) {
            Ok(Some(pull_request)) if is_conflict => Ok(UpsertOutcome::Existing(pull_request)),
            Ok(Some(pull_request)) => Ok(UpsertOutcome::Created(pull_request)),
            Ok(None) | Err(_) => Err(error),
        }
    }

    /// Creates the pull request, and retries while the forge has not noticed the head branch.
    fn create_after_branch_lag(&self, new_pull_request: &NewPullRequest) -> Result<RawPullRequest, RestError> {
        let deadline = Instant::now() + BRANCH_LAG_TIMEOUT;
        let mut backoff = Backoff::new(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY);

        loop {
            match self.api.create_pull_request(new_pull_request) {
                Err(error) if self.api.is_missing_head_error(&error) && Instant::now() < deadline => {
                    self.task.block_on(async { tokio::time::sleep(backoff.next_delay()).await })?;
                }
                result => return result,
            }
        }
    }
}

/// Returns true if the body of `raw_pull_request` is the result of posting `posted_body`.
fn has_body(raw_pull_request: &RawPullRequest, posted_body: &str) -> bool {
    let current_body = raw_pull_request.pull_request.summary.body.as_deref().unwrap_or_default();
    current_body.trim() == markdown::sanitize_outgoing(posted_body).text.trim()
}
