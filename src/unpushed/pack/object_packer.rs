//! Adds one repository's commits, trees, blobs and LFS objects to a thin pack, within a budget.

use std::io;

use gix::{
    ObjectId,
    hashtable::HashSet,
    objs::{Kind, tree::EntryKind},
    odb::pack::data::entry::Header,
};

use super::{
    budget::SizeBudget,
    writer::{PackWriter, get_base_header},
};
use crate::{
    git::{LfsPointer, VerifyingWriter},
    snapshot::join_path,
    unpushed::{
        git::{
            delta::encode_delta,
            object::{Object, ObjectHeader},
            object_store::{MAX_OBJECT_BYTES, get_lfs_path},
            tree::{MAX_TREE_DEPTH, TreeEntry, get_depth, parse_tree, read_tree},
        },
        manifest::LfsObject,
        nofollow::Directory,
        report::OmissionCause,
        scan::repository::Repository,
    },
};

/// Listing the prerequisites' objects takes time in proportion to their trees. It is done only above this much input.
const REMOTE_LISTING_THRESHOLD_BYTES: u64 = 256 << 10;
/// A delta entry has a 20-byte base id, so a smaller object gains nothing.
const MIN_DELTA_BYTES: usize = 64;

pub type PackResult = Result<(), OmissionCause>;

/// An LFS pointer, and one path at which it occurs.
#[derive(Clone)]
pub struct LfsPointerFile {
    pub pointer: LfsPointer,
    pub path: Vec<u8>,
}

pub struct ObjectPacker<'a> {
    repository: &'a Repository,
    budget: &'a SizeBudget,
    pub writer: PackWriter,
    pub prerequisites: Vec<ObjectId>,
    /// The trees and blobs of the prerequisites, once they have been listed.
    remote_objects: Option<HashSet>,
    /// The total uncompressed size of the blobs that have been tried.
    input_bytes: u64,
    /// The LFS pointers in the pack.
    pub lfs_pointer_files: Vec<LfsPointerFile>,
    pub lfs_objects: Vec<LfsObject>,
}

impl<'a> ObjectPacker<'a> {
    pub fn new(repository: &'a Repository, prerequisites: Vec<ObjectId>, budget: &'a SizeBudget) -> Self {
        Self {
            repository,
            budget,
            writer: PackWriter::new(),
            prerequisites,
            remote_objects: None,
            input_bytes: 0,
            lfs_pointer_files: Vec::new(),
            lfs_objects: Vec::new(),
        }
    }

    /// Calls `action`, and removes what it added if it fails.
    pub fn run_atomically(&mut self, action: impl FnOnce(&mut Self) -> PackResult) -> PackResult {
        let object_count = self.writer.object_count();
        let pointer_count = self.lfs_pointer_files.len();
        let lfs_object_count = self.lfs_objects.len();
        action(self).inspect_err(|_| {
            self.budget.release_bytes(self.writer.truncate_objects(object_count));
            self.lfs_pointer_files.truncate(pointer_count);
            self.lfs_objects.truncate(lfs_object_count);
        })
    }

    /// Lists the trees and blobs of the prerequisites. Until then, any delta base is assumed to be available to the
    /// pack's reader, so call this method as soon as a commit is left out.
    pub fn list_remote_objects(&mut self) {
        if self.remote_objects.is_some() {
            return;
        }
        let store = &self.repository.store;
        let commits = self.prerequisites.iter().filter_map(|commit| store.read_commit(*commit).ok());
        let mut pending: Vec<_> = commits.map(|commit| commit.tree).collect();
        let mut objects: HashSet = pending.iter().copied().collect();
        while let Some(tree) = pending.pop() {
            for entry in read_tree(store, tree).unwrap_or_default().into_values() {
                if !entry.is_gitlink() && objects.insert(entry.id) && entry.is_tree() {
                    pending.push(entry.id);
                }
            }
        }
        self.remote_objects = Some(objects);
    }

    fn is_available(&self, id: ObjectId) -> bool {
        self.writer.contains(id) || self.remote_objects.as_ref().is_some_and(|objects| objects.contains(&id))
    }

