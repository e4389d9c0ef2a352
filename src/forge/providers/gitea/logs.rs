//! Finds the Actions job behind a commit status on Gitea or Forgejo, whose URL ends with `actions/runs/RUN/jobs/JOB`.
//!
//! From Gitea 1.26, `RUN` and `JOB` are the ids that the API needs. On earlier versions and on Forgejo, `RUN` counts the
//! repository's runs, and `JOB` is an index into the run's jobs.

use serde::Deserialize;

use super::permissions::READ_REPOSITORY;
use crate::{
    forge::{
        client::{RepositoryClient, ignore_statuses},
        pagination::Page,
    },
    git::Commit,
    protocol::Check,
    remote::RestError,
};

/// The responses if the server lacks a route, or, as Gitea 1.25 does, lists runs only for the repository's owner.
const UNAVAILABLE_STATUSES: [u16; 2] = [403, 404];

#[derive(Deserialize)]
struct RunJson {
    id: u64,
    html_url: String,
}

#[derive(Deserialize)]
struct RunPage {
    workflow_runs: Option<Vec<RunJson>>,
}

impl Page for RunPage {
    type Item = RunJson;

    fn into_items(self) -> Vec<RunJson> {
        self.workflow_runs.unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct JobJson {
    id: u64,
    name: String,
    /// Absent on Forgejo.
    html_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum JobPage {
    Forgejo(Vec<JobJson>),
    Gitea { jobs: Vec<JobJson> },
}

impl Page for JobPage {
    type Item = JobJson;

    fn into_items(self) -> Vec<JobJson> {
        let (Self::Forgejo(jobs) | Self::Gitea { jobs }) = self;
        jobs
    }
}

#[derive(Debug, PartialEq)]
struct JobAddress {
    run_number: u64,
    job_number: usize,
}

impl JobAddress {
    fn from_url(url: &str) -> Option<Self> {
        let (_, numbers) = url.rsplit_once("/actions/runs/")?;
        let (run_number, job_number) = numbers.split_once("/jobs/")?;
        Some(Self { run_number: run_number.parse().ok()?, job_number: job_number.parse().ok()? })
    }
}

/// Returns `None` if `status` is not from an Actions job, or if the API does not reveal that job to the credential.
pub fn find_job_id(client: &RepositoryClient, commit: Commit, status: &Check) -> Result<Option<u64>, RestError> {
    let Some(address) = JobAddress::from_url(&status.url) else { return Ok(None) };
    if let Some(job_id) = find_job_by_url(&list_jobs(client, address.run_number)?, &address, status) {
        return Ok(Some(job_id));
    }

    let result = client.list_items::<RunPage>(&format!("actions/runs?head_sha={commit}"), READ_REPOSITORY);
    let runs = ignore_statuses(result, &UNAVAILABLE_STATUSES)?.unwrap_or_default();
    let run_url_suffix = format!("/actions/runs/{}", address.run_number);
    let Some(run) = runs.iter().find(|run| run.html_url.ends_with(&run_url_suffix)) else { return Ok(None) };

    let jobs = list_jobs(client, run.id)?;
    Ok(find_job_by_url(&jobs, &address, status).or_else(|| find_job_by_index(&jobs, &address, status)))
}

/// Returns the jobs of the run `run_id`, in the order of their creation.
fn list_jobs(client: &RepositoryClient, run_id: u64) -> Result<Vec<JobJson>, RestError> {
    let result = client.list_items::<JobPage>(&format!("actions/runs/{run_id}/jobs"), READ_REPOSITORY);
    let mut jobs = ignore_statuses(result, &[404])?.unwrap_or_default();

    jobs.sort_by_key(|job| job.id);
    Ok(jobs)
}

fn find_job_by_url(jobs: &[JobJson], address: &JobAddress, status: &Check) -> Option<u64> {
    let has_address = |job: &&JobJson| job.html_url.as_deref().and_then(JobAddress::from_url).as_ref() == Some(address);
    jobs.iter().find(has_address).filter(|job| is_named_in(job, status)).map(|job| job.id)
}

fn find_job_by_index(jobs: &[JobJson], address: &JobAddress, status: &Check) -> Option<u64> {
    jobs.get(address.job_number).filter(|job| is_named_in(job, status)).map(|job| job.id)
}

/// The status of a job is named `WORKFLOW / JOB (EVENT)`. The name shows that an external status with a similar URL is
/// not this job's.
fn is_named_in(job: &JobJson, status: &Check) -> bool {
    let first_word = job.name.split_whitespace().next().unwrap_or_default();
    status.name.contains(&format!("/ {first_word}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::{forge::model::RawCheck, protocol::CheckState};

    const ADDRESS: JobAddress = JobAddress { run_number: 3, job_number: 1 };

    fn create_status() -> Check {
        RawCheck::new("CI / test (push)".into(), CheckState::Failed, String::new(), None).check
    }

    fn parse_jobs(page: Value) -> Vec<JobJson> {
        from_value::<JobPage>(page).unwrap().into_items()
    }

    #[test]
    fn job_of_another_run_with_same_name_does_not_match() {
        for (run_number, expected) in [(3, Some(40)), (2, None)] {
            let url = format!("https://example.com/acme/app/actions/runs/{run_number}/jobs/1");
            let jobs = parse_jobs(json!({"jobs": [{"id": 40, "name": "test", "html_url": url}]}));

            assert_eq!(find_job_by_url(&jobs, &ADDRESS, &create_status()), expected);
        }
    }

    #[test]
    fn forgejo_job_is_found_by_index_in_bare_array() {
        let jobs = parse_jobs(json!([{"id": 39, "name": "lint", "status": "success"}, {"id": 40, "name": "test"}]));
        assert_eq!(find_job_by_index(&jobs, &ADDRESS, &create_status()), Some(40));
    }

    #[test]
    fn url_of_external_check_has_no_address() {
        assert_eq!(JobAddress::from_url("https://ci.example.com/builds/3"), None);
    }
}
