//! The provider for Gitea and Forgejo.

mod access;
mod logs;
mod permissions;
mod reviews;

use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use url::Url;

use self::{
    access::AccessResolver,
    permissions::{READ_ISSUES, READ_ORGANIZATION, READ_REPOSITORY, WRITE_ISSUES, WRITE_REPOSITORY},
};
use super::{
    draft_prefix::DraftPrefixes,
    github_compat::{self, IssueJson, PullRequestJson},
};
use crate::{
    forge::{
        client::{RepositoryClient, build_patch_body, encode_url_component},
        endpoint::{ApiEndpoint, RepoUrlParts},
        model::{
            CheckListResult, LogLocation, NewPullRequest, PullRequestUpdate, RawCheck, RawIssue, RawPullRequest,
            ThreadPosition, User, WriteAccess,
        },
        provider::{CommentCallback, CommentScope, ForgeProvider, RepositoryApi},
        repositories::RepositoryCollector,
    },
    git::Commit,
    protocol::PullRequest,
    remote::{ApiPermission, PasswordScheme, RestError},
};

const DRAFT_PREFIXES: DraftPrefixes = DraftPrefixes(&["WIP:", "[WIP]"]);

pub struct Gitea;

impl ForgeProvider for Gitea {
    fn build_default_endpoint(&self, repo_url: &RepoUrlParts, _: Option<&str>) -> ApiEndpoint {
        ApiEndpoint {
            api_url: format!("{}/api/v1", repo_url.format_site_url()),
            repository_path: repo_url.format_owner_and_name(),
        }
    }

    fn build_repository_route(&self, repository_path: &str) -> String {
        github_compat::build_repository_route(repository_path)
    }

    fn get_page_size_parameter(&self) -> &'static str {
        "limit=50"
    }

    fn get_password_scheme(&self) -> PasswordScheme {
        PasswordScheme::Basic
    }

    fn get_metadata_permission(&self) -> ApiPermission {
        READ_REPOSITORY
    }

    fn format_head_ref(&self, number: u64) -> String {
        github_compat::format_head_ref(number)
    }

    fn collect_repositories(&self, owner: &str, collector: &mut RepositoryCollector) -> Result<(), RestError> {
        let owner = encode_url_component(owner);
        let Err(organization_error) = collector.add_from_route(&format!("orgs/{owner}/repos"), READ_ORGANIZATION)
        else {
            return Ok(());
        };

        let user_route = format!("users/{owner}/repos");
        match organization_error.status_code() {
            Some(404) => collector.add_from_route(&user_route, READ_ORGANIZATION),
            // Gitea checks the token's scope before it checks whether `owner` is an organization.
            Some(403) => collector.add_from_route(&user_route, READ_ORGANIZATION).or(Err(organization_error)),
            _ => Err(organization_error),
        }
    }

    fn create_repository_api<'a>(&self, client: &'a RepositoryClient) -> Box<dyn RepositoryApi + 'a> {
        Box::new(GiteaApi { client, access: AccessResolver::new(client) })
    }
}

struct GiteaApi<'a> {
    client: &'a RepositoryClient,
    access: AccessResolver<'a>,
}

