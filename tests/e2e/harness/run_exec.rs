//! Runs commands in a Run's containers with `kubectl exec`, and asserts on the files that the workload sees.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use vitrine::api::{Phase, RunStatus};

use super::{COMMIT_SCRIPT, CaptureOutput, CommandOutput, Run, WORKLOAD_CONTAINER};
use crate::support::{Upstream, assert_contains, run_checked};

impl Run<'_> {
    /// Returns a `kubectl exec` command that runs `script` in the container `container_name`.
    pub fn build_exec_command(&self, container_name: &str, script: &str) -> Command {
        let pod_name = self.get_pod_name();
        self.namespace.build_kubectl_command(&["exec", &pod_name, "-c", container_name, "--", "sh", "-ec", script])
    }

    /// Runs `script` in the workload's container.
    #[track_caller]
    pub fn try_run_shell(&self, script: &str) -> CommandOutput {
        self.build_exec_command(WORKLOAD_CONTAINER, script).capture_output()
    }

    /// Runs `script` in the workload's container, asserts that `script` succeeds, and returns its stdout.
    #[track_caller]
    pub fn run_shell(&self, script: &str) -> String {
        self.try_run_shell(script).expect_success()
    }

    /// Like [`Self::run_shell`], but in the container `container_name`.
    #[track_caller]
    pub fn run_shell_in_container(&self, container_name: &str, script: &str) -> String {
        self.build_exec_command(container_name, script).capture_output().expect_success()
    }

    /// Like [`Self::run_shell`], but returns the unmodified bytes of stdout.
    #[track_caller]
    pub fn run_shell_bytes(&self, script: &str) -> Vec<u8> {
        run_checked(&mut self.build_exec_command(WORKLOAD_CONTAINER, script), b"")
    }

    /// Like [`Self::run_shell`], but parses stdout as JSON.
    #[track_caller]
    pub fn run_shell_json(&self, script: &str) -> Value {
        serde_json::from_str(&self.run_shell(script)).unwrap()
    }

    /// Sends the signal `signal_name`, such as `TERM`, to the workload's main process.
    #[track_caller]
    pub fn signal_workload(&self, signal_name: &str) {
        // The result is ignored, because the shell is killed if the container exits first.
        _ = self.try_run_shell(&format!("kill -{signal_name} 1"));
    }

    /// Makes a workload that runs `IDLE_SCRIPT` exit with code 0, and waits until the Run has succeeded.
    #[track_caller]
    pub fn finish_workload(&self) -> RunStatus {
        self.signal_workload("USR1");
        self.wait_for_phase(Phase::Succeeded)
    }

    /// Commits a new file in `work/` and pushes the commit to `branch`. On success, stdout is the commit id.
    #[track_caller]
    pub fn commit_and_push(&self, branch: &str) -> CommandOutput {
        self.try_run_shell(&format!(
            "{COMMIT_SCRIPT}; git push origin HEAD:refs/heads/{branch} >&2; git rev-parse HEAD"
        ))
    }

    /// Asserts that the workload can push a new commit to `branch` of `upstream`.
    #[track_caller]
    pub fn assert_push_succeeds(&self, upstream: &Upstream, branch: &str) {
        let pushed_commit = self.commit_and_push(branch).expect_success();
        assert_eq!(upstream.resolve_revision(branch), Some(pushed_commit));
    }

    /// Asserts that the workload can fetch a new commit from `upstream`, and push a commit to a new branch.
    #[track_caller]
    pub fn assert_fetch_and_push_succeed(&self, upstream: &Upstream) {
        let unique_name = format!("agent/{:x}", rand::random::<u32>());
        let upstream_commit = upstream.commit_files(&[(&unique_name, "upstream")]);
        assert_eq!(self.run_shell("git fetch -q; git rev-parse origin/main"), upstream_commit);

        self.assert_push_succeeds(upstream, &unique_name);
    }

    /// Asserts that the files of the import `import_name`, as the workload sees them, equal `commit` of `upstream`.
    #[track_caller]
    pub fn assert_snapshot(&self, import_name: &str, upstream: &Upstream, commit: &str) {
        let archive = self.run_shell_bytes(&format!("tar -cf - -C $VITRINE_IMPORTS/{import_name} ."));
        let extracted_directory = TempDir::new().unwrap();
        run_checked(Command::new("tar").arg("-xC").arg(extracted_directory.path()), &archive);

        upstream.assert_snapshot(commit, extracted_directory.path());
    }

    /// Asserts that the files, `run.json`, the context file and the Run's status all have the import at `commit`.
    #[track_caller]
    pub fn assert_import_at_commit(&self, import_name: &str, upstream: &Upstream, commit: &str) {
        self.assert_snapshot(import_name, upstream, commit);

        for file_name in ["run.json", "AGENTS.md"] {
            assert_contains(&self.run_shell(&format!("cat $VITRINE_RUN_DIR/{file_name}")), &[commit]);
        }

        self.wait_for_status(&format!("import {import_name} at commit {commit}"), |status| {
            let recorded_commit = status.find_import(import_name).and_then(|import| import.commit);
            recorded_commit.is_some_and(|recorded_commit| recorded_commit.to_string() == commit)
        });
    }
}
