//! The provider for GitHub and GitHub Enterprise Server.

mod checks;
mod permissions;
mod reviews;

use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use self::permissions::{
    CREATE_PULL_REQUESTS, READ_ACTIONS, READ_ISSUES, READ_METADATA, READ_PULL_REQUESTS, WRITE_PULL_REQUESTS,
};
use super::github_compat::{self, IssueJson, PullRequestJson};
use crate::{
    api::build_github_api_url,
    error::Reason,
    forge::{
        client::{RepositoryClient, build_patch_body, encode_url_component, ignore_statuses},
        endpoint::{ApiEndpoint, RepoUrlParts},
        model::{
            CheckListResult, LogLocation, NewPullRequest, PullRequestUpdate, RawCheck, RawIssue, RawPullRequest,
            ThreadPosition, User, WriteAccess,
        },
        pagination::Page,
        provider::{CommentCallback, CommentScope, ForgeProvider, RepositoryApi},
        repositories::RepositoryCollector,
        repository_summary::RepositorySummary,
    },
    git::Commit,
    protocol::PullRequest,
    remote::{ApiPermission, PasswordScheme, RestError},
};

pub struct GitHub;

impl ForgeProvider for GitHub {
    fn build_default_endpoint(&self, repo_url: &RepoUrlParts, _: Option<&str>) -> ApiEndpoint {
        ApiEndpoint {
            api_url: build_github_api_url(&repo_url.host, &repo_url.format_site_url()),
            repository_path: repo_url.format_owner_and_name(),
        }
    }

    fn build_repository_route(&self, repository_path: &str) -> String {
        github_compat::build_repository_route(repository_path)
    }

    fn get_page_size_parameter(&self) -> &'static str {
        "per_page=100"
    }

    fn get_password_scheme(&self) -> PasswordScheme {
        PasswordScheme::Bearer
    }

    fn get_metadata_permission(&self) -> ApiPermission {
        READ_METADATA
    }

    fn format_head_ref(&self, number: u64) -> String {
        github_compat::format_head_ref(number)
    }

    fn collect_repositories(&self, owner: &str, collector: &mut RepositoryCollector) -> Result<(), RestError> {
        // The lists of an organization or a user omit private repositories that an App can access.
        if collector.client.rest_client.fetch_app_login()?.is_some() {
            return collector.add_from_pages::<InstallationRepositoryPage>("installation/repositories", READ_METADATA);
        }

        let owner = encode_url_component(owner);
        match collector.add_from_route(&format!("orgs/{owner}/repos"), READ_METADATA) {
            Err(error) if error.status_code() == Some(404) => {
                collector.add_from_route(&format!("users/{owner}/repos"), READ_METADATA)?;

                // A user's private repositories appear only in the authenticated user's own list. That request fails
                // for an anonymous client, so its error is ignored.
                let _ = collector.add_from_route("user/repos?affiliation=owner,collaborator", READ_METADATA);
                Ok(())
            }
            result => result,
        }
    }

    fn create_repository_api<'a>(&self, client: &'a RepositoryClient) -> Box<dyn RepositoryApi + 'a> {
        Box::new(GitHubApi { client })
    }
}

struct GitHubApi<'a> {
    client: &'a RepositoryClient,
}

