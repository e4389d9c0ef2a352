//! Reads trees and blobs from a bare repository. `.gitattributes` is not applied, and a tree with a name that is unsafe
//! to write is rejected.

use std::{
    collections::{BTreeMap, HashMap},
    error::Error,
    io::{self, Read},
    path::{Path, PathBuf},
    process::Stdio,
};

use gix::{
    ObjectId,
    objs::{FindExt, FindHeader, Kind, tree::EntryKind},
    odb::pack::cache::lru::StaticLinkedList,
};

use super::{format::EntryType, paths::is_safe_name, transient_error::has_transient_cause};
use crate::{
    api::PathFilter,
    error::{Failure, Reason},
    git::{Commit, command::build_isolated_command},
    util::text,
};

/// gix reads a whole object into memory, so a larger blob is streamed from a git subprocess.
pub const MAX_IN_MEMORY_OBJECT_BYTES: u64 = 32 << 20;
/// The size of each handle's cache of delta bases.
const PACK_CACHE_BYTES: usize = 8 << 20;
const SHA1: gix::hash::Kind = gix::hash::Kind::Sha1;

/// The entries of one directory, by name.
pub type Tree = BTreeMap<Vec<u8>, TreeEntry>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TreeEntry {
    pub kind: EntryType,
    pub id: ObjectId,
}

/// A handle to the objects of a bare repository. Clone it for each thread.
#[derive(Clone)]
pub struct ObjectDatabase {
    git_dir: PathBuf,
    store: gix::odb::Handle,
    /// The trees that [`Self::filter_commit_tree`] has created. They exist only in memory.
    filtered_trees: HashMap<ObjectId, Tree>,
}

impl ObjectDatabase {
    pub fn open(git_dir: &Path) -> Result<Self, Failure> {
        let store = gix::odb::at(git_dir.join("objects"), SHA1)
            .map_err(build_read_failure)?
            .with_pack_cache(|| Box::new(StaticLinkedList::<64>::new(PACK_CACHE_BYTES)));
        Ok(Self { git_dir: git_dir.into(), store, filtered_trees: HashMap::new() })
    }

    pub fn store(&self) -> &gix::odb::Handle {
        &self.store
    }

    /// Returns false if the object `id` is missing, or if the lookup fails.
    pub fn contains(&self, id: ObjectId) -> bool {
        gix::objs::Exists::exists(&self.store, &id).unwrap_or(false)
    }

    /// Returns `None` if `commit` is missing or unreadable.
    pub fn read_parents(&self, commit: ObjectId) -> Option<Vec<ObjectId>> {
        self.check_object_size(commit, Kind::Commit, MAX_IN_MEMORY_OBJECT_BYTES).ok()?;
        Some(self.store.find_commit_iter(&commit, &mut Vec::new()).ok()?.parent_ids().collect())
    }

    /// Returns the tree of `commit`, or the empty tree for `None`.
    pub fn get_root_tree_id(&self, commit: Option<Commit>) -> Result<ObjectId, Failure> {
        let Some(Commit(id)) = commit else { return Ok(ObjectId::empty_tree(SHA1)) };
        self.check_object_size(id, Kind::Commit, MAX_IN_MEMORY_OBJECT_BYTES)?;

        let mut buffer = Vec::new();
        let mut fields = self.store.find_commit_iter(&id, &mut buffer).map_err(build_read_failure)?;
        fields.tree_id().map_err(build_read_failure)
    }

    /// Returns the id of a tree that contains only `paths` of `commit`. The id changes only if something within `paths`
    /// changes.
    pub fn filter_commit_tree(&mut self, commit: Option<Commit>, paths: &PathFilter) -> Result<ObjectId, Failure> {
        let root_id = self.get_root_tree_id(commit)?;
        if paths.is_unrestricted() {
            return Ok(root_id);
        }
        self.filter_tree(root_id, paths.as_slice().iter().map(String::as_str).collect())
    }

