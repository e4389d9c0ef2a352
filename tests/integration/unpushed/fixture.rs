//! A running host Run to scan, and plain git clones in which to inspect a bundle.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use tempfile::TempDir;
use vitrine::{
    api::UnpushedWork,
    unpushed::{PackLimits, ScanResult, Scanner, WorkBundle, restore_clone},
};

use crate::{
    harness::{HostRunner, RunningRun},
    support::{Upstream, build_git_command, decode_output, run_checked},
};

/// `commit_file NAME [CONTENT]` commits one file, and `write_random NAME BYTES` writes an incompressible file.
/// `push_head [FLAGS]` pushes HEAD to `agent/x`.
const SHELL_FUNCTIONS: &str = r#"
export GIT_EDITOR=true
commit_file() { echo "${2:-$1}" >"$1"; git add "$1"; git commit -qm "$1"; }
write_random() { head -c "$2" /dev/urandom >"$1"; }
push_head() { git push -q "$@" origin HEAD:refs/heads/agent/x; }
"#;

/// Prints everything that a restore must reproduce. That includes a branch's upstream only if it is on `origin`.
const PRINT_STATE_SCRIPT: &str = r#"
git symbolic-ref -q HEAD || echo detached
git rev-parse -q --verify HEAD || echo unborn
git for-each-ref --format='%(objectname) %(refname) %(upstream)' refs/heads refs/tags refs/notes refs/bisect |
    sed -E '\| refs/remotes/origin/|! s|^([^ ]+ [^ ]+) .*|\1|'
git stash list --format='%H %gs'
git ls-files --stage
git status --porcelain --untracked-files=all
ls .git | grep -E '^(rebase-|sequencer|MERGE_HEAD|CHERRY_PICK_HEAD|REVERT_HEAD|BISECT_START)' || true
find . \( -name .git -o -name build \) -prune -o -type f -perm -u+x -print -o -type l -printf '%p %l\n' | sort
find . \( -name .git -o -name build \) -prune -o -type f -print0 | sort -z | xargs -0r cksum
"#;

pub struct Fixture {
    pub run: RunningRun,
    pub runner: HostRunner,
    temp_dir: TempDir,
}

/// The result of one scan. `work_bundle` is `None` if there is no work, or if none of it fits the limits.
pub struct Checkpoint {
    pub summary: UnpushedWork,
    pub work_bundle: Option<WorkBundle>,
}

impl Checkpoint {
    pub fn new(mut result: ScanResult, limits: PackLimits) -> Self {
        let work_bundle = result.pack(limits);
        if let Some(work_bundle) = &work_bundle {
            assert!(work_bundle.bundle.len() <= limits.total_bytes);
        }
        Self { summary: result.summary, work_bundle }
    }

    #[track_caller]
    pub fn bundle(&self) -> &[u8] {
        &self.work_bundle.as_ref().unwrap_or_else(|| panic!("no bundle: {:?}", self.summary)).bundle
    }

    pub fn decompress_patch(&self) -> Vec<u8> {
        lz4_flex::block::decompress_size_prepended(&self.work_bundle.as_ref().unwrap().patch).unwrap()
    }

    pub fn join_left_out(&self) -> String {
        self.summary.left_out.join("; ")
    }
}

pub fn create_limits(total_bytes: usize) -> PackLimits {
    PackLimits { total_bytes, untracked_bytes: total_bytes }
}

/// Returns a runner whose Repo has `README`, `src/a`, `src/b` and a `.gitignore`, and accepts pushes to `agent/*`.
pub fn create_runner() -> HostRunner {
    let runner = create_runner_for_upstream(&Upstream::create_empty());
    runner.app_upstream.commit_files(&[
        ("README", "app\n"),
        (".gitignore", "build/\n*.log\n!kept.log\n"),
        ("src/a", "a\n"),
        ("src/b", "b\n"),
    ]);
    runner
}

pub fn create_runner_for_upstream(upstream: &Upstream) -> HostRunner {
    let mut runner = HostRunner::new();
    runner.app_upstream = upstream.clone();
    runner
        .write_repo_manifest("app", json!({"url": upstream.path(), "push": {"branches": ["agent/*"], "force": true}}));
    runner
}

impl Fixture {
    pub fn start(runner: HostRunner) -> Self {
        Self { run: runner.start_run(), runner, temp_dir: TempDir::new().unwrap() }
    }

