//! Implements [`Backend`] and [`SidecarBackend`] for the host runner, with mirrors in the same process.

use std::{
    io::{self, Read},
    os::unix::net::UnixStream,
    sync::atomic::AtomicU32,
};

use super::signals::SignalForwarder;
use crate::{
    error::Failure,
    git::{Commit, Tip, url_alias::is_same_repository},
    launch::{self, Session},
    manifests::NamespaceManifests,
    protocol::{ForgeRequest, sidecar::RelayTarget},
    run_dir::{Backend, ImportReport, RefreshResponse, RunState, SnapshotKind},
    sidecar_server::SidecarBackend,
    snapshot::{CachePolicy, Stream, WithStream},
    util::Name,
};

pub struct LocalBackend {
    pub session: Session<NamespaceManifests>,
    pub run_name: Name,
    pub runtime: tokio::runtime::Handle,
    pub signals: SignalForwarder,
    pub forge_write_count: AtomicU32,
}

impl Backend for LocalBackend {
    fn begin_run(&self) -> Result<RunState, Failure> {
        let namespace = &self.session.object_reader.namespace;
        self.runtime.block_on(launch::build_run_state(&self.session, namespace, &self.run_name))
    }

    fn fetch_snapshot(
        &self,
        kind: &SnapshotKind,
        cache_policy: CachePolicy,
    ) -> Result<WithStream<Option<Commit>>, Failure> {
        let fetch = self.session.open_snapshot_stream(kind, cache_policy);
        let WithStream { response, stream } = self.runtime.block_on(self.signals.run_until_interrupted(fetch))?;
        Ok(WithStream { response, stream: Box::new(InterruptibleReader { stream, signals: self.signals.clone() }) })
    }

    fn fetch_import_update(
        &self,
        import: &Name,
        from: Option<Commit>,
        cache_policy: CachePolicy,
    ) -> Result<WithStream<RefreshResponse>, Failure> {
        self.runtime.block_on(self.session.refresh_import(import, from, cache_policy))
    }

    /// Does nothing, because a Run on the host runner has no status.
    fn report_imports(&self, _: Vec<ImportReport>) -> Result<(), Failure> {
        Ok(())
    }
}

impl SidecarBackend for LocalBackend {
    fn get_base_tip(&self) -> Result<Tip, Failure> {
        self.runtime.block_on(self.session.resolve_base())
    }

    fn find_repo(&self, url: String) -> Result<Option<Name>, Failure> {
        let mut repos = self.session.object_reader.repos.iter();
        Ok(repos.find(|(_, repo)| is_same_repository(&url, &repo.spec.url)).map(|(name, _)| name.clone()))
    }

    fn relay_connection(&self, target: &RelayTarget, socket: UnixStream) -> Result<(), Failure> {
        let mut ignored_audit_events = Vec::new();
        self.runtime.block_on(self.session.serve_relay(target, socket, &mut ignored_audit_events))
    }

    fn call_forge(&self, request: ForgeRequest) -> Result<WithStream<serde_json::Value>, Failure> {
        let response = self.runtime.block_on(self.session.call_forge(request, &self.forge_write_count))?;
        Ok(WithStream { response: response.value, stream: response.stream })
    }
}

/// A stream whose reads fail after the runner has received a signal.
struct InterruptibleReader {
    stream: Stream,
    signals: SignalForwarder,
}

impl Read for InterruptibleReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.signals.check_not_interrupted()?;
        self.stream.read(buffer)
    }
}
