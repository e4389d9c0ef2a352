//! Stores the end of the workload's log in a Secret when a Run fails or is parked.
//!
//! The kubelet removes a deleted pod's log as soon as its containers have stopped. So the operator follows the log from
//! the time it observes that the pod is stopping, and stores the log when the Run stops.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, runtime::events::EventType};
use parking_lot::Mutex;

use super::{input::ObservedState, log_tail::LogFollower, pod_status::PodView};
use crate::{
    api::{Phase, Run, RunStatus, StoredLog},
    k8s::{self, get_namespace},
    operator::{
        context::Operator,
        storage::{
            StoredKind,
            budget::ContentClass,
            secrets::{self, CreateError},
        },
    },
};

/// A capture is dropped after this time if its Run never stops, for example because the Run was deleted.
const CAPTURE_TTL: Duration = Duration::from_secs(900);
/// Each capture holds a connection and up to `MAX_LOG_BYTES` of memory.
const MAX_CAPTURES_PER_NAMESPACE: usize = 128;

#[derive(Default)]
pub struct LogCaptures {
    captures_by_run_uid: Mutex<HashMap<String, LogCapture>>,
}

struct LogCapture {
    namespace: String,
    container_name: String,
    pod_uid: String,
    start_time: Instant,
    follower: LogFollower,
}

impl LogCaptures {
    /// Starts to follow the log if `next_status` or the pod shows that the Run will fail or be parked.
    pub async fn start_if_stopping(
        &self,
        operator: &Operator,
        run: &Run,
        next_status: &RunStatus,
        observed: &ObservedState,
    ) {
        let Some(pod) = find_stopping_pod(run, next_status, observed) else { return };
        let pod_uid = pod.uid().unwrap_or_default();
        if !self.should_start_capture(run, next_status, &pod_uid) {
            return;
        }

        let container_name = PodView::new(&run.spec.template, pod).get_log_container().unwrap_or_default().to_owned();
        let follower = LogFollower::start(operator.get_namespaced_api(run), &pod.name_any(), &container_name).await;

        let namespace = get_namespace(run).into();
        let capture = LogCapture { namespace, container_name, pod_uid, start_time: Instant::now(), follower };
        self.captures_by_run_uid.lock().insert(run.uid().unwrap_or_default(), capture);
    }

    /// Stores the captured log if `next_status` fails or parks the Run. A storage error is published as an event.
    pub async fn store_if_stopped(&self, operator: &Operator, run: &Run, next_status: &RunStatus) -> Option<StoredLog> {
        if !is_failing_or_parking(run, next_status) {
            return None;
        }

        let run_uid = run.uid().unwrap_or_default();
        let mut capture = self.captures_by_run_uid.lock().remove(&run_uid)?;
        let content = capture.follower.finish().await;
        let result = store_log(operator, run, &capture, &content).await;

        // The capture is kept, because the status write may conflict and the next reconcile then needs the log again.
        self.captures_by_run_uid.lock().insert(run_uid, capture);

        result.unwrap_or_else(|message| {
            operator.publish_event(run, EventType::Warning, "LogNotKept", &message);
            None
        })
    }

    /// Drops the capture of `run` if its stored status is finished or parked.
    pub fn remove_if_stopped(&self, run: &Run) {
        if run.get_phase().has_stopped() {
            self.captures_by_run_uid.lock().remove(&run.uid().unwrap_or_default());
        }
    }

    /// Drops expired captures. Returns true if `pod_uid` has no capture yet, and the namespace's limit allows another.
    fn should_start_capture(&self, run: &Run, next_status: &RunStatus, pod_uid: &str) -> bool {
        let mut captures = self.captures_by_run_uid.lock();
        captures.retain(|_, capture| capture.start_time.elapsed() < CAPTURE_TTL);

        if captures.get(&run.uid().unwrap_or_default()).is_some_and(|capture| capture.pod_uid == pod_uid) {
            return false;
        }

        // The capture of a Run that stops in this reconcile is stored immediately, so the limit does not apply.
        let capture_count = captures.values().filter(|capture| capture.namespace == get_namespace(run)).count();
        capture_count < MAX_CAPTURES_PER_NAMESPACE || next_status.phase.has_stopped()
    }
}

fn is_failing_or_parking(run: &Run, next_status: &RunStatus) -> bool {
    !run.get_phase().has_stopped() && matches!(next_status.phase, Phase::Failed | Phase::Suspended)
}

/// Returns the admitted pod if its workload has started, and the Run is about to fail or be parked.
fn find_stopping_pod<'a>(run: &Run, next_status: &RunStatus, observed: &'a ObservedState) -> Option<&'a Pod> {
    if !run.spec.should_keep_work() || run.get_phase().has_stopped() {
        return None;
    }

    let attempt = &next_status.attempt;
    let pod_uid = attempt.pod_uid.as_ref()?;
    let pod = observed.pods.iter().find(|pod| pod.metadata.uid.as_ref() == Some(pod_uid))?;
    let pod_view = PodView::new(&run.spec.template, pod);

    let has_failed = attempt.ending.as_ref().is_some_and(|termination| termination.failure.is_some());
    let is_stopping = attempt.parking || has_failed || next_status.phase == Phase::Failed || pod_view.is_disrupted();
    (is_stopping && pod_view.has_started()).then_some(pod)
}

/// Stores `content` in a Secret. Returns `None` for an empty log. An error is the message for a Warning event.
async fn store_log(
    operator: &Operator,
    run: &Run,
    capture: &LogCapture,
    content: &[u8],
) -> Result<Option<StoredLog>, String> {
    if content.is_empty() {
        return Ok(None);
    }

    let byte_count = content.len() as u64;
    if operator.storage_usage.reserve(run, StoredKind::Log, ContentClass::Output, byte_count).is_err() {
        return Err("the log was not stored, because the storage budget for output is exhausted".into());
    }

    match secrets::create_secrets(&operator.get_namespaced_api(run), run, "log", &capture.pod_uid, content).await {
        Ok(mut secret_names) => Ok(secret_names.pop().map(|secret| StoredLog {
            secret,
            container: capture.container_name.clone(),
            bytes: byte_count as i64,
        })),
        Err(CreateError::Refused(message)) => Err(format!("the cluster refused the log's Secret: {message}")),
        Err(CreateError::Unavailable(error)) => {
            Err(format!("could not store the log: {}", k8s::describe_error(&error)))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::operator::controllers::run::test_fixtures::*;

    fn is_pod_stopping(pod: Value) -> bool {
        let run = make_admitted_run(RunVolume::EmptyDir);
        find_stopping_pod(&run, run.status.as_ref().unwrap(), &make_observed_state(None, &[pod])).is_some()
    }

    #[test]
    fn deleted_pod_with_running_workload_is_captured() {
        assert!(is_pod_stopping(make_terminating_pod()));
    }

    #[test]
    fn deleted_pod_is_not_captured_before_workload_starts() {
        let mut pod = make_initialized_pod(&[], InjectedContainers::NoContainers);
        mark_deleted(&mut pod, 8);
        assert!(!is_pod_stopping(pod));
    }

    #[test]
    fn pod_that_exited_with_zero_is_not_captured() {
        assert!(!is_pod_stopping(make_exited_pod(0)));
    }
}
