//! The mutable state of a fake forge: its repository, tokens, records, injected faults and request log.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use super::{
    api::Exchange,
    ci::{Check, RunRecord},
    faults::Faults,
    forge::{ForgeKind, ForgeUser},
    records::{IssueKind, IssueRecord, Note, NoteKind, PullRequestRecord},
};
use crate::support::upstream::Upstream;

/// IDs on both GitHub and GitLab exceed 32 bits, so the IDs of the fakes do too.
const INITIAL_ID: u64 = 5_000_000_000;

pub struct ForgeState {
    pub kind: ForgeKind,
    /// The scheme, address and port of the API and git server.
    pub origin: String,
    /// The scheme, address and port of the host that serves job logs.
    pub log_origin: String,
    pub upstream: Upstream,
    /// Maps each token of the bot to its permissions, such as `issues=read` on GitHub or `read_api` on GitLab.
    pub tokens: BTreeMap<String, Vec<String>>,
    /// Issues and pull requests, in order of creation.
    pub issues: Vec<IssueRecord>,
    pub checks: Vec<Check>,
    pub runs: Vec<RunRecord>,
    /// Only on GitHub: the head commits that cannot be merged.
    pub conflicting_commits: Vec<String>,
    pub has_issues_and_pull_requests: bool,
    /// Only on GitLab.
    pub ci_config_path: Option<String>,
    pub faults: Faults,
    /// Each API request and its response.
    pub exchanges: Vec<Exchange>,
    /// The GitLab quick actions, such as `/close`, that were found in descriptions and comments.
    pub quick_actions: Vec<String>,
    /// The `Authorization` header of each request to the log host.
    pub log_authorization_headers: Vec<Option<String>>,
    last_id: u64,
}

impl ForgeState {
    pub fn new(kind: ForgeKind, origin: String, log_origin: String, upstream: Upstream) -> Self {
        Self {
            kind,
            origin,
            log_origin,
            upstream,
            tokens: BTreeMap::new(),
            issues: Vec::new(),
            checks: Vec::new(),
            runs: Vec::new(),
            conflicting_commits: Vec::new(),
            has_issues_and_pull_requests: true,
            ci_config_path: None,
            faults: Faults::default(),
            exchanges: Vec::new(),
            quick_actions: Vec::new(),
            log_authorization_headers: Vec::new(),
            last_id: INITIAL_ID,
        }
    }

    pub fn allocate_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn get_branch_tip(&self, branch: &str) -> Option<String> {
        self.upstream.resolve_revision(&format!("refs/heads/{branch}"))
    }

    /// Returns the index in `issues` of the record with `kind` and `number`.
    pub fn find_issue_index(&self, kind: IssueKind, number: &str) -> Option<usize> {
        self.issues.iter().position(|issue| issue.kind() == kind && issue.number.to_string() == number)
    }

    pub fn iter_pull_requests(&self) -> impl DoubleEndedIterator<Item = &IssueRecord> {
        self.issues.iter().filter(|issue| issue.kind() == IssueKind::PullRequest)
    }

    /// Returns the open pull request from `head_branch` to `base_branch`. Pull requests from a fork are ignored.
    pub fn find_open_pull_request(&self, head_branch: &str, base_branch: &str) -> Option<&IssueRecord> {
        self.iter_pull_requests().find(|issue| {
            let pull_request = issue.expect_pull_request();
            pull_request.head_branch == head_branch
                && pull_request.base_branch == base_branch
                && !pull_request.is_from_fork()
                && !pull_request.is_merged()
        })
    }

    /// Creates an issue, and returns its index in `issues`.
    pub fn create_issue(&mut self, author: ForgeUser, title: &str, body: &str) -> usize {
        let number = self.get_next_number(IssueKind::Issue);
        let description = self.create_note(author, body, NoteKind::Comment);
        self.insert_issue(IssueRecord::new(number, title, description, None))
    }

    /// Creates a pull request and its head ref, and returns its index in `issues`.
    pub fn create_pull_request(
        &mut self,
        author: ForgeUser,
        title: &str,
        body: &str,
        pull_request: PullRequestRecord,
    ) -> usize {
        let number = self.get_next_number(IssueKind::PullRequest);
        let head_ref = format_pull_request_ref(self.kind, number);
        self.upstream.run_git(&["update-ref", &head_ref, &pull_request.head_commit]);

        let description = self.create_note(author, body, NoteKind::Comment);
        self.insert_issue(IssueRecord::new(number, title, description, Some(pull_request)))
    }

    /// GitHub numbers issues and pull requests in one sequence. GitLab has a separate sequence for each `kind`.
    fn get_next_number(&self, kind: IssueKind) -> u64 {
        let existing_count = match self.kind {
            ForgeKind::GitHub => self.issues.len(),
            _ => self.issues.iter().filter(|issue| issue.kind() == kind).count(),
        };
        existing_count as u64 + 1
    }

    /// Appends `issue` to `issues`, and returns its index. On GitLab, also adds a system note.
    fn insert_issue(&mut self, issue: IssueRecord) -> usize {
        let index = self.issues.len();
        self.issues.push(issue);

        if self.kind == ForgeKind::GitLab {
            self.add_note(index, ForgeUser::Member, "assigned to @member", NoteKind::System);
        }
        index
    }

    /// Adds a note to the record at `issue_index`, and returns a copy of the note.
    pub fn add_note(&mut self, issue_index: usize, author: ForgeUser, body: &str, kind: NoteKind) -> Note {
        let note = self.create_note(author, body, kind);
        self.issues[issue_index].notes.push(note.clone());
        note
    }

    fn create_note(&mut self, author: ForgeUser, body: &str, kind: NoteKind) -> Note {
        Note { id: self.allocate_id(), author, body: body.into(), created_at: Timestamp::now(), kind }
    }

    /// Updates the head commit and head ref of each open pull request to the tip of its head branch.
    pub fn sync_pull_request_heads(&mut self) {
        if self.faults.are_heads_lagging {
            return;
        }

        for issue in &mut self.issues {
            let Some(pull_request) = &mut issue.pull_request else { continue };
            if pull_request.is_from_fork() || pull_request.is_merged() {
                continue;
            }

            let branch_ref = format!("refs/heads/{}", pull_request.head_branch);
            let Some(branch_tip) = self.upstream.resolve_revision(&branch_ref) else { continue };
            if branch_tip == pull_request.head_commit {
                continue;
            }

            for note in &mut issue.notes {
                if let NoteKind::ReviewThread(thread) = &mut note.kind
                    && read_first_line(&self.upstream, &branch_tip, &thread.path) == thread.code
                {
                    thread.commit = branch_tip.clone();
                }
            }

            let head_ref = format_pull_request_ref(self.kind, issue.number);
            self.upstream.run_git(&["update-ref", &head_ref, &branch_tip]);
            let earlier_head = std::mem::replace(&mut pull_request.head_commit, branch_tip);
            pull_request.earlier_head_commits.push(earlier_head);
        }
    }
}

pub fn read_first_line(upstream: &Upstream, commit: &str, path: &str) -> String {
    let content = upstream.run_git(&["show", &format!("{commit}:{path}")]);
    content.lines().next().unwrap_or_default().into()
}

fn format_pull_request_ref(kind: ForgeKind, number: u64) -> String {
    match kind {
        ForgeKind::GitLab => format!("refs/merge-requests/{number}/head"),
        _ => format!("refs/pull/{number}/head"),
    }
}
