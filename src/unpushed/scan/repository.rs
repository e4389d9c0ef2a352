//! Reads one repository's refs, stashes and work tree heads, and finds the unpushed commits that they reach.

use std::{io, sync::Arc};

use gix::{
    ObjectId,
    bstr::{BString, ByteSlice},
    hashtable::HashSet,
};

use super::{change_set::ChangeSet, commit_graph::CommitGraph};
use crate::{
    snapshot::{join_path, split_path},
    unpushed::{
        git::{
            git_dir::{GitDir, Head, STASH_REF, parse_id},
            object_store::{MAX_OBJECT_BYTES, ObjectStore},
            operation::Operation,
            spool::Spool,
        },
        manifest::WorkCounts,
        nofollow::CloneRoot,
        remote_commits::{read_cloned_ref_names, read_remote_ids},
        report::{ScanReport, UnreadCause},
    },
};

/// The label of the main work tree.
pub const MAIN_WORK_TREE_LABEL: &str = "HEAD";
/// A restore creates refs with this prefix for commits that no restored ref, stash or operation holds.
pub const RESTORED_REF_PREFIX: &str = "refs/vitrine/restored/";

/// The maximum number of recorded refs to pushed commits. Restoring them is only a convenience, so they must not fill a
/// bundle.
const MAX_PUSHED_REFS: usize = 1_000;

pub struct Repository {
    pub root: Arc<CloneRoot>,
    /// The main work tree's path relative to the clone, even if it is not checked out.
    pub path: Vec<u8>,
    pub git_dir: GitDir,
    pub store: ObjectStore,
    /// The commit that was checked out, or recorded for this submodule, when the Run started.
    pub start_commit: Option<ObjectId>,
    /// Commits and tags that a remote is known to have.
    pub remote_ids: HashSet,
    pub graph: CommitGraph,
    /// The main work tree is first.
    pub work_trees: Vec<WorkTree>,
    /// All refs except the stash, and except tracking refs and cloned tags that match the remote.
    pub local_refs: Vec<LocalRef>,
    /// The unpushed commits that a [`TipSource`] points to: work tree heads first, and stashes last.
    pub tips: Vec<NamedCommit>,
    pub change_sets: Vec<ChangeSet>,
    pub counts: WorkCounts,
}

pub struct RepositoryLocation {
    pub git_dir: Vec<u8>,
    /// The main work tree's path.
    pub path: Vec<u8>,
    pub is_checked_out: bool,
}

pub struct WorkTree {
    pub label: String,
    pub head: Head,
    /// The directory of its `HEAD` and index, relative to the git directory.
    pub admin_dir: Vec<u8>,
    /// Relative to the clone. `None` if it does not exist or is outside the clone.
    pub path: Option<Vec<u8>>,
}

#[derive(Debug)]
pub struct LocalRef {
    pub name: BString,
    /// A commit or an annotated tag.
    pub target: ObjectId,
    pub commit: ObjectId,
}

#[derive(Clone, Debug)]
pub struct NamedCommit {
    pub label: String,
    pub commit: ObjectId,
    pub source: TipSource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TipSource {
    Head,
    Ref,
    /// A reflog or an unfinished operation.
    Unnamed,
    Stash {
        message: String,
    },
    Autostash,
}

impl NamedCommit {
    pub fn is_stash(&self) -> bool {
        matches!(self.source, TipSource::Stash { .. } | TipSource::Autostash)
    }
}

impl Repository {
    /// Reads everything except uncommitted changes. `outer` is the clone, if this repository is nested in it.
    pub fn open(
        root: &Arc<CloneRoot>,
        location: RepositoryLocation,
        start_commit: Option<ObjectId>,
        outer: Option<&Self>,
        spool: &Arc<Spool>,
        report: &mut ScanReport,
    ) -> io::Result<Self> {
        let git_dir = GitDir::open(&root.directory, &location.git_dir)?;
        let store = ObjectStore::new(git_dir.directory.open_directory(b"")?, spool.clone(), MAX_OBJECT_BYTES);
        let mut remote_ids = read_remote_ids(&git_dir, start_commit);
        // A second clone of the Run's Repo has the same remote commits.
        if let Some(outer) =
            outer.filter(|outer| outer.start_commit.is_some_and(|start_commit| store.contains(start_commit)))
        {
            remote_ids.extend(&outer.remote_ids);
        }

        let mut repository = Self {
            root: root.clone(),
            path: location.path.clone(),
            git_dir,
            store,
            start_commit,
            remote_ids,
            graph: CommitGraph::default(),
            work_trees: Vec::new(),
            local_refs: Vec::new(),
            tips: Vec::new(),
            change_sets: Vec::new(),
            counts: WorkCounts::default(),
        };
        repository.work_trees = repository.read_work_trees(root, location, report);
        repository.local_refs = repository.read_local_refs();
        repository.tips = repository.read_tips();
        repository.build_graph();
        repository.counts.commits = repository.list_unpushed_commits().len();
        repository.counts.stashes = repository.tips.iter().filter(|tip| tip.is_stash()).count();
        Ok(repository)
    }

