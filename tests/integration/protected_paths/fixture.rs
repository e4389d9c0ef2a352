//! A Repo whose Runs may push to `agent/*`, and assertions on their pushes.

use serde_json::{Value, json};

use crate::{
    harness::{HostRunner, RunningRun},
    support::assert_contains,
};

pub const WORKFLOW_PATH: &str = ".github/workflows/ci.yml";
pub const PUSH_SCRIPT: &str = "git push -q --force origin HEAD:refs/heads/agent/x";

/// Returns a runner whose base has `WORKFLOW_PATH` with five lines, `CODEOWNERS` and `deploy/key`. The tag `old` is the
/// previous commit, which has a retired workflow and no `CODEOWNERS`.
pub fn create_runner() -> HostRunner {
    let runner = HostRunner::new();
    let upstream = &runner.app_upstream;
    upstream.commit_files(&[(WORKFLOW_PATH, "retired\n")]);
    upstream.run_git(&["tag", "old"]);
    upstream.commit_files(&[(WORKFLOW_PATH, "a\nb\nc\nd\ne\n"), ("CODEOWNERS", "* @alice\n"), ("deploy/key", "1\n")]);

    set_push_fields(&runner, json!({}));
    runner
}

/// Writes the Repo with `fields` in its `spec.push`.
pub fn set_push_fields(runner: &HostRunner, fields: Value) {
    let mut push = json!({"branches": ["agent/*"], "force": true});
    push.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    runner.write_repo_manifest("app", json!({"url": runner.app_upstream.path(), "push": push}));
}

/// Changes the workflow's first line on `branch` of the remote, as a person would.
pub fn commit_workflow_change(runner: &HostRunner, branch: &str) {
    runner.app_upstream.begin_commit().with_branch(branch).with_file(WORKFLOW_PATH, "A\nb\nc\nd\ne\n").commit();
}

/// Returns a script that appends a line to `path`, which it creates if necessary, and commits.
pub fn build_edit_script(path: &str) -> String {
    format!("mkdir -p $(dirname {path}); echo more >>{path}; git add -A; git commit -qm edit")
}

#[track_caller]
pub fn assert_push_succeeds(run: &RunningRun, script: &str) {
    run.run_shell(&format!("{script}; {PUSH_SCRIPT}")).expect_success();
}

/// Runs `script` and pushes `HEAD`. Returns the push's output, which must report `expected_path` as protected.
#[track_caller]
pub fn assert_push_is_refused(run: &RunningRun, script: &str, expected_path: &str) -> String {
    let output = run.run_shell(&format!("{script}; {PUSH_SCRIPT}")).expect_failure();
    assert_contains(&output, &[&format!(" {expected_path}, which is protected")]);
    output
}
