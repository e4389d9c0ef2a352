//! Reads the state that git stores for an unfinished merge, rebase, `am`, cherry-pick, revert, bisect or notes merge.

use gix::{ObjectId, bstr::ByteSlice, objs::Kind};

use super::{
    git_dir::{GitDir, parse_id},
    object::ObjectHeader,
    object_store::ObjectStore,
};
use crate::snapshot::{is_safe_name, join_path};

/// Files and directories that exist only while an operation is in progress.
const OPERATION_MARKERS: [&str; 10] = [
    "BISECT_START",
    "CHERRY_PICK_HEAD",
    "MERGE_AUTOSTASH",
    "MERGE_HEAD",
    "NOTES_MERGE_PARTIAL",
    "REVERT_HEAD",
    "SQUASH_MSG",
    "rebase-apply",
    "rebase-merge",
    "sequencer",
];
/// Name prefixes of the other state files.
const STATE_PREFIXES: [&str; 5] = ["BISECT_", "MERGE_", "NOTES_MERGE_", "ORIG_HEAD", "REBASE_HEAD"];

/// Files with one commit id on each line.
const COMMIT_FILES: [&str; 13] = [
    "BISECT_HEAD",
    "BISECT_START",
    "CHERRY_PICK_HEAD",
    "MERGE_HEAD",
    "NOTES_MERGE_PARTIAL",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "rebase-apply/onto",
    "rebase-apply/orig-head",
    "rebase-merge/amend",
    "rebase-merge/onto",
    "rebase-merge/orig-head",
    "sequencer/head",
];
const AUTOSTASH_FILES: [&str; 3] = ["MERGE_AUTOSTASH", "rebase-apply/autostash", "rebase-merge/autostash"];
const TODO_FILES: [&str; 2] = ["rebase-merge/git-rebase-todo", "sequencer/todo"];
const TODO_COMMANDS: [&str; 13] =
    ["pick", "p", "revert", "edit", "e", "reword", "r", "squash", "s", "fixup", "f", "merge", "m"];

/// An operation that is in progress in one work tree.
pub struct Operation<'a> {
    git_dir: &'a GitDir,
    admin_dir: &'a [u8],
    /// Names of the state files and directories in `admin_dir`.
    state_names: Vec<Vec<u8>>,
}

impl<'a> Operation<'a> {
    /// Returns `None` if no operation is in progress in the work tree whose `HEAD` and index are in `admin_dir`.
    pub fn find(git_dir: &'a GitDir, admin_dir: &'a [u8]) -> Option<Self> {
        let mut state_names = git_dir.list_names(admin_dir);
        state_names.retain(|name| is_state_path(name));
        state_names.iter().any(|name| is_marker(name)).then_some(Self { git_dir, admin_dir, state_names })
    }

    fn read_file(&self, path: &str) -> Vec<u8> {
        self.git_dir.read_file(&join_path(self.admin_dir, path.as_bytes()))
    }

    /// Returns the commits that the operation still needs, each with the name of the file that refers to it.
    pub fn read_commits(&self, store: &ObjectStore) -> Vec<(&'static str, ObjectId)> {
        let mut commits = Vec::new();
        for path in COMMIT_FILES {
            commits.extend(self.read_file(path).lines().filter_map(parse_id).map(|id| (path, id)));
        }
        for path in TODO_FILES {
            for prefix in self.read_file(path).lines().filter_map(parse_todo_commit) {
                commits.extend(store.find_by_prefix(prefix).into_iter().map(|id| (path, id)));
            }
        }
        commits.retain(|(_, id)| matches!(store.read_header(*id), Ok(ObjectHeader { kind: Kind::Commit, .. })));
        commits
    }

    pub fn read_autostashes(&self) -> Vec<ObjectId> {
        AUTOSTASH_FILES.iter().filter_map(|path| parse_id(&self.read_file(path))).collect()
    }

    /// Returns the paths of the state files, relative to the work tree's administrative directory.
    pub fn list_state_files(&self) -> Vec<Vec<u8>> {
        let prefix_length = join_path(self.admin_dir, b"").len();
        let paths = self.state_names.iter().flat_map(|name| self.git_dir.list_files(&join_path(self.admin_dir, name)));
        paths.map(|path| path[prefix_length..].to_vec()).filter(|path| is_state_path(path)).collect()
    }

    /// Returns how many of the state files `paths` hold content that no commit has: patches that `git am` has not
    /// applied, and conflicting notes.
    pub fn count_content_files(&self, paths: &[Vec<u8>]) -> usize {
        let parse_number = |digits: &[u8]| digits.trim().to_str().ok()?.parse::<u32>().ok();
        let is_am = paths.iter().any(|path| path == b"rebase-apply/applying");
        let next_patch = parse_number(&self.read_file("rebase-apply/next")).unwrap_or(0);
        let is_pending_patch = |path: &[u8]| {
            is_am && path.strip_prefix(b"rebase-apply/").and_then(parse_number).is_some_and(|patch| patch >= next_patch)
        };
        paths.iter().filter(|path| is_pending_patch(path) || path.starts_with(b"NOTES_MERGE_WORKTREE/")).count()
    }
}

fn is_marker(name: &[u8]) -> bool {
    OPERATION_MARKERS.iter().any(|marker| marker.as_bytes() == name)
}

/// Returns true if `path`, relative to a git directory, is part of an operation's state.
pub fn is_state_path(path: &[u8]) -> bool {
    let name = path.split_once_str("/").map_or(path, |(name, _)| name);
    let is_state = is_marker(name) || STATE_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    is_state && !path.ends_with(b".lock") && path.split_str("/").all(is_safe_name)
}

/// Returns the possibly abbreviated commit id in a line such as `pick 1a2b3c4 Subject` or `fixup -C 1a2b3c4`.
fn parse_todo_commit(line: &[u8]) -> Option<&str> {
    let mut fields = line.fields().map_while(|field| field.to_str().ok());
    if !TODO_COMMANDS.contains(&fields.next()?) {
        return None;
    }
    fields.find(|field| !field.starts_with('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_todo_commit_skips_command_and_option() {
        for line in ["pick 1a2b3c4 Subject", "fixup -C 1a2b3c4"] {
            assert_eq!(parse_todo_commit(line.as_bytes()), Some("1a2b3c4"), "{line}");
        }
    }

    #[test]
    fn parse_todo_commit_ignores_line_without_commit() {
        for line in ["", "# pick 1a2b3c4", "exec make test"] {
            assert_eq!(parse_todo_commit(line.as_bytes()), None, "{line}");
        }
    }

    #[test]
    fn is_state_path_accepts_files_of_merge_and_rebase() {
        for path in ["MERGE_MSG", "rebase-merge/onto"] {
            assert!(is_state_path(path.as_bytes()), "{path}");
        }
    }

    #[test]
    fn is_state_path_rejects_other_files_lock_files_and_traversal() {
        for path in ["config", "hooks/pre-commit", "MERGE_HEAD.lock", "sequencer/../config"] {
            assert!(!is_state_path(path.as_bytes()), "{path}");
        }
    }
}
