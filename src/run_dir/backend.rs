//! The source of a run directory's data: the operator in a pod, and the local mirrors in the host runner.

use serde::{Deserialize, Serialize};

use super::state::RunState;
use crate::{
    error::Failure,
    git::{Commit, Tip},
    snapshot::{CachePolicy, WithStream},
    util::Name,
};

pub trait Backend: Send + Sync {
    /// Returns the state to set up. In a pod, a successful call also authorizes the workload to start.
    fn begin_run(&self) -> Result<RunState, Failure>;

    /// Returns the commit that the launch recorded for `kind`, and the stream of that commit.
    fn fetch_snapshot(
        &self,
        kind: &SnapshotKind,
        cache_policy: CachePolicy,
    ) -> Result<WithStream<Option<Commit>>, Failure>;

    /// Queries the remote of `import`. Returns its tip, and a stream that updates a snapshot of `from` to that tip.
    fn fetch_import_update(
        &self,
        import: &Name,
        from: Option<Commit>,
        cache_policy: CachePolicy,
    ) -> Result<WithStream<RefreshResponse>, Failure>;

    /// Reports the current commit of each import, for the Run's status.
    fn report_imports(&self, imports: Vec<ImportReport>) -> Result<(), Failure>;
}

/// A part of the run directory that is transferred as one stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SnapshotKind {
    Import(Name),
    /// The checked-out files of `work/`.
    WorkTree,
    /// `work/.git`.
    WorkHistory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefreshResponse {
    pub tip: Tip,
    /// True if the stream is the full tree and not a diff, because the old commit is no longer available.
    #[serde(rename = "whole")]
    pub is_full_snapshot: bool,
    /// The entries of `snapshot.paths` that do not exist at `tip`. Not computed if the snapshot is already at `tip`.
    #[serde(default, rename = "missingPaths", skip_serializing_if = "Vec::is_empty")]
    pub missing_paths: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportReport {
    pub name: Name,
    /// The branch and commit of the snapshot.
    pub tip: Tip,
    /// The failure of the last refresh, which left the snapshot unchanged.
    pub stale: Option<Failure>,
    /// The entries of `snapshot.paths` that the commit lacks. `None` if the snapshot is unrestricted, or if the sidecar
    /// is older than this field.
    #[serde(default, rename = "missingPaths", skip_serializing_if = "Option::is_none")]
    pub missing_paths: Option<Vec<String>>,
}
