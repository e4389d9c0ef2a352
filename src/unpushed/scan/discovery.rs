//! Locates the git directories of submodules and other nested repositories.

use gix::bstr::ByteSlice;

use super::repository::RepositoryLocation;
use crate::{
    snapshot::join_path,
    unpushed::{
        git::git_dir::GitDir,
        nofollow::{CloneRoot, Directory},
    },
};

const MAX_GIT_FILE_BYTES: u64 = 8 << 10;

/// Returns the git directory of the repository whose main work tree is `path`, if it is inside the clone.
pub fn find_git_dir(root: &CloneRoot, path: &[u8]) -> Option<Vec<u8>> {
    let mut git_dir = join_path(path, b".git");
    if let Ok(content) = root.directory.read_file(&git_dir, MAX_GIT_FILE_BYTES) {
        git_dir = root.resolve_path(path, content.strip_prefix(b"gitdir:")?.trim())?;
    }
    is_git_dir(&root.directory.open_directory(&git_dir).ok()?).then_some(git_dir)
}

/// Returns true if the `.git` in `path` is a symbolic link, or a file that names a directory outside the clone.
pub fn has_external_git_dir(root: &CloneRoot, path: &[u8]) -> bool {
    let Ok(directory) = root.directory.open_directory(path) else { return false };
    let content = directory.read_file(b".git", MAX_GIT_FILE_BYTES).unwrap_or_default();
    let target = content.strip_prefix(b"gitdir:");
    directory.read_link(b".git").is_ok()
        || target.is_some_and(|target| root.resolve_path(path, target.trim()).is_none())
}

fn is_git_dir(directory: &Directory) -> bool {
    directory.has_entry(b"HEAD") && directory.has_entry(b"objects")
}

/// Lists the submodules that are stored in `parent`, including those that are no longer checked out.
/// `parent_path` is the main work tree of `parent`.
pub fn list_submodules(root: &CloneRoot, parent: &GitDir, parent_path: &[u8]) -> Vec<RepositoryLocation> {
    let mut submodules = Vec::new();
    let admin_dirs = parent.list_names(b"worktrees").into_iter().map(|name| join_path(b"worktrees", &name));
    // Each entry is a `modules` directory and a name prefix in it. A submodule's name can contain slashes.
    let mut pending: Vec<_> =
        admin_dirs.chain([Vec::new()]).map(|path| (join_path(&path, b"modules"), Vec::new())).collect();
    pending.retain(|(modules, _)| modules == b"modules" || parent.directory.open_directory(modules).is_ok());

    while let Some((modules, prefix)) = pending.pop() {
        for name in parent.list_names(&join_path(&modules, &prefix)) {
            let name = join_path(&prefix, &name);
            let Ok(directory) = parent.directory.open_directory(&join_path(&modules, &name)) else { continue };
            if is_git_dir(&directory) {
                let git_dir = join_path(&parent.path, &join_path(&modules, &name));
                submodules.push(locate_submodule(root, git_dir, join_path(parent_path, &name)));
            } else {
                pending.push((modules.clone(), name));
            }
        }
    }
    submodules
}

fn locate_submodule(root: &CloneRoot, git_dir: Vec<u8>, default_path: Vec<u8>) -> RepositoryLocation {
    let configured_path = GitDir::open(&root.directory, &git_dir)
        .ok()
        .and_then(|submodule| root.resolve_path(&git_dir, submodule.iter_config("core", b"", "worktree").last()?));
    let path = configured_path.filter(|path| !path.is_empty()).unwrap_or(default_path);
    let is_checked_out = find_git_dir(root, &path).as_ref() == Some(&git_dir);
    RepositoryLocation { git_dir, path, is_checked_out }
}
