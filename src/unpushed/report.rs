//! Collects what is left out of a bundle and what could not be read, as one summary line for each cause.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde_json::json;

use crate::{
    api::UnpushedWork,
    util::{hash::compute_sha256, text},
};

// These limits keep each summary line short enough for the Run's status.
const MAX_LISTED_NAMES: usize = 3;
const MAX_LISTED_DESCRIPTIONS: usize = 2;
const MAX_DESCRIPTION_BYTES: usize = 45;
const MAX_ERROR_BYTES: usize = 70;
const MAX_PATH_BYTES: usize = 60;

/// Why work that was found is not in the bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OmissionCause {
    SizeLimit,
    Damaged,
    Unreadable,
}

impl fmt::Display for OmissionCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SizeLimit => "over the size limit",
            Self::Damaged => "git objects are damaged or missing",
            Self::Unreadable => "not readable, or not a valid git path",
        })
    }
}

/// Why a part of the clone was not scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnreadCause {
    GitData,
    Directory,
    ExternalWorkTree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tracking {
    Tracked,
    /// In neither the index nor `HEAD`.
    Untracked,
}

#[derive(Clone, Debug, Default)]
struct Omissions {
    /// Descriptions of commits, stashes and nested repositories.
    history: Vec<String>,
    files: BTreeSet<(Tracking, Vec<u8>)>,
    /// Untracked files whose paths were not recorded.
    unlisted_count: usize,
}

#[derive(Clone, Debug, Default)]
pub struct ScanReport {
    omissions: BTreeMap<OmissionCause, Omissions>,
    unread: BTreeMap<UnreadCause, BTreeSet<String>>,
}

impl ScanReport {
    pub fn omit_history(&mut self, cause: OmissionCause, description: String) {
        self.omissions.entry(cause).or_default().history.push(description);
    }

    pub fn omit_file(&mut self, cause: OmissionCause, tracking: Tracking, path: Vec<u8>) {
        self.omissions.entry(cause).or_default().files.insert((tracking, path));
    }

    pub fn omit_unlisted_files(&mut self, file_count: usize) {
        if file_count > 0 {
            self.omissions.entry(OmissionCause::SizeLimit).or_default().unlisted_count += file_count;
        }
    }

    pub fn add_unread(&mut self, cause: UnreadCause, path: &[u8]) {
        self.unread.entry(cause).or_default().insert(quote_path(path));
    }

    /// Records that the git data at `path` could not be read because of `error`.
    pub fn add_read_error(&mut self, path: &[u8], error: impl ToString) {
        let error = text::truncate(text::to_single_line(&error.to_string()), MAX_ERROR_BYTES);
        self.unread.entry(UnreadCause::GitData).or_default().insert(format!("{} ({error})", quote_path(path)));
    }

    /// Returns a hash of what could not be read, or `None` if the clone is intact. Omitted commits are not hashed,
    /// since each new commit on top of a damaged one is omitted too.
    pub fn compute_damage_id(&self) -> Option<String> {
        let read_errors = [UnreadCause::GitData, UnreadCause::Directory].map(|cause| self.unread.get(&cause));
        let omitted_files = [OmissionCause::Damaged, OmissionCause::Unreadable].map(|cause| {
            let omissions = self.omissions.get(&cause).filter(|omissions| omissions.has_tracked_work());
            omissions.map(|omissions| Vec::from_iter(omissions.files.iter().map(|(_, path)| path)))
        });
        let is_damaged = read_errors.iter().any(Option::is_some) || omitted_files.iter().any(Option::is_some);
        if !is_damaged {
            return None;
        }

        // Bundles store this id. If the hashed text changes, a damaged clone embeds one more checkpoint after an
        // upgrade.
        Some(compute_sha256(json!([read_errors, omitted_files]).to_string().as_bytes()))
    }

