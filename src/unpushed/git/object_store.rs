//! Reads the objects of a repository that a running workload may be writing or repacking.
//!
//! gix's own store opens files by path and follows `alternates`, so a link could make it read outside the clone.

use std::{cell::RefCell, collections::BTreeMap, fs::File, io, io::Read, os::fd::AsRawFd, sync::Arc};

use gix::{
    ObjectId,
    bstr::ByteSlice,
    hash::Prefix,
    objs::{CommitRefIter, Kind, TagRefIter, decode::loose_header},
    odb::pack::{self, cache::lru::StaticLinkedList},
    zlib::{Inflate, Status},
};
use parking_lot::RwLock;

use super::{
    object::{Object, ObjectHeader},
    spool::{Spool, hash_object},
};
use crate::{
    git::LfsPointer,
    unpushed::{nofollow::Directory, report::OmissionCause},
};

pub const SHA1: gix::hash::Kind = gix::hash::Kind::Sha1;
/// The largest object or file that a scan reads. A few of them fit in the sidecar's memory at once.
pub const MAX_OBJECT_BYTES: u64 = 16 << 20;
/// How much of a loose object's file is read to decode its header.
const LOOSE_PREFIX_BYTES: usize = 4096;
const DELTA_CACHE_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ObjectError {
    #[error("object {0} is too large")]
    TooLarge(ObjectId),
    #[error("object {0} is damaged or missing")]
    Damaged(ObjectId),
}

impl From<ObjectError> for OmissionCause {
    fn from(error: ObjectError) -> Self {
        match error {
            ObjectError::TooLarge(_) => Self::SizeLimit,
            ObjectError::Damaged(_) => Self::Damaged,
        }
    }
}

impl From<ObjectError> for io::Error {
    fn from(error: ObjectError) -> Self {
        Self::other(error)
    }
}

pub struct CommitInfo {
    pub tree: ObjectId,
    pub parents: Vec<ObjectId>,
    /// The committer's time, in seconds since the epoch.
    pub committer_time: i64,
}

/// The header at the start of a loose object's decompressed content.
struct LooseHeader {
    kind: Kind,
    object_size: u64,
    /// The length of the header itself.
    length: usize,
}

struct Pack {
    index: pack::index::File,
    data: pack::data::File,
}

struct SharedState {
    git_dir: Directory,
    /// By file name without extension. A pack stays readable after git deletes it.
    packs: RwLock<BTreeMap<Vec<u8>, Arc<Pack>>>,
    spool: Arc<Spool>,
    max_object_bytes: u64,
}

/// Reads the repository's objects and those of a [`Spool`]. Each thread needs its own clone of the store.
pub struct ObjectStore {
    shared: Arc<SharedState>,
    inflate: RefCell<Inflate>,
    delta_cache: RefCell<Box<StaticLinkedList<64>>>,
}

impl Clone for ObjectStore {
    fn clone(&self) -> Self {
        Self::from_shared(self.shared.clone())
    }
}

impl ObjectStore {
    pub fn new(git_dir: Directory, spool: Arc<Spool>, max_object_bytes: u64) -> Self {
        let store =
            Self::from_shared(Arc::new(SharedState { git_dir, packs: RwLock::default(), spool, max_object_bytes }));
        store.open_new_packs();
        store
    }

    fn from_shared(shared: Arc<SharedState>) -> Self {
        let delta_cache = RefCell::new(Box::new(StaticLinkedList::new(DELTA_CACHE_BYTES)));
        Self { shared, inflate: RefCell::default(), delta_cache }
    }

    pub fn spool(&self) -> &Spool {
        &self.shared.spool
    }

    pub fn max_object_bytes(&self) -> u64 {
        self.shared.max_object_bytes
    }

    pub fn contains(&self, id: ObjectId) -> bool {
        self.read_header(id).is_ok()
    }

    /// Returns the kind and size of `id`.
    pub fn read_header(&self, id: ObjectId) -> Result<ObjectHeader, ObjectError> {
        let read = || {
            (self.spool().read_header(id)).or_else(|| self.read_packed_header(id)).or_else(|| {
                self.read_loose_header(id).map(|header| ObjectHeader { kind: header.kind, size: header.object_size })
            })
        };
        self.retry_after_repack(read).ok_or(ObjectError::Damaged(id))
    }

    pub fn read_object(&self, id: ObjectId) -> Result<Object, ObjectError> {
        if id.is_empty_tree() {
            return Ok(Object { kind: Kind::Tree, data: Vec::new() });
        }
        let read = || self.spool().read_object(id).or_else(|| self.read_packed(id)).or_else(|| self.read_loose(id));
        self.retry_after_repack(read).ok_or_else(|| match self.read_header(id) {
            Ok(ObjectHeader { size, .. }) if size > self.max_object_bytes() => ObjectError::TooLarge(id),
            _ => ObjectError::Damaged(id),
        })
    }