impl RepositoryApi for GitHubApi<'_> {
    fn get_write_access(&self, user: &User) -> Result<WriteAccess, RestError> {
        // A GitHub App is not a collaborator, but a Run must see what earlier Runs wrote with the same App.
        if user.login.ends_with("[bot]") {
            let app_login = self.client.rest_client.fetch_app_login()?;
            return Ok(WriteAccess::from_is_granted(app_login.as_ref() == Some(&user.login)));
        }

        Ok(match ignore_statuses(github_compat::has_write_role(self.client, &user.login, READ_METADATA), &[403])? {
            Some(has_write_role) => WriteAccess::from_is_granted(has_write_role),
            None => WriteAccess::Unknown { remedy: "give the credential's account write access to the repository" },
        })
    }

    fn get_issue(&self, number: u64) -> Result<RawIssue, RestError> {
        let issue = RawIssue::from(self.client.get::<IssueJson>(&format!("issues/{number}"), READ_ISSUES)?);

        // GitHub redirects the request if the repository has been renamed, but also if the issue has been transferred.
        let is_in_repository = |path: &str| is_issue_url(&issue.summary.url, path, number);
        if !is_in_repository(&self.client.repository_path) && !is_in_repository(&self.client.get_repository()?.path) {
            let message =
                format!("issue {number} has been transferred to another repository, which a Run may not read");
            return Err(Reason::NotOnForge.with_message(message).into());
        }

        Ok(issue)
    }

    fn for_each_issue_comment(&self, number: u64, on_comment: CommentCallback) -> Result<(), RestError> {
        github_compat::for_each_top_level_comment(self.client, number, READ_ISSUES, on_comment)
    }

    fn get_pull_request(&self, number: u64) -> Result<RawPullRequest, RestError> {
        self.client.get::<PullRequestJson>(&format!("pulls/{number}"), READ_PULL_REQUESTS).map(Into::into)
    }

    fn list_open_pull_requests(&self, head: &str) -> Result<Vec<RawPullRequest>, RestError> {
        let (owner, _) = github_compat::split_owner_and_name(&self.client.repository_path);
        let qualified_head = encode_url_component(&format!("{owner}:{head}"));
        let route = format!("pulls?state=open&head={qualified_head}");
        let candidates = self.client.list_items::<Vec<PullRequestJson>>(&route, READ_PULL_REQUESTS)?;

        let matches =
            candidates.into_iter().map(RawPullRequest::from).filter(|candidate| candidate.is_from_branch(head));

        // The list omits `mergeable`, so each pull request must be fetched individually.
        matches.map(|candidate| self.get_pull_request(candidate.number())).collect()
    }

    fn create_pull_request(&self, new_pull_request: &NewPullRequest) -> Result<RawPullRequest, RestError> {
        let NewPullRequest { head, base, title, body, is_draft } = new_pull_request;
        let request_body = json!({"head": head, "base": base, "title": title, "body": body, "draft": is_draft});

        self.client.send::<PullRequestJson>(Method::POST, "pulls", CREATE_PULL_REQUESTS, request_body).map(Into::into)
    }

    /// The validation error names the field `head`.
    fn is_missing_head_error(&self, error: &RestError) -> bool {
        matches!(error, RestError::Status { status_code: 422, response_text, .. } if response_text.contains("\"head\""))
    }

    fn update_pull_request(
        &self,
        current: &RawPullRequest,
        update: &PullRequestUpdate,
    ) -> Result<RawPullRequest, RestError> {
        let route = format!("pulls/{}", current.number());
        let request_body = build_patch_body(&[("title", update.title), ("body", update.body)]);

        self.client.send::<PullRequestJson>(Method::PATCH, &route, WRITE_PULL_REQUESTS, request_body).map(Into::into)
    }

    fn for_each_pull_request_comment(
        &self,
        pull_request: &PullRequest,
        scope: CommentScope,
        on_comment: CommentCallback,
    ) -> Result<(), RestError> {
        let number = pull_request.summary.number;
        github_compat::for_each_top_level_comment(self.client, number, READ_PULL_REQUESTS, on_comment)?;

        if scope == CommentScope::All {
            reviews::for_each_review(self.client, pull_request, on_comment)?;
            reviews::for_each_thread_comment(self.client, number, on_comment)?;
        }

        Ok(())
    }

    fn create_comment(&self, number: u64, body: &str, thread: Option<&ThreadPosition>) -> Result<(), RestError> {
        let route = match thread {
            Some(thread) => format!("pulls/{number}/comments/{}/replies", encode_url_component(&thread.id)),
            None => format!("issues/{number}/comments"),
        };

        self.client.send::<IgnoredAny>(Method::POST, &route, WRITE_PULL_REQUESTS, json!({"body": body}))?;
        Ok(())
    }

    fn list_checks(&self, pull_request: &RawPullRequest, commit: Commit) -> Vec<CheckListResult> {
        checks::list_checks(self.client, pull_request, commit)
    }

    fn find_log(&self, _: Commit, check: RawCheck) -> Result<Option<LogLocation>, RestError> {
        Ok(check.log_route.map(|route| LogLocation { route, permission: READ_ACTIONS }))
    }

    fn get_ci_config_path(&self) -> Result<Option<String>, RestError> {
        Ok(None)
    }
}

/// Returns true if `url` is the web page of the issue or pull request `number` of the repository at `repository_path`.
fn is_issue_url(url: &str, repository_path: &str, number: u64) -> bool {
    let url = url.to_lowercase();
    let repository_path = repository_path.to_lowercase();

    ["issues", "pull"].iter().any(|kind| url.ends_with(&format!("/{repository_path}/{kind}/{number}")))
}

#[derive(Deserialize)]
struct InstallationRepositoryPage {
    repositories: Vec<RepositorySummary>,
}

impl Page for InstallationRepositoryPage {
    type Item = RepositorySummary;

    fn into_items(self) -> Vec<RepositorySummary> {
        self.repositories
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn issue_url_must_have_same_repository_and_number() {
        for (url, expected) in [
            ("https://github.com/Acme/App/issues/7", true),
            ("https://github.com/acme/app/pull/7", true),
            ("https://github.com/acme/app/issues/17", false),
            ("https://github.com/not-acme/app/issues/7", false),
        ] {
            assert_eq!(is_issue_url(url, "acme/app", 7), expected, "{url}");
        }
    }
}
