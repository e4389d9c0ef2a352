//! Implements [`Backend`] and [`SidecarBackend`] for a pod, by sending each call to the operator.

use std::os::unix::net::UnixStream;

use crate::{
    error::Failure,
    git::{Commit, Tip},
    protocol::{Client, ForgeRequest, requests, sidecar::RelayTarget},
    run_dir::{Backend, ImportReport, RefreshResponse, RunState, SnapshotKind},
    sidecar_server::SidecarBackend,
    snapshot::{CachePolicy, WithStream},
    util::Name,
};

impl Backend for Client {
    fn begin_run(&self) -> Result<RunState, Failure> {
        self.send_request(requests::BeginRun)
    }

    fn fetch_snapshot(
        &self,
        kind: &SnapshotKind,
        cache_policy: CachePolicy,
    ) -> Result<WithStream<Option<Commit>>, Failure> {
        self.open_stream(requests::DownloadSnapshot { kind: kind.clone(), cache_policy })
    }

    fn fetch_import_update(
        &self,
        import: &Name,
        from: Option<Commit>,
        cache_policy: CachePolicy,
    ) -> Result<WithStream<RefreshResponse>, Failure> {
        self.open_stream(requests::DownloadImportUpdate { import: import.clone(), from, cache_policy })
    }

    fn report_imports(&self, imports: Vec<ImportReport>) -> Result<(), Failure> {
        self.send_request(requests::ReportImports(imports))
    }
}

impl SidecarBackend for Client {
    fn get_base_tip(&self) -> Result<Tip, Failure> {
        self.send_request(requests::ResolveBase)
    }

    fn find_repo(&self, url: String) -> Result<Option<Name>, Failure> {
        self.send_request(requests::FindRepo(url))
    }

    fn call_forge(&self, request: ForgeRequest) -> Result<WithStream<serde_json::Value>, Failure> {
        self.open_stream(requests::CallForge(request))
    }

    fn relay_connection(&self, target: &RelayTarget, socket: UnixStream) -> Result<(), Failure> {
        self.proxy_connection(target.clone(), socket)
    }
}
