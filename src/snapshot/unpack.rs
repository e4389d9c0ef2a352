//! Unpacks an untrusted stream into a directory, on several threads.
//!
//! Every entry has a validated name, and is created exclusively, in a directory that the same stream created. So a
//! stream cannot write through a symlink or outside the destination.
//!
//! The threads take turns to read a frame, validate its paths and create its directories, under a lock. They then
//! decompress the frame and write its files in parallel.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::AsFd,
    path::Path,
    sync::Arc,
    time::SystemTime,
};

use parking_lot::Mutex;

use super::{
    format::{Entry, EntryType, Frame, FrameHeader, StreamTotals, build_corrupt_stream_failure},
    paths::{MAX_PATH_BYTES, is_safe_name, split_path},
    tree_writer::{LargeFile, TreeWriter, UnpackResult},
    write_mode::WriteMode,
};
use crate::{
    error::Failure,
    util::{
        parallel::{get_writer_thread_count, map_parallel},
        text,
    },
};

/// Unpacks `stream` into the existing directory `destination`.
/// After a failure, `destination` holds a partial tree, which the caller must discard.
pub fn unpack(
    stream: &mut (dyn Read + Send),
    destination: &Path,
    write_mode: WriteMode,
) -> Result<UnpackResult, Failure> {
    unpack_with_mtime(stream, destination, write_mode, None)
}

/// Like [`unpack`]. If `mtime` is set, it becomes the modification time of every file.
pub fn unpack_with_mtime(
    stream: &mut (dyn Read + Send),
    destination: &Path,
    write_mode: WriteMode,
    mtime: Option<SystemTime>,
) -> Result<UnpackResult, Failure> {
    unpack_with_removal_log(stream, destination, write_mode, mtime, &mut io::sink())
}

/// Like [`unpack_with_mtime`]. Each path that a diff removes is written to `removal_log`, followed by a NUL.
pub fn unpack_with_removal_log(
    stream: &mut (dyn Read + Send),
    destination: &Path,
    write_mode: WriteMode,
    mtime: Option<SystemTime>,
    removal_log: &mut (dyn Write + Send),
) -> Result<UnpackResult, Failure> {
    let root = File::open(destination)?;
    let writer = TreeWriter::new(root.as_fd(), write_mode, mtime, removal_log);
    let reader = Mutex::new(StreamReader::new(stream));

    let thread_count = get_writer_thread_count();
    let results = map_parallel(thread_count, 0..thread_count, |_| {
        // A failure in one thread stops the others.
        run_write_jobs(&reader, &writer).inspect_err(|_| reader.lock().is_finished = true)
    });
    results.into_iter().collect::<Result<(), Failure>>()?;

    if write_mode == WriteMode::ReadOnly {
        for directory in &reader.into_inner().created_directories {
            writer.make_directory_read_only(directory)?;
        }
        writer.make_directory_read_only(b".")?;
    }
    Ok(writer.into_result())
}

/// The loop of one unpack thread.
fn run_write_jobs(reader: &Mutex<StreamReader>, writer: &TreeWriter) -> Result<(), Failure> {
    let mut frame = Frame::default();
    let mut decompression_buffer = Vec::new();
    loop {
        // The lock is released at the end of this statement.
        let job = reader.lock().read_next_job(&mut frame, writer)?;
        let Some(job) = job else { return Ok(()) };

        let body = frame.decode_body(&mut decompression_buffer)?;
        match job {
            WriteJob::Chunk { file, offset } => writer.write_chunk(&file, offset, body)?,
            WriteJob::Batch => {
                // A header borrows from its frame, so the job cannot carry the entries. They are parsed again.
                if let FrameHeader::Batch(entries) = frame.parse_header()? {
                    writer.write_batch(&entries, body)?;
                }
            }
        }
    }
}

/// What a thread must do with the body of the frame that it has read.
enum WriteJob {
    Batch,
    Chunk { file: Arc<LargeFile>, offset: u64 },
}

/// A large file for which the stream still has chunks.
struct IncompleteFile {
    file: Arc<LargeFile>,
    next_offset: u64,
    size: u64,
}

impl IncompleteFile {
    fn count_remaining_bytes(&self) -> u64 {
        self.size - self.next_offset
    }
}

/// Does the work that must follow the stream's order: reading frames, validating paths and creating directories.
struct StreamReader<'a> {
    stream: &'a mut (dyn Read + Send),
    /// True after the `End` frame or a failure.
    is_finished: bool,
    /// The most recently created directory.
    last_directory: Vec<u8>,
    /// Recorded only for [`WriteMode::ReadOnly`], which removes the directories' write permission at the end.
    created_directories: Vec<Vec<u8>>,
    incomplete_file: Option<IncompleteFile>,
    totals: StreamTotals,
}

