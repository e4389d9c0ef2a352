//! Finds the commits that are reachable from a repository's local tips and not from any commit that a remote has.

use std::collections::BinaryHeap;

use gix::{
    ObjectId,
    hashtable::{HashMap, HashSet},
};

use crate::unpushed::git::object_store::ObjectStore;

/// How many more remote commits are visited after the walk looks complete, in case timestamps are out of order.
const CLOCK_SKEW_COMMITS: usize = 50;
/// Bounds the memory of a walk. Commits beyond it cannot be bundled, and are reported like damaged ones.
const MAX_VISITED_COMMITS: usize = 250_000;

#[derive(Default)]
pub struct CommitGraph {
    /// The parents of each unpushed commit. `None` if the commit could not be read.
    parents: HashMap<ObjectId, Option<Vec<ObjectId>>>,
}

/// Whether a commit is reachable from a commit that a remote has.
#[derive(Clone, Copy, PartialEq)]
enum Reachability {
    LocalOnly,
    Remote,
}

struct CommitNode {
    parents: Option<Box<[ObjectId]>>,
    committer_time: i64,
    reachability: Reachability,
    is_queued: bool,
}

impl CommitNode {
    fn is_remote(&self) -> bool {
        self.reachability == Reachability::Remote
    }
}

/// Visits commits newest first, as `git rev-list TIPS --not REMOTE` does.
struct CommitWalk<'a> {
    store: &'a ObjectStore,
    nodes: HashMap<ObjectId, CommitNode>,
    /// Ordered by committer time.
    queue: BinaryHeap<(i64, ObjectId)>,
    queued_local_count: usize,
}

impl CommitWalk<'_> {
    fn enqueue_commit(&mut self, id: ObjectId, reachability: Reachability) {
        if self.nodes.contains_key(&id) {
            if reachability == Reachability::Remote {
                self.mark_remote(id);
            }
            return;
        }

        let commit = if self.nodes.len() < MAX_VISITED_COMMITS { self.store.read_commit(id).ok() } else { None };
        let committer_time = commit.as_ref().map_or(i64::MAX, |commit| commit.committer_time);
        let parents = commit.map(|commit| commit.parents.into());
        self.nodes.insert(id, CommitNode { parents, committer_time, reachability, is_queued: true });

        self.queue.push((committer_time, id));
        if reachability == Reachability::LocalOnly {
            self.queued_local_count += 1;
        }
    }

    /// Marks `id` and its visited ancestors as reachable from a remote.
    fn mark_remote(&mut self, id: ObjectId) {
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            let Some(node) = self.nodes.get_mut(&id).filter(|node| !node.is_remote()) else { continue };
            node.reachability = Reachability::Remote;
            if node.is_queued {
                self.queued_local_count -= 1;
            }
            pending.extend(node.parents.iter().flatten());
        }
    }

    fn visit_commits(&mut self) {
        let mut local_commits = BinaryHeap::new();
        let mut skew_commit_count = 0;
        while let Some((time, id)) = self.queue.pop() {
            let Some(node) = self.nodes.get_mut(&id) else { continue };
            node.is_queued = false;
            let reachability = node.reachability;
            if reachability == Reachability::LocalOnly {
                self.queued_local_count -= 1;
                local_commits.push((std::cmp::Reverse(node.committer_time), id));
            }
            for parent in node.parents.clone().into_iter().flatten() {
                self.enqueue_commit(parent, reachability);
            }

            // A remote commit that is older than every local commit cannot have a local commit as its ancestor.
            while local_commits.peek().is_some_and(|(_, id)| self.nodes[id].is_remote()) {
                local_commits.pop();
            }
            let is_complete =
                self.queued_local_count == 0 && local_commits.peek().is_none_or(|(oldest, _)| time < oldest.0);
            skew_commit_count = if is_complete { skew_commit_count + 1 } else { 0 };
            if skew_commit_count > CLOCK_SKEW_COMMITS {
                break;
            }
        }
    }
}

impl CommitGraph {
    /// `remote_ids` may include tags, and objects that `store` lacks.
    pub fn new(store: &ObjectStore, tips: &[ObjectId], remote_ids: &HashSet) -> Self {
        if tips.iter().all(|tip| remote_ids.contains(tip)) {
            return Self::default();
        }
        let mut walk = CommitWalk { store, nodes: HashMap::default(), queue: BinaryHeap::new(), queued_local_count: 0 };
        for tip in tips {
            walk.enqueue_commit(*tip, Reachability::LocalOnly);
        }
        for id in remote_ids {
            // An unreadable commit is still enqueued, so that it is not classified as local.
            let commit = store.peel_to_commit(*id).ok().flatten().unwrap_or(*id);
            walk.enqueue_commit(commit, Reachability::Remote);
        }
        walk.visit_commits();

        let local_nodes = walk.nodes.into_iter().filter(|(_, node)| !node.is_remote());
        Self { parents: local_nodes.map(|(id, node)| (id, node.parents.map(Vec::from))).collect() }
    }

    pub fn contains(&self, commit: ObjectId) -> bool {
        self.parents.contains_key(&commit)
    }

    pub fn is_damaged(&self, commit: ObjectId) -> bool {
        self.parents.get(&commit).is_some_and(Option::is_none)
    }

    pub fn get_parents(&self, commit: ObjectId) -> &[ObjectId] {
        self.parents.get(&commit).and_then(Option::as_deref).unwrap_or_default()
    }

    /// Returns the unpushed commits that `tips` reach: parents before children, and earlier tips first.
    pub fn list_ancestors(&self, tips: impl IntoIterator<Item = ObjectId>) -> Vec<ObjectId> {
        let mut ancestors = Vec::new();
        let mut visited = HashSet::default();
        for tip in tips {
            let mut stack = vec![(tip, false)];
            while let Some((commit, is_expanded)) = stack.pop() {
                if is_expanded {
                    ancestors.push(commit);
                } else if self.contains(commit) && visited.insert(commit) {
                    stack.push((commit, true));
                    stack.extend(self.get_parents(commit).iter().rev().map(|parent| (*parent, false)));
                }
            }
        }
        ancestors
    }

    /// Returns the parents of `commits` that a remote has, each once.
    pub fn list_bases(&self, commits: &[ObjectId]) -> Vec<ObjectId> {
        let mut seen = HashSet::default();
        let parents = commits.iter().flat_map(|commit| self.get_parents(*commit)).copied();
        parents.filter(|parent| !self.contains(*parent) && seen.insert(*parent)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: ObjectId = ObjectId::Sha1([1; 20]);
    const LEFT: ObjectId = ObjectId::Sha1([2; 20]);
    const RIGHT: ObjectId = ObjectId::Sha1([3; 20]);
    const MERGE: ObjectId = ObjectId::Sha1([4; 20]);

    /// Returns a graph in which `MERGE` joins two unpushed children of the pushed commit `BASE`.
    fn build_diamond_graph() -> CommitGraph {
        let parents = [(LEFT, Some(vec![BASE])), (RIGHT, Some(vec![BASE])), (MERGE, Some(vec![LEFT, RIGHT]))];
        CommitGraph { parents: parents.into_iter().collect() }
    }

    #[test]
    fn list_ancestors_returns_unpushed_commits_once_with_parents_first() {
        assert_eq!(build_diamond_graph().list_ancestors([MERGE, LEFT]), [LEFT, RIGHT, MERGE]);
    }

    #[test]
    fn list_bases_returns_shared_pushed_parent_once() {
        assert_eq!(build_diamond_graph().list_bases(&[LEFT, RIGHT, MERGE]), [BASE]);
    }
}
