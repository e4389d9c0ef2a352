//! Setup and refresh when the process is killed, the disk is full or a stream is truncated.
//! `strace` injects the faults.

use std::{collections::BTreeSet, fs, io::Cursor, path::Path};

use parking_lot::Mutex;
use serde_json::json;
use vitrine::{
    error::{Failure, Reason},
    git::{Commit, Tip},
    run_dir::{
        Backend, ImportReport, MergeOutcome, RefreshResponse, RefreshState, RunDir, RunDirWriter, RunState,
        SnapshotKind,
    },
    snapshot::{CachePolicy, WithStream, WriteMode},
    util::Name,
};

use crate::{
    harness::{CommandOutput, HostRunner, REFUSED_EXIT_CODE, RunningRun, SnapshotFixture, read_file_stamps},
    support::{Upstream, assert_contains, assert_not_contains, generate_random_bytes},
};

const STRACE_COMMAND: [&str; 5] = ["strace", "-f", "-qq", "-o", "/dev/null"];

/// Replaces the operator for a restarted sidecar. A request fails with `RemoteUnreachable` if its field is `None`.
#[derive(Default)]
struct StubBackend {
    run_state: Option<RunState>,
    import_update: Option<ImportUpdate>,
    reported_imports: Mutex<Vec<ImportReport>>,
}

struct ImportUpdate {
    commit: Commit,
    stream: Vec<u8>,
}

fn create_unreachable_failure() -> Failure {
    Reason::RemoteUnreachable.with_message("the stub backend has no response")
}

impl Backend for StubBackend {
    fn begin_run(&self) -> Result<RunState, Failure> {
        self.run_state.clone().ok_or_else(create_unreachable_failure)
    }

    fn fetch_snapshot(&self, _: &SnapshotKind, _: CachePolicy) -> Result<WithStream<Option<Commit>>, Failure> {
        Err(create_unreachable_failure())
    }

    fn fetch_import_update(
        &self,
        _: &Name,
        _: Option<Commit>,
        _: CachePolicy,
    ) -> Result<WithStream<RefreshResponse>, Failure> {
        let update = self.import_update.as_ref().ok_or_else(create_unreachable_failure)?;
        let response = RefreshResponse {
            tip: Tip { branch: None, commit: Some(update.commit) },
            is_full_snapshot: false,
            missing_paths: Vec::new(),
        };
        Ok(WithStream { response, stream: Box::new(Cursor::new(update.stream.clone())) })
    }

    fn report_imports(&self, imports: Vec<ImportReport>) -> Result<(), Failure> {
        *self.reported_imports.lock() = imports;
        Ok(())
    }
}

/// Returns the writer that a restarted sidecar would have for `run_dir`.
fn create_run_dir_writer(run_dir: &Path, backend: StubBackend) -> RunDirWriter<StubBackend> {
    RunDirWriter {
        run_dir: RunDir::from_root(run_dir.into()),
        backend,
        import_write_mode: WriteMode::ReadOnly,
        uses_user_git_config: false,
        user_rules: Default::default(),
        is_durable: false,
    }
}

/// A Run whose import `lib` is at `old_commit`, while the remote is at `new_commit`.
struct OutdatedRun {
    run: RunningRun,
    lib: Upstream,
    old_commit: String,
    new_commit: String,
}

impl OutdatedRun {
    /// `lib` must already be registered as an import. `wrapper` is passed to `HostRunner::start_run_with_wrapper`.
    fn start(runner: &HostRunner, lib: Upstream, wrapper: &[&str]) -> Self {
        let old_commit =
            lib.commit_files(&[("edited", "1"), ("file-to-dir", "1"), ("dir-to-link/a", "1"), ("removed/a", "1")]);
        let run = runner.start_run_with_wrapper(wrapper);
        let new_commit = lib
            .begin_commit()
            .with_file("edited", "2")
            .with_file("file-to-dir/a", "2")
            .with_symlink("dir-to-link", "removed")
            .with_removed_path("removed")
            .with_file("added/large", generate_random_bytes(1, 700_000))
            .commit();
        Self { run, lib, old_commit, new_commit }
    }

    /// Returns the import's commit according to `run.json`. The commit is absent while files are being moved.
    fn read_recorded_commit(&self) -> Option<String> {
        self.run.read_run_state()["imports"][0]["commit"].as_str().map(Into::into)
    }

    /// Returns true if `run.json`, a context file or the digest states that the import is at `commit`.
    fn is_reported_as_current(&self, commit: &str) -> bool {
        let digest = fs::read_to_string(self.run.run_dir.join("DIGEST.md")).unwrap_or_default();
        self.read_recorded_commit().as_deref() == Some(commit)
            || self.run.read_file("AGENTS.md").contains(commit)
            || self.run.read_file("CLAUDE.md").contains(commit)
            || digest.contains(&format!("-> {commit:.12}"))
            || digest.contains(&format!(" at {commit:.12}"))
    }

