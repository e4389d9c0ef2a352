//! Watches a Run in a background task, and holds its latest status.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use kube::ResourceExt;
use tokio::sync::watch;

use crate::{
    api::{Run, RunStatus},
    cli::k8s::{Cluster, format_error_chain},
};

#[derive(Default)]
struct WatchState {
    /// `None` until the operator has written a status.
    status: Option<RunStatus>,
    /// The reason why the watch ended, after which `status` no longer changes.
    error_message: Option<String>,
}

#[derive(Clone)]
pub struct StatusWatch {
    receiver: watch::Receiver<WatchState>,
}

impl StatusWatch {
    pub fn spawn(cluster: &Cluster, run: &Run) -> Self {
        let (sender, receiver) = watch::channel(WatchState::default());
        let mut updates = Box::pin(cluster.watch(run));
        let name = run.name_any();

        tokio::spawn(async move {
            let error_message = loop {
                match updates.next().await {
                    Some(Ok(Some(run))) => {
                        sender.send_modify(|state| state.status = run.status.filter(RunStatus::is_observed));
                    }
                    Some(Ok(None)) | None => break format!("Run {name} was deleted"),
                    Some(Err(error)) => break format_error_chain(&error),
                }
            };
            sender.send_modify(|state| state.error_message = Some(error_message));
        });
        Self { receiver }
    }

    /// Returns the latest status, or the default status if the operator has written none.
    pub fn get_last_status(&self) -> RunStatus {
        self.receiver.borrow().status.clone().unwrap_or_default()
    }

    /// Returns false once the Run has been deleted or the watch has failed.
    pub fn is_active(&self) -> bool {
        self.receiver.borrow().error_message.is_none()
    }

    /// Returns true if the operator writes a status within `timeout`.
    pub async fn wait_for_first_status(&mut self, timeout: Duration) -> bool {
        let _ = tokio::time::timeout(timeout, self.receiver.wait_for(|state| state.status.is_some())).await;
        self.receiver.borrow().status.is_some()
    }

    /// Returns the first status that satisfies `predicate`. Fails if the watch ends before that.
    pub async fn wait_until(&mut self, mut predicate: impl FnMut(&RunStatus) -> bool) -> Result<RunStatus> {
        loop {
            match &*self.receiver.borrow_and_update() {
                WatchState { status: Some(status), .. } if predicate(status) => return Ok(status.clone()),
                WatchState { error_message: Some(message), .. } => bail!("{message}"),
                _ => {}
            }
            self.receiver.changed().await?;
        }
    }
}

/// Returns true if the workload has started, whether or not it is still running.
pub fn has_started(status: &RunStatus) -> bool {
    status.start_time.is_some() || status.exit_code.is_some()
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::api::Phase;

    /// Builds a watch that has ended, and whose last status is in `phase`.
    fn build_ended_watch(phase: Phase) -> StatusWatch {
        let status = Some(RunStatus { phase, ..RunStatus::default() });
        let (_, receiver) = watch::channel(WatchState { status, error_message: Some("Run fix was deleted".into()) });
        StatusWatch { receiver }
    }

    #[test]
    fn wait_until_returns_matching_status_of_deleted_run() {
        let mut watch = build_ended_watch(Phase::Succeeded);
        let result = watch.wait_until(|status| status.phase.has_stopped()).now_or_never().unwrap();
        assert_eq!(result.unwrap().phase, Phase::Succeeded);
    }

    #[test]
    fn wait_until_fails_if_watch_ended_without_match() {
        let mut watch = build_ended_watch(Phase::Running);
        let result = watch.wait_until(|status| status.phase.has_stopped()).now_or_never().unwrap();
        assert_eq!(result.unwrap_err().to_string(), "Run fix was deleted");
    }
}
