//! Combines the jobs of a merge request's pipeline, its downstream pipelines and the commit's statuses into one list.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::permissions::API_SCOPE;
use crate::{
    forge::{
        client::RepositoryClient,
        model::{CheckListResult, Pipeline, RawCheck},
    },
    git::Commit,
    protocol::CheckState,
    remote::RestError,
};

/// Each pipeline needs two requests. Any further downstream pipeline is listed without its jobs.
const MAX_EXPANDED_PIPELINES: usize = 20;
const PIPELINE_CHECK_NAME: &str = "pipeline";

/// A job of a pipeline, a trigger job, or a commit status.
#[derive(Deserialize)]
struct JobJson {
    id: u64,
    name: String,
    status: String,
    allow_failure: Option<bool>,
    description: Option<String>,
    /// A job calls this field `web_url`, and a commit status calls it `target_url`.
    #[serde(alias = "target_url")]
    web_url: Option<String>,
    /// Only in a commit status.
    pipeline_id: Option<u64>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    /// Only in a trigger job.
    downstream_pipeline: Option<Pipeline>,
}

impl JobJson {
    fn to_check(&self) -> RawCheck {
        let mut raw_check = build_check(self.name.clone(), &self.status, self.web_url.clone());
        if self.allow_failure == Some(true) {
            make_optional(&mut raw_check);
        }
        if let Some(description) = &self.description {
            raw_check.check.summary = description.clone();
        }
        raw_check
    }
}

fn build_check(name: String, status: &str, url: Option<String>) -> RawCheck {
    let state = match status {
        "success" => CheckState::Passed,
        "failed" | "canceled" => CheckState::Failed,
        "skipped" => CheckState::Skipped,
        _ => CheckState::Pending,
    };

    let mut raw_check = RawCheck::new(name, state, status.into(), url);
    raw_check.check.blocked = status == "manual";
    raw_check
}

/// A job with `allow_failure` neither fails nor blocks its pipeline.
fn make_optional(RawCheck { check, .. }: &mut RawCheck) {
    if check.state == CheckState::Failed || check.blocked {
        check.state = CheckState::Skipped;
        check.blocked = false;
    }
}

pub fn list_checks(
    client: &RepositoryClient,
    head_pipeline: Option<&Pipeline>,
    commit: Commit,
) -> Vec<CheckListResult> {
    let mut reader = PipelineReader { client, job_names: HashSet::new(), expanded_count: 0 };
    let mut jobs = head_pipeline.map_or(Ok(Vec::new()), |pipeline| reader.list_head_checks(pipeline, commit));

    let route = format!("repository/commits/{commit}/statuses");
    let statuses = client.list_items::<Vec<JobJson>>(&route, API_SCOPE).map(|mut statuses| {
        statuses.retain(|status| !reader.job_names.contains(&status.name));
        select_current_statuses(&statuses, head_pipeline)
    });

    // An external status also decides the state of its pipeline, which then needs no check of its own.
    if let (Ok(jobs), Ok(statuses)) = (&mut jobs, &statuses) {
        jobs.retain(|job| {
            let is_pipeline = job.check.name == PIPELINE_CHECK_NAME && job.log_route.is_none();
            !is_pipeline || job.has_state_missing_from(statuses)
        });
    }

    vec![
        CheckListResult { description: "pipeline jobs", result: jobs },
        CheckListResult { description: "commit statuses", result: statuses },
    ]
}

struct PipelineReader<'a> {
    client: &'a RepositoryClient,
    /// The names of the listed jobs, which the commit's statuses repeat.
    job_names: HashSet<String>,
    expanded_count: usize,
}

