//! Restores a clone and its nested repositories from a bundle.
//!
//! Each step can be repeated after an interruption, because the files are written before `HEAD` moves.

use std::{fs, io, path::Path, sync::Arc};

use gix::{ObjectId, index::entry::Stage, objs::Kind, zlib::Compression};

use super::{
    checkout::{apply_changes, create_directories, is_safe_path},
    index::{Conflict, write_index},
    refs::{remove_other_branches, write_git_file, write_head, write_ref, write_stashes, write_upstreams},
};
use crate::{
    snapshot::{bytes_to_path, join_path},
    unpushed::{
        bundle::{Bundle, BundleRef, sanitize_label},
        git::{
            git_dir::{GitDir, Head},
            loose::write_loose_object,
            object_store::{ObjectStore, get_lfs_path},
            operation::is_state_path,
            spool::{Spool, hash_object},
            tree::{FileChange, diff_trees},
        },
        manifest::{ChangeKind, Manifest, NestedRepository, SAVED_REPOSITORIES_DIR, WorkCounts},
        nofollow::{CloneRoot, Directory},
        report::ScanReport,
        scan::repository::{RESTORED_REF_PREFIX, Repository, RepositoryLocation},
    },
};

/// Holds the hash of the bundle once its restore is complete. Relative to the git directory.
const RESTORED_HASH_FILE: &str = "vitrine/restored";
/// A checkout also reads blobs of pushed commits, which the scanner's limit does not bound.
const MAX_CHECKOUT_OBJECT_BYTES: u64 = 2 << 30;
const NESTED_REPOSITORY_CONFIG: &str =
    "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n\tlogallrefupdates = true\n";

/// Restores `bundle` into `work_dir`, which must be a fresh clone: the checked-out branch, other refs, stashes, the
/// index, uncommitted files, an unfinished operation, and nested repositories that need no remote. Everything else
/// stays in the git directory, where the next scan finds it. A second call with the same bundle changes nothing.
///
/// Fails with `NotFound`, before any change, if the clone lacks a commit that the bundle requires.
pub fn restore_clone(work_dir: &Path, bundle: &[u8]) -> io::Result<()> {
    let git_dir = work_dir.join(".git");
    let bundle_hash = hash_object(Kind::Blob, bundle)?.to_string();
    if fs::read_to_string(git_dir.join(RESTORED_HASH_FILE)).is_ok_and(|restored| restored == bundle_hash) {
        return Ok(());
    }

    let spool = Arc::new(Spool::new(&git_dir));
    let (store, mut nested) = restore_repository(work_dir, Bundle::parse(bundle)?, &spool)?;
    nested.sort_by(|left, right| left.path.0.cmp(&right.path.0));
    let mut saved_paths: Vec<&Path> = Vec::new();
    for repository in &nested {
        let bytes = store.read_object(repository.bundle.0)?.data;
        let bundle = Bundle::parse(&bytes)?;
        let path = bytes_to_path(&repository.path.0);
        if repository.is_previous_checkpoint() {
            // The restored clone is intact, so only this count keeps the Run from being reported as fully pushed.
            let counts = WorkCounts { commits: bundle.refs.len().max(1), ..WorkCounts::default() };
            save_repository(&git_dir, &NestedRepository { counts, ..repository.clone() }, &bytes)?;
        } else if is_self_contained(repository, &bundle) && !saved_paths.iter().any(|saved| path.starts_with(saved)) {
            create_repository(work_dir, &repository.path.0)?;
            restore_repository(&work_dir.join(path), bundle, &spool)?;
        } else {
            save_repository(&git_dir, repository, &bytes)?;
            saved_paths.push(path);
        }
    }
    write_git_file(&git_dir, RESTORED_HASH_FILE.as_bytes(), bundle_hash.as_bytes())
}

/// Returns true if `repository` can be restored without a remote, and without a git directory elsewhere.
fn is_self_contained(repository: &NestedRepository, bundle: &Bundle) -> bool {
    let path = &repository.path.0;
    bundle.prerequisites.is_empty() && is_safe_path(path) && repository.git_dir.0 == join_path(path, b".git")
}

