//! `FakeForge`, with which a test starts a fake GitHub or GitLab server, and creates data on it.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use parking_lot::MutexGuard;
use serde_json::{Value, json};

use super::{
    api::{Exchange, ForgeApi},
    forge::{CheckOutcome, Forge, ForgeKind, ForgePermission, ForgeUser, PullRequestSummary},
    github, gitlab,
    records::{IssueKind, IssueRecord, NoteKind, PullRequestRecord, REPO_FULL_NAME, RepoKind, ThreadRecord},
    state::{ForgeState, read_first_line},
};
use crate::support::{
    git_server::{Auth, GitServer},
    github_app::GitHubApp,
    http::ServerHandle,
    port::ReservedPort,
    tls::{CertificateAuthority, ClientAuth},
};

/// The permissions of the GitHub token that `create_secret` returns.
const GITHUB_PERMISSIONS: [&str; 6] =
    ["contents=write", "pull_requests=write", "issues=read", "checks=read", "statuses=read", "actions=read"];

/// A `GitServer` that also serves the GitHub or GitLab API, and a second HTTPS server for job logs.
pub struct FakeForge {
    pub server: GitServer,
    api: Arc<ForgeApi>,
    /// The CA certificates of `server` and of the log server.
    ca_pem: String,
    _log_server: ServerHandle,
    _log_port: ReservedPort,
}

pub struct ForkPullRequest {
    pub number: u64,
    /// Reachable only from the pull request's ref.
    pub head_commit: String,
}

impl FakeForge {
    pub fn start_github(address: IpAddr) -> Self {
        Self::start(ForgeKind::GitHub, address)
    }

    pub fn start_gitlab(address: IpAddr) -> Self {
        Self::start(ForgeKind::GitLab, address)
    }

