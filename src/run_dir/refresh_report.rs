//! The report of `pull-base`, which is also written to `DIGEST.md`: one line for the base, and one for each import.
//!
//! The length of its text is bounded, however many files changed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::formatting::{format_code_span, format_escaped_code_span, format_short_commit};
use crate::{
    error::Failure,
    git::Commit,
    snapshot::{Change, ChangeKind, ChangeSummary},
    util::{Name, text},
};

/// The maximum number of changed files that the text lists for all imports together.
const MAX_LISTED_FILES: usize = 40;
/// The maximum number of paths that the text lists for a failed merge.
const MAX_LISTED_MERGE_PATHS: usize = 10;
const MAX_PATH_BYTES: usize = 160;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefreshReport {
    pub base: MergeOutcome,
    pub imports: Vec<ImportRefreshReport>,
}

/// The outcome of merging the base into `work/`. `branch` and `commit` are the tip of the base, and `paths` are
/// escaped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum MergeOutcome {
    /// `work/` already contains the base, or the remote has no commits.
    Unchanged { branch: Option<String>, commit: Option<Commit> },
    /// `HEAD` of `work/` moved from the commit `from` to the commit `to`.
    Merged { branch: Option<String>, commit: Commit, from: Option<Commit>, to: Commit },
    /// The merge would conflict in `paths`, so `work/` was not modified.
    Conflict { branch: Option<String>, commit: Commit, paths: Vec<String> },
    /// An uncommitted file, an unfinished operation, a hook or a full disk prevented the merge. `work/` is unchanged.
    Blocked { message: String },
    /// The merge failed after it had modified `paths`, and they could not be rolled back.
    Partial { message: String, paths: Vec<String> },
    /// The merge was not attempted, or its outcome is unknown.
    Skipped { message: String },
    /// The base could not be fetched, or git could not be run.
    Failed { message: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImportRefreshReport {
    pub name: Name,
    pub state: RefreshState,
    pub from: Option<Commit>,
    pub to: Option<Commit>,
    #[serde(flatten)]
    pub summary: ChangeSummary,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RefreshState {
    Unchanged,
    Updated,
    /// The refresh failed before it modified the snapshot.
    Stale,
    /// The update is being applied, or was interrupted while it was applied.
    Refreshing,
}

impl RefreshReport {
    /// Returns the exit code of `pull-base`. It depends only on the merge, so a stale import is not an error.
    pub fn to_exit_code(&self) -> u8 {
        match self.base {
            MergeOutcome::Unchanged { .. } | MergeOutcome::Merged { .. } | MergeOutcome::Skipped { .. } => 0,
            MergeOutcome::Conflict { .. }
            | MergeOutcome::Blocked { .. }
            | MergeOutcome::Partial { .. }
            | MergeOutcome::Failed { .. } => 1,
        }
    }

    /// Divides [`MAX_LISTED_FILES`] equally among the changed imports. A single import gets at most half.
    fn compute_max_files_per_import(&self) -> usize {
        let changed_import_count = self.imports.iter().filter(|import| import.summary.count_changes() > 0).count();
        MAX_LISTED_FILES / changed_import_count.max(2)
    }
}

impl fmt::Display for RefreshReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "base: {}", self.base)?;

        let max_files = self.compute_max_files_per_import();
        for import in &self.imports {
            import.write_status_line(f)?;
            import.write_changed_files(f, max_files)?;
        }
        Ok(())
    }
}

impl fmt::Display for MergeOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unchanged { commit: None, .. } => write!(f, "unchanged; the remote has no commits"),
            Self::Unchanged { branch, commit: Some(commit) } => {
                write!(f, "unchanged; work/ already has {}", format_base(branch.as_deref(), *commit))
            }
            Self::Merged { branch, commit, from, to } => {
                let base = format_base(branch.as_deref(), *commit);
                write!(f, "merged {base}; work/ went from {} to {}", format_short_commit(*from), to.to_short_hex())
            }
            Self::Conflict { branch, commit, paths } => {
                let base = format_base(branch.as_deref(), *commit);
                let paths = format_merge_paths(paths);
                write!(f, "{base} conflicts in {paths}; work/ is unchanged. To resolve it, run: git merge {commit}")
            }
            Self::Blocked { message } => write!(f, "not merged, and work/ is unchanged: {}", format_code_span(message)),
            Self::Partial { message, paths } => {
                let paths = format_merge_paths(paths);
                let message = format_code_span(message);
                write!(f, "not merged, but {paths} changed and could not be restored; see git status: {message}")
            }
            Self::Skipped { message } => write!(f, "not merged: {}", format_code_span(message)),
            Self::Failed { message } => write!(f, "failed: {}", format_code_span(message)),
        }
    }
}

