//! Reads a Job's ownership, its suspension by a queueing system, and its counts of finished pods.

use k8s_openapi::{
    api::batch::v1::{Job, JobCondition},
    jiff::SignedDuration,
};
use kube::{Resource, ResourceExt};

/// Returns true if the controller owner reference of `object` has `owner_uid`.
pub fn is_owned_by(object: &impl Resource, owner_uid: Option<&str>) -> bool {
    let Some(owner_uid) = owner_uid else { return false };
    object.owner_references().iter().any(|owner| owner.controller == Some(true) && owner.uid == owner_uid)
}

/// Returns true if a queueing system such as Kueue has suspended `job`.
///
/// The `Suspended` condition remains true briefly after `spec.suspend` is cleared.
pub fn is_queued(job: &Job) -> bool {
    job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true))
        || get_suspended_condition(job).is_some_and(|condition| condition.status == "True")
}

/// Returns the time from the creation of `job` until it was last unsuspended, or zero if it was never suspended.
pub fn get_queued_duration(job: &Job) -> SignedDuration {
    let transition_time = get_suspended_condition(job).and_then(|condition| condition.last_transition_time.as_ref());
    match (transition_time, job.creation_timestamp()) {
        (Some(transition_time), Some(creation_time)) => transition_time.0.duration_since(creation_time.0),
        _ => SignedDuration::ZERO,
    }
}

pub fn has_failed(job: &Job) -> bool {
    job.status.as_ref().is_some_and(|status| status.failed.unwrap_or(0) > 0)
}

pub fn has_succeeded(job: &Job) -> bool {
    job.status.as_ref().is_some_and(|status| status.succeeded.unwrap_or(0) > 0)
}

fn get_suspended_condition(job: &Job) -> Option<&JobCondition> {
    job.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Suspended")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::operator::controllers::run::test_fixtures::{make_job, make_timestamp};

    /// Returns a Job whose `Suspended` condition changed to `condition_status` 40 seconds after its creation.
    fn make_job_with_suspended_condition(condition_status: &str) -> Job {
        let condition =
            json!({"type": "Suspended", "status": condition_status, "lastTransitionTime": make_timestamp(40)});
        let mut job = make_job("job");
        job["status"] = json!({"conditions": [condition]});
        from_value(job).unwrap()
    }

    #[test]
    fn is_owned_by_requires_matching_uid() {
        let job: Job = from_value(make_job("job")).unwrap();

        assert!(is_owned_by(&job, Some("run")));
        assert!(!is_owned_by(&job, Some("other-run")));
        assert!(!is_owned_by(&job, None));
    }

    #[test]
    fn job_is_queued_while_suspended_condition_is_true() {
        assert!(is_queued(&make_job_with_suspended_condition("True")));
        assert!(!is_queued(&make_job_with_suspended_condition("False")));
    }

    #[test]
    fn queued_duration_ends_when_job_is_unsuspended() {
        assert_eq!(get_queued_duration(&make_job_with_suspended_condition("False")), SignedDuration::from_secs(40));
    }
}