    fn start(kind: ForgeKind, address: IpAddr) -> Self {
        let server = GitServer::start_https(address);
        let upstream = server.get_or_create_repo(REPO_FULL_NAME);
        upstream.commit_files(&[("README", "app\n")]);

        let log_port = ReservedPort::reserve_ephemeral(address);
        let log_origin = format!("https://{}", log_port.address());
        let api = Arc::new(ForgeApi::new(ForgeState::new(kind, server.get_origin(), log_origin, upstream)));
        server.update_config(|config| {
            // No client has this token, so git requests succeed only with a token of the forge.
            config.auth = Auth::Bearer(generate_token());
            config.forge = Some(api.clone());
        });

        let log_authority = CertificateAuthority::generate();
        let log_tls_config = log_authority.build_server_config(address, ClientAuth::None);
        let log_server = ServerHandle::start(&log_port, Some(log_tls_config), api.clone().build_log_router());

        let ca_pem = server.get_ca_pem() + &log_authority.to_pem();
        Self { server, api, ca_pem, _log_server: log_server, _log_port: log_port }
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, ForgeState> {
        self.api.lock_state()
    }

    /// Returns the data of a Secret with a new token of the bot. A GitHub permission has the form `issues=read`, and a
    /// GitLab permission is a scope such as `read_api`.
    pub fn create_secret_with_permissions(&self, permissions: &[&str]) -> Value {
        let token = generate_token();
        let permissions = permissions.iter().map(ToString::to_string).collect();
        self.lock_state().tokens.insert(token.clone(), permissions);

        json!({"username": ForgeUser::Bot.login(), "password": token, "ca.crt": self.ca_pem})
    }

    /// Returns the data of a Secret with a GitHub token that has all permissions except `excluded_names`.
    pub fn create_github_secret_without(&self, excluded_names: &[&str]) -> Value {
        let mut permissions = GITHUB_PERMISSIONS.to_vec();
        permissions.retain(|permission| !excluded_names.iter().any(|name| permission.starts_with(*name)));
        self.create_secret_with_permissions(&permissions)
    }

    /// Installs `app`, and returns the data of a Secret that authenticates as the App.
    pub fn install_github_app(&self, app: &Arc<GitHubApp>) -> Value {
        self.server.update_config(|config| config.auth = Auth::GitHub(app.clone()));
        json!({
            "githubAppID": GitHubApp::ID,
            "githubAppInstallationID": GitHubApp::INSTALLATION_ID,
            "githubAppPrivateKey": app.private_key,
            "githubAppBaseURL": self.server.get_origin() + "/api/v3",
            "ca.crt": self.ca_pem,
        })
    }

    /// Returns the method and URI of each API request.
    pub fn list_requests(&self) -> Vec<String> {
        self.list_exchanges().iter().map(|exchange| format!("{} {}", exchange.method, exchange.uri)).collect()
    }

    pub fn list_exchanges(&self) -> Vec<Exchange> {
        self.lock_state().exchanges.clone()
    }

    /// Checks each request so far, and each successful response, against GitHub's published descriptions. Returns the
    /// IDs of the operations that were called.
    pub fn validate_github_exchanges(&self) -> Vec<String> {
        github::validate_exchanges(&self.list_exchanges())
    }

    /// Returns the quick actions, such as `/close`, that a real GitLab server would have run.
    pub fn list_quick_actions(&self) -> Vec<String> {
        self.lock_state().quick_actions.clone()
    }

    /// Returns the `Authorization` header of each request that was redirected to the log server.
    pub fn list_log_authorization_headers(&self) -> Vec<Option<String>> {
        self.lock_state().log_authorization_headers.clone()
    }

    /// Sets the path of a GitLab project's CI configuration file.
    pub fn set_ci_config_path(&self, path: &str) {
        self.lock_state().ci_config_path = Some(path.into());
    }

    /// Makes an issue on GitLab confidential.
    pub fn make_issue_confidential(&self, number: u64) {
        let index = self.expect_issue_index(IssueKind::Issue, number);
        self.lock_state().issues[index].is_confidential = true;
    }

    /// Adds a member's internal note to every issue and merge request on GitLab.
    pub fn add_internal_notes(&self, body: &str) {
        let issue_count = self.lock_state().issues.len();
        for index in 0..issue_count {
            self.add_note(index, ForgeUser::Member, body, NoteKind::InternalComment);
        }
    }

    /// Replaces the description of an issue on GitLab, which records the edit in a system note.
    pub fn edit_issue(&self, number: u64, editor: ForgeUser, body: &str) {
        let index = self.expect_issue_index(IssueKind::Issue, number);
        self.lock_state().issues[index].description.body = body.into();
        self.add_note(index, editor, "changed the description", NoteKind::System);
    }

    pub fn edit_pull_request_body(&self, number: u64, body: &str) {
        let index = self.expect_issue_index(IssueKind::PullRequest, number);
        self.lock_state().issues[index].description.body = body.into();
    }

    /// Makes GitHub report a merge conflict for a pull request whose head is `commit`.
    pub fn set_merge_conflict(&self, commit: &str) {
        self.lock_state().conflicting_commits.push(commit.into());
    }

    /// Transfers an issue on GitHub to another repository that the bot can read.
    pub fn transfer_issue(&self, number: u64) {
        let index = self.expect_issue_index(IssueKind::Issue, number);
        self.lock_state().issues[index].is_transferred = true;
    }

    /// Marks all review threads of pull request `number` as resolved.
    pub fn resolve_threads(&self, number: u64) {
        let index = self.expect_issue_index(IssueKind::PullRequest, number);
        for note in &mut self.lock_state().issues[index].notes {
            if let NoteKind::ReviewThread(thread) = &mut note.kind {
                thread.is_resolved = true;
            }
        }
    }

    /// Opens a pull request as `ForgeUser::ReadOnlyUser` from `head_branch` of a fork.
    pub fn open_fork_pull_request(&self, head_branch: &str) -> ForkPullRequest {
        const TEMPORARY_BRANCH: &str = "in-the-fork";

        let mut state = self.lock_state();
        let head_commit =
            state.upstream.begin_commit().with_branch(TEMPORARY_BRANCH).with_file("theirs", "theirs\n").commit();

        let mut pull_request = PullRequestRecord::new(head_branch, "main", head_commit.clone());
        pull_request.head_repo = RepoKind::Fork;
        let index = state.create_pull_request(ForgeUser::ReadOnlyUser, "From a fork", "", pull_request);

        state.upstream.run_git(&["update-ref", "-d", &format!("refs/heads/{TEMPORARY_BRANCH}")]);
        ForkPullRequest { number: state.issues[index].number, head_commit }
    }

    #[track_caller]
    fn expect_issue_index(&self, kind: IssueKind, number: u64) -> usize {
        let Some(index) = self.lock_state().find_issue_index(kind, &number.to_string()) else {
            panic!("the fake forge has no {kind:?} with number {number}");
        };
        index
    }

    fn add_note(&self, issue_index: usize, author: ForgeUser, body: &str, kind: NoteKind) {
        let mut state = self.lock_state();
        let body = match state.kind {
            ForgeKind::GitLab => gitlab::extract_quick_actions(&mut state, body),
            _ => body.to_owned(),
        };
        state.add_note(issue_index, author, &body, kind);
    }
}

impl Forge for FakeForge {
    fn kind(&self) -> ForgeKind {
        self.lock_state().kind
    }

