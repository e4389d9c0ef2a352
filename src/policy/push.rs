//! Determines which branches a Run may push, by combining the push policies of its Repo, its GitHost and its own spec.

use std::collections::BTreeSet;

use super::{
    PolicyOwner, ProtectedPaths,
    branch_pattern::{covers_all_patterns, intersect_patterns, matches_any_pattern},
};
use crate::api::{PushPolicy, RunPush};

impl PushPolicy {
    pub fn allows_branch(&self, branch: &[u8]) -> bool {
        matches_any_pattern(&self.branches, branch)
    }
}

/// The limit that a GitHost sets on the pushes of one namespace to one repository.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPushLimit {
    /// The name of the GitHost.
    pub host: String,
    /// The policies of the matching access rules, in order. The first policy that allows a branch applies to that
    /// branch.
    pub policies: Vec<PushPolicy>,
}

impl HostPushLimit {
    pub fn find_branch_policy(&self, branch: &[u8]) -> Option<&PushPolicy> {
        self.policies.iter().find(|policy| policy.allows_branch(branch))
    }

    pub fn list_branch_patterns(&self) -> Vec<String> {
        self.policies.iter().flat_map(|policy| policy.branches.clone()).collect()
    }

    /// Returns the policies that apply to at least one branch that matches `branch_patterns`.
    pub fn list_applicable_policies(&self, branch_patterns: &[String]) -> Vec<&PushPolicy> {
        let mut applicable_policies = Vec::new();
        let mut earlier_patterns = Vec::new();
        for policy in &self.policies {
            if !covers_all_patterns(&earlier_patterns, &intersect_patterns(branch_patterns, &policy.branches)) {
                applicable_policies.push(policy);
                earlier_patterns.extend_from_slice(&policy.branches);
            }
        }
        applicable_policies
    }
}

/// The push policies that apply to one Run. A push must satisfy all of them.
#[derive(Clone, Debug)]
pub struct EffectivePushPolicy {
    pub repo_policy: PushPolicy,
    pub host_limit: Option<HostPushLimit>,
    pub run_policy: Option<RunPush>,
}

