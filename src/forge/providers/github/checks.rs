//! Combines GitHub's check runs, workflow runs and commit statuses into one list.
//!
//! GitHub keeps the check runs of a workflow run that a newer run has superseded. A workflow run that awaits approval,
//! or that failed at startup, has no check runs.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::permissions::{READ_ACTIONS, READ_CHECKS, READ_STATUSES};
use crate::{
    forge::{
        client::RepositoryClient,
        model::{CheckListResult, RawCheck, RawPullRequest},
        pagination::Page,
        providers::github_compat,
    },
    git::Commit,
    protocol::{CheckState, IssueState},
    remote::RestError,
};

const ACTIONS_APP_SLUG: &str = "github-actions";

/// The fields that check runs, workflow runs and jobs have in common.
#[derive(Clone, Deserialize)]
struct ExecutionJson {
    id: u64,
    name: Option<String>,
    status: Option<String>,
    /// `null` until the status is `completed`.
    conclusion: Option<String>,
    html_url: Option<String>,
}

impl ExecutionJson {
    fn into_check(self) -> RawCheck {
        let status = self.status.unwrap_or_default();
        let state = match self.conclusion.as_deref() {
            _ if status != "completed" => CheckState::Pending,
            Some("success") => CheckState::Passed,
            Some("neutral" | "skipped") => CheckState::Skipped,
            _ => CheckState::Failed,
        };

        let summary = self.conclusion.unwrap_or(status);
        let mut raw_check = RawCheck::new(self.name.unwrap_or_default(), state, summary, self.html_url);
        // A job has this status while a deployment awaits its review.
        raw_check.check.blocked = raw_check.check.summary == "waiting";
        raw_check
    }

    fn into_job_check(self) -> RawCheck {
        RawCheck { log_route: Some(format!("actions/jobs/{}/logs", self.id)), ..self.into_check() }
    }
}

#[derive(Deserialize)]
struct CheckRunJson {
    #[serde(flatten)]
    execution: ExecutionJson,
    #[serde(default)]
    check_suite: Value,
    /// The GitHub App that created the check run.
    #[serde(default)]
    app: Value,
    #[serde(default)]
    output: Value,
}

impl CheckRunJson {
    fn get_suite_id(&self) -> Option<u64> {
        self.check_suite["id"].as_u64()
    }

    fn into_check(self) -> RawCheck {
        // Only a check run of GitHub Actions has a log. Its id is the id of its job.
        let is_job = self.app["slug"] == ACTIONS_APP_SLUG;
        let mut raw_check = if is_job { self.execution.into_job_check() } else { self.execution.into_check() };

        if let Some(title) = self.output["title"].as_str() {
            raw_check.check.summary = title.into();
        }
        raw_check
    }
}

#[derive(Deserialize)]
struct WorkflowRunJson {
    #[serde(flatten)]
    execution: ExecutionJson,
    workflow_id: Option<u64>,
    #[serde(default)]
    event: String,
    head_branch: Option<String>,
    /// The start of the latest attempt.
    run_started_at: Option<String>,
    check_suite_id: Option<u64>,
}

impl WorkflowRunJson {
    fn is_superseded_by(&self, other: &Self) -> bool {
        let is_same_trigger =
            self.workflow_id == other.workflow_id && self.event == other.event && self.head_branch == other.head_branch;
        is_same_trigger && (&self.run_started_at, self.execution.id) < (&other.run_started_at, other.execution.id)
    }

    fn to_check(&self) -> RawCheck {
        let mut raw_check = self.execution.clone().into_check();
        if raw_check.check.summary == "action_required" {
            raw_check.check.state = CheckState::Pending;
            raw_check.check.blocked = true;
            raw_check.check.summary = "the workflow awaits a maintainer's approval".into();
        }
        raw_check
    }
}

/// A page of check runs, workflow runs or jobs.
#[derive(Deserialize)]
struct ExecutionPage<T> {
    #[serde(rename = "check_runs", alias = "workflow_runs", alias = "jobs")]
    items: Vec<T>,
}

impl<T> Page for ExecutionPage<T> {
    type Item = T;

    fn into_items(self) -> Vec<T> {
        self.items
    }
}

/// A workflow run that is not superseded, and its jobs.
struct WorkflowChecks<'a> {
    run: &'a WorkflowRunJson,
    jobs: Vec<RawCheck>,
}

