//! Builds a stream from files in memory or on disk instead of a git tree. Such a stream carries a clone's `.git`.

use std::{
    fs::File,
    io::{self, Read},
    iter,
};

use super::{
    chained_reader::chain_streams,
    format::{self, Entry, EntryType, FrameHeader, Stream, StreamTotals},
};
use crate::error::Reason;

pub enum EntryContent {
    Directory,
    Bytes(Vec<u8>),
    /// An open file and its expected [`compute_checksum`]. Reading the stream fails if the checksum differs.
    File(File, u32),
}

/// The content of a regular file.
struct FileBody {
    reader: Stream,
    size: u64,
    expected_checksum: u32,
}

impl EntryContent {
    /// Returns `None` for a directory.
    fn into_file_body(self) -> io::Result<Option<FileBody>> {
        Ok(match self {
            Self::Directory => None,
            Self::Bytes(bytes) => Some(FileBody {
                size: bytes.len() as u64,
                expected_checksum: crc32fast::hash(&bytes),
                reader: Box::new(io::Cursor::new(bytes)),
            }),
            Self::File(file, expected_checksum) => {
                Some(FileBody { size: file.metadata()?.len(), expected_checksum, reader: Box::new(file) })
            }
        })
    }
}

/// Returns the CRC-32 of `content`.
pub fn compute_checksum(content: &mut dyn Read) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    let mut chunk = Vec::new();
    while format::read_next_chunk(content, &mut chunk)? {
        hasher.update(&chunk);
    }
    Ok(hasher.finalize())
}

/// `files` are pairs of a path and its content. They must be in depth-first order, each directory before its entries.
pub fn build_file_stream(files: Vec<(String, EntryContent)>) -> io::Result<Stream> {
    let mut totals = StreamTotals::default();
    let mut streams = Vec::new();
    for (path, content) in files {
        let body = content.into_file_body()?;
        let entry = match &body {
            Some(body) => Entry { path: path.as_bytes(), kind: EntryType::File, size: body.size },
            None => Entry { path: path.as_bytes(), kind: EntryType::Directory, size: 0 },
        };
        totals.add_entry(entry.size);

        let header = if entry.size == 0 { FrameHeader::Batch(vec![entry]) } else { FrameHeader::Large(entry) };
        streams.push(format::build_frame_stream(&header, &[]));
        if let Some(body) = body {
            streams.push(Ok(stream_verified_chunks(body)));
        }
    }

    streams.push(format::build_frame_stream(&FrameHeader::End(totals), &[]));
    Ok(chain_streams(streams.into_iter()))
}

/// Returns the `Chunk` frames of `body`. After the last frame, reading fails unless the checksum matches.
fn stream_verified_chunks(mut body: FileBody) -> Stream {
    let mut hasher = crc32fast::Hasher::new();
    let mut chunk = Vec::new();
    let frames = iter::from_fn(move || match format::read_next_chunk(&mut body.reader, &mut chunk) {
        Ok(true) => {
            hasher.update(&chunk);
            Some(format::build_frame_stream(&FrameHeader::Chunk, &chunk))
        }
        Ok(false) if hasher.clone().finalize() == body.expected_checksum => None,
        Ok(false) => {
            let failure = Reason::MirrorDamaged.with_message("a pack in the mirror does not match its stored checksum");
            Some(Err(failure.into()))
        }
        Err(error) => Some(Err(error)),
    });
    chain_streams(frames)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::snapshot::{WriteMode, unpack};

    #[test]
    fn file_stream_unpacks_to_same_files() {
        let files = vec![
            ("directory".into(), EntryContent::Directory),
            ("directory/empty".into(), EntryContent::Bytes(Vec::new())),
            ("directory/text".into(), EntryContent::Bytes(b"text".to_vec())),
        ];
        let destination = tempfile::tempdir().unwrap();

        unpack(&mut build_file_stream(files).unwrap(), destination.path(), WriteMode::OwnerWritable).unwrap();

        assert_eq!(fs::read(destination.path().join("directory/empty")).unwrap(), b"");
        assert_eq!(fs::read(destination.path().join("directory/text")).unwrap(), b"text");
    }

    #[test]
    fn file_with_wrong_checksum_fails_with_mirror_damaged() {
        let source = tempfile::NamedTempFile::new().unwrap();
        fs::write(source.path(), "modified").unwrap();
        let content = EntryContent::File(source.reopen().unwrap(), crc32fast::hash(b"original"));
        let mut stream = build_file_stream(vec![("pack".into(), content)]).unwrap();
        let destination = tempfile::tempdir().unwrap();

        let failure = unpack(&mut stream, destination.path(), WriteMode::OwnerWritable).unwrap_err();

        assert_eq!(failure.reason, Reason::MirrorDamaged);
    }
}
