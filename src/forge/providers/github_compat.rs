//! The JSON types and routes that GitHub and Gitea have in common.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use crate::{
    forge::{
        client::{RepositoryClient, encode_url_component},
        model::{CommentLocation, RawCheck, RawComment, RawIssue, RawPullRequest, User, Verdict},
        pagination::Page,
        provider::CommentCallback,
    },
    git::Commit,
    protocol::{CheckState, IssueState, IssueSummary, PullRequest},
    remote::{ApiPermission, RestError},
};

/// Gitea's id for a deleted user. From version 29, a migrated text has this id and a login of the other forge.
const UNKNOWN_USER_ID: i64 = -1;

/// Returns `repos/OWNER/NAME` for `repository_path`.
pub fn build_repository_route(repository_path: &str) -> String {
    let (owner, name) = split_owner_and_name(repository_path);
    format!("repos/{}/{}", encode_url_component(owner), encode_url_component(name))
}

pub fn split_owner_and_name(repository_path: &str) -> (&str, &str) {
    repository_path.rsplit_once('/').unwrap_or_default()
}

pub fn format_head_ref(number: u64) -> String {
    format!("refs/pull/{number}/head")
}

/// Returns true if the forge reports that the user `login` has a role with write access.
pub fn has_write_role(client: &RepositoryClient, login: &str, permission: ApiPermission) -> Result<bool, RestError> {
    #[derive(Deserialize)]
    struct CollaboratorJson {
        #[serde(rename = "permission")]
        role: String,
    }

    let route = format!("collaborators/{}/permission", encode_url_component(login));
    let Some(CollaboratorJson { role }) = client.get_optional(&route, permission)? else { return Ok(false) };

    Ok(matches!(role.as_str(), "owner" | "admin" | "maintain" | "write"))
}

/// Calls `on_comment` for each top-level comment of the issue or pull request `number`.
pub fn for_each_top_level_comment(
    client: &RepositoryClient,
    number: u64,
    permission: ApiPermission,
    on_comment: CommentCallback,
) -> Result<(), RestError> {
    client.for_each_item(&format!("issues/{number}/comments"), permission, |comment: CommentJson| {
        on_comment(comment.into_raw_comment(CommentLocation::TopLevel))
    })
}

pub fn list_commit_statuses(
    client: &RepositoryClient,
    commit: Commit,
    permission: ApiPermission,
) -> Result<Vec<RawCheck>, RestError> {
    let statuses = client.list_items::<CombinedStatusPage>(&format!("commits/{commit}/status"), permission)?;
    Ok(statuses.into_iter().map(RawCheck::from).collect())
}

#[derive(Deserialize)]
pub struct AccountJson {
    pub login: String,
    #[serde(default)]
    id: i64,
}

#[derive(Deserialize)]
struct AuthorJson {
    /// `null` if the account has been deleted.
    user: Option<AccountJson>,
    /// The author's name on the forge from which Gitea migrated the text. `user` is then the one who migrated it.
    original_author: Option<String>,
}

impl From<AuthorJson> for User {
    fn from(author: AuthorJson) -> Self {
        let is_migrated = author.original_author.is_some_and(|name| !name.is_empty());
        match author.user {
            Some(AccountJson { login, id }) if !is_migrated && id != UNKNOWN_USER_ID => Self { login, id },
            _ => Self::default(),
        }
    }
}

#[derive(Deserialize)]
pub struct IssueJson {
    number: u64,
    html_url: String,
    state: String,
    title: String,
    body: Option<String>,
    #[serde(flatten)]
    author: AuthorJson,
}

impl From<IssueJson> for RawIssue {
    fn from(issue: IssueJson) -> Self {
        let author = User::from(issue.author);
        let summary = IssueSummary {
            number: issue.number,
            url: issue.html_url,
            state: if issue.state == "open" { IssueState::Open } else { IssueState::Closed },
            author: author.login.clone(),
            title: Some(issue.title),
            body: issue.body,
        };

        Self { summary, author, is_confidential: false }
    }
}

#[derive(Deserialize)]
pub struct PullRequestJson {
    #[serde(flatten)]
    issue: IssueJson,
    draft: Option<bool>,
    merged_at: Option<String>,
    created_at: Option<Timestamp>,
    /// GitHub omits this field in a list.
    mergeable: Option<bool>,
    head: BranchJson,
    base: BranchJson,
}

