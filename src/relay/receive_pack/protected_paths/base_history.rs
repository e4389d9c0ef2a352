//! The commits that the base branch has had since the Run's start.

use std::cell::OnceCell;

use gix::{ObjectId, bstr::ByteSlice, hashtable::HashSet};

use super::repository::BoundedRepository;
use crate::{error::Failure, git::Commit};

/// If the base has gained more commits, the oldest are ignored.
const MAX_COMMIT_COUNT: usize = 10_000;

pub struct BaseHistory {
    /// The current tip of the base. `None` if the branch does not exist.
    pub tip: Option<Commit>,
    /// The tip of the base at the Run's launch.
    pub start: Option<Commit>,
    commits: OnceCell<Vec<Commit>>,
}

impl BaseHistory {
    pub fn new(tip: Option<Commit>, start: Option<Commit>) -> Self {
        Self { tip, start, commits: OnceCell::new() }
    }

    /// Returns `tip`, `start` and the commits between them, newest first.
    pub fn list_commits(&self, repository: &BoundedRepository) -> Result<&[Commit], Failure> {
        if let Some(commits) = self.commits.get() {
            return Ok(commits);
        }

        let commits = match (self.tip, self.start) {
            (Some(tip), Some(start)) if tip != start => list_mainline(repository, tip, start)?,
            (tip, start) => Vec::from_iter(tip.or(start)),
        };
        Ok(self.commits.get_or_init(|| commits))
    }
}

/// Follows, from `tip`, the first parent that leads to `start`. The commits of a merged branch were never the base's
/// tip, and so are omitted. If the base was rewritten, no parent leads to `start`.
fn list_mainline(repository: &BoundedRepository, tip: Commit, start: Commit) -> Result<Vec<Commit>, Failure> {
    let max_count = format!("--max-count={MAX_COMMIT_COUNT}");
    let stdout = repository.run_git(&["rev-list", "--ancestry-path", &max_count, &format!("{start}..{tip}")])?;
    let descendants: HashSet = stdout.lines().filter_map(|hex| ObjectId::from_hex(hex).ok()).collect();

    let mut commits = vec![tip];
    let mut commit = tip;
    while let Some(parent) =
        repository.read_parents(commit)?.into_iter().find(|parent| *parent == start || descendants.contains(&parent.0))
        && parent != start
    {
        commits.push(parent);
        commit = parent;
    }

    commits.push(start);
    Ok(commits)
}
