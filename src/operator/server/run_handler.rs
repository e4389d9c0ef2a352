//! Handles the requests of a Run's pod, and records their results in the Run's status.

use std::{io::Cursor, os::unix::net::UnixStream, sync::Arc, time::SystemTime};

use kube::{ResourceExt, runtime::events::EventType};

use super::{
    auth::{self, AuthorizedPod, PodIdentity},
    forge_writes::StatusWriteCounter,
    response::{Response, ResponseBody},
    status_batcher::StatusBatcher,
    volumes,
    work_upload::{self, WorkUpload},
};
use crate::{
    api::{AuditEvent, Phase, Run, RunStatus},
    error::{Failure, FailureSubject, Reason},
    git::{Commit, GitService},
    k8s::get_namespace,
    launch::{self, ForgeResponse, Session, SessionOptions},
    mirror::CloneStream,
    operator::{
        client::ApiObjectReader,
        context::{Operator, log_object_event},
        controllers::run::{RunEvent, is_recorded_commit},
    },
    protocol::{
        CheckpointPurpose, ForgeRequest, HistoryResponse, OperatorResponse, TreeRequest, WorkUploadHeader,
        sidecar::RelayTarget,
    },
    run_dir::{RunState, SnapshotKind},
    sidecar_server::server::send_relay_error,
    snapshot::{CachePolicy, WithStream},
    util::Name,
};

/// One push can update a thousand refs. Audit events beyond this limit are logged but not published as Kubernetes
/// events.
const MAX_EVENTS_PER_PUSH: usize = 10;

pub struct RunRequestHandler {
    operator: Arc<Operator>,
    status_batcher: Arc<StatusBatcher>,
    caller: AuthorizedPod,
    /// The Run's status when the request arrived.
    status: RunStatus,
    session: Session<ApiObjectReader>,
}

impl RunRequestHandler {
    /// Fails unless the pod belongs to an active Run that has been launched.
    pub async fn authorize(
        operator: &Arc<Operator>,
        status_batcher: &Arc<StatusBatcher>,
        identity: PodIdentity,
    ) -> Result<Self, Failure> {
        let caller = auth::authorize_pod(operator, identity).await?;
        let run = &caller.run;
        let status = run.status.clone().unwrap_or_default();
        let Some(work) = status.work.clone() else {
            return Err(Reason::AccessDenied.with_message(format!("Run {} has not been launched", run.name_any())));
        };

        let session = Session {
            object_reader: operator.create_reader_for_object(run),
            mirrors: operator.mirrors.clone(),
            repo: run.spec.repo_ref.name.clone(),
            work,
            imports: status.imports.clone(),
            options: build_session_options(run, &status),
        };
        Ok(Self { operator: operator.clone(), status_batcher: status_batcher.clone(), caller, status, session })
    }

    pub async fn handle_begin(&self) -> Result<Response, Failure> {
        let state = self.begin_setup().await?;
        Ok(Response::from_message(OperatorResponse::Begin(state.into())))
    }

    /// Records the calling pod in the Run's status, and returns the initial content of `run.json`.
    async fn begin_setup(&self) -> Result<RunState, Failure> {
        let AuthorizedPod { run, identity } = &self.caller;

        // The status write precedes the response, so a second pod can never be admitted.
        let event = RunEvent::PodAdmitted {
            job_uid: identity.job_uid.clone(),
            pod_uid: identity.pod_uid.clone(),
            pod_name: identity.pod_name.clone(),
        };
        self.submit_event(event).await?;

        let mut state = launch::build_run_state(&self.session, get_namespace(run), &run.name_any()).await?;
        // The sidecar uses this state only if the volume has no `run.json`. For a resumed Run, that means data loss.
        state.volume_lost = self.status.is_resuming();
        Ok(state)
    }

    pub async fn handle_mount(&self) -> Result<Response, Failure> {
        if self.status.attempt.without_node_cache {
            self.submit_event(RunEvent::MountRefused).await?;
            let message = "the node cache had no free space, so the Run writes its own files";
            return Err(Reason::StorageFailed.with_message(message));
        }

        let (state, ()) = tokio::try_join!(self.begin_setup(), self.session.verify_all_access())?;
        let Session { work, imports, .. } = &self.session;
        let manifest = volumes::build_run_manifest(&self.operator, &self.caller.identity, work, imports, state).await?;
        Ok(Response::from_message(OperatorResponse::Mount(manifest)))
    }

    pub async fn handle_history(
        &self,
        cached_pack_names: Vec<String>,
        cache_policy: CachePolicy,
    ) -> Result<Response, Failure> {
        let fetch = self.session.open_clone_stream(cached_pack_names, cache_policy);
        let CloneStream { stream, pack_names } =
            self.fetch_with_commit_recovery(&SnapshotKind::WorkHistory, fetch).await?;

        let history = HistoryResponse { commit: self.session.work.commit, packs: pack_names };
        Ok(Response::with_stream(OperatorResponse::History(history), stream))
    }

