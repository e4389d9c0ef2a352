//! Copies a pushed pack in constant memory. A pack does not state its length, so its end is found by parsing each
//! entry.

use std::io::{self, BufRead, BufReader, Read, Write};

use gix::{odb::pack::data, zlib::stream::inflate::Measure};

use crate::{
    error::{Failure, Reason},
    remote::TaskContext,
};

const HEADER_BYTES: usize = 12;
const SHA1_BYTES: usize = 20;
const BUFFER_BYTES: usize = 128 << 10;

/// Copies one pack of at most `max_bytes` from `reader` to `writer`.
pub fn copy_pack(task: &TaskContext, reader: impl Read, writer: impl Write, max_bytes: u64) -> Result<(), Failure> {
    let mut tee = LimitedTeeReader { task, reader, writer, remaining_bytes: max_bytes, max_bytes, failure: None };

    // Git sends nothing after its pack, so buffering cannot consume other data.
    let result = read_pack_to_end(&mut BufReader::with_capacity(BUFFER_BYTES, &mut tee));
    match (result, tee.failure) {
        (Ok(()), _) => Ok(()),
        (Err(_), Some(failure)) => Err(failure),
        (Err(error), None) => {
            Err(Reason::TransferFailed.with_message(format!("the pack is truncated or invalid: {error}")))
        }
    }
}

fn read_pack_to_end(pack: &mut impl BufRead) -> io::Result<()> {
    let mut header = [0; HEADER_BYTES];
    pack.read_exact(&mut header)?;
    let (_version, entry_count) = data::header::decode(&header).map_err(io::Error::other)?;

    let mut inflater = Measure::default();
    for _ in 0..entry_count {
        let entry = data::Entry::from_read(pack, 0, SHA1_BYTES).map_err(io::Error::other)?;
        inflater.read(pack, Some(entry.decompressed_size))?;
    }

    let mut trailer = [0; SHA1_BYTES];
    pack.read_exact(&mut trailer)
}

/// Copies everything that is read from `reader` to `writer`, and fails after `max_bytes`.
struct LimitedTeeReader<'a, R, W> {
    task: &'a TaskContext,
    reader: R,
    writer: W,
    remaining_bytes: u64,
    max_bytes: u64,
    /// The last failure of [`Self::write_chunk`], since the pack parser may wrap the I/O error that carries it.
    failure: Option<Failure>,
}

impl<R: Read, W: Write> LimitedTeeReader<'_, R, W> {
    fn write_chunk(&mut self, chunk: &[u8]) -> Result<(), Failure> {
        self.task.check_cancelled()?;

        let Some(remaining_bytes) = self.remaining_bytes.checked_sub(chunk.len() as u64) else {
            let max_bytes = self.max_bytes;
            return Err(Reason::LimitExceeded.with_message(format!(
                "the push is over the limit of {max_bytes} bytes (limits.fetchBytes, --max-fetch-bytes)"
            )));
        };
        self.remaining_bytes = remaining_bytes;
        Ok(self.writer.write_all(chunk)?)
    }
}

impl<R: Read, W: Write> Read for LimitedTeeReader<'_, R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        if let Err(failure) = self.write_chunk(&buffer[..length]) {
            self.failure = Some(failure.clone());
            return Err(failure.into());
        }
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY_PACK_HEADER: &[u8] = b"PACK\0\0\0\x02\0\0\0\0";

    #[test]
    fn read_pack_to_end_stops_after_trailer() {
        let input = [EMPTY_PACK_HEADER, &[0; SHA1_BYTES], b"next"].concat();
        let mut remaining = &input[..];
        read_pack_to_end(&mut remaining).unwrap();

        assert_eq!(remaining, b"next");
    }

    #[test]
    fn read_pack_to_end_fails_without_trailer() {
        let mut input = EMPTY_PACK_HEADER;
        assert_eq!(read_pack_to_end(&mut input).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
