//! Creates a Run on a cluster and follows it: shows the launch, streams the output, and derives the exit code.

use std::{pin::pin, time::Duration};

use anyhow::{Result, bail};
use kube::ResourceExt;

use super::{
    cleanup::clean_up_run,
    container_io::stream_container_io,
    exit_code::EXIT_CODE_NOT_STARTED,
    flags::RunArgs,
    followed_run::FollowedRun,
    progress::{MultiRunProgress, RunProgress, with_progress_hidden},
    status_watch::{StatusWatch, has_started},
};
use crate::{
    api::{Phase, Run, RunStatus},
    cli::{
        k8s::{Cluster, Container, format_error_chain},
        output::{self, format_failure, format_failure_suffix, print_note},
        run_locator::get_first_container_name,
        runtime::listen_for_signals,
    },
    error::{FailureOrigin, Reason},
};

/// The maximum time to wait for the operator to write a Run's first status.
const MAX_FIRST_STATUS_TIMEOUT: Duration = Duration::from_secs(120);

pub struct RunResult {
    pub exit_code: u8,
    /// The last status that was observed before the cleanup.
    pub status: RunStatus,
}

/// Creates `run`, and follows it until it stops or a signal is received.
/// With `multi_progress`, the workload's output is printed only if the Run fails, and then all at once.
pub async fn create_and_follow(
    cluster: &Cluster,
    run: &Run,
    args: &RunArgs,
    multi_progress: Option<&MultiRunProgress>,
) -> Result<RunResult> {
    let mut signal = pin!(listen_for_signals()?);
    let name = run.name_any();

    let run = tokio::select! {
        result = cluster.create(run) => result?,
        exit_code = &mut signal => {
            let status_command = cluster.format_command(format_args!("status {name}"));
            print_note(format_args!("Run {name} may have been created; see `{status_command}`"));
            return Ok(RunResult { exit_code, status: RunStatus::default() });
        }
    };
    let status_watch = StatusWatch::spawn(cluster, &run);
    let mut followed_run = FollowedRun { cluster, args, run, name, status_watch, multi_progress };

    let follow_result = tokio::select! {
        result = followed_run.follow_until_exit() => result,
        exit_code = &mut signal => Ok(exit_code),
    };
    let status = followed_run.status_watch.get_last_status();

    // The cleanup also runs if following failed. Another signal aborts the cleanup.
    tokio::select! {
        result = clean_up_run(&mut followed_run) => result?,
        _ = listen_for_signals()? => bail!("interrupted before Run {} was deleted", followed_run.name),
    }
    Ok(RunResult { exit_code: follow_result?, status })
}

impl FollowedRun<'_> {
    /// Returns the exit code for the command.
    async fn follow_until_exit(&mut self) -> Result<u8> {
        let mut progress = RunProgress::new(&self.name, self.args, self.multi_progress);
        let mut status = self.wait_for_launch(&mut progress).await?;

        let is_multi_run = self.multi_progress.is_some();
        if is_multi_run && has_started(&status) {
            let final_status = self.status_watch.wait_until(|status| {
                progress.show_status(status);
                status.phase.has_stopped()
            });
            status = final_status.await?;
        }
        drop(progress);

        if is_multi_run && status.phase == Phase::Succeeded {
            return Ok(0);
        }
        with_progress_hidden(self.multi_progress, self.print_output_until_exit(status)).await
    }

    /// Waits until the workload has started, the Run has stopped, or the launch needs user action.
    async fn wait_for_launch(&mut self, progress: &mut RunProgress) -> Result<RunStatus> {
        let should_keep_waiting = self.args.cluster.keep_waiting;
        progress.show_status(&RunStatus::default());

        let timeout = self.run.spec.get_start_timeout().min(MAX_FIRST_STATUS_TIMEOUT);
        let mut first_status_watch = self.status_watch.clone();
        let launch_status = self.status_watch.wait_until(|status| {
            progress.show_status(status);
            has_started(status) || status.phase.has_stopped() || (needs_user_action(status) && !should_keep_waiting)
        });

        tokio::select! {
            result = launch_status => result,
            false = first_status_watch.wait_for_first_status(timeout), if !should_keep_waiting => bail!(
                "Run {} has no status after {} s; is the operator running, and watching this namespace?",
                self.name,
                timeout.as_secs()
            ),
        }
    }

    async fn print_output_until_exit(&mut self, status: RunStatus) -> Result<u8> {
        if !has_started(&status) {
            let state =
                if status.phase.is_finished() { status.phase.to_string().to_lowercase() } else { "blocked".into() };
            let cause = status.failure.as_ref().map_or_default(format_failure);
            output::print_error(format_args!("Run {} is {state}: {cause}", self.name));
            return Ok(EXIT_CODE_NOT_STARTED);
        }

        if let Some(pod_name) = status.pod_name {
            self.print_workload_output(pod_name).await?;
        }
        let final_status = self.status_watch.wait_until(|status| status.phase.has_stopped()).await?;
        self.report_final_status(&final_status)
    }

    async fn print_workload_output(&self, pod_name: String) -> Result<()> {
        if self.multi_progress.is_some() {
            output::print_line(format_args!("==> Run {} <==", self.name))?;
        }

        let container = Container { cluster: self.cluster, pod_name, name: get_first_container_name(&self.run).into() };
        let Err(error) = stream_container_io(&container, self.args).await else { return Ok(()) };

        // Without its attachment, a workload that reads stdin would wait forever.
        if self.args.stdin || error.is::<output::StdoutClosed>() {
            return Err(error);
        }
        // Other errors are not fatal, because the exit code can still be reported.
        print_note(format_args!("cannot show the workload's output: {}", format_error_chain(&error)));
        Ok(())
    }

    /// Prints the failure of a stopped Run, if any, and returns the exit code for the command.
    fn report_final_status(&self, status: &RunStatus) -> Result<u8> {
        match status.phase {
            Phase::Succeeded => return Ok(0),
            Phase::Suspended => bail!("Run {} was parked{}", self.name, format_failure_suffix(status.failure.as_ref())),
            _ => {}
        }

        let exit_code = status.exit_code.and_then(|exit_code| u8::try_from(exit_code).ok());
        if let Some(failure) = &status.failure {
            let is_implied_by_exit_code = failure.reason == Reason::WorkloadFailed && exit_code.is_some();
            if !(self.args.quiet && is_implied_by_exit_code) {
                output::print_error(format_args!("Run {} failed: {}", self.name, format_failure(failure)));
            }
        }
        // A failed Run must not exit with 0, even if its workload did.
        Ok(exit_code.unwrap_or(1).max(1))
    }
}

/// Returns true if the Run cannot start until someone fixes its configuration.
fn needs_user_action(status: &RunStatus) -> bool {
    let has_config_error = status.failure.as_ref().is_some_and(|failure| failure.origin == FailureOrigin::Config);
    status.phase == Phase::Blocked || has_config_error
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_starting_status(reason: Reason) -> RunStatus {
        RunStatus { phase: Phase::Starting, failure: Some(reason.with_message("failed")), ..RunStatus::default() }
    }

    #[test]
    fn blocked_run_needs_user_action() {
        assert!(needs_user_action(&RunStatus { phase: Phase::Blocked, ..RunStatus::default() }));
    }

    #[test]
    fn config_error_needs_user_action() {
        assert!(needs_user_action(&build_starting_status(Reason::ImagePullFailed)));
    }

    #[test]
    fn infrastructure_error_needs_no_user_action() {
        assert!(!needs_user_action(&build_starting_status(Reason::MountFailed)));
    }
}
