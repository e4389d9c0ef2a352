//! The provider for GitLab, which calls a pull request a merge request, and a comment a note.

mod account;
mod discussions;
mod permissions;
mod pipelines;

use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use url::Url;

use self::{
    account::{AccountJson, to_user},
    permissions::{API_SCOPE, READ_API_SCOPE},
};
use super::draft_prefix::DraftPrefixes;
use crate::{
    forge::{
        client::{RepositoryClient, build_patch_body, encode_url_component, ignore_statuses},
        endpoint::{ApiEndpoint, RepoUrlParts},
        model::{
            CheckListResult, LogLocation, NewPullRequest, Pipeline, PullRequestUpdate, RawCheck, RawIssue,
            RawPullRequest, ThreadPosition, User, WriteAccess,
        },
        provider::{CommentCallback, CommentScope, ForgeProvider, RepositoryApi},
        repositories::RepositoryCollector,
    },
    git::Commit,
    protocol::{IssueState, IssueSummary, PullRequest},
    remote::{ApiPermission, PasswordScheme, RestError},
};

const API_PATH: &str = "api/v4";
const DRAFT_PREFIXES: DraftPrefixes = DraftPrefixes(&["Draft:", "[Draft]", "(Draft)"]);
/// The access level of the Developer role, which is the lowest role that may push.
const DEVELOPER_ACCESS_LEVEL: u32 = 30;

pub struct GitLab;

impl ForgeProvider for GitLab {
    /// Groups can be nested, so only `configured_api_url` can show that the site is served under a path prefix.
    fn build_default_endpoint(&self, repo_url: &RepoUrlParts, configured_api_url: Option<&str>) -> ApiEndpoint {
        let configured_api_url = configured_api_url.and_then(|api_url| Url::parse(api_url).ok());
        let site_path = configured_api_url.as_ref().and_then(|url| url.path().trim_matches('/').strip_suffix(API_PATH));

        let full_path = repo_url.format_full_path();
        let repository_path = full_path.strip_prefix(site_path.unwrap_or_default()).unwrap_or(&full_path).to_owned();

        ApiEndpoint { api_url: format!("{}/{API_PATH}", repo_url.origin), repository_path }
    }

    fn build_repository_route(&self, repository_path: &str) -> String {
        format!("projects/{}", encode_url_component(repository_path))
    }

    fn get_page_size_parameter(&self) -> &'static str {
        "per_page=100"
    }

    fn get_password_scheme(&self) -> PasswordScheme {
        PasswordScheme::Bearer
    }

    fn get_metadata_permission(&self) -> ApiPermission {
        READ_API_SCOPE
    }

    fn format_head_ref(&self, number: u64) -> String {
        format!("refs/merge-requests/{number}/head")
    }

    fn collect_repositories(&self, owner: &str, collector: &mut RepositoryCollector) -> Result<(), RestError> {
        let owner = encode_url_component(owner);
        let group_route =
            format!("groups/{owner}/projects?include_subgroups=true&with_shared=false&order_by=id&sort=asc");

        match collector.add_from_route(&group_route, READ_API_SCOPE) {
            Err(error) if error.status_code() == Some(404) => {
                collector.add_from_route(&format!("users/{owner}/projects?order_by=id&sort=asc"), READ_API_SCOPE)
            }
            result => result,
        }
    }

    fn create_repository_api<'a>(&self, client: &'a RepositoryClient) -> Box<dyn RepositoryApi + 'a> {
        Box::new(GitLabApi { client })
    }
}

struct GitLabApi<'a> {
    client: &'a RepositoryClient,
}

