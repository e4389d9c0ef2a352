//! The part of a Run's status that describes unpushed work, and the Secrets in which that work is stored.

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::ConditionStatus;
use crate::{git::Commit, util::text};

/// The maximum size of a git bundle of kept work.
pub const MAX_BUNDLE_BYTES: usize = 4 << 20;
/// The maximum compressed size of the patch that is stored with a bundle.
pub const MAX_PATCH_BYTES: usize = 1 << 20;

/// The maximum number of entries in `unread`, and in `leftOut`.
const MAX_REPORT_LINES: usize = 4;
const MAX_REPORT_LINE_BYTES: usize = 350;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UnpushedWork {
    /// Number of commits that the workload created and that are not on the remote.
    pub commits: i64,
    /// Number of git stashes.
    pub stashes: i64,
    /// Number of files with uncommitted changes, including untracked files.
    pub files: i64,
    /// Number of untracked files. They alone do not retain a Run whose workload exited by itself.
    pub untracked_files: i64,
    /// Descriptions of the parts of the clone that could not be scanned, and that may contain more unpushed work.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<String>,
    /// Descriptions of the unpushed work that was found but not stored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// True if the work that was not stored may include a commit, a stash or a change to a tracked file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tracked_left_out: bool,
    /// The stored copy of the unpushed work, which `vitrine diff` and `vitrine fetch` read. Absent if nothing is
    /// stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<StoredWork>,
}

/// A git bundle and a patch, concatenated and split across Secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StoredWork {
    /// Names of the Secrets, in order. Their concatenated data is a git bundle followed by an LZ4-compressed patch.
    pub secrets: Vec<String>,
    /// Size of the git bundle in bytes.
    pub bundle_bytes: i64,
    /// Size of the compressed patch in bytes, or 0 if the patch was too large to store.
    pub patch_bytes: i64,
    /// SHA-256 digest of the concatenated data of the Secrets, in hexadecimal.
    pub sha256: String,
    /// Commit id that the patch applies to. Absent if the work has no ancestor on the remote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<Commit>,
    /// Time at which the checkpoint or the final upload was stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub time: Option<Timestamp>,
}

impl StoredWork {
    pub const SECRET_TYPE: &str = "vitrine.dev/kept-work";
    pub const SECRET_KEY: &str = "part";
    /// The bundle's ref for the commit that was checked out in `work/`, or else for the most recent work.
    pub const MAIN_REF: &str = "refs/vitrine/work";
    /// The prefix of the bundle's refs for the other branches, tags, stashes and work trees.
    pub const OTHER_REFS_PREFIX: &str = "refs/vitrine/other/";

    pub fn get_stored_bytes(&self) -> u64 {
        self.bundle_bytes.unsigned_abs() + self.patch_bytes.unsigned_abs()
    }

    /// Returns a phrase such as "the checkpoint of 2027-01-08T12:00:00Z".
    pub fn describe_checkpoint(&self) -> String {
        self.time.map_or("the last checkpoint".into(), |time| format!("the checkpoint of {time}"))
    }
}

impl UnpushedWork {
    pub fn from_unread_cause(cause: impl Into<String>) -> Self {
        Self { unread: vec![cause.into()], ..Self::default() }
    }

    pub fn get_condition_status(&self) -> ConditionStatus {
        if self.commits > 0 || self.stashes > 0 || self.files > 0 {
            ConditionStatus::True
        } else if self.unread.is_empty() {
            ConditionStatus::False
        } else {
            ConditionStatus::Unknown
        }
    }

    /// Returns a phrase such as "2 commits, 1 stash and 3 uncommitted files".
    pub fn format_counts(&self) -> String {
        let counts = [
            (self.commits, "commit", "commits"),
            (self.stashes, "stash", "stashes"),
            (self.files, "uncommitted file", "uncommitted files"),
        ];

        let mut phrases = Vec::new();
        for (count, singular, plural) in counts {
            if count > 0 {
                let noun = if count == 1 { singular } else { plural };
                phrases.push(format!("{count} {noun}"));
            }
        }

        let last_phrase = phrases.pop().unwrap_or("nothing".into());
        if phrases.is_empty() { last_phrase } else { format!("{} and {last_phrase}", phrases.join(", ")) }
    }