    #[track_caller]
    fn assert_files_match_every_reported_commit(&self) {
        for commit in [&self.old_commit, &self.new_commit] {
            if self.is_reported_as_current(commit) {
                self.lib.assert_snapshot(commit, &self.run.get_import_path("lib"));
            }
        }
    }

    fn read_refresh_stage(&self) -> RefreshStage {
        match self.read_recorded_commit() {
            None => RefreshStage::MovingFiles,
            Some(commit) if commit == self.new_commit => RefreshStage::NewCommit,
            Some(_) => RefreshStage::OldCommit,
        }
    }
}

/// The progress of a refresh, according to `run.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum RefreshStage {
    OldCommit,
    MovingFiles,
    NewCommit,
}

/// The `occurrence`-th call of one of the comma-separated `syscalls` on `path`, which is relative to the run directory.
struct FaultPoint {
    syscalls: &'static str,
    path: &'static str,
    occurrence: usize,
}

/// `.state/next` is the temporary file of every atomic write. The setup accounts for its first occurrences.
const FAULT_POINTS: [FaultPoint; 13] = [
    FaultPoint { syscalls: "mkdir", path: ".state/staging/lib/files", occurrence: 1 },
    FaultPoint { syscalls: "write,pwrite64", path: ".state/staging/lib/files/added/large", occurrence: 1 },
    FaultPoint { syscalls: "openat", path: ".state/next", occurrence: 7 },
    FaultPoint { syscalls: "rename", path: ".state/next", occurrence: 4 },
    FaultPoint { syscalls: "rename", path: ".state/next", occurrence: 5 },
    FaultPoint { syscalls: "rename", path: ".state/next", occurrence: 6 },
    FaultPoint { syscalls: "rename", path: ".state/next", occurrence: 7 },
    FaultPoint { syscalls: "rename", path: ".state/next", occurrence: 9 },
    FaultPoint { syscalls: "rmdir", path: "imports/lib/removed", occurrence: 1 },
    FaultPoint { syscalls: "rename", path: ".state/staging/lib/files/edited", occurrence: 1 },
    FaultPoint { syscalls: "rename", path: ".state/staging/lib/files/file-to-dir", occurrence: 1 },
    FaultPoint { syscalls: "rename", path: ".state/staging/lib/files/dir-to-link", occurrence: 1 },
    FaultPoint { syscalls: "unlink", path: ".state/staging/lib/journal.json", occurrence: 1 },
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RecoveryOutcome {
    after_fault: RefreshStage,
    after_recovery: RefreshStage,
}

/// Injects `fault`, in strace's syntax, at `point` of a refresh, and then recovers as a restarted sidecar does.
/// Asserts that the run directory is consistent after both steps.
fn inject_fault_and_recover(point: &FaultPoint, fault: &str) -> RecoveryOutcome {
    let runner = HostRunner::new();
    let path = runner.get_run_dir().join(point.path);
    let injection = format!("inject={}:{fault}:when={}", point.syscalls, point.occurrence);
    let mut wrapper = STRACE_COMMAND.to_vec();
    wrapper.extend(["-b", "execve", "-P", path.to_str().unwrap(), "-e", &injection]);
    let outdated = OutdatedRun::start(&runner, runner.create_import("lib"), &wrapper);

    let output = outdated.run.run_shell("vitrine pull-base");
    let has_failed = output.exit_code != 0 || output.stdout.contains("stale");
    assert!(has_failed, "`{injection}` on {} had no effect: {}", point.path, output.stdout);
    outdated.assert_files_match_every_reported_commit();
    let after_fault = outdated.read_refresh_stage();

    let writer = create_run_dir_writer(&outdated.run.run_dir, StubBackend::default());
    writer.recover_refresh().unwrap();
    outdated.assert_files_match_every_reported_commit();
    assert_not_contains(&outdated.run.read_file("AGENTS.md"), &["being refreshed"]);
    assert!(!outdated.run.run_dir.join(".state/staging/lib").exists());

    let after_recovery = outdated.read_refresh_stage();
    assert_ne!(after_recovery, RefreshStage::MovingFiles, "`{injection}` on {}", point.path);
    if after_recovery == RefreshStage::NewCommit {
        let reported_commit = writer.backend.reported_imports.lock()[0].tip.commit;
        assert_eq!(reported_commit, Some(outdated.new_commit.parse().unwrap()));
    }
    RecoveryOutcome { after_fault, after_recovery }
}

#[test]
fn refresh_stays_consistent_and_recovers_after_sigkill_or_enospc() {
    use RefreshStage::{MovingFiles, NewCommit, OldCommit};

    let mut outcomes = BTreeSet::new();
    for point in &FAULT_POINTS {
        for fault in ["signal=KILL", "error=ENOSPC"] {
            outcomes.insert(inject_fault_and_recover(point, fault));
        }
    }

    // The fault points must cover an abandoned refresh, and a roll-forward from each stage.
    let expected = BTreeSet::from([
        RecoveryOutcome { after_fault: OldCommit, after_recovery: OldCommit },
        RecoveryOutcome { after_fault: OldCommit, after_recovery: NewCommit },
        RecoveryOutcome { after_fault: MovingFiles, after_recovery: NewCommit },
        RecoveryOutcome { after_fault: NewCommit, after_recovery: NewCommit },
    ]);
    assert_eq!(outcomes, expected);
}

#[test]
fn refresh_with_truncated_stream_keeps_old_snapshot() {
    let runner = HostRunner::new();
    let fixture = SnapshotFixture::new();
    runner.add_import_from_url("lib", fixture.upstream.path().to_str().unwrap());
    let outdated = OutdatedRun::start(&runner, fixture.upstream.clone(), &[]);
    let stream = fixture.build_update_stream(&outdated.old_commit, &outdated.new_commit).unwrap();

    for (length, expected_state, expected_commit) in [
        (0, RefreshState::Stale, &outdated.old_commit),
        (20, RefreshState::Stale, &outdated.old_commit),
        (300_000, RefreshState::Stale, &outdated.old_commit),
        (stream.len() - 1, RefreshState::Stale, &outdated.old_commit),
        (stream.len(), RefreshState::Updated, &outdated.new_commit),
    ] {
        let update = ImportUpdate { commit: outdated.new_commit.parse().unwrap(), stream: stream[..length].into() };
        let backend = StubBackend { import_update: Some(update), ..StubBackend::default() };
        let writer = create_run_dir_writer(&outdated.run.run_dir, backend);

        let refresh = writer.refresh_imports(|| MergeOutcome::Skipped { message: String::new() }).unwrap();

        assert_eq!(refresh.report.imports[0].state, expected_state, "length {length}");
        assert_eq!(outdated.read_recorded_commit().as_ref(), Some(expected_commit), "length {length}");
        outdated.assert_files_match_every_reported_commit();
    }
}

#[test]
fn setup_with_full_disk_does_not_start_workload() {
    let runner = HostRunner::new();
    runner.create_import("lib").commit_files(&[("a", "1"), ("b", "2")]);
    let path = runner.get_run_dir().join("imports/lib/b");
    let mut wrapper = STRACE_COMMAND.to_vec();
    wrapper.extend(["-P", path.to_str().unwrap(), "-e", "inject=write:error=ENOSPC"]);

    let output = CommandOutput::capture(&mut runner.build_command(&wrapper, "echo started"));

    assert_eq!(output.exit_code, REFUSED_EXIT_CODE);
    assert_eq!(output.stdout, "");
    assert_contains(&output.stderr, &["import lib: could not write `b`", "No space left"]);
}

#[test]
fn repeated_setup_does_not_modify_completed_run_directory() {
    let runner = HostRunner::new();
    runner.create_import("lib").commit_files(&[("a", "1")]);
    let run = runner.start_run();
    run.run_shell("rm -rf .git; ln -s ../imports .git; ln -s ../run.json README.link; echo work >uncommitted")
        .expect_success();
    let stamps_before = read_file_stamps(&run.run_dir);

    let run_state = RunDir::from_root(run.run_dir.clone()).read_state().unwrap();
    let backend = StubBackend { run_state: run_state.clone(), ..StubBackend::default() };
    let result = create_run_dir_writer(&run.run_dir, backend).set_up();

    assert_eq!(result.ok(), run_state);
    assert_eq!(read_file_stamps(&run.run_dir), stamps_before);
}

#[test]
fn interrupted_refresh_with_version_1_journal_is_rolled_forward() {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    let old_commit = lib.commit_files(&[("edited", "1"), ("removed", "1")]);
    let run = runner.start_run();
    let new_commit = lib.begin_commit().with_file("edited", "2").with_removed_path("removed").commit();

    let staging_dir = run.run_dir.join(".state/staging/lib");
    fs::create_dir_all(staging_dir.join("files")).unwrap();
    fs::write(staging_dir.join("files/edited"), "2").unwrap();
    let journal = json!({
        "from": old_commit,
        "next": {"name": "lib", "path": run.get_import_path("lib"), "branch": "main", "commit": new_commit},
        "update": {
            "removed": [b"removed"],
            "changes": [{"path": "edited", "change": "modified"}, {"path": "removed", "change": "removed"}],
        },
    });
    fs::write(staging_dir.join("journal.json"), journal.to_string()).unwrap();

    create_run_dir_writer(&run.run_dir, StubBackend::default()).recover_refresh().unwrap();

    run.assert_import_is_current("lib", &lib);
    assert_contains(&run.read_file("DIGEST.md"), &["(0 added, 1 modified, 1 removed)", "D `removed`"]);
}
