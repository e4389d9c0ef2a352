//! The GitHub endpoints for check runs, commit statuses, and the workflow runs, jobs and logs of GitHub Actions.

use serde_json::{Value, json};

use super::{errors::build_not_found_response, pagination::paginate_with_total_count, render::merge_objects};
use crate::support::fake_forge::{
    ci::{Check, RunRecord, aggregate_outcomes},
    forge::CheckOutcome,
    records::REPO_FULL_NAME,
    request::ApiRequest,
    response::{ApiResponse, ApiResult},
    state::ForgeState,
};

/// The `sig` parameter in the URL of a job log, which the log host requires.
pub const LOG_SIGNATURE: &str = "signed";

/// Lists the check runs of `commit`, newest first. As on GitHub, they include those of superseded runs.
pub fn list_check_runs(state: &ForgeState, request: &ApiRequest, commit: &str) -> ApiResponse {
    let mut jobs = state.list_checks(commit);
    jobs.retain(|check| check.is_ci_job() && request.matches_filter("check_name", &check.name));

    let check_runs = jobs.iter().rev().map(|job| render_check_run(state, job)).collect();
    paginate_with_total_count(state, request, "check_runs", check_runs, json!({}))
}

/// Returns the combined status of `commit`. As on GitHub, its state is `pending` if the commit has no statuses.
pub fn get_combined_status(state: &ForgeState, request: &ApiRequest, commit: &str) -> ApiResponse {
    let mut checks = state.list_checks(commit);
    checks.retain(|check| !check.is_ci_job());
    let outcome = if checks.is_empty() { CheckOutcome::Pending } else { aggregate_outcomes(&checks) };

    let statuses = checks.into_iter().map(render_commit_status).collect();
    let extra_fields = json!({"state": outcome.as_commit_status(), "sha": commit});
    paginate_with_total_count(state, request, "statuses", statuses, extra_fields)
}

/// Routes a `GET` request for `/actions/{path}`.
pub fn route_actions_request(state: &ForgeState, request: &ApiRequest, path: &[&str]) -> ApiResult {
    match path {
        ["runs"] => Ok(list_workflow_runs(state, request)),
        ["runs", run_id, "jobs"] => list_jobs(state, request, run_id),
        ["jobs", job_id, "logs"] => redirect_to_job_log(state, job_id),
        _ => Err(build_not_found_response()),
    }
}

fn list_workflow_runs(state: &ForgeState, request: &ApiRequest) -> ApiResponse {
    let runs = state.runs.iter().rev().filter(|run| request.matches_filter("head_sha", &run.commit));
    let workflow_runs = runs.map(|run| render_workflow_run(state, run)).collect();
    paginate_with_total_count(state, request, "workflow_runs", workflow_runs, json!({}))
}

fn list_jobs(state: &ForgeState, request: &ApiRequest, run_id: &str) -> ApiResult {
    let run = state.find_run(run_id).ok_or_else(build_not_found_response)?;
    let run_fields = json!({"run_id": run.id, "workflow_name": run.workflow, "steps": []});

    let jobs = state.list_jobs(run).into_iter();
    let jobs = jobs.map(|job| merge_objects(render_common_job_fields(state, job), run_fields.clone())).collect();
    Ok(paginate_with_total_count(state, request, "jobs", jobs, json!({})))
}

/// A job has no log until it has finished.
fn redirect_to_job_log(state: &ForgeState, job_id: &str) -> ApiResult {
    if state.find_job(job_id).is_none_or(|job| job.outcome == CheckOutcome::Pending) {
        return Err(build_not_found_response());
    }

    let location = format!("{}/logs/{job_id}?sig={LOG_SIGNATURE}", state.log_origin);
    Ok(ApiResponse::new(302, "text/html", "").with_header("location", location))
}

/// The check suite of a run has the run's ID.
fn render_workflow_run(state: &ForgeState, run: &RunRecord) -> Value {
    let first_run_of_workflow = state.runs.iter().find(|other| other.workflow == run.workflow).unwrap();
    let fields = json!({
        "id": run.id,
        "name": run.workflow,
        "workflow_id": first_run_of_workflow.id,
        "check_suite_id": run.id,
        "run_attempt": 1,
        "event": "pull_request",
        "head_sha": run.commit,
        "html_url": build_workflow_run_url(state, run.id),
    });
    merge_objects(fields, render_status_and_conclusion(state.get_run_outcome(run)))
}

fn render_check_run(state: &ForgeState, job: &Check) -> Value {
    let common_fields = render_common_job_fields(state, job);
    let fields = json!({
        "details_url": common_fields["html_url"],
        "check_suite": {"id": job.run_id},
        "app": {"slug": "github-actions", "name": "GitHub Actions"},
        "output": {"title": null, "summary": null, "text": null, "annotations_count": 0},
    });
    merge_objects(common_fields, fields)
}

/// Renders the fields that a job and its check run have in common, which include the ID.
fn render_common_job_fields(state: &ForgeState, job: &Check) -> Value {
    let url = format!("{}/job/{}", build_workflow_run_url(state, job.run_id.unwrap()), job.id);
    let fields = json!({"id": job.id, "name": job.name, "head_sha": job.commit, "html_url": url});
    merge_objects(fields, render_status_and_conclusion(job.outcome))
}

fn render_commit_status(check: &Check) -> Value {
    json!({
        "id": check.id,
        "context": check.name,
        "state": check.outcome.as_commit_status(),
        "description": null,
        "target_url": null,
    })
}

fn render_status_and_conclusion(outcome: CheckOutcome) -> Value {
    match outcome {
        CheckOutcome::Pending => json!({"status": "in_progress", "conclusion": null}),
        CheckOutcome::Blocked => json!({"status": "completed", "conclusion": "action_required"}),
        CheckOutcome::Passed | CheckOutcome::Failed => {
            json!({"status": "completed", "conclusion": outcome.as_commit_status()})
        }
    }
}

fn build_workflow_run_url(state: &ForgeState, run_id: u64) -> String {
    format!("{}/{REPO_FULL_NAME}/actions/runs/{run_id}", state.origin)
}
