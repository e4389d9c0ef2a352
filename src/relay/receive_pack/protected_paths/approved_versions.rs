//! The versions of protected files that one pushed branch may have.

use gix::{ObjectId, bstr::ByteSlice};

use super::{
    automatic_merge::AutomaticMerge,
    base_history::BaseHistory,
    diff::{FileVersion, ProtectedDiff},
    repository::BoundedRepository,
};
use crate::{error::Failure, git::Commit, snapshot::TreeEntry};

/// A version is approved if the base has had it since the Run's start, if the branch already has it, or if git produces
/// it by merging the two.
pub struct ApprovedVersions<'a> {
    base_history: &'a BaseHistory,
    /// The commits that the branch already has.
    branch_commits: Vec<Commit>,
    pushed_tip: Commit,
    /// The trees of the base's current and initial tips, and of `branch_commits`. They have most approved versions.
    pub primary_roots: Vec<TreeEntry>,
    /// The trees of the base's history. Loaded on first use.
    base_roots: Option<Vec<TreeEntry>>,
    /// The merges of each of `branch_commits` with the base. Computed on first use.
    merges: Option<Vec<AutomaticMerge>>,
}

impl<'a> ApprovedVersions<'a> {
    pub fn new(
        repository: &BoundedRepository,
        base_history: &'a BaseHistory,
        branch_commits: Vec<Commit>,
        pushed_tip: Commit,
    ) -> Result<Self, Failure> {
        // A base that has never had a commit is the empty tree.
        let mut primary_roots = vec![repository.read_root(base_history.tip.or(base_history.start))?];
        for commit in branch_commits.iter().chain(&base_history.start) {
            let root = repository.read_root(Some(*commit))?;
            if !primary_roots.contains(&root) {
                primary_roots.push(root);
            }
        }
        Ok(Self { base_history, branch_commits, pushed_tip, primary_roots, base_roots: None, merges: None })
    }

    /// Returns true if `version`, which none of `primary_roots` has, is approved.
    pub fn contains(&mut self, diff: ProtectedDiff, version: &FileVersion) -> Result<bool, Failure> {
        Ok(self.is_in_base_history(diff.repository, version)? || self.is_in_merge(diff, version)?)
    }

    fn is_in_base_history(&mut self, repository: &BoundedRepository, version: &FileVersion) -> Result<bool, Failure> {
        let roots = match &mut self.base_roots {
            Some(roots) => roots,
            unloaded_roots => {
                let commits = self.base_history.list_commits(repository)?;
                let roots = commits.iter().map(|commit| repository.read_root(Some(*commit)));
                unloaded_roots.insert(roots.collect::<Result<_, _>>()?)
            }
        };

        for (index, root) in roots.iter().enumerate() {
            if repository.find_file(*root, &version.path)? == version.entry {
                // The next version is probably from the same commit.
                roots.swap(0, index);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_in_merge(&mut self, diff: ProtectedDiff, version: &FileVersion) -> Result<bool, Failure> {
        if self.merges.is_none() {
            self.merges = Some(self.compute_merges(diff.repository)?);
        }

        for merge in self.merges.iter().flatten() {
            if merge.produces_version(diff, version)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Merges each of `branch_commits` with the last commit of the base that `pushed_tip` contains.
    fn compute_merges(&self, repository: &BoundedRepository) -> Result<Vec<AutomaticMerge>, Failure> {
        let Some(base_commit) = self.find_merged_base_commit(repository)? else { return Ok(Vec::new()) };

        self.branch_commits.iter().map(|commit| AutomaticMerge::compute(repository, [*commit, base_commit])).collect()
    }

    fn find_merged_base_commit(&self, repository: &BoundedRepository) -> Result<Option<Commit>, Failure> {
        let base_commits = self.base_history.list_commits(repository)?;
        let Some(base_tip) = base_commits.first() else { return Ok(None) };

        let stdout =
            repository.run_git(&["merge-base", "--all", &self.pushed_tip.to_string(), &base_tip.to_string()])?;
        let mut merge_bases = stdout.lines().filter_map(|hex| ObjectId::from_hex(hex).ok()).map(Commit);
        Ok(merge_bases.find(|commit| base_commits.contains(commit)))
    }
}
