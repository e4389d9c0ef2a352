//! Temporary storage for objects that are not in the clone: the content of uncommitted files, and generated commits.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use gix::{ObjectId, objs::Kind};
use parking_lot::Mutex;

use crate::git::LfsPointer;

use super::object::{Object, ObjectHeader};

/// Objects beyond this total go to an unnamed temporary file.
const MAX_MEMORY_BYTES: usize = 8 << 20;

pub struct Spool {
    directory: PathBuf,
    state: Mutex<SpoolState>,
}

#[derive(Default)]
struct SpoolState {
    objects: gix::hashtable::HashMap<ObjectId, (Kind, ObjectLocation)>,
    /// The blob that holds the content of each LFS object.
    lfs_blobs: HashMap<LfsPointer, ObjectId>,
    memory_bytes: usize,
    file: Option<File>,
    file_bytes: u64,
}

enum ObjectLocation {
    Memory(Box<[u8]>),
    File { offset: u64, size: usize },
}

impl Spool {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.into(), state: Mutex::default() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn insert_object(&self, kind: Kind, data: &[u8]) -> io::Result<ObjectId> {
        let id = hash_object(kind, data)?;
        let state = &mut *self.state.lock();
        if state.objects.contains_key(&id) {
            return Ok(id);
        }

        // Trees and commits are always in memory, so a full disk does not prevent a bundle.
        let location = if kind != Kind::Blob || state.memory_bytes + data.len() <= MAX_MEMORY_BYTES {
            state.memory_bytes += data.len();
            ObjectLocation::Memory(data.into())
        } else {
            let file = match &mut state.file {
                Some(file) => file,
                no_file => no_file.insert(tempfile::tempfile_in(&self.directory)?),
            };
            let offset = state.file_bytes;
            file.write_all_at(data, offset)?;
            state.file_bytes += data.len() as u64;
            ObjectLocation::File { offset, size: data.len() }
        };
        state.objects.insert(id, (kind, location));
        Ok(id)
    }

    pub fn read_header(&self, id: ObjectId) -> Option<ObjectHeader> {
        self.state.lock().objects.get(&id).map(|(kind, location)| match location {
            ObjectLocation::Memory(data) => ObjectHeader { kind: *kind, size: data.len() as u64 },
            ObjectLocation::File { size, .. } => ObjectHeader { kind: *kind, size: *size as u64 },
        })
    }

    pub fn read_object(&self, id: ObjectId) -> Option<Object> {
        let state = self.state.lock();
        match state.objects.get(&id)? {
            (kind, ObjectLocation::Memory(data)) => Some(Object { kind: *kind, data: data.to_vec() }),
            (kind, ObjectLocation::File { offset, size }) => {
                let mut data = vec![0; *size];
                state.file.as_ref()?.read_exact_at(&mut data, *offset).ok()?;
                Some(Object { kind: *kind, data })
            }
        }
    }

    pub fn register_lfs_blob(&self, pointer: LfsPointer, blob: ObjectId) {
        self.state.lock().lfs_blobs.insert(pointer, blob);
    }

    pub fn find_lfs_blob(&self, pointer: &LfsPointer) -> Option<ObjectId> {
        self.state.lock().lfs_blobs.get(pointer).copied()
    }
}

pub fn hash_object(kind: Kind, data: &[u8]) -> io::Result<ObjectId> {
    gix::objs::compute_hash(gix::hash::Kind::Sha1, kind, data).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a spool whose memory limit is already reached.
    fn create_full_spool(directory: &Path) -> Spool {
        let spool = Spool::new(directory);
        spool.state.lock().memory_bytes = MAX_MEMORY_BYTES;
        spool
    }

    #[test]
    fn blobs_beyond_memory_limit_are_read_back_from_file() {
        let directory = tempfile::tempdir().unwrap();
        let spool = create_full_spool(directory.path());

        spool.insert_object(Kind::Blob, b"first").unwrap();
        let id = spool.insert_object(Kind::Blob, b"second").unwrap();

        assert_eq!(spool.state.lock().file_bytes, 11);
        assert_eq!(spool.read_object(id), Some(Object { kind: Kind::Blob, data: b"second".into() }));
    }

    #[test]
    fn commit_beyond_memory_limit_needs_no_disk() {
        let directory = tempfile::tempdir().unwrap();
        let spool = create_full_spool(&directory.path().join("missing"));

        assert!(spool.insert_object(Kind::Commit, b"commit").is_ok());
    }
}
