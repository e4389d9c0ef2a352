//! Checks the new commits and the tip of each pushed branch.

use gix::hashtable::HashSet;

use super::{
    approved_versions::ApprovedVersions,
    automatic_merge::AutomaticMerge,
    base_history::BaseHistory,
    diff::{FileVersion, ProtectedDiff},
    include_search::IncludeSearch,
    repository::BoundedRepository,
};
use crate::{
    error::Failure,
    git::Commit,
    mirror::PackLayers,
    policy::{EffectivePushPolicy, ci_includes::Include},
    relay::receive_pack::request::RefUpdate,
};

/// What a push is compared with.
pub struct ScanBaseline {
    /// The commits of the remote's branches and tags.
    pub remote_history: PackLayers,
    pub base_tip: Option<Commit>,
    /// The tip of the base at the Run's launch.
    pub base_start: Option<Commit>,
    /// The commit at which the Run started, if that was the tip of a branch.
    pub branch_start: Option<Commit>,
    /// The CI configuration that the forge's settings select.
    pub forge_include: Option<Include>,
}

pub struct Violation {
    pub kind: ViolationKind,
    pub commit: Commit,
    pub version: FileVersion,
}

#[derive(Clone, Copy)]
pub enum ViolationKind {
    /// A new commit changes a file to a version that is not approved.
    Change,
    /// The pushed tip inherits a version that is not approved from a commit that the remote already has.
    Inheritance,
}

pub struct ProtectedPathScanner<'a> {
    repository: &'a BoundedRepository<'a>,
    policy: &'a EffectivePushPolicy,
    remote_history: PackLayers,
    base_history: BaseHistory,
    branch_start: Option<Commit>,
    include_search: IncludeSearch<'a>,
}

impl<'a> ProtectedPathScanner<'a> {
    pub fn new(repository: &'a BoundedRepository<'a>, policy: &'a EffectivePushPolicy, baseline: ScanBaseline) -> Self {
        // After a force push, the mirror may no longer have a commit of the Run's launch.
        let is_present = |commit: &Commit| repository.objects.contains(commit.0);

        Self {
            repository,
            policy,
            remote_history: baseline.remote_history,
            base_history: BaseHistory::new(baseline.base_tip, baseline.base_start.filter(is_present)),
            branch_start: baseline.branch_start.filter(is_present),
            include_search: IncludeSearch::new(repository, baseline.forge_include),
        }
    }

    pub fn find_violation(&mut self, update: &RefUpdate) -> Result<Option<Violation>, Failure> {
        let branch = update.get_branch().unwrap_or_default();
        let mut protected_paths = self.policy.get_protected_paths(branch);
        if protected_paths.is_empty() {
            return Ok(None);
        }

        let follows_includes = self.policy.has_default_protected_paths(branch);
        if follows_includes {
            let base_commit = self.base_history.tip.or(self.base_history.start);
            self.include_search.add_includes(base_commit, &mut protected_paths)?;
        }

        let repository = self.repository;
        let tip = Commit(update.new_id);
        let approved_versions =
            ApprovedVersions::new(repository, &self.base_history, self.list_branch_commits(update), tip)?;
        let mut branch_scan = BranchScan { remote_history: &self.remote_history, tip, approved_versions };

        let violation = branch_scan.find_violation(ProtectedDiff { repository, protected_paths: &protected_paths })?;
        if violation.is_some() || !follows_includes {
            return Ok(violation);
        }

        // The tip's CI configuration is approved, but can have other includes than the base's current one.
        let pattern_count = protected_paths.len();
        self.include_search.add_includes(Some(tip), &mut protected_paths)?;
        if protected_paths.len() == pattern_count {
            return Ok(None);
        }
        branch_scan.find_violation(ProtectedDiff { repository, protected_paths: &protected_paths })
    }

    /// Returns the tip that the pushed branch has on the remote, and the tip of the branch on which the Run started.
    fn list_branch_commits(&self, update: &RefUpdate) -> Vec<Commit> {
        let mut commits = Vec::from_iter(self.branch_start);
        // After a concurrent force push the mirror may lack `old_id`. The remote then refuses the update itself.
        if self.repository.objects.contains(update.old_id) && self.branch_start != Some(Commit(update.old_id)) {
            commits.push(Commit(update.old_id));
        }
        commits
    }
}

struct BranchScan<'a> {
    remote_history: &'a PackLayers,
    tip: Commit,
    approved_versions: ApprovedVersions<'a>,
}

impl BranchScan<'_> {
    fn find_violation(&mut self, diff: ProtectedDiff) -> Result<Option<Violation>, Failure> {
        if let Some(violation) = self.find_violation_in_new_commits(diff)? {
            return Ok(Some(violation));
        }

        let root = diff.repository.read_root(Some(self.tip))?;
        let approved_roots = self.approved_versions.primary_roots.clone();
        let version = diff.find_rejected_version(root, &approved_roots, &mut |version| {
            self.approved_versions.contains(diff, version)
        })?;
        Ok(version.map(|version| Violation { kind: ViolationKind::Inheritance, commit: self.tip, version }))
    }

    /// Checks each commit that is reachable from the tip, and from none of the remote's branches and tags.
    ///
    /// Commits that the remote has only in a pull request are checked too, because on a branch their CI configuration
    /// would run with the repository's secrets.
    fn find_violation_in_new_commits(&mut self, diff: ProtectedDiff) -> Result<Option<Violation>, Failure> {
        let mut seen_ids = HashSet::default();
        let mut pending_commits = vec![self.tip];
        while let Some(commit) = pending_commits.pop() {
            if self.remote_history.contains(commit.0) || !seen_ids.insert(commit.0) {
                continue;
            }

            let parents = diff.repository.read_parents(commit)?;
            if let Some(version) = self.find_rejected_change(diff, commit, &parents)? {
                return Ok(Some(Violation { kind: ViolationKind::Change, commit, version }));
            }
            pending_commits.extend(parents);
        }
        Ok(None)
    }

    /// Returns a protected file that differs from any of `parents`, unless its version is approved, or is the result of
    /// merging two parents automatically.
    fn find_rejected_change(
        &mut self,
        diff: ProtectedDiff,
        commit: Commit,
        parents: &[Commit],
    ) -> Result<Option<FileVersion>, Failure> {
        let repository = diff.repository;
        let root = repository.read_root(Some(commit))?;
        let mut automatic_merge = None;

        // A root commit is compared with the empty tree.
        let compared_commits =
            if parents.is_empty() { vec![None] } else { parents.iter().copied().map(Some).collect() };
        for compared_commit in compared_commits {
            let mut old_roots = vec![repository.read_root(compared_commit)?];
            // Most commits change no protected file, and need no comparison with further trees.
            if diff.find_rejected_version(root, &old_roots, &mut |_| Ok(false))?.is_none() {
                continue;
            }

            old_roots.extend(&self.approved_versions.primary_roots);
            let rejected_version = diff.find_rejected_version(root, &old_roots, &mut |version| {
                if self.approved_versions.contains(diff, version)? {
                    return Ok(true);
                }
                let [ours, theirs] = *parents else { return Ok(false) };

                let merge = match &mut automatic_merge {
                    Some(merge) => merge,
                    missing_merge => missing_merge.insert(AutomaticMerge::compute(repository, [ours, theirs])?),
                };
                merge.produces_version(diff, version)
            })?;
            if rejected_version.is_some() {
                return Ok(rejected_version);
            }
        }
        Ok(None)
    }
}
