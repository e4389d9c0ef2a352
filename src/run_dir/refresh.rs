//! Refreshes the imports in place, and recovers from a crash during a refresh.
//!
//! 1. Each update is fetched and staged. A failure here leaves the snapshot unchanged, and marks the import as stale.
//! 2. Writing the update's journal commits it. From then on the update is rolled forward, immediately or after a crash.
//! 3. `run.json`, the context files and `DIGEST.md` mark the import as refreshing, and stop naming a commit for it.
//! 4. The staged files are moved into the snapshot.
//! 5. The same files name the new commit, and the journal is removed.

use std::{fs::File, io};

use tokio::sync::Semaphore;

use super::{
    backend::{Backend, ImportReport, RefreshResponse},
    layout::DIGEST_FILE,
    refresh_journal::RefreshJournal,
    refresh_report::{ImportRefreshReport, MergeOutcome, RefreshReport, RefreshState},
    state::{ImportState, RefreshProgress, RunState},
    writer::{MAX_CONCURRENT_TREE_WRITES, RunDirWriter, retry_transfer},
};
use crate::{
    error::Failure,
    git::Tip,
    snapshot::{ChangeSummary, Stream, StreamKind, WithStream},
    util::{Name, parallel::map_parallel},
};

pub struct RefreshResult {
    pub report: RefreshReport,
    /// One file for each updated import, in the report's order. It lists every change as one line of JSON.
    pub change_list_files: Vec<File>,
}

enum StageOutcome {
    /// The remote's tip is the snapshot's commit. The default branch may still have been renamed.
    UpToDate { branch: Option<String> },
    /// The files are staged, and the journal is not yet written.
    Staged(Box<RefreshJournal>),
}

impl<B: Backend> RunDirWriter<B> {
    /// Updates every import to the tip of its remote.
    ///
    /// `wait_for_merge` returns the outcome of merging the base into `work/`. It is called only after the imports are
    /// staged, so that the merge runs concurrently with the staging.
    pub fn refresh_imports(&self, wait_for_merge: impl FnOnce() -> MergeOutcome) -> Result<RefreshResult, Failure> {
        let _lock = self.acquire_lock()?;
        let mut state = self.replay_journals()?;

        // All remotes are queried concurrently, and the semaphore limits only the writing of trees.
        let write_semaphore = Semaphore::new(MAX_CONCURRENT_TREE_WRITES);
        let outcomes = map_parallel(state.imports.len(), &state.imports, |import| {
            retry_transfer(|cache_policy| {
                let WithStream { response, stream } =
                    self.backend.fetch_import_update(&import.name, import.commit, cache_policy)?;
                self.stage_import(import, response, stream, &write_semaphore)
            })
        });
        let journals = self.commit_staged_updates(&mut state.imports, outcomes)?;

        let result = self.apply_journals(&mut state, journals, wait_for_merge())?;
        self.report_import_status(&state);
        Ok(result)
    }

    /// Completes a refresh that a crash interrupted.
    pub fn recover_refresh(&self) -> Result<(), Failure> {
        let _lock = self.acquire_lock()?;
        let state = self.replay_journals()?;

        // Even with no journal left, the crash may have preceded the report to the backend.
        let was_refreshed = self.run_dir.root().join(DIGEST_FILE).exists();
        if was_refreshed {
            self.report_import_status(&state);
        }
        Ok(())
    }

    /// Applies the committed updates, discards the uncommitted ones, and returns the resulting state.
    /// The caller must hold the lock.
    pub(super) fn replay_journals(&self) -> Result<RunState, Failure> {
        let mut state = self.run_dir.require_state()?;
        let journals: Vec<Option<RefreshJournal>> =
            state.imports.iter().map(|import| self.read_journal(&import.name)).collect::<io::Result<_>>()?;

        for (import, journal) in state.imports.iter().zip(&journals) {
            if journal.is_none() {
                self.remove_staged_update(&import.name)?;
            }
        }

        if journals.iter().any(Option::is_some) {
            let message = "pull-base was interrupted and its imports were rolled forward; run it again".into();
            self.apply_journals(&mut state, journals, MergeOutcome::Skipped { message })?;
        }
        Ok(state)
    }

