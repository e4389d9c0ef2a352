//! Compares a directory with the tree of a commit. `git ls-tree` and `git cat-file` provide the expected content, so
//! the comparison does not depend on Vitrine's own code.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;
use walkdir::{DirEntry, WalkDir};

use super::{
    command::{decode_output, run_checked},
    git_command::build_git_command,
    upstream::Upstream,
};

/// Entries by relative path.
type Tree = BTreeMap<PathBuf, TreeEntry>;

#[derive(PartialEq)]
struct TreeEntry {
    kind: EntryKind,
    /// The content of a file or the target of a symlink. Empty for a directory.
    content: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum EntryKind {
    File,
    Executable,
    Symlink,
    Directory,
}

impl EntryKind {
    fn from_git_mode(mode: &str) -> Self {
        match mode {
            "100644" => Self::File,
            "100755" => Self::Executable,
            "120000" => Self::Symlink,
            // A tree, or a submodule, which is checked out as an empty directory.
            _ => Self::Directory,
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::File => "a file",
            Self::Executable => "an executable",
            Self::Symlink => "a link",
            Self::Directory => "a directory",
        }
    }
}

/// One record of the output of `git ls-tree -z`.
struct LsTreeRecord {
    kind: EntryKind,
    object_id: String,
    path: PathBuf,
}

impl LsTreeRecord {
    /// Parses `MODE SP TYPE SP OBJECT_ID TAB PATH`.
    fn parse(record: &[u8]) -> Self {
        let (metadata, path) = record.split_once_str("\t").unwrap();
        let metadata = decode_output(metadata);
        let (mode, _) = metadata.split_once(' ').unwrap();
        let (_, object_id) = metadata.rsplit_once(' ').unwrap();

        Self { kind: EntryKind::from_git_mode(mode), object_id: object_id.into(), path: OsStr::from_bytes(path).into() }
    }
}

impl Upstream {
    /// Returns one line for each path that is missing from `directory`, is absent from `commit`, or differs in type,
    /// executable bit or content.
    pub fn list_differences(&self, commit: &str, directory: &Path) -> Vec<String> {
        let expected_tree = read_commit_tree(self.path(), commit);
        let actual_tree = read_directory_tree(directory);
        let paths: BTreeSet<&PathBuf> = expected_tree.keys().chain(actual_tree.keys()).collect();

        let mut differences = Vec::new();
        for path in paths {
            let expected = expected_tree.get(path);
            let actual = actual_tree.get(path);
            if expected != actual {
                let expected = describe_entry(expected);
                let actual = describe_entry(actual);
                differences.push(format!("{path:?}: {expected} in git, {actual} on disk"));
            }
        }
        differences
    }

    /// Asserts that `directory` contains exactly the tree of `commit`.
    #[track_caller]
    pub fn assert_snapshot(&self, commit: &str, directory: &Path) {
        let differences = self.list_differences(commit, directory);
        assert!(
            differences.is_empty(),
            "directory {} differs from commit {commit}:\n{}",
            directory.display(),
            differences.join("\n")
        );
    }
}

fn describe_entry(entry: Option<&TreeEntry>) -> String {
    match entry {
        Some(TreeEntry { kind, content }) => format!("{} of {} bytes", kind.description(), content.len()),
        None => "nothing".to_owned(),
    }
}

fn read_commit_tree(repo_path: &Path, commit: &str) -> Tree {
    let stdout = run_checked(build_git_command(repo_path).args(["ls-tree", "-r", "-t", "-z", commit]), b"");
    let records: Vec<LsTreeRecord> =
        stdout.split(|byte| *byte == 0).filter(|record| !record.is_empty()).map(LsTreeRecord::parse).collect();

    let blob_records = records.iter().filter(|record| record.kind != EntryKind::Directory);
    let blob_ids: Vec<&str> = blob_records.map(|record| record.object_id.as_str()).collect();
    let mut blob_contents = read_blobs(repo_path, &blob_ids).into_iter();

    let mut tree = Tree::new();
    for LsTreeRecord { kind, path, .. } in records {
        let content = match kind {
            EntryKind::Directory => Vec::new(),
            _ => blob_contents.next().unwrap(),
        };
        tree.insert(path, TreeEntry { kind, content });
    }
    tree
}

/// Returns the content of each blob, in the order of `blob_ids`.
fn read_blobs(repo_path: &Path, blob_ids: &[&str]) -> Vec<Vec<u8>> {
    let input: String = blob_ids.iter().map(|blob_id| format!("{blob_id}\n")).collect();
    let mut command = build_git_command(repo_path);
    command.args(["cat-file", "--batch=%(objectsize)"]);
    let stdout = run_checked(&mut command, input.as_bytes());

    // Each blob is printed as `SIZE LF CONTENT LF`.
    let mut remaining_output = stdout.as_slice();
    let mut contents = Vec::new();
    for _ in blob_ids {
        let (size_line, after_size_line) = remaining_output.split_once_str("\n").unwrap();
        let size: usize = decode_output(size_line).parse().unwrap();
        contents.push(after_size_line[..size].to_vec());
        remaining_output = &after_size_line[size + 1..];
    }
    contents
}

fn read_directory_tree(directory: &Path) -> Tree {
    let mut tree = Tree::new();
    for entry in WalkDir::new(directory).min_depth(1) {
        let entry = entry.unwrap();
        let relative_path = entry.path().strip_prefix(directory).unwrap();
        tree.insert(relative_path.to_owned(), read_directory_entry(&entry));
    }
    tree
}

fn read_directory_entry(entry: &DirEntry) -> TreeEntry {
    let metadata = entry.metadata().unwrap();
    if metadata.is_symlink() {
        let target = fs::read_link(entry.path()).unwrap();
        return TreeEntry { kind: EntryKind::Symlink, content: target.into_os_string().into_vec() };
    }
    if metadata.is_dir() {
        return TreeEntry { kind: EntryKind::Directory, content: Vec::new() };
    }

    let is_executable = metadata.permissions().mode() & 0o111 != 0;
    let kind = if is_executable { EntryKind::Executable } else { EntryKind::File };
    TreeEntry { kind, content: fs::read(entry.path()).unwrap() }
}
