//! Pod admission, and the status updates that record a live Run's commits, pushes and remote failures.
//!
//! No function in this module changes the phase.

use crate::{
    api::{Attempt, AuditEvent, ImportStatus, Phase, Run, RunStatus},
    error::{Failure, FailureSubject, Reason},
    git::{Commit, Tip},
    run_dir::{ImportReport, SnapshotKind},
    util::{Name, text},
};

const MAX_REFRESH_COMMITS: usize = 20;
const MAX_PUSHES: usize = 100;
const MAX_REFUSED_PUSHES: usize = 20;

/// Succeeds if the pod with `pod_uid` may act for `run`. `job_uid` is the pod's owner, or `None` for an orphaned pod.
pub fn check_pod_admission(run: &Run, job_uid: Option<&str>, pod_uid: &str) -> Result<(), &'static str> {
    let Some(attempt) = get_live_attempt(run) else { return Err("the Run has ended, or is not running") };

    let is_admitted = match &attempt.pod_uid {
        Some(admitted_uid) => admitted_uid == pod_uid,
        None if is_stopping(attempt) => false,
        None => job_uid.is_some() && (attempt.job_uid.is_none() || attempt.job_uid.as_deref() == job_uid),
    };
    if is_admitted { Ok(()) } else { Err("the Run has another pod") }
}

/// Returns the attempt of a Run that is launched, and is not finished, parked or being deleted.
fn get_live_attempt(run: &Run) -> Option<&Attempt> {
    let status = run.status.as_ref()?;
    let is_live = status.is_active() && status.phase != Phase::Suspended && run.metadata.deletion_timestamp.is_none();
    is_live.then_some(&status.attempt)
}

fn is_stopping(attempt: &Attempt) -> bool {
    attempt.parking || attempt.ending.is_some()
}

/// Returns true if the server may send `commit` of `import`, or use it as the base of a diff.
///
/// That applies only to the commits in the status, and to `None`, which is the empty tree.
pub fn is_recorded_commit(import: &ImportStatus, commit: Option<Commit>) -> bool {
    [None, import.commit, import.offered_commit].contains(&commit)
}

pub fn record_reresolved_commit(
    status: &mut RunStatus,
    snapshot_kind: &SnapshotKind,
    tip: Tip,
    missing_paths: Vec<String>,
) {
    if let SnapshotKind::Import(name) = snapshot_kind {
        if let Some(import) = find_import_mut(status, name) {
            import.branch = tip.branch;
            import.commit = tip.commit;
            import.launch_commit = tip.commit;
            import.missing_paths = missing_paths;
        }
    } else if let Some(work) = &mut status.work {
        work.branch = tip.branch;
        work.commit = tip.commit;
    }
}

pub fn record_offered_commit(
    status: &mut RunStatus,
    name: &Name,
    from_commit: Option<Commit>,
    to_commit: Option<Commit>,
) {
    let Some(import) = find_import_mut(status, name) else { return };

    // The snapshot is at `from_commit`, even if the report of the previous refresh was lost.
    set_import_commit(import, from_commit.or(import.commit));
    import.offered_commit = to_commit;
}

/// Records the result of a refresh. A `report` of a commit that the status does not list is ignored.
pub fn record_refresh(status: &mut RunStatus, report: &ImportReport) {
    let Some(import) = find_import_mut(status, &report.name) else { return };
    let commit = report.tip.commit;
    if !is_recorded_commit(import, commit) {
        return;
    }

    import.branch = report.tip.branch.clone();
    set_import_commit(import, commit);
    if import.offered_commit == commit {
        import.offered_commit = None;
    }
    if let Some(reported_paths) = &report.missing_paths {
        // The report comes from a pod, so it can only select among the recorded paths.
        let recorded_paths = import.paths.as_slice().iter();
        import.missing_paths = recorded_paths.filter(|path| reported_paths.contains(path)).cloned().collect();
    }
    import.reason = report.stale.as_ref().map(|failure| failure.reason);
    import.message = report.stale.as_ref().map(|failure| text::to_single_line(&failure.message));
}

fn set_import_commit(import: &mut ImportStatus, commit: Option<Commit>) {
    if commit != import.commit
        && let Some(new_commit) = commit
    {
        push_bounded(&mut import.refresh_commits, new_commit, MAX_REFRESH_COMMITS);
    }
    import.commit = commit;
}

pub fn record_audit_event(status: &mut RunStatus, event: AuditEvent) {
    match event {
        AuditEvent::Pushed(push) => push_bounded(&mut status.pushes, push, MAX_PUSHES),
        AuditEvent::PushRefused(push) => push_bounded(&mut status.refused_pushes, push, MAX_REFUSED_PUSHES),
        AuditEvent::PushUnconfirmed(_) | AuditEvent::Commented(_) => {}
        AuditEvent::PullRequestOpened(pull_request) | AuditEvent::PullRequestUpdated(pull_request) => {
            status.pull_request = Some(pull_request);
        }
    }
}

pub fn add_forge_writes(status: &mut RunStatus, delta: i32) {
    let write_count = status.forge_writes.unwrap_or(0).saturating_add(delta);
    status.forge_writes = (write_count > 0).then_some(write_count);
}