    /// Like `read_object`, and also checks that the content hashes to `id`.
    pub fn read_verified(&self, id: ObjectId) -> Result<Object, ObjectError> {
        let object = self.read_object(id)?;
        if hash_object(object.kind, &object.data).ok() == Some(id) { Ok(object) } else { Err(ObjectError::Damaged(id)) }
    }

    pub fn read_commit(&self, id: ObjectId) -> Result<CommitInfo, ObjectError> {
        let Object { kind: Kind::Commit, data } = self.read_object(id)? else { return Err(ObjectError::Damaged(id)) };
        let iter_tokens = || CommitRefIter::from_bytes(&data, SHA1);
        Ok(CommitInfo {
            tree: iter_tokens().tree_id().map_err(|_| ObjectError::Damaged(id))?,
            parents: iter_tokens().parent_ids().collect(),
            committer_time: iter_tokens().committer().map_or(0, |committer| committer.seconds()),
        })
    }

    /// Returns the tree of `commit`, or the empty tree for `None`.
    pub fn read_root_tree(&self, commit: Option<ObjectId>) -> Result<ObjectId, ObjectError> {
        commit.map_or(Ok(ObjectId::empty_tree(SHA1)), |commit| Ok(self.read_commit(commit)?.tree))
    }

    /// Returns `id`, the target of each tag in turn, and last the first object that is not a tag.
    pub fn read_tag_chain(&self, id: ObjectId) -> Result<Vec<ObjectId>, ObjectError> {
        let mut chain = vec![id];
        let mut current = id;
        while self.read_header(current)?.kind == Kind::Tag {
            let data = self.read_verified(current)?.data;
            current = TagRefIter::from_bytes(&data, SHA1).target_id().map_err(|_| ObjectError::Damaged(id))?;
            chain.push(current);
        }
        Ok(chain)
    }

    /// Returns the commit that `id` is or tags, or `None` for a tree or a blob.
    pub fn peel_to_commit(&self, id: ObjectId) -> Result<Option<ObjectId>, ObjectError> {
        let target = self.read_tag_chain(id)?.pop().unwrap_or(id);
        Ok((self.read_header(target)?.kind == Kind::Commit).then_some(target))
    }

    /// Returns the LFS pointer in the blob `id`, or `None` if the blob is not a pointer.
    pub fn read_lfs_pointer(&self, id: ObjectId) -> Option<LfsPointer> {
        let size = self.read_header(id).ok()?.size;
        if size > LfsPointer::MAX_BYTES {
            return None;
        }
        LfsPointer::parse(&self.read_object(id).ok()?.data)
    }

    /// Returns the ids that start with the hexadecimal digits `prefix`.
    pub fn find_by_prefix(&self, prefix: &str) -> Vec<ObjectId> {
        let Ok(parsed) = Prefix::from_hex(prefix) else { return Vec::new() };
        let mut ids = Vec::new();
        for pack in self.shared.packs.read().values() {
            let mut candidates = 0..0;
            pack.index.lookup_prefix(parsed, Some(&mut candidates));
            ids.extend(candidates.map(|index| pack.index.oid_at_index(index).to_owned()));
        }

        let fan_out = &prefix[..2];
        let names = self.shared.git_dir.list_names(format!("objects/{fan_out}").as_bytes()).unwrap_or_default();
        let loose = names.iter().filter_map(|name| ObjectId::from_hex(&[fan_out.as_bytes(), name].concat()).ok());
        ids.extend(loose.filter(|id| parsed.cmp_oid(id).is_eq()));
        ids
    }

    /// Calls `read` again after opening any new packs, because `git repack` may have moved the object to a new pack.
    fn retry_after_repack<T>(&self, read: impl Fn() -> Option<T>) -> Option<T> {
        read().or_else(|| {
            self.open_new_packs();
            read()
        })
    }

    fn open_new_packs(&self) {
        for name in self.shared.git_dir.list_names(b"objects/pack").unwrap_or_default() {
            if let Some(stem) = name.strip_suffix(b".idx")
                && !self.shared.packs.read().contains_key(stem)
                && let Some(pack) = self.open_pack(stem)
            {
                self.shared.packs.write().insert(stem.to_vec(), Arc::new(pack));
            }
        }
    }