    /// Returns the entries of `paths` that do not exist in `commit`.
    pub fn find_missing_paths(&mut self, commit: Commit, paths: &PathFilter) -> Result<Vec<String>, Failure> {
        // The lookups use the filtered tree, whose directories are small and in memory.
        let root_id = self.filter_commit_tree(Some(commit), paths)?;

        let mut missing_paths = Vec::new();
        for path in paths.as_slice() {
            if !self.is_in_filtered_tree(root_id, path) {
                missing_paths.push(path.clone());
            }
        }
        Ok(missing_paths)
    }

    /// `path` must be an entry of the filter that produced the tree `root_id`.
    fn is_in_filtered_tree(&self, root_id: ObjectId, path: &str) -> bool {
        let find_child = |tree_id, name: &str| Some(self.filtered_trees.get(&tree_id)?.get(name.as_bytes())?.id);

        path.split('/').try_fold(root_id, find_child).is_some()
    }

    /// `paths` are relative to `tree_id`. Other entries are not validated, so no error message can reveal their names.
    fn filter_tree(&mut self, tree_id: ObjectId, paths: Vec<&str>) -> Result<ObjectId, Failure> {
        let mut subpaths_by_name = BTreeMap::<&[u8], Vec<&str>>::new();
        for path in paths {
            let (name, subpath) = path.split_once('/').unwrap_or((path, ""));
            subpaths_by_name.entry(name.as_bytes()).or_default().push(subpath);
        }

        let mut filtered_tree = Tree::new();
        for (name, entry) in self.read_tree_entries(tree_id, |name| subpaths_by_name.contains_key(name))? {
            let subpaths = subpaths_by_name.remove(name.as_slice()).unwrap_or_default();
            let is_fully_included = subpaths.contains(&"");
            if is_fully_included {
                filtered_tree.insert(name, entry);
            } else if entry.kind == EntryType::Directory {
                let subtree_id = self.filter_tree(entry.id, subpaths)?;
                if !subtree_id.is_empty_tree() {
                    filtered_tree.insert(name, TreeEntry { id: subtree_id, ..entry });
                }
            }
        }
        if filtered_tree.is_empty() {
            return Ok(ObjectId::empty_tree(tree_id.kind()));
        }

        let filtered_id = compute_filtered_tree_id(&filtered_tree, tree_id.kind())?;
        self.filtered_trees.insert(filtered_id, filtered_tree);
        Ok(filtered_id)
    }

    /// `id` is a tree in the repository, or a result of [`Self::filter_commit_tree`].
    pub fn read_tree(&self, id: ObjectId) -> Result<Tree, Failure> {
        match self.filtered_trees.get(&id) {
            Some(tree) => Ok(tree.clone()),
            None => self.read_tree_entries(id, |_| true),
        }
    }

    /// Reads and validates the entries of the tree `id` whose names satisfy `is_included`.
    fn read_tree_entries(&self, id: ObjectId, is_included: impl Fn(&[u8]) -> bool) -> Result<Tree, Failure> {
        let mut tree = Tree::new();
        if id.is_empty_tree() {
            return Ok(tree);
        }
        self.check_object_size(id, Kind::Tree, MAX_IN_MEMORY_OBJECT_BYTES)?;

        for entry in self.store.find_tree_iter(&id, &mut Vec::new()).map_err(build_read_failure)? {
            let entry = entry.map_err(|_| build_invalid_tree_failure(id, "cannot be parsed"))?;
            if !is_included(entry.filename) {
                continue;
            }
            if !is_safe_name(entry.filename) {
                let problem = format!("contains the unsafe file name `{}`", format_name(entry.filename));
                return Err(build_invalid_tree_failure(id, &problem));
            }

            let kind = to_entry_type(entry.mode.kind());
            let is_duplicate = tree.insert(entry.filename.to_vec(), TreeEntry { kind, id: entry.oid.into() }).is_some();
            if is_duplicate {
                let problem = format!("contains `{}` twice", format_name(entry.filename));
                return Err(build_invalid_tree_failure(id, &problem));
            }
        }
        Ok(tree)
    }

