//! Sets up a run directory: the imports and the clone in parallel, then the context files, and last `run.json`.
//!
//! `run.json` marks a complete setup. Without it the setup starts over, and with it the clone is not touched.

use std::iter;

use super::{
    backend::{Backend, SnapshotKind},
    checkout_filters::{CheckoutFilter, FilteredFiles},
    clone::{self, CloneSource},
    git_config::write_config_files,
    mount_info::MountInfo,
    state::{ImportState, RunState},
    submodules::resolve_submodule_urls,
    writer::{MAX_CONCURRENT_TREE_WRITES, RunDirWriter, recreate_dir, retry_transfer, write_import},
};
use crate::{
    error::{Failure, FailureSubject, Reason},
    git::Commit,
    snapshot::{CachePolicy, OmittedPaths, Stream, WithStream, WriteMode},
    util::{fs::remove_all, parallel::map_parallel},
};

/// The outcome of writing the clone or one import.
type TreeResult = Result<OmittedPaths, Failure>;

/// The parameters of one attempt to write the clone.
pub struct CloneRequest<'a, B> {
    writer: &'a RunDirWriter<B>,
    pub commit: Option<Commit>,
    /// True if the Run was resumed on an empty volume.
    pub is_volume_lost: bool,
    has_lfs_content: bool,
    cache_policy: CachePolicy,
}

impl<B: Backend> CloneSource for CloneRequest<'_, B> {
    fn open_stream(&self, kind: SnapshotKind) -> Result<Stream, Failure> {
        extract_stream(self.writer.backend.fetch_snapshot(&kind, self.cache_policy)?, self.commit)
    }

    fn run_checkout_filters(&self, has_conversion_attributes: bool) -> Result<FilteredFiles, Failure> {
        let run_dir = &self.writer.run_dir;
        let filter = CheckoutFilter {
            work_dir: &run_dir.get_work_dir(),
            output_dir: run_dir.get_filter_output_dir(),
            uses_user_git_config: self.writer.uses_user_git_config,
            has_conversion_attributes,
            has_lfs_content: self.has_lfs_content,
        };
        filter.convert_files()
    }
}

/// A tree that the setup must write.
enum SetupTask<'a> {
    Clone,
    Import(&'a ImportState),
}

impl<B: Backend> RunDirWriter<B> {
    /// Sets up the run directory. The user of this process becomes the owner of `work/`.
    pub fn set_up(&self) -> Result<RunState, Failure> {
        self.set_up_with(|request| clone::write_clone(&self.run_dir.get_work_dir(), request.commit, request))
    }

    /// Sets up the run directory, and calls `write_clone` for each attempt to write `work/`.
    pub fn set_up_with(
        &self,
        write_clone: impl Fn(&CloneRequest<B>) -> Result<OmittedPaths, Failure> + Sync,
    ) -> Result<RunState, Failure> {
        let _lock = self.acquire_lock()?;
        // Filter output from an interrupted setup would be mistaken for a sign that the filters are still running.
        remove_all(&self.run_dir.get_filter_output_dir())?;

        // This call is needed even if the setup is complete. Without it, a resumed Run could start a second workload,
        // and a Run that is interrupted could not keep its unpushed work.
        let mut state = self.backend.begin_run()?;
        if self.run_dir.read_state()?.is_some() {
            return self.resume_setup(state);
        }

        let results = match MountInfo::read(&self.run_dir)? {
            Some(mount_info) if mount_info.has_work => {
                state = mount_info.state.clone();
                self.write_trees(&state, &[], |request| self.finalize_mounted_clone(request, &mount_info))
            }
            Some(mount_info) => {
                state.imports = mount_info.state.imports;
                self.write_trees(&state, &[], write_clone)
            }
            None => {
                recreate_dir(&self.run_dir.get_imports_dir(), WriteMode::OwnerWritable)?;
                self.write_trees(&state, &state.imports, write_clone)
            }
        };
        remove_all(&self.run_dir.get_filter_output_dir())?;
        record_omitted_paths(&mut state, results)?;

        state.work.submodule_urls = resolve_submodule_urls(&self.run_dir.get_work_dir(), &state.work);
        write_config_files(&self.run_dir, &state, &self.user_rules)?;
        self.sync_filesystem()?;

        self.write_state_files(&state)?;
        // If a power failure lost `run.json` after the workload had started, the next setup would erase its work.
        self.sync_filesystem()?;
        Ok(state)
    }

    /// Writes the clone and `imports` in parallel. Returns the result for the clone, and then one for each import.
    fn write_trees(
        &self,
        state: &RunState,
        imports: &[ImportState],
        write_clone: impl Fn(&CloneRequest<B>) -> TreeResult + Sync,
    ) -> Vec<TreeResult> {
        let tasks = iter::once(SetupTask::Clone).chain(imports.iter().map(SetupTask::Import));
        map_parallel(MAX_CONCURRENT_TREE_WRITES, tasks, |task| match task {
            SetupTask::Clone => self.write_clone_with_retry(state, &write_clone),
            SetupTask::Import(import) => self.write_import_with_retry(import),
        })
    }