    fn open_pack(&self, stem: &[u8]) -> Option<Pack> {
        let open_file =
            |extension: &[u8]| self.shared.git_dir.open_file(&[b"objects/pack/", stem, extension].concat()).ok();
        // gix maps a file only by path. This path names the open file, whatever has replaced it in its directory.
        let get_path = |file: &File| format!("/proc/self/fd/{}", file.as_raw_fd());
        let index_file = open_file(b".idx")?;
        let data_file = open_file(b".pack")?;
        let limits = pack::data::DecodeLimits {
            max_entry_bytes: Some(self.max_object_bytes()),
            max_decode_workspace_bytes: Some(3 * self.max_object_bytes()),
        };
        Some(Pack {
            index: pack::index::File::at(get_path(&index_file), SHA1).ok()?,
            data: pack::data::File::at(get_path(&data_file), SHA1).ok()?.with_decode_limits(limits),
        })
    }

    fn read_packed_header(&self, id: ObjectId) -> Option<ObjectHeader> {
        use pack::data::decode::header::ResolvedBase;
        self.shared.packs.read().values().find_map(|pack| {
            let resolve_base = |base: &gix::oid| Ok(pack.find_entry(base).map(ResolvedBase::InPack));
            let header = pack.data.decode_header(pack.find_entry(&id)?, &mut self.inflate.borrow_mut(), &resolve_base);
            header.ok().map(|header| ObjectHeader { kind: header.kind, size: header.object_size })
        })
    }

    fn read_packed(&self, id: ObjectId) -> Option<Object> {
        use pack::data::decode::entry::ResolvedBase;
        self.shared.packs.read().values().find_map(|pack| {
            let entry = pack.find_entry(&id)?;
            let resolve_base = |base: &gix::oid, _: &mut Vec<u8>| Ok(pack.find_entry(base).map(ResolvedBase::InPack));
            let mut data = Vec::new();
            let inflate = &mut self.inflate.borrow_mut();
            let cache = &mut *self.delta_cache.borrow_mut();
            let kind = pack.data.decode_entry(entry, &mut data, inflate, &resolve_base, cache).ok()?.kind;
            (data.len() as u64 <= self.max_object_bytes()).then_some(Object { kind, data })
        })
    }

    fn read_loose_header(&self, id: ObjectId) -> Option<LooseHeader> {
        let file = self.shared.git_dir.open_file(&get_loose_path(id)).ok()?;
        let mut compressed = Vec::with_capacity(LOOSE_PREFIX_BYTES);
        file.take(LOOSE_PREFIX_BYTES as u64).read_to_end(&mut compressed).ok()?;
        self.inflate_header(&compressed)
    }

    fn inflate_header(&self, compressed: &[u8]) -> Option<LooseHeader> {
        let mut buffer = [0; 64];
        let inflate = &mut self.inflate.borrow_mut();
        inflate.reset();
        let (_, _, inflated_length) = inflate.once(compressed, &mut buffer).ok()?;

        let nul_index = buffer[..inflated_length].find_byte(0)?;
        let (kind, object_size, length) = loose_header(&buffer[..=nul_index]).ok()?;
        Some(LooseHeader { kind, object_size, length })
    }

    fn read_loose(&self, id: ObjectId) -> Option<Object> {
        // Compression adds less than 1% to incompressible data.
        let compressed = self.shared.git_dir.read_file(&get_loose_path(id), self.max_object_bytes() / 8 * 9).ok()?;
        let header = self.inflate_header(&compressed)?;
        if header.object_size > self.max_object_bytes() {
            return None;
        }

        let mut data = vec![0; header.length + header.object_size as usize];
        let inflate = &mut self.inflate.borrow_mut();
        inflate.reset();
        let (status, _, length) = inflate.once(&compressed, &mut data).ok()?;
        if status != Status::StreamEnd || length != data.len() {
            return None;
        }
        data.drain(..header.length);
        Some(Object { kind: header.kind, data })
    }
}

impl Pack {
    fn find_entry(&self, id: &gix::oid) -> Option<pack::data::Entry> {
        self.data.entry(self.index.pack_offset_at_index(self.index.lookup(id)?).ok()?).ok()
    }
}

/// Returns the path of a loose object, relative to the git directory.
pub fn get_loose_path(id: ObjectId) -> Vec<u8> {
    let hex = id.to_string();
    format!("objects/{}/{}", &hex[..2], &hex[2..]).into()
}

/// Returns the path at which git-lfs stores an object, relative to the git directory.
pub fn get_lfs_path(pointer: &LfsPointer) -> String {
    let hex = pointer.oid.as_str();
    format!("lfs/objects/{}/{}/{hex}", &hex[..2], &hex[2..4])
}
