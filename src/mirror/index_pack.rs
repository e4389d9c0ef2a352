//! Builds the index of an incoming pack. gix is tried first because it is faster. `git index-pack` is the fallback, and
//! handles packs for which gix would need too much memory.

use std::{
    cell::{Cell, OnceCell},
    error::Error,
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use gix::{
    hash::Kind::Sha1,
    odb::pack::{
        self,
        data::input::{BytesToEntriesIter, EntryDataMode, Mode},
    },
    utils::progress::Discard,
};

use super::git::MemoryLimitedGit;
use crate::{
    error::{Failure, Reason},
    remote::{Quotas, Spool, TaskContext},
    snapshot::{MAX_IN_MEMORY_OBJECT_BYTES, ObjectDatabase},
    util::{fs::remove_all, parallel::get_writer_thread_count},
};

/// gix uses about 150 bytes of memory for each object.
const MAX_OBJECTS_FOR_GIX: usize = 400_000;

/// The largest thin pack that gix indexes, and the largest object or delta base that gix then reads.
const MAX_SMALL_PACK_BYTES: u64 = 2 << 20;

/// The size of a pack that has only a header and a trailer.
const EMPTY_PACK_BYTES: u64 = 32;

/// The position of the big-endian object count in a pack's header.
const OBJECT_COUNT_OFFSET: u64 = 8;

const BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum PackKind {
    /// The pack contains the base of each of its deltas.
    SelfContained,
    /// Deltas may refer to base objects that only the receiving repository has.
    MaybeThin,
}

/// The result of indexing a pack during its download.
enum StreamingOutcome {
    Indexed,
    Failed,
    NotAttempted,
}

#[derive(Clone, Copy, PartialEq)]
enum DownloadState {
    InProgress,
    Complete,
}

/// Writes the pack from `incoming`, and its index, to `output_dir`. A thin pack is completed from `git_dir`.
pub fn receive_and_index_pack(
    task: &TaskContext,
    git_dir: &Path,
    output_dir: &Path,
    incoming: &mut dyn BufRead,
    kind: PackKind,
) -> Result<(), Failure> {
    let pack_path = output_dir.join("received.pack");
    let spool = Spool::from_file(File::create_new(&pack_path)?, task);
    let mut tee = TeeReader { reader: incoming, spool, failure: None };

    let streaming_outcome = match kind {
        PackKind::SelfContained => index_during_download(task, &pack_path, &mut tee),
        PackKind::MaybeThin => StreamingOutcome::NotAttempted,
    };

    // Read to the end of the response, since gix may have stopped early. `tee.failure` records any error.
    let _ = io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, &mut tee), &mut io::sink());
    if let Some(failure) = tee.failure {
        return Err(failure);
    }

    let is_indexed = match (streaming_outcome, kind) {
        (StreamingOutcome::Indexed, _) => true,
        (StreamingOutcome::Failed, _) => false,
        (StreamingOutcome::NotAttempted, PackKind::SelfContained) => index_after_download(task, &pack_path).is_ok(),
        (StreamingOutcome::NotAttempted, PackKind::MaybeThin) => {
            index_thin_pack_with_gix(task, git_dir, &tee.spool, output_dir).is_ok()
        }
    };
    if is_indexed {
        return Ok(());
    }

    match index_with_git(task, git_dir, &tee.spool, &output_dir.join("incoming.pack")) {
        // The cause may be a corrupt delta base in the mirror.
        Err(failure) if failure.reason == Reason::RemoteError && kind == PackKind::MaybeThin => {
            Err(Reason::MirrorDamaged.with_message(failure.message))
        }
        result => result,
    }
}

/// Adds `pack`, which may be thin, to the repository at `git_dir`.
pub fn add_pack_to_repository(task: &TaskContext, git_dir: &Path, pack: &Spool) -> Result<(), Failure> {
    if pack.bytes_written() <= EMPTY_PACK_BYTES {
        return Ok(());
    }

    let pack_dir = git_dir.join("objects/pack");
    if index_thin_pack_with_gix(task, git_dir, pack, &pack_dir).is_ok() {
        return Ok(());
    }
    index_with_git(task, git_dir, pack, &pack_dir.join("pack-added.pack"))
}

/// Indexes the pack as `tee` writes it to `pack_path`, if the `streaming_indexers` quota has a free permit.
fn index_during_download(task: &TaskContext, pack_path: &Path, tee: &mut TeeReader) -> StreamingOutcome {
    let Some(_permit) = task.remote_context.quotas.streaming_indexers.try_acquire(&task.tenant, 1) else {
        return StreamingOutcome::NotAttempted;
    };

    match index_with_gix(task, pack_path, tee, DownloadState::InProgress) {
        Ok(()) => StreamingOutcome::Indexed,
        Err(_) => StreamingOutcome::Failed,
    }
}