#[derive(Deserialize)]
struct BranchJson {
    #[serde(rename = "ref")]
    name: String,
    sha: Option<String>,
    /// `null` if the branch is in a fork that has been deleted.
    repo: Option<RepositoryJson>,
}

#[derive(Deserialize)]
struct RepositoryJson {
    full_name: String,
    /// The URL from which Gitea migrated the repository.
    original_url: Option<String>,
    created_at: Option<Timestamp>,
}

impl BranchJson {
    fn get_repository_name(&self) -> Option<&str> {
        self.repo.as_ref().map(|repo| repo.full_name.as_str())
    }

    fn get_migration_time(&self) -> Option<Timestamp> {
        let repo = self.repo.as_ref()?;
        if repo.original_url.as_ref()?.is_empty() { None } else { repo.created_at }
    }
}

impl From<PullRequestJson> for RawPullRequest {
    fn from(PullRequestJson { issue, draft, merged_at, created_at, mergeable, head, base }: PullRequestJson) -> Self {
        let RawIssue { mut summary, mut author, .. } = issue.into();
        let migrated_at = base.get_migration_time();
        if created_at.is_some() && created_at < migrated_at {
            author = User::default();
            summary.author.clear();
        }
        if merged_at.is_some() {
            summary.state = IssueState::Merged;
        }

        // Any reader can open a pull request on Gitea by pushing to `refs/for/BASE`. It has no head branch.
        let has_head_branch = head.name != format_head_ref(summary.number);
        let pull_request = PullRequest {
            summary,
            draft: draft == Some(true),
            fork: head.repo.is_none() || head.get_repository_name() != base.get_repository_name() || !has_head_branch,
            head: head.name,
            base: base.name,
            commit: head.sha.and_then(|sha| sha.parse().ok()),
        };

        Self { pull_request, author, migrated_at, has_conflicts: mergeable == Some(false), pipeline: None }
    }
}

#[derive(Deserialize)]
pub struct CommentJson {
    pub id: u64,
    #[serde(flatten)]
    author: AuthorJson,
    /// A review has `submitted_at` instead.
    #[serde(alias = "submitted_at")]
    created_at: Option<String>,
    body: Option<String>,
}

impl CommentJson {
    pub fn into_raw_comment(self, location: CommentLocation) -> RawComment {
        RawComment {
            id: self.id.to_string(),
            author: self.author.into(),
            created_at: self.created_at.unwrap_or_default(),
            body: self.body.unwrap_or_default(),
            location,
            is_confidential: false,
        }
    }
}

#[derive(Deserialize)]
pub struct ReviewJson {
    #[serde(flatten)]
    pub comment: CommentJson,
    pub state: String,
    /// The number of inline comments. Only Gitea reports it.
    #[serde(default)]
    pub comments_count: u64,
    /// The head commit that was reviewed.
    commit_id: Option<String>,
    /// Only on Gitea, where a dismissed review keeps its `state`.
    #[serde(default)]
    dismissed: bool,
    /// Only on Gitea, which compares the diffs instead of the commits.
    stale: Option<bool>,
}

impl ReviewJson {
    pub fn get_commit(&self) -> Option<Commit> {
        self.commit_id.as_ref()?.parse().ok()
    }

    /// Returns `None` if the review has not been submitted, or if it consists only of inline comments.
    pub fn into_raw_comment(self, head_commit: Option<Commit>) -> Option<RawComment> {
        let has_body = self.comment.body.as_ref().is_some_and(|body| !body.is_empty());
        let verdict = match self.state.as_str() {
            "APPROVED" | "REQUEST_CHANGES" if self.dismissed => Verdict::Dismissed,
            "APPROVED" => Verdict::Approved,
            "CHANGES_REQUESTED" | "REQUEST_CHANGES" => Verdict::ChangesRequested,
            "DISMISSED" => Verdict::Dismissed,
            "COMMENTED" | "COMMENT" if has_body => Verdict::Commented,
            _ => return None,
        };

        let is_other_commit = self.get_commit().is_some_and(|commit| Some(commit) != head_commit);
        let is_stale = self.stale.unwrap_or(is_other_commit);
        Some(self.comment.into_raw_comment(CommentLocation::Review { verdict, is_stale }))
    }
}

