//! Follows a container's log in a background task, and keeps its last [`MAX_LOG_BYTES`] in memory.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};
use parking_lot::Mutex;
use tokio::{task::JoinHandle, time::timeout};

use crate::{api::MAX_LOG_BYTES, util::text::split_log_timestamp};

/// Opening the stream hangs if the node is unreachable.
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
/// [`LogFollower::finish`] abandons a stream that sends no data for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// The maximum total time for which [`LogFollower::finish`] waits.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The number of lines from which the average line length is estimated.
const SAMPLE_LINE_COUNT: usize = 500;
/// A longer line is read in several chunks.
const MAX_CHUNK_BYTES: u64 = 64 << 10;

/// Dropping the follower closes its log stream.
pub struct LogFollower {
    tail: Arc<Mutex<LogTail>>,
    /// `None` if the stream could not be opened, or after [`Self::finish`].
    reader_task: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct LogTail {
    /// The last [`MAX_LOG_BYTES`] of the log.
    bytes: VecDeque<u8>,
    /// The total number of bytes appended, including those that were dropped.
    received_bytes: usize,
}

impl LogFollower {
    /// Starts to follow a container's log. If the stream cannot be opened, the follower's log is empty.
    pub async fn start(pod_api: Api<Pod>, pod_name: &str, container_name: &str) -> Self {
        let tail = Arc::default();
        let result = timeout(OPEN_TIMEOUT, spawn_reader(&pod_api, pod_name, container_name, &tail)).await;
        Self { tail, reader_task: result.ok().and_then(Result::ok) }
    }

    /// Waits for the end of the stream, and returns the end of the log. Later calls return the same bytes immediately.
    pub async fn finish(&mut self) -> Vec<u8> {
        if let Some(mut reader_task) = self.reader_task.take() {
            let _ = timeout(DRAIN_TIMEOUT, wait_until_closed_or_idle(&mut reader_task, &self.tail)).await;
            reader_task.abort();
        }
        self.tail.lock().bytes.iter().copied().collect()
    }
}

impl Drop for LogFollower {
    fn drop(&mut self) {
        if let Some(reader_task) = &self.reader_task {
            reader_task.abort();
        }
    }
}

impl LogTail {
    fn append(&mut self, chunk: &[u8]) {
        let excess_bytes = (self.bytes.len() + chunk.len()).saturating_sub(MAX_LOG_BYTES);
        self.bytes.drain(..excess_bytes.min(self.bytes.len()));
        self.bytes.extend(chunk);
        self.received_bytes += chunk.len();
    }
}

async fn wait_until_closed_or_idle(reader_task: &mut JoinHandle<()>, tail: &Mutex<LogTail>) {
    loop {
        let previous_bytes = tail.lock().received_bytes;
        let is_closed = timeout(IDLE_TIMEOUT, &mut *reader_task).await.is_ok();
        if is_closed || tail.lock().received_bytes == previous_bytes {
            return;
        }
    }
}

/// Opens a container's log, and spawns the task that copies the log into `tail`.
async fn spawn_reader(
    pod_api: &Api<Pod>,
    pod_name: &str,
    container_name: &str,
    tail: &Arc<Mutex<LogTail>>,
) -> Result<JoinHandle<()>, kube::Error> {
    // Reading a whole long log is slow, because the kubelet sends each line separately. The API can select the end of a
    // log only by line count, so that count is estimated from a sample.
    let sample_params = LogParams {
        container: Some(container_name.into()),
        tail_lines: Some(SAMPLE_LINE_COUNT as i64),
        limit_bytes: Some(MAX_LOG_BYTES as i64),
        ..LogParams::default()
    };
    let sample = pod_api.log_stream(pod_name, &sample_params).await?;
    let sample_bytes = futures::io::copy(sample, &mut futures::io::sink()).await.map_err(kube::Error::ReadEvents)?;

    let follow_params = LogParams {
        container: Some(container_name.into()),
        tail_lines: Some(estimate_line_count(sample_bytes as usize) as i64),
        follow: true,
        timestamps: true,
        ..LogParams::default()
    };
    let stream = Box::pin(pod_api.log_stream(pod_name, &follow_params).await?);
    Ok(tokio::spawn(copy_lines(stream, tail.clone())))
}

/// Copies the timestamped lines of `stream` to `tail`, without their timestamps.
///
/// A line without a timestamp is an error message of the kubelet, and is dropped.
async fn copy_lines(mut stream: impl AsyncBufRead + Unpin, tail: Arc<Mutex<LogTail>>) {
    let mut chunk = Vec::new();
    let mut is_line_start = true;

    while let Ok(1..) = (&mut stream).take(MAX_CHUNK_BYTES).read_until(b'\n', &mut chunk).await {
        if !is_line_start {
            tail.lock().append(&chunk);
        } else if let Some((_, text)) = split_log_timestamp(&chunk) {
            tail.lock().append(text);
        }
        is_line_start = chunk.ends_with(b"\n");
        chunk.clear();
    }
}

/// Returns the number of lines that fill [`MAX_LOG_BYTES`], plus 25%, given the size of [`SAMPLE_LINE_COUNT`] lines.
fn estimate_line_count(sample_bytes: usize) -> usize {
    let line_count = MAX_LOG_BYTES * SAMPLE_LINE_COUNT / sample_bytes.max(SAMPLE_LINE_COUNT);
    line_count + line_count / 4
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn copy_log(stream: &str) -> String {
        let tail = Arc::<Mutex<LogTail>>::default();
        copy_lines(stream.as_bytes(), tail.clone()).await;
        String::from_utf8(tail.lock().bytes.iter().copied().collect()).unwrap()
    }

    #[tokio::test]
    async fn copy_lines_drops_timestamps_and_kubelet_errors() {
        assert_eq!(copy_log("2027-01-08T12:00:00.1Z first\nrpc error: not found").await, "first\n");
    }

    #[tokio::test]
    async fn copy_lines_keeps_line_longer_than_one_chunk() {
        let long_line = format!("{}\n", "x".repeat(100_000));
        assert_eq!(copy_log(&format!("2027-01-08T12:00:00.2Z {long_line}")).await, long_line);
    }

    #[test]
    fn log_tail_retains_last_bytes_of_long_log() {
        let log: Vec<u8> = (0..3 * MAX_LOG_BYTES).map(|index| (index % 251) as u8).collect();
        let mut tail = LogTail::default();
        for chunk in log.chunks(10_000) {
            tail.append(chunk);
        }
        assert_eq!(Vec::from(tail.bytes), log[2 * MAX_LOG_BYTES..]);
    }

    #[test]
    fn estimate_line_count_adds_margin_of_one_quarter() {
        // 2048 lines of 128 bytes fill 256 KiB.
        assert_eq!(estimate_line_count(SAMPLE_LINE_COUNT * 128), 2560);
    }
}
