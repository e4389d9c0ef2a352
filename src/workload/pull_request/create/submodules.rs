//! Decides what a pull request records for submodules and other nested repositories.

use std::{collections::BTreeSet, fs};

use gix::{ObjectId, bstr::ByteSlice};

use super::{
    changes::{Change, Entry, IndexUpdate},
    status::SubmoduleStatus,
};
use crate::{
    error::{Failure, Reason},
    git::Commit,
    util::text,
    workload::pull_request::work_tree::{WorkTree, is_linked_work_tree, run_to_completion, split_fields},
};

/// The content of a `.gitmodules` file.
#[derive(Debug, Default, PartialEq)]
struct DeclaredSubmodules {
    paths: BTreeSet<Vec<u8>>,
    /// The paths that have `ignore = dirty` or `ignore = all`.
    ignored_paths: BTreeSet<Vec<u8>>,
}

impl DeclaredSubmodules {
    /// `source_flag` is the `--file` or `--blob` flag of `git config`. A missing or invalid file declares nothing.
    fn read(work_tree: &WorkTree, source_flag: &str) -> Self {
        let arguments = ["config", source_flag, "-z", "--get-regexp", "^submodule[.]"];
        work_tree.run_git(&arguments).map_or_default(|stdout| Self::parse(&stdout))
    }

    /// Each setting is `KEY LF VALUE NUL`.
    fn parse(stdout: &[u8]) -> Self {
        let settings: Vec<_> = split_fields(stdout).filter_map(|setting| setting.split_once_str("\n")).collect();
        let ignored_sections: BTreeSet<_> = settings
            .iter()
            .filter(|(_, value)| matches!(*value, b"dirty" | b"all"))
            .filter_map(|(key, _)| key.strip_suffix(b".ignore"))
            .collect();

        let mut declared = Self::default();
        for (key, path) in settings {
            let Some(section) = key.strip_suffix(b".path") else { continue };
            declared.paths.insert(path.into());
            if ignored_sections.contains(section) {
                declared.ignored_paths.insert(path.into());
            }
        }
        declared
    }
}

/// Fails if the directory of a submodule has changes, which `git add` would omit without a message.
pub fn check_submodule_files(
    work_tree: &WorkTree,
    submodules: &[SubmoduleStatus],
    print_note: &dyn Fn(&str),
) -> Result<(), Failure> {
    if !work_tree.root.join(".gitmodules").exists() && submodules.is_empty() {
        return Ok(());
    }
    let declared = DeclaredSubmodules::read(work_tree, "--file=.gitmodules");

    for submodule in submodules.iter().filter(|submodule| !declared.ignored_paths.contains(&submodule.path)) {
        let path = text::escape(&submodule.path);
        if submodule.has_modified_files {
            return Err(Reason::WorkloadFailed.with_message(format!(
                "submodule `{path}` has uncommitted changes, which a pull request of this repository cannot contain; \
                 stash them, or commit the other changes with git and omit --all"
            )));
        }
        if submodule.has_untracked_files {
            print_note(&format!("warning: the untracked files in submodule `{path}` are not in the pull request"));
        }
    }

    for path in &declared.paths {
        if has_files_without_checkout(work_tree, path)? {
            return Err(Reason::WorkloadFailed.with_message(format!(
                "`{}` is a submodule that is not checked out, so git ignores the files in it; \
                 move them to another directory",
                text::escape(path)
            )));
        }
    }
    Ok(())
}

fn has_files_without_checkout(work_tree: &WorkTree, path: &[u8]) -> Result<bool, Failure> {
    let has_files = fs::read_dir(work_tree.get_path(path)).is_ok_and(|mut entries| entries.next().is_some());
    if !has_files || work_tree.open_submodule(path).is_some() {
        return Ok(false);
    }

    // The index has an entry for a directory only if it is a submodule. `.gitmodules` can list a former submodule.
    Ok(find_entry_id(work_tree, ":0", path).is_some())
}

/// Returns the gitlink to commit for each submodule whose checkout differs from the index.
///
/// Git does not update a checkout when a merge or a switch changes its gitlink. So a checkout that is at a gitlink of
/// an earlier `HEAD` is stale, and the index has the right commit. Any other checkout was chosen by the workload.
pub fn select_gitlinks(
    work_tree: &WorkTree,
    submodules: &[SubmoduleStatus],
    print_note: &dyn Fn(&str),
) -> Result<Vec<IndexUpdate>, Failure> {
    let mut updates = Vec::new();
    for SubmoduleStatus { path, indexed_commit, .. } in submodules.iter().filter(|status| status.has_other_commit) {
        let Some(submodule) = work_tree.open_submodule(path) else { continue };
        let Some(Commit(checked_out_commit)) = submodule.resolve_commit("HEAD")? else { continue };

        let mut gitlink = checked_out_commit;
        if was_gitlink_of_head(work_tree, path, checked_out_commit)? {
            gitlink = *indexed_commit;
            print_note(&format!(
                "note: the checkout of submodule `{}` is stale, so its commit is not recorded; \
                 run `git submodule update`, or `git add` the submodule to record that commit",
                text::escape(path)
            ));
        }
        updates.push(IndexUpdate { path: path.clone(), entry: Entry::from_gitlink(gitlink) });
    }
    Ok(updates)
}

/// Returns true if `gitlink` is at `path` in `HEAD` or in a commit of its reflog.
fn was_gitlink_of_head(work_tree: &WorkTree, path: &[u8], gitlink: ObjectId) -> Result<bool, Failure> {
    let reflog = work_tree.query_git(&["rev-list", "--ignore-missing", "--walk-reflogs", "HEAD", "--"])?;
    let reflog = reflog.unwrap_or_default().to_str_lossy().into_owned();

    let revisions: BTreeSet<&str> = reflog.lines().chain(["HEAD"]).collect();
    Ok(revisions.into_iter().any(|revision| find_entry_id(work_tree, revision, path) == Some(gitlink)))
}

