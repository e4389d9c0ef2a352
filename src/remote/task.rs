//! Blocking tasks that count against a namespace's quota, and are cancelled when their caller stops waiting.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::context::RemoteContext;
use crate::{
    error::{Failure, Reason},
    util::fair_semaphore::Tenant,
};

#[derive(Clone)]
pub struct TaskContext {
    pub remote_context: Arc<RemoteContext>,
    pub tenant: Tenant,
    cancellation_token: CancellationToken,
}

impl TaskContext {
    /// Runs `job` on a blocking thread once `tenant` has a permit. Dropping the returned future cancels the task.
    pub async fn run_blocking<T: Send + 'static>(
        remote_context: &Arc<RemoteContext>,
        tenant: &Tenant,
        job: impl FnOnce(TaskContext) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let permit = remote_context.quotas.blocking_tasks.acquire(tenant, 1).await;
        let task = Self::new_uncancellable(remote_context, tenant);
        let _cancel_on_drop = task.cancellation_token.clone().drop_guard();

        let join_handle = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            job(task)
        });

        // gix panics on some invalid server responses. Such a panic must fail only this task.
        join_handle
            .await
            .unwrap_or_else(|_| Err(Reason::RemoteError.with_message("the remote operation stopped unexpectedly")))
    }

    /// Returns a context for work that runs on the caller's thread and is never cancelled.
    pub fn new_uncancellable(remote_context: &Arc<RemoteContext>, tenant: &Tenant) -> Self {
        Self {
            remote_context: remote_context.clone(),
            tenant: tenant.clone(),
            cancellation_token: CancellationToken::new(),
        }
    }

    pub fn check_cancelled(&self) -> Result<(), Failure> {
        if self.cancellation_token.is_cancelled() { Err(build_cancelled_error()) } else { Ok(()) }
    }

    /// Blocks until `future` completes. Fails if the task is cancelled first.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T, Failure> {
        let cancellable_future = self.cancellation_token.run_until_cancelled(future);
        self.remote_context.runtime.block_on(cancellable_future).ok_or_else(build_cancelled_error)
    }
}

fn build_cancelled_error() -> Failure {
    Reason::OperatorUnavailable.with_message("the task was cancelled because its caller stopped waiting")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::create_task;

    #[tokio::test]
    async fn run_blocking_reports_panic_as_remote_error() {
        let task = create_task();
        let result =
            TaskContext::run_blocking::<()>(&task.remote_context, &task.tenant, |_| panic!("invalid response")).await;

        assert_eq!(result.unwrap_err().reason, Reason::RemoteError);
    }

    #[tokio::test]
    async fn check_cancelled_fails_after_cancellation() {
        let task = create_task();
        assert!(task.check_cancelled().is_ok());

        task.cancellation_token.cancel();
        assert_eq!(task.check_cancelled().unwrap_err().reason, Reason::OperatorUnavailable);
    }
}
