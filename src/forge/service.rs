//! [`Forge`]: the asynchronous interface to one Repo's forge. Each call runs on a blocking thread, under the
//! namespace's quotas.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Secret;

use super::{
    checks::CommitChecks,
    client::RepositoryClient,
    comment::NewComment,
    endpoint::{ApiEndpoint, RepoUrlParts},
    model::RawPullRequest,
    providers::get_provider,
    pull_request::UpsertPullRequest,
    repositories::RepositoryCollector,
    repository_summary::RepositorySummary,
    session::ForgeSession,
};
use crate::{
    api::{ForgeSpec, Repo},
    error::{Failure, Reason},
    git::Commit,
    policy::HostAuthorization,
    protocol::{
        CommentResponse, Issue, IssueState, PullRequest, PullRequestDetails, PullRequestSelector,
        UpsertPullRequestResponse,
    },
    remote::{Remote, RemoteContext, RestClient, Spool, TaskContext},
    util::{backoff::Backoff, fair_semaphore::Permit, markdown, text},
};

/// A write whose response was lost is assumed to have failed if it is not visible after this time.
const UNCONFIRMED_WRITE_TIMEOUT: Duration = Duration::from_secs(60);
const INITIAL_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Forge {
    remote_context: Arc<RemoteContext>,
    api_remote: Arc<Remote>,
    spec: ForgeSpec,
    repository_path: String,
    /// Selects among several open pull requests from one branch.
    preferred_base: Option<String>,
}

impl Forge {
    /// `secret` holds the credential for the API. `host_authorization` is set if that Secret belongs to a GitHost.
    pub fn new(
        remote_context: &Arc<RemoteContext>,
        repo: &Repo,
        spec: &ForgeSpec,
        secret: Option<&Secret>,
        host_authorization: Option<&HostAuthorization>,
    ) -> Result<Self, Failure> {
        let repo = match host_authorization {
            Some(authorization) => &authorization.apply_to_repo(repo),
            None => repo,
        };
        let ApiEndpoint { api_url, repository_path } = resolve_endpoint(&repo.spec.url, spec)?;
        let api_remote = Remote::from_forge_api(repo, &api_url, secret)?.with_host_authorization(host_authorization);

        Ok(Self {
            remote_context: remote_context.clone(),
            api_remote: Arc::new(api_remote),
            spec: spec.clone(),
            repository_path,
            preferred_base: None,
        })
    }

    pub fn with_preferred_base(self, preferred_base: Option<String>) -> Self {
        Self { preferred_base, ..self }
    }

    /// Fails if the repository's current path differs from the path in the Repo's URL.
    pub async fn verify_repository_name(&self) -> Result<(), Failure> {
        let get_repository = |session: &ForgeSession| {
            session.client.get_repository().map_err(|error| session.classify_error(error, "the repository"))
        };

        let repository = self.with_session(get_repository).await?;
        if !repository.path.eq_ignore_ascii_case(&self.repository_path) {
            return Err(Reason::NotPermitted.with_message("the repository has been renamed; change the Repo's URL"));
        }

        Ok(())
    }

    /// Lists all repositories of this repository's owner, sorted by their paths, which are relative to the owner.
    pub async fn list_owner_repositories(&self) -> Result<Vec<RepositorySummary>, Failure> {
        let kind = self.spec.kind;
        let (owner, _) = self.repository_path.rsplit_once('/').unwrap_or_default();
        let owner = owner.to_owned();

        // With an empty repository name, a GitHub App's token covers all of the owner's repositories.
        let owner_forge = Self { repository_path: format!("{owner}/"), ..self.clone() };
        let list_repositories = move |session: &ForgeSession| {
            let mut collector = RepositoryCollector::new(session.client, &owner);
            get_provider(kind).collect_repositories(&owner, &mut collector).map_err(|error| {
                session.classify_error(error, &format!("the list of {}'s repositories", text::escape(&owner)))
            })?;

            Ok(collector.into_repositories())
        };

        owner_forge.with_session(list_repositories).await
    }

    /// Returns the git ref at which the Repo's remote serves the head of pull request `number`.
    pub fn format_head_ref(&self, number: u64) -> String {
        get_provider(self.spec.kind).format_head_ref(number)
    }

