//! Describes how a GitHost restricts the pushes that a Repo's `spec.push` allows.

use std::sync::Arc;

use super::{
    HostAuthorization, HostPushLimit,
    branch_pattern::{covers_all_patterns, format_patterns, intersect_patterns},
};
use crate::api::{GitHost, PushPolicy, Repo};

/// Returns a message if the GitHost of `repo`, which is one of `hosts`, refuses a push that the Repo allows.
pub fn describe_push_restriction(hosts: &[Arc<GitHost>], repo: &Repo) -> Option<String> {
    let repo_policy = repo.spec.push.as_ref().filter(|policy| !policy.branches.is_empty())?;
    let push_limit = HostAuthorization::find(hosts, repo)?.and_then(|authorization| {
        authorization.check_write_access()?;
        Ok(authorization.get_push_limit())
    });

    match push_limit {
        Ok(push_limit) => describe_limit(&push_limit, repo_policy),
        Err(failure) => Some(format!("Runs cannot push: {failure}")),
    }
}

fn describe_limit(push_limit: &HostPushLimit, repo_policy: &PushPolicy) -> Option<String> {
    let host_patterns = push_limit.list_branch_patterns();
    let mut restrictions = Vec::new();

    if !covers_all_patterns(&host_patterns, &repo_policy.branches) {
        let allowed_patterns = intersect_patterns(&repo_policy.branches, &host_patterns);
        let effect = if allowed_patterns.is_empty() {
            "Runs cannot push".into()
        } else {
            format!("Runs can push only to {}", format_patterns(&allowed_patterns))
        };
        restrictions.push(format!("lets this namespace push only to {}, so {effect}", format_patterns(&host_patterns)));
    }

    let host_policies = push_limit.list_applicable_policies(&repo_policy.branches);
    if repo_policy.force
        && let Some(policy) = host_policies.iter().find(|policy| !policy.force)
    {
        restrictions.push(format!("does not allow force pushes to {}", format_patterns(&policy.branches)));
    }

    if restrictions.is_empty() {
        return None;
    }
    let host = &push_limit.host;
    Some(format!("GitHost {host} {}; ask the administrator to extend its spec.access", restrictions.join(", and ")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// The GitHost lets every namespace read `acme/*`, and push to `agent/*` of `acme/app` without force.
    fn describe_restriction(path: &str, push: Value) -> Option<String> {
        let limit = json!({"repositories": ["acme/app"], "branches": ["agent/*"]});
        let access = json!([{"namespaces": ["*"], "read": ["acme/*"], "push": limit}]);
        let host_spec = json!({"url": "https://example.com", "secretRef": {"name": "bot"}, "access": access});
        let host = GitHost::new("main", from_value(host_spec).unwrap());

        let repo_spec = json!({"url": format!("https://example.com/{path}"), "push": push});
        describe_push_restriction(&[Arc::new(host)], &Repo::new("app", from_value(repo_spec).unwrap()))
    }

    #[test]
    fn policy_within_limit_has_no_restriction() {
        assert_eq!(describe_restriction("acme/app", json!({"branches": ["agent/fix-*"]})), None);
    }

    #[test]
    fn repo_without_push_policy_has_no_restriction() {
        assert_eq!(describe_restriction("acme/lib", Value::Null), None);
    }

    #[test]
    fn read_only_repository_is_reported_with_rule_to_request() {
        let message = describe_restriction("acme/lib", json!({"branches": ["agent/*"]})).unwrap();
        assert!(message.contains("push.repositories: [acme/lib]"), "{message}");
    }

    #[test]
    fn disjoint_branches_are_reported_as_no_push() {
        let message = describe_restriction("acme/app", json!({"branches": ["bot/*"]})).unwrap();
        assert!(message.contains("only to agent/*, so Runs cannot push"), "{message}");
    }

    #[test]
    fn overlapping_branches_are_reported_with_intersection() {
        let message = describe_restriction("acme/app", json!({"branches": ["*-42"]})).unwrap();
        assert!(message.contains("Runs can push only to agent/*-42"), "{message}");
    }

    #[test]
    fn force_beyond_limit_is_reported() {
        let message = describe_restriction("acme/app", json!({"branches": ["agent/*"], "force": true})).unwrap();
        assert!(message.contains("does not allow force pushes"), "{message}");
    }
}