    /// Returns the id of the entry at `path` in `commit`, or `None` if there is no such entry.
    pub fn find_id_at_path(&self, commit: Commit, path: &[u8]) -> Result<Option<ObjectId>, Failure> {
        let mut entry = Some(TreeEntry { kind: EntryType::Directory, id: self.get_root_tree_id(Some(commit))? });
        for name in path.split(|byte| *byte == b'/') {
            let Some(TreeEntry { kind: EntryType::Directory, id: tree_id }) = entry else { return Ok(None) };
            entry = self.read_tree_entries(tree_id, |entry_name| entry_name == name)?.remove(name);
        }
        Ok(entry.map(|entry| entry.id))
    }

    pub fn get_blob_size(&self, id: ObjectId) -> Result<u64, Failure> {
        self.check_object_size(id, Kind::Blob, u64::MAX)
    }

    /// Returns the size of the object `id`. Fails unless it exists, has `expected_kind` and is at most `max_bytes`
    /// long.
    fn check_object_size(&self, id: ObjectId, expected_kind: Kind, max_bytes: u64) -> Result<u64, Failure> {
        let Some(header) = self.store.try_header(&id).map_err(build_read_failure)? else {
            return Err(build_mirror_failure(Reason::MirrorDamaged, format_args!("{expected_kind} {id} is missing")));
        };

        if header.kind != expected_kind {
            let message = format!("object {id} is a {}, but a {expected_kind} is expected", header.kind);
            return Err(Reason::InvalidTree.with_message(message));
        }
        if header.size > max_bytes {
            let size = header.size;
            let message =
                format!("{expected_kind} {id} has {size} bytes, which exceeds the limit of {max_bytes} bytes");
            return Err(Reason::LimitExceeded.with_message(message));
        }
        Ok(header.size)
    }

