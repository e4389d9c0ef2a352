//! Checks ref updates against the push policy by their ref names, before the pack is read.

use gix::bstr::BString;

use super::{report::RefVerdict, request::RefUpdate};
use crate::policy::{BranchRefusal, EffectivePushPolicy, format_patterns};

/// Applies the checks that do not need the pack. `advertised_refs` is the remote's ref advertisement.
pub fn check_ref_update(update: &RefUpdate, policy: &EffectivePushPolicy, advertised_refs: &[BString]) -> RefVerdict {
    let Some(branch) = update.get_branch() else {
        return RefVerdict::Refused("a Run may push branches only, not tags or other refs".into());
    };
    if update.new_id.is_null() {
        return RefVerdict::Refused("a Run may not delete a branch".into());
    }

    let branch_verdict = check_branch_name(branch, policy);
    if !branch_verdict.is_allowed() {
        return branch_verdict;
    }

    let expected_id = if update.old_id.is_null() { None } else { Some(update.old_id) };
    if update.find_advertised_id(advertised_refs) != expected_id {
        return RefVerdict::Refused("the branch has moved on the remote; fetch first".into());
    }
    RefVerdict::Allowed
}

fn check_branch_name(branch: &[u8], policy: &EffectivePushPolicy) -> RefVerdict {
    match policy.check_branch(branch) {
        Ok(()) => RefVerdict::Allowed,
        Err(refusal) => RefVerdict::Refused(describe_refusal(refusal)),
    }
}

fn describe_refusal(refusal: BranchRefusal) -> String {
    match refusal {
        BranchRefusal::Repo(repo_policy) => {
            let patterns = format_patterns(&repo_policy.branches);
            format!("a Run may push only to {patterns} (the Repo's spec.push.branches)")
        }
        BranchRefusal::Host(host_limit) => {
            let host = &host_limit.host;
            let patterns = format_patterns(&host_limit.list_branch_patterns());
            format!(
                "GitHost {host} lets this namespace push only to {patterns}; ask the administrator to extend its \
                 spec.access"
            )
        }
        BranchRefusal::Run(run_policy) => {
            let patterns = format_patterns(&run_policy.branches);
            format!("this Run may push only to {patterns} (its own spec.push.branches)")
        }
    }
}

#[cfg(test)]
mod tests {
    use gix::ObjectId;

    use super::*;
    use crate::{
        api::{PushPolicy, RunPush},
        policy::HostPushLimit,
    };

    const NULL_ID: ObjectId = ObjectId::null(gix::hash::Kind::Sha1);

    fn build_push_policy(pattern: &str) -> PushPolicy {
        PushPolicy { branches: vec![pattern.into()], ..PushPolicy::default() }
    }

    /// Returns a policy in which the Repo allows `agent/*`, with force-pushes.
    fn build_policy() -> EffectivePushPolicy {
        let repo_policy = PushPolicy { force: true, ..build_push_policy("agent/*") };
        EffectivePushPolicy { repo_policy, host_limit: None, run_policy: None }
    }

    fn build_policy_with_host(pattern: &str) -> EffectivePushPolicy {
        let host_limit = HostPushLimit { host: "main".into(), policies: vec![build_push_policy(pattern)] };
        EffectivePushPolicy { host_limit: Some(host_limit), ..build_policy() }
    }

    fn build_creation(ref_name: &str) -> RefUpdate {
        RefUpdate { old_id: NULL_ID, new_id: ObjectId::from([2; 20]), ref_name: ref_name.into() }
    }

    fn build_existing_branch_update() -> RefUpdate {
        RefUpdate { old_id: ObjectId::from([1; 20]), ..build_creation("refs/heads/agent/a") }
    }

    #[test]
    fn new_matching_branch_is_allowed() {
        assert_eq!(check_ref_update(&build_creation("refs/heads/agent/a"), &build_policy(), &[]), RefVerdict::Allowed);
    }

    #[test]
    fn tag_is_refused() {
        assert!(!check_ref_update(&build_creation("refs/tags/agent/a"), &build_policy(), &[]).is_allowed());
    }

    #[test]
    fn deletion_is_refused() {
        let deletion = RefUpdate { new_id: NULL_ID, ..build_creation("refs/heads/agent/a") };
        assert!(!check_ref_update(&deletion, &build_policy(), &[]).is_allowed());
    }

    #[test]
    fn update_of_moved_branch_is_refused() {
        let advertised_refs = [format!("{} refs/heads/agent/a", ObjectId::from([3; 20])).into()];
        assert!(!check_ref_update(&build_existing_branch_update(), &build_policy(), &advertised_refs).is_allowed());
    }

    #[test]
    fn branch_outside_repo_patterns_is_refused() {
        assert!(!check_branch_name(b"main", &build_policy()).is_allowed());
    }

    #[test]
    fn branch_outside_host_patterns_is_refused() {
        assert!(!check_branch_name(b"agent/a", &build_policy_with_host("agent/b")).is_allowed());
    }

    #[test]
    fn branch_outside_run_patterns_is_refused() {
        let run_policy = Some(RunPush { branches: vec!["agent/b".into()] });
        assert!(!check_branch_name(b"agent/a", &EffectivePushPolicy { run_policy, ..build_policy() }).is_allowed());
    }
}
