//! Implements `Forge` with the REST API of a real Gitea server.

use serde_json::{Value, json};

use super::{
    forge::{CheckOutcome, Forge, ForgeKind, ForgePermission, ForgeUser, PullRequestSummary},
    gitea_organization::{GiteaOrganization, ORGANIZATION, create_team},
};
use crate::support::{
    gitea::Gitea,
    wait::{wait_until, wait_until_ok},
};

/// The scopes that the manual lists for a token.
const BOT_SCOPES: [&str; 4] = ["write:repository", "write:issue", "read:organization", "read:user"];

pub struct GiteaForge {
    /// `None` once the server has been passed on.
    server: Option<GiteaOrganization>,
    pub repo_full_name: String,
}

impl GiteaForge {
    /// Creates a repository in the organization, on a server that earlier tests may have used.
    pub fn start() -> Self {
        Self::create_repo(GiteaOrganization::take_from_pool(), ORGANIZATION)
    }

    /// Like `start`, on a server that has no other repository.
    pub fn start_on_new_server() -> Self {
        Self::create_repo(GiteaOrganization::start(), ORGANIZATION)
    }

    /// Creates a repository in a new organization. Each of `teams` is an access level and the team's members.
    pub fn start_with_teams(teams: &[(&str, &[ForgeUser])]) -> Self {
        let server = GiteaOrganization::take_from_pool();
        let organization = format!("organization-{}", server.repo_count);
        server.gitea.post_as_owner("orgs", json!({"username": organization}));
        for (index, (level, members)) in teams.iter().enumerate() {
            create_team(&server.gitea, &organization, &format!("team-{index}"), level, members);
        }

        Self::create_repo(server, &organization)
    }

    /// Creates a repository that belongs to a user. Each of `collaborators` is a user and their access level.
    pub fn start_with_collaborators(collaborators: &[(ForgeUser, &str)]) -> Self {
        let forge = Self::create_repo(GiteaOrganization::take_from_pool(), Gitea::OWNER);
        for (user, level) in collaborators {
            forge.send_as_owner("PUT", &format!("/collaborators/{}", user.login()), json!({"permission": level}));
        }
        forge
    }

    /// Creates another repository on the same server.
    pub fn create_next_repo(mut self) -> Self {
        Self::create_repo(self.server.take().unwrap(), ORGANIZATION)
    }

    fn create_repo(mut server: GiteaOrganization, owner: &str) -> Self {
        server.repo_count += 1;
        let repo_full_name = format!("{owner}/app-{}", server.repo_count);
        server.gitea.create_repo(repo_full_name.trim_prefix(&format!("{}/", Gitea::OWNER)), "echo app >README");

        let forge = Self { server: Some(server), repo_full_name };
        wait_until("Gitea to process the first push", || forge.get_resource("")["empty"] == false);
        forge
    }

    fn get_server(&self) -> &GiteaOrganization {
        self.server.as_ref().unwrap()
    }

    pub fn get_gitea(&self) -> &Gitea {
        &self.get_server().gitea
    }

    /// Returns the API route of the repository, followed by `subpath`.
    fn build_repo_route(&self, subpath: &str) -> String {
        format!("repos/{}{subpath}", self.repo_full_name)
    }

    pub fn create_secret_with_scopes(&self, scopes: &[&str]) -> Value {
        let mut secret = self.get_gitea().build_secret(&self.get_repo_url());
        secret["username"] = json!(ForgeUser::Bot.login());
        secret["password"] = json!(self.get_gitea().create_token(ForgeUser::Bot.login(), scopes));
        secret
    }

    fn try_post_as_user(&self, user: ForgeUser, subpath: &str, body: Value) -> Result<Value, String> {
        let token = match user {
            ForgeUser::Member => &self.get_server().member_token,
            ForgeUser::ReadOnlyUser => &self.get_server().outsider_token,
            ForgeUser::Bot | ForgeUser::App => {
                panic!("only a Run can send requests as user `{}`; use `Member` or `ReadOnlyUser`", user.login())
            }
        };
        self.get_gitea().call_api(token, "POST", &self.build_repo_route(subpath), body)
    }

    #[track_caller]
    fn post_as_user(&self, user: ForgeUser, subpath: &str, body: Value) -> Value {
        self.try_post_as_user(user, subpath, body).unwrap()
    }

    #[track_caller]
    pub fn send_as_owner(&self, method: &str, subpath: &str, body: Value) -> Value {
        self.get_gitea().call_api(&self.get_gitea().token, method, &self.build_repo_route(subpath), body).unwrap()
    }

    #[track_caller]
    pub fn get_resource(&self, subpath: &str) -> Value {
        self.send_as_owner("GET", subpath, Value::Null)
    }

    fn get_head_ref_tip(&self, number: &Value) -> String {
        extract_string(&self.get_resource(&format!("/git/refs/pull/{number}/head"))[0]["object"]["sha"])
    }

    #[track_caller]
    pub fn list_resources(&self, subpath: &str) -> Vec<Value> {
        self.get_resource(subpath).as_array().cloned().unwrap_or_default()
    }
}

impl Drop for GiteaForge {
    fn drop(&mut self) {
        if let Some(server) = self.server.take() {
            server.return_to_pool();
        }
    }
}

impl Forge for GiteaForge {
    fn kind(&self) -> ForgeKind {
        ForgeKind::Gitea
    }

    fn get_repo_url(&self) -> String {
        self.get_gitea().get_repo_url(&self.repo_full_name)
    }

    fn create_secret(&self) -> Value {
        self.create_secret_with_scopes(&BOT_SCOPES)
    }

