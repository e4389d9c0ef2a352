//! Determines the commit that `pr create` would propose, without changing a ref, the index or a file.

use std::{collections::BTreeSet, fs};

use super::{
    changes::list_changes,
    conflicts::{check_conflict_markers, check_finished},
    lfs::LfsChanges,
    staging::StagedChanges,
    status::Status,
    submodules::{check_base_gitlinks_kept, check_gitlinks, check_submodule_files},
};
use crate::{
    error::Failure,
    git::{Commit, identity::DEFAULT_IDENTITY},
    workload::{
        git_operation::GitOperation,
        pull_request::work_tree::{WorkTree, parse_commit, run_to_completion},
    },
};

pub struct Candidate {
    /// `None` if the current branch has no commits.
    pub head: Option<Commit>,
    /// `head`, or an unreferenced commit with the tree and the parents that the commit of `staged` will have.
    pub commit: Option<Commit>,
    /// The changes that `--all` commits, if there are any.
    pub staged: Option<StagedChanges>,
    /// The merge, cherry-pick or revert that the commit of `staged` completes.
    pub operation: Option<GitOperation>,
    /// True if there are uncommitted changes and `--all` was not passed.
    pub omits_changes: bool,
}

/// What a push of a [`Candidate`] needs besides git objects.
pub struct PushRequirements {
    pub has_lfs_objects: bool,
}

impl Candidate {
    pub fn from_work_tree(
        work_tree: &WorkTree,
        should_commit_all: bool,
        print_note: &dyn Fn(&str),
    ) -> Result<Self, Failure> {
        let status = Status::read(work_tree)?;
        let operation = GitOperation::find(&work_tree.get_git_dir());
        check_finished(work_tree, &status, operation, should_commit_all)?;

        let head = work_tree.resolve_commit("HEAD")?;
        let omits_changes = status.has_changes && !should_commit_all;
        let mut candidate = Self { head, commit: head, staged: None, operation, omits_changes };
        if !should_commit_all {
            return Ok(candidate);
        }

        check_submodule_files(work_tree, &status.submodules, print_note)?;
        if !status.has_changes && operation.is_none() {
            return Ok(candidate);
        }

        let staged = StagedChanges::stage_all(work_tree, head, &status, print_note)?;
        if !staged.changes.is_empty() || operation.is_some() {
            check_conflict_markers(work_tree, &staged.changes)?;
            candidate.commit = Some(create_unreferenced_commit(work_tree, &staged.tree, head)?);
            candidate.staged = Some(staged);
        }
        Ok(candidate)
    }

    /// Fails if the Run's changes in `commit` would be unusable in another clone. A path counts as changed if it
    /// differs from both `merge_base` and `start_commit`, so that another author's change cannot cause a refusal.
    pub fn check_content(
        &self,
        work_tree: &WorkTree,
        commit: Commit,
        merge_base: Commit,
        start_commit: Option<Commit>,
    ) -> Result<PushRequirements, Failure> {
        let work_tree = self.staged.as_ref().map_or_else(|| work_tree.clone(), |staged| staged.apply_to(work_tree));
        let list_changes_since = |old: Commit| list_changes(&work_tree, &old.to_string(), &commit.to_string());

        let mut changes = list_changes_since(merge_base)?;
        if let Some(start_commit) = start_commit
            && start_commit != merge_base
        {
            if let Some(original_base) = work_tree.find_merge_base(start_commit, merge_base)? {
                check_base_gitlinks_kept(&work_tree, original_base, merge_base, &changes)?;
            }
            let paths: BTreeSet<_> = list_changes_since(start_commit)?.into_iter().map(|change| change.path).collect();
            changes.retain(|change| paths.contains(&change.path));
        }

        check_gitlinks(&work_tree, commit, &changes)?;
        let lfs_changes = LfsChanges::from_changes(&work_tree, &changes)?;
        lfs_changes.check_pointers()?;
        Ok(PushRequirements { has_lfs_objects: lfs_changes.has_local_objects(&work_tree) })
    }
}

fn create_unreferenced_commit(work_tree: &WorkTree, tree: &str, head: Option<Commit>) -> Result<Commit, Failure> {
    let merged_commits = fs::read_to_string(work_tree.get_git_dir().join("MERGE_HEAD")).unwrap_or_default();
    let parents = head.map(String::from).into_iter().chain(merged_commits.lines().map(String::from));

    let mut command = work_tree.build_command(&["commit-tree", "--no-gpg-sign", "-m", "", tree]);
    for parent in parents {
        command.arg("-p").arg(parent);
    }
    for field in DEFAULT_IDENTITY {
        command.envs(field.list_env_names().map(|name| (name, field.value)));
    }
    parse_commit(&run_to_completion(&mut command)?.stdout)
}
