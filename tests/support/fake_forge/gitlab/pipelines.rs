//! The GitLab endpoints for pipeline jobs, trigger jobs, job logs and commit statuses.

use serde_json::{Value, json};

use super::{errors::build_not_found_response, pagination::paginate_array};
use crate::support::fake_forge::{
    ci::{Check, RunRecord},
    forge::CheckOutcome,
    records::{PullRequestRecord, REPO_FULL_NAME, REPO_ID},
    request::ApiRequest,
    response::{ApiResponse, ApiResult},
    state::ForgeState,
};

/// Lists the jobs of a pipeline, newest first.
pub fn list_pipeline_jobs(state: &ForgeState, request: &ApiRequest, pipeline_id: &str) -> ApiResult {
    let run = state.find_run(pipeline_id).ok_or_else(build_not_found_response)?;
    let jobs = state.list_jobs(run).iter().rev().map(|job| render_job(state, run, job)).collect();
    Ok(paginate_array(state, request, jobs))
}

/// Lists the trigger jobs of a pipeline. Each has passed, regardless of its child pipeline.
pub fn list_pipeline_bridges(state: &ForgeState, request: &ApiRequest, pipeline_id: &str) -> ApiResult {
    let run = state.find_run(pipeline_id).ok_or_else(build_not_found_response)?;
    let render_bridge = |child: &RunRecord| {
        json!({
            "id": child.id,
            "name": child.workflow,
            "status": "success",
            "allow_failure": false,
            "downstream_pipeline": render_pipeline(state, child),
        })
    };

    let bridges = state.runs.iter().filter(|child| child.parent_id == Some(run.id)).map(render_bridge).collect();
    Ok(paginate_array(state, request, bridges))
}

/// Lists the statuses of `commit`. As on GitLab, the list includes the jobs of all pipelines that ran on the commit.
pub fn list_commit_statuses(state: &ForgeState, request: &ApiRequest, commit: &str) -> ApiResponse {
    let mut statuses = Vec::new();
    for check in state.list_checks(commit) {
        let run = state.find_run(&check.run_id.unwrap().to_string()).unwrap();
        if run.merge_commit.is_none() {
            statuses.push(render_commit_status(run, check));
        }
    }
    paginate_array(state, request, statuses)
}

/// Returns the log of a job, which the GitLab API calls a trace.
pub fn get_job_trace(state: &ForgeState, job_id: &str) -> ApiResult {
    let log = state.find_job(job_id).and_then(|job| job.log.clone()).ok_or_else(build_not_found_response)?;
    Ok(ApiResponse::new(200, "text/plain", log))
}

/// Renders the newest pipeline of `merge_request`. It is that of an earlier commit until the head commit has one.
pub fn render_head_pipeline(state: &ForgeState, merge_request: &PullRequestRecord) -> Option<Value> {
    let was_head =
        |commit: &String| *commit == merge_request.head_commit || merge_request.earlier_head_commits.contains(commit);
    let run = state.runs.iter().rfind(|run| run.parent_id.is_none() && was_head(&run.commit))?;
    Some(render_pipeline(state, run))
}

fn render_pipeline(state: &ForgeState, run: &RunRecord) -> Value {
    json!({
        "id": run.id,
        "project_id": REPO_ID,
        "sha": run.merge_commit.as_ref().unwrap_or(&run.commit),
        "ref": get_pipeline_ref(run),
        "status": format_job_status(state.get_run_outcome(run)),
        "web_url": format!("{}/{REPO_FULL_NAME}/-/pipelines/{}", state.origin, run.id),
    })
}

fn get_pipeline_ref(run: &RunRecord) -> &'static str {
    if run.merge_commit.is_some() { "refs/merge-requests/1/merge" } else { "refs/merge-requests/1/head" }
}

fn render_job(state: &ForgeState, run: &RunRecord, job: &Check) -> Value {
    // The unfinished jobs of a blocked pipeline have not started.
    let is_waiting = job.outcome == CheckOutcome::Pending && run.outcome == Some(CheckOutcome::Blocked);

    json!({
        "id": job.id,
        "name": job.name,
        "stage": "test",
        "status": if is_waiting { "created" } else { format_job_status(job.outcome) },
        "allow_failure": false,
        "web_url": format!("{}/{REPO_FULL_NAME}/-/jobs/{}", state.origin, job.id),
    })
}

fn render_commit_status(run: &RunRecord, check: &Check) -> Value {
    json!({
        "id": check.id,
        "name": check.name,
        "sha": check.commit,
        "ref": get_pipeline_ref(run),
        "status": format_job_status(check.outcome),
        "allow_failure": false,
        "description": null,
        "target_url": null,
        "pipeline_id": run.id,
    })
}

fn format_job_status(outcome: CheckOutcome) -> &'static str {
    match outcome {
        CheckOutcome::Passed => "success",
        CheckOutcome::Failed => "failed",
        CheckOutcome::Pending => "running",
        CheckOutcome::Blocked => "manual",
    }
}
