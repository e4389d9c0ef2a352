//! Updates `status.unpushedWork` from the sidecar's reports.
//!
//! A stored checkpoint is replaced only by a newer stored upload, or by a scan that shows that the checkpoint is no
//! longer needed. While `status.attempt.packing` is set, the record is a checkpoint and the final report is
//! outstanding.

use crate::api::{ConditionStatus, Run, RunStatus, UnpushedWork};

/// Starts the entry of `unpushedWork.leftOut` that marks a checkpoint as outdated. Stored statuses contain this text.
const LATER_CHANGES_PREFIX: &str = "changes made after";

/// The result of a sidecar's scan, with the Secrets in which the operator has stored the work.
#[derive(Clone, Debug)]
pub struct WorkReport {
    pub work: UnpushedWork,
    /// False for the final report, after the workload has ended.
    pub is_checkpoint: bool,
    /// Orders one pod's reports, since a timed-out upload can still complete.
    pub sequence: i64,
}

pub fn record_report(status: &mut RunStatus, report: WorkReport) {
    let is_out_of_order = report.sequence < status.attempt.upload_sequence.unwrap_or(0);
    let is_empty_first_checkpoint = report.is_checkpoint
        && report.work.get_condition_status() == ConditionStatus::False
        && status.unpushed_work.is_none();
    if is_out_of_order || is_empty_first_checkpoint {
        return;
    }

    status.attempt.upload_sequence = Some(report.sequence);
    status.attempt.packing = report.is_checkpoint;
    replace_unpushed_work(status, report.work);
}

/// Treats the record of a resumed Run's previous pod as the first checkpoint of the new attempt.
pub fn begin_attempt(status: &mut RunStatus) {
    status.attempt.packing = status.unpushed_work.is_some();
}

pub fn has_final_report(status: &RunStatus) -> bool {
    status.unpushed_work.is_some() && !status.attempt.packing
}

/// Finalizes the record of a pod whose workload has run, and whose sidecar will send no further report.
///
/// `termination_message` is the sidecar's last scan, if the sidecar had time for a scan.
pub fn finalize_unpushed_status(status: &mut RunStatus, termination_message: Option<UnpushedWork>) {
    if has_final_report(status) {
        return;
    }

    let work = match termination_message {
        Some(work) => work.sanitize_pod_report(),
        None => UnpushedWork::from_unread_cause("the pod ended before its sidecar had scanned work/"),
    };
    status.attempt.packing = false;
    replace_unpushed_work(status, work.into_undelivered());
}

/// Records `work`. If `work` was not stored and may include source, the previous checkpoint is kept as a fallback.
fn replace_unpushed_work(status: &mut RunStatus, work: UnpushedWork) {
    let may_lack_source = work.kept.is_none() && (work.tracked_left_out || !work.unread.is_empty());

    status.unpushed_work = Some(match status.unpushed_work.take() {
        Some(previous) if may_lack_source && previous.get_condition_status() == ConditionStatus::True => {
            merge_with_checkpoint(work, previous)
        }
        _ => work,
    });
}

/// Returns a record that describes the unstored `work`, and that refers to the stored content of `checkpoint`.
fn merge_with_checkpoint(work: UnpushedWork, checkpoint: UnpushedWork) -> UnpushedWork {
    let mut merged = match work.get_condition_status() {
        ConditionStatus::True => UnpushedWork { kept: checkpoint.kept, ..work },
        ConditionStatus::False | ConditionStatus::Unknown => UnpushedWork { unread: work.unread, ..checkpoint },
    };
    merged.tracked_left_out = true;

    if let Some(stored_work) = &merged.kept {
        merged.left_out.retain(|omission| !omission.starts_with(LATER_CHANGES_PREFIX));
        merged.left_out.push(format!("{LATER_CHANGES_PREFIX} {}", stored_work.describe_checkpoint()));
    }
    merged
}

/// Returns the number of stored bytes that [`evict_output`] would free for `run`.
pub fn get_output_bytes(run: &Run) -> u64 {
    let Some(status) = run.status.as_ref().filter(|status| status.phase.is_finished()) else {
        return 0;
    };

    let log_bytes = status.log.as_ref().map_or(0, |log| log.bytes.unsigned_abs());
    match status.get_kept_work() {
        Some(stored_work) if !run.spec.is_retained(status) => log_bytes + stored_work.get_stored_bytes(),
        _ => log_bytes,
    }
}

