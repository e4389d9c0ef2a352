//! The typed requests to the operator. [`OperatorRequest`] describes the effect of each.

use super::request::Request;
use crate::{
    git::{Commit, Tip},
    protocol::{
        forge::ForgeRequest,
        operator::OperatorRequest,
        sidecar::RelayTarget,
        volume::{HistoryResponse, TreeRequest, VolumeManifest},
        work_upload::{CheckpointPurpose, UploadRefusal, WorkUploadHeader},
    },
    run_dir::{ImportReport, RefreshResponse, RunState, SnapshotKind},
    snapshot::CachePolicy,
    util::Name,
};

/// Asks for permission to set up the run directory and start the workload.
pub struct BeginRun;

impl Request for BeginRun {
    type Message = OperatorRequest;
    type Response = RunState;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Begin
    }
}

/// The response is the snapshot's commit, or `None` if the repository is empty.
pub struct DownloadSnapshot {
    pub kind: SnapshotKind,
    pub cache_policy: CachePolicy,
}

impl Request for DownloadSnapshot {
    type Message = OperatorRequest;
    type Response = Option<Commit>;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Snapshot { kind: self.kind, cache_policy: self.cache_policy }
    }
}

/// Downloads the update of `import` from the commit `from`.
pub struct DownloadImportUpdate {
    pub import: Name,
    pub from: Option<Commit>,
    pub cache_policy: CachePolicy,
}

impl Request for DownloadImportUpdate {
    type Message = OperatorRequest;
    type Response = RefreshResponse;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Refresh { import: self.import, from: self.from, cache_policy: self.cache_policy }
    }
}

/// Reports the current commit of each import.
pub struct ReportImports(pub Vec<ImportReport>);

impl Request for ReportImports {
    type Message = OperatorRequest;
    type Response = ();

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Report(self.0)
    }
}

/// Queries the remote for the Run's base.
pub struct ResolveBase;

impl Request for ResolveBase {
    type Message = OperatorRequest;
    type Response = Tip;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Base
    }
}

/// Returns the name of a Repo in the Run's namespace that has this URL.
pub struct FindRepo(pub String);

impl Request for FindRepo {
    type Message = OperatorRequest;
    type Response = Option<Name>;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::FindRepo(self.0)
    }
}

/// After the response, the connection carries the git or Git LFS protocol.
pub struct OpenRelay(pub RelayTarget);

impl Request for OpenRelay {
    type Message = OperatorRequest;
    type Response = ();

    fn into_message(self) -> OperatorRequest {
        match self.0 {
            RelayTarget::Git(service) => OperatorRequest::Git(service),
            RelayTarget::FetchImport(name) => OperatorRequest::FetchImport(name),
            RelayTarget::Lfs(import) => OperatorRequest::Lfs(import),
        }
    }
}

/// The sidecar forwards the workload's request, and passes the response on without interpreting it.
pub struct CallForge(pub ForgeRequest);

impl Request for CallForge {
    type Message = OperatorRequest;
    type Response = serde_json::Value;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Forge(self.0)
    }
}

/// A response of `None` tells the client to send the bundle and the patch.
pub struct UploadWork(pub WorkUploadHeader);

impl Request for UploadWork {
    type Message = OperatorRequest;
    type Response = Option<UploadRefusal>;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Upload(self.0)
    }
}

/// The response is the bundle's size in bytes, or `None` if the Run has no checkpoint.
pub struct DownloadCheckpoint(pub CheckpointPurpose);

impl Request for DownloadCheckpoint {
    type Message = OperatorRequest;
    type Response = Option<usize>;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Checkpoint(self.0)
    }
}

/// Like [`BeginRun`], for a run directory that the node cache mounts.
pub struct MountRun;

impl Request for MountRun {
    type Message = OperatorRequest;
    type Response = VolumeManifest;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Mount
    }
}

/// Downloads `work/.git` without the packs in `cached_pack_names`.
pub struct DownloadHistory {
    pub cached_pack_names: Vec<String>,
    pub cache_policy: CachePolicy,
}

impl Request for DownloadHistory {
    type Message = OperatorRequest;
    type Response = HistoryResponse;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::History { cached_pack_names: self.cached_pack_names, cache_policy: self.cache_policy }
    }
}

/// Launches the imports of the named Repo for a pod that does not belong to a Run.
pub struct LaunchImports(pub Name);

impl Request for LaunchImports {
    type Message = OperatorRequest;
    type Response = VolumeManifest;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Imports(self.0)
    }
}

/// The response is true if the stream that follows is the full tree, and false if it is a diff.
pub struct DownloadTree(pub TreeRequest);

impl Request for DownloadTree {
    type Message = OperatorRequest;
    type Response = bool;

    fn into_message(self) -> OperatorRequest {
        OperatorRequest::Tree(Box::new(self.0))
    }
}
