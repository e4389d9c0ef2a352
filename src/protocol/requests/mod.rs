//! One type for each request, which ties the request to the type of its response.
//!
//! These types are not serialized. Each converts to a variant of its protocol's message enum, which is the wire format.

mod forge;
mod operator;
mod request;
mod sidecar;

pub use forge::{CreateComment, DownloadCheckLog, GetIssue, GetPullRequest, ListChecks, ProposePullRequest};
pub use operator::{
    BeginRun, CallForge, DownloadCheckpoint, DownloadHistory, DownloadImportUpdate, DownloadSnapshot, DownloadTree,
    FindRepo, LaunchImports, MountRun, OpenRelay, ReportImports, ResolveBase, UploadWork,
};
pub use request::{Request, ResponseTo};
pub use sidecar::{GetBaseTip, RefreshImports};
