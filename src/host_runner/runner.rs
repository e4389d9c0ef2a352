//! Runs one Run on the local machine: launch, setup, workload and cleanup.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicU32},
    thread,
    time::{Duration, SystemTime},
};

use super::{backend::LocalBackend, directory::LockedRunDir, signals::SignalForwarder, workload};
use crate::{
    api::{RunPush, UnpushedWork, describe_missing_paths},
    error::Failure,
    git::{command::build_global_command, url_alias::UserRules},
    launch::{self, LaunchRequest, LaunchResult, Session, SessionOptions, WorkRequest},
    manifests::NamespaceManifests,
    mirror::{self, GcRoots, MirrorManager},
    run_dir::{ImportState, RunDir, RunDirWriter, socket::Listener},
    sidecar_server::server::spawn_server,
    snapshot::WriteMode,
    util::{Name, text},
    workload::build_default_identity_config,
};

/// The Run's creation time is backdated by this duration, because some filesystems store coarse timestamps.
const MAX_TIMESTAMP_GRANULARITY: Duration = Duration::from_secs(2);
/// A file in the cache directory, whose modification time is the time of the last garbage collection.
const GC_TIMESTAMP_FILE: &str = "tidied";

pub struct Options {
    pub manifests: NamespaceManifests,
    pub repo: Name,
    pub name: Name,
    pub work_ref: Option<String>,
    pub work_base: Option<String>,
    pub pull_request: Option<u64>,
    pub push: Option<RunPush>,
    pub state_dir: PathBuf,
    pub mirror_settings: mirror::Settings,
    pub command: Vec<OsString>,
}

pub struct RunResult {
    pub exit_code: u8,
    /// Set if `work/` was not deleted, because it may contain unpushed work.
    pub retained_clone: Option<RetainedClone>,
}

pub struct RetainedClone {
    pub path: PathBuf,
    pub unpushed_work: UnpushedWork,
}

struct HostRunner<'a> {
    run_dir: &'a RunDir,
    mirrors: &'a MirrorManager,
    runtime: &'a tokio::runtime::Handle,
    signals: &'a SignalForwarder,
    report_progress: &'a (dyn Fn(&str) + Sync),
}

/// Runs `options.command` in a new run directory. An error means that the workload never started.
pub fn run(options: Options, report_progress: &(dyn Fn(&str) + Sync)) -> Result<RunResult, Failure> {
    let signals = SignalForwarder::install()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let mirrors = MirrorManager::new(options.mirror_settings.clone(), runtime.handle().clone());

    let state_dir = std::path::absolute(&options.state_dir)?;
    let run_dir = RunDir::new(&state_dir, &options.manifests.namespace, &options.name);
    let locked_dir = LockedRunDir::acquire(run_dir.clone())?;

    let runner = HostRunner {
        run_dir: &run_dir,
        mirrors: &mirrors,
        runtime: runtime.handle(),
        signals: &signals,
        report_progress,
    };
    let result = runner.launch_and_run_workload(options);
    // Waiting for the runtime's tasks would let an unresponsive remote block the exit.
    runtime.shutdown_background();

    let cleanup_result = match result {
        Ok(_) => locked_dir.remove_except_unpushed_work(),
        Err(_) => locked_dir.remove().map(|()| None),
    };
    let unpushed_work = cleanup_result.unwrap_or_else(|error| {
        report_progress(&format!("could not remove {}: {error}", run_dir.root().display()));
        None
    });
    let retained_clone =
        unpushed_work.map(|unpushed_work| RetainedClone { path: run_dir.get_work_dir(), unpushed_work });

    let exit_code = match signals.get_last_signal() {
        // A signal that prevented the start is reported with a shell's exit code, instead of as a failure.
        Some(signal) => result.unwrap_or_else(|_| 128 + signal),
        None => {
            collect_garbage_if_due(&mirrors);
            result?
        }
    };
    Ok(RunResult { exit_code, retained_clone })
}

