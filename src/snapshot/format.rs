//! The wire format of a snapshot stream: a sequence of frames.
//!
//! Each frame is compressed and checksummed separately, so frames can be built, cached and unpacked in parallel. A
//! stream is complete only if it ends with a [`FrameHeader::End`] whose totals match the preceding entries.
//!
//! A frame has three parts:
//!
//! 1. The prefix: the header length, stored body length, uncompressed body length and CRC-32, as little-endian `u32`.
//! 2. The [`FrameHeader`], in postcard encoding. The order of variants and fields is therefore part of the format.
//! 3. The body, LZ4-compressed if that makes it shorter.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::error::{Failure, Reason};

/// A byte stream that can be moved to another thread.
pub type Stream = Box<dyn Read + Send>;

/// A response, and the bytes that follow it.
pub struct WithStream<T> {
    pub response: T,
    pub stream: Stream,
}

/// A larger file is sent in chunks of this size, so that no buffer grows with the file size.
pub const CHUNK_BYTES: usize = 512 << 10;
/// The maximum length of a frame's header, and of its uncompressed body.
const MAX_SECTION_BYTES: usize = 4 * CHUNK_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryType {
    Directory,
    Submodule,
    File,
    Executable,
    Symlink,
    /// In a diff, a path that only the old tree has.
    Removed,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Entry<'a> {
    /// Relative to the root of the tree.
    pub path: &'a [u8],
    pub kind: EntryType,
    /// The length in bytes of a file's content or a symlink's target, and 0 for other kinds.
    pub size: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FrameHeader<'a> {
    /// Entries in depth-first order. The body is the concatenation of their contents.
    Batch(#[serde(borrow)] Vec<Entry<'a>>),
    /// A file whose content follows in `Chunk` frames.
    Large(#[serde(borrow)] Entry<'a>),
    /// The body is the next part of the preceding `Large` file.
    #[serde(rename = "Piece")]
    Chunk,
    End(StreamTotals),
}

/// The number of entries in a stream and the sum of their sizes, which reveal a missing or repeated frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamTotals {
    pub entries: u64,
    pub bytes: u64,
}

impl StreamTotals {
    pub fn add_entry(&mut self, size: u64) {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(size);
    }
}

/// Writes one frame. `body` is stored uncompressed unless compression makes it shorter.
pub fn write_compressed_frame(output: &mut impl Write, header: &FrameHeader, body: &[u8]) -> io::Result<()> {
    let compressed = lz4_flex::block::compress(body);
    let stored_body = if compressed.len() < body.len() { &compressed } else { body };
    write_frame(output, header, stored_body, body.len())
}

/// Returns a stream that consists of one frame with an uncompressed `body`.
pub fn build_frame_stream(header: &FrameHeader, body: &[u8]) -> io::Result<Stream> {
    let mut frame = Vec::with_capacity(body.len() + 64);
    write_frame(&mut frame, header, body, body.len())?;
    Ok(Box::new(io::Cursor::new(frame)))
}

fn write_frame(
    output: &mut impl Write,
    header: &FrameHeader,
    stored_body: &[u8],
    uncompressed_length: usize,
) -> io::Result<()> {
    let header = postcard::to_vec(header).map_err(io::Error::other)?;
    let lengths = [header.len(), stored_body.len(), uncompressed_length].map(|length| (length as u32).to_le_bytes());
    let crc = compute_crc(&[lengths.as_flattened(), &header, stored_body]).to_le_bytes();

    output.write_all(&[lengths.as_flattened(), &crc, &header].concat())?;
    output.write_all(stored_body)
}

fn compute_crc(parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize()
}

/// Replaces the content of `buffer` with the next [`CHUNK_BYTES`] of `content`. Returns false at end of file.
pub fn read_next_chunk(content: &mut dyn Read, buffer: &mut Vec<u8>) -> io::Result<bool> {
    buffer.clear();
    buffer.reserve(CHUNK_BYTES);
    let bytes_read = content.take(CHUNK_BYTES as u64).read_to_end(buffer)?;
    Ok(bytes_read > 0)
}

pub fn build_corrupt_stream_failure(cause: impl std::fmt::Display) -> Failure {
    Reason::TransferFailed.with_message(format!("the snapshot stream is corrupt: {cause}"))
}

fn build_stream_read_failure(error: io::Error) -> Failure {
    Failure::from_io_error(error, |error| {
        Reason::TransferFailed.with_message(format!("the snapshot stream was interrupted: {error}")).with_source(error)
    })
}

/// A reusable buffer that holds the frame that was read last.
#[derive(Default)]
pub struct Frame {
    /// The encoded header, followed by the stored body.
    buffer: Vec<u8>,
    header_length: usize,
    stored_length: usize,
    uncompressed_length: usize,
}

impl Frame {
    /// Reads the next frame from `stream`, and verifies its lengths and checksum.
    pub fn read_from(&mut self, stream: &mut dyn Read) -> Result<(), Failure> {
        let mut prefix = [[0; 4]; 4];
        stream.read_exact(prefix.as_flattened_mut()).map_err(build_stream_read_failure)?;
        let [header_length, stored_length, uncompressed_length, expected_crc] =
            prefix.map(|field| u32::from_le_bytes(field) as usize);

        let is_too_long = header_length > MAX_SECTION_BYTES || uncompressed_length > MAX_SECTION_BYTES;
        if is_too_long || stored_length > uncompressed_length {
            return Err(build_corrupt_stream_failure(format_args!(
                "a frame has invalid lengths (header {header_length}, stored body {stored_length}, \
                 uncompressed body {uncompressed_length}, limit {MAX_SECTION_BYTES})"
            )));
        }
        self.header_length = header_length;
        self.stored_length = stored_length;
        self.uncompressed_length = uncompressed_length;

        let header_and_body = ensure_buffer_len(&mut self.buffer, header_length + stored_length);
        stream.read_exact(header_and_body).map_err(build_stream_read_failure)?;
        if compute_crc(&[prefix[..3].as_flattened(), header_and_body]) as usize != expected_crc {
            return Err(build_corrupt_stream_failure("a frame's checksum does not match its content"));
        }
        Ok(())
    }

    pub fn parse_header(&self) -> Result<FrameHeader<'_>, Failure> {
        postcard::from_bytes(&self.buffer[..self.header_length]).map_err(build_corrupt_stream_failure)
    }

    /// Returns the length of the uncompressed body.
    pub fn body_len(&self) -> u64 {
        self.uncompressed_length as u64
    }

    /// Returns the uncompressed body. `decompression_buffer` is used only if the stored body is compressed.
    pub fn decode_body<'a>(&'a self, decompression_buffer: &'a mut Vec<u8>) -> Result<&'a [u8], Failure> {
        let stored_body = &self.buffer[self.header_length..][..self.stored_length];
        if self.stored_length == self.uncompressed_length {
            return Ok(stored_body);
        }

        let body = ensure_buffer_len(decompression_buffer, self.uncompressed_length);
        match lz4_flex::block::decompress_into(stored_body, body) {
            Ok(length) if length == body.len() => Ok(body),
            _ => Err(build_corrupt_stream_failure("a frame's body cannot be decompressed")),
        }
    }
}