    /// Adds `id` with the objects that its parents lack. Each parent must be in the pack or be a prerequisite.
    pub fn add_commit(&mut self, id: ObjectId) -> PackResult {
        let store = &self.repository.store;
        let commit = store.read_commit(id)?;
        let parents = commit.parents.iter().filter_map(|parent| store.read_commit(*parent).ok());
        let parent_trees: Vec<_> = parents.map(|parent| parent.tree).collect();
        self.run_atomically(|packer| {
            packer.add_tree(b"", commit.tree, &parent_trees)?;
            packer.add_object(id, None)
        })
    }

    /// A tree is added after its entries, so a tree in the pack is always complete.
    fn add_tree(&mut self, path: &[u8], id: ObjectId, old_ids: &[ObjectId]) -> PackResult {
        if old_ids.contains(&id) || self.is_available(id) {
            return Ok(());
        }
        if get_depth(path) > MAX_TREE_DEPTH {
            return Err(OmissionCause::SizeLimit);
        }
        let store = &self.repository.store;
        let tree = parse_tree(&store.read_verified(id)?.data).ok_or(OmissionCause::Damaged)?;
        let old_trees: Vec<_> = old_ids.iter().filter_map(|old| read_tree(store, *old).ok()).collect();
        for (name, entry) in tree {
            let old_entries = old_trees.iter().filter_map(|old| old.get(&name));
            let comparable = old_entries.filter(|old| old.is_tree() == entry.is_tree() && !old.is_gitlink());
            let old_ids: Vec<_> = comparable.map(|old| old.id).collect();
            match entry.kind {
                _ if old_ids.contains(&entry.id) => {}
                EntryKind::Commit => {}
                EntryKind::Tree => self.add_tree(&join_path(path, &name), entry.id, &old_ids)?,
                _ => self.add_blob(&join_path(path, &name), entry.id, old_ids.first().copied())?,
            }
        }
        self.add_object(id, old_ids.first().copied())
    }

    fn add_blob(&mut self, path: &[u8], id: ObjectId, base: Option<ObjectId>) -> PackResult {
        if self.is_available(id) {
            return Ok(());
        }
        if let Some(pointer) = self.repository.store.read_lfs_pointer(id) {
            // The remote has the content for a pointer that was only renamed or copied.
            self.list_remote_objects();
            if !self.is_available(id) {
                self.lfs_pointer_files.push(LfsPointerFile { pointer, path: path.to_vec() });
            }
        }
        self.add_object(id, base)
    }

    /// Adds the blob of `new`, and its content if it is an LFS pointer. Adds neither unless both fit.
    pub fn add_file(&mut self, path: &[u8], new: TreeEntry, old: Option<TreeEntry>) -> PackResult {
        if new.is_gitlink() {
            return Ok(());
        }
        self.run_atomically(|packer| {
            let pointer_count = packer.lfs_pointer_files.len();
            packer.add_blob(path, new.id, old.filter(|old| !old.is_gitlink()).map(|old| old.id))?;
            match packer.lfs_pointer_files.get(pointer_count).cloned() {
                Some(file) => packer.add_lfs_object(&file.pointer, path),
                None => Ok(()),
            }
        })
    }

    /// Adds the content for the pointer at `path`. Succeeds without adding anything if the clone never downloaded it.
    pub fn add_lfs_object(&mut self, pointer: &LfsPointer, path: &[u8]) -> PackResult {
        if self.lfs_objects.iter().any(|object| object.pointer == *pointer) {
            return Ok(());
        }
        let Some(blob) = self.spool_lfs_object(pointer, path)? else { return Ok(()) };
        self.add_object(blob, None)?;
        self.lfs_objects.push(LfsObject { pointer: pointer.clone(), blob: blob.into() });
        Ok(())
    }