    /// Returns the path of the CI configuration file, if the repository's settings select one.
    pub async fn get_ci_config_path(&self) -> Result<Option<String>, Failure> {
        self.with_session(|session| {
            session.api.get_ci_config_path().map_err(|error| session.classify_error(error, "the repository's settings"))
        })
        .await
    }

    pub async fn get_issue(&self, number: u64) -> Result<Issue, Failure> {
        self.with_session(move |session| session.get_issue(number)).await
    }

    /// Returns a pull request without its title and body. Its branch names are exact, and so are not sanitized.
    pub async fn get_pull_request(&self, selector: PullRequestSelector) -> Result<PullRequest, Failure> {
        let raw_pull_request = self.with_pull_request(selector, |_, raw_pull_request| Ok(raw_pull_request)).await?;

        let mut pull_request = raw_pull_request.pull_request;
        pull_request.summary.title = None;
        pull_request.summary.body = None;
        pull_request.summary.url = markdown::sanitize_incoming_line(&pull_request.summary.url);
        Ok(pull_request)
    }

    pub async fn get_pull_request_details(&self, selector: PullRequestSelector) -> Result<PullRequestDetails, Failure> {
        self.with_pull_request(selector, |session, raw_pull_request| session.get_pull_request_details(raw_pull_request))
            .await
    }

    /// Lists the checks of the pull request's latest commit. A forge's API lags behind a push, so that commit comes from
    /// `query_branch_tip`, which asks the git server.
    pub async fn list_checks<F: Future<Output = Result<Option<Commit>, Failure>>>(
        &self,
        selector: PullRequestSelector,
        query_branch_tip: impl FnOnce(String) -> F,
    ) -> Result<CommitChecks, Failure> {
        let raw_pull_request = self.with_pull_request(selector, |_, raw_pull_request| Ok(raw_pull_request)).await?;
        let PullRequest { summary, head, commit, fork, .. } = raw_pull_request.pull_request.clone();

        let follows_branch = summary.state == IssueState::Open && !fork;
        let tip_future = async { if follows_branch { query_branch_tip(head).await } else { Ok(None) } };
        let checks_future = self.with_session(move |session| session.collect_checks(&raw_pull_request));
        let (branch_tip, checks_result) = futures::future::join(tip_future, checks_future).await;

        match branch_tip? {
            Some(tip) if Some(tip) != commit => Ok(CommitChecks::from_unprocessed_push(tip)),
            _ => checks_result,
        }
    }

    pub async fn download_check_log(&self, checks: CommitChecks, check_name: String) -> Result<Spool, Failure> {
        self.with_session(move |session| {
            let mut spool = Spool::new(session.task)?;
            session.download_check_log(checks, &check_name, &mut spool)?;
            Ok(spool)
        })
        .await
    }

    /// Opens a pull request from `request.head` into `request.base`, or updates the one that is already open.
    pub async fn upsert_pull_request(&self, request: UpsertPullRequest) -> Result<UpsertPullRequestResponse, Failure> {
        self.with_write_session(move |session| session.upsert_pull_request(&request)).await
    }

    /// Posts `comment`, unless it is a retry of a comment that has been posted, or repeats the latest comment.
    pub async fn create_comment(&self, comment: NewComment) -> Result<CommentResponse, Failure> {
        let comment = Arc::new(comment);
        if let Some(age_seconds) = comment.attempt.as_ref().and_then(|attempt| attempt.unconfirmed_age_seconds) {
            let timeout = UNCONFIRMED_WRITE_TIMEOUT.saturating_sub(Duration::from_secs(age_seconds));
            self.wait_until_posted(&comment, timeout).await?;
        }

        self.with_write_session(move |session| session.create_comment(&comment)).await
    }

    /// Waits for at most `timeout` until an earlier attempt, which a slow forge may still process, has posted `comment`.
    async fn wait_until_posted(&self, comment: &Arc<NewComment>, timeout: Duration) -> Result<(), Failure> {
        let deadline = Instant::now() + timeout;
        let mut backoff = Backoff::new(INITIAL_POLL_INTERVAL, MAX_POLL_INTERVAL);

        while let Some(remaining_time) = deadline.checked_duration_since(Instant::now()) {
            let comment = comment.clone();
            if self.with_session(move |session| session.is_comment_posted(&comment)).await? {
                break;
            }
            tokio::time::sleep(backoff.next_delay().min(remaining_time)).await;
        }
        Ok(())
    }