impl RepositoryApi for GitLabApi<'_> {
    fn get_write_access(&self, user: &User) -> Result<WriteAccess, RestError> {
        let result = self.client.get_optional::<MemberJson>(&format!("members/all/{}", user.id), API_SCOPE);

        Ok(match ignore_statuses(result, &[403])? {
            Some(member) => WriteAccess::from_is_granted(member.is_some_and(|member| member.can_push())),
            None => WriteAccess::Unknown { remedy: "make the credential's account a member of the project" },
        })
    }

    fn get_issue(&self, number: u64) -> Result<RawIssue, RestError> {
        self.client.get::<IssueJson>(&format!("issues/{number}"), API_SCOPE).map(Into::into)
    }

    fn for_each_issue_comment(&self, number: u64, on_comment: CommentCallback) -> Result<(), RestError> {
        discussions::for_each_issue_note(self.client, number, on_comment)
    }

    fn get_pull_request(&self, number: u64) -> Result<RawPullRequest, RestError> {
        self.client.get::<MergeRequestJson>(&format!("merge_requests/{number}"), API_SCOPE).map(Into::into)
    }

    fn list_open_pull_requests(&self, head: &str) -> Result<Vec<RawPullRequest>, RestError> {
        let route = format!("merge_requests?state=opened&source_branch={}", encode_url_component(head));
        let candidates = self.client.list_items::<Vec<MergeRequestJson>>(&route, API_SCOPE)?;
        let matches =
            candidates.into_iter().map(RawPullRequest::from).filter(|candidate| candidate.is_from_branch(head));

        // The list omits `head_pipeline`, so each merge request must be fetched individually.
        matches.map(|candidate| self.get_pull_request(candidate.number())).collect()
    }

    fn create_pull_request(&self, new_pull_request: &NewPullRequest) -> Result<RawPullRequest, RestError> {
        let NewPullRequest { head, base, title, body, is_draft } = new_pull_request;
        let title = DRAFT_PREFIXES.format_title(title, *is_draft);
        let request_body = json!({"source_branch": head, "target_branch": base, "title": title, "description": body});

        self.client.send::<MergeRequestJson>(Method::POST, "merge_requests", API_SCOPE, request_body).map(Into::into)
    }

    /// The validation error names the field `source_branch`.
    fn is_missing_head_error(&self, error: &RestError) -> bool {
        matches!(error, RestError::Status { status_code: 400, response_text, .. } if response_text.contains("source_branch"))
    }

    fn update_pull_request(
        &self,
        current: &RawPullRequest,
        update: &PullRequestUpdate,
    ) -> Result<RawPullRequest, RestError> {
        let route = format!("merge_requests/{}", current.number());
        let title = update.title.map(|title| DRAFT_PREFIXES.format_title(title, current.pull_request.draft));
        let request_body = build_patch_body(&[("title", title.as_deref()), ("description", update.body)]);

        self.client.send::<MergeRequestJson>(Method::PUT, &route, API_SCOPE, request_body).map(Into::into)
    }

    fn for_each_pull_request_comment(
        &self,
        pull_request: &PullRequest,
        scope: CommentScope,
        on_comment: CommentCallback,
    ) -> Result<(), RestError> {
        discussions::for_each_merge_request_note(self.client, pull_request, scope, on_comment)?;

        if scope == CommentScope::All {
            discussions::for_each_verdict(self.client, pull_request.summary.number, on_comment)?;
        }

        Ok(())
    }

    fn create_comment(&self, number: u64, body: &str, thread: Option<&ThreadPosition>) -> Result<(), RestError> {
        let route = match thread {
            Some(thread) => format!("merge_requests/{number}/discussions/{}/notes", encode_url_component(&thread.id)),
            None => format!("merge_requests/{number}/notes"),
        };

        self.client.send::<IgnoredAny>(Method::POST, &route, API_SCOPE, json!({"body": body}))?;
        Ok(())
    }

    fn list_checks(&self, pull_request: &RawPullRequest, commit: Commit) -> Vec<CheckListResult> {
        pipelines::list_checks(self.client, pull_request.pipeline.as_ref(), commit)
    }

    fn find_log(&self, _: Commit, check: RawCheck) -> Result<Option<LogLocation>, RestError> {
        Ok(check.log_route.map(|route| LogLocation { route, permission: API_SCOPE }))
    }

    fn get_ci_config_path(&self) -> Result<Option<String>, RestError> {
        Ok(self.client.get_repository()?.ci_config_path)
    }
}