    /// Returns a one-line summary, including the commands that retrieve the work of the Run `run_name`.
    pub fn describe(&self, run_name: &str) -> String {
        let unread = self.unread.join("; ");
        match self.get_condition_status() {
            ConditionStatus::False => return "all work was pushed".into(),
            ConditionStatus::Unknown => return format!("there may be work that was not pushed: {unread}"),
            ConditionStatus::True => {}
        }

        let mut parts = vec![format!("not pushed: {}", self.format_counts())];
        if self.kept.is_some() {
            parts.push(format!("see `vitrine diff {run_name}`, or `vitrine fetch {run_name}` in a clone"));
        }
        if !self.left_out.is_empty() {
            parts.push(format!("not kept: {}", self.left_out.join("; ")));
        }
        if !self.unread.is_empty() {
            parts.push(format!("there may be more: {unread}"));
        }
        parts.join("; ")
    }

    /// Returns true if the work includes, or may include, commits, stashes or changes to tracked files.
    pub fn has_tracked_work(&self) -> bool {
        self.commits > 0
            || self.stashes > 0
            || self.files > self.untracked_files
            || self.tracked_left_out
            || !self.unread.is_empty()
    }

    /// Records that this work was not stored because of `cause`.
    pub fn into_unstored(mut self, cause: &str) -> Self {
        if self.get_condition_status() == ConditionStatus::True {
            self.left_out = vec![format!("the latest upload, since {cause}")];
        }
        self.tracked_left_out = self.get_condition_status() != ConditionStatus::False;
        self
    }

    /// Records that the pod terminated before the operator received this work.
    pub fn into_undelivered(self) -> Self {
        self.into_unstored("the pod ended before the operator had received it")
    }

    /// Sanitizes a report from a pod, and clears `kept`, because only the operator may name the Secrets.
    pub fn sanitize_pod_report(self) -> Self {
        Self { kept: None, ..self.into_sanitized() }
    }

    /// Truncates `unread` and `left_out` and removes their unprintable characters, because a pod's text is untrusted.
    pub fn into_sanitized(mut self) -> Self {
        for lines in [&mut self.unread, &mut self.left_out] {
            lines.truncate(MAX_REPORT_LINES);
            for line in lines {
                *line = text::truncate(text::to_single_line(line), MAX_REPORT_LINE_BYTES);
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_work(commits: i64, stashes: i64, files: i64) -> UnpushedWork {
        UnpushedWork { commits, stashes, files, ..UnpushedWork::default() }
    }

    #[test]
    fn condition_is_unknown_only_if_incomplete_scan_found_nothing() {
        let incomplete_scan = UnpushedWork::from_unread_cause("corrupt index");

        assert_eq!(UnpushedWork::default().get_condition_status(), ConditionStatus::False);
        assert_eq!(incomplete_scan.get_condition_status(), ConditionStatus::Unknown);
        assert_eq!(UnpushedWork { stashes: 1, ..incomplete_scan }.get_condition_status(), ConditionStatus::True);
    }

    #[test]
    fn format_counts_pluralizes_and_omits_zero_counts() {
        assert_eq!(build_work(2, 1, 3).format_counts(), "2 commits, 1 stash and 3 uncommitted files");
        assert_eq!(build_work(1, 0, 0).format_counts(), "1 commit");
        assert_eq!(build_work(0, 0, 0).format_counts(), "nothing");
    }

    #[test]
    fn describe_suggests_commands_only_if_work_is_stored() {
        let unstored_work = build_work(1, 0, 0);
        let stored_work = UnpushedWork { kept: Some(StoredWork::default()), ..unstored_work.clone() };

        assert!(stored_work.describe("fix").contains("vitrine fetch fix"));
        assert!(!unstored_work.describe("fix").contains("vitrine fetch"));
    }

    #[test]
    fn untracked_files_are_not_tracked_work() {
        assert!(!UnpushedWork { untracked_files: 2, ..build_work(0, 0, 2) }.has_tracked_work());
        assert!(UnpushedWork { untracked_files: 1, ..build_work(0, 0, 2) }.has_tracked_work());
    }

    #[test]
    fn into_unstored_marks_work_as_left_out() {
        let work = build_work(1, 0, 0).into_unstored("the quota is exhausted");

        assert!(work.tracked_left_out);
        assert_eq!(work.left_out.len(), 1);
    }

    #[test]
    fn into_unstored_does_not_change_empty_report() {
        assert_eq!(UnpushedWork::default().into_unstored("the quota is exhausted"), UnpushedWork::default());
    }

    #[test]
    fn sanitize_pod_report_clears_stored_work() {
        let report = UnpushedWork { kept: Some(StoredWork::default()), ..UnpushedWork::default() };

        assert_eq!(report.sanitize_pod_report().kept, None);
    }

    #[test]
    fn into_sanitized_limits_line_count_and_removes_control_chars() {
        let report = UnpushedWork { unread: vec!["a\nb".into(); 10], ..UnpushedWork::default() };

        assert_eq!(report.into_sanitized().unread, ["a b"; MAX_REPORT_LINES]);
    }
}