    #[track_caller]
    pub fn from_script(script: &str) -> Self {
        let fixture = Self::start(create_runner());
        fixture.run_script(script);
        fixture
    }

    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        let output = self.run.run_shell(&format!("{SHELL_FUNCTIONS}{script}"));
        assert_eq!(output.exit_code, 0, "{script}\n{}\n{}", output.stdout, output.stderr);
        output.stdout
    }

    pub fn get_work_path(&self) -> PathBuf {
        self.run.run_dir.join("work")
    }

    fn with_scanner<T>(&self, action: impl FnOnce(Scanner) -> T) -> T {
        let start_commit = self.run.read_run_state()["work"]["commit"].as_str().map(|commit| commit.parse().unwrap());
        action(Scanner {
            work_dir: &self.get_work_path(),
            start_commit,
            scratch_dir: self.temp_dir.path(),
            exclude_patterns: &[],
        })
    }

    pub fn scan(&self) -> ScanResult {
        self.with_scanner(|scanner| scanner.scan())
    }

    pub fn scan_commits(&self, previous_bundle: Option<&[u8]>) -> ScanResult {
        self.with_scanner(|scanner| scanner.scan_commits(previous_bundle))
    }

    pub fn take_checkpoint(&self) -> Checkpoint {
        Checkpoint::new(self.scan(), PackLimits::default())
    }

    /// Takes the checkpoint that replaces `previous`, as the sidecar does.
    pub fn take_next_checkpoint(&self, previous: &Checkpoint) -> Checkpoint {
        let mut result = self.scan();
        result.pack(PackLimits::default());
        result.embed_previous_checkpoint(previous.bundle());
        Checkpoint::new(result, PackLimits::default())
    }

    /// Returns the numbers of commits, stashes and files.
    #[track_caller]
    pub fn count_work(&self) -> [i64; 3] {
        let summary = self.take_checkpoint().summary;
        assert_eq!(summary.unread, [""; 0]);
        assert_eq!(summary.left_out, [""; 0]);
        [summary.commits, summary.stashes, summary.files]
    }

    /// Returns a plain clone of the remote that has fetched `checkpoint`.
    #[track_caller]
    pub fn fetch_checkpoint(&self, checkpoint: &Checkpoint) -> PlainClone {
        let clone = PlainClone::new(&self.runner.app_upstream);
        clone.fetch_bundle(checkpoint.bundle());
        clone
    }

    /// Starts another Run of the same Repo, and restores `bundle` in it.
    #[track_caller]
    pub fn restore_in_new_run(&self, bundle: &[u8]) -> Self {
        let mut runner = create_runner_for_upstream(&self.runner.app_upstream);
        runner.env = self.runner.env.clone();
        let restored = Self::start(runner);
        restore_clone(&restored.get_work_path(), bundle).unwrap();
        restored.run_script("git fsck --strict --no-dangling");
        restored
    }

    #[track_caller]
    pub fn read_state(&self) -> String {
        self.run_script(PRINT_STATE_SCRIPT)
    }
}

/// A clone made by `git clone`, outside any Run.
pub struct PlainClone(TempDir);

impl PlainClone {
    pub fn new(upstream: &Upstream) -> Self {
        let clone = Self(TempDir::new().unwrap());
        clone.run_git(&["clone", "-q", "--no-local", upstream.path().to_str().unwrap(), "."]);
        clone
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    #[track_caller]
    pub fn fetch_bundle(&self, bundle: &[u8]) {
        fs::write(self.path().join(".git/bundle"), bundle).unwrap();
        self.run_git(&["fetch", "-q", ".git/bundle", "+refs/vitrine/*:refs/vitrine/*"]);
        self.run_git(&["fsck", "--strict", "--no-dangling"]);
    }

    #[track_caller]
    pub fn run_git(&self, arguments: &[&str]) -> String {
        decode_output(&run_checked(build_git_command(self.path()).args(arguments), b""))
    }

    /// Returns the content of `object`, such as `work:README`, below `refs/vitrine/`.
    #[track_caller]
    pub fn read_file(&self, object: &str) -> String {
        self.run_git(&["show", &format!("refs/vitrine/{object}")])
    }

    /// Returns the files in which `refs/vitrine/work` differs from the remote's default branch.
    #[track_caller]
    pub fn list_changed_files(&self) -> Vec<String> {
        self.run_git(&["diff", "--name-only", "HEAD", "refs/vitrine/work"]).lines().map(Into::into).collect()
    }
}