    /// Replaces `left_out`, `tracked_left_out` and `unread` in `summary`.
    pub fn write_summary(&self, summary: &mut UnpushedWork) {
        summary.left_out = self.omissions.iter().map(|(cause, omissions)| omissions.describe(*cause)).collect();
        summary.tracked_left_out = self.omissions.values().any(Omissions::has_tracked_work);
        summary.unread = self.unread.iter().map(|(cause, names)| describe_unread(*cause, names)).collect();
    }
}

impl Omissions {
    fn has_tracked_work(&self) -> bool {
        // Tracked files sort first.
        !self.history.is_empty() || self.files.first().is_some_and(|(tracking, _)| *tracking == Tracking::Tracked)
    }

    fn describe(&self, cause: OmissionCause) -> String {
        let descriptions = self.history.iter().take(MAX_LISTED_DESCRIPTIONS);
        let mut names: Vec<_> = descriptions.map(|name| text::truncate(name.clone(), MAX_DESCRIPTION_BYTES)).collect();
        names.extend(self.files.iter().take(MAX_LISTED_NAMES).map(|(_, path)| quote_path(path)));

        let remaining_count = self.history.len() + self.files.len() + self.unlisted_count - names.len();
        match remaining_count {
            0 => format!("{} ({cause})", names.join(", ")),
            _ => format!("{} and {remaining_count} more ({cause})", names.join(", ")),
        }
    }
}

fn describe_unread(cause: UnreadCause, names: &BTreeSet<String>) -> String {
    match cause {
        UnreadCause::GitData => {
            format!("git data could not be read: {}", text::format_list(names, MAX_LISTED_DESCRIPTIONS))
        }
        UnreadCause::Directory => {
            format!("directories could not be read: {}", text::format_list(names, MAX_LISTED_NAMES))
        }
        UnreadCause::ExternalWorkTree => {
            format!("work trees are outside work/: {}", text::format_list(names, MAX_LISTED_NAMES))
        }
    }
}

/// Formats a path that is relative to the clone.
pub fn quote_path(path: &[u8]) -> String {
    let path = if path.is_empty() { b"." } else { path };
    format!("`{}`", text::truncate(text::escape(path), MAX_PATH_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_with_every_cause_and_long_names_is_not_truncated() {
        let mut report = ScanReport::default();
        for byte in b'a'..=b'z' {
            let path = vec![byte; 500];
            for cause in [OmissionCause::SizeLimit, OmissionCause::Damaged, OmissionCause::Unreadable] {
                report.omit_history(cause, "x".repeat(500));
                report.omit_file(cause, Tracking::Tracked, path.clone());
            }
            report.add_read_error(&path, "x".repeat(500));
            report.add_unread(UnreadCause::Directory, &path);
            report.add_unread(UnreadCause::ExternalWorkTree, &path);
        }
        report.omit_unlisted_files(1_000_000);

        let mut summary = UnpushedWork::default();
        report.write_summary(&mut summary);
        assert_eq!(summary.clone().into_sanitized(), summary);
    }

    #[test]
    fn omission_for_size_or_of_untracked_file_is_not_damage() {
        let mut report = ScanReport::default();
        report.omit_file(OmissionCause::SizeLimit, Tracking::Tracked, b"large".into());
        report.omit_file(OmissionCause::Unreadable, Tracking::Untracked, b"private".into());

        assert_eq!(report.compute_damage_id(), None);
    }

    #[test]
    fn damage_id_does_not_change_with_further_omitted_commit() {
        let mut report = ScanReport::default();
        report.omit_history(OmissionCause::Damaged, "commit 1".into());
        let first_id = report.compute_damage_id().unwrap();

        report.omit_history(OmissionCause::Damaged, "commit 2".into());

        assert_eq!(report.compute_damage_id(), Some(first_id));
    }

    #[test]
    fn damage_id_hashes_stable_text() {
        let mut report = ScanReport::default();
        report.add_unread(UnreadCause::Directory, b"src");
        report.omit_file(OmissionCause::Damaged, Tracking::Tracked, b"a".into());

        let expected_text = r#"[[null,["`src`"]],[[[97]],null]]"#;
        assert_eq!(report.compute_damage_id(), Some(compute_sha256(expected_text.as_bytes())));
    }
}
