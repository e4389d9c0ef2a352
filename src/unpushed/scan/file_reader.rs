//! Reads work tree files, and turns them into the blobs that `git add` would create.

use std::io::{self, BufReader, Read};

use aws_lc_rs::digest::{SHA256, digest};
use gix::objs::{Kind, compute_stream_hash, tree::EntryKind};
use rustix::fs::{FileType, Stat};

use crate::{
    git::{LfsPointer, VerifyingWriter},
    snapshot::split_path,
    unpushed::{
        git::{
            attributes::AttributeConverter,
            object_store::{MAX_OBJECT_BYTES, ObjectStore, SHA1},
            spool::hash_object,
            tree::TreeEntry,
        },
        nofollow::{Directory, get_file_type},
        report::OmissionCause,
    },
    util::hash::encode_hex,
};

/// A file that has to be read. Files are ordered by size.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct DiskFile {
    pub size: u64,
    pub path: Vec<u8>,
    /// The file's entry in `HEAD`.
    pub head: Option<TreeEntry>,
    /// The file's entry in the index.
    pub staged: Option<TreeEntry>,
}

/// Returns `None` for a directory, and for file types that git does not track.
pub fn get_entry_kind(stat: &Stat) -> Option<EntryKind> {
    match get_file_type(stat) {
        FileType::Symlink => Some(EntryKind::Link),
        FileType::RegularFile if stat.st_mode & 0o100 != 0 => Some(EntryKind::BlobExecutable),
        FileType::RegularFile => Some(EntryKind::Blob),
        _ => None,
    }
}

/// Returns true if the file `name`, of `size` bytes, is identical to the blob of `entry` or to the LFS object that the
/// blob points to.
pub fn has_content_of(parent: &Directory, name: &[u8], size: u64, entry: TreeEntry, store: &ObjectStore) -> bool {
    compare_content(parent, name, size, entry, store).unwrap_or(false)
}

fn compare_content(
    parent: &Directory,
    name: &[u8],
    size: u64,
    entry: TreeEntry,
    store: &ObjectStore,
) -> io::Result<bool> {
    if entry.kind == EntryKind::Link {
        return Ok(hash_object(Kind::Blob, &parent.read_link(name)?)? == entry.id);
    }

    let blob_size = store.read_header(entry.id)?.size;
    if blob_size == size {
        let progress = &mut gix::utils::progress::Discard;
        let id = compute_stream_hash(SHA1, Kind::Blob, &mut parent.open_file(name)?, size, progress, || false);
        if id.is_ok_and(|id| id == entry.id) {
            return Ok(true);
        }
    }

    let Some(pointer) = store.read_lfs_pointer(entry.id).filter(|pointer| pointer.size == size) else {
        return Ok(false);
    };
    let mut content = BufReader::with_capacity(128 << 10, parent.open_file(name)?.take(size + 1));
    let mut verifier = VerifyingWriter::new(io::sink());
    io::copy(&mut content, &mut verifier)?;
    Ok(verifier.matches_pointer(&pointer))
}

pub struct FileReader<'a> {
    work_tree: &'a Directory,
    store: &'a ObjectStore,
    converter: AttributeConverter<'a>,
}

impl<'a> FileReader<'a> {
    pub fn new(work_tree: &'a Directory, store: &'a ObjectStore, info_attributes: &[u8]) -> Self {
        Self { work_tree, store, converter: AttributeConverter::new(work_tree, info_attributes) }
    }

    /// Stores the current content of `file` in the spool, and subtracts its size from `remaining_bytes`.
    /// Returns `None` if the file no longer exists.
    pub fn spool_file(
        &mut self,
        file: &DiskFile,
        remaining_bytes: &mut u64,
    ) -> Result<Option<TreeEntry>, OmissionCause> {
        let max_bytes = MAX_OBJECT_BYTES.min(*remaining_bytes);
        if file.size > max_bytes {
            return Err(OmissionCause::SizeLimit);
        }
        let (kind, content) = match self.read_content(&file.path, max_bytes) {
            Ok(Some(kind_and_content)) => kind_and_content,
            Ok(None) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(OmissionCause::SizeLimit),
            Err(_) => return Err(OmissionCause::Unreadable),
        };
        *remaining_bytes = remaining_bytes.saturating_sub(content.len() as u64);

        let blob = if kind == EntryKind::Link { Ok(content) } else { self.convert_content(file, content) };
        let id = blob.and_then(|blob| self.store.spool().insert_object(Kind::Blob, &blob));
        // The spool fails when the scratch directory is full.
        Ok(Some(TreeEntry { kind, id: id.map_err(|_| OmissionCause::SizeLimit)? }))
    }

    fn read_content(&self, path: &[u8], max_bytes: u64) -> io::Result<Option<(EntryKind, Vec<u8>)>> {
        let (parent, name) = split_path(path);
        let parent = self.work_tree.open_directory(parent)?;
        Ok(match parent.stat_entry(name)?.as_ref().and_then(get_entry_kind) {
            Some(EntryKind::Link) => Some((EntryKind::Link, parent.read_link(name)?)),
            Some(kind) => Some((kind, parent.read_file(name, max_bytes)?)),
            None => None,
        })
    }

    fn convert_content(&mut self, file: &DiskFile, content: Vec<u8>) -> io::Result<Vec<u8>> {
        if self.converter.uses_lfs(&file.path) && !content.is_empty() && LfsPointer::parse(&content).is_none() {
            return self.spool_lfs_object(&content);
        }
        let read_indexed = || Some(self.store.read_object(file.staged.or(file.head)?.id).ok()?.data);
        Ok(self.converter.convert_to_git(&file.path, content, read_indexed))
    }

    /// Returns the pointer file for `content`.
    fn spool_lfs_object(&self, content: &[u8]) -> io::Result<Vec<u8>> {
        let oid = encode_hex(digest(&SHA256, content).as_ref());
        let size = content.len() as u64;
        let pointer_file = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n");

        let pointer = LfsPointer { oid: oid.try_into().map_err(io::Error::other)?, size };
        let spool = self.store.spool();
        spool.register_lfs_blob(pointer, spool.insert_object(Kind::Blob, content)?);
        Ok(pointer_file.into())
    }
}
