//! Reads a Run's unpushed work and checkpoints, from its status and with `vitrine fetch`.

use serde_json::{Value, json};
use tempfile::TempDir;
use vitrine::api::{RunStatus, UnpushedWork};

use super::{CaptureOutput, Namespace, Run, get_condition, get_name, git::run_git};
use crate::support::Upstream;

impl Namespace {
    /// Returns the names of the Secrets that store kept work. Excludes the Secrets that store logs.
    pub fn list_kept_work_secrets(&self) -> Vec<String> {
        let secrets = self.list_objects("secrets");
        secrets.iter().map(get_name).filter(|name| name.contains("-work-")).map(str::to_owned).collect()
    }
}

impl Run<'_> {
    /// Waits until the Run has finished or is parked, and returns `status.unpushedWork`.
    #[track_caller]
    pub fn wait_for_unpushed_work(&self) -> UnpushedWork {
        let status = self.wait_for_status("a finished or parked phase", |status| status.phase.has_stopped());
        let Some(unpushed_work) = status.unpushed_work.clone() else {
            panic!("the status of Run {} has no unpushedWork: {:#}", self.name, json!(status));
        };
        unpushed_work
    }

    /// Waits until a checkpoint with `commit_count` commits and `file_count` uncommitted files is stored.
    #[track_caller]
    pub fn wait_for_checkpoint(&self, commit_count: i64, file_count: i64) -> RunStatus {
        self.wait_for_status(&format!("a checkpoint with {commit_count} commits and {file_count} files"), |status| {
            let work = status.unpushed_work.as_ref();
            work.is_some_and(|work| work.kept.is_some() && work.commits == commit_count && work.files == file_count)
        })
    }

    /// Returns the reason of the Run's `UnpushedWork` condition.
    #[track_caller]
    pub fn get_unpushed_work_reason(&self) -> Value {
        get_condition(&self.get_object(), "UnpushedWork")["reason"].clone()
    }

    /// Clones `upstream`, runs `vitrine fetch` for this Run in the clone, and returns the clone's directory.
    #[track_caller]
    pub fn fetch_kept_work(&self, upstream: &Upstream) -> TempDir {
        let clone_directory = TempDir::new().unwrap();
        run_git(clone_directory.path(), &["clone", "-q", "--no-local", upstream.path().to_str().unwrap(), "."]);

        self.build_vitrine_command("fetch").current_dir(clone_directory.path()).capture_output().expect_success();
        clone_directory
    }

    /// Returns the content of the file `path` on the branch that `vitrine fetch` creates for this Run.
    #[track_caller]
    pub fn fetch_kept_file(&self, upstream: &Upstream, path: &str) -> String {
        let clone_directory = self.fetch_kept_work(upstream);
        run_git(clone_directory.path(), &["show", &format!("vitrine/{}:{path}", self.name)])
    }
}
