//! Computes a Repo's status from its probe, its imports and importers, and the objects that block its deletion.

use k8s_openapi::jiff::Timestamp;

use super::{deletion_blockers::DeletionBlockers, probe::ProbeState};
use crate::{
    api::{NameRef, Repo, RepoStatus, condition_reason, condition_type},
    error::Reason,
    util::text,
};

/// The maximum number of importers, and of Runs, that the message of the `Held` condition names.
const MAX_LISTED_BLOCKERS: usize = 20;

pub struct ObservedState {
    pub probe_state: ProbeState,
    pub imports: Vec<NameRef>,
    pub importers: Vec<NameRef>,
    /// Set only if the Repo is being deleted.
    pub deletion_blockers: Option<DeletionBlockers>,
    /// Describes the pushes that the Repo allows and its GitHost refuses.
    pub push_restriction: Option<String>,
}

pub fn compute_status(repo: &Repo, observed: ObservedState, now: Timestamp) -> RepoStatus {
    let ObservedState { probe_state, imports, importers, deletion_blockers, push_restriction } = observed;
    let mut status = RepoStatus { imports, importers, ..repo.status.clone().unwrap_or_default() };

    // A deletion request also increments the generation.
    let is_spec_unchanged = status.observed_generation == repo.metadata.generation || deletion_blockers.is_some();
    if !is_spec_unchanged {
        // The recorded branch and commit may belong to the previous URL.
        status.default_branch = None;
        status.commit = None;
    }
    if matches!(probe_state, ProbeState::Completed(_)) {
        status.observed_requested_at = repo.get_requested_at().cloned();
    }

    match probe_state {
        ProbeState::Completed(Ok(tip)) => {
            let message =
                if tip.commit.is_some() { "the remote is reachable" } else { "the remote is reachable, and is empty" };
            status.conditions.set(condition_type::READY, true, condition_reason::REACHABLE, message, now);
            status.default_branch = tip.branch;
            status.commit = tip.commit;
        }
        ProbeState::Completed(Err(failure)) => {
            status.conditions.set(condition_type::READY, false, failure.reason, failure.message, now);
        }
        // After an operator restart, the previous condition is kept until the first probe completes.
        ProbeState::JustStarted | ProbeState::Pending if is_spec_unchanged => {}
        ProbeState::JustStarted | ProbeState::Pending => {
            status.conditions.set(
                condition_type::READY,
                false,
                condition_reason::PROBING,
                "waiting for the remote to respond",
                now,
            );
        }
    }

    match push_restriction {
        Some(message) => {
            status.conditions.set(condition_type::PUSH_RESTRICTED, true, Reason::NotPermitted, message, now)
        }
        None => status.conditions.remove(condition_type::PUSH_RESTRICTED),
    }

    if let Some(blockers) = deletion_blockers {
        let reason = if blockers.runs.is_empty() { condition_reason::HELD } else { condition_reason::IN_USE };
        status.conditions.set(condition_type::HELD, true, reason, describe_blockers(&blockers), now);
    }

    status.observed_generation = repo.metadata.generation;
    status.conditions.set_observed_generation(repo.metadata.generation);
    status
}

fn describe_blockers(blockers: &DeletionBlockers) -> String {
    let mut causes = Vec::new();
    if !blockers.importers.is_empty() {
        let importers = text::format_list(&blockers.importers, MAX_LISTED_BLOCKERS);
        causes.push(format!("imported by {importers} (delete those RepoImports)"));
    }
    if !blockers.runs.is_empty() {
        let runs = text::format_list(&blockers.runs, MAX_LISTED_BLOCKERS);
        causes.push(format!("used by Run {runs} (let them finish, or delete them)"));
    }
    format!("deletion is blocked while this Repo is {}", causes.join(" and "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::RepoSpec, git::Tip};

    fn make_state(probe_state: ProbeState) -> ObservedState {
        ObservedState {
            probe_state,
            imports: Vec::new(),
            importers: Vec::new(),
            deletion_blockers: None,
            push_restriction: None,
        }
    }

    /// Returns a Repo at `generation` whose status shows a successful probe of generation 1.
    fn make_probed_repo(generation: i64) -> Repo {
        let mut repo = Repo::new("lib", RepoSpec::default());
        repo.metadata.generation = Some(1);

        let tip = Tip { branch: Some("main".into()), commit: None };
        repo.status = Some(compute_status(&repo, make_state(ProbeState::Completed(Ok(tip))), Timestamp::UNIX_EPOCH));
        repo.metadata.generation = Some(generation);
        repo
    }

    #[test]
    fn pending_probe_keeps_status_of_unchanged_spec() {
        let repo = make_probed_repo(1);
        let status = compute_status(&repo, make_state(ProbeState::Pending), Timestamp::UNIX_EPOCH);
        assert_eq!(Some(status), repo.status);
    }

    #[test]
    fn pending_probe_clears_branch_of_changed_spec() {
        let status = compute_status(&make_probed_repo(2), make_state(ProbeState::Pending), Timestamp::UNIX_EPOCH);
        assert_eq!(status.conditions.get("Ready").unwrap().reason, "Probing");
        assert_eq!(status.default_branch, None);
    }

    #[test]
    fn failed_probe_sets_reason_and_keeps_last_branch() {
        let probe_state = ProbeState::Completed(Err(Reason::RemoteTimeout.with_message("timed out")));

        let status = compute_status(&make_probed_repo(1), make_state(probe_state), Timestamp::UNIX_EPOCH);
        assert_eq!(status.conditions.get("Ready").unwrap().reason, "RemoteTimeout");
        assert_eq!(status.default_branch.as_deref(), Some("main"));
    }

    /// Returns a Ready Repo whose GitHost restricts its pushes.
    fn make_restricted_repo() -> Repo {
        let mut repo = make_probed_repo(1);
        let observed = ObservedState { push_restriction: Some("read-only".into()), ..make_state(ProbeState::Pending) };
        repo.status = Some(compute_status(&repo, observed, Timestamp::UNIX_EPOCH));
        repo
    }

    #[test]
    fn push_restriction_sets_condition_and_keeps_repo_ready() {
        let conditions = make_restricted_repo().status.unwrap().conditions;

        assert_eq!(conditions.get("PushRestricted").unwrap().message, "read-only");
        assert!(conditions.is_true("Ready"));
    }

    #[test]
    fn lifted_push_restriction_removes_condition() {
        let status = compute_status(&make_restricted_repo(), make_state(ProbeState::Pending), Timestamp::UNIX_EPOCH);
        assert_eq!(status.conditions.get("PushRestricted"), None);
    }

    #[test]
    fn held_condition_has_reason_in_use_only_if_run_blocks_deletion() {
        for (runs, expected_reason) in [(vec![], "Held"), (vec!["build".to_owned()], "InUse")] {
            let deletion_blockers = Some(DeletionBlockers { importers: vec!["app".parse().unwrap()], runs });
            let observed = ObservedState { deletion_blockers, ..make_state(ProbeState::Pending) };

            let status = compute_status(&make_probed_repo(2), observed, Timestamp::UNIX_EPOCH);
            assert_eq!(status.conditions.get("Held").unwrap().reason, expected_reason);
        }
    }
}
