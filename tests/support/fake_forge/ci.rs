//! The CI runs and checks of a fake forge. A run is a workflow run on GitHub, and a pipeline on GitLab.

use axum::body::Bytes;

use super::{
    forge::{CheckOutcome, ForgeKind},
    server::FakeForge,
    state::ForgeState,
};

pub struct RunRecord {
    pub id: u64,
    pub commit: String,
    pub workflow: String,
    /// Overrides the outcome that follows from the run's checks.
    pub outcome: Option<CheckOutcome>,
    /// On GitLab, the commit that a merged results pipeline runs on.
    pub merge_commit: Option<String>,
    /// On GitLab, the pipeline that triggered this child pipeline. Its trigger job is named `workflow`.
    pub parent_id: Option<u64>,
}

/// A job of GitHub Actions or GitLab CI, or a commit status from an external CI system.
pub struct Check {
    pub id: u64,
    pub commit: String,
    /// `None` for a commit status on GitHub.
    pub run_id: Option<u64>,
    pub name: String,
    pub outcome: CheckOutcome,
    /// The log of a CI job. `None` for a commit status.
    pub log: Option<Bytes>,
}

impl Check {
    pub fn is_ci_job(&self) -> bool {
        self.log.is_some()
    }
}

/// Returns the most severe outcome of `checks`, or `Passed` if there are none.
pub fn aggregate_outcomes(checks: &[&Check]) -> CheckOutcome {
    let outcomes = [CheckOutcome::Failed, CheckOutcome::Pending, CheckOutcome::Blocked];
    let most_severe = outcomes.into_iter().find(|outcome| checks.iter().any(|check| check.outcome == *outcome));
    most_severe.unwrap_or(CheckOutcome::Passed)
}

impl ForgeState {
    pub fn list_checks(&self, commit: &str) -> Vec<&Check> {
        self.checks.iter().filter(|check| check.commit == commit).collect()
    }

    pub fn find_run(&self, run_id: &str) -> Option<&RunRecord> {
        self.runs.iter().find(|run| run.id.to_string() == run_id)
    }

    pub fn list_jobs(&self, run: &RunRecord) -> Vec<&Check> {
        self.checks.iter().filter(|check| check.run_id == Some(run.id) && check.is_ci_job()).collect()
    }

    pub fn get_run_outcome(&self, run: &RunRecord) -> CheckOutcome {
        let checks: Vec<_> = self.checks.iter().filter(|check| check.run_id == Some(run.id)).collect();
        run.outcome.unwrap_or_else(|| aggregate_outcomes(&checks))
    }

    pub fn find_job(&self, job_id: &str) -> Option<&Check> {
        self.checks.iter().find(|check| check.id.to_string() == job_id && check.is_ci_job())
    }

    fn create_run(&mut self, commit: &str, workflow: &str, parent_id: Option<u64>) -> u64 {
        let id = self.allocate_id();
        let (commit, workflow) = (commit.into(), workflow.into());
        self.runs.push(RunRecord { id, commit, workflow, outcome: None, merge_commit: None, parent_id });
        id
    }

    fn get_or_create_run(&mut self, commit: &str) -> u64 {
        let latest_id = self.runs.iter().rfind(|run| run.commit == commit).map(|run| run.id);
        latest_id.unwrap_or_else(|| self.create_run(commit, "CI", None))
    }

    /// Adds a check, replacing any check of the same commit and run that has the same `name`.
    fn upsert_check(
        &mut self,
        commit: &str,
        run_id: Option<u64>,
        name: &str,
        outcome: CheckOutcome,
        log: Option<String>,
    ) {
        let id = self.allocate_id();
        self.checks.retain(|check| check.commit != commit || check.run_id != run_id || check.name != name);
        self.checks.push(Check {
            id,
            commit: commit.into(),
            run_id,
            name: name.into(),
            outcome,
            log: log.map(Into::into),
        });
    }

    /// On GitLab, an external status joins the commit's pipeline, or creates one.
    pub fn set_commit_status(&mut self, commit: &str, name: &str, outcome: CheckOutcome) {
        let run_id = (self.kind == ForgeKind::GitLab).then(|| self.get_or_create_run(commit));
        self.upsert_check(commit, run_id, name, outcome, None);
    }
}

impl FakeForge {
    /// Adds a job to the latest run of `commit`, which is created if necessary.
    pub fn add_ci_job(&self, commit: &str, name: &str, outcome: CheckOutcome, log: String) {
        let mut state = self.lock_state();
        let run_id = state.get_or_create_run(commit);
        state.upsert_check(commit, Some(run_id), name, outcome, Some(log));
    }

    /// Starts a run without jobs. It supersedes the commit's earlier runs of `workflow`, or on GitLab all of them.
    pub fn start_ci_run(&self, commit: &str, workflow: &str) -> CiRun<'_> {
        let id = self.lock_state().create_run(commit, workflow, None);
        CiRun { forge: self, id, commit: commit.into() }
    }
}

/// A handle with which a test changes a run.
pub struct CiRun<'a> {
    forge: &'a FakeForge,
    id: u64,
    commit: String,
}

impl CiRun<'_> {
    pub fn add_job(&self, name: &str, outcome: CheckOutcome, log: &str) -> &Self {
        self.forge.lock_state().upsert_check(&self.commit, Some(self.id), name, outcome, Some(log.into()));
        self
    }

    /// Sets the run's own outcome, regardless of its jobs.
    pub fn set_outcome(&self, outcome: CheckOutcome) {
        self.update_record(|run| run.outcome = Some(outcome));
    }

    /// Makes the pipeline run on a merge of its commit into `main`.
    pub fn use_merged_result(&self) -> &Self {
        let tree = format!("{}^{{tree}}", self.commit);
        let arguments = ["commit-tree", &tree, "-p", "main", "-p", &self.commit, "-m", "Merge"];
        let merge_commit = self.forge.lock_state().upstream.run_git(&arguments);

        self.update_record(|run| run.merge_commit = Some(merge_commit));
        self
    }

    /// Adds a trigger job that has passed, and returns its child pipeline.
    pub fn trigger_child_pipeline(&self, job_name: &str) -> Self {
        let id = self.forge.lock_state().create_run(&self.commit, job_name, Some(self.id));
        Self { forge: self.forge, id, commit: self.commit.clone() }
    }

    fn update_record(&self, update: impl FnOnce(&mut RunRecord)) {
        update(self.forge.lock_state().runs.iter_mut().find(|run| run.id == self.id).unwrap());
    }
}
