//! Supervises critical tasks, without which the operator would pass its health checks and do nothing. The operator
//! exits when any supervised task returns or panics.

use tokio::{sync::watch, task::AbortHandle};

#[derive(Default)]
pub struct TaskSupervisor {
    exited_task_name: watch::Sender<Option<&'static str>>,
}

impl TaskSupervisor {
    pub fn spawn(&self, name: &'static str, task: impl Future<Output: Send> + Send + 'static) -> AbortHandle {
        let join_handle = tokio::spawn(task);
        let abort_handle = join_handle.abort_handle();

        let exited_task_name = self.exited_task_name.clone();
        tokio::spawn(async move {
            let _ = join_handle.await;
            exited_task_name.send_replace(Some(name));
        });
        abort_handle
    }

    /// Waits until a supervised task has exited, and returns the task's name.
    pub async fn wait_for_task_exit(&self) -> &'static str {
        let mut receiver = self.exited_task_name.subscribe();
        let task_name = receiver.wait_for(Option::is_some).await;
        task_name.ok().and_then(|name| *name).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn wait_for_task_exit_returns_name_of_panicked_task() {
        let supervisor = TaskSupervisor::default();
        supervisor.spawn("healthy", std::future::pending::<()>());
        supervisor.spawn("faulty", async { "x".parse::<u8>().unwrap() });

        assert_eq!(supervisor.wait_for_task_exit().await, "faulty");
    }

    #[tokio::test]
    async fn wait_for_task_exit_returns_name_of_completed_task() {
        let supervisor = TaskSupervisor::default();
        supervisor.spawn("completed", async {});

        assert_eq!(supervisor.wait_for_task_exit().await, "completed");
    }
}
