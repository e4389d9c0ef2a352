//! Free space checks, which keep the cache's filesystem above the kubelet's eviction thresholds.

use std::{
    io::{self, Read},
    path::Path,
};

use crate::{error::Reason, snapshot::Stream};

/// Eviction starts this many percentage points above the minimum free space, so that most fetches have enough space.
const HEADROOM_PERCENT: u8 = 5;

/// The percentages of the cache's filesystem that must stay available.
#[derive(Clone, Copy, Debug)]
pub struct MinFreeSpace {
    pub bytes_percent: u8,
    pub inodes_percent: u8,
}

/// A filesystem's available and total number of blocks, or of inodes.
#[derive(Clone, Copy)]
struct Capacity {
    available: u64,
    total: u64,
}

impl Capacity {
    /// A filesystem with no fixed number of inodes reports a total of 0, which is never below any percentage.
    fn is_below(self, percent: u8) -> bool {
        u128::from(self.available) * 100 < u128::from(self.total) * u128::from(percent)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Shortage {
    #[error("less than {0}% of the node's disk space would stay available (nodeCache.minFree.bytesPercent)")]
    Bytes(u8),
    #[error("less than {0}% of the node's inodes would stay available (nodeCache.minFree.inodesPercent)")]
    Inodes(u8),
}

impl MinFreeSpace {
    /// Returns the thresholds below which unused layers are evicted.
    pub fn with_headroom(self) -> Self {
        Self {
            bytes_percent: self.bytes_percent.saturating_add(HEADROOM_PERCENT),
            inodes_percent: self.inodes_percent.saturating_add(HEADROOM_PERCENT),
        }
    }

    /// Checks the filesystem of the working directory, which is the cache directory.
    pub fn measure_shortage(self) -> io::Result<Option<Shortage>> {
        let stats = rustix::fs::statvfs(Path::new("."))?;
        let blocks = Capacity { available: stats.f_bavail, total: stats.f_blocks };
        let inodes = Capacity { available: stats.f_ffree, total: stats.f_files };
        Ok(self.find_shortage(blocks, inodes))
    }

    fn find_shortage(self, blocks: Capacity, inodes: Capacity) -> Option<Shortage> {
        if blocks.is_below(self.bytes_percent) {
            Some(Shortage::Bytes(self.bytes_percent))
        } else if inodes.is_below(self.inodes_percent) {
            Some(Shortage::Inodes(self.inodes_percent))
        } else {
            None
        }
    }

    /// Wraps `stream` so that a read fails with `StorageFailed` during a shortage. The stream's size is unknown in
    /// advance, but the stream is written one frame at a time, and a frame holds at most about 1 MiB or 256 files.
    pub fn guard_stream(self, stream: Stream) -> Stream {
        Box::new(GuardedStream { stream, min_free: self })
    }
}

struct GuardedStream {
    stream: Stream,
    min_free: MinFreeSpace,
}

impl Read for GuardedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.min_free.measure_shortage()? {
            Some(shortage) => Err(Reason::StorageFailed.with_message(shortage.to_string()).into()),
            None => self.stream.read(buffer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIN_FREE: MinFreeSpace = MinFreeSpace { bytes_percent: 20, inodes_percent: 10 };

    fn create_capacity(available_percent: u64) -> Capacity {
        Capacity { available: available_percent, total: 100 }
    }

    #[test]
    fn find_shortage_reports_resource_below_its_minimum() {
        let cases = [(20, 10, None), (19, 10, Some(Shortage::Bytes(20))), (20, 9, Some(Shortage::Inodes(10)))];
        for (blocks, inodes, expected) in cases {
            assert_eq!(MIN_FREE.find_shortage(create_capacity(blocks), create_capacity(inodes)), expected);
        }
    }

    #[test]
    fn find_shortage_ignores_filesystem_without_inode_count() {
        let no_inodes = Capacity { available: 0, total: 0 };
        assert_eq!(MIN_FREE.find_shortage(create_capacity(50), no_inodes), None);
    }
}