fn create_repository(work_dir: &Path, path: &[u8]) -> io::Result<()> {
    create_directories(work_dir, path)?;
    let git_dir = work_dir.join(bytes_to_path(path)).join(".git");
    for name in ["objects", "refs", "vitrine"] {
        fs::create_dir_all(git_dir.join(name))?;
    }
    if !git_dir.join("HEAD").exists() {
        write_git_file(&git_dir, b"config", NESTED_REPOSITORY_CONFIG.as_bytes())?;
        write_git_file(&git_dir, b"HEAD", b"ref: refs/heads/main\n")?;
    }
    Ok(())
}

/// Stores `bundle` in [`SAVED_REPOSITORIES_DIR`], where the next scan finds it.
fn save_repository(git_dir: &Path, repository: &NestedRepository, bundle: &[u8]) -> io::Result<()> {
    let name = if repository.is_previous_checkpoint() {
        "previous-checkpoint".into()
    } else {
        sanitize_label(&String::from_utf8_lossy(&repository.path.0))
    };
    let stem = format!("{SAVED_REPOSITORIES_DIR}/{name}-{}", repository.bundle.0.to_hex_with_len(12));
    write_git_file(git_dir, format!("{stem}.json").as_bytes(), &serde_json::to_vec(repository)?)?;
    write_git_file(git_dir, format!("{stem}.bundle").as_bytes(), bundle)
}

/// Restores one repository. Returns its objects, and the repositories that are nested in it.
fn restore_repository(
    work_dir: &Path,
    bundle: Bundle,
    spool: &Arc<Spool>,
) -> io::Result<(ObjectStore, Vec<NestedRepository>)> {
    let git_dir = work_dir.join(".git");
    let git_dir_reader = GitDir::open(&Directory::open(work_dir)?, b".git")?;
    let store = ObjectStore::new(Directory::open(&git_dir)?, spool.clone(), MAX_CHECKOUT_OBJECT_BYTES);
    if let Some(commit) = bundle.prerequisites.iter().find(|commit| store.read_commit(**commit).is_err()) {
        let message = format!(
            "the kept work requires commit {commit}, which the clone lacks; the remote branch that held it may have \
             been deleted or force-pushed"
        );
        return Err(io::Error::new(io::ErrorKind::NotFound, message));
    }

    fs::create_dir_all(git_dir.join("vitrine"))?;
    bundle.unpack_objects(&store, |kind, data| {
        let id = hash_object(kind, data)?;
        if !store.contains(id) {
            write_loose_object(&git_dir, id, kind, data, Compression::BEST_SPEED)?;
        }
        Ok(id)
    })?;

    let has_metadata = bundle.manifest.is_some();
    let bundled_refs = bundle.refs.clone();
    let manifest = bundle.into_manifest(&store);
    let old_head = git_dir_reader.read_head(b"").unwrap_or_default();
    let stored_commit = manifest.head.map(|head| head.0);
    let is_head_usable = stored_commit.is_none_or(|commit| store.contains(commit));
    let head = if !is_head_usable {
        // Nothing unpushed depends on that commit, or it would be a prerequisite.
        old_head.clone()
    } else if has_metadata {
        Head { branch: manifest.branch.clone().map(|branch| branch.0.into()), commit: stored_commit }
    } else {
        Head { branch: old_head.branch.clone(), commit: stored_commit.or(old_head.commit) }
    };

    let restorer = Restorer { work_dir, git_dir: &git_dir, store: &store, manifest: &manifest };
    restorer.write_lfs_objects()?;
    restorer.write_files(&old_head, &head)?;
    restorer.write_refs(&git_dir_reader)?;
    write_head(&git_dir, &head)?;
    if has_metadata && is_head_usable {
        remove_other_branches(&git_dir, &git_dir_reader, &manifest.refs)?;
    }
    restorer.write_operation_state()?;
    restorer.create_refs_for_remaining_commits(bundled_refs, spool)?;
    Ok((store, manifest.repositories))
}

struct Restorer<'a> {
    work_dir: &'a Path,
    git_dir: &'a Path,
    store: &'a ObjectStore,
    manifest: &'a Manifest,
}