pub fn list_checks(client: &RepositoryClient, pull_request: &RawPullRequest, commit: Commit) -> Vec<CheckListResult> {
    // The workflow runs are read first, so that no job that finishes meanwhile can hide an unfinished run.
    let runs =
        client.list_items::<ExecutionPage<WorkflowRunJson>>(&format!("actions/runs?head_sha={commit}"), READ_ACTIONS);
    let check_runs =
        client.list_items::<ExecutionPage<CheckRunJson>>(&format!("commits/{commit}/check-runs"), READ_CHECKS);
    let statuses = github_compat::list_commit_statuses(client, commit, READ_STATUSES);

    let conflict_check = runs.as_deref().ok().and_then(|runs| build_conflict_check(pull_request, runs));
    let (mut workflow_result, check_run_result) = match (runs, check_runs) {
        (Ok(runs), Ok(mut check_runs)) => {
            let workflows = take_workflow_jobs(&runs, &mut check_runs);
            (Ok(flatten_workflows(workflows)), Ok(select_latest_check_runs(check_runs)))
        }
        // A fine-grained token cannot be granted access to check runs, but it can list the jobs of GitHub Actions.
        (Ok(runs), Err(error)) => (fetch_workflow_jobs(client, &runs).map(flatten_workflows), Err(error)),
        (Err(error), check_runs) => (Err(error), check_runs.map(select_latest_check_runs)),
    };
    if let Ok(checks) = &mut workflow_result {
        checks.extend(conflict_check);
    }

    vec![
        CheckListResult { description: "check runs", result: check_run_result },
        CheckListResult { description: "commit statuses", result: statuses },
        CheckListResult { description: "workflow runs", result: workflow_result },
    ]
}

/// GitHub starts no `pull_request` workflow while the pull request has a merge conflict.
fn build_conflict_check(pull_request: &RawPullRequest, runs: &[WorkflowRunJson]) -> Option<RawCheck> {
    let is_open = pull_request.pull_request.summary.state == IssueState::Open;
    if !is_open || !pull_request.has_conflicts || runs.iter().any(|run| run.event == "pull_request") {
        return None;
    }

    let summary = "pull_request workflows do not start until it is resolved; run `vitrine pull-base`".into();
    let mut raw_check = RawCheck::new("merge conflict".into(), CheckState::Pending, summary, None);
    raw_check.check.blocked = true;
    Some(raw_check)
}

/// Returns the most recently started run for each workflow, event and branch.
fn iter_current_runs(runs: &[WorkflowRunJson]) -> impl Iterator<Item = &WorkflowRunJson> {
    runs.iter().filter(move |run| !runs.iter().any(|other| run.is_superseded_by(other)))
}

/// Removes the jobs of all `runs` from `check_runs`, and returns those of the runs that are not superseded.
fn take_workflow_jobs<'a>(runs: &'a [WorkflowRunJson], check_runs: &mut Vec<CheckRunJson>) -> Vec<WorkflowChecks<'a>> {
    let mut jobs_by_run_id: HashMap<u64, Vec<RawCheck>> = HashMap::new();
    for run in runs.iter().filter(|run| run.check_suite_id.is_some()) {
        let jobs = check_runs.extract_if(.., |check_run| check_run.get_suite_id() == run.check_suite_id);
        jobs_by_run_id.insert(run.execution.id, jobs.map(CheckRunJson::into_check).collect());
    }

    iter_current_runs(runs)
        .map(|run| WorkflowChecks { run, jobs: jobs_by_run_id.remove(&run.execution.id).unwrap_or_default() })
        .collect()
}

fn fetch_workflow_jobs<'a>(
    client: &RepositoryClient,
    runs: &'a [WorkflowRunJson],
) -> Result<Vec<WorkflowChecks<'a>>, RestError> {
    let mut workflows = Vec::new();
    for run in iter_current_runs(runs) {
        let route = format!("actions/runs/{}/jobs", run.execution.id);
        let jobs = client.list_items::<ExecutionPage<ExecutionJson>>(&route, READ_ACTIONS)?;
        workflows.push(WorkflowChecks { run, jobs: jobs.into_iter().map(ExecutionJson::into_job_check).collect() });
    }
    Ok(workflows)
}

