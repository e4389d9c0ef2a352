//! Finds the Run's own recent pushes and pull requests, which the forge may not have reacted to yet.

use std::time::{Duration, SystemTime};

use super::{client::ForgeClient, create::find_last_body_write_time};
use crate::{
    git::{Commit, command::capture_text},
    workload::git::build_work_command,
};

pub(super) struct LoggedPush {
    pub commit: Commit,
    time: SystemTime,
}

impl LoggedPush {
    /// `line` has the form `COMMIT origin/BRANCH@{SECONDS}`.
    fn from_reflog_line(line: &str) -> Option<Self> {
        let (commit, selector) = line.split_once(' ')?;
        let seconds = selector.strip_suffix('}')?.rsplit_once('{')?.1.parse().ok()?;

        Some(Self { commit: commit.parse().ok()?, time: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds) })
    }
}

impl ForgeClient {
    /// Returns the time since this Run pushed `commit` or wrote a pull request, either of which can start checks.
    pub fn get_trigger_age(&self, commit: Commit) -> Option<Duration> {
        let push_time = self.list_pushes().into_iter().find(|push| push.commit == commit).map(|push| push.time);
        push_time.max(find_last_body_write_time(&self.run_dir))?.elapsed().ok()
    }

    /// Returns the pushes in the reflogs of the Run's clone, newest first. Returns none if git fails.
    pub(super) fn list_pushes(&self) -> Vec<LoggedPush> {
        let mut command = build_work_command(&self.run_dir, &["log", "--walk-reflogs", "--remotes"]);
        command.args(["--grep-reflog=update by push", "--no-show-signature", "--date=unix", "--format=%H %gd"]);

        capture_text(&mut command).unwrap_or_default().lines().filter_map(LoggedPush::from_reflog_line).collect()
    }
}