fn index_after_download(task: &TaskContext, pack_path: &Path) -> Result<(), Box<dyn Error>> {
    index_with_gix(task, pack_path, &mut File::open(pack_path)?, DownloadState::Complete)
}

/// Writes the index of the self-contained pack at `pack_path`, whose bytes `content` yields. gix loads each entry into
/// memory, so indexing fails at the first entry that exceeds [`MAX_IN_MEMORY_OBJECT_BYTES`].
fn index_with_gix(
    task: &TaskContext,
    pack_path: &Path,
    content: &mut dyn Read,
    download_state: DownloadState,
) -> Result<(), Box<dyn Error>> {
    // The permit is acquired only after the download, so that a slow remote cannot hold memory quota.
    let memory_permit = OnceCell::new();
    let acquire_memory_once = || {
        let result = memory_permit.get_or_init(|| {
            task.block_on(task.remote_context.quotas.acquire_memory(&task.tenant, Quotas::MAX_SMALL_JOB_BYTES))
        });
        result.as_ref().map(drop).map_err(Clone::clone)
    };
    if download_state == DownloadState::Complete {
        acquire_memory_once()?;
    }

    let remaining_entry_bytes = Cell::new(MAX_IN_MEMORY_OBJECT_BYTES);
    let content = LimitedReader { reader: content, remaining_bytes: &remaining_entry_bytes };
    let content = BufReader::with_capacity(BUFFER_BYTES, content);
    let entries = BytesToEntriesIter::new_from_header(content, Mode::Verify, EntryDataMode::Crc32, Sha1)?;
    if entries.len() > MAX_OBJECTS_FOR_GIX {
        return Err("the pack has too many objects for gix".into());
    }

    let pack_version = entries.version();
    let temp_index_path = pack_path.with_extension("index");
    let mut index_writer = BufWriter::new(File::create(&temp_index_path)?);
    pack::index::write_data_iter_to_stream(
        Default::default(),
        // gix calls this closure after it has read the last entry, and before it resolves deltas.
        || {
            acquire_memory_once()?;
            Ok((get_entry_slice, pack::data::File::at(pack_path, Sha1).map_err(io::Error::other)?))
        },
        &mut entries.inspect(|_| remaining_entry_bytes.set(MAX_IN_MEMORY_OBJECT_BYTES)),
        Some(get_writer_thread_count()),
        &mut Discard,
        &mut index_writer,
        &|| false,
        Sha1,
        pack_version,
        build_decode_limits(MAX_IN_MEMORY_OBJECT_BYTES),
    )?;

    index_writer.flush()?;
    Ok(fs::rename(temp_index_path, pack_path.with_extension("idx"))?)
}

fn get_entry_slice(range: pack::data::EntryRange, pack: &pack::data::File) -> Option<&[u8]> {
    pack.entry_slice(range)
}

fn build_decode_limits(max_object_bytes: u64) -> pack::data::DecodeLimits {
    pack::data::DecodeLimits {
        max_entry_bytes: Some(max_object_bytes),
        // Resolving a delta needs both the base and the result in memory.
        max_decode_workspace_bytes: Some(2 * max_object_bytes),
    }
}

/// Completes `pack` from `git_dir`, and writes it with its index to `output_dir`. Fails if `pack` exceeds
/// [`MAX_SMALL_PACK_BYTES`]. For a smaller pack, starting git would take longer than the indexing.
fn index_thin_pack_with_gix(
    task: &TaskContext,
    git_dir: &Path,
    pack: &Spool,
    output_dir: &Path,
) -> Result<(), Box<dyn Error>> {
    if pack.bytes_written() > MAX_SMALL_PACK_BYTES {
        return Err("the thin pack is too large for gix".into());
    }
    let _memory_permit =
        task.block_on(task.remote_context.quotas.acquire_memory(&task.tenant, 4 * MAX_SMALL_PACK_BYTES))?;

    let decode_limits = build_decode_limits(MAX_SMALL_PACK_BYTES);
    let options = pack::bundle::write::Options { thread_limit: Some(1), decode_limits, ..Default::default() };
    let mut content = BufReader::new(pack.clone_rewound_file()?);
    let delta_bases = SmallObjectFinder(ObjectDatabase::open(git_dir)?);
    let outcome = pack::Bundle::write_to_directory(
        &mut content,
        Some(output_dir),
        &mut Discard,
        &|| false,
        Some(delta_bases),
        Sha1,
        options,
    )?;

    if outcome.index_path.is_none() {
        return Err("the pack is empty".into());
    }
    Ok(())
}

