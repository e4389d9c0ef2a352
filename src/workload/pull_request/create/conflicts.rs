//! Refuses a work tree that has an unfinished operation or unresolved conflicts.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead, BufReader},
};

use gix::bstr::ByteSlice;

use super::{changes::Change, status::Status};
use crate::{
    error::{Failure, Reason},
    util::text,
    workload::{
        git_operation::GitOperation,
        pull_request::work_tree::{WorkTree, split_fields},
    },
};

/// Fails unless `HEAD` is a finished state of the work, or `should_commit_all` is true and a commit would make it one.
pub fn check_finished(
    work_tree: &WorkTree,
    status: &Status,
    operation: Option<GitOperation>,
    should_commit_all: bool,
) -> Result<(), Failure> {
    let conflicts = text::format_paths(&status.unmerged_paths);
    let has_conflicts = !status.unmerged_paths.is_empty();

    let message = match operation {
        Some(GitOperation { command, .. }) if has_conflicts => format!(
            "`git {command}` is in progress, with unresolved conflicts in {conflicts}; resolve them, `git add` the \
             files and run `git {command} --continue`, or run `git {command} --abort`"
        ),
        Some(GitOperation { command, ends_with_commit }) if !(ends_with_commit && should_commit_all) => {
            format!("`git {command}` is in progress; run `git {command} --continue` or `git {command} --abort`")
        }
        None if has_conflicts => {
            format!("there are unresolved conflicts in {conflicts}; resolve them, and `git add` the files")
        }
        _ if is_bisecting(work_tree) => "`git bisect` is in progress; run `git bisect reset`".into(),
        _ => return Ok(()),
    };
    Err(Reason::WorkloadFailed.with_message(message))
}

/// A bisect's state remains after a switch to a branch, where it no longer affects `HEAD`.
fn is_bisecting(work_tree: &WorkTree) -> bool {
    work_tree.get_git_dir().join("BISECT_START").exists() && work_tree.get_current_branch().is_none()
}

/// Fails if one of the uncommitted `changes` is a conflicting file that was added with its conflict markers.
pub fn check_conflict_markers(work_tree: &WorkTree, changes: &[Change]) -> Result<(), Failure> {
    // Each record is `MODE ID STAGE TAB PATH`.
    let stdout = work_tree.run_git(&["ls-files", "--resolve-undo", "-z"])?;
    let resolved_paths: BTreeSet<_> =
        split_fields(&stdout).filter_map(|record| record.split_once_str("\t")).map(|(_, path)| path).collect();

    let mut marked_paths = Vec::new();
    for Change { path, new, .. } in changes {
        if new.is_regular_file()
            && resolved_paths.contains(path.as_slice())
            && has_conflict_markers(BufReader::new(File::open(work_tree.get_path(path))?))?
        {
            marked_paths.push(path);
        }
    }
    if marked_paths.is_empty() {
        return Ok(());
    }

    Err(Reason::WorkloadFailed.with_message(format!(
        "there are conflict markers in {}; remove them, or use `git commit` if they are intended",
        text::format_paths(&marked_paths)
    )))
}

fn has_conflict_markers(content: impl BufRead) -> io::Result<bool> {
    let mut has_start_marker = false;
    for line in content.split(b'\n') {
        let line = line?;
        if has_start_marker && line.starts_with(b">>>>>>>") {
            return Ok(true);
        }
        has_start_marker |= line.starts_with(b"<<<<<<<");
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn start_and_end_marker_are_a_conflict() {
        assert!(has_conflict_markers(&b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> main\n"[..]).unwrap());
    }

    #[test]
    fn heading_underline_and_nested_quotation_are_not_a_conflict() {
        assert!(!has_conflict_markers(&b"Heading\n=======\n>>>>>>> quoted\n"[..]).unwrap());
    }
}