    fn create_secret_without_permission(&self, permission: ForgePermission) -> Value {
        match permission {
            ForgePermission::ReadIssues => self.create_secret_with_scopes(&["write:repository"]),
            ForgePermission::ReadChecks => self.create_secret_with_scopes(&["write:issue"]),
            ForgePermission::OpenPullRequests => self.create_secret_with_scopes(&["read:repository", "write:issue"]),
            ForgePermission::Comment => self.create_secret_with_scopes(&["write:repository", "read:issue"]),
        }
    }

    fn commit_file(&self, branch: &str, path: &str, content: &str) -> String {
        let switch_command = format!("git switch -q {branch} 2>/dev/null || git switch -qc {branch}");
        let script = format!("{switch_command}\nprintf %s '{content}' >{path}");
        let commit = self.get_gitea().commit_with_script(&self.repo_full_name, &script);

        // Gitea moves the head of a pull request after the push has returned.
        wait_until("Gitea to update the branch's pull requests", || {
            let is_outdated =
                |pull: &Value| pull["head"]["ref"] == branch && self.get_head_ref_tip(&pull["number"]) != commit;
            !self.list_resources("/pulls").iter().any(is_outdated)
        });
        commit
    }

    fn get_branch_tip(&self, branch: &str) -> Option<String> {
        let script = format!("git rev-parse -q --verify origin/{branch} || true");
        let commit = self.get_gitea().run_in_clone(&self.repo_full_name, &script);
        if commit.is_empty() { None } else { Some(commit) }
    }

    fn open_issue(&self, author: ForgeUser, title: &str, body: &str) -> u64 {
        let issue = self.post_as_user(author, "/issues", json!({"title": title, "body": body}));
        issue["number"].as_u64().unwrap()
    }

    fn comment_on_issue(&self, number: u64, author: ForgeUser, body: &str) {
        self.post_as_user(author, &format!("/issues/{number}/comments"), json!({"body": body}));
    }

    fn open_pull_request(&self, head_branch: &str, base_branch: &str) -> u64 {
        let body = json!({"head": head_branch, "base": base_branch, "title": "A change"});
        let pull_request = self.post_as_user(ForgeUser::Member, "/pulls", body);
        pull_request["number"].as_u64().unwrap()
    }

    fn comment_on_pull_request(&self, number: u64, author: ForgeUser, body: &str) {
        self.comment_on_issue(number, author, body);
    }

    fn start_review_thread(&self, number: u64, author: ForgeUser, path: &str, body: &str) {
        let review = json!({"event": "COMMENT", "comments": [{"path": path, "new_position": 1, "body": body}]});
        self.post_as_user(author, &format!("/pulls/{number}/reviews"), review);
    }

    fn approve_pull_request(&self, number: u64) {
        self.post_as_user(ForgeUser::Member, &format!("/pulls/{number}/reviews"), json!({"event": "APPROVED"}));
    }

    fn request_changes(&self, number: u64) {
        let review = json!({"event": "REQUEST_CHANGES", "body": "Needs work"});
        self.post_as_user(ForgeUser::Member, &format!("/pulls/{number}/reviews"), review);
    }

    fn disable_issues_and_pull_requests(&self) {
        self.send_as_owner("PATCH", "", json!({"has_issues": false, "has_pull_requests": false}));
    }

    fn merge_pull_request(&self, number: u64) {
        // Gitea does not merge a draft, so replace the title to remove any draft prefix.
        self.send_as_owner("PATCH", &format!("/pulls/{number}"), json!({"title": "Ready"}));

        // Gitea rejects the merge until its asynchronous check for conflicts has finished.
        let merge_subpath = format!("/pulls/{number}/merge");
        wait_until_ok(&format!("Gitea to merge pull request {number}"), || {
            self.try_post_as_user(ForgeUser::Member, &merge_subpath, json!({"Do": "merge"}))
        });
    }

    fn set_commit_status(&self, commit: &str, name: &str, outcome: CheckOutcome) {
        let status = json!({"context": name, "state": outcome.as_commit_status()});
        self.post_as_user(ForgeUser::Member, &format!("/statuses/{commit}"), status);
    }

    fn list_pull_requests(&self) -> Vec<PullRequestSummary> {
        let mut summaries: Vec<_> = self.list_resources("/pulls?state=all").iter().map(parse_pull_request).collect();
        summaries.sort_by_key(|summary| summary.number);
        summaries
    }

    fn list_bot_comments(&self, number: u64) -> Vec<String> {
        let mut comments = self.list_resources(&format!("/issues/{number}/comments"));
        for review in self.list_resources(&format!("/pulls/{number}/reviews")) {
            comments.extend(self.list_resources(&format!("/pulls/{number}/reviews/{}/comments", review["id"])));
        }

        comments.retain(|comment| comment["user"]["login"] == ForgeUser::Bot.login());
        comments.iter().map(|comment| extract_string(&comment["body"])).collect()
    }
}

fn parse_pull_request(pull_request: &Value) -> PullRequestSummary {
    let title = extract_string(&pull_request["title"]);
    let title_after_draft_prefix = title.strip_prefix("WIP: ");

    PullRequestSummary {
        number: pull_request["number"].as_u64().unwrap(),
        url: extract_string(&pull_request["html_url"]),
        title: title_after_draft_prefix.unwrap_or(&title).into(),
        body: extract_string(&pull_request["body"]),
        head_branch: extract_string(&pull_request["head"]["ref"]),
        base_branch: extract_string(&pull_request["base"]["ref"]),
        is_draft: title_after_draft_prefix.is_some(),
        is_open: pull_request["state"] == "open",
    }
}

fn extract_string(value: &Value) -> String {
    value.as_str().unwrap().into()
}