/// Returns the first `length` bytes of `buffer`. `buffer` never shrinks, so each byte is zeroed only once.
fn ensure_buffer_len(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length {
        buffer.resize(length, 0);
    }
    &mut buffer[..length]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_chunk_frame(body: &[u8]) -> Vec<u8> {
        let mut encoded = Vec::new();
        write_compressed_frame(&mut encoded, &FrameHeader::Chunk, body).unwrap();
        encoded
    }

    fn read_frame(mut encoded: &[u8]) -> Result<Frame, Failure> {
        let mut frame = Frame::default();
        frame.read_from(&mut encoded)?;
        Ok(frame)
    }

    #[test]
    fn compressible_body_is_stored_compressed_and_round_trips() {
        let body = vec![b'a'; 10_000];
        let frame = read_frame(&encode_chunk_frame(&body)).unwrap();

        assert!(frame.stored_length < body.len());
        assert_eq!(frame.decode_body(&mut Vec::new()).unwrap(), body);
    }

    #[test]
    fn incompressible_body_is_stored_verbatim() {
        // The prefix has 16 bytes, and the header is the variant index of `Chunk`.
        assert_eq!(&encode_chunk_frame(b"abc")[16..], b"\x02abc");
    }

    #[test]
    fn read_from_rejects_modified_body() {
        let mut encoded = encode_chunk_frame(b"abc");
        *encoded.last_mut().unwrap() ^= 1;

        assert_eq!(read_frame(&encoded).err().unwrap().reason, Reason::TransferFailed);
    }

    #[test]
    fn read_from_rejects_truncated_frame() {
        let encoded = encode_chunk_frame(b"abc");

        assert_eq!(read_frame(&encoded[..encoded.len() - 1]).err().unwrap().reason, Reason::TransferFailed);
    }

    #[test]
    fn read_from_rejects_oversized_header_before_allocating() {
        let prefix = [MAX_SECTION_BYTES as u32 + 1, 0, 0, 0].map(u32::to_le_bytes);
        let mut frame = Frame::default();

        assert!(frame.read_from(&mut prefix.as_flattened()).is_err());
        assert!(frame.buffer.is_empty());
    }
}