/// Records a remote `failure` that needs an administrator. It stays in the status until the same operation succeeds.
pub fn record_remote_result(status: &mut RunStatus, subject: &FailureSubject, failure: Option<&Failure>) {
    // While the pod is stopping, `status.failure` must show the cause of the stop.
    if is_stopping(&status.attempt) {
        return;
    }

    let Some(failure) = failure else {
        status.failure.take_if(|recorded| is_resolved_by(recorded, subject));
        return;
    };

    // Before the workload has started, only the status can tell the user that access was revoked.
    let blocks_start = failure.reason == Reason::NotPermitted && status.phase == Phase::Starting;
    if failure.requires_admin_action() || blocks_start {
        status.failure = Some(failure.clone().with_subject(subject.clone()));
    }
}

/// Returns true if a success of the operation `succeeded` shows that `failure` no longer applies.
fn is_resolved_by(failure: &Failure, succeeded: &FailureSubject) -> bool {
    match &failure.subject {
        // A credential that can push can also fetch, but not vice versa.
        Some(FailureSubject::Fetch) => matches!(succeeded, FailureSubject::Fetch | FailureSubject::Push),
        Some(subject) => subject == succeeded,
        // Failures stored in format version 1 have no subject.
        None => failure.requires_admin_action(),
    }
}

/// Appends `item`, and drops the oldest items beyond `max_length`.
fn push_bounded<T>(list: &mut Vec<T>, item: T, max_length: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(max_length));
}

fn find_import_mut<'a>(status: &'a mut RunStatus, name: &Name) -> Option<&'a mut ImportStatus> {
    status.imports.iter_mut().find(|import| import.name == *name)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::operator::controllers::run::test_fixtures::{RunVolume, make_admitted_run, make_starting_run};

    fn make_commit(number: u32) -> Option<Commit> {
        Some(format!("{number:040}").parse().unwrap())
    }

    /// Returns the import `lib`, which was at commit 1 and was offered commit 2, after a report of `reported_number`.
    fn apply_refresh_report(reported_number: u32) -> ImportStatus {
        let import = json!({"name": "lib", "path": "/lib", "commit": make_commit(1), "offeredCommit": make_commit(2)});
        let mut status: RunStatus = from_value(json!({"imports": [import]})).unwrap();

        let tip = Tip { branch: None, commit: make_commit(reported_number) };
        record_refresh(
            &mut status,
            &ImportReport { name: "lib".parse().unwrap(), tip, stale: None, missing_paths: None },
        );
        status.imports.remove(0)
    }

    /// Returns `missingPaths` of an import that lacked `docs`, after a report of `reported_paths`.
    fn apply_missing_paths_report(reported_paths: Value) -> Vec<String> {
        let import = json!({"name": "lib", "path": "/lib", "paths": ["docs", "proto"], "missingPaths": ["docs"]});
        let mut status: RunStatus = from_value(json!({"imports": [import]})).unwrap();

        let report = json!({"name": "lib", "tip": {}, "missingPaths": reported_paths});
        record_refresh(&mut status, &from_value(report).unwrap());
        status.imports.remove(0).missing_paths
    }

    #[test]
    fn record_refresh_accepts_only_recorded_paths_as_missing() {
        assert_eq!(apply_missing_paths_report(json!(["proto", "other"])), ["proto"]);
    }

    #[test]
    fn record_refresh_keeps_missing_paths_if_report_omits_them() {
        assert_eq!(apply_missing_paths_report(Value::Null), ["docs"]);
    }

    fn make_status_with_rejected_credential(subject: &FailureSubject) -> RunStatus {
        let mut status = RunStatus::default();
        record_remote_result(&mut status, subject, Some(&Reason::CredentialRejected.with_message("HTTP 401")));
        assert!(status.failure.is_some());
        status
    }

    #[test]
    fn check_pod_admission_accepts_only_pod_of_recorded_job() {
        let run = make_starting_run();

        assert!(check_pod_admission(&run, Some("job"), "pod").is_ok());
        assert!(check_pod_admission(&run, Some("other-job"), "pod").is_err());
        assert!(check_pod_admission(&run, None, "pod").is_err());
    }

    #[test]
    fn check_pod_admission_rejects_second_pod() {
        let run = make_admitted_run(RunVolume::EmptyDir);
        assert!(check_pod_admission(&run, Some("job"), "other-pod").is_err());
    }

    #[test]
    fn record_refresh_confirms_offered_commit() {
        let import = apply_refresh_report(2);
        assert_eq!(import.commit, make_commit(2));
        assert_eq!(import.offered_commit, None);
    }

    #[test]
    fn record_refresh_ignores_commit_that_was_not_offered() {
        assert_eq!(apply_refresh_report(3).commit, make_commit(1));
    }

    #[test]
    fn successful_push_resolves_fetch_failure() {
        let mut status = make_status_with_rejected_credential(&FailureSubject::Fetch);
        record_remote_result(&mut status, &FailureSubject::Push, None);
        assert_eq!(status.failure, None);
    }

    #[test]
    fn successful_fetch_does_not_resolve_push_failure() {
        let mut status = make_status_with_rejected_credential(&FailureSubject::Push);
        record_remote_result(&mut status, &FailureSubject::Fetch, None);
        assert!(status.failure.is_some());
    }

    #[test]
    fn push_bounded_drops_oldest_item() {
        let mut list = vec![1, 2];
        push_bounded(&mut list, 3, 2);
        assert_eq!(list, [2, 3]);
    }
}