impl<'a> StreamReader<'a> {
    fn new(stream: &'a mut (dyn Read + Send)) -> Self {
        Self {
            stream,
            is_finished: false,
            last_directory: Vec::new(),
            created_directories: Vec::new(),
            incomplete_file: None,
            totals: StreamTotals::default(),
        }
    }

    /// Reads the next frame with content into `frame`. Returns `None` if the stream has ended or failed.
    fn read_next_job(&mut self, frame: &mut Frame, writer: &TreeWriter) -> Result<Option<WriteJob>, Failure> {
        if self.is_finished {
            return Ok(None);
        }

        // The flag stays set on an error, so that no other thread continues from the middle of a frame.
        self.is_finished = true;
        let job = self.read_frames_until_job(frame, writer)?;
        self.is_finished = job.is_none();
        Ok(job)
    }

    fn read_frames_until_job(&mut self, frame: &mut Frame, writer: &TreeWriter) -> Result<Option<WriteJob>, Failure> {
        loop {
            frame.read_from(self.stream)?;
            match (frame.parse_header()?, self.incomplete_file.take()) {
                (FrameHeader::Batch(entries), None) => {
                    for entry in &entries {
                        self.prepare_entry(entry, writer)?;
                    }
                    return Ok(Some(WriteJob::Batch));
                }
                (FrameHeader::Large(entry), None) if is_nonempty_file(&entry) => {
                    self.prepare_entry(&entry, writer)?;
                    let file = Arc::new(writer.create_large_file(&entry)?);
                    self.incomplete_file = Some(IncompleteFile { file, next_offset: 0, size: entry.size });
                }
                (FrameHeader::Chunk, Some(mut incomplete))
                    if frame.body_len() <= incomplete.count_remaining_bytes() =>
                {
                    let job = WriteJob::Chunk { file: incomplete.file.clone(), offset: incomplete.next_offset };
                    incomplete.next_offset += frame.body_len();
                    if incomplete.count_remaining_bytes() > 0 {
                        self.incomplete_file = Some(incomplete);
                    }
                    return Ok(Some(job));
                }
                (FrameHeader::End(totals), None) if totals == self.totals => return Ok(None),
                _ => return Err(build_corrupt_stream_failure("a frame is missing or out of order")),
            }
        }
    }

    /// Validates and counts `entry`, and creates it if it is a directory or a submodule.
    fn prepare_entry(&mut self, entry: &Entry, writer: &TreeWriter) -> Result<(), Failure> {
        if !is_safe_entry_path(entry.path, &self.last_directory) {
            let path = text::truncate(text::escape(entry.path), 200);
            return Err(build_corrupt_stream_failure(format_args!("`{path}` is not a safe path")));
        }
        self.totals.add_entry(entry.size);

        if matches!(entry.kind, EntryType::Directory | EntryType::Submodule) {
            writer.create_directory(entry.path)?;
            entry.path.clone_into(&mut self.last_directory);
            if writer.write_mode() == WriteMode::ReadOnly {
                self.created_directories.push(entry.path.into());
            }
        }
        Ok(())
    }
}

fn is_nonempty_file(entry: &Entry) -> bool {
    matches!(entry.kind, EntryType::File | EntryType::Executable) && entry.size > 0
}

/// Returns true if `path` has a safe name and a parent that the stream created.
/// In depth-first order, every parent is the root, `last_directory`, or an ancestor of `last_directory`.
fn is_safe_entry_path(path: &[u8], last_directory: &[u8]) -> bool {
    let (parent, name) = split_path(path);
    // An absolute path such as `/name` also has an empty parent, but is not in the root.
    let is_in_root = name.len() == path.len();
    let is_in_created_directory =
        !parent.is_empty() && matches!(last_directory.strip_prefix(parent), Some([] | [b'/', ..]));

    (is_in_root || is_in_created_directory) && is_safe_name(name) && path.len() <= MAX_PATH_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entry_path_is_safe_in_root_last_directory_and_its_ancestors() {
        for path in ["file", "a/file", "a/b/file"] {
            assert!(is_safe_entry_path(path.as_bytes(), b"a/b"), "{path}");
        }
    }

    #[test]
    fn entry_path_is_unsafe_if_parent_is_only_name_prefix_of_last_directory() {
        assert!(!is_safe_entry_path(b"a/file", b"ab"));
    }

    #[test]
    fn entry_path_is_unsafe_if_absolute() {
        assert!(!is_safe_entry_path(b"/file", b""));
    }

    #[test]
    fn entry_path_is_unsafe_if_longer_than_limit() {
        let directory = "a/".repeat(MAX_PATH_BYTES / 2) + "a";

        assert!(!is_safe_entry_path(format!("{directory}/file").as_bytes(), directory.as_bytes()));
    }
}
