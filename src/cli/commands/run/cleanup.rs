//! Deletes or retains a Run once `vitrine run` stops following it, and reports the Run's unpushed work.

use anyhow::{Context, Result};
use k8s_openapi::api::batch::v1::Job;

use super::{flags::ClusterArgs, followed_run::FollowedRun, progress::with_progress_hidden, status_watch::has_started};
use crate::{
    api::{ConditionStatus, Phase, RunStatus},
    cli::{k8s::Cluster, output::print_note},
    util::text::escape,
};

/// The status of a Run at the two points of the cleanup.
struct CleanupStatus {
    /// The status when the command stopped following the Run.
    initial: RunStatus,
    /// The status after the cleanup stopped the Run. Equal to `initial` if the cleanup did not stop the Run.
    current: RunStatus,
}

pub async fn clean_up_run(followed_run: &mut FollowedRun<'_>) -> Result<()> {
    let initial = followed_run.status_watch.get_last_status();
    let is_running = has_started(&initial) && !initial.phase.has_stopped() && followed_run.status_watch.is_active();
    let must_stop =
        is_running && should_delete(&initial, &followed_run.args.cluster) && followed_run.run.spec.should_keep_work();

    // The Run is stopped without holding the output lock, so that several Runs can stop concurrently.
    let current = if must_stop { followed_run.stop_run().await? } else { initial.clone() };

    let status = CleanupStatus { initial, current };
    with_progress_hidden(followed_run.multi_progress, followed_run.delete_or_retain_run(&status)).await
}

fn should_delete(status: &RunStatus, args: &ClusterArgs) -> bool {
    // The claim of a parked Run holds work that the user intends to resume.
    if status.phase == Phase::Suspended {
        return false;
    }

    // A Run that has not started is deleted even without `--rm`, so that it cannot start later, unattended.
    let may_start_later = !status.phase.has_stopped() && !has_started(status);
    args.rm || may_start_later
}

impl FollowedRun<'_> {
    /// Deletes the Run's Job, and waits for the final status, which reports any unpushed work.
    /// Deleting the Run directly would discard that work without a warning.
    async fn stop_run(&mut self) -> Result<RunStatus> {
        let name = &self.name;
        let message = format!("stopping Run {name}, to check for unpushed work");
        with_progress_hidden(self.multi_progress, async { print_note(message) }).await;

        delete_job(self.cluster, name)
            .await
            .with_context(|| format!("cannot stop Run {name}, which is still running"))?;
        self.status_watch.wait_until(|status| status.phase.has_stopped()).await
    }

    async fn delete_or_retain_run(&self, status: &CleanupStatus) -> Result<()> {
        if self.multi_progress.is_none()
            && let Some(pull_request) = &status.current.pull_request
        {
            print_note(format_args!("pull request: {}", escape(&pull_request.url)));
        }

        let is_retained = status.current.phase.has_stopped() && self.run.spec.is_retained(&status.current);
        if should_delete(&status.initial, &self.args.cluster) && !is_retained {
            self.cluster.delete(&self.run).await.with_context(|| format!("cannot delete Run {}", self.name))?;
            self.report_deletion(status);
        } else {
            self.report_retention(status);
        }
        Ok(())
    }

    fn report_deletion(&self, status: &CleanupStatus) {
        let name = &self.name;
        if let Some(work) = &status.current.unpushed_work
            && work.get_condition_status() == ConditionStatus::True
        {
            print_note(format_args!("Run {name} is deleted, together with {}", work.format_counts()));
        } else if !status.initial.phase.has_stopped() {
            let was_blocked = status.current.failure.is_some() && !has_started(&status.current);
            let hint = if was_blocked && !self.args.cluster.keep_waiting {
                "; with --keep-waiting it would start once the cause is fixed"
            } else {
                ""
            };
            print_note(format_args!("Run {name} is deleted{hint}"));
        }
    }

    fn report_retention(&self, status: &CleanupStatus) {
        let name = &self.name;
        if let Some(work) = &status.current.unpushed_work
            && work.get_condition_status() != ConditionStatus::False
        {
            print_note(format_args!("Run {name}: {}", work.describe(name)));
        }

        let delete_command = self.cluster.format_command(format_args!("delete {name}"));
        if should_delete(&status.initial, &self.args.cluster) {
            print_note(format_args!("Run {name} is kept because of unpushed work; delete it with `{delete_command}`"));
        } else if !status.initial.phase.has_stopped() && self.status_watch.is_active() {
            let logs_command = self.cluster.format_command(format_args!("logs -f {name}"));
            print_note(format_args!(
                "Run {name} is still running. Follow it with `{logs_command}`; stop it with `{delete_command}`"
            ));
        }
    }
}

async fn delete_job(cluster: &Cluster, name: &str) -> Result<()> {
    match cluster.build_api::<Job>().get_opt(name).await? {
        Some(job) => cluster.delete(&job).await,
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::cli::{commands::run::flags::RunArgs, test_args::parse_args};

    fn is_deleted(status: &RunStatus, flags: &str) -> bool {
        let args: RunArgs = parse_args(&format!("app --image busybox {flags}")).unwrap();
        should_delete(status, &args.cluster)
    }

    fn build_started_status(phase: Phase) -> RunStatus {
        RunStatus { phase, start_time: Some(Timestamp::UNIX_EPOCH), ..RunStatus::default() }
    }

    #[test]
    fn blocked_run_is_deleted_without_rm() {
        assert!(is_deleted(&RunStatus { phase: Phase::Blocked, ..RunStatus::default() }, ""));
    }

    #[test]
    fn refused_run_is_retained_without_rm() {
        assert!(!is_deleted(&RunStatus { phase: Phase::Refused, ..RunStatus::default() }, ""));
    }

    #[test]
    fn running_run_is_deleted_only_with_rm() {
        assert!(is_deleted(&build_started_status(Phase::Running), "--rm"));
        assert!(!is_deleted(&build_started_status(Phase::Running), ""));
    }

    #[test]
    fn parked_run_is_retained_with_rm() {
        assert!(!is_deleted(&build_started_status(Phase::Suspended), "--rm"));
    }
}