    fn stage_import(
        &self,
        import: &ImportState,
        response: RefreshResponse,
        mut stream: Stream,
        write_semaphore: &Semaphore,
    ) -> Result<StageOutcome, Failure> {
        let Tip { branch, commit } = response.tip;
        if commit == import.commit {
            return Ok(StageOutcome::UpToDate { branch });
        }

        let _permit = futures::executor::block_on(write_semaphore.acquire());
        let stream_kind = if response.is_full_snapshot { StreamKind::FullSnapshot } else { StreamKind::Diff };
        let staged = self.build_update(&import.name).stage(&mut stream, stream_kind, &import.omitted_paths)?;

        let new_state = ImportState {
            branch,
            commit,
            missing_paths: response.missing_paths,
            omitted_paths: staged.omitted_paths,
            stale: None,
            ..import.clone()
        };
        Ok(StageOutcome::Staged(Box::new(RefreshJournal::new(import.commit, new_state, staged.summary))))
    }

    /// Writes the journal of each staged update, and marks each import whose update failed as stale.
    /// `outcomes` and the result have one element for each of `imports`.
    fn commit_staged_updates(
        &self,
        imports: &mut [ImportState],
        outcomes: Vec<Result<StageOutcome, Failure>>,
    ) -> io::Result<Vec<Option<RefreshJournal>>> {
        // The staged files must be durable before a journal refers to them.
        let has_staged_files = outcomes.iter().any(|outcome| matches!(outcome, Ok(StageOutcome::Staged(_))));
        let sync_result = if has_staged_files { self.sync_filesystem().map_err(Failure::from) } else { Ok(()) };

        let mut journals = Vec::new();
        for (import, outcome) in imports.iter_mut().zip(outcomes) {
            let commit_result = outcome.and_then(|outcome| match outcome {
                StageOutcome::UpToDate { branch } => {
                    import.branch = branch;
                    Ok(None)
                }
                StageOutcome::Staged(journal) => {
                    sync_result.clone()?;
                    self.write_journal(&journal)?;
                    Ok(Some(*journal))
                }
            });

            match commit_result {
                Ok(journal) => {
                    import.stale = None;
                    journals.push(journal);
                }
                Err(failure) => {
                    import.stale = Some(failure);
                    self.remove_staged_update(&import.name)?;
                    journals.push(None);
                }
            }
        }
        Ok(journals)
    }

    /// Applies the committed updates and writes the report. `journals` has one element for each of `state.imports`.
    fn apply_journals(
        &self,
        state: &mut RunState,
        journals: Vec<Option<RefreshJournal>>,
        merge_outcome: MergeOutcome,
    ) -> Result<RefreshResult, Failure> {
        let mut report = RefreshReport { base: merge_outcome, imports: Vec::new() };
        for (import, journal) in state.imports.iter_mut().zip(&journals) {
            if let Some(journal) = journal {
                mark_as_refreshing(import, journal);
            }
            report.imports.push(build_initial_report(import, journal.as_ref()));
        }

        let write_result = self.write_report_and_state(state, &report);
        if journals.iter().all(Option::is_none) {
            // No snapshot changes, so a write error is ignored: a full disk must not hide the report that explains it.
            return Ok(RefreshResult { report, change_list_files: Vec::new() });
        }
        write_result?;
        self.sync_filesystem()?;

        let updated_names = self.move_staged_files(state, &mut report, journals);
        self.sync_filesystem()?;
        self.write_report_and_state(state, &report)?;
        self.sync_filesystem()?;

        // The open files stay readable after their staging directories are removed.
        let change_list_files = updated_names
            .iter()
            .map(|name| File::open(self.build_update(name).get_changes_path()))
            .collect::<io::Result<_>>()?;
        for name in &updated_names {
            self.remove_staged_update(name)?;
        }

        check_refresh_completed(&report)?;
        Ok(RefreshResult { report, change_list_files })
    }

    /// Applies each update to its snapshot, and records the outcome in `state` and `report`.
    /// Returns the names of the imports that were updated.
    fn move_staged_files(
        &self,
        state: &mut RunState,
        report: &mut RefreshReport,
        journals: Vec<Option<RefreshJournal>>,
    ) -> Vec<Name> {
        let mut updated_names = Vec::new();
        for ((import, import_report), journal) in state.imports.iter_mut().zip(&mut report.imports).zip(journals) {
            let Some(RefreshJournal { new_state, summary, .. }) = journal else { continue };
            match self.build_update(&new_state.name).apply(self.import_write_mode) {
                Ok(()) => {
                    updated_names.push(new_state.name.clone());
                    *import = new_state;
                    import_report.state = RefreshState::Updated;
                    import_report.summary = summary;
                }
                // The journal is kept, so the next refresh applies this update again.
                Err(error) => import_report.failure = Some(error.into()),
            }
        }
        updated_names
    }