    pub fn head(&self) -> &Head {
        &self.work_trees[0].head
    }

    /// Returns the unpushed commits, parents first, except those that only a stash holds.
    pub fn list_unpushed_commits(&self) -> Vec<ObjectId> {
        self.graph.list_ancestors(self.tips.iter().filter(|tip| !tip.is_stash()).map(|tip| tip.commit))
    }

    /// Returns the commits that a bundle needs: the tips, and the parents of the change sets.
    pub fn list_roots(&self) -> Vec<ObjectId> {
        let parents = self.change_sets.iter().filter_map(|changes| changes.parent);
        self.tips.iter().map(|tip| tip.commit).chain(parents).collect()
    }

    /// Computes `graph` for the current roots, and drops the tips that are pushed or redundant.
    pub fn build_graph(&mut self) {
        let graph = CommitGraph::new(&self.store, &self.list_roots(), &self.remote_ids);
        let commits = self.tips.iter().filter(|tip| !tip.is_stash()).map(|tip| tip.commit);
        let parents = commits.flat_map(|commit| graph.get_parents(commit)).copied();
        let mut covered: HashSet = graph.list_ancestors(parents).into_iter().collect();
        self.tips.retain(|tip| {
            let is_covered = !covered.insert(tip.commit);
            graph.contains(tip.commit) && !(is_covered && tip.source == TipSource::Unnamed)
        });
        self.graph = graph;
    }

    fn read_work_trees(
        &self,
        root: &CloneRoot,
        location: RepositoryLocation,
        report: &mut ScanReport,
    ) -> Vec<WorkTree> {
        let mut work_trees = vec![WorkTree {
            label: MAIN_WORK_TREE_LABEL.into(),
            head: self.read_usable_head(b""),
            admin_dir: Vec::new(),
            path: location.is_checked_out.then_some(location.path),
        }];
        for name in self.git_dir.list_names(b"worktrees") {
            let admin_dir = join_path(b"worktrees", &name);
            // An entry without a `HEAD` is stale, and git ignores it too.
            if !self.git_dir.directory.open_directory(&admin_dir).is_ok_and(|entry| entry.has_entry(b"HEAD")) {
                continue;
            }
            let link = self.git_dir.read_file(&join_path(&admin_dir, b"gitdir"));
            let (target, _) = split_path(link.trim());
            let mut path = None;
            if !target.is_empty() {
                path = root.resolve_path(&join_path(&self.git_dir.path, &admin_dir), target);
                if path.is_none() {
                    report.add_unread(UnreadCause::ExternalWorkTree, &name);
                }
            }
            work_trees.push(WorkTree {
                label: format!("worktree-{}", name.to_str_lossy()),
                head: self.read_usable_head(&admin_dir),
                path: path.filter(|path| root.directory.open_file(&join_path(path, b".git")).is_ok()),
                admin_dir,
            });
        }
        work_trees
    }

    /// If `HEAD` or its commit is damaged, substitutes the latest readable commit in its reflog.
    fn read_usable_head(&self, admin_dir: &[u8]) -> Head {
        let is_readable = |commit: &ObjectId| self.store.read_commit(*commit).is_ok();
        let head = match self.git_dir.read_head(admin_dir) {
            Some(head) if head.commit.as_ref().is_none_or(is_readable) => return head,
            head => head,
        };
        self.git_dir.record_error(&join_path(admin_dir, b"HEAD"), "it names no readable commit");
        let reflog = self.git_dir.read_reflog(admin_dir, b"HEAD");
        let commit = reflog.iter().rev().map(|entry| entry.new).chain(self.start_commit).find(is_readable);
        Head { branch: head.and_then(|head| head.branch), commit }
    }