/// Completes `pack` from `git_dir`, and writes it to `destination` with its index in the same directory.
fn index_with_git(task: &TaskContext, git_dir: &Path, pack: &Spool, destination: &Path) -> Result<(), Failure> {
    let estimated_bytes = estimate_index_pack_memory(read_object_count(pack).unwrap_or(0));

    MemoryLimitedGit::run_with_memory_limit(task, estimated_bytes, |git| {
        remove_all(destination)?;
        let mut command = git.build_command(git_dir);
        command.args(["index-pack", "--stdin", "--fix-thin"]).arg(destination).stdin(pack.clone_rewound_file()?);
        git.run(&mut command, &mut io::sink(), |stderr| {
            Reason::RemoteError.with_message(format!("git index-pack rejected the pack: {stderr}"))
        })
    })
}

fn read_object_count(pack: &Spool) -> io::Result<u32> {
    let mut count_bytes = [0; 4];
    pack.file().read_exact_at(&mut count_bytes, OBJECT_COUNT_OFFSET)?;
    Ok(u32::from_be_bytes(count_bytes))
}

/// Returns the approximate number of bytes that `git index-pack` needs for `object_count` objects.
fn estimate_index_pack_memory(object_count: u32) -> u64 {
    const MIN_LARGE_JOB_OBJECTS: u32 = 200_000;
    const BASE_BYTES: u64 = 128 << 20;
    const BYTES_PER_OBJECT: u64 = 110;

    if object_count < MIN_LARGE_JOB_OBJECTS {
        return Quotas::MAX_SMALL_JOB_BYTES;
    }
    BASE_BYTES + BYTES_PER_OBJECT * u64::from(object_count)
}

/// Looks up delta bases, and treats an object that exceeds [`MAX_SMALL_PACK_BYTES`] as missing.
struct SmallObjectFinder(ObjectDatabase);

impl gix::objs::Find for SmallObjectFinder {
    fn try_find<'a>(&self, id: &gix::oid, buffer: &'a mut Vec<u8>) -> gix::Result<Option<gix::objs::Data<'a>>> {
        match gix::objs::FindHeader::try_header(self.0.store(), id)? {
            Some(header) if header.size <= MAX_SMALL_PACK_BYTES => self.0.store().try_find(id, buffer),
            _ => Ok(None),
        }
    }
}

/// Reports end of file when `remaining_bytes` reaches 0. The caller can reset `remaining_bytes` between reads.
struct LimitedReader<'a> {
    reader: &'a mut dyn Read,
    remaining_bytes: &'a Cell<u64>,
}

impl Read for LimitedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.take(self.remaining_bytes.get()).read(buffer)?;
        self.remaining_bytes.update(|remaining_bytes| remaining_bytes - length as u64);
        Ok(length)
    }
}

/// Copies everything that is read from `reader` to `spool`.
struct TeeReader<'a> {
    reader: &'a mut dyn BufRead,
    spool: Spool,
    /// The first read or write failure. All later reads fail.
    failure: Option<Failure>,
}

impl TeeReader<'_> {
    fn read_and_spool(&mut self, buffer: &mut [u8]) -> Result<usize, Failure> {
        let length = self.reader.read(buffer).map_err(|error| {
            Reason::TransferFailed.with_message(format!("the pack is incomplete: {error}")).with_source(error)
        })?;
        self.spool.write_all(&buffer[..length])?;
        Ok(length)
    }
}

impl Read for TeeReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.failure.is_none() {
            match self.read_and_spool(buffer) {
                Ok(length) => return Ok(length),
                Err(failure) => self.failure = Some(failure),
            }
        }
        Err(io::ErrorKind::Other.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_estimate_for_few_objects_is_small_job_limit() {
        assert_eq!(estimate_index_pack_memory(199_999), Quotas::MAX_SMALL_JOB_BYTES);
    }

    #[test]
    fn memory_estimate_for_many_objects_grows_with_count() {
        assert_eq!(estimate_index_pack_memory(1_000_000), (128 << 20) + 110_000_000);
    }

    #[test]
    fn limited_reader_resumes_after_limit_is_reset() {
        let remaining_bytes = Cell::new(2);
        let mut content = &b"abcdef"[..];
        let mut reader = LimitedReader { reader: &mut content, remaining_bytes: &remaining_bytes };
        assert_eq!(io::read_to_string(&mut reader).unwrap(), "ab");

        remaining_bytes.set(3);
        assert_eq!(io::read_to_string(&mut reader).unwrap(), "cde");
    }
}