    pub fn read_blob<'a>(&self, id: ObjectId, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], Failure> {
        Ok(self.store.find_blob(&id, buffer).map_err(build_read_failure)?.data)
    }

    /// Passes a reader for the blob `id`, which is `size` bytes long, to `consume`. `consume` must read to the end.
    pub(super) fn stream_blob(
        &self,
        id: ObjectId,
        size: u64,
        consume: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> Result<(), Failure> {
        if size <= MAX_IN_MEMORY_OBJECT_BYTES {
            let mut buffer = Vec::new();
            let mut content = self.read_blob(id, &mut buffer)?;
            return Ok(consume(&mut content)?);
        }

        let mut git = build_isolated_command(&self.git_dir);
        git.args(["cat-file", "blob", &id.to_string()]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = git.spawn()?;

        // The pipe is closed before the wait, so git exits even if `consume` fails early.
        let consume_result = child.stdout.take().map_or(Ok(()), |mut stdout| consume(&mut stdout));
        let status = child.wait()?;
        consume_result?;

        if !status.success() {
            let cause = format!("`git cat-file blob {id}` failed ({status})");
            return Err(build_mirror_failure(Reason::MirrorDamaged, cause));
        }
        Ok(())
    }
}

fn to_entry_type(kind: EntryKind) -> EntryType {
    match kind {
        EntryKind::Tree => EntryType::Directory,
        EntryKind::Blob => EntryType::File,
        EntryKind::BlobExecutable => EntryType::Executable,
        EntryKind::Link => EntryType::Symlink,
        EntryKind::Commit => EntryType::Submodule,
    }
}

/// Hashes the entries of `tree` as a blob, so that the result cannot equal the id of a real git tree.
fn compute_filtered_tree_id(tree: &Tree, hash_kind: gix::hash::Kind) -> Result<ObjectId, Failure> {
    let mut encoded = Vec::new();
    for (name, TreeEntry { kind, id }) in tree {
        encoded.extend_from_slice(name);
        encoded.extend_from_slice(&[0, *kind as u8]);
        encoded.extend_from_slice(id.as_bytes());
    }
    gix::objs::compute_hash(hash_kind, Kind::Blob, &encoded).map_err(build_read_failure)
}

/// Formats an untrusted file name for an error message.
fn format_name(name: &[u8]) -> String {
    text::truncate(text::escape(name), 100)
}

fn build_invalid_tree_failure(tree_id: ObjectId, problem: &str) -> Failure {
    Reason::InvalidTree.with_message(format!("tree {tree_id} {problem}; fix it in the repository"))
}

fn build_read_failure(error: impl Error + 'static) -> Failure {
    let reason = if has_transient_cause(&error) { Reason::StorageFailed } else { Reason::MirrorDamaged };
    build_mirror_failure(reason, error)
}

fn build_mirror_failure(reason: Reason, cause: impl std::fmt::Display) -> Failure {
    reason.with_message(format!("the mirror could not be read: {cause}"))
}

#[cfg(test)]
mod tests {
    use gix::objs::Write;
    use tempfile::TempDir;

    use super::*;

    const FIRST_BLOB: ObjectId = ObjectId::Sha1([1; 20]);
    const SECOND_BLOB: ObjectId = ObjectId::Sha1([2; 20]);

    fn create_database() -> (TempDir, ObjectDatabase) {
        let git_dir = TempDir::new().unwrap();
        std::fs::create_dir(git_dir.path().join("objects")).unwrap();
        let objects = ObjectDatabase::open(git_dir.path()).unwrap();
        (git_dir, objects)
    }

    /// Writes a tree of regular files, without validating their names.
    fn write_tree(objects: &ObjectDatabase, files: &[(&str, ObjectId)]) -> ObjectId {
        let mut encoded = Vec::new();
        for (name, id) in files {
            encoded.extend_from_slice(format!("100644 {name}\0").as_bytes());
            encoded.extend_from_slice(id.as_bytes());
        }
        objects.store.write_buf(Kind::Tree, &encoded).unwrap()
    }

    #[test]
    fn read_tree_rejects_unsafe_name() {
        let (_git_dir, objects) = create_database();
        let tree_id = write_tree(&objects, &[(".git", FIRST_BLOB)]);

        assert_eq!(objects.read_tree(tree_id).unwrap_err().reason, Reason::InvalidTree);
    }

    #[test]
    fn missing_object_fails_with_mirror_damaged() {
        let (_git_dir, objects) = create_database();

        assert_eq!(objects.get_blob_size(FIRST_BLOB).unwrap_err().reason, Reason::MirrorDamaged);
    }

    #[test]
    fn filter_tree_skips_unsafe_name_outside_paths() {
        let (_git_dir, mut objects) = create_database();
        let tree_id = write_tree(&objects, &[(".git", FIRST_BLOB), ("included", SECOND_BLOB)]);

        let filtered_id = objects.filter_tree(tree_id, vec!["included"]).unwrap();

        let expected = Tree::from([(b"included".to_vec(), TreeEntry { kind: EntryType::File, id: SECOND_BLOB })]);
        assert_eq!(objects.read_tree(filtered_id).unwrap(), expected);
    }

    #[test]
    fn filtered_tree_id_ignores_change_outside_paths() {
        let (_git_dir, mut objects) = create_database();
        let old_id = write_tree(&objects, &[("included", FIRST_BLOB), ("other", FIRST_BLOB)]);
        let new_id = write_tree(&objects, &[("included", FIRST_BLOB), ("other", SECOND_BLOB)]);

        let old_filtered_id = objects.filter_tree(old_id, vec!["included"]).unwrap();

        assert_eq!(objects.filter_tree(new_id, vec!["included"]).unwrap(), old_filtered_id);
    }

    #[test]
    fn read_failure_with_transient_errno_is_storage_failed() {
        assert_eq!(build_read_failure(io::Error::from(rustix::io::Errno::MFILE)).reason, Reason::StorageFailed);
    }
}