impl Restorer<'_> {
    /// Returns the generated commit of `kind` whose changes are restored into the main work tree.
    fn find_change_commit(&self, kind: ChangeKind) -> Option<ObjectId> {
        let needs_history = !matches!(kind, ChangeKind::WorkTree | ChangeKind::Index);
        if needs_history && self.manifest.is_history_incomplete {
            return None;
        }
        let mut changes = self.manifest.changes.iter();
        changes.find(|changes| changes.is_current && changes.kind == kind).map(|changes| changes.commit.0)
    }

    fn diff_commits(&self, old: Option<ObjectId>, new: Option<ObjectId>) -> io::Result<Vec<FileChange>> {
        let diff = diff_trees(self.store, self.store.read_root_tree(old)?, self.store.read_root_tree(new)?);
        if let Some((_, error)) = diff.skipped_directories.first() {
            return Err((*error).into());
        }
        Ok(diff.changes)
    }

    fn write_lfs_objects(&self) -> io::Result<()> {
        for object in &self.manifest.lfs_objects {
            let content = self.store.read_object(object.blob.0)?.data;
            write_git_file(self.git_dir, get_lfs_path(&object.pointer).as_bytes(), &content)?;
        }
        Ok(())
    }

    fn write_files(&self, old_head: &Head, head: &Head) -> io::Result<()> {
        let changes =
            self.diff_commits(old_head.commit, self.find_change_commit(ChangeKind::WorkTree).or(head.commit))?;
        apply_changes(self.work_dir, self.store, &changes)?;

        let mut conflicts = Vec::new();
        for (kind, stage) in ChangeKind::CONFLICT_STAGES.into_iter().zip([Stage::Base, Stage::Ours, Stage::Theirs]) {
            let files = self.diff_commits(None, self.find_change_commit(kind))?.into_iter();
            conflicts.extend(files.filter_map(|file| Some(Conflict { stage, entry: file.new?, path: file.path })));
        }
        let index_tree = self.store.read_root_tree(self.find_change_commit(ChangeKind::Index).or(head.commit))?;
        write_index(self.work_dir, index_tree, &conflicts, &changes)
    }

    fn write_refs(&self, git_dir_reader: &GitDir) -> io::Result<()> {
        // A missing target is a pushed commit that the remote no longer has.
        for stored in self.manifest.refs.iter().filter(|stored| self.store.peel_to_commit(stored.target.0).is_ok()) {
            write_ref(self.git_dir, &stored.name.0, stored.target.0)?;
        }
        write_upstreams(self.git_dir, git_dir_reader, &self.manifest.refs)?;
        write_stashes(self.git_dir, self.store, &self.manifest.stashes)
    }

    fn write_operation_state(&self) -> io::Result<()> {
        for file in self.diff_commits(None, self.find_change_commit(ChangeKind::OperationState))? {
            if let Some(entry) = file.new
                && is_state_path(&file.path)
            {
                let content = self.store.read_object(entry.id)?.data;
                write_git_file(self.git_dir, &file.path, &content)?;
            }
        }
        Ok(())
    }

    /// Creates a ref for each of `bundled_refs` that a scan of the restored repository would not find.
    fn create_refs_for_remaining_commits(&self, bundled_refs: Vec<BundleRef>, spool: &Arc<Spool>) -> io::Result<()> {
        let location = RepositoryLocation { git_dir: b".git".into(), path: Vec::new(), is_checked_out: true };
        let root = Arc::new(CloneRoot::open(self.work_dir)?);
        let repository = Repository::open(&root, location, None, None, spool, &mut ScanReport::default())?;
        let is_checked_out = |commit: ObjectId| {
            self.manifest.changes.iter().any(|changes| self.find_change_commit(changes.kind) == Some(commit))
        };
        for BundleRef { label, commit } in bundled_refs {
            if is_checked_out(commit) || repository.graph.contains(commit) {
                continue;
            }
            let mut name = format!("{RESTORED_REF_PREFIX}{}", label.as_deref().unwrap_or("work"));
            if self.git_dir.join(&name).exists()
                && repository.git_dir.refs.get(gix::bstr::BStr::new(&name)) != Some(&commit)
            {
                name = format!("{name}-{}", commit.to_hex_with_len(12));
            }
            write_ref(self.git_dir, name.as_bytes(), commit)?;
        }
        Ok(())
    }
}