/// The response also has a combined `state`, which is ignored because it is `pending` for a commit without statuses.
#[derive(Deserialize)]
struct CombinedStatusPage {
    statuses: Option<Vec<StatusJson>>,
}

impl Page for CombinedStatusPage {
    type Item = StatusJson;

    fn into_items(self) -> Vec<StatusJson> {
        self.statuses.unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct StatusJson {
    /// The name of the check.
    context: String,
    /// Gitea has `status` instead.
    #[serde(alias = "status")]
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

impl From<StatusJson> for RawCheck {
    fn from(status: StatusJson) -> Self {
        let state = match status.state.as_str() {
            "success" => CheckState::Passed,
            "pending" | "running" => CheckState::Pending,
            "skipped" => CheckState::Skipped,
            _ => CheckState::Failed,
        };

        Self::new(status.context, state, status.description.unwrap_or_default(), status.target_url)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn parse_pull_request(head_repository: Value, merged_at: Option<&str>) -> RawPullRequest {
        let pull_request = json!({
            "number": 1, "html_url": "", "state": "closed", "title": "Fix", "merged_at": merged_at,
            "head": {"ref": "fix", "repo": head_repository},
            "base": {"ref": "main", "repo": {"full_name": "acme/app"}},
        });

        from_value::<PullRequestJson>(pull_request).unwrap().into()
    }

    #[test]
    fn pull_request_from_other_or_deleted_repository_is_not_from_own_branch() {
        for (head_repository, expected) in
            [(json!({"full_name": "acme/app"}), true), (json!({"full_name": "fork/app"}), false), (Value::Null, false)]
        {
            assert_eq!(parse_pull_request(head_repository, None).is_from_branch("fix"), expected);
        }
    }

    #[test]
    fn closed_pull_request_with_merge_time_is_merged() {
        let raw_pull_request = parse_pull_request(Value::Null, Some("2026-01-01T00:00:00Z"));
        assert_eq!(raw_pull_request.pull_request.summary.state, IssueState::Merged);
    }

    #[test]
    fn commit_status_state_follows_forge() {
        for (status, expected) in
            [("running", CheckState::Pending), ("warning", CheckState::Failed), ("skipped", CheckState::Skipped)]
        {
            let json: StatusJson = from_value(json!({"context": "unit", "status": status})).unwrap();
            assert_eq!(RawCheck::from(json).check.state, expected, "{status}");
        }
    }

    #[test]
    fn migrated_comment_has_no_author() {
        let json = json!({"id": 1, "user": {"login": "owner"}, "original_author": "stranger"});
        let comment = from_value::<CommentJson>(json).unwrap().into_raw_comment(CommentLocation::TopLevel);

        assert_eq!(comment.author, User::default());
    }

    #[test]
    fn author_with_id_of_unknown_user_is_anonymous() {
        let author: AuthorJson = from_value(json!({"user": {"login": "owner", "id": -1}})).unwrap();
        assert_eq!(User::from(author), User::default());
    }

    #[test]
    fn pull_request_from_before_migration_has_no_author() {
        for (created_at, expected_login) in [("2025-01-01T00:00:00Z", ""), ("2027-01-01T00:00:00+01:00", "owner")] {
            let repo = json!({"full_name": "a/b", "original_url": "https://example.com", "created_at": "2026-01-01T00:00:00Z"});
            let pull_request = json!({
                "number": 1, "html_url": "", "state": "open", "title": "Fix", "user": {"login": "owner"},
                "created_at": created_at, "head": {"ref": "fix"}, "base": {"ref": "main", "repo": repo},
            });

            let raw_pull_request = RawPullRequest::from(from_value::<PullRequestJson>(pull_request).unwrap());
            assert_eq!(raw_pull_request.author.login, expected_login);
        }
    }

    #[test]
    fn pending_review_and_empty_comment_review_are_skipped() {
        for (state, body, is_kept) in
            [("APPROVED", "", true), ("COMMENTED", "text", true), ("COMMENTED", "", false), ("PENDING", "text", false)]
        {
            let review: ReviewJson = from_value(json!({"id": 1, "state": state, "body": body})).unwrap();
            assert_eq!(review.into_raw_comment(None).is_some(), is_kept, "{state} with body {body:?}");
        }
    }
}
