//! The issues, pull requests and comments that a fake forge stores. The GitHub and GitLab fakes render the same
//! records in different JSON formats.

use k8s_openapi::jiff::Timestamp;

use super::forge::ForgeUser;

/// The name of the repository that is served, without its owner.
pub const REPO_NAME: &str = "app";
pub const REPO_FULL_NAME: &str = "acme/app";
pub const OTHER_REPO_FULL_NAME: &str = "acme/other";
pub const REPO_ID: u64 = 42;
const FORK_ID: u64 = 43;
pub const OTHER_REPO_ID: u64 = 44;

#[derive(Clone, Copy, PartialEq)]
pub enum RepoKind {
    /// The repository `REPO_FULL_NAME`.
    Original,
    /// The fork that belongs to `ForgeUser::ReadOnlyUser`.
    Fork,
}

impl RepoKind {
    pub fn id(self) -> u64 {
        match self {
            Self::Original => REPO_ID,
            Self::Fork => FORK_ID,
        }
    }

    pub fn owner(self) -> &'static str {
        match self {
            Self::Original => "acme",
            Self::Fork => "outsider",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IssueKind {
    Issue,
    PullRequest,
}

/// An issue or a pull request. As in the GitHub API, a pull request is an issue with additional fields.
pub struct IssueRecord {
    pub number: u64,
    /// The ID, author, body and creation time of the issue itself.
    pub description: Note,
    pub title: String,
    pub notes: Vec<Note>,
    pub pull_request: Option<PullRequestRecord>,
    /// Only on GitLab.
    pub is_confidential: bool,
    /// Only on GitHub: true if the issue is now in the repository `OTHER_REPO_FULL_NAME`.
    pub is_transferred: bool,
}

impl IssueRecord {
    pub fn new(number: u64, title: &str, description: Note, pull_request: Option<PullRequestRecord>) -> Self {
        let title = title.into();
        Self {
            number,
            description,
            title,
            notes: Vec::new(),
            pull_request,
            is_confidential: false,
            is_transferred: false,
        }
    }

    pub fn kind(&self) -> IssueKind {
        if self.pull_request.is_some() { IssueKind::PullRequest } else { IssueKind::Issue }
    }

    #[track_caller]
    pub fn expect_pull_request(&self) -> &PullRequestRecord {
        let Some(pull_request) = &self.pull_request else { panic!("issue {} is not a pull request", self.number) };
        pull_request
    }

    /// Returns the note whose ID is `root_id`, followed by its replies.
    pub fn list_thread_notes(&self, root_id: u64) -> Vec<&Note> {
        self.notes.iter().filter(|note| note.id == root_id || note.kind == NoteKind::Reply { root_id }).collect()
    }

    /// Returns the note that `note` replies to, or `note` itself if it is not a reply.
    pub fn get_thread_root<'a>(&'a self, note: &'a Note) -> &'a Note {
        match note.kind {
            NoteKind::Reply { root_id } => self.list_thread_notes(root_id)[0],
            _ => note,
        }
    }
}

#[derive(Clone)]
pub struct PullRequestRecord {
    pub head_repo: RepoKind,
    pub head_branch: String,
    pub base_branch: String,
    pub head_commit: String,
    pub earlier_head_commits: Vec<String>,
    /// GitHub's `draft` field. GitLab marks a draft with a title prefix instead.
    pub is_draft: bool,
    pub merged_at: Option<Timestamp>,
}

impl PullRequestRecord {
    /// Returns an open pull request between two branches of the original repository, which is not a draft.
    pub fn new(head_branch: &str, base_branch: &str, head_commit: String) -> Self {
        Self {
            head_repo: RepoKind::Original,
            head_branch: head_branch.into(),
            base_branch: base_branch.into(),
            head_commit,
            earlier_head_commits: Vec::new(),
            is_draft: false,
            merged_at: None,
        }
    }

    /// Returns true if the pull request was merged. The fakes have no other way to close a pull request.
    pub fn is_merged(&self) -> bool {
        self.merged_at.is_some()
    }

    pub fn is_from_fork(&self) -> bool {
        self.head_repo == RepoKind::Fork
    }
}

/// A comment, review or system event on an issue or pull request.
#[derive(Clone)]
pub struct Note {
    pub id: u64,
    pub author: ForgeUser,
    pub body: String,
    pub created_at: Timestamp,
    pub kind: NoteKind,
}

impl Note {
    pub fn is_reply(&self) -> bool {
        matches!(self.kind, NoteKind::Reply { .. })
    }

    pub fn starts_review_thread(&self) -> bool {
        matches!(self.kind, NoteKind::ReviewThread(_))
    }
}

#[derive(Clone, PartialEq)]
pub enum NoteKind {
    Comment,
    /// A comment that GitLab shows only to project members.
    InternalComment,
    /// A note that GitLab generates for an event, such as an assignment.
    System,
    Approval,
    ChangeRequest,
    /// The first comment of a review thread.
    ReviewThread(ThreadRecord),
    /// A reply to the note whose ID is `root_id`.
    Reply {
        root_id: u64,
    },
}

/// A review thread on line 1 of the file at `path`.
#[derive(Clone, PartialEq)]
pub struct ThreadRecord {
    pub path: String,
    /// The text of the line, and the newest head commit that has this text.
    pub code: String,
    pub commit: String,
    pub is_resolved: bool,
}