    pub async fn handle_tree(&self, request: &TreeRequest) -> Result<Response, Failure> {
        let fetch = volumes::handle_tree_request(&self.operator, &self.caller.identity, request);
        self.fetch_with_commit_recovery(&request.to.tree.kind, fetch).await
    }

    pub async fn handle_snapshot(
        &self,
        snapshot_kind: &SnapshotKind,
        cache_policy: CachePolicy,
    ) -> Result<Response, Failure> {
        let fetch = self.session.open_snapshot_stream(snapshot_kind, cache_policy);
        let WithStream { response: commit, stream } = self.fetch_with_commit_recovery(snapshot_kind, fetch).await?;
        Ok(Response::with_stream(OperatorResponse::Snapshot(commit), stream))
    }

    /// Awaits `fetch` and records its result. If the remote no longer has the recorded commit and the workload has not
    /// started, also records the remote's current commit for the pod's next attempt.
    async fn fetch_with_commit_recovery<T>(
        &self,
        snapshot_kind: &SnapshotKind,
        fetch: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.operator.record_activity();
        let result = fetch.await;

        let is_commit_lost = result.as_ref().is_err_and(|failure| failure.reason == Reason::CommitLost);
        if is_commit_lost && self.status.phase == Phase::Starting {
            let tip = self.session.resolve_current_tip(snapshot_kind).await?;
            let missing_paths = self.session.find_missing_paths(snapshot_kind, tip.commit).await?;
            let event = RunEvent::CommitReresolved { snapshot_kind: snapshot_kind.clone(), tip, missing_paths };
            self.submit_event(event).await?;
        }

        self.record_remote_result(get_snapshot_subject(snapshot_kind), result).await
    }

    pub async fn handle_refresh(
        &self,
        import_name: &Name,
        from_commit: Option<Commit>,
        cache_policy: CachePolicy,
    ) -> Result<Response, Failure> {
        // A diff starts only at a commit that the status records, so a pod cannot read an older commit by naming it.
        let import_status = self.session.get_import(import_name)?;
        let from_commit = from_commit.filter(|commit| is_recorded_commit(import_status, Some(*commit)));

        let reservation = self.status_batcher.reserve_slot(&self.caller);
        let result = self.session.refresh_import(import_name, from_commit, cache_policy).await;
        let WithStream { response: refresh, stream } =
            self.record_remote_result(FailureSubject::Import(import_name.clone()), result).await?;

        let to_commit = refresh.tip.commit;
        if to_commit != from_commit {
            reservation.wait_for_batch().await;
            self.submit_event(RunEvent::RefreshOffered { import: import_name.clone(), from_commit, to_commit }).await?;
        }
        Ok(Response::with_stream(OperatorResponse::Refresh(refresh), stream))
    }

    /// Handles a request whose only effect is to record `event`.
    pub async fn handle_report(&self, event: RunEvent) -> Result<Response, Failure> {
        self.submit_event(event).await?;
        Ok(Response::from_message(OperatorResponse::Report(())))
    }

    pub async fn handle_base(&self) -> Result<Response, Failure> {
        let result = self.session.resolve_base().await;
        let tip = self.record_remote_result(FailureSubject::Fetch, result).await?;
        Ok(Response::from_message(OperatorResponse::Base(tip)))
    }

    /// Starts the relay in a task, and connects the client to it through a socket pair.
    pub fn handle_relay(self, target: RelayTarget) -> Result<Response, Failure> {
        let (relay_socket, client_socket) = UnixStream::pair()?;
        let session_socket = relay_socket.try_clone()?;

        // Git waits for the connection to close, and `relay_socket` stays open until the task ends. So a push is
        // recorded even if the workload exits immediately afterwards.
        tokio::spawn(async move {
            if let Err(failure) = self.run_relay(&target, session_socket).await {
                let _ = send_relay_error(&target, &relay_socket, &failure);
            }
        });
        Ok(Response { message: OperatorResponse::Relay(()), body: ResponseBody::Splice(client_socket) })
    }

    async fn run_relay(&self, target: &RelayTarget, socket: UnixStream) -> Result<(), Failure> {
        let mut audit_events = Vec::new();
        let result = self.session.serve_relay(target, socket, &mut audit_events).await;

        self.record_audit_events(audit_events).await;
        self.record_remote_result(get_relay_subject(target), result).await
    }

    pub async fn handle_forge(&self, request: ForgeRequest) -> Result<Response, Failure> {
        let write_counter = StatusWriteCounter { operator: &self.operator, caller: &self.caller };
        let result = self.session.call_forge(request, &write_counter).await;

        let audit_events = result.iter().filter_map(|response| response.audit_event.clone()).collect();
        self.record_audit_events(audit_events).await;

        let ForgeResponse { value, stream, .. } = self.record_remote_result(FailureSubject::Forge, result).await?;
        Ok(Response::with_stream(OperatorResponse::Forge(value), stream))
    }

    pub async fn handle_upload(self, header: WorkUploadHeader) -> Result<Response, Failure> {
        let mut upload = WorkUpload::new(self.operator, self.status_batcher, self.caller, header)?;

        if let Some(refusal) = upload.admit().await? {
            return Ok(Response::from_message(OperatorResponse::Upload(Some(refusal))));
        }
        Ok(Response { message: OperatorResponse::Upload(None), body: ResponseBody::ReceiveUpload(Box::new(upload)) })
    }