    fn write_clone_with_retry(
        &self,
        state: &RunState,
        write_clone: impl Fn(&CloneRequest<B>) -> TreeResult,
    ) -> TreeResult {
        let result = retry_transfer(|cache_policy| {
            write_clone(&CloneRequest {
                writer: self,
                commit: state.work.commit,
                is_volume_lost: state.volume_lost,
                has_lfs_content: state.work.lfs,
                cache_policy,
            })
        });
        result.map_err(|failure| failure.with_subject(FailureSubject::Repo(state.work.repo.clone())))
    }

    fn write_import_with_retry(&self, import: &ImportState) -> TreeResult {
        write_import(&self.run_dir, &import.name, self.import_write_mode, |cache_policy| {
            let snapshot = self.backend.fetch_snapshot(&SnapshotKind::Import(import.name.clone()), cache_policy)?;
            extract_stream(snapshot, import.commit)
        })
    }

    /// Completes a clone whose files and index the node cache has mounted.
    fn finalize_mounted_clone(&self, request: &CloneRequest<B>, mount_info: &MountInfo) -> TreeResult {
        let filtered_files = request.run_checkout_filters(mount_info.has_checkout_filters)?;
        let mtime = clone::get_checkout_mtime();
        clone::finalize_clone(&self.run_dir.get_work_dir(), request.commit, filtered_files, mtime)?;
        Ok(mount_info.state.work.omitted_paths.clone())
    }

    /// Reuses a completed setup, with the current push policy and forge setting from `backend_state`.
    fn resume_setup(&self, backend_state: RunState) -> Result<RunState, Failure> {
        let mut state = self.replay_journals()?;
        state.work.push = backend_state.work.push;
        state.work.push_refusal = backend_state.work.push_refusal;
        state.work.forge = backend_state.work.forge;
        // A volume in format version 1 has no URL and no git configuration files.
        state.work.url = state.work.url.or(backend_state.work.url);

        write_config_files(&self.run_dir, &state, &self.user_rules)?;
        self.write_state_files(&state)?;
        Ok(state)
    }
}

/// Fails if the backend sent another commit than the one that [`Backend::begin_run`] returned.
fn extract_stream(snapshot: WithStream<Option<Commit>>, expected_commit: Option<Commit>) -> Result<Stream, Failure> {
    if snapshot.response != expected_commit {
        return Err(Reason::CommitLost.with_message("the commit was resolved again during the setup"));
    }
    Ok(snapshot.stream)
}

/// Stores the `results` of [`RunDirWriter::write_trees`] in `state`, or returns all their failures joined.
fn record_omitted_paths(state: &mut RunState, results: Vec<TreeResult>) -> Result<(), Failure> {
    if let Some(failure) = Failure::join(results.iter().filter_map(|result| result.as_ref().err())) {
        return Err(failure);
    }

    let import_fields = state.imports.iter_mut().map(|import| &mut import.omitted_paths);
    for (omitted_paths, result) in iter::once(&mut state.work.omitted_paths).chain(import_fields).zip(results) {
        *omitted_paths = result?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run_dir::test_support::{NEW_COMMIT, OLD_COMMIT, build_import, build_run_state};

    fn build_omitted_paths(submodule: &str) -> OmittedPaths {
        let mut omitted_paths = OmittedPaths::default();
        omitted_paths.add_submodule(submodule.into());
        omitted_paths
    }

    #[test]
    fn extract_stream_fails_with_commit_lost_for_other_commit() {
        let snapshot = WithStream { response: Some(NEW_COMMIT), stream: Box::new(std::io::empty()) };
        assert_eq!(extract_stream(snapshot, Some(OLD_COMMIT)).err().unwrap().reason, Reason::CommitLost);
    }

    #[test]
    fn record_omitted_paths_keeps_mounted_imports_unchanged() {
        let mounted_import = ImportState { omitted_paths: build_omitted_paths("in-import"), ..build_import("lib") };
        let mut state = build_run_state(vec![mounted_import.clone()]);

        record_omitted_paths(&mut state, vec![Ok(build_omitted_paths("in-clone"))]).unwrap();

        assert_eq!(state.work.omitted_paths, build_omitted_paths("in-clone"));
        assert_eq!(state.imports, [mounted_import]);
    }

    #[test]
    fn record_omitted_paths_reports_every_failure() {
        let mut state = build_run_state(vec![build_import("lib")]);
        let results = ["first", "second"].map(|message| Err(Reason::TransferFailed.with_message(message)));

        let failure = record_omitted_paths(&mut state, results.into()).unwrap_err();

        assert_eq!(failure.message, "first; second");
    }
}
