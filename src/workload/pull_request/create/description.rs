//! Derives the title and body of a pull request from its commits, by the rules of `gh pr create --fill`, and the
//! message of the commit that `--all` creates.

use std::fmt::Write;

use gix::bstr::ByteSlice;

use super::changes::Change;
use crate::{
    error::Failure,
    git::Commit,
    util::text,
    workload::pull_request::work_tree::{WorkTree, split_fields},
};

/// Starts the body of a generated commit message.
const GENERATED_BODY_PREFIX: &str = "Uncommitted changes of Run ";

const MAX_NAMED_FILES: usize = 2;
const MAX_FILE_NAME_BYTES: usize = 40;
/// These limits exceed those of the operator. They only bound the size of the request.
const MAX_TITLE_BYTES: usize = 1 << 10;
const MAX_BODY_BYTES: usize = 64 << 10;

/// The text of a commit or a pull request.
#[derive(Debug, Default, PartialEq)]
pub struct Description {
    pub title: String,
    pub body: String,
}

impl Description {
    /// Describes the commits in `HEAD` that `base` lacks, for a pull request from `head_branch`.
    /// `staged_changes` are described only if there is no such commit.
    pub fn from_commits(
        work_tree: &WorkTree,
        base: Commit,
        head_branch: &str,
        staged_changes: Option<&[Change]>,
    ) -> Result<Self, Failure> {
        // Unlike `git log`, this command ignores settings such as `log.showSignature`.
        let stdout = work_tree.run_git(&[
            "rev-list",
            "--no-merges",
            "--reverse",
            "--no-commit-header",
            "--encoding=UTF-8",
            "--format=%s%x00%b%x00",
            &format!("{base}..HEAD"),
            "--",
        ])?;

        let fields: Vec<String> = split_fields(&stdout).map(|field| field.trim().to_str_lossy().into()).collect();
        let (records, _) = fields.as_chunks();
        if records.is_empty()
            && let Some(changes @ [_, ..]) = staged_changes
        {
            return Ok(Self { title: generate_subject(changes), body: String::new() });
        }
        let commits = records.iter().map(|[title, body]| Self { title: title.clone(), body: body.clone() });

        let Self { title, body } = summarize_commits(commits.collect(), head_branch);
        Ok(Self { title: text::truncate(title, MAX_TITLE_BYTES), body: text::truncate(body, MAX_BODY_BYTES) })
    }
}

/// `commits` are oldest first. A generated message is used only if the workload wrote none.
fn summarize_commits(mut commits: Vec<Description>, head_branch: &str) -> Description {
    let is_generated = |commit: &Description| commit.body.starts_with(GENERATED_BODY_PREFIX);
    if !commits.iter().all(is_generated) {
        commits.retain(|commit| !is_generated(commit));
    }

    commits.retain(|commit| !commit.title.is_empty());
    if let [commit] = commits.as_slice() {
        let body = if is_generated(commit) { String::new() } else { commit.body.clone() };
        return Description { title: commit.title.clone(), body };
    }

    let mut body = String::new();
    for commit in commits {
        let _ = writeln!(body, "- **{}**", commit.title);
    }
    Description { title: head_branch.replace(['-', '_'], " "), body }
}

/// Returns a commit message that names the files of `changes`.
pub fn generate_commit_message(changes: &[Change], run_name: &str) -> String {
    format!("{}\n\n{GENERATED_BODY_PREFIX}{run_name}.", generate_subject(changes))
}

fn generate_subject(changes: &[Change]) -> String {
    let file_names = changes.iter().map(|change| {
        let file_name = change.path.rsplit_str("/").next().unwrap_or_default();
        text::truncate(text::escape(file_name), MAX_FILE_NAME_BYTES)
    });
    format!("Update {}", text::format_list(file_names, MAX_NAMED_FILES))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::pull_request::create::changes::Entry;

    fn parse_message(message: &str) -> Description {
        let (title, body) = message.split_once("\n\n").unwrap_or((message, ""));
        Description { title: title.into(), body: body.into() }
    }

    fn summarize_messages(messages: &[&str]) -> Description {
        summarize_commits(messages.iter().copied().map(parse_message).collect(), "agent/fix-the_sum")
    }

    fn generate_message(paths: &[&str]) -> String {
        let build_change =
            |path: &&str| Change { path: path.as_bytes().into(), old: Entry::ABSENT, new: Entry::ABSENT };
        generate_commit_message(&Vec::from_iter(paths.iter().map(build_change)), "run-1")
    }

    #[test]
    fn single_commit_gives_its_subject_and_body() {
        assert_eq!(summarize_messages(&["Round once\n\nFixes #7"]), parse_message("Round once\n\nFixes #7"));
    }

    #[test]
    fn several_commits_give_branch_name_and_list_of_subjects() {
        let expected = parse_message("agent/fix the sum\n\n- **First**\n- **Second**\n");
        assert_eq!(summarize_messages(&["First\n\nBody", "Second"]), expected);
    }

    #[test]
    fn generated_commit_is_ignored_beside_commit_of_workload() {
        assert_eq!(summarize_messages(&["Round once", &generate_message(&["a"])]), parse_message("Round once"));
    }

    #[test]
    fn generated_commit_alone_gives_title_with_file_names() {
        let message = generate_message(&["src/a.rs", "b", "c", "d"]);
        assert_eq!(summarize_messages(&[&message]), parse_message("Update a.rs, b and 2 more"));
    }

    #[test]
    fn commit_with_empty_message_gives_branch_name() {
        assert_eq!(summarize_messages(&[""]), parse_message("agent/fix the sum"));
    }
}
