//! Compares a commit with the current tip of the Run's base branch.

use crate::{
    error::{Failure, Reason},
    git::{Commit, Tip},
    protocol::requests::GetBaseTip,
    util::text,
    workload::{
        pull_base::merge_tree::{MergeTreeResult, merge_trees},
        pull_request::work_tree::WorkTree,
        sidecar_client::send_request,
    },
};

pub struct BaseComparison {
    pub branch: String,
    /// The remote's current tip of `branch`, which is in the clone.
    pub tip: Commit,
    pub merge_base: Commit,
    /// True if merging the commit would change no file.
    pub is_empty: bool,
}

impl BaseComparison {
    /// The remote-tracking branch is not used, because the base may have received the commit since the last fetch.
    pub fn compute(work_tree: &WorkTree, commit: Commit) -> Result<Self, Failure> {
        let base_tip = send_request(work_tree.run_dir, GetBaseTip)?.receive_response()?.message;
        let Tip { branch: Some(branch), commit: Some(tip) } = base_tip else {
            let message = "the remote has no branch to use as the pull request's base";
            return Err(Reason::NoDefaultBranch.with_message(message));
        };
        fetch_if_missing(work_tree, tip)?;

        let Some(merge_base) = work_tree.find_merge_base(commit, tip)? else {
            let branch = text::escape(&branch);
            let message = format!("HEAD has no history in common with the base branch `{branch}`");
            return Err(Reason::WorkloadFailed.with_message(message));
        };

        let mut is_empty = work_tree.resolve_tree(commit)? == work_tree.resolve_tree(merge_base)?;
        if !is_empty && merge_base != tip {
            is_empty = has_same_changes(work_tree, tip, commit)?;
        }
        Ok(Self { branch, tip, merge_base, is_empty })
    }
}

/// Updates no ref.
fn fetch_if_missing(work_tree: &WorkTree, commit: Commit) -> Result<(), Failure> {
    let id = commit.to_string();
    if work_tree.resolve_commit(&id)?.is_none() {
        let flags = ["--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head"];
        work_tree.run_git(&[&["fetch"], &flags[..], &["origin", &id]].concat())?;
    }
    Ok(())
}

/// Returns true if `base_tip` already has the changes of `commit`, as after a squash merge.
fn has_same_changes(work_tree: &WorkTree, base_tip: Commit, commit: Commit) -> Result<bool, Failure> {
    // A merge that conflicts or fails is for the pull request's reviewer to handle.
    match merge_trees(work_tree.run_dir, base_tip, commit) {
        Ok(MergeTreeResult::Tree(merged_tree)) => Ok(merged_tree == work_tree.resolve_tree(base_tip)?),
        Ok(MergeTreeResult::Conflicts(_)) | Err(_) => Ok(false),
    }
}