    fn read_local_refs(&self) -> Vec<LocalRef> {
        let cloned_names = read_cloned_ref_names(&self.git_dir);
        let mut local_refs = Vec::new();
        let mut pushed_count = 0;
        for (name, &target) in &self.git_dir.refs {
            // A repository that the setup did not create has no record of its cloned tags.
            let is_cloned_tag =
                name.starts_with(b"refs/tags/") && (cloned_names.is_empty() || cloned_names.contains(name));
            if self.remote_ids.contains(&target) {
                if is_cloned_tag || name.starts_with(b"refs/remotes/") || pushed_count == MAX_PUSHED_REFS {
                    continue;
                }
                pushed_count += 1;
            }
            if name != STASH_REF {
                let commit = self.peel_ref(name, target);
                local_refs.extend(commit.map(|commit| LocalRef { name: name.clone(), target, commit }));
            }
        }
        local_refs
    }

    fn peel_ref(&self, name: &[u8], target: ObjectId) -> Option<ObjectId> {
        self.store.peel_to_commit(target).inspect_err(|error| self.git_dir.record_error(name, error)).ok()?
    }

    /// Returns every commit that a [`TipSource`] points to.
    /// A commit that was amended, reset or deleted with its branch is not a tip.
    fn read_tips(&self) -> Vec<NamedCommit> {
        let mut tips = Vec::new();
        let mut add_tip = |label: String, commit, source| tips.push(NamedCommit { label, commit, source });
        for work_tree in &self.work_trees {
            if let Some(commit) = work_tree.head.commit {
                add_tip(work_tree.label.clone(), commit, TipSource::Head);
            }
        }
        for local_ref in &self.local_refs {
            add_tip(get_ref_label(&local_ref.name), local_ref.commit, TipSource::Ref);
        }

        let mut autostashes = Vec::new();
        for work_tree in &self.work_trees {
            if !work_tree.admin_dir.is_empty() {
                for (name, target) in self.git_dir.read_loose_refs(&work_tree.admin_dir) {
                    if let Some(commit) = self.peel_ref(&name, target) {
                        add_tip(work_tree.qualify_label(&get_ref_label(&name)), commit, TipSource::Ref);
                    }
                }
            }
            if let Some(operation) = Operation::find(&self.git_dir, &work_tree.admin_dir) {
                for (path, commit) in operation.read_commits(&self.store) {
                    add_tip(work_tree.qualify_label(path), commit, TipSource::Unnamed);
                }
                let label = work_tree.qualify_label("autostash");
                autostashes.extend(operation.read_autostashes().into_iter().map(|commit| (label.clone(), commit)));
            }
            for entry in self.git_dir.read_reflog(&work_tree.admin_dir, b"HEAD") {
                let detached_commit = entry.message.strip_prefix(b"checkout: moving from ").and_then(parse_id);
                if detached_commit == Some(entry.old) && entry.new != entry.old && self.store.contains(entry.old) {
                    add_tip(format!("detached-{}", entry.old.to_hex_with_len(7)), entry.old, TipSource::Unnamed);
                }
            }
        }

        for (index, (commit, message)) in self.read_stashes().into_iter().enumerate() {
            add_tip(format!("stash-{index}"), commit, TipSource::Stash { message });
        }
        for (label, commit) in autostashes {
            add_tip(label, commit, TipSource::Autostash);
        }
        tips
    }

    /// Returns each stash's commit and message, newest first.
    fn read_stashes(&self) -> Vec<(ObjectId, String)> {
        let Some(&newest) = self.git_dir.refs.get(STASH_REF.as_bstr()) else { return Vec::new() };
        let entries = self.git_dir.read_reflog(b"", STASH_REF).into_iter().rev();
        let mut stashes: Vec<_> = entries.map(|entry| (entry.new, entry.message.to_string())).collect();
        if stashes.iter().all(|(commit, _)| *commit != newest) {
            stashes.insert(0, (newest, String::new()));
        }
        stashes
    }
}

impl WorkTree {
    pub fn is_main(&self) -> bool {
        self.admin_dir.is_empty()
    }

    /// Prefixes `label` with a linked work tree's own label.
    pub fn qualify_label(&self, label: &str) -> String {
        if self.is_main() { label.into() } else { format!("{}-{label}", self.label) }
    }
}

/// Returns the ref `name` without its most specific known prefix.
fn get_ref_label(name: &[u8]) -> String {
    let prefixes = ["refs/heads/", RESTORED_REF_PREFIX, "refs/"];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes())).unwrap_or(name).to_str_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ref_label_omits_most_specific_prefix() {
        for (name, expected_label) in
            [("refs/heads/fix/a", "fix/a"), ("refs/vitrine/restored/fix", "fix"), ("refs/tags/v1", "tags/v1")]
        {
            assert_eq!(get_ref_label(name.as_bytes()), expected_label);
        }
    }
}
