//! The state that the controllers and the server share: configuration, Kubernetes client, mirrors, events and metrics.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{
        events::{Event, EventType, Recorder, Reporter},
        reflector::Store,
    },
};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;

use super::{
    client::{self, ApiObjectReader, Compact, GitHostList},
    config::Config,
    metrics::Metrics,
    pki::CertificateAuthority,
    storage::{CheckpointRateLimiter, UsageTracker},
    supervisor::TaskSupervisor,
    token_signer::TokenSigner,
};
use crate::{
    api::{CREATED_BY_ANNOTATION, Repo, Run},
    error::Failure,
    k8s::{NamespacedObject, get_namespace, get_scoped_api},
    launch::RepoAccess,
    mirror::MirrorManager,
    remote::Remote,
    run_dir::RunDir,
    util::text,
};

/// The operator counts as idle this long after the last `record_activity`.
const IDLE_DELAY: Duration = Duration::from_secs(3);
/// The API server rejects an event whose note exceeds 1 KiB.
const MAX_EVENT_NOTE_BYTES: usize = 1000;

pub struct Operator {
    pub client: Client,
    pub config: Config,
    pub mirrors: MirrorManager,
    pub metrics: Arc<Metrics>,
    pub event_recorder: Recorder,
    pub ca_pem: String,
    pub token_signer: TokenSigner,
    pub storage_usage: UsageTracker,
    pub checkpoint_rate_limiter: Mutex<CheckpointRateLimiter>,
    pub git_hosts: watch::Sender<GitHostList>,
    /// The cached Repos of each watch scope.
    pub repo_stores: Mutex<Vec<Store<Repo>>>,
    /// The number of observed changes to each GitHost's Secrets, keyed by the GitHost's name.
    pub secret_rotation_counts: Mutex<HashMap<String, u32>>,
    pub is_leader: AtomicBool,
    pub supervisor: TaskSupervisor,
    /// When the operator last launched a Run or sent a snapshot.
    last_activity_time: Mutex<Option<Instant>>,
}

impl Operator {
    /// Must be called inside a Tokio runtime.
    pub fn new(client: Client, config: Config, authority: &CertificateAuthority) -> Self {
        let mirrors = MirrorManager::new(config.mirror_settings.clone(), tokio::runtime::Handle::current());
        let reporter = Reporter { controller: "vitrine".into(), instance: Some(config.identity.clone()) };
        let rate_limiter = CheckpointRateLimiter::new(config.checkpoint_bytes_per_second, Instant::now());

        Self {
            event_recorder: Recorder::new(client.clone(), reporter),
            metrics: Arc::new(Metrics::new(mirrors.counters())),
            ca_pem: authority.certificate_pem.clone(),
            token_signer: authority.token_signer.clone(),
            storage_usage: UsageTracker::new(config.storage_budget),
            checkpoint_rate_limiter: Mutex::new(rate_limiter),
            git_hosts: watch::Sender::default(),
            repo_stores: Mutex::default(),
            secret_rotation_counts: Mutex::default(),
            is_leader: AtomicBool::new(false),
            supervisor: TaskSupervisor::default(),
            last_activity_time: Mutex::default(),
            client,
            config,
            mirrors,
        }
    }

    /// Records that a pod is starting, which postpones `wait_until_idle`.
    pub fn record_activity(&self) {
        *self.last_activity_time.lock() = Some(Instant::now());
    }

    /// Waits until `IDLE_DELAY` has passed with no activity. Optional work, such as a prefetch, calls this first so
    /// that it does not slow down a launch.
    pub async fn wait_until_idle(&self) {
        while let Some(remaining_time) = self.get_time_until_idle() {
            tokio::time::sleep(remaining_time).await;
        }
    }

    /// Returns `None` if the operator is already idle.
    fn get_time_until_idle(&self) -> Option<Duration> {
        let last_activity_time = (*self.last_activity_time.lock())?;
        IDLE_DELAY.checked_sub(last_activity_time.elapsed())
    }

    pub fn get_run_dir(&self, run: &Run) -> RunDir {
        RunDir::new(&self.config.state_dir, get_namespace(run), &run.name_any())
    }