    fn get_repo_url(&self) -> String {
        self.server.get_repo_url(REPO_FULL_NAME)
    }

    fn create_secret(&self) -> Value {
        match self.kind() {
            ForgeKind::GitLab => self.create_secret_with_permissions(&["api"]),
            _ => self.create_secret_with_permissions(&GITHUB_PERMISSIONS),
        }
    }

    fn create_secret_without_permission(&self, permission: ForgePermission) -> Value {
        match (self.kind(), permission) {
            (ForgeKind::GitLab, ForgePermission::ReadIssues | ForgePermission::ReadChecks) => {
                self.create_secret_with_permissions(&["write_repository"])
            }
            (ForgeKind::GitLab, ForgePermission::OpenPullRequests | ForgePermission::Comment) => {
                self.create_secret_with_permissions(&["write_repository", "read_api"])
            }
            (_, ForgePermission::ReadIssues) => self.create_github_secret_without(&["issues"]),
            (_, ForgePermission::ReadChecks) => self.create_github_secret_without(&["checks", "statuses", "actions"]),
            (_, ForgePermission::OpenPullRequests | ForgePermission::Comment) => {
                self.create_secret_with_permissions(&["contents=write", "pull_requests=read", "issues=read"])
            }
        }
    }

    fn commit_file(&self, branch: &str, path: &str, content: &str) -> String {
        let upstream = self.server.get_or_create_repo(REPO_FULL_NAME);
        let commit = upstream.begin_commit().with_branch(branch).with_file(path, content).commit();
        self.api.sync_pull_request_heads();
        commit
    }

    fn get_branch_tip(&self, branch: &str) -> Option<String> {
        self.lock_state().get_branch_tip(branch)
    }

    fn open_issue(&self, author: ForgeUser, title: &str, body: &str) -> u64 {
        let mut state = self.lock_state();
        let index = state.create_issue(author, title, body);
        state.issues[index].number
    }

    fn comment_on_issue(&self, number: u64, author: ForgeUser, body: &str) {
        let index = self.expect_issue_index(IssueKind::Issue, number);
        self.add_note(index, author, body, NoteKind::Comment);
    }

    fn open_pull_request(&self, head_branch: &str, base_branch: &str) -> u64 {
        let mut state = self.lock_state();
        let Some(head_commit) = state.get_branch_tip(head_branch) else {
            panic!("cannot open a pull request: head branch `{head_branch}` does not exist");
        };

        let pull_request = PullRequestRecord::new(head_branch, base_branch, head_commit);
        let index = state.create_pull_request(ForgeUser::Member, "A change", "", pull_request);
        state.issues[index].number
    }

