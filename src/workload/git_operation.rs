//! Detects a git operation that was started in a work tree and has not finished.

use std::{fs, path::Path};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GitOperation {
    /// The git command that started the operation.
    pub command: &'static str,
    /// True if a `git commit` is the only remaining step, once any conflicts are resolved.
    pub ends_with_commit: bool,
}

impl GitOperation {
    /// `git_dir` holds the work tree's `HEAD` and index.
    pub fn find(git_dir: &Path) -> Option<Self> {
        let has_file = |name: &str| git_dir.join(name).exists();
        let build_operation = |command, ends_with_commit| Some(Self { command, ends_with_commit });

        // These come first, because each of their steps can also write the state of a merge or a cherry-pick.
        if has_file("rebase-apply/applying") {
            return build_operation("am", false);
        }
        if has_file("rebase-apply") || has_file("rebase-merge") {
            return build_operation("rebase", false);
        }
        if let Ok(remaining_steps) = fs::read(git_dir.join("sequencer/todo")) {
            return build_operation(
                if remaining_steps.starts_with(b"revert") { "revert" } else { "cherry-pick" },
                false,
            );
        }

        if has_file("MERGE_HEAD") {
            // An autostash is applied after the commit, and leaves uncommitted changes.
            return build_operation("merge", !has_file("MERGE_AUTOSTASH"));
        }
        if has_file("CHERRY_PICK_HEAD") {
            return build_operation("cherry-pick", true);
        }
        if has_file("REVERT_HEAD") {
            return build_operation("revert", true);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Finds the operation in a git directory that has the files `paths`, each with the content `revert`.
    fn find_operation(paths: &[&str]) -> Option<GitOperation> {
        let git_dir = tempfile::tempdir().unwrap();
        for path in paths.iter().map(|path| git_dir.path().join(path)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "revert").unwrap();
        }
        GitOperation::find(git_dir.path())
    }

    #[test]
    fn leftover_state_file_is_not_an_operation() {
        assert_eq!(find_operation(&["ORIG_HEAD", "REBASE_HEAD", "MERGE_MSG"]), None);
    }

    #[test]
    fn merge_during_rebase_is_reported_as_rebase() {
        let expected = GitOperation { command: "rebase", ends_with_commit: false };
        assert_eq!(find_operation(&["rebase-merge/onto", "MERGE_HEAD"]), Some(expected));
    }

    #[test]
    fn revert_of_several_commits_does_not_end_with_commit() {
        let expected = GitOperation { command: "revert", ends_with_commit: false };
        assert_eq!(find_operation(&["sequencer/todo", "REVERT_HEAD"]), Some(expected));
    }

    #[test]
    fn merge_with_autostash_does_not_end_with_commit() {
        assert!(!find_operation(&["MERGE_HEAD", "MERGE_AUTOSTASH"]).unwrap().ends_with_commit);
    }
}