#[derive(Deserialize)]
struct MemberJson {
    access_level: u32,
    /// `awaiting` until an administrator approves the membership.
    membership_state: Option<String>,
}

impl MemberJson {
    fn can_push(&self) -> bool {
        self.access_level >= DEVELOPER_ACCESS_LEVEL && self.membership_state.as_deref() != Some("awaiting")
    }
}

#[derive(Deserialize)]
struct IssueJson {
    #[serde(rename = "iid")]
    number: u64,
    web_url: String,
    state: String,
    title: String,
    description: Option<String>,
    author: Option<AccountJson>,
    #[serde(default)]
    confidential: bool,
    /// True for text from another forge, which GitLab may attribute to the user who imported it.
    #[serde(default)]
    imported: bool,
}

impl From<IssueJson> for RawIssue {
    fn from(issue: IssueJson) -> Self {
        let state = match issue.state.as_str() {
            "opened" | "locked" => IssueState::Open,
            "merged" => IssueState::Merged,
            _ => IssueState::Closed,
        };
        let author = if issue.imported { User::default() } else { to_user(issue.author) };
        let summary = IssueSummary {
            number: issue.number,
            url: issue.web_url,
            state,
            author: author.login.clone(),
            title: Some(issue.title),
            body: issue.description,
        };

        Self { summary, author, is_confidential: issue.confidential }
    }
}

#[derive(Deserialize)]
struct MergeRequestJson {
    #[serde(flatten)]
    issue: IssueJson,
    #[serde(default)]
    draft: bool,
    source_branch: String,
    target_branch: String,
    source_project_id: Option<u64>,
    target_project_id: u64,
    sha: Option<String>,
    head_pipeline: Option<Pipeline>,
}

impl From<MergeRequestJson> for RawPullRequest {
    fn from(merge_request: MergeRequestJson) -> Self {
        let RawIssue { summary, author, .. } = merge_request.issue.into();
        let project_id = merge_request.target_project_id;

        let pipeline = merge_request.head_pipeline.map(|pipeline| Pipeline {
            is_in_other_project: pipeline.project_id.is_some_and(|id| id != project_id),
            ..pipeline
        });

        let pull_request = PullRequest {
            summary,
            draft: merge_request.draft,
            head: merge_request.source_branch,
            base: merge_request.target_branch,
            commit: merge_request.sha.and_then(|sha| sha.parse().ok()),
            fork: merge_request.source_project_id != Some(project_id),
        };

        Self { pull_request, author, migrated_at: None, has_conflicts: false, pipeline }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn pipeline_of_fork_is_in_other_project() {
        for (pipeline_project_id, expected) in [(1, false), (2, true)] {
            let merge_request = json!({
                "iid": 1, "web_url": "", "state": "opened", "title": "Fix",
                "source_branch": "fix", "target_branch": "main", "source_project_id": 2, "target_project_id": 1,
                "head_pipeline": {"id": 9, "project_id": pipeline_project_id, "status": "success"},
            });
            let raw_pull_request = RawPullRequest::from(from_value::<MergeRequestJson>(merge_request).unwrap());

            assert_eq!(raw_pull_request.pipeline.unwrap().is_in_other_project, expected);
        }
    }

    #[test]
    fn member_can_push_from_developer_role_once_approved() {
        for (access_level, state, expected) in [(20, "active", false), (30, "active", true), (40, "awaiting", false)] {
            let member = MemberJson { access_level, membership_state: Some(state.into()) };
            assert_eq!(member.can_push(), expected, "{access_level} {state}");
        }
    }
}