    fn comment_on_pull_request(&self, number: u64, author: ForgeUser, body: &str) {
        let index = self.expect_issue_index(IssueKind::PullRequest, number);
        self.add_note(index, author, body, NoteKind::Comment);
    }

    fn start_review_thread(&self, number: u64, author: ForgeUser, path: &str, body: &str) {
        let index = self.expect_issue_index(IssueKind::PullRequest, number);
        let commit = self.lock_state().issues[index].expect_pull_request().head_commit.clone();
        let code = read_first_line(&self.lock_state().upstream, &commit, path);

        let thread = ThreadRecord { path: path.into(), code, commit, is_resolved: false };
        self.add_note(index, author, body, NoteKind::ReviewThread(thread));
    }

    fn approve_pull_request(&self, number: u64) {
        let index = self.expect_issue_index(IssueKind::PullRequest, number);
        self.add_note(index, ForgeUser::Member, "", NoteKind::Approval);
    }

    fn request_changes(&self, number: u64) {
        let index = self.expect_issue_index(IssueKind::PullRequest, number);
        self.add_note(index, ForgeUser::Member, "Needs work", NoteKind::ChangeRequest);
    }

    fn disable_issues_and_pull_requests(&self) {
        self.lock_state().has_issues_and_pull_requests = false;
    }

    /// Fast-forwards the base branch. Panics if the base branch is not an ancestor of the head commit.
    fn merge_pull_request(&self, number: u64) {
        let index = self.expect_issue_index(IssueKind::PullRequest, number);
        let mut state = self.lock_state();

        let PullRequestRecord { base_branch, head_commit, .. } = state.issues[index].expect_pull_request().clone();
        state.upstream.run_git(&["merge-base", "--is-ancestor", &base_branch, &head_commit]);
        state.upstream.run_git(&["update-ref", &format!("refs/heads/{base_branch}"), &head_commit]);

        state.issues[index].pull_request.as_mut().unwrap().merged_at = Some(Timestamp::now());
    }

    fn set_commit_status(&self, commit: &str, name: &str, outcome: CheckOutcome) {
        self.lock_state().set_commit_status(commit, name, outcome);
    }

    fn list_pull_requests(&self) -> Vec<PullRequestSummary> {
        let state = self.lock_state();
        state.iter_pull_requests().map(|issue| summarize_pull_request(&state, issue)).collect()
    }

    fn list_bot_comments(&self, number: u64) -> Vec<String> {
        let index = self.expect_issue_index(IssueKind::PullRequest, number);
        let state = self.lock_state();

        let notes = &state.issues[index].notes;
        let bot_notes = notes.iter().filter(|note| matches!(note.author, ForgeUser::Bot | ForgeUser::App));
        bot_notes.map(|note| note.body.clone()).collect()
    }
}

fn summarize_pull_request(state: &ForgeState, issue: &IssueRecord) -> PullRequestSummary {
    let pull_request = issue.expect_pull_request();
    let url = match state.kind {
        ForgeKind::GitLab => gitlab::build_web_url(state, issue),
        _ => github::build_web_url(state, issue),
    };
    let title_after_draft_prefix = match state.kind {
        ForgeKind::GitLab => gitlab::strip_draft_prefix(&issue.title),
        _ => None,
    };

    PullRequestSummary {
        number: issue.number,
        url,
        title: title_after_draft_prefix.unwrap_or(&issue.title).into(),
        body: issue.description.body.clone(),
        head_branch: pull_request.head_branch.clone(),
        base_branch: pull_request.base_branch.clone(),
        is_draft: pull_request.is_draft || title_after_draft_prefix.is_some(),
        is_open: !pull_request.is_merged(),
    }
}

fn generate_token() -> String {
    format!("token-{:032x}", rand::random::<u128>())
}
