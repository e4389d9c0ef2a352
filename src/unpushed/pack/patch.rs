//! Creates the patch of a bundle's main ref, so that the work can be read without a clone.
//!
//! Git makes the patch in a temporary repository that holds copies of the changed blobs, and never opens the clone.

use std::{
    fs,
    io::{self, Read},
    path::Path,
    process::Stdio,
};

use gix::{ObjectId, hashtable::HashSet, objs::Kind, zlib::Compression};

use crate::{
    api::MAX_PATCH_BYTES,
    git::command::build_isolated_command,
    unpushed::{
        git::{
            loose::write_loose_object,
            object::Object,
            object_store::{ObjectStore, SHA1},
            tree::{diff_trees, edit_tree, read_tree},
        },
        scan::{commit_graph::CommitGraph, repository::Repository},
    },
};

/// The git arguments that create the patch. The caller appends the ids of the two trees or commits.
pub const DIFF_ARGUMENTS: [&str; 6] =
    ["diff-tree", "--patch", "--binary", "--find-renames", "--no-ext-diff", "--no-textconv"];

/// Beyond these limits, `vitrine diff` makes the patch in the user's clone.
const MAX_CHANGED_FILES: usize = 5_000;
const MAX_INPUT_BYTES: usize = 16 << 20;
const MAX_UNCOMPRESSED_BYTES: usize = 8 * MAX_PATCH_BYTES;
/// Number of the newest bases whose ancestry is compared.
const MAX_BASE_CANDIDATES: usize = 8;

/// Returns the latest remote commit that `commit` reaches, so that the patch excludes a base that was merged in.
pub fn find_patch_base(repository: &Repository, commit: ObjectId) -> Option<ObjectId> {
    let Repository { graph, store, .. } = repository;
    if !graph.contains(commit) {
        return Some(commit);
    }
    let ancestors = graph.list_ancestors([commit]);
    let mut bases = graph.list_bases(&ancestors);
    if bases.is_empty() && ancestors.iter().any(|ancestor| graph.is_damaged(*ancestor)) {
        return repository.start_commit;
    }

    bases.reverse();
    bases.sort_by_cached_key(|base| std::cmp::Reverse(store.read_commit(*base).map_or(0, |base| base.committer_time)));
    bases.truncate(MAX_BASE_CANDIDATES);
    let is_independent = |base: &ObjectId| {
        let others: HashSet = bases.iter().copied().filter(|other| other != base).collect();
        others.is_empty() || CommitGraph::new(store, &[*base], &others).contains(*base)
    };
    bases.iter().copied().find(is_independent)
}

/// Returns the compressed patch from `base` to `tip`, or `None` if it is too large or cannot be made.
/// The patch has the content of binary files only if that fits.
pub fn create_patch(store: &ObjectStore, base: Option<ObjectId>, tip: Option<ObjectId>) -> Option<Vec<u8>> {
    let diff = diff_trees(store, store.read_root_tree(base).ok()?, store.read_root_tree(tip).ok()?);
    if diff.changes.len() > MAX_CHANGED_FILES || !diff.skipped_directories.is_empty() {
        return None;
    }

    let repository = tempfile::Builder::new().prefix("unpushed-").tempdir_in(store.spool().directory()).ok()?;
    fs::create_dir(repository.path().join("refs")).ok()?;
    fs::write(repository.path().join("HEAD"), "ref: refs/heads/main\n").ok()?;

    let old_files = diff.changes.iter().map(|change| (change.path.as_slice(), change.old)).collect();
    let new_files = diff.changes.iter().map(|change| (change.path.as_slice(), change.new)).collect();
    let old_tree = edit_tree(store, SHA1.empty_tree(), old_files).ok()?;
    let new_tree = edit_tree(store, SHA1.empty_tree(), new_files).ok()?;
    let trees = [old_tree, new_tree];
    copy_trees(store, trees, repository.path()).ok()?;

    let text_arguments: Vec<_> = DIFF_ARGUMENTS.into_iter().filter(|argument| *argument != "--binary").collect();
    [&DIFF_ARGUMENTS[..], &text_arguments].into_iter().find_map(|arguments| {
        let patch = run_diff(repository.path(), arguments, trees).ok()?;
        Some(lz4_flex::block::compress_prepend_size(&patch)).filter(|patch| patch.len() <= MAX_PATCH_BYTES)
    })
}

fn copy_trees(store: &ObjectStore, trees: [ObjectId; 2], git_dir: &Path) -> io::Result<()> {
    let mut pending = trees.to_vec();
    let mut copied = HashSet::default();
    let mut total_bytes = 0;
    while let Some(id) = pending.pop() {
        if !copied.insert(id) {
            continue;
        }
        let Object { kind, data } = store.read_object(id)?;
        total_bytes += data.len();
        if total_bytes > MAX_INPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        write_loose_object(git_dir, id, kind, &data, Compression::NONE)?;
        if kind == Kind::Tree {
            let entries = read_tree(store, id)?.into_values().filter(|entry| !entry.is_gitlink());
            pending.extend(entries.map(|entry| entry.id));
        }
    }
    Ok(())
}

fn run_diff(git_dir: &Path, arguments: &[&str], trees: [ObjectId; 2]) -> io::Result<Vec<u8>> {
    let mut git = build_isolated_command(git_dir);
    // Git shares the sidecar's memory limit.
    git.env("GIT_ALLOC_LIMIT", "48m").current_dir(git_dir).args(arguments).args(trees.map(|tree| tree.to_string()));
    let mut child = git.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;

    let mut patch = Vec::new();
    let stdout = child.stdout.take();
    let read_result =
        stdout.map_or(Ok(0), |stdout| stdout.take(MAX_UNCOMPRESSED_BYTES as u64 + 1).read_to_end(&mut patch));
    if read_result.is_err() || patch.len() > MAX_UNCOMPRESSED_BYTES {
        child.kill()?;
        child.wait()?;
        return Err(io::ErrorKind::FileTooLarge.into());
    }

    let status = child.wait()?;
    if !status.success() {
        return Err(io::Error::other(format!("git diff-tree: {status}")));
    }
    Ok(patch)
}
