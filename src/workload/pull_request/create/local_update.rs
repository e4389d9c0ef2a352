//! Checks out the head branch and commits the staged changes, in steps that can be undone.

use std::io;

use super::staging::StagedChanges;
use crate::{
    error::{Failure, Reason},
    git::Commit,
    workload::{
        git_identity::set_fallback_identity,
        pull_request::work_tree::{WorkTree, to_spawn_failure},
    },
};

const UNDO_REFLOG_MESSAGE: &str = "vitrine pr create: undo";

pub struct LocalUpdate<'a> {
    work_tree: &'a WorkTree<'a>,
    original_commit: Commit,
    /// `None` for a detached `HEAD`.
    original_branch: Option<String>,
    switched_branch: Option<SwitchedBranch>,
    /// Set once these changes are in the real index.
    installed_changes: Option<&'a StagedChanges>,
}

struct SwitchedBranch {
    name: String,
    /// `None` if the branch was created.
    original_tip: Option<Commit>,
}

impl<'a> LocalUpdate<'a> {
    /// `head` is the commit that is checked out in `work_tree`.
    pub fn new(work_tree: &'a WorkTree<'a>, head: Commit) -> Self {
        let original_branch = work_tree.get_current_branch();
        Self { work_tree, original_commit: head, original_branch, switched_branch: None, installed_changes: None }
    }

    /// Creates or fast-forwards `branch` to `HEAD`, and checks it out. Returns false, and changes nothing, if a local
    /// branch of that name has other commits or cannot be moved.
    pub fn try_switch_branch(&mut self, branch: &str) -> Result<bool, Failure> {
        if self.original_branch.as_deref() == Some(branch) {
            return Ok(true);
        }

        let full_name = format!("refs/heads/{branch}");
        let original_tip = self.work_tree.resolve_commit(&full_name)?;
        if let Some(tip) = original_tip
            && !self.work_tree.is_ancestor(tip, self.original_commit)?
        {
            return Ok(false);
        }

        // Git refuses if another work tree has the branch, or if the name is a directory of another branch.
        let head = self.original_commit.to_string();
        let arguments = ["-c", "submodule.recurse=false", "branch", "--force", "--no-track", "--", branch, &head];
        if self.work_tree.run_git(&arguments).is_err() {
            return Ok(false);
        }
        self.switched_branch = Some(SwitchedBranch { name: full_name.clone(), original_tip });

        // `git checkout` would discard the state of a merge. `git checkout -` reads this form of reflog message.
        let message = format!("checkout: moving from {} to {branch}", self.original_branch.as_ref().unwrap_or(&head));
        self.work_tree.run_git(&["symbolic-ref", "-m", &message, "HEAD", &full_name])?;
        Ok(true)
    }

    /// Runs `git commit` with the workload's hooks, whose output goes to stderr. If `message` is `None`, uses the
    /// message that git prepared for a merge, cherry-pick or revert.
    pub fn commit_changes(&mut self, staged: &'a StagedChanges, message: Option<&str>) -> Result<(), Failure> {
        staged.install_index()?;
        self.installed_changes = Some(staged);

        // With `diff.ignoreSubmodules`, git can consider a commit empty if it changes only a gitlink.
        let arguments = ["-c", "i18n.commitEncoding=UTF-8", "commit", "--quiet", "--allow-empty"];
        let mut command = self.work_tree.build_command(&arguments);
        match message {
            Some(message) => command.args(["--cleanup=whitespace", "--message", message]),
            None => command.args(["--cleanup=strip", "--no-edit"]),
        };
        set_fallback_identity(&mut command, self.work_tree.run_dir);

        if !command.stdout(io::stderr()).status().map_err(to_spawn_failure)?.success() {
            let message = "`git commit` or one of its hooks failed with the output above, so nothing was committed";
            return Err(Reason::WorkloadFailed.with_message(message));
        }
        Ok(())
    }

    /// Restores `HEAD`, the branches and the index. The files stay as they are, so committed changes become uncommitted.
    pub fn undo_changes(self) -> Result<(), Failure> {
        let head = self.original_commit.to_string();
        if let Some(staged) = self.installed_changes {
            self.update_ref(&["HEAD", &head])?;
            staged.restore_index()?;
        }

        let Some(SwitchedBranch { name, original_tip }) = &self.switched_branch else { return Ok(()) };
        match &self.original_branch {
            Some(branch) => {
                let full_name = format!("refs/heads/{branch}");
                self.work_tree.run_git(&["symbolic-ref", "-m", UNDO_REFLOG_MESSAGE, "HEAD", &full_name])?;
            }
            None => self.update_ref(&["--no-deref", "HEAD", &head])?,
        }
        match original_tip {
            Some(tip) => self.update_ref(&[name, &tip.to_string()]),
            None => self.update_ref(&["-d", name]),
        }
    }

    fn update_ref(&self, arguments: &[&str]) -> Result<(), Failure> {
        self.work_tree.run_git(&[&["update-ref", "-m", UNDO_REFLOG_MESSAGE], arguments].concat())?;
        Ok(())
    }
}