    fn spool_lfs_object(&self, pointer: &LfsPointer, path: &[u8]) -> Result<Option<ObjectId>, OmissionCause> {
        let Repository { root, git_dir, store, .. } = self.repository;
        let spool = store.spool();
        if let Some(blob) = spool.find_lfs_blob(pointer) {
            return Ok(Some(blob));
        }

        let mut content = self.read_lfs_content(&git_dir.directory, get_lfs_path(pointer).as_bytes(), pointer);
        if content == Ok(None) {
            // The LFS storage may have been deleted, or configured to be elsewhere.
            content = self.read_lfs_content(&root.directory, &join_path(&self.repository.path, path), pointer);
        }
        let has_other_storage = git_dir.iter_config("lfs", b"", "storage").next().is_some();
        let Some(content) = content? else {
            return if has_other_storage { Err(OmissionCause::Unreadable) } else { Ok(None) };
        };

        let blob = spool.insert_object(Kind::Blob, &content).map_err(|_| OmissionCause::SizeLimit)?;
        spool.register_lfs_blob(pointer.clone(), blob);
        Ok(Some(blob))
    }

    /// Returns `None` if `path` does not exist or has another size than `pointer` states.
    fn read_lfs_content(
        &self,
        directory: &Directory,
        path: &[u8],
        pointer: &LfsPointer,
    ) -> Result<Option<Vec<u8>>, OmissionCause> {
        match directory.open_file(path).and_then(|file| Ok(rustix::fs::fstat(file)?)) {
            Ok(stat) if stat.st_size.unsigned_abs() == pointer.size => {}
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(OmissionCause::Unreadable),
            _ => return Ok(None),
        }
        if pointer.size > MAX_OBJECT_BYTES || !self.budget.may_fit(pointer.size) {
            return Err(OmissionCause::SizeLimit);
        }

        let content = directory.read_file(path, pointer.size).map_err(|_| OmissionCause::Unreadable)?;
        if is_content_of(pointer, &content) { Ok(Some(content)) } else { Err(OmissionCause::Damaged) }
    }

    /// Adds the object `id` alone, as a delta against `base` if that is less than half its size.
    pub fn add_object(&mut self, id: ObjectId, base: Option<ObjectId>) -> PackResult {
        if self.is_available(id) {
            return Ok(());
        }
        let store = &self.repository.store;
        let ObjectHeader { kind, size } =
            if id.is_empty_tree() { ObjectHeader { kind: Kind::Tree, size: 0 } } else { store.read_header(id)? };
        if kind == Kind::Blob {
            self.input_bytes += size;
            if self.input_bytes > REMOTE_LISTING_THRESHOLD_BYTES {
                self.list_remote_objects();
            }
        }
        if self.is_available(id) {
            return Ok(());
        }
        let base = base.filter(|base| self.remote_objects.is_none() || self.is_available(*base));
        if base.is_none() && !self.budget.may_fit(size) {
            return Err(OmissionCause::SizeLimit);
        }

        let data = store.read_verified(id)?.data;
        let (header, data) = if let Some(base_id) = base
            && let Some(delta) = self.create_delta(base_id, kind, &data)
        {
            (Header::RefDelta { base_id }, delta)
        } else {
            (get_base_header(kind), data)
        };

        let max_bytes = self.budget.remaining_bytes();
        let Some(entry) = self.writer.encode_entry(header, &data, max_bytes) else {
            self.budget.record_wasted_bytes(size as usize);
            return Err(OmissionCause::SizeLimit);
        };
        self.budget.reserve_bytes(entry.len())?;
        self.writer.append_entry(id, &entry);
        Ok(())
    }

    /// Returns `None` unless `base_id` is a readable object of `kind`, and the delta is at most half the size of
    /// `data`.
    fn create_delta(&self, base_id: ObjectId, kind: Kind, data: &[u8]) -> Option<Vec<u8>> {
        if data.len() < MIN_DELTA_BYTES {
            return None;
        }

        let Object { kind: base_kind, data: base_data } = self.repository.store.read_verified(base_id).ok()?;
        if base_kind != kind {
            return None;
        }
        encode_delta(&base_data, data, data.len() / 2)
    }
}

fn is_content_of(pointer: &LfsPointer, content: &[u8]) -> bool {
    let mut verifier = VerifyingWriter::new(io::sink());
    io::Write::write_all(&mut verifier, content).is_ok() && verifier.matches_pointer(pointer)
}
