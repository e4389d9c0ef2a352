//! Merges the Run's base branch into `work/`.
//!
//! The merge commit is created without touching the work tree, and `work/` is then fast-forwarded to it. A conflict, or
//! an uncommitted change that the merge would overwrite, therefore leaves `work/` unchanged.

use std::{fs::File, io, process::Command};

use gix::{ObjectId, bstr::ByteSlice};

use super::{
    merge_tree::{MergeTreeResult, merge_trees},
    rollback::MergeRollback,
};
use crate::{
    git::{
        Commit, Tip,
        command::{GitError, capture_stdout, capture_text},
    },
    run_dir::{MergeOutcome, RunDir},
    util::text,
    workload::{
        git::{self, to_git_argument},
        git_identity::set_fallback_identity,
        git_operation::GitOperation,
    },
};

/// Merges `base_tip`, the tip of the base branch that the sidecar reported.
pub fn merge_base_branch(run_dir: &RunDir, base_tip: Tip) -> MergeOutcome {
    let work_tree = WorkTree { run_dir };
    match work_tree.merge_tip(base_tip) {
        Ok(outcome) => outcome,
        Err(GitError::Spawn(error)) if error.kind() == io::ErrorKind::NotFound => {
            MergeOutcome::Skipped { message: "the workload's image has no git".into() }
        }
        Err(error) => MergeOutcome::Failed { message: error.to_string() },
    }
}

struct WorkTree<'a> {
    run_dir: &'a RunDir,
}

/// What a checkout writes for a Git LFS file.
#[derive(Clone, Copy, PartialEq)]
enum LfsCheckout {
    Content,
    Pointer,
}

enum FastForwardResult {
    Succeeded,
    /// `unrestored_paths` are the escaped paths that git modified and that could not be rolled back.
    Failed {
        message: String,
        unrestored_paths: Vec<String>,
    },
}