impl ImportRefreshReport {
    fn write_status_line(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        let from = format_short_commit(self.from);
        let to = format_short_commit(self.to);
        let cause = self.failure.as_ref().map_or_default(|failure| format!(": {}", format_code_span(&failure.message)));

        match self.state {
            RefreshState::Unchanged => writeln!(f, "import {name}: unchanged at {to}"),
            RefreshState::Stale => writeln!(f, "import {name}: stale at {to}{cause}"),
            RefreshState::Refreshing => {
                writeln!(f, "import {name}: being refreshed from {from} to {to}, and its files match neither{cause}")
            }
            RefreshState::Updated => {
                let ChangeSummary { added, modified, removed, .. } = &self.summary;
                writeln!(f, "import {name}: {from} -> {to} ({added} added, {modified} modified, {removed} removed)")
            }
        }
    }

    fn write_changed_files(&self, f: &mut fmt::Formatter<'_>, max_files: usize) -> fmt::Result {
        for Change { path, change } in self.summary.changes.iter().take(max_files) {
            let status_letter = match change {
                ChangeKind::Added => 'A',
                ChangeKind::Modified => 'M',
                ChangeKind::Removed => 'D',
            };
            writeln!(f, "  {status_letter} {}", format_escaped_code_span(path, MAX_PATH_BYTES))?;
        }

        let unlisted_count = self.summary.count_changes().saturating_sub(max_files);
        if unlisted_count > 0 {
            writeln!(f, "  and {unlisted_count} more")?;
        }
        Ok(())
    }
}

fn format_base(branch: Option<&str>, commit: Commit) -> String {
    format!("{} at {}", format_code_span(branch.unwrap_or("HEAD")), commit.to_short_hex())
}

fn format_merge_paths(escaped_paths: &[String]) -> String {
    let code_spans = escaped_paths.iter().map(|path| format_escaped_code_span(path, MAX_PATH_BYTES));
    text::format_list(code_spans, MAX_LISTED_MERGE_PATHS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run_dir::test_support::{NEW_COMMIT, OLD_COMMIT};

    /// Returns a report in which each of `import_count` imports has `added_count` new files.
    fn build_report(import_count: usize, added_count: usize) -> RefreshReport {
        let changes = (0..added_count).map(|index| Change { path: index.to_string(), change: ChangeKind::Added });
        let import = ImportRefreshReport {
            name: "lib".parse().unwrap(),
            state: RefreshState::Updated,
            from: Some(OLD_COMMIT),
            to: Some(NEW_COMMIT),
            summary: ChangeSummary { added: added_count, changes: changes.collect(), ..ChangeSummary::default() },
            failure: None,
        };
        let base = MergeOutcome::Unchanged { branch: Some("main".into()), commit: Some(OLD_COMMIT) };
        RefreshReport { base, imports: vec![import; import_count] }
    }

    #[test]
    fn text_lists_base_import_and_changed_file() {
        let expected = "base: unchanged; work/ already has `main` at 111111111111\n\
                        import lib: 111111111111 -> 222222222222 (1 added, 0 modified, 0 removed)\n  A `0`\n";

        assert_eq!(build_report(1, 1).to_string(), expected);
    }

    #[test]
    fn text_divides_file_limit_among_changed_imports() {
        let text = build_report(4, 15).to_string();

        assert_eq!(text.matches("  A `").count(), MAX_LISTED_FILES);
        assert_eq!(text.matches("  and 5 more\n").count(), 4);
    }

    #[test]
    fn exit_code_is_zero_for_skipped_merge_and_one_for_blocked_merge() {
        let get_exit_code = |base| RefreshReport { base, imports: Vec::new() }.to_exit_code();

        assert_eq!(get_exit_code(MergeOutcome::Skipped { message: String::new() }), 0);
        assert_eq!(get_exit_code(MergeOutcome::Blocked { message: String::new() }), 1);
    }
}