    fn write_report_and_state(&self, state: &RunState, report: &RefreshReport) -> io::Result<()> {
        self.write_atomically(&self.run_dir.root().join(DIGEST_FILE), report.to_string().as_bytes())?;
        self.write_state_files(state)
    }

    /// Sends each import's commit to the backend. A failure is ignored, because the next refresh sends them again.
    fn report_import_status(&self, state: &RunState) {
        let reports = state.imports.iter().map(|import| ImportReport {
            name: import.name.clone(),
            tip: Tip { branch: import.branch.clone(), commit: import.commit },
            stale: import.stale.clone(),
            missing_paths: (!import.paths.is_unrestricted()).then(|| import.missing_paths.clone()),
        });
        let _ = self.backend.report_imports(reports.collect());
    }
}

/// Removes the commit from `import`, because its files will match no commit while the update is applied.
fn mark_as_refreshing(import: &mut ImportState, journal: &RefreshJournal) {
    import.commit = None;
    import.refreshing = Some(RefreshProgress { from: journal.old_commit, to: journal.new_state.commit });
    import.stale = None;
}

/// Returns the report for `import` before any file is moved.
fn build_initial_report(import: &ImportState, journal: Option<&RefreshJournal>) -> ImportRefreshReport {
    let report = ImportRefreshReport {
        name: import.name.clone(),
        state: RefreshState::Unchanged,
        from: import.commit,
        to: import.commit,
        summary: ChangeSummary::default(),
        failure: import.stale.clone(),
    };
    match journal {
        Some(journal) => ImportRefreshReport {
            state: RefreshState::Refreshing,
            from: journal.old_commit,
            to: journal.new_state.commit,
            ..report
        },
        None if import.stale.is_some() => ImportRefreshReport { state: RefreshState::Stale, ..report },
        None => report,
    }
}

/// Fails if the update of an import was committed and could not be applied completely.
fn check_refresh_completed(report: &RefreshReport) -> Result<(), Failure> {
    match report.imports.iter().find(|import| import.state == RefreshState::Refreshing) {
        Some(ImportRefreshReport { name, failure: Some(failure), .. }) => {
            Err(failure.clone().context(format!("import {name} is partially refreshed until the next pull-base")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        error::Reason,
        run_dir::test_support::{NEW_COMMIT, OLD_COMMIT, build_import},
    };

    fn build_journal() -> RefreshJournal {
        let new_state = ImportState { commit: Some(NEW_COMMIT), ..build_import("lib") };
        RefreshJournal::new(Some(OLD_COMMIT), new_state, ChangeSummary::default())
    }

    fn build_stale_import() -> ImportState {
        ImportState { stale: Some(Reason::RemoteUnreachable.with_message("down")), ..build_import("lib") }
    }

    fn build_report(import: ImportRefreshReport) -> RefreshReport {
        RefreshReport { base: MergeOutcome::Unchanged { branch: None, commit: None }, imports: vec![import] }
    }

    #[test]
    fn refreshing_import_names_no_commit() {
        let mut import = build_import("lib");

        mark_as_refreshing(&mut import, &build_journal());

        assert_eq!(import.commit, None);
        assert_eq!(import.refreshing, Some(RefreshProgress { from: Some(OLD_COMMIT), to: Some(NEW_COMMIT) }));
    }

    #[test]
    fn failed_import_is_reported_as_stale_at_old_commit() {
        let report = build_initial_report(&build_stale_import(), None);

        assert_eq!(report.state, RefreshState::Stale);
        assert_eq!(report.to, Some(OLD_COMMIT));
    }

    #[test]
    fn stale_import_does_not_fail_refresh() {
        let report = build_report(build_initial_report(&build_stale_import(), None));

        assert!(check_refresh_completed(&report).is_ok());
    }

    #[test]
    fn partially_applied_update_fails_refresh() {
        let mut import_report = build_initial_report(&build_import("lib"), Some(&build_journal()));
        import_report.failure = Some(Reason::StorageFailed.with_message("disk full"));

        assert_eq!(check_refresh_completed(&build_report(import_report)).unwrap_err().reason, Reason::StorageFailed);
    }
}