impl WorkTree<'_> {
    fn merge_tip(&self, Tip { branch, commit }: Tip) -> Result<MergeOutcome, GitError> {
        let Some(reported_commit) = commit else { return Ok(MergeOutcome::Unchanged { branch, commit }) };

        // Concurrent merges would fail on each other's `index.lock`.
        let work_dir = self.run_dir.get_work_dir();
        let merge_lock = File::open(&work_dir)?;
        merge_lock.lock()?;

        if self.has_ancestor("HEAD", reported_commit)? {
            return Ok(MergeOutcome::Unchanged { branch, commit });
        }
        if GitOperation::find(&work_dir.join(".git")).is_some() {
            let message = "a merge, rebase or cherry-pick is in progress; finish or abort it".into();
            return Ok(MergeOutcome::Blocked { message });
        }

        let tracking_ref = self.fetch_base(branch.as_deref())?;
        let work_state = self.run_dir.read_state()?.map(|state| state.work);
        let head = self.resolve_commit("HEAD")?;

        // The name differs from the recorded base only if the default branch was renamed or has just been created.
        let is_recorded_base = work_state.as_ref().is_some_and(|work| work.base == branch);
        if branch.is_some() && (head.is_none() || !is_recorded_base) {
            self.set_origin_head(&tracking_ref)?;
        }

        let base_commit = self.resolve_commit(&tracking_ref)?.unwrap_or(reported_commit);
        let has_lfs = work_state.is_some_and(|work| work.lfs);
        let lfs_checkout = if has_lfs { LfsCheckout::Content } else { LfsCheckout::Pointer };
        self.merge_fetched_commit(branch, base_commit, head, lfs_checkout)
    }

    /// Fetches `branch`, or the remote's `HEAD` if `branch` is `None`. Returns the local ref that points to the result.
    fn fetch_base(&self, branch: Option<&str>) -> Result<String, GitError> {
        let tracking_ref = match branch {
            Some(branch) => format!("refs/remotes/origin/{branch}"),
            None => "FETCH_HEAD".into(),
        };
        let refspec = match branch {
            Some(branch) => format!("+refs/heads/{branch}:{tracking_ref}"),
            None => "HEAD".into(),
        };

        let mut command =
            self.build_git_command(&["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin"]);
        capture_text(command.arg(to_git_argument(&refspec)))?;
        Ok(tracking_ref)
    }

    fn set_origin_head(&self, tracking_ref: &str) -> Result<(), GitError> {
        let mut command = self.build_git_command(&["symbolic-ref", "refs/remotes/origin/HEAD"]);
        capture_text(command.arg(to_git_argument(tracking_ref)))?;
        Ok(())
    }

    /// Merges `base_commit` into `head`, which is `None` if the current branch has no commits yet.
    fn merge_fetched_commit(
        &self,
        branch: Option<String>,
        base_commit: Commit,
        head: Option<Commit>,
        lfs_checkout: LfsCheckout,
    ) -> Result<MergeOutcome, GitError> {
        let new_head = if let Some(head) = head
            && !self.has_ancestor(&base_commit.to_string(), head)?
        {
            match merge_trees(self.run_dir, head, base_commit)? {
                MergeTreeResult::Tree(tree_id) => {
                    self.create_merge_commit(&tree_id, [head, base_commit], branch.as_deref())?
                }
                MergeTreeResult::Conflicts(paths) => {
                    return Ok(MergeOutcome::Conflict { branch, commit: base_commit, paths });
                }
            }
        } else {
            base_commit
        };

        Ok(match self.fast_forward(head, new_head, lfs_checkout)? {
            FastForwardResult::Succeeded => {
                MergeOutcome::Merged { branch, commit: base_commit, from: head, to: new_head }
            }
            FastForwardResult::Failed { message, unrestored_paths } if unrestored_paths.is_empty() => {
                MergeOutcome::Blocked { message }
            }
            FastForwardResult::Failed { message, unrestored_paths } => {
                MergeOutcome::Partial { message, paths: unrestored_paths }
            }
        })
    }

    fn create_merge_commit(
        &self,
        tree_id: &str,
        parents: [Commit; 2],
        base_branch: Option<&str>,
    ) -> Result<Commit, GitError> {
        let mut command = self.build_git_command(&["commit-tree", tree_id]);
        for parent in parents {
            command.arg("-p").arg(parent.to_string());
        }
        command.arg("-m").arg(format!("Merge {} from origin", base_branch.unwrap_or("HEAD")));
        set_fallback_identity(&mut command, self.run_dir);

        Ok(capture_text(&mut command)?.parse().map_err(io::Error::other)?)
    }

    /// Fast-forwards `HEAD` and the work tree to `new_head`, and rolls the work tree back if git fails.
    fn fast_forward(
        &self,
        old_head: Option<Commit>,
        new_head: Commit,
        lfs_checkout: LfsCheckout,
    ) -> Result<FastForwardResult, GitError> {
        let rollback = self.prepare_rollback(old_head, new_head)?;

        // The rollback's hard links changed the ctime of the files, which git must not treat as a modification.
        let mut command = self.build_git_command(&["-c", "merge.autoStash=false", "-c", "core.trustctime=false"]);
        command.args(["merge", "--quiet", "--ff-only", "--no-overwrite-ignore", &new_head.to_string()]);
        if lfs_checkout == LfsCheckout::Pointer {
            command.env("GIT_LFS_SKIP_SMUDGE", "1");
        }

        // Git can also fail after it has updated `HEAD`. The merge is complete in that case.
        if let Err(error) = capture_text(&mut command)
            && self.resolve_commit("HEAD").ok().flatten() != Some(new_head)
        {
            let unrestored_paths = rollback.restore_files().iter().map(text::escape).collect();
            return Ok(FastForwardResult::Failed { message: error.to_string(), unrestored_paths });
        }
        Ok(FastForwardResult::Succeeded)
    }

    /// Backs up the files that differ between `old_head` and `new_head`.
    fn prepare_rollback(&self, old_head: Option<Commit>, new_head: Commit) -> Result<MergeRollback, GitError> {
        let old_id = old_head.map_or(ObjectId::empty_tree(gix::hash::Kind::Sha1), |commit| commit.0);
        let mut command = self.build_git_command(&["diff-tree", "-r", "-z", "--name-only", "--no-renames"]);
        let stdout = capture_stdout(command.args([old_id.to_string(), new_head.to_string()]))?;

        let changed_paths = stdout.split_str("\0").filter(|path| !path.is_empty()).map(Into::into);
        Ok(MergeRollback::prepare(&self.run_dir.get_work_dir(), changed_paths)?)
    }

    /// Returns `None` if `revision` does not resolve to a commit.
    fn resolve_commit(&self, revision: &str) -> Result<Option<Commit>, GitError> {
        let mut command = self.build_git_command(&["rev-parse", "--quiet", "--verify"]);
        command.arg(to_git_argument(&format!("{revision}^{{commit}}")));

        match capture_text(&mut command) {
            Ok(stdout) => Ok(stdout.parse().ok()),
            Err(GitError::Exit { code: Some(1), .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns false if `ancestor` is not an ancestor of `descendant`, or if either is missing from the clone.
    fn has_ancestor(&self, descendant: &str, ancestor: Commit) -> Result<bool, GitError> {
        let mut command = self.build_git_command(&["merge-base", "--is-ancestor", &ancestor.to_string(), descendant]);
        match capture_text(&mut command) {
            Ok(_) => Ok(true),
            Err(GitError::Exit { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn build_git_command(&self, arguments: &[&str]) -> Command {
        git::build_work_command(self.run_dir, arguments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_remote_leaves_work_tree_unchanged() {
        let outcome = merge_base_branch(&RunDir::from_root("/nonexistent".into()), Tip::default());
        assert!(matches!(outcome, MergeOutcome::Unchanged { branch: None, commit: None }));
    }
}