    pub async fn handle_checkpoint_download(&self, purpose: CheckpointPurpose) -> Result<Response, Failure> {
        let run = &self.caller.run;
        let bundle = work_upload::read_checkpoint(&self.operator, run).await?;

        if purpose == CheckpointPurpose::Restore {
            let restored_work = if bundle.is_some() { self.status.get_kept_work() } else { None };
            work_upload::publish_volume_lost(&self.operator, run, restored_work);
        }

        let size_bytes = bundle.as_ref().map(Vec::len);
        let stream = Box::new(Cursor::new(bundle.unwrap_or_default()));
        Ok(Response::with_stream(OperatorResponse::Checkpoint(size_bytes), stream))
    }

    /// Publishes and logs `audit_events` before writing them to the status, so that a failed write does not lose them.
    async fn record_audit_events(&self, audit_events: Vec<AuditEvent>) {
        if audit_events.is_empty() {
            return;
        }

        let run = &self.caller.run;
        for event in audit_events.iter().take(MAX_EVENTS_PER_PUSH) {
            let is_warning = matches!(event, AuditEvent::PushRefused(_) | AuditEvent::PushUnconfirmed(_));
            let event_type = if is_warning { EventType::Warning } else { EventType::Normal };
            self.operator.publish_event(run, event_type, event.get_event_reason(), &event.to_string());
        }
        for event in audit_events.iter().skip(MAX_EVENTS_PER_PUSH) {
            log_object_event(run, event.get_event_reason(), &event.to_string());
        }

        if let Err(failure) = self.submit_event(RunEvent::AuditEventsReported(audit_events)).await {
            let cause = failure.message;
            tracing::warn!(run = run.name_any(), cause, "could not record audit events in the Run's status");
        }
    }

    /// Records the `result` of a request to a remote in the Run's status, and returns `result` unchanged.
    async fn record_remote_result<T>(&self, subject: FailureSubject, result: Result<T, Failure>) -> Result<T, Failure> {
        let event = RunEvent::RemoteOperationFinished { subject, failure: result.as_ref().err().cloned() };

        if let Err(failure) = self.submit_event(event).await {
            let run = self.caller.run.name_any();
            tracing::warn!(run, cause = failure.message, "could not record a remote's result in the Run's status");
        }
        result
    }

    async fn submit_event(&self, event: RunEvent) -> Result<(), Failure> {
        self.status_batcher.submit_event(&self.operator, &self.caller, event).await.map(drop)
    }
}

fn build_session_options(run: &Run, status: &RunStatus) -> SessionOptions {
    // A checkpoint can depend on commits that the Run pushed, so a resumed Run needs the history as of its resume time.
    let creation_time = run.creation_timestamp().map(|time| time.0);
    let attempt_start_time = status.attempt.resume_time.or(creation_time);

    SessionOptions {
        work_ref: run.spec.get_work_ref().map(Into::into),
        work_base: run.spec.get_work_base().map(Into::into),
        push: run.spec.push.clone(),
        size_limit_bytes: run.spec.get_size_limit_bytes(),
        created_at: attempt_start_time.map_or(SystemTime::UNIX_EPOCH, Into::into),
        run_id: run.uid().unwrap_or_default(),
    }
}

fn get_snapshot_subject(snapshot_kind: &SnapshotKind) -> FailureSubject {
    match snapshot_kind {
        SnapshotKind::Import(name) => FailureSubject::Import(name.clone()),
        SnapshotKind::WorkTree | SnapshotKind::WorkHistory => FailureSubject::Fetch,
    }
}

fn get_relay_subject(target: &RelayTarget) -> FailureSubject {
    match target {
        RelayTarget::Git(GitService::Fetch) => FailureSubject::Fetch,
        RelayTarget::Git(GitService::Push) => FailureSubject::Push,
        RelayTarget::FetchImport(name) => FailureSubject::Import(name.clone()),
        RelayTarget::Lfs(_) => FailureSubject::Lfs,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::jiff::Timestamp;
    use serde_json::json;

    use super::*;

    /// Returns the session's `created_at` for a Run that was created 60 seconds after the epoch.
    fn get_session_start(resume_time: Option<Timestamp>) -> Duration {
        let metadata = json!({"name": "run", "creationTimestamp": "1970-01-01T00:01:00Z"});
        let spec = json!({"repoRef": {"name": "app"}, "template": {}});
        let run: Run = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();

        let mut status = RunStatus::default();
        status.attempt.resume_time = resume_time;
        build_session_options(&run, &status).created_at.duration_since(SystemTime::UNIX_EPOCH).unwrap()
    }

    #[test]
    fn session_of_new_run_starts_at_creation_time() {
        assert_eq!(get_session_start(None), Duration::from_secs(60));
    }

    #[test]
    fn session_of_resumed_run_starts_at_resume_time() {
        assert_eq!(get_session_start(Timestamp::from_second(500).ok()), Duration::from_secs(500));
    }
}