/// Removes a finished Run's stored log from `status`, and also its kept work unless the Run is retained for that work.
pub fn evict_output(run: &Run, status: &mut RunStatus) {
    if !status.phase.is_finished() {
        return;
    }

    status.log = None;
    if run.spec.is_retained(status) {
        return;
    }

    if let Some(work) = &mut status.unpushed_work
        && work.kept.take().is_some()
    {
        work.left_out = vec!["all untracked files, which were deleted to free the storage budget for source".into()];
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::StoredWork;

    fn make_work(commit_count: i64, secret_name: Option<&str>) -> UnpushedWork {
        let kept = secret_name.map(|name| StoredWork { secrets: vec![name.into()], ..StoredWork::default() });
        UnpushedWork { commits: commit_count, kept, ..UnpushedWork::default() }
    }

    fn make_checkpointed_status() -> RunStatus {
        let mut status = RunStatus::default();
        record_report(&mut status, WorkReport { work: make_work(1, Some("first")), is_checkpoint: true, sequence: 5 });
        status
    }

    fn record_final_report(status: &mut RunStatus, work: UnpushedWork) {
        record_report(status, WorkReport { work, is_checkpoint: false, sequence: 6 });
    }

    #[track_caller]
    fn assert_checkpoint_is_kept_and_outdated(status: &RunStatus, expected_commit_count: i64) {
        let work = status.unpushed_work.as_ref().unwrap();
        assert_eq!(status.get_secret_names(), ["first"]);
        assert_eq!(work.commits, expected_commit_count);
        assert!(work.tracked_left_out && has_final_report(status), "{status:?}");
        assert!(work.left_out.last().unwrap().starts_with("changes made after"), "{work:?}");
    }

    #[test]
    fn checkpoint_is_not_final_report() {
        assert!(!has_final_report(&make_checkpointed_status()));
    }

    #[test]
    fn stored_final_upload_replaces_checkpoint() {
        let mut status = make_checkpointed_status();
        record_final_report(&mut status, make_work(2, Some("last")));
        assert_eq!(status.unpushed_work, Some(make_work(2, Some("last"))));
        assert!(has_final_report(&status));
    }

    #[test]
    fn pushing_everything_clears_checkpoint() {
        let mut status = make_checkpointed_status();
        record_final_report(&mut status, UnpushedWork::default());
        assert_eq!(status.unpushed_work, Some(UnpushedWork::default()));
    }

    #[test]
    fn refused_upload_keeps_checkpoint() {
        let mut status = make_checkpointed_status();
        record_final_report(&mut status, make_work(2, None).into_unstored("quota"));
        assert_checkpoint_is_kept_and_outdated(&status, 2);
    }

    #[test]
    fn unreadable_clone_keeps_checkpoint() {
        let mut status = make_checkpointed_status();
        record_final_report(&mut status, UnpushedWork::from_unread_cause("work/.git could not be read"));
        assert_checkpoint_is_kept_and_outdated(&status, 1);
    }

    #[test]
    fn lost_pod_keeps_checkpoint() {
        let mut status = make_checkpointed_status();
        finalize_unpushed_status(&mut status, None);
        assert_checkpoint_is_kept_and_outdated(&status, 1);
    }

    #[test]
    fn termination_message_cannot_set_secret_names() {
        let mut status = make_checkpointed_status();
        finalize_unpushed_status(&mut status, Some(make_work(3, Some("forged"))));
        assert_checkpoint_is_kept_and_outdated(&status, 3);
    }

    #[test]
    fn out_of_order_upload_is_ignored() {
        let mut status = make_checkpointed_status();
        record_report(&mut status, WorkReport { work: make_work(9, Some("late")), is_checkpoint: true, sequence: 4 });
        assert_eq!(status, make_checkpointed_status());
    }

    #[test]
    fn checkpoint_of_clean_clone_changes_nothing() {
        let mut status = RunStatus::default();
        record_report(&mut status, WorkReport { work: UnpushedWork::default(), is_checkpoint: true, sequence: 1 });
        assert_eq!(status, RunStatus::default());
    }

    #[test]
    fn resumed_run_keeps_earlier_work_and_awaits_new_report() {
        let mut status = RunStatus::default();
        record_final_report(&mut status, make_work(1, Some("first")));
        begin_attempt(&mut status);
        assert_eq!(status.get_secret_names(), ["first"]);
        assert!(!has_final_report(&status));
    }
}
