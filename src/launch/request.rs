//! The inputs of a launch.

use std::{collections::BTreeSet, time::Duration};

use crate::{run_dir::RunDir, util::Name};

pub struct LaunchRequest<'a> {
    pub repo: &'a Name,
    /// The launch fails unless a RepoImport grants each of these targets.
    pub expected_imports: &'a [Name],
    /// The import targets according to a cache. The launch starts with these, and confirms them before it returns.
    pub cached_targets: Option<BTreeSet<Name>>,
    pub run_dir: &'a RunDir,
    /// The maximum size of the run directory.
    pub size_limit_bytes: Option<u64>,
    /// True if the node cache may already have the trees. They are then validated, but their streams are built only on
    /// request.
    pub node_cache_may_have_trees: bool,
    /// The total time limit for resolving all Repos.
    pub timeout: Duration,
}

/// The fields of a Run's `spec.work` that select the start point of `work/`.
pub struct WorkRequest<'a> {
    pub reference: Option<&'a str>,
    pub base: Option<&'a str>,
    pub pull_request: Option<u64>,
}