impl HostRunner<'_> {
    /// Returns the workload's exit code.
    fn launch_and_run_workload(&self, options: Options) -> Result<u8, Failure> {
        let created_at = SystemTime::now() - MAX_TIMESTAMP_GRANULARITY;
        // Each of these starts git processes, which then run while the launch waits for the remote.
        let user_rules_thread = thread::spawn(|| UserRules::read(build_global_command()));
        let identity_thread = thread::spawn(build_default_identity_config);
        let launch_result = self.launch_run(&options)?;

        let Options { manifests, repo, name, work_ref, work_base, push, command, .. } = options;
        let run_id = rand::random::<u128>().to_string();
        let session = Session {
            object_reader: manifests,
            mirrors: self.mirrors.clone(),
            repo,
            work: launch_result.work,
            imports: launch_result.imports,
            options: SessionOptions { work_ref, work_base, push, size_limit_bytes: None, created_at, run_id },
        };

        let user_rules = user_rules_thread.join().expect("reading the rules does not panic");
        let writer = Arc::new(self.create_writer(session, name, user_rules));
        for import in writer.set_up()?.imports {
            (self.report_progress)(&format_import_progress(&import));
        }

        spawn_server(writer, Listener::bind_socket_file(self.run_dir)?);
        let identity_config = identity_thread.join().expect("reading the identity does not panic");
        workload::run_command(&command, self.run_dir, identity_config.as_deref(), self.signals, self.report_progress)
    }

    /// Resolves the Repo and its imports to commits. A signal interrupts the launch.
    fn launch_run(&self, options: &Options) -> Result<LaunchResult, Failure> {
        let request = LaunchRequest {
            repo: &options.repo,
            expected_imports: &[],
            cached_targets: None,
            run_dir: self.run_dir,
            size_limit_bytes: None,
            node_cache_may_have_trees: false,
            timeout: self.mirrors.settings().remotes.fetch_timeout,
        };
        let work_request = WorkRequest {
            reference: options.work_ref.as_deref(),
            base: options.work_base.as_deref(),
            pull_request: options.pull_request,
        };

        let launch = async {
            let result = launch::launch_run(&options.manifests, self.mirrors, &request, &work_request).await;
            result.map_err(|error| error.failure)
        };
        self.runtime.block_on(self.signals.run_until_interrupted(launch))
    }

    fn create_writer(
        &self,
        session: Session<NamespaceManifests>,
        run_name: Name,
        user_rules: UserRules,
    ) -> RunDirWriter<LocalBackend> {
        let backend = LocalBackend {
            session,
            run_name,
            runtime: self.runtime.clone(),
            signals: self.signals.clone(),
            forge_write_count: AtomicU32::new(0),
        };
        RunDirWriter {
            run_dir: self.run_dir.clone(),
            backend,
            import_write_mode: WriteMode::ReadOnly,
            uses_user_git_config: true,
            user_rules,
            is_durable: false,
        }
    }
}

fn format_import_progress(import: &ImportState) -> String {
    let branch = text::escape(import.branch.as_deref().unwrap_or("HEAD"));
    let commit = import.commit.map_or("no commit".into(), |commit| commit.to_short_hex());
    let warning = describe_missing_paths(&import.missing_paths).map_or_default(|message| format!("; {message}"));
    format!("import {}: {branch} at {commit}{warning}", import.name)
}

/// Garbage-collects the mirrors at most once per `gc_interval`, across all runners that share the cache directory.
fn collect_garbage_if_due(mirrors: &MirrorManager) {
    let settings = mirrors.settings();
    let timestamp_path = settings.cache_dir.join(GC_TIMESTAMP_FILE);

    let is_due = !is_modified_within(&timestamp_path, settings.gc_interval);
    if is_due && fs::write(timestamp_path, "\n").is_ok() {
        // A failure is harmless, because the next collection retries.
        let _ = mirrors.collect_garbage(&GcRoots::default());
    }
}

/// Returns false if `path` does not exist, or if its modification time is in the future.
fn is_modified_within(path: &Path, max_age: Duration) -> bool {
    let Ok(modification_time) = fs::metadata(path).and_then(|metadata| metadata.modified()) else { return false };
    modification_time.elapsed().is_ok_and(|age| age < max_age)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn is_within_hour(modification_time: SystemTime) -> bool {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_modified(modification_time).unwrap();
        is_modified_within(file.path(), HOUR)
    }

    #[test]
    fn is_modified_within_compares_file_age() {
        assert!(is_within_hour(SystemTime::now() - HOUR / 2));
        assert!(!is_within_hour(SystemTime::now() - HOUR * 2));
    }

    #[test]
    fn is_modified_within_is_false_for_future_timestamp() {
        assert!(!is_within_hour(SystemTime::now() + HOUR / 2));
    }
}