impl PipelineReader<'_> {
    fn list_head_checks(&mut self, pipeline: &Pipeline, commit: Commit) -> Result<Vec<RawCheck>, RestError> {
        if !self.is_pipeline_of_commit(pipeline, commit)? {
            let summary = "the latest commit has no pipeline yet".into();
            return Ok(vec![RawCheck::new(PIPELINE_CHECK_NAME.into(), CheckState::Pending, summary, None)]);
        }

        self.list_pipeline_checks(pipeline, "")
    }

    /// A merged results pipeline runs on a merge of `commit` into the target branch.
    fn is_pipeline_of_commit(&self, pipeline: &Pipeline, commit: Commit) -> Result<bool, RestError> {
        #[derive(Deserialize)]
        struct CommitJson {
            parent_ids: Vec<String>,
        }

        let Some(pipeline_commit) = pipeline.sha.as_ref().and_then(|sha| sha.parse::<Commit>().ok()) else {
            return Ok(false);
        };
        if pipeline_commit == commit {
            return Ok(true);
        }

        let is_merged_result = pipeline
            .reference
            .as_ref()
            .is_some_and(|name| name.starts_with("refs/merge-requests/") && !name.ends_with("/head"));
        if !is_merged_result {
            return Ok(false);
        }

        let merge: Option<CommitJson> =
            self.client.get_optional(&format!("repository/commits/{pipeline_commit}"), API_SCOPE)?;
        Ok(merge.is_some_and(|merge| merge.parent_ids.contains(&commit.to_string())))
    }

    /// Lists the jobs of `pipeline`, with `name_prefix` before each name. Also lists the pipeline itself, if its jobs do
    /// not show its state.
    fn list_pipeline_checks(&mut self, pipeline: &Pipeline, name_prefix: &str) -> Result<Vec<RawCheck>, RestError> {
        let name = format!("{name_prefix}{PIPELINE_CHECK_NAME}");
        let pipeline_check = build_check(name, &pipeline.status, pipeline.web_url.clone());
        if pipeline.is_in_other_project || self.expanded_count == MAX_EXPANDED_PIPELINES {
            return Ok(vec![pipeline_check]);
        }
        self.expanded_count += 1;

        let mut checks = Vec::new();
        for job in self.list_jobs(pipeline, "jobs")? {
            let log_route = Some(format!("jobs/{}/trace", job.id));
            checks.push(RawCheck { log_route, ..build_job_check(&job, pipeline, name_prefix) });
        }

        // By default, a trigger job passes as soon as it has created its downstream pipeline.
        for mut trigger_job in self.list_jobs(pipeline, "bridges")? {
            checks.push(build_job_check(&trigger_job, pipeline, name_prefix));
            let Some(mut downstream) = trigger_job.downstream_pipeline.take() else { continue };
            downstream.is_in_other_project = downstream.project_id != pipeline.project_id;

            let mut downstream_checks =
                self.list_pipeline_checks(&downstream, &format!("{name_prefix}{} / ", trigger_job.name))?;
            if trigger_job.allow_failure == Some(true) {
                downstream_checks.iter_mut().for_each(make_optional);
            }
            checks.extend(downstream_checks);
        }

        if pipeline_check.has_state_missing_from(&checks) {
            checks.push(pipeline_check);
        }
        Ok(checks)
    }

    /// `collection` is `jobs`, or `bridges` for the trigger jobs.
    fn list_jobs(&mut self, pipeline: &Pipeline, collection: &str) -> Result<Vec<JobJson>, RestError> {
        let jobs =
            self.client.list_items::<Vec<JobJson>>(&format!("pipelines/{}/{collection}", pipeline.id), API_SCOPE)?;
        self.job_names.extend(jobs.iter().map(|job| job.name.clone()));
        Ok(jobs)
    }
}

fn build_job_check(job: &JobJson, pipeline: &Pipeline, name_prefix: &str) -> RawCheck {
    let mut raw_check = job.to_check();
    raw_check.check.name.insert_str(0, name_prefix);
    // The jobs after a blocking manual job wait for the same person.
    raw_check.check.blocked |= job.status == "created" && pipeline.status == "manual";
    raw_check
}

/// A commit's statuses come from all of its pipelines. Keeps the newest status of each name, and drops the jobs of each
/// pipeline that a newer pipeline on the same ref has superseded. Unlike a job, an external status has a URL.
fn select_current_statuses(statuses: &[JobJson], head_pipeline: Option<&Pipeline>) -> Vec<RawCheck> {
    let mut newest_pipeline_ids = HashMap::new();
    newest_pipeline_ids.extend(head_pipeline.map(|pipeline| (&pipeline.reference, Some(pipeline.id))));
    let mut newest_status_ids = HashMap::new();

    for status in statuses {
        let status_id = newest_status_ids.entry(&status.name).or_insert(status.id);
        *status_id = status.id.max(*status_id);

        if status.web_url.is_none() {
            let pipeline_id = newest_pipeline_ids.entry(&status.reference).or_insert(None);
            *pipeline_id = status.pipeline_id.max(*pipeline_id);
        }
    }

    let is_current = |status: &&JobJson| {
        let is_in_superseded_pipeline = status.web_url.is_none()
            && status.pipeline_id.is_some()
            && status.pipeline_id < newest_pipeline_ids[&status.reference];
        status.id == newest_status_ids[&status.name] && !is_in_superseded_pipeline
    };
    statuses.iter().filter(is_current).map(JobJson::to_check).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn job_state_follows_status_and_allow_failure() {
        for (status, allow_failure, expected) in [
            ("success", false, CheckState::Passed),
            ("failed", false, CheckState::Failed),
            ("failed", true, CheckState::Skipped),
            ("manual", false, CheckState::Pending),
            ("manual", true, CheckState::Skipped),
            ("running", true, CheckState::Pending),
        ] {
            let job = json!({"id": 1, "name": "unit", "status": status, "allow_failure": allow_failure});
            assert_eq!(from_value::<JobJson>(job).unwrap().to_check().check.state, expected, "{status}");
        }
    }

    #[test]
    fn superseded_pipeline_keeps_only_external_statuses() {
        let statuses: Vec<JobJson> = from_value(json!([
            {"id": 1, "name": "old job", "status": "failed", "pipeline_id": 1, "ref": "fix"},
            {"id": 2, "name": "external", "status": "failed", "pipeline_id": 1, "ref": "fix", "target_url": "https://ci"},
            {"id": 3, "name": "other ref", "status": "failed", "pipeline_id": 2, "ref": "v1"},
            {"id": 4, "name": "new job", "status": "success", "pipeline_id": 3, "ref": "fix"},
        ]))
        .unwrap();

        let names: Vec<_> =
            select_current_statuses(&statuses, None).into_iter().map(|status| status.check.name).collect();
        assert_eq!(names, ["external", "other ref", "new job"]);
    }
}
