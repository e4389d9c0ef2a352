//! The manifest of a bundle: the data besides the refs that is needed to restore a clone.
//!
//! The manifest is stored as JSON and outlives a release, so a new field needs a default.

use std::ops::AddAssign;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::report::quote_path;
use crate::git::{Commit, LfsPointer};

/// The directory, relative to the clone's git directory, for the repositories that a restore could not unpack. Each has
/// a `NAME.bundle`, and a `NAME.json` that holds its [`NestedRepository`].
pub const SAVED_REPOSITORIES_DIR: &str = "vitrine/saved";

/// The id of a git object of any kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Commit", into = "Commit")]
pub struct StoredObjectId(pub gix::ObjectId);

impl From<gix::ObjectId> for StoredObjectId {
    fn from(id: gix::ObjectId) -> Self {
        Self(id)
    }
}

impl From<Commit> for StoredObjectId {
    fn from(commit: Commit) -> Self {
        Self(commit.0)
    }
}

impl From<StoredObjectId> for Commit {
    fn from(id: StoredObjectId) -> Self {
        Self(id.0)
    }
}

/// A path or a ref name. It is percent-encoded in JSON, because it need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct EncodedBytes(pub Vec<u8>);

impl From<String> for EncodedBytes {
    fn from(encoded: String) -> Self {
        Self(percent_decode_str(&encoded).collect())
    }
}

impl From<EncodedBytes> for String {
    fn from(bytes: EncodedBytes) -> Self {
        const PERCENT_ENCODE_SET: &AsciiSet = &CONTROLS.add(b'%');
        percent_encode(&bytes.0, PERCENT_ENCODE_SET).to_string()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Manifest {
    /// The full name of the checked-out branch. `None` if `HEAD` is detached.
    pub branch: Option<EncodedBytes>,
    /// `None` if the branch has no commit.
    pub head: Option<StoredObjectId>,
    pub refs: Vec<StoredRef>,
    /// Newest first.
    pub stashes: Vec<StoredStash>,
    pub changes: Vec<ChangeCommit>,
    pub lfs_objects: Vec<LfsObject>,
    pub repositories: Vec<NestedRepository>,
    /// True if a commit or a state file is left out, so that an unfinished operation cannot be continued.
    pub is_history_incomplete: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredRef {
    pub name: EncodedBytes,
    pub target: StoredObjectId,
    /// The ref on `origin` that a branch tracks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<EncodedBytes>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StoredStash {
    pub commit: StoredObjectId,
    pub message: String,
}

/// A generated commit that holds uncommitted changes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeCommit {
    pub kind: ChangeKind,
    pub commit: StoredObjectId,
    pub label: String,
    /// True if the bundle has a ref for the commit.
    pub has_ref: bool,
    /// True if the changes belong in the main work tree.
    pub is_current: bool,
    /// The commit that was checked out in the changes' work tree, before any squashing.
    pub head: Option<StoredObjectId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChangeKind {
    /// The files on disk. The commit's parent is `HEAD`.
    WorkTree,
    /// Stage 0 of the index. The commit's parent is `HEAD`.
    Index,
    /// Stage 1 of the index. Like the remaining kinds, the commit has no parent.
    ConflictBase,
    ConflictOurs,
    ConflictTheirs,
    /// The files in the git directory that describe an unfinished operation.
    OperationState,
}

impl ChangeKind {
    /// Index stages 1, 2 and 3.
    pub const CONFLICT_STAGES: [Self; 3] = [Self::ConflictBase, Self::ConflictOurs, Self::ConflictTheirs];

    pub fn as_label(self) -> &'static str {
        match self {
            Self::WorkTree => "uncommitted",
            Self::Index => "staged",
            Self::ConflictBase => "conflict-base",
            Self::ConflictOurs => "conflict-ours",
            Self::ConflictTheirs => "conflict-theirs",
            Self::OperationState => "operation-state",
        }
    }

    pub fn as_commit_subject(self) -> &'static str {
        match self {
            Self::WorkTree => "Uncommitted changes",
            Self::Index => "Staged changes",
            Self::ConflictBase | Self::ConflictOurs | Self::ConflictTheirs => "One side of the unmerged files",
            Self::OperationState => "State of an unfinished git operation",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LfsObject {
    pub pointer: LfsPointer,
    /// The blob that holds the object's content.
    pub blob: StoredObjectId,
}

/// A submodule, another nested repository, or an earlier checkpoint of the clone. Its paths are relative to the clone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NestedRepository {
    pub path: EncodedBytes,
    pub git_dir: EncodedBytes,
    /// The blob that holds the repository's own bundle.
    pub bundle: StoredObjectId,
    pub counts: WorkCounts,
    /// Set only for an earlier checkpoint of the clone, whose paths are empty. Identifies the damage that followed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub damage_id: Option<String>,
}

impl NestedRepository {
    pub fn is_previous_checkpoint(&self) -> bool {
        self.damage_id.is_some()
    }

    pub fn describe(&self) -> String {
        if self.is_previous_checkpoint() {
            "the last checkpoint before the clone was damaged".into()
        } else {
            format!("repository {}", quote_path(&self.path.0))
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkCounts {
    pub commits: usize,
    pub stashes: usize,
    pub tracked_files: usize,
    pub untracked_files: usize,
}

impl WorkCounts {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl AddAssign for WorkCounts {
    fn add_assign(&mut self, other: Self) {
        self.commits = self.commits.saturating_add(other.commits);
        self.stashes = self.stashes.saturating_add(other.stashes);
        self.tracked_files = self.tracked_files.saturating_add(other.tracked_files);
        self.untracked_files = self.untracked_files.saturating_add(other.untracked_files);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn encoded_bytes_round_trip_invalid_utf8_and_percent_sign() {
        let bytes = EncodedBytes(b"a\xff%".into());

        assert_eq!(json!(bytes), json!("a%FF%25"));
        assert_eq!(from_value::<EncodedBytes>(json!(bytes)).unwrap(), bytes);
    }

    #[test]
    fn manifest_without_fields_is_valid() {
        assert!(from_value::<Manifest>(json!({})).is_ok());
    }

    #[test]
    fn adding_counts_saturates() {
        let mut counts = WorkCounts { commits: usize::MAX, ..WorkCounts::default() };

        counts += WorkCounts { commits: 1, stashes: 1, ..WorkCounts::default() };

        assert_eq!(counts, WorkCounts { commits: usize::MAX, stashes: 1, ..WorkCounts::default() });
    }
}
