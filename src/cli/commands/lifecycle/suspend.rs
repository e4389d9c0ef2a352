//! `vitrine park` and `vitrine resume`: set a Run's `spec.suspend`, and wait for its phase to change.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{Phase, Run, RunStatus},
    cli::{
        k8s::Cluster,
        output::{self, format_failure_suffix},
        value_parsers::parse_timeout,
    },
    util::Name,
};

#[derive(clap::Args)]
pub struct SuspendArgs {
    /// Name of the Run
    run: Name,
    /// Time to wait for the Run's phase to change; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_timeout)]
    timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SuspendAction {
    Park,
    Resume,
}

impl SuspendAction {
    fn as_past_tense(self) -> &'static str {
        match self {
            Self::Park => "parked",
            Self::Resume => "resumed",
        }
    }

    fn has_succeeded(self, phase: Phase) -> bool {
        match self {
            Self::Park => phase == Phase::Suspended,
            // A resumed workload may already have finished.
            Self::Resume => phase != Phase::Suspended,
        }
    }
}

impl SuspendArgs {
    pub async fn run(self, cluster: &Cluster, action: SuspendAction) -> Result<()> {
        let name = &self.run;
        let run: Run = cluster.get(name).await?;
        ensure!(!run.get_phase().is_finished(), "Run {name} has ended, and cannot be {}", action.as_past_tense());
        ensure!(
            run.spec.get_volume_claim().is_some(),
            "Run {name} has no PersistentVolumeClaim, so its work would be lost with its pod; start Runs with --claim"
        );

        // The UID makes the patch fail if the Run has been replaced by another Run of the same name.
        let patch = json!({"metadata": {"uid": run.uid()}, "spec": {"suspend": action == SuspendAction::Park}});
        let patched_run: Run = cluster.merge_patch(name, patch).await?;

        if !self.timeout.is_zero() {
            self.wait_for_phase_change(cluster, &patched_run, action).await?;
        }
        output::print_resource_action::<Run>(name, action.as_past_tense())
    }

    async fn wait_for_phase_change(&self, cluster: &Cluster, patched_run: &Run, action: SuspendAction) -> Result<()> {
        let name = &self.run;
        let past_tense = action.as_past_tense();

        let result = cluster.wait_until(patched_run, self.timeout, |observed| match observed {
            Some(run) => get_reconciled_status(run, patched_run.metadata.generation).map(Some),
            None => Some(None),
        });
        let status = result
            .await?
            .with_context(|| {
                let status_command = cluster.format_command(format_args!("status {name}"));
                format!("Run {name} is not {past_tense} yet; see `{status_command}`")
            })?
            .with_context(|| format!("Run {name} was deleted"))?;

        let cause = format_failure_suffix(status.failure.as_ref());
        ensure!(action.has_succeeded(status.phase), "Run {name} is {}, and not {past_tense}{cause}", status.phase);
        Ok(())
    }
}

/// Returns the status once it is at least at `generation`, and its phase matches `spec.suspend` or is final.
fn get_reconciled_status(run: Run, generation: Option<i64>) -> Option<RunStatus> {
    let desired_phase = if run.spec.suspend { Phase::Suspended } else { Phase::Running };
    let status = run.status.filter(|status| status.observed_generation >= generation)?;

    (status.phase == desired_phase || status.phase.is_finished()).then_some(status)
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    /// Returns true if a Run with `spec.suspend` at generation 2 counts as reconciled in `phase`.
    fn is_reconciled(phase: &str, observed_generation: i64) -> bool {
        let spec = json!({"repoRef": {"name": "app"}, "template": {}, "suspend": true});
        let mut run = Run::new("fix", from_value(spec).unwrap());
        run.status = from_value(json!({"phase": phase, "observedGeneration": observed_generation})).unwrap();

        get_reconciled_status(run, Some(2)).is_some()
    }

    #[test]
    fn status_of_earlier_generation_is_not_reconciled() {
        assert!(!is_reconciled("Suspended", 1));
    }

    #[test]
    fn parking_run_is_reconciled_once_suspended_or_finished() {
        assert_eq!(["Running", "Suspended", "Failed"].map(|phase| is_reconciled(phase, 2)), [false, true, true]);
    }

    #[test]
    fn finished_run_counts_as_resumed_but_not_as_parked() {
        assert!(SuspendAction::Resume.has_succeeded(Phase::Succeeded));
        assert!(!SuspendAction::Park.has_succeeded(Phase::Succeeded));
    }
}
