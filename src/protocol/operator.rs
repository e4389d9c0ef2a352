//! The requests that a pod, or the node cache on its behalf, sends to the operator, in their wire format.

use serde::{Deserialize, Serialize};

use super::{
    forge::ForgeRequest,
    volume::TreeRequest,
    work_upload::{CheckpointPurpose, WorkUploadHeader},
};
use crate::{
    api::UnpushedWork,
    git::{Commit, GitService},
    run_dir::{ImportReport, SnapshotKind},
    snapshot::CachePolicy,
    util::Name,
};

/// The response line for each request is a `Result` of a value or a [`crate::error::Failure`]. A client builds a
/// request from a type in [`super::requests`], which declares the type of that value.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OperatorRequest {
    /// Asks for permission to set up the run directory and start the workload. The response is the `RunState`.
    Begin,
    /// Downloads one part of the run directory. The response is its commit, and its stream follows.
    Snapshot {
        #[serde(rename = "part")]
        kind: SnapshotKind,
        #[serde(rename = "retry")]
        cache_policy: CachePolicy,
    },
    /// Downloads the update of `import` from the commit `from`. The response is a `RefreshResponse`, and the stream
    /// follows.
    Refresh {
        import: Name,
        from: Option<Commit>,
        #[serde(rename = "retry")]
        cache_policy: CachePolicy,
    },
    /// Reports the current commit of each import.
    Report(Vec<ImportReport>),
    /// Queries the remote for the Run's base. The response is its `Tip`.
    Base,
    /// Looks up a URL, which grants no access. The response is the name of a Repo in the Run's namespace, or null.
    FindRepo(String),
    /// Turns the connection into a git fetch or push for the Run's own Repo.
    Git(GitService),
    /// Turns the connection into a git fetch from an import.
    FetchImport(Name),
    /// Turns the connection into a Git LFS transfer for an import, or for the Run's own Repo if the name is `None`.
    Lfs(Option<Name>),
    /// Calls the forge of the Run's own Repo. Each [`ForgeRequest`] documents its response.
    Forge(ForgeRequest),
    /// Reports the final scan for unpushed work. If the scan found any, `Upload` follows. Only a 0.2.0 sidecar sends
    /// this.
    Unpushed(UnpushedWork),
    /// Uploads unpushed work. Unless the first response is an `UploadRefusal`, the client sends the bundle and the
    /// patch, and a second response confirms that they are stored.
    #[serde(rename = "keep")]
    Upload(WorkUploadHeader),
    /// Downloads the bundle of the last checkpoint. The response is its size, or null if there is none.
    Checkpoint(CheckpointPurpose),
    /// Like `Begin`, for a run directory that the node cache mounts. The response is a `VolumeManifest`.
    Mount,
    /// Downloads `work/.git` for the node cache. The packs in `cached_pack_names` are not sent. The
    /// response is a `HistoryResponse`, and the stream follows.
    History {
        #[serde(rename = "had")]
        cached_pack_names: Vec<String>,
        #[serde(rename = "retry")]
        cache_policy: CachePolicy,
    },
    /// Launches the imports of a Repo for a pod that is not a Run. The response is a `VolumeManifest`.
    Imports(Name),
    /// Downloads a tree from a `VolumeManifest`. The response is true if the stream that follows is the full tree,
    /// and false if it is a diff.
    Tree(Box<TreeRequest>),
}
