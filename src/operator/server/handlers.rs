//! Routes each authenticated request to its handler.

use std::sync::Arc;

use super::{
    auth::PodIdentity, repo_lookup, response::Response, run_handler::RunRequestHandler, status_batcher::StatusBatcher,
    volumes, work_upload,
};
use crate::{
    error::Failure,
    operator::{context::Operator, controllers::run::RunEvent},
    protocol::{OperatorRequest, sidecar::RelayTarget},
};

pub async fn handle_request(
    operator: &Arc<Operator>,
    status_batcher: &Arc<StatusBatcher>,
    identity: PodIdentity,
    request: OperatorRequest,
) -> Result<Response, Failure> {
    let authorize_run = || RunRequestHandler::authorize(operator, status_batcher, identity.clone());

    match request {
        // These two requests come from pods that do not belong to a Run.
        OperatorRequest::Imports(repo) => volumes::handle_imports_request(operator, &identity, repo).await,
        OperatorRequest::Tree(request) if !identity.has_run_label => {
            operator.record_activity();
            volumes::handle_tree_request(operator, &identity, &request).await
        }

        OperatorRequest::Tree(request) => authorize_run().await?.handle_tree(&request).await,
        OperatorRequest::Begin => authorize_run().await?.handle_begin().await,
        OperatorRequest::Mount => authorize_run().await?.handle_mount().await,
        OperatorRequest::History { cached_pack_names, cache_policy } => {
            authorize_run().await?.handle_history(cached_pack_names, cache_policy).await
        }
        OperatorRequest::Snapshot { kind: snapshot_kind, cache_policy } => {
            authorize_run().await?.handle_snapshot(&snapshot_kind, cache_policy).await
        }
        OperatorRequest::Refresh { import, from, cache_policy } => {
            authorize_run().await?.handle_refresh(&import, from, cache_policy).await
        }
        OperatorRequest::Report(imports) => {
            authorize_run().await?.handle_report(RunEvent::ImportsRefreshed(imports)).await
        }
        OperatorRequest::Base => authorize_run().await?.handle_base().await,
        OperatorRequest::FindRepo(url) => repo_lookup::handle_find_repo(operator, identity.clone(), &url).await,
        OperatorRequest::Git(service) => authorize_run().await?.handle_relay(RelayTarget::Git(service)),
        OperatorRequest::FetchImport(name) => authorize_run().await?.handle_relay(RelayTarget::FetchImport(name)),
        OperatorRequest::Lfs(import) => authorize_run().await?.handle_relay(RelayTarget::Lfs(import)),
        OperatorRequest::Forge(request) => authorize_run().await?.handle_forge(request).await,
        OperatorRequest::Unpushed(work) => {
            let handler = authorize_run().await?;
            handler.handle_report(RunEvent::WorkReported(work_upload::build_scan_report(work))).await
        }
        OperatorRequest::Upload(header) => authorize_run().await?.handle_upload(header).await,
        OperatorRequest::Checkpoint(purpose) => authorize_run().await?.handle_checkpoint_download(purpose).await,
    }
}