/// Returns all jobs, and each run whose state its jobs do not show. Jobs that have the same name are renamed to
/// `WORKFLOW / JOB (EVENT)`, so that `vitrine pr log` can select each one.
fn flatten_workflows(workflows: Vec<WorkflowChecks>) -> Vec<RawCheck> {
    let mut name_counts: HashMap<String, usize> = HashMap::new();
    for job in workflows.iter().flat_map(|workflow| &workflow.jobs) {
        *name_counts.entry(job.check.name.clone()).or_default() += 1;
    }

    let mut checks = Vec::new();
    for WorkflowChecks { run, mut jobs } in workflows {
        let run_check = run.to_check();
        for RawCheck { check, .. } in &mut jobs {
            if name_counts[&check.name] > 1 {
                check.name = format!("{} / {} ({})", run_check.check.name, check.name, run.event);
            }
        }

        if run_check.has_state_missing_from(&jobs) {
            checks.push(run_check);
        }
        checks.extend(jobs);
    }
    checks
}

/// Returns `check_runs`, except those that the same App has repeated in a later check suite.
fn select_latest_check_runs(check_runs: Vec<CheckRunJson>) -> Vec<RawCheck> {
    let get_key = |check_run: &CheckRunJson| (check_run.app["slug"].to_string(), check_run.execution.name.clone());

    let mut latest_suite_ids = HashMap::new();
    for check_run in &check_runs {
        let latest_suite_id = latest_suite_ids.entry(get_key(check_run)).or_insert(None);
        *latest_suite_id = check_run.get_suite_id().max(*latest_suite_id);
    }

    check_runs
        .into_iter()
        .filter(|check_run| latest_suite_ids[&get_key(check_run)] == check_run.get_suite_id())
        .map(CheckRunJson::into_check)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn parse_check_run(app_slug: &str, suite_id: u64, title: Option<&str>) -> CheckRunJson {
        let check_run = json!({
            "id": 7, "name": "unit", "status": "completed", "conclusion": "failure",
            "app": {"slug": app_slug}, "check_suite": {"id": suite_id}, "output": {"title": title},
        });
        from_value(check_run).unwrap()
    }

    #[test]
    fn state_follows_status_and_conclusion() {
        for (status, conclusion, expected) in [
            ("in_progress", None, CheckState::Pending),
            ("completed", Some("success"), CheckState::Passed),
            ("completed", Some("neutral"), CheckState::Skipped),
            ("completed", Some("timed_out"), CheckState::Failed),
            ("completed", None, CheckState::Failed),
        ] {
            let job: ExecutionJson = from_value(json!({"id": 1, "status": status, "conclusion": conclusion})).unwrap();
            assert_eq!(job.into_check().check.state, expected, "{status} {conclusion:?}");
        }
    }

    #[test]
    fn only_github_actions_check_run_has_log_route() {
        let log_routes =
            [ACTIONS_APP_SLUG, "other-ci"].map(|slug| parse_check_run(slug, 1, None).into_check().log_route);
        assert_eq!(log_routes, [Some("actions/jobs/7/logs".into()), None]);
    }

    #[test]
    fn check_run_summary_prefers_output_title_to_conclusion() {
        let summaries =
            [Some("2 failed"), None].map(|title| parse_check_run("ci", 1, title).into_check().check.summary);
        assert_eq!(summaries, ["2 failed", "failure"]);
    }

    #[test]
    fn rerun_supersedes_newer_run_of_same_branch_only() {
        let runs = [(10, "fix", "12:00"), (11, "fix", "11:00"), (12, "other", "10:00")].map(|(id, branch, time)| {
            from_value(
                json!({"id": id, "workflow_id": 1, "event": "push", "head_branch": branch, "run_started_at": time}),
            )
            .unwrap()
        });

        assert_eq!(iter_current_runs(&runs).map(|run| run.execution.id).collect::<Vec<_>>(), [10, 12]);
    }

    #[test]
    fn check_run_is_superseded_only_by_same_app() {
        let check_runs = [("ci", 2, "new"), ("ci", 1, "old"), ("other-ci", 1, "other")]
            .map(|(slug, suite_id, title)| parse_check_run(slug, suite_id, Some(title)));

        let summaries: Vec<_> =
            select_latest_check_runs(check_runs.into()).into_iter().map(|raw_check| raw_check.check.summary).collect();
        assert_eq!(summaries, ["new", "other"]);
    }
}
