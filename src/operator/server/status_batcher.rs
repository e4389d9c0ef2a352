//! Batches writes to a Run's status. A refresh sends one request for each import concurrently, so the events that are
//! queued for the same pod are applied in one write.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::auth::{self, AuthorizedPod};
use crate::{
    api::{Run, RunStatus},
    error::{Failure, Reason},
    k8s::to_unavailable_failure,
    operator::{
        client,
        context::Operator,
        controllers::run::{RunEvent, apply_events},
    },
};

/// The maximum time that a request waits for the other requests of its batch.
const BATCH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct StatusBatcher {
    queues_by_pod_uid: Mutex<HashMap<String, Weak<EventQueue>>>,
}

type WriteResult = Result<Arc<RunStatus>, Failure>;

#[derive(Default)]
struct EventQueue {
    pending_events: Mutex<PendingEvents>,
    /// The Run that the last write returned. The request that holds this lock writes all pending events.
    last_written_run: tokio::sync::Mutex<Option<Run>>,
    /// Has one receiver for each `BatchReservation`, so the channel closes when no reservation is left.
    reservations: watch::Sender<()>,
}

#[derive(Default)]
struct PendingEvents {
    events: Vec<RunEvent>,
    /// One sender for each event.
    result_senders: Vec<oneshot::Sender<WriteResult>>,
}

/// Marks a request that may soon submit an event, so that other requests can wait for it.
pub struct BatchReservation {
    queue: Arc<EventQueue>,
    receiver: watch::Receiver<()>,
}

impl BatchReservation {
    /// Releases this reservation, and waits up to `BATCH_TIMEOUT` until all others are released. The wait is worthwhile
    /// because the cost of each write is proportional to the Run's number of imports.
    pub async fn wait_for_batch(self) {
        let Self { queue, receiver } = self;
        drop(receiver);
        let _ = tokio::time::timeout(BATCH_TIMEOUT, queue.reservations.closed()).await;
    }
}

impl EventQueue {
    /// Returns a receiver for the result of the write that includes `event`.
    fn push_event(&self, event: RunEvent) -> oneshot::Receiver<WriteResult> {
        let (result_sender, result_receiver) = oneshot::channel();

        let mut pending_events = self.pending_events.lock();
        pending_events.events.push(event);
        pending_events.result_senders.push(result_sender);
        result_receiver
    }

    fn take_pending_events(&self) -> PendingEvents {
        std::mem::take(&mut self.pending_events.lock())
    }
}

impl StatusBatcher {
    pub fn reserve_slot(&self, caller: &AuthorizedPod) -> BatchReservation {
        self.reserve_slot_for_pod(&caller.identity.pod_uid)
    }

    fn reserve_slot_for_pod(&self, pod_uid: &str) -> BatchReservation {
        let queue = self.get_or_create_queue(pod_uid);
        let receiver = queue.reservations.subscribe();
        BatchReservation { queue, receiver }
    }

    /// Applies `event` to the status of the caller's Run, and returns the new status.
    pub async fn submit_event(&self, operator: &Operator, caller: &AuthorizedPod, event: RunEvent) -> WriteResult {
        let queue = self.get_or_create_queue(&caller.identity.pod_uid);
        let mut result_receiver = queue.push_event(event);

        // The previous holder of the lock may have written `event` already.
        let mut last_written_run = queue.last_written_run.lock().await;
        if let Ok(result) = result_receiver.try_recv() {
            return result;
        }

        let PendingEvents { events, result_senders } = queue.take_pending_events();
        let result = match write_events(operator, caller, last_written_run.take(), &events).await {
            Ok(run) => {
                let status = run.status.clone().unwrap_or_default();
                *last_written_run = Some(run);
                Ok(Arc::new(status))
            }
            Err(failure) => Err(failure),
        };

        for result_sender in result_senders {
            let _ = result_sender.send(result.clone());
        }
        result
    }

    fn get_or_create_queue(&self, pod_uid: &str) -> Arc<EventQueue> {
        let mut queues = self.queues_by_pod_uid.lock();
        if let Some(queue) = queues.get(pod_uid).and_then(Weak::upgrade) {
            return queue;
        }

        let queue = Arc::default();
        queues.retain(|_, other_queue| other_queue.strong_count() > 0);
        queues.insert(pod_uid.into(), Arc::downgrade(&queue));
        queue
    }
}

/// Applies `events` to the Run's status. After a conflict, reads the Run again and retries.
async fn write_events(
    operator: &Operator,
    caller: &AuthorizedPod,
    last_written_run: Option<Run>,
    events: &[RunEvent],
) -> Result<Run, Failure> {
    let mut run = last_written_run.unwrap_or_else(|| caller.run.clone());
    loop {
        match apply_events(operator, run, events).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            result => return result.map_err(to_unavailable_failure),
        }

        run = get_latest_run(operator, &caller.run).await?;
        auth::authorize_pod_for_run(&run, &caller.identity)?;
    }
}

/// Fails if `run` has been deleted, even if a newer Run has the same name.
async fn get_latest_run(operator: &Operator, run: &Run) -> Result<Run, Failure> {
    let name = run.name_any();
    let api = operator.get_namespaced_api::<Run>(run);

    match client::get_compact(&api, &name).await.map_err(to_unavailable_failure)? {
        Some(latest_run) if latest_run.uid() == run.uid() => Ok(latest_run),
        _ => Err(Reason::AccessDenied.with_message(format!("Run {name} has been deleted"))),
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn wait_for_batch_waits_for_other_reservation_of_same_pod() {
        let batcher = StatusBatcher::default();
        let other_reservation = batcher.reserve_slot_for_pod("pod");

        let mut wait = pin!(batcher.reserve_slot_for_pod("pod").wait_for_batch());
        assert!(poll!(&mut wait).is_pending());

        drop(other_reservation);
        assert!(poll!(&mut wait).is_ready());
    }

    #[tokio::test]
    async fn wait_for_batch_ignores_reservation_of_other_pod() {
        let batcher = StatusBatcher::default();
        let _other_reservation = batcher.reserve_slot_for_pod("other");

        let mut wait = pin!(batcher.reserve_slot_for_pod("pod").wait_for_batch());
        assert!(poll!(&mut wait).is_ready());
    }
}