/// Returns the id at `path` in `revision`, which may be `:0` for the index.
fn find_entry_id(work_tree: &WorkTree, revision: &str, path: &[u8]) -> Option<ObjectId> {
    let object_name = [revision.as_bytes(), b":", path].concat();
    let mut command = work_tree.build_command(&["rev-parse", "--quiet", "--verify"]);
    let output = run_to_completion(command.arg(object_name.to_os_str_lossy())).ok()?;
    ObjectId::from_hex(output.stdout.trim()).ok()
}

/// Returns the updates that remove the clone's own linked work trees, which `git add` records as gitlinks.
pub fn remove_linked_work_trees(work_tree: &WorkTree, changes: &[Change]) -> Vec<IndexUpdate> {
    changes
        .iter()
        .filter(|change| change.adds_gitlink())
        .filter(|change| is_linked_work_tree(work_tree.run_dir, &work_tree.get_path(&change.path)))
        .map(|change| IndexUpdate { path: change.path.clone(), entry: change.old })
        .collect()
}

/// Fails if `changes`, which lead to `commit`, have a gitlink that another clone could not check out.
pub fn check_gitlinks(work_tree: &WorkTree, commit: Commit, changes: &[Change]) -> Result<(), Failure> {
    let gitlink_changes: Vec<_> = changes.iter().filter(|change| change.new.is_gitlink()).collect();
    if gitlink_changes.is_empty() {
        return Ok(());
    }

    let declared = DeclaredSubmodules::read(work_tree, &format!("--blob={commit}:.gitmodules"));
    for change in gitlink_changes {
        let path = text::escape(&change.path);
        if change.adds_gitlink() && !declared.paths.contains(&change.path) {
            return Err(Reason::WorkloadFailed.with_message(format!(
                "`{path}` is a nested git repository, so the pull request would have none of its files; \
                 to include them, delete `{path}/.git`; to omit them, add `{path}` to .gitignore; \
                 in both cases, `git rm --cached` the path if it is already added"
            )));
        }

        let gitlink = Commit(change.new.id);
        if let Some(submodule) = work_tree.open_submodule(&change.path)
            && is_unpushed(&submodule, gitlink)?
        {
            return Err(Reason::WorkloadFailed.with_message(format!(
                "submodule `{path}` is at commit {}, which is not on its remote, so no other clone could check it \
                 out; propose that commit in a Run of the submodule's own Repo, and record a pushed commit here",
                gitlink.to_short_hex()
            )));
        }
    }
    Ok(())
}

/// Fails if `changes` revert a submodule update that the base received between `original_base` and `merged_base`.
/// `git commit --all` makes such a change if the submodule's checkout is stale.
pub fn check_base_gitlinks_kept(
    work_tree: &WorkTree,
    original_base: Commit,
    merged_base: Commit,
    changes: &[Change],
) -> Result<(), Failure> {
    for Change { path, new, .. } in changes.iter().filter(|change| change.old.is_gitlink() && change.new.is_gitlink()) {
        if find_entry_id(work_tree, &original_base.to_string(), path) == Some(new.id) {
            return Err(Reason::WorkloadFailed.with_message(format!(
                "the pull request would revert the base branch's update of submodule `{0}`; \
                 run `git checkout {1} -- {0}` and `git submodule update`, and commit the result",
                text::escape(path),
                merged_base.to_short_hex()
            )));
        }
    }
    Ok(())
}

/// Returns true if `submodule` has `commit` and its remote does not.
fn is_unpushed(submodule: &WorkTree, commit: Commit) -> Result<bool, Failure> {
    if submodule.resolve_commit(&commit.to_string())?.is_none() {
        return Ok(false);
    }

    // A fetch by id is recorded only in `FETCH_HEAD`.
    let mut remote_refs = fs::read(submodule.get_git_dir().join("FETCH_HEAD")).unwrap_or_default();
    if is_reachable_from_remote(submodule, commit, &remote_refs)? {
        return Ok(false);
    }

    // Only the remote can distinguish its tags from local tags.
    let listing = run_to_completion(submodule.build_command(&["ls-remote"]).env("GIT_TERMINAL_PROMPT", "0"));
    remote_refs.extend(listing.map_or_default(|output| output.stdout));
    Ok(!is_reachable_from_remote(submodule, commit, &remote_refs)?)
}

/// Returns true if a remote-tracking branch, or an id that starts a line of `remote_refs`, contains `commit`.
fn is_reachable_from_remote(submodule: &WorkTree, commit: Commit, remote_refs: &[u8]) -> Result<bool, Failure> {
    let remote_ids = remote_refs.lines().filter_map(|line| line.fields().next());
    let exclusions: Vec<u8> = remote_ids.flat_map(|id| [b"^", id, b"\n"].concat()).collect();

    let commit = commit.to_string();
    let arguments = ["rev-list", "--max-count=1", "--ignore-missing", "--stdin", &commit, "--not", "--remotes"];
    Ok(submodule.run_git_with_input(&arguments, &exclusions)?.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignore_setting_applies_to_path_of_same_section() {
        let stdout = b"submodule.a.b.ignore\ndirty\0submodule.a.b.path\none\0submodule.c.path\ntwo\0";

        let declared = DeclaredSubmodules::parse(stdout);

        assert_eq!(Vec::from_iter(declared.paths), [b"one", b"two"]);
        assert_eq!(Vec::from_iter(declared.ignored_paths), [b"one"]);
    }
}
