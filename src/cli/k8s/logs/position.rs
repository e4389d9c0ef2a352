//! Tracks how much of a container's log has been printed, so that a reopened log stream prints no line twice.

use std::cmp::Ordering;

use k8s_openapi::jiff::Timestamp;

use crate::util::text::split_log_timestamp;

#[derive(Clone, Copy, Default)]
pub struct LogPosition {
    /// The timestamp of the newest line that was printed.
    pub timestamp: Timestamp,
    /// The number of bytes that were printed from lines with that timestamp.
    pub byte_count: usize,
}

impl LogPosition {
    pub fn has_output(&self) -> bool {
        self.byte_count > 0
    }

    /// Records that `chunk` was printed.
    pub fn advance(&mut self, chunk: &LogChunk<'_>) {
        match chunk.timestamp.cmp(&self.timestamp) {
            Ordering::Less => {}
            Ordering::Equal => self.byte_count += chunk.text.len(),
            Ordering::Greater => *self = Self { timestamp: chunk.timestamp, byte_count: chunk.text.len() },
        }
    }
}

/// All or part of one log line, without its timestamp prefix.
pub struct LogChunk<'a> {
    timestamp: Timestamp,
    pub text: &'a [u8],
}

/// Removes the timestamp prefixes from one log stream, and the bytes that an earlier stream already delivered.
pub struct LogDeduplicator {
    /// The output that remains to be skipped.
    skip_until: LogPosition,
    line_timestamp: Timestamp,
    is_at_line_start: bool,
}

impl LogDeduplicator {
    pub fn new(position: LogPosition) -> Self {
        Self { skip_until: position, line_timestamp: position.timestamp, is_at_line_start: true }
    }

    /// Returns the part of `bytes` to print. `bytes` must contain a newline only as its last byte.
    pub fn filter_chunk<'a>(&mut self, bytes: &'a [u8]) -> LogChunk<'a> {
        let mut text = bytes;
        if self.is_at_line_start
            && let Some((timestamp, line)) = split_log_timestamp(bytes)
        {
            self.line_timestamp = timestamp;
            text = line;
        }
        self.is_at_line_start = bytes.ends_with(b"\n");

        match self.line_timestamp.cmp(&self.skip_until.timestamp) {
            Ordering::Less => text = &[],
            Ordering::Equal => {
                let skipped_bytes = self.skip_until.byte_count.min(text.len());
                self.skip_until.byte_count -= skipped_bytes;
                text = &text[skipped_bytes..];
            }
            Ordering::Greater => self.skip_until = LogPosition::default(),
        }
        LogChunk { timestamp: self.line_timestamp, text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_LINE: &str = "2030-01-01T00:00:00.1Z first\n";
    const SECOND_LINE: &str = "2030-01-01T00:00:00.2Z second\n";

    /// Returns the text that is printed for each of `streams`, which are read in order.
    fn read_streams(streams: &[&[&str]]) -> Vec<String> {
        let mut position = LogPosition::default();
        let mut outputs = Vec::new();
        for stream in streams {
            let mut deduplicator = LogDeduplicator::new(position);
            let mut output = String::new();
            for bytes in *stream {
                let chunk = deduplicator.filter_chunk(bytes.as_bytes());
                output.push_str(str::from_utf8(chunk.text).unwrap());
                position.advance(&chunk);
            }
            outputs.push(output);
        }
        outputs
    }

    #[test]
    fn reopened_stream_skips_printed_lines() {
        let outputs = read_streams(&[&[FIRST_LINE, SECOND_LINE], &[FIRST_LINE, SECOND_LINE]]);
        assert_eq!(outputs, ["first\nsecond\n", ""]);
    }

    #[test]
    fn reopened_stream_prints_new_line_with_same_timestamp() {
        assert_eq!(read_streams(&[&[FIRST_LINE], &[FIRST_LINE, FIRST_LINE]]), ["first\n", "first\n"]);
    }

    #[test]
    fn reopened_stream_completes_truncated_line() {
        let outputs = read_streams(&[&["2030-01-01T00:00:00.1Z fi"], &[FIRST_LINE, SECOND_LINE]]);
        assert_eq!(outputs, ["fi", "rst\nsecond\n"]);
    }

    #[test]
    fn timestamp_in_middle_of_line_is_printed() {
        assert_eq!(read_streams(&[&["2030-01-01T00:00:00.1Z at ", SECOND_LINE]]), [format!("at {SECOND_LINE}")]);
    }
}