/// The policy that does not allow a branch.
pub enum BranchRefusal<'a> {
    Repo(&'a PushPolicy),
    Host(&'a HostPushLimit),
    Run(&'a RunPush),
}

impl EffectivePushPolicy {
    /// Checks `branch` against the patterns of the Repo, the GitHost and the Run. Fails with the first that refuses it.
    pub fn check_branch(&self, branch: &[u8]) -> Result<(), BranchRefusal<'_>> {
        if !self.repo_policy.allows_branch(branch) {
            return Err(BranchRefusal::Repo(&self.repo_policy));
        }
        if let Some(host_limit) = &self.host_limit
            && host_limit.find_branch_policy(branch).is_none()
        {
            return Err(BranchRefusal::Host(host_limit));
        }
        if let Some(run_policy) = &self.run_policy
            && !matches_any_pattern(&run_policy.branches, branch)
        {
            return Err(BranchRefusal::Run(run_policy));
        }
        Ok(())
    }

    pub fn allows_branch(&self, branch: &[u8]) -> bool {
        self.check_branch(branch).is_ok()
    }

    /// Returns the policies that determine force pushes and protected paths on `branch`. The GitHost's policy is first,
    /// because a change of the Repo cannot lift its restrictions.
    fn list_branch_policies(&self, branch: &[u8]) -> Vec<(PolicyOwner, &PushPolicy)> {
        let mut policies = Vec::new();
        if let Some(host_limit) = &self.host_limit
            && let Some(host_policy) = host_limit.find_branch_policy(branch)
        {
            policies.push((PolicyOwner::GitHost(host_limit.host.clone()), host_policy));
        }
        policies.push((PolicyOwner::Repo, &self.repo_policy));
        policies
    }

    /// Returns the owner of a policy that forbids force pushes to `branch`, if any.
    pub fn find_force_prohibition(&self, branch: &[u8]) -> Option<PolicyOwner> {
        self.list_branch_policies(branch).into_iter().find(|(_, policy)| !policy.force).map(|(owner, _)| owner)
    }

    /// Returns the paths that are protected on `branch`, without those that the CI configuration includes.
    pub fn get_protected_paths(&self, branch: &[u8]) -> ProtectedPaths {
        let mut protected_paths = ProtectedPaths::default();
        for (owner, policy) in self.list_branch_policies(branch) {
            protected_paths.add_policy(policy, &owner);
        }
        protected_paths
    }

    /// Returns true if the default protected paths, and so the includes of the CI configuration, apply to `branch`.
    pub fn has_default_protected_paths(&self, branch: &[u8]) -> bool {
        self.list_branch_policies(branch).iter().any(|(_, policy)| policy.protected_paths.is_none())
    }

    /// Returns true if the Repo's policy or any of the GitHost's policies has the default protected paths.
    pub fn uses_default_protected_paths(&self) -> bool {
        let host_policies = self.host_limit.iter().flat_map(|host_limit| &host_limit.policies);
        host_policies.chain([&self.repo_policy]).any(|policy| policy.protected_paths.is_none())
    }

    /// Summarizes the policies as a single policy, for display to the workload. Use [`Self::check_branch`] to
    /// authorize a push, because the summary of very complex patterns can omit allowed branches.
    pub fn to_push_policy(&self) -> PushPolicy {
        let mut summary = self.repo_policy.clone();
        if let Some(run_policy) = &self.run_policy {
            summary.branches = intersect_patterns(&summary.branches, &run_policy.branches);
        }
        let Some(host_limit) = &self.host_limit else { return summary };

        let mut host_patterns = Vec::new();
        for host_policy in host_limit.list_applicable_policies(&summary.branches) {
            host_patterns.extend_from_slice(&host_policy.branches);
            summary.force &= host_policy.force;
            merge_protected_paths(&mut summary, host_policy);
        }
        summary.branches = intersect_patterns(&summary.branches, &host_patterns);
        summary
    }
}

/// Makes `summary` also protect the paths that `other` protects.
fn merge_protected_paths(summary: &mut PushPolicy, other: &PushPolicy) {
    let has_defaults = summary.protected_paths.is_none() || other.protected_paths.is_none();

    let mut patterns = BTreeSet::new();
    for policy in [&*summary, other] {
        patterns.extend(policy.protected_paths.iter().flatten().chain(&policy.additional_protected_paths).cloned());
    }

    if has_defaults {
        summary.protected_paths = None;
        summary.additional_protected_paths = Vec::from_iter(patterns);
    } else {
        summary.protected_paths = Some(Vec::from_iter(patterns));
        summary.additional_protected_paths = Vec::new();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn build_repo_policy() -> PushPolicy {
        from_value(json!({"branches": ["agent/*", "refs/heads/release"], "force": true, "protectedPaths": ["ci"]}))
            .unwrap()
    }

    fn build_policy_with_host_limit(host_policies: Value) -> EffectivePushPolicy {
        let host_limit = HostPushLimit { host: "main".into(), policies: from_value(host_policies).unwrap() };
        EffectivePushPolicy { repo_policy: build_repo_policy(), host_limit: Some(host_limit), run_policy: None }
    }

    #[test]
    fn branch_pattern_matches_whole_name() {
        let policy = build_repo_policy();

        for branch in ["agent/a", "agent/a/b", "release"] {
            assert!(policy.allows_branch(branch.as_bytes()), "{branch}");
        }
        for branch in ["agent", "x/agent/a", "release-1", "main"] {
            assert!(!policy.allows_branch(branch.as_bytes()), "{branch}");
        }
    }

    #[test]
    fn branch_must_be_allowed_by_both_repo_and_host() {
        let policy = build_policy_with_host_limit(json!([{"branches": ["agent/*", "main"]}]));

        assert!(policy.allows_branch(b"agent/a"));
        assert!(!policy.allows_branch(b"release"));
        assert!(!policy.allows_branch(b"main"));
    }

    #[test]
    fn first_matching_host_policy_applies() {
        let policy =
            build_policy_with_host_limit(json!([{"branches": ["agent/a"]}, {"branches": ["*"], "force": true}]));

        assert_eq!(policy.find_force_prohibition(b"agent/a"), Some(PolicyOwner::GitHost("main".into())));
        assert_eq!(policy.find_force_prohibition(b"agent/b"), None);
    }

    #[test]
    fn force_prohibition_of_repo_does_not_name_host() {
        let mut policy = build_policy_with_host_limit(json!([{"branches": ["*"], "force": true}]));
        policy.repo_policy.force = false;

        assert_eq!(policy.find_force_prohibition(b"agent/a"), Some(PolicyOwner::Repo));
    }

    #[test]
    fn protected_paths_of_host_policy_apply_only_to_its_branches() {
        let policy = build_policy_with_host_limit(json!([
            {"branches": ["release"], "additionalProtectedPaths": ["deploy"]},
            {"branches": ["agent/*"], "protectedPaths": []},
        ]));

        assert!(policy.get_protected_paths(b"release").find_source(b"deploy").is_some());
        assert!(policy.get_protected_paths(b"agent/a").find_source(b"deploy").is_none());
    }

    #[test]
    fn summary_ignores_host_policies_that_apply_to_no_allowed_branch() {
        let policy = build_policy_with_host_limit(json!([
            {"branches": ["bot/*"]},
            {"branches": ["agent/*"], "force": true, "protectedPaths": []},
            {"branches": ["agent/a"]},
        ]));

        let expected = json!({"branches": ["agent/*"], "force": true, "protectedPaths": ["ci"]});
        assert_eq!(json!(policy.to_push_policy()), expected);
    }

    #[test]
    fn summary_keeps_default_protected_paths_of_host() {
        let policy = build_policy_with_host_limit(json!([{"branches": ["agent/*"]}]));

        let expected = json!({"branches": ["agent/*"], "additionalProtectedPaths": ["ci"]});
        assert_eq!(json!(policy.to_push_policy()), expected);
    }

    #[test]
    fn summary_intersects_repo_and_run_branches() {
        let run_policy = Some(RunPush { branches: ["agent/fix", "main", "rel*"].map(String::from).into() });
        let policy = EffectivePushPolicy { repo_policy: build_repo_policy(), host_limit: None, run_policy };

        assert_eq!(policy.to_push_policy().branches, ["agent/fix", "refs/heads/release"]);
    }

    #[test]
    fn summary_allows_branch_that_matches_partly_overlapping_patterns() {
        let run_policy = Some(RunPush { branches: vec!["*-42".into()] });
        let policy = EffectivePushPolicy { repo_policy: build_repo_policy(), host_limit: None, run_policy };

        assert!(policy.to_push_policy().allows_branch(b"agent/fix-42"));
        assert!(!policy.to_push_policy().allows_branch(b"agent/fix-43"));
    }

    #[test]
    fn summary_applies_host_restrictions() {
        let policy = build_policy_with_host_limit(json!([{"branches": ["agent/a"], "protectedPaths": ["deploy"]}]));

        let expected = json!({"branches": ["agent/a"], "protectedPaths": ["ci", "deploy"]});
        assert_eq!(json!(policy.to_push_policy()), expected);
    }
}
