//! Encodes a git pack in memory, so that its exact size is known after each object.

use std::{
    cell::RefCell,
    io::{self, Write},
    rc::Rc,
};

use gix::{
    ObjectId,
    hashtable::HashSet,
    objs::Kind,
    odb::pack::data::entry::Header,
    zlib::{Compression, stream::deflate},
};

use crate::unpushed::git::object_store::SHA1;

/// Compression stops early if the output is too large after a chunk of this size.
const CHUNK_BYTES: usize = 128 << 10;

/// Gives access to the output that the compressor owns. The compressor is reused, because it is expensive to create.
#[derive(Clone, Default)]
struct SharedBuffer(Rc<RefCell<Vec<u8>>>);

impl Write for SharedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct PackWriter {
    entries: Vec<u8>,
    /// Each object's id and the offset of its entry, in order.
    offsets: Vec<(ObjectId, usize)>,
    ids: HashSet,
    compressor: deflate::Write<SharedBuffer>,
    output: SharedBuffer,
}

/// Returns the entry header for an object of `kind` that is not stored as a delta.
pub fn get_base_header(kind: Kind) -> Header {
    match kind {
        Kind::Commit => Header::Commit,
        Kind::Tree => Header::Tree,
        Kind::Blob => Header::Blob,
        Kind::Tag => Header::Tag,
    }
}

impl PackWriter {
    pub fn new() -> Self {
        let output = SharedBuffer::default();
        let compressor = deflate::Write::new(output.clone(), Compression::DEFAULT);
        Self { entries: Vec::new(), offsets: Vec::new(), ids: HashSet::default(), compressor, output }
    }

    pub fn contains(&self, id: ObjectId) -> bool {
        self.ids.contains(&id)
    }

    pub fn object_count(&self) -> usize {
        self.offsets.len()
    }

    /// Returns the encoded entry for `data`, or `None` if it exceeds `max_bytes`.
    pub fn encode_entry(&mut self, header: Header, data: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
        self.output.0.borrow_mut().clear();
        self.compressor.reset();
        header.write_to(data.len() as u64, &mut self.output).ok()?;
        for chunk in data.chunks(CHUNK_BYTES) {
            self.compressor.write_all(chunk).ok()?;
            if self.output.0.borrow().len() > max_bytes {
                return None;
            }
        }
        self.compressor.flush().ok()?;
        Some(self.output.0.take()).filter(|entry| entry.len() <= max_bytes)
    }

    pub fn append_entry(&mut self, id: ObjectId, entry: &[u8]) {
        self.offsets.push((id, self.entries.len()));
        self.ids.insert(id);
        self.entries.extend_from_slice(entry);
    }

    /// Removes all but the first `object_count` objects, and returns the number of bytes freed.
    pub fn truncate_objects(&mut self, object_count: usize) -> usize {
        let old_length = self.entries.len();
        for (id, offset) in self.offsets.drain(object_count..).rev() {
            self.ids.remove(&id);
            self.entries.truncate(offset);
        }
        old_length - self.entries.len()
    }

    /// Returns the complete pack, with the object `first` moved to the front. That object must not be a delta.
    pub fn to_pack(&self, first: ObjectId) -> io::Result<Vec<u8>> {
        let index = self.offsets.iter().position(|(id, _)| *id == first);
        let index = index.ok_or_else(|| io::Error::other(format!("object {first} is not in the pack")))?;
        let start = self.offsets[index].1;
        let end = self.offsets.get(index + 1).map_or(self.entries.len(), |(_, offset)| *offset);

        let object_count = u32::try_from(self.object_count()).map_err(io::Error::other)?.to_be_bytes();
        let parts: [&[u8]; 5] =
            [b"PACK\0\0\0\x02", &object_count, &self.entries[start..end], &self.entries[..start], &self.entries[end..]];
        let mut pack = parts.concat();
        let mut hasher = gix::hash::hasher(SHA1);
        hasher.update(&pack);
        pack.extend_from_slice(hasher.try_finalize().map_err(io::Error::other)?.as_slice());
        Ok(pack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_ID: ObjectId = ObjectId::Sha1([1; 20]);
    const SECOND_ID: ObjectId = ObjectId::Sha1([2; 20]);

    fn create_writer_with_two_entries() -> PackWriter {
        let mut writer = PackWriter::new();
        writer.append_entry(FIRST_ID, b"first");
        writer.append_entry(SECOND_ID, b"second");
        writer
    }

    #[test]
    fn encode_entry_enforces_max_bytes_exactly() {
        let mut writer = PackWriter::new();
        let size = writer.encode_entry(Header::Blob, b"content", usize::MAX).unwrap().len();

        assert!(writer.encode_entry(Header::Blob, b"content", size).is_some());
        assert!(writer.encode_entry(Header::Blob, b"content", size - 1).is_none());
    }

    #[test]
    fn truncate_objects_removes_last_entry_and_returns_its_size() {
        let mut writer = create_writer_with_two_entries();

        assert_eq!(writer.truncate_objects(1), "second".len());
        assert!(writer.contains(FIRST_ID));
        assert!(!writer.contains(SECOND_ID));
    }

    #[test]
    fn to_pack_moves_requested_object_to_front() {
        let pack = create_writer_with_two_entries().to_pack(SECOND_ID).unwrap();

        assert!(pack.starts_with(b"PACK\0\0\0\x02\0\0\0\x02secondfirst"));
    }
}