    /// Returns the API for kind `K` in the namespace of `object`.
    pub fn get_namespaced_api<K: NamespacedObject>(&self, object: &impl Resource) -> Api<K> {
        get_scoped_api(&self.client, Some(get_namespace(object)))
    }

    /// Replaces the status of `object`. Fails with a conflict if `object` has changed since it was read.
    pub async fn set_status<K: Compact>(&self, object: &K, status: &impl Serialize) -> Result<K, kube::Error> {
        client::set_status(&self.client, object, status).await
    }

    /// Logs an event about `object`, and publishes it in the background so that it cannot delay or fail the caller.
    pub fn publish_event(
        &self,
        object: &impl NamespacedObject,
        event_type: EventType,
        reason: impl ToString,
        note: &str,
    ) {
        let reason = reason.to_string();
        log_object_event(object, &reason, note);

        let event = build_event(event_type, reason, note);
        let reference = object.object_ref(&());
        let recorder = self.event_recorder.clone();
        tokio::spawn(async move {
            if let Err(error) = recorder.publish(&event, &reference).await {
                tracing::debug!(%error, "could not publish an event");
            }
        });
    }

    /// Creates a reader for the namespace of `object`.
    pub fn create_reader_for_object(&self, object: &impl Resource) -> ApiObjectReader {
        self.create_reader_for_namespace(get_namespace(object))
    }

    pub fn create_reader_for_namespace(&self, namespace: &str) -> ApiObjectReader {
        ApiObjectReader::new(self.client.clone(), self.git_hosts.subscribe(), namespace.into())
    }

    /// Builds the remote of `repo` from the current state of its Secret and of the GitHosts.
    pub async fn resolve_remote(&self, repo: &Repo) -> Result<Arc<Remote>, Failure> {
        let object_reader = self.create_reader_for_object(repo);
        let repo_access = RepoAccess::resolve(&object_reader, repo.clone()).await?;
        repo_access.build_remote(&object_reader, self.mirrors.remote_context()).await
    }

    /// Hashes the inputs of a probe: `repo`, and each GitHost that matches its URL. When the hash changes, the remote
    /// must be probed again immediately.
    pub fn compute_probe_hash(&self, repo: &Repo) -> u64 {
        let mut hasher = DefaultHasher::new();
        repo.get_probe_key().hash(&mut hasher);

        let git_hosts = self.git_hosts.borrow();
        for git_host in git_hosts.iter().flatten().filter(|git_host| git_host.matches_url_prefix(repo)) {
            git_host.uid().hash(&mut hasher);
            git_host.metadata.generation.hash(&mut hasher);
            self.secret_rotation_counts.lock().get(&git_host.name_any()).hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn build_event(event_type: EventType, reason: String, note: &str) -> Event {
    // The recorder merges events that differ only in `note`, so `action` includes a hash of the note.
    let action = format!("{reason}-{:08x}", crc32fast::hash(note.as_bytes()));
    let note = text::truncate(note.into(), MAX_EVENT_NOTE_BYTES);

    Event { type_: event_type, note: Some(note), action, reason, secondary: None }
}

/// Writes an audit record about `object` to the operator's log.
pub fn log_object_event(object: &impl NamespacedObject, reason: &str, note: &str) {
    let ObjectReference { kind, namespace, name, uid, .. } = object.object_ref(&());
    let created_by = object.annotations().get(CREATED_BY_ANNOTATION);
    tracing::info!(kind, namespace, name, uid, createdBy = created_by, reason, "{note}");
}

/// Returns the current time, truncated to whole seconds like every Kubernetes timestamp.
pub fn get_current_time() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_pushed_event(note: &str) -> Event {
        build_event(EventType::Normal, "Pushed".into(), note)
    }

    #[test]
    fn events_with_different_notes_have_different_actions() {
        assert_ne!(build_pushed_event("main").action, build_pushed_event("feature").action);
    }

    #[test]
    fn long_event_note_is_truncated_to_api_server_limit() {
        assert!(build_pushed_event(&"x".repeat(5000)).note.unwrap().len() <= 1024);
    }
}
