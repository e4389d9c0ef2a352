//! Determines the push policy of a launched Run, or the one cause for which the Run may not push.

use super::{object_reader::ObjectReader, repo_access::RepoAccess, session::Session};
use crate::{
    api::PushPolicy,
    error::{Failure, FailureOrigin, Reason},
    policy::{EffectivePushPolicy, HostAuthorization, format_patterns},
};

impl<R: ObjectReader> Session<R> {
    /// Combines the push policies of the Repo, its GitHost and the Run. Fails if the Run may not push at all.
    pub(super) fn get_push_policy(&self, access: &RepoAccess) -> Result<EffectivePushPolicy, Failure> {
        if self.work.git_host.is_some() {
            access.check_still_authorized()?;
        }
        access.check_write_access()?;

        if self.work.pull_request.as_ref().is_some_and(|pull_request| pull_request.fork) {
            return Err(build_denial(
                "this Run may not push: the head of its pull request is not a branch of this repository, as with a fork",
            ));
        }
        let Some(repo_policy) = access.repo.spec.push.as_ref().filter(|policy| !policy.branches.is_empty()) else {
            let repo = &self.repo;
            return Err(build_denial(format!("Runs of {repo} may not push: the Repo has no spec.push.branches")));
        };
        if self.options.push.as_ref().is_some_and(|run_policy| run_policy.branches.is_empty()) {
            return Err(build_denial("this Run may not push: it was made read-only"));
        }

        Ok(EffectivePushPolicy {
            repo_policy: repo_policy.clone(),
            host_limit: access.get_authorization().map(HostAuthorization::get_push_limit),
            run_policy: self.options.push.clone(),
        })
    }

    /// Returns the policy that the workload is shown. Fails if there is no branch that the Run may push.
    pub(super) fn summarize_push_policy(&self, access: &RepoAccess) -> Result<PushPolicy, Failure> {
        summarize_policy(self.get_push_policy(access)?)
    }
}

fn summarize_policy(policy: EffectivePushPolicy) -> Result<PushPolicy, Failure> {
    let summary = policy.to_push_policy();
    if !summary.branches.is_empty() {
        return Ok(summary);
    }

    let repo_branches = EffectivePushPolicy { run_policy: None, ..policy.clone() }.to_push_policy().branches;
    if let Some(host_limit) = &policy.host_limit
        && repo_branches.is_empty()
    {
        return Err(Reason::NotPermitted.with_message(format!(
            "this Run may not push: GitHost {} lets this namespace push only to {}, and the Repo's spec.push.branches \
             has only {}",
            host_limit.host,
            format_patterns(&host_limit.list_branch_patterns()),
            format_patterns(&policy.repo_policy.branches)
        )));
    }

    Err(build_denial(format!(
        "this Run may not push: its own spec.push.branches has only {}, and Runs of its Repo may push only to {}",
        format_patterns(&policy.run_policy.unwrap_or_default().branches),
        format_patterns(&repo_branches)
    )))
}

/// Builds the failure for a push that the spec of the Repo or of the Run rules out.
fn build_denial(message: impl Into<String>) -> Failure {
    Reason::AccessDenied.with_message(message).with_origin(FailureOrigin::Config)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::{api::RunPush, policy::HostPushLimit};

    /// Summarizes the policy of a Repo that allows `agent/*`.
    fn summarize_patterns(host_pattern: &str, run_pattern: &str) -> Result<PushPolicy, Failure> {
        let host_policies = from_value(json!([{"branches": [host_pattern]}])).unwrap();
        summarize_policy(EffectivePushPolicy {
            repo_policy: from_value(json!({"branches": ["agent/*"]})).unwrap(),
            host_limit: Some(HostPushLimit { host: "acme".into(), policies: host_policies }),
            run_policy: Some(RunPush { branches: vec![run_pattern.into()] }),
        })
    }

    #[test]
    fn summary_of_overlapping_patterns_is_their_intersection() {
        assert_eq!(summarize_patterns("*/fix*", "agent/fix-42").unwrap().branches, ["agent/fix-42"]);
    }

    #[test]
    fn summary_with_disjoint_host_patterns_names_git_host() {
        let failure = summarize_patterns("bot/*", "*").unwrap_err();

        assert_eq!((failure.reason, failure.origin), (Reason::NotPermitted, FailureOrigin::Config));
        assert!(failure.message.contains("GitHost acme lets this namespace push only to bot/*"), "{failure}");
    }

    #[test]
    fn summary_with_disjoint_run_patterns_does_not_name_git_host() {
        let failure = summarize_patterns("*", "main").unwrap_err();

        assert_eq!((failure.reason, failure.origin), (Reason::AccessDenied, FailureOrigin::Config));
        assert!(!failure.message.contains("GitHost"), "{failure}");
    }
}
