//! Temporary files that buffer packs on disk. The spools of one namespace may use at most half of the disk space that
//! would be free without them.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use tokio_util::io::ReaderStream;

use super::task::TaskContext;
use crate::{
    error::{Failure, Reason},
    util::quantity::format_mebibytes,
};

/// Disk space is reserved in steps of this size. The first step of each spool needs no reservation.
const RESERVATION_STEP_BYTES: u64 = 4 << 20;
const STREAM_CHUNK_BYTES: usize = 256 << 10;

pub struct Spool {
    file: File,
    task: TaskContext,
    bytes_written: u64,
    reserved_bytes: u64,
}

impl Spool {
    /// Creates a spool in an unlinked file, which the kernel deletes even if the process is killed.
    pub fn new(task: &TaskContext) -> io::Result<Self> {
        let file = tempfile::tempfile_in(&task.remote_context.settings.spool_dir)?;
        Ok(Self::from_file(file, task))
    }

    pub fn from_file(file: File, task: &TaskContext) -> Self {
        Self { file, task: task.clone(), bytes_written: 0, reserved_bytes: 0 }
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// Returns the underlying file, for positional reads such as `read_at`.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Returns a reader with its own offset, for use after the last write. The spool counts against its namespace's
    /// quota until all of its readers are dropped.
    pub fn into_reader(self: Arc<Self>) -> impl Read + Send {
        SpoolReader { spool: self, offset: 0 }
    }

    /// Returns a handle at the start of the file, for use after the last write. All such handles share one offset, so
    /// only one may be read at a time.
    pub fn clone_rewound_file(&self) -> io::Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        Ok(file)
    }

    /// Returns the contents as an asynchronous stream. The restrictions of [`Self::clone_rewound_file`] apply.
    pub(super) fn open_stream(&self) -> io::Result<ReaderStream<tokio::fs::File>> {
        let file = tokio::fs::File::from_std(self.clone_rewound_file()?);
        Ok(ReaderStream::with_capacity(file, STREAM_CHUNK_BYTES))
    }

    /// Reserves one more step. Fails if the namespace would then have reserved more than the disk has free.
    fn reserve_disk_space(&mut self) -> Result<(), Failure> {
        let disk_stats = rustix::fs::fstatvfs(&self.file).map_err(io::Error::from)?;
        let free_bytes = disk_stats.f_bavail.saturating_mul(disk_stats.f_frsize);

        let mut spooled_bytes = self.task.remote_context.quotas.spooled_bytes.lock();
        let tenant_bytes = spooled_bytes.get(&self.task.tenant).copied().unwrap_or_default() + RESERVATION_STEP_BYTES;
        if tenant_bytes > free_bytes {
            return Err(Reason::StorageFailed.with_message(format!(
                "this namespace has {} of packs in transit, and only {} is free on the cache's disk",
                format_mebibytes(tenant_bytes),
                format_mebibytes(free_bytes)
            )));
        }

        spooled_bytes.insert(self.task.tenant.clone(), tenant_bytes);
        self.reserved_bytes += RESERVATION_STEP_BYTES;
        Ok(())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while self.bytes_written + bytes.len() as u64 > self.reserved_bytes + RESERVATION_STEP_BYTES {
            self.reserve_disk_space()?;
        }

        let length = self.file.write(bytes).map_err(Failure::from)?;
        self.bytes_written += length as u64;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let mut spooled_bytes = self.task.remote_context.quotas.spooled_bytes.lock();
        if let Some(tenant_bytes) = spooled_bytes.get_mut(&self.task.tenant) {
            *tenant_bytes -= self.reserved_bytes;
        }
        spooled_bytes.retain(|_, tenant_bytes| *tenant_bytes > 0);
    }
}

struct SpoolReader {
    spool: Arc<Spool>,
    offset: u64,
}

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.spool.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::create_task;

    fn get_reserved_bytes(task: &TaskContext) -> Option<u64> {
        task.remote_context.quotas.spooled_bytes.lock().get(&task.tenant).copied()
    }

    fn create_spool(task: &TaskContext, contents: &[u8]) -> Spool {
        let mut spool = Spool::new(task).unwrap();
        spool.write_all(contents).unwrap();
        spool
    }

    #[tokio::test]
    async fn small_spool_reserves_no_disk_space() {
        let task = create_task();
        let _spool = create_spool(&task, b"pack");

        assert_eq!(get_reserved_bytes(&task), None);
    }

    #[tokio::test]
    async fn large_spool_holds_reservation_until_dropped() {
        let task = create_task();
        let spool = create_spool(&task, &vec![0; RESERVATION_STEP_BYTES as usize + 1]);
        assert_eq!(get_reserved_bytes(&task), Some(RESERVATION_STEP_BYTES));

        drop(spool);
        assert_eq!(get_reserved_bytes(&task), None);
    }

    #[tokio::test]
    async fn each_reader_starts_at_offset_zero() {
        let spool = Arc::new(create_spool(&create_task(), b"pack"));

        for reader in [spool.clone().into_reader(), spool.into_reader()] {
            assert_eq!(io::read_to_string(reader).unwrap(), "pack");
        }
    }
}