impl RepositoryApi for GiteaApi<'_> {
    fn get_write_access(&self, user: &User) -> Result<WriteAccess, RestError> {
        self.access.get_write_access(user)
    }

    fn get_issue(&self, number: u64) -> Result<RawIssue, RestError> {
        self.client.get::<IssueJson>(&format!("issues/{number}"), READ_ISSUES).map(Into::into)
    }

    fn for_each_issue_comment(&self, number: u64, on_comment: CommentCallback) -> Result<(), RestError> {
        github_compat::for_each_top_level_comment(self.client, number, READ_ISSUES, on_comment)
    }

    fn get_pull_request(&self, number: u64) -> Result<RawPullRequest, RestError> {
        self.client.get(&format!("pulls/{number}"), READ_REPOSITORY).map(to_raw_pull_request)
    }

    /// Lists all open pull requests, because `pulls/BASE/HEAD` can return a merged pull request instead of the open
    /// one.
    fn list_open_pull_requests(&self, head: &str) -> Result<Vec<RawPullRequest>, RestError> {
        let mut matches = Vec::new();

        self.client.for_each_item("pulls?state=open", READ_REPOSITORY, |candidate| {
            let candidate = to_raw_pull_request(candidate);
            if candidate.is_from_branch(head) {
                matches.push(candidate);
            }
            Ok(())
        })?;

        Ok(matches)
    }

    fn create_pull_request(&self, new_pull_request: &NewPullRequest) -> Result<RawPullRequest, RestError> {
        let NewPullRequest { head, base, title, body, is_draft } = new_pull_request;
        let title = DRAFT_PREFIXES.format_title(title, *is_draft);
        let request_body = json!({"head": head, "base": base, "title": title, "body": body});

        self.client.send(Method::POST, "pulls", WRITE_REPOSITORY, request_body).map(to_raw_pull_request)
    }

    /// Gitea records a branch before the push returns.
    fn is_missing_head_error(&self, _: &RestError) -> bool {
        false
    }

    fn update_pull_request(
        &self,
        current: &RawPullRequest,
        update: &PullRequestUpdate,
    ) -> Result<RawPullRequest, RestError> {
        let route = format!("pulls/{}", current.number());
        let title = update.title.map(|title| DRAFT_PREFIXES.format_title(title, current.pull_request.draft));
        let request_body = build_patch_body(&[("title", title.as_deref()), ("body", update.body)]);

        self.client.send(Method::PATCH, &route, WRITE_REPOSITORY, request_body).map(to_raw_pull_request)
    }

    fn for_each_pull_request_comment(
        &self,
        pull_request: &PullRequest,
        scope: CommentScope,
        on_comment: CommentCallback,
    ) -> Result<(), RestError> {
        self.for_each_issue_comment(pull_request.summary.number, on_comment)?;

        if scope == CommentScope::All {
            reviews::for_each_review_and_inline_comment(self.client, pull_request, on_comment)?;
        }

        Ok(())
    }

    fn create_comment(&self, number: u64, body: &str, thread: Option<&ThreadPosition>) -> Result<(), RestError> {
        if let Some(thread) = thread {
            return reviews::create_reply(self.client, number, thread, body);
        }

        let route = format!("issues/{number}/comments");
        self.client.send::<IgnoredAny>(Method::POST, &route, WRITE_ISSUES, json!({"body": body}))?;
        Ok(())
    }

    fn list_checks(&self, pull_request: &RawPullRequest, commit: Commit) -> Vec<CheckListResult> {
        let mut statuses = github_compat::list_commit_statuses(self.client, commit, READ_REPOSITORY);

        // The status of an Actions job has only the path of the job's URL.
        let page_url = Url::parse(&pull_request.pull_request.summary.url).ok();
        for RawCheck { check, .. } in statuses.iter_mut().flatten() {
            if check.url.starts_with('/')
                && let Some(Ok(url)) = page_url.as_ref().map(|page_url| page_url.join(&check.url))
            {
                check.url = url.into();
            }
        }

        vec![CheckListResult { description: "commit statuses", result: statuses }]
    }

    fn find_log(&self, commit: Commit, status: RawCheck) -> Result<Option<LogLocation>, RestError> {
        let job_id = logs::find_job_id(self.client, commit, &status.check)?;
        Ok(job_id.map(|id| LogLocation { route: format!("actions/jobs/{id}/logs"), permission: READ_REPOSITORY }))
    }

    fn get_ci_config_path(&self) -> Result<Option<String>, RestError> {
        Ok(None)
    }
}

/// Forgejo and older versions of Gitea indicate a draft only by the prefix of its title.
fn to_raw_pull_request(json: PullRequestJson) -> RawPullRequest {
    let mut raw_pull_request = RawPullRequest::from(json);
    let pull_request = &mut raw_pull_request.pull_request;
    pull_request.draft |= DRAFT_PREFIXES.is_draft_title(pull_request.summary.title.as_deref().unwrap_or_default());

    raw_pull_request
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn title_prefix_marks_pull_request_as_draft() {
        let pull_request = json!({
            "number": 1, "html_url": "", "state": "open", "title": "WIP: Fix",
            "head": {"ref": "fix"}, "base": {"ref": "main"},
        });

        assert!(to_raw_pull_request(from_value(pull_request).unwrap()).pull_request.draft);
    }
}