    async fn with_pull_request<T: Send + 'static>(
        &self,
        selector: PullRequestSelector,
        job: impl FnOnce(&ForgeSession, RawPullRequest) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let preferred_base = self.preferred_base.clone();
        self.with_session(move |session| job(session, session.get_pull_request(&selector, preferred_base.as_deref())?))
            .await
    }

    /// Runs `job` after all earlier writes to this Repo have finished, so that a retry cannot overtake the original
    /// call.
    async fn with_write_session<T: Send + 'static>(
        &self,
        job: impl FnOnce(&ForgeSession) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let write_permit = self.acquire_write_permit().await;

        // The blocking thread owns the permit, because the job can outlive a caller that stops waiting.
        self.with_session(move |session| {
            let _write_permit = write_permit;
            job(session)
        })
        .await
    }

    async fn acquire_write_permit(&self) -> Permit {
        let writes = self.remote_context.quotas.forge_writes.get_or_create(self.api_remote.mirror_key.as_str());
        writes.acquire(&self.api_remote.tenant, 1).await
    }

    async fn with_session<T: Send + 'static>(
        &self,
        job: impl FnOnce(&ForgeSession) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let tenant = &self.api_remote.tenant;
        let _request_permit = self.remote_context.quotas.forge_requests.acquire(tenant, 1).await;
        let Self { api_remote, spec, repository_path, .. } = self.clone();

        let run_job = move |task: TaskContext| {
            let provider = get_provider(spec.kind);
            let client = RepositoryClient {
                rest_client: RestClient::new(&task, &api_remote, &repository_path, provider.get_password_scheme())?,
                repository_route: provider.build_repository_route(&repository_path),
                repository_path,
                page_size_parameter: provider.get_page_size_parameter(),
                metadata_permission: provider.get_metadata_permission(),
            };
            let api = provider.create_repository_api(&client);

            job(&ForgeSession { api: &*api, client: &client, spec: &spec, task: &task })
        };

        TaskContext::run_blocking(&self.remote_context, tenant, run_job).await
    }
}

/// Derives the endpoint from `repo_url`. `spec.api_url` overrides the derived API URL.
fn resolve_endpoint(repo_url: &str, spec: &ForgeSpec) -> Result<ApiEndpoint, Failure> {
    let repo_url = RepoUrlParts::parse(repo_url)?;
    let mut endpoint = get_provider(spec.kind).build_default_endpoint(&repo_url, spec.api_url.as_deref());
    if let Some(api_url) = &spec.api_url {
        endpoint.api_url = api_url.clone();
    }

    Ok(endpoint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ForgeKind::{GitHub, GitLab, Gitea};

    #[test]
    fn endpoint_is_derived_from_repo_url() {
        for (kind, repo_url, api_url, repository_path) in [
            (GitHub, "git@github.com:acme/app.git", "https://api.github.com", "acme/app"),
            (GitHub, "https://example.com:8443/acme/app", "https://example.com:8443/api/v3", "acme/app"),
            (Gitea, "https://example.com/git/acme/app.git/", "https://example.com/git/api/v1", "acme/app"),
            (GitLab, "ssh://git@example.com:2222/a/b/app.git", "https://example.com/api/v4", "a/b/app"),
        ] {
            let expected = ApiEndpoint { api_url: api_url.into(), repository_path: repository_path.into() };
            assert_eq!(resolve_endpoint(repo_url, &ForgeSpec::new(kind)), Ok(expected));
        }
    }

    #[test]
    fn gitlab_repository_path_excludes_site_path_of_configured_api_url() {
        let api_url = "https://example.com/lab/api/v4";
        let spec = ForgeSpec { api_url: Some(api_url.into()), ..ForgeSpec::new(GitLab) };
        let expected = ApiEndpoint { api_url: api_url.into(), repository_path: "a/b/app".into() };

        assert_eq!(resolve_endpoint("https://example.com/lab/a/b/app", &spec), Ok(expected));
    }
}
